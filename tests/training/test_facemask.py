import csv
import json
import os
import shutil

import numpy as np
import pytest
import torch
from clips import write_clip
from helpers import portrait
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from synthface import Detector
from synthface.cli import build_parser, main
from synthface.cli.reproduce_facemask import PAPER
from synthface.faces import find_faces
from synthface.models.checkpoint import Checkpoint
from synthface.training import facemask
from synthface.training.facemask_report import order_verdict
from synthface.training.metrics import Estimate
from synthface.training.store import Store

SMALL = ["--backbones", "meso4", "--size", "32", "--epochs", "1", "--runs", "1", "--device", "cpu"]
CELLS = "trained_on_FaceForensics++%20Deepfakes/meso4"


def reproduce(data, out, *more):
    return main(["reproduce", "facemask", str(data), "--out", str(out), *SMALL, *map(str, more)])


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module", autouse=True)
def one_process():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "cpu_count", lambda: 1)
        yield


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """FaceForensics++ in miniature, with one video a split and two methods."""
    root = tmp_path_factory.mktemp("forensics")
    (root / "splits").mkdir()
    for number, split in enumerate(("train", "val", "test")):
        (root / "splits" / f"{split}.json").write_text(json.dumps([[f"00{number}", f"10{number}"]]))
        names = [f"original_sequences/youtube/c40/videos/00{number}.mp4"] + [
            f"manipulated_sequences/{method}/c40/videos/00{number}_10{number}.mp4"
            for method in ("Deepfakes", "FaceSwap")
        ]
        for kind, name in enumerate(names):
            face = portrait(96).point(lambda level, kind=kind: level * (1 - 0.1 * kind))
            write_clip(root / name, [face.rotate(frame - 3 * number) for frame in range(7)])
    return root


