"""Runs the examples of each page, top to bottom, in a folder of made-up inputs.

`python` and `sh` blocks are run. `console` blocks need big data, downloads or minutes, so their
`synthface` commands are only parsed.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import helpers
import numpy as np
import pytest
from PIL import ImageEnhance

from synthface.cli import build_parser

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)
    return [(language, code) for language, code in found if language in languages]


def write_inputs(folder):
    av = pytest.importorskip("av")
    portrait = helpers.portrait(224)
    helpers.grace_hopper().save(folder / "photo.jpg")
    for shift, (name, count) in enumerate(
        {"uploads": 3, "faces/real": 12, "faces/synthetic": 12}.items()
    ):
        (folder / name).mkdir(parents=True)
        for index in range(count):
            picture = ImageEnhance.Brightness(portrait).enhance(0.8 + index / 40 + shift / 120)
            picture.save(folder / name / f"{index}.jpg")
    with av.open(str(folder / "clip.mp4"), "w") as clip:
        stream = clip.add_stream("mpeg4", 5, width=224, height=224)
        for frame in [av.VideoFrame.from_ndarray(np.asarray(portrait))] * 10 + [None]:
            clip.mux(stream.encode(frame and frame.reformat(format="yuv420p")))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python", "sh")], ids=lambda page: page.name
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    write_inputs(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    names = {}
    for language, code in blocks(page, "python", "sh"):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            run = subprocess.run(
                ["bash", "-euo", "pipefail", "-c", code], capture_output=True, text=True
            )
            assert run.returncode == 0, f"{code}\n{run.stderr}"


def test_the_long_commands_parse():
    text = "".join(code for page in PAGES for _, code in blocks(page, "console"))
    commands = re.findall(
        r"^\$ (?:torchrun .*-m )?synthface ([^|>&\n]*)", text.replace("\\\n", " "), re.M
    )
    assert commands
    for command in commands:
        assert build_parser().parse_args(shlex.split(command, comments=True)).run


@each_page
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
