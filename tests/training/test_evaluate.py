import csv

import pytest
from helpers import faceless, tiny_checkpoint
from labelled import face, save, write_folders
from sklearn.metrics import roc_auc_score

from synthface import Detector
from synthface.cli import main
from synthface.training.prepare import prepared
from synthface.training.spectra import spectrum_of_folder


@pytest.fixture
def data(tmp_path):
    tiny_checkpoint(tmp_path / "model.pt")
    return write_folders(tmp_path / "data", 3, **{"gan": 2, "=diffusion": 2})


def evaluate(data, *flags, code=0):
    """The rows of scores.csv, metrics.csv and verdicts.csv."""
    folder = next(parent for parent in data.parents if (parent / "model.pt").exists())
    out = folder / "out"
    arguments = ["evaluate", data, "--model", folder / "model.pt", "--out", out, *flags]
    assert main(list(map(str, arguments))) == code
    return [list(csv.DictReader(p.read_text().splitlines())) for p in
            (out / f"{name}.csv" for name in ("scores", "metrics", "verdicts"))]  # fmt: skip


def test_figures_follow_from_the_detectors_scores(data):
    save(data / "synthetic/gan/cup.png", faceless())
    scores, metrics, verdicts = evaluate(data)
    results = Detector.load(data.parent / "model.pt").predict_many(data / r["path"] for r in scores)
    for row, result in zip(scores, results, strict=True):
        assert row["verdict"] == result.verdict
        assert float(row["p_synthetic"] or -1) == pytest.approx(result.p_synthetic or -1, abs=1e-4)

    areas = {row["name"]: float(row["AUC"]) for row in metrics if row["by"] != "source"}
    assert set(areas) == {"", "gan", "'=diffusion"}
    for name, area in areas.items():
        rows = [row for row in scores if not name or row["generator"] in ("", name)]
        labels = [row["label"] == "synthetic" for row in rows]
        expected = roc_auc_score(labels, [float(row["p_synthetic"] or 0.5) for row in rows])
        assert area == pytest.approx(expected, abs=1e-6)
    gan = next(row for row in verdicts if row["name"] == "gan")
    assert float(gan["said no_face"]) == pytest.approx(1 / 3, abs=1e-6)
    assert (data.parent / "out/roc.png").exists()

    prepared(data, data.parent / "prepared")
    again, *_ = evaluate(data.parent / "prepared")
    assert sorted((r["path"], r["verdict"] == "no_face") for r in again) == sorted(
        (r["path"], r["verdict"] == "no_face") for r in scores
    )


def test_filters_and_a_set_of_one_class(data):
    rows = "real/00.png,real,test,a\nreal/01.png,real,test,b\nsynthetic/gan/00.png,fake,val,a\n"
    (data / "manifest.csv").write_text("path,label,split,task\n" + rows)
    scores, metrics, verdicts = evaluate(data, "--split", "test", "--task", "a")
    assert [row["path"] for row in scores] == ["real/00.png"]
    assert (metrics, verdicts[0]["pictures"]) == ([], "1")


def test_an_unreadable_file_fails_the_run_but_loses_no_score(data, capsys):
    (data / "real/empty.png").touch()
    scores, metrics, _ = evaluate(data, code=2)
    assert "1 of 8 files are unreadable" in capsys.readouterr().err
    assert (len(scores), metrics[0]["real"]) == (8, "3")
    assert evaluate(data, "--skip-unreadable")[1] == metrics


def test_missing_files_stop_the_run_before_it_starts(data, capsys):
    (data / "list.csv").write_text("path,label\ngone.png,real\n")
    assert main(["evaluate", str(data / "list.csv"), "--model", str(data.parent / "model.pt")]) == 2
    assert "1 of 1 files are missing" in capsys.readouterr().err


def test_a_periodic_trace_shows_at_its_frequency(tmp_path):
    for index in range(4):
        save(tmp_path / "plain" / f"{index}.png", face(index))
        save(tmp_path / "striped" / f"{index}.png", face(index, stripes=4))
    plain, striped = (
        spectrum_of_folder(tmp_path / name, 3, 64, native=True) for name in ("plain", "striped")
    )
    assert striped.pictures == 3
    quarter_cycle = 32, 32 + 64 // 4
    assert striped.values[quarter_cycle] > 0.95
    assert plain.values[quarter_cycle] < 0.7


def test_spectra_command_reports_what_it_leaves_out(data, capsys):
    save(data / "real/cup.png", faceless())
    out = data.parent / "spectra.svg"
    assert main(["spectra", str(data / "real"), "--size", "64", "--out", str(out)]) == 0
    assert "left out 1 with no face" in capsys.readouterr().err
    assert "real (3 pictures)" in out.read_text()