@pytest.fixture(scope="module")
def finished(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    assert reproduce(data, out) == 0
    return out


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def test_the_defaults_are_the_papers():
    args = build_parser().parse_args(["reproduce", "facemask", "data", "--out", "run"])
    assert (PAPER.size, PAPER.optimizer, PAPER.learning_rate, PAPER.epochs) == (
        128,
        "adam",
        1e-3,
        50,
    )
    assert (args.videos, args.runs, args.compression) == (750, 16, "c40")


def test_the_tables_agree_with_the_saved_scores(finished):
    frames, videos = (rows_of(finished / f"{name}.csv") for name in ("frames", "videos"))
    assert len(frames) == len(videos) == 2 * 3
    assert {row["Holds"] for row in rows_of(finished / "order.csv")} == {"too few videos to tell"}
    for frame_row, video_row in zip(frames[:3], videos[:3], strict=True):
        scores = rows_of(finished / CELLS / frame_row["Method"] / "scores.csv")
        assert not any("FaceSwap" in row["path"] for row in scores)
        assert len({row["video"] for row in scores}) == 2
        for kind in "Masked", "Bare":
            chosen = [row for row in scores if row["faces"] == kind.lower()]
            labels = np.array([row["label"] == "synthetic" for row in chosen])
            logits = np.array([float(row["logit"]) for row in chosen])
            assert len(chosen) == 10
            expected = roc_auc_score(labels, logits), balanced_accuracy_score(labels, logits > 0)
            reported = [float(frame_row[f"{kind} {metric}"]) for metric in ("AUC", "accuracy")]
            assert reported == pytest.approx(expected, abs=1e-5)
            assert float(video_row[f"{kind} AUC"]) == (
                logits[labels].mean() > logits[~labels].mean()
            )


def test_only_face_patch_starts_from_the_baseline(finished):
    models = {m: Checkpoint.load(finished / CELLS / m / "model.pt") for m in facemask.METHODS}
    views = [model.preprocessing.view for model in models.values()]
    assert views == ["face", "mask_patch", "mask_crop"]
    counter = "branches.rgb.0.1.num_batches_tracked"
    assert [model.network.state_dict()[counter] for model in models.values()] == [1, 2, 1]
    assert Detector(models["face-crop"], "cpu").predict(portrait()).faces


def test_masked_faces_carry_landmarks_found_under_the_mask(finished):
    bare, masked = Store(finished / "prepared"), Store(finished / "masked")
    assert masked.query("SELECT DISTINCT split FROM pictures").fetchall() == [("test",)]
    picture, landmarks = masked.face(1)
    (row,) = bare.query("SELECT id FROM pictures WHERE name = ?", masked.record(1).name).fetchone()
    assert picture != bare.face(row)[0]
    assert np.allclose(landmarks, find_faces(picture)[0].landmarks, atol=0.01)
    assert not np.allclose(landmarks, bare.face(row)[1], atol=0.1)


def test_a_face_lost_under_its_mask_is_counted(data, run):
    masked = Store(run / "masked")
    with masked.writing():
        masked.query("DELETE FROM faces WHERE id = (SELECT min(id) FROM pictures WHERE synthetic)")
    assert reproduce(data, run, "--steps", "report") == 0
    found = [(row["Found bare"], row["Found under a mask"]) for row in rows_of(run / "found.csv")]
    assert found == [("1.0", "1.0"), ("1.0", "0.8"), ("1.0", "1.0"), ("1.0", "1.0")]


def test_a_second_run_redoes_only_what_is_missing_and_refuses_other_settings(data, run, capsys):
    baseline, patch = (run / CELLS / method / "model.pt" for method in ("baseline", "face-patch"))
    stamp, weights = baseline.stat().st_mtime_ns, Checkpoint.load(patch).network.state_dict()
    shutil.rmtree(patch.parent)
    assert reproduce(data, run, "--steps", "train", "test") == 0
    assert baseline.stat().st_mtime_ns == stamp
    torch.testing.assert_close(Checkpoint.load(patch).network.state_dict(), weights)
    assert reproduce(data, run, "--epochs", 2) == 2
    assert "other epochs" in capsys.readouterr().err


def test_one_model_can_learn_all_data_sets_from_prepared_data(finished, tmp_path):
    prepared, masked = finished / "prepared", finished / "masked"
    assert reproduce(prepared, tmp_path, "--together", "--test", prepared, "--masked", masked) == 0
    assert [path.name for path in tmp_path.glob("trained_on_*")] == ["trained_on_all"]
    assert len({row["Data set"] for row in rows_of(tmp_path / "frames.csv")}) == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("SET group_name = 'one'", "group 'one' is in"),
        ("SET split = 'train' WHERE split = 'test' AND synthetic", "no synthetic test faces"),
    ],
)
def test_a_leak_or_a_missing_class_stops_the_run_early(data, run, capsys, change, message):
    store = Store(run / "prepared")
    with store.writing():
        store.query(f"UPDATE pictures {change}")
    assert reproduce(data, run) == 2
    assert message in capsys.readouterr().err


def test_an_unreadable_video_is_named_and_can_be_skipped(data, run, tmp_path, capsys):
    data = shutil.copytree(data, tmp_path / "data")
    (data / "original_sequences/youtube/c40/videos/100.mp4").write_bytes(b"cut")
    assert reproduce(data, run, "--steps", "train") == 2
    assert "100.mp4: not a video" in capsys.readouterr().err
    assert reproduce(data, run, "--steps", "train", "--skip-unreadable") == 0


@pytest.mark.parametrize(
    ("gains", "verdict"),
    [
        ((2, 3), "yes"),
        ((2, 0.5), "yes, within noise"),
        ((2, -0.5), "no, within noise"),
        ((2, -2), "no"),
    ],
)
def test_the_order_is_reported_whichever_way_it_falls(gains, verdict):
    assert order_verdict([Estimate(gain, gain - 1, gain + 1) for gain in gains]) == verdict
