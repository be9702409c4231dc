import re
from dataclasses import replace
from pathlib import Path

import helpers
import numpy as np
import pytest
import torch
from PIL import ImageOps

from synthface import Detector, Result
from synthface.cli import main
from synthface.records import make_record
from synthface.report import Report
from synthface.shipped import shipped_path


class TwoSpots(torch.nn.Module):
    """Calls contrast at one place synthetic, and contrast at another real."""

    def forward(self, crops):
        contrast = [crops[:, :, 22:32, x : x + 10].float().std((1, 2, 3)) for x in (11, 43)]
        return {"joint": (contrast[0] - contrast[1]) / 10}


def test_the_map_has_the_place_and_sign_of_the_evidence():
    detector = Detector(helpers.tiny_checkpoint(), "cpu")
    detector._network = TwoSpots()
    (face,) = detector.explain(helpers.portrait()).faces
    assert face.evidence.shape == (64, 64)
    for extreme, place in (face.evidence.argmax(), (27, 16)), (face.evidence.argmin(), (27, 48)):
        assert np.abs(np.subtract(divmod(extreme, 64), place)).max() < 6
    red, _, blue = face.overlay().getpixel((16, 27))
    assert red > blue


@pytest.mark.skipif(not shipped_path("dual_cmfl").is_file(), reason="needs the shipped model")
def test_masking_the_strongest_region_moves_the_score_more_than_a_random_one():
    detector, photos = Detector.load("dual_cmfl"), [helpers.grace_hopper(), helpers.astronaut()]
    moves = [masking_moves(detector, photo) for photo in (*photos, *map(ImageOps.mirror, photos))]
    strongest, random = np.mean(moves, 0)
    assert strongest > random


def masking_moves(detector, photo):
    (face,), (crop,) = detector.explain(photo).faces, detector.crops(photo)
    whole = detector.judge([[crop]])[0].log_odds

    def moved_by_masking(y, x):
        pixels = crop.pixels.clone()
        region = pixels[:, max(y - 18, 0) : y + 19, max(x - 18, 0) : x + 19]
        region[:] = region.float().mean((1, 2), keepdim=True).byte()
        return abs(detector.judge([[replace(crop, pixels=pixels)]])[0].log_odds - whole)

    strongest = np.unravel_index(np.abs(face.evidence).argmax(), face.evidence.shape)
    places = np.random.default_rng(0).integers(18, 206, (10, 2))
    return moved_by_masking(*strongest), np.mean([moved_by_masking(*place) for place in places])


def test_faces_come_most_suspicious_first_and_crops_need_not_be_square(tmp_path):
    detector = Detector(helpers.tiny_checkpoint(view="mask_crop"), "cpu")
    explanation = detector.explain(helpers.group(3, 1), max_maps=1)
    scores = [face.result.p_synthetic for face in explanation.faces]
    assert scores == sorted((face.p_synthetic for face in explanation.result.faces), reverse=True)
    assert explanation.faces[0].evidence.shape == (32, 64)
    assert explanation.faces[1].evidence is None
    explanation.save(tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text().count("<img") == 3 + 2 + 2


def test_the_page_stands_alone_and_names_stay_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    helpers.tiny_checkpoint("model.pt")
    helpers.portrait().save(name := "<script>$body & co.jpg")
    arguments = ["predict", "--model", "model.pt", "--out", "out.csv", "--resume", name]
    assert main([*arguments, "--report", "page.html"]) == 0
    assert main([*arguments, "<script>.png", "--report", "page.html"]) == 1
    page = Path("page.html").read_text()
    assert "<script" not in page and "&lt;script&gt;$body &amp; co.jpg" in page
    assert re.findall(r'(?:src|href)="(.{5})', page) == ["data:"] * 3
    assert all(text in page for text in ("not proof", "From its spectrum", "No such file"))


def test_a_large_run_gives_a_small_page_with_the_most_suspicious_first(tmp_path):
    report = Report({"m": Detector(helpers.tiny_checkpoint(), "cpu")}, limit=2)
    for index in np.random.default_rng(0).permutation(5000).tolist():
        report.add(make_record(f"file{index}", ["m"], [Result("real", index / 1e4)]))
        report.add(make_record("blank", ["m"], [Result("no_face")]))
    report.write(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert re.findall(r"file(\d+)", page) == [str(4999 - rank) for rank in range(1002)]
    assert "first 1,000 of 4,998" in page and len(page) < 100_000
