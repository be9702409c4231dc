import contextlib
import csv
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import av
import helpers
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from synthface import Detector
from synthface.calibration import Calibration
from synthface.cli import main
from synthface.folders import walk
from synthface.records import FORMATS, encode, make_record
from synthface.results import Result
from synthface.results_file import open_results, recover
from synthface.shipped import SHIPPED
from synthface.text import spreadsheet_safe

FACE = helpers.encoded(helpers.portrait(64), "JPEG")
DOT = helpers.encoded(Image.new("RGB", (1, 1)))
NAMES = ["=1+1.JPG", 'a,"b"\nc.png', "café 顔", "d.txt", os.fsdecode(b"latin\xe9.jpg")]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    helpers.tiny_checkpoint("model.pt")
    Path("in").mkdir()
    for name in NAMES:
        Path("in", name).write_bytes(FACE if name == NAMES[0] else DOT)


def predict(*arguments):
    return main(["predict", "--model", "model.pt", "--device", "cpu", *arguments])


def records(capsysbinary):
    return [json.loads(line) for line in capsysbinary.readouterr().out.splitlines()]


def test_a_bad_file_gets_a_row_and_the_run_goes_on(capsysbinary):
    Path("page.jpg").write_text("<html>")
    assert predict("page.jpg", "missing.jpg", "in", "--format", "jsonl") == 1
    page, missing, face, *rest = records(capsysbinary)
    assert page["verdict"] == "error" and "HTML" in page["error"]
    assert missing["error"] == "No such file or directory"
    assert face["p_synthetic"] == pytest.approx(
        Detector.load("model.pt").predict(FACE).p_synthetic, abs=1e-3
    )
    assert len(face["faces"][0]["landmarks"]) == 5
    assert [record["path"] for record in rest] == [f"in/{name}" for name in NAMES[1:]]


def test_the_table_has_one_line_a_file():
    with contextlib.redirect_stdout(io.StringIO()) as text:
        assert predict("in") == 0
    header, *lines = text.getvalue().splitlines()
    assert header.split() == ["verdict", "p_synthetic", "faces", "path"]
    assert len(lines) == len(NAMES) and lines[2].endswith("café 顔")


def test_lists_and_standard_input(capsysbinary, monkeypatch):
    Path("list.txt").write_text("in/café 顔\r\n\r\nin/d.txt\r\n", "utf-8-sig")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"in/d.txt")))
    assert predict("-", "--list", "list.txt", "--format", "jsonl") == 0
    assert [r["path"] for r in records(capsysbinary)] == ["in/d.txt", "in/café 顔", "in/d.txt"]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FACE)))
    assert predict("-") == 2
    assert b"/dev/stdin" in capsysbinary.readouterr().err


def test_walking_skips_clutter_and_survives_links(capsysbinary):
    for name in ".hidden.jpg", "._a.jpg", "Thumbs.db", "notes.txt":
        Path("in", name).write_text("BMW")
    os.mkfifo("in/pipe")
    Path("in/album.db").mkdir()
    Path("in/album.db/a.png").write_bytes(DOT)
    for name, target in {"here": ".", "up": "..", "again": "album.db", "loop": "loop"}.items():
        Path("in", name).symlink_to(target)
    assert {str(path)[3:] for path in walk("in")} == {*NAMES, "again/a.png", "loop"}


def test_a_folder_that_cannot_be_listed_is_an_error_row(capsysbinary, monkeypatch):
    Path("in/locked").mkdir()
    listdir = os.listdir
    monkeypatch.setattr(os, "listdir", lambda p: listdir("missing" if "locked" in str(p) else p))
    assert predict("in", "--format", "jsonl") == 1
    assert [r["path"] for r in records(capsysbinary) if r["error"]] == ["in/locked"]


def test_names_stay_text_in_a_spreadsheet():
    Path("=1+1").write_bytes(DOT)
    assert predict("=1+1", "--out", "out.csv") == 0
    (row,) = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert (row["path"], row["verdict"], row["p_synthetic"]) == ("'=1+1", "no_face", "")


@settings(derandomize=True, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text("=+-@' \t\r\n\",a\udce9", min_size=1), st.sampled_from(["csv", "jsonl"]))
def test_any_name_is_read_back(name, format):
    assert not spreadsheet_safe(name).lstrip().startswith(tuple("=+-@"))
    layout = FORMATS[format](["m"])
    file = io.BytesIO(
        encode(layout.header + layout.line(make_record(name, ["m"], [Result("no_face")])))
    )
    file.name = "out"
    assert [record["path"] for record in recover(file, layout, ["m"])] == [name]


@pytest.mark.parametrize("out", ["out.csv", "out.jsonl"])
def test_resuming_after_a_kill_at_any_point_gives_every_input_once(out):
    arguments = "in", "in/d.txt", "--out", out, "--resume"
    assert predict(*arguments) == 0
    whole = Path(out).read_bytes()
    line_ends = [index + 1 for index, byte in enumerate(whole) if byte == 10]
    for length in {0, 5, *line_ends, *(end - 1 for end in line_ends)}:
        Path(out).write_bytes(whole[:length])
        assert predict(*arguments) == 0
        assert Path(out).read_bytes() == whole, length
    assert predict(os.path.abspath("in"), "--out", out, "--resume") == 0
    assert Path(out).read_bytes() == whole


