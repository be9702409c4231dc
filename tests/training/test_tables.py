import csv

from PIL import Image

from synthface.training.metrics import Estimate
from synthface.training.plots import plot_rocs
from synthface.training.tables import Bold, Table


def test_estimates_are_read_in_markdown_and_split_in_csv(tmp_path):
    rows = [["dual_cmfl", Bold(Estimate(0.125, 0.1, 0.2, True)), -0.5], ["rgb", None, 3]]
    Table(["model", "D-EER", "gain"], rows).write(tmp_path / "sd1.4")
    assert (
        "| dual_cmfl | **12.5% (10.0 to 20.0)** | -0.500 |" in (tmp_path / "sd1.4.md").read_text()
    )
    assert (tmp_path / "sd1.4.csv").read_text().splitlines() == [
        "model,D-EER,D-EER low,D-EER high,gain",
        "dual_cmfl,0.125,0.1,0.2,-0.5",
        "rgb,,,,3",
    ]


def test_names_stay_text(tmp_path):
    table = Table(["source"], [["=1+1"], ["a|<b>\n_c_"]])
    assert table.markdown().splitlines()[-1] == r"| a\|\<b\> \_c\_ |"
    table.write_csv(tmp_path / "table.csv")
    assert list(csv.reader((tmp_path / "table.csv").read_text().splitlines()))[1] == ["'=1+1"]


def test_a_plot_takes_names_that_look_like_formulas(tmp_path):
    curves = {r"$\nothing$": ([0, 1, 0, 1], [1, 2, 3, 4])}
    plot_rocs({r"$\nothing$": curves, "second": curves}, tmp_path / "roc.png")
    with Image.open(tmp_path / "roc.png") as picture:
        assert picture.size == (840, 420)
