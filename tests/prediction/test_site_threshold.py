from pathlib import Path

import helpers
import numpy as np
import pytest

from synthface import Detector, FaceResult, Result
from synthface.calibration import Calibration
from synthface.cli import main
from synthface.training.site_threshold import fit_to_site


def results(scores, too_degraded=False):
    face = FaceResult((), (), "real", 0.5, None, None, too_degraded)
    return [Result("real", 0.5, (face,), log_odds=float(score)) for score in scores]


def test_the_rate_holds_on_new_photos():
    random, checkpoint = np.random.default_rng(0), helpers.tiny_checkpoint()
    fits = [fit_to_site(checkpoint, results(random.uniform(40, 41, 99)), 0.05) for _ in range(200)]
    rates = [41 - fit.checkpoint.calibration.synthetic_above for fit in fits]
    assert np.mean(rates) == pytest.approx(0.05, abs=0.005)
    assert checkpoint.calibration == Calibration()


def test_synthetic_is_never_said_against_the_odds():
    fit = fit_to_site(helpers.tiny_checkpoint(), results(range(-20, -10)), 0.1)
    assert fit.checkpoint.calibration.synthetic_above == 0


def test_copies_and_photos_that_cannot_be_judged_do_not_count():
    photos = [*results(range(60)), *results(range(60)), *results(range(60, 200), True)]
    with pytest.raises(ValueError, match=r"1% needs at least 100 .* only 60"):
        fit_to_site(helpers.tiny_checkpoint(), [*photos, Result("no_face")], 0.01)


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    helpers.tiny_checkpoint("model.pt", calibration=Calibration({"joint": (1.0, 5.0)}))
    Path("real").mkdir()
    for side in range(90, 99):
        helpers.portrait(side).save(f"real/{side}.png")
    Path("real/junk.png").write_text("junk")
    command = ["calibrate", "--model", "model.pt", "--out", "site.pt"]
    assert main([*command, "real"]) == 2
    assert "at least 100" in capsys.readouterr().err
    assert main([*command, "real", "--false-alarms", "25%"]) == 0
    assert "junk.png" in capsys.readouterr().err
    photos = sorted(Path("real").glob("9*"))
    old, new = (list(Detector.load(m).predict_many(photos)) for m in ("model.pt", "site.pt"))
    assert [sum(r.verdict == "synthetic" for r in each) for each in (old, new)] == [9, 1]
    assert [r.p_synthetic for r in old] == [r.p_synthetic for r in new]
    assert main([*command, "real", "--false-alarms", "0.25"]) == 2
    Path("synthetic").mkdir()
    assert main([*command, ".", "--overwrite"]) == 2
    assert "must be real" in capsys.readouterr().err