def test_results_are_never_lost_unasked(capsys):
    assert predict("in", "missing", "--out", "out.csv") == 1
    assert predict("in", "--out", "out.csv", "--resume") == 1
    helpers.tiny_checkpoint("other.pt")
    Path("notes.jsonl").write_text("my notes")
    Path("notes.html").write_text("my page")
    Path("empty").mkdir()
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    for arguments, message in [
        ("in --out out.csv", "--resume"),
        ("in --out out.csv --resume --format jsonl", "cannot resume"),
        ("in --out out.csv --resume --format table", "csv or jsonl"),
        ("in --out out.csv --resume --model other.pt", "cannot resume"),
        ("in --out out.csv --overwrite --model absent.pt", "absent.pt"),
        ("empty --out out.csv --overwrite", "no files"),
        ("in --out notes.jsonl --resume", "cannot resume"),
        ("in --report notes.html", "exists"),
        ("in --out out.csv --resume --report notes.html", "exists"),
        ("in --out model.pt --overwrite", "named twice"),
        ("in --resume", "--out"),
    ]:
        assert predict(*arguments.split()) == 2
        assert message in capsys.readouterr().err, arguments
    assert main(["predict", "in", "--model", "other.pt", "--out", "out.csv", "--resume"]) == 2
    assert "made with model.pt" in capsys.readouterr().err
    with open_results(Path("out.csv")):
        assert predict("in", "--out", "out.csv", "--overwrite") == 2
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before
    assert predict("in/d.txt", "--out", "out.csv", "--overwrite") == 0
    assert len(Path("out.csv").read_text().splitlines()) == 2


def test_the_most_worried_model_speaks_for_all(capsysbinary):
    helpers.tiny_checkpoint("alarmed.pt", calibration=Calibration({"joint": (0.0, 5.0)}))
    arguments = f"in/{NAMES[0]}", "--model", "alarmed.pt", "--format"
    assert predict(*arguments, "jsonl") == 0
    (record,) = records(capsysbinary)
    assert record["verdict"] == "synthetic"
    assert record["models"]["model.pt"]["p_synthetic"] < record["p_synthetic"]
    assert predict(*arguments, "csv") == 0
    (row,) = csv.DictReader(capsysbinary.readouterr().out.decode().splitlines())
    assert float(row["p_synthetic_alarmed.pt"]) == record["p_synthetic"]


def test_videos_among_pictures(capsysbinary):
    with av.open("clip.mp4", "w") as container:
        stream = container.add_stream("mpeg4", rate=4, width=96, height=96)
        for frame in [av.VideoFrame.from_image(helpers.portrait(96)) for _ in range(4)] + [None]:
            container.mux(stream.encode(frame))
    Path("cut.mp4").write_bytes(Path("clip.mp4").read_bytes()[:200])
    Path("photo.mp4").write_bytes(FACE)
    inputs = "in/d.txt", "clip.mp4", "cut.mp4", "photo.mp4"
    assert predict(*inputs, "--format", "jsonl", "--report", "report.html") == 1
    _, clip, cut, photo = records(capsysbinary)
    expected = Detector.load("model.pt", "cpu").predict_video("clip.mp4")
    assert [frame["time"] for frame in clip["frames"]] == [frame.time for frame in expected.frames]
    assert clip["p_synthetic"] == pytest.approx(expected.p_synthetic)
    assert "video" in cut["error"] and len(photo["faces"]) == 1
    assert "its frame at" in Path("report.html").read_text()


def test_ranks_write_what_one_process_writes():
    Path("list.txt").write_text("".join(f"missing{index}\n" for index in range(130)))
    arguments = ["in", "--list", "list.txt", "--out"]
    predict(*arguments, "one.csv")
    script = f"""
import os, sys
sys.path[:0] = {sys.path!r}
from functools import partial
from torch import distributed
from synthface.cli import main
distributed.init_process_group = partial(
    distributed.init_process_group, init_method="file://" + os.path.abspath("meeting"),
    rank=int(os.environ["RANK"]), world_size=2)
sys.exit(main(sys.argv[1:]))
"""
    command = [sys.executable, "-c", script, "predict", "--model", "model.pt", "--device", "cpu"]
    ranks = [
        subprocess.Popen(
            [*command, *arguments, "two.csv"], env={**os.environ, "RANK": rank, "WORLD_SIZE": "2"}
        )
        for rank in "01"
    ]
    assert [rank.wait(300) for rank in ranks] == [1, 0]
    one, two = (
        [row[:2] for row in csv.reader(io.StringIO(Path(name).read_text("latin-1")))]
        for name in ("one.csv", "two.csv")
    )
    assert one == two and len(two) == 1 + 130 + len(NAMES)


def test_info(capsys):
    assert main(["info"]) == 0
    printed = capsys.readouterr().out
    assert all(purpose in printed for purpose in SHIPPED.values()) and "cuda" in printed
    assert main(["info", "model.pt"]) == 0
    assert json.loads(capsys.readouterr().out)["preprocessing"]["size"] == 64
