import csv
import shutil

import numpy as np
import pytest
import torch
from labelled import record, store_of, write_folders
from sklearn.metrics import roc_auc_score

from synthface import Detector
from synthface.cli import build_parser, main
from synthface.models.checkpoint import Checkpoint
from synthface.preprocessing import Preprocessing
from synthface.training import cross_modal
from synthface.training.augment import blur_jpeg
from synthface.training.cross_modal_paper import published
from synthface.training.cross_modal_report import compare
from synthface.training.cross_modal_splits import leave_one_out
from synthface.training.data import Crops, plan_in_order, select
from synthface.training.manifest import DataError
from synthface.training.recipe import Recipe

TOY = ["--backbone", "small_cnn", "--size", "32", "--epochs", "1", "--batch-size", "4"]
TOY += ["--no-mixed-precision", "--device", "cpu"]


def reproduce(data, out, *flags):
    return main(["reproduce", "cross-modal", str(data), "--out", str(out), *TOY, *flags])


def rows_of(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_folders(tmp_path_factory.mktemp("data"), 12, StyleGAN2=6, swagan=6)


@pytest.fixture(scope="module")
def grid(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    assert reproduce(data, out) == 0
    return out


def test_the_whole_grid_gives_the_table_and_figures(grid):
    table = rows_of(grid / "table1.csv")
    assert len(table) == 2 * 3 * 5
    for row in table:
        cell = grid / f"trained_on_{row['trained on']}" / row["protocol"].split()[0] / row["model"]
        scores = rows_of(cell / "scores.csv")
        assert {score["generator"] for score in scores} == {"", row["tested on"]}
        logits = [float(score[f"logit {row['protocol']}"]) for score in scores]
        expected = roc_auc_score([score["label"] == "synthetic" for score in scores], logits)
        assert float(row["AUC"]) == pytest.approx(expected, abs=1e-6)
    assert (table[4]["model"], table[4]["paper AUC"]) == ("dual_cmfl", "0.992")
    assert "(paper 4.45)" in (grid / "table1.md").read_text(encoding="utf-8")
    assert len(list(grid.glob("roc_*.png"))) == 4 and (grid / "spectra.png").exists()


def test_each_model_loads_and_scores_as_it_did_in_the_table(data, grid):
    heads = {}
    for name in cross_modal.MODELS:
        cell = grid / "trained_on_swagan/II" / name
        detector, row = Detector.load(cell / "model.pt", "cpu"), rows_of(cell / "scores.csv")[0]
        log_odds = detector.checkpoint.calibration.log_odds(float(row["logit II (no aug.)"]))
        result = detector.predict(data / row["path"])
        assert result.p_synthetic == pytest.approx(1 / (1 + np.exp(-log_odds)), abs=0.05)
        heads[name] = set(detector.checkpoint.network.heads)
    assert heads == {
        "rgb": {"rgb"}, "dft": {"spectrum"}, "fusion": {"rgb", "spectrum"},
        "dual_bce": {"joint"}, "dual_cmfl": {"rgb", "spectrum", "joint"},
    }  # fmt: skip


def test_fusion_is_the_mean_of_two_probabilities_and_protocols_differ(grid):
    def probabilities(name, column="logit II (with aug.)"):
        rows = rows_of(grid / "trained_on_swagan/II" / name / "scores.csv")
        return torch.tensor([float(row[column]) for row in rows]).sigmoid()

    mean = (probabilities("rgb") + probabilities("dft")) / 2
    torch.testing.assert_close(probabilities("fusion"), mean)
    assert not torch.equal(probabilities("dft"), probabilities("dft", "logit II (no aug.)"))
    for protocol, augmentation in ("I", "flip"), ("II", "blur_jpeg"):
        model = Checkpoint.load(grid / "trained_on_swagan" / protocol / "rgb/model.pt")
        assert model.provenance["recipe"]["augmentation"] == augmentation


def test_resuming_redoes_only_the_unfinished_cell(data, grid, tmp_path, monkeypatch, capsys):
    out = shutil.copytree(grid, tmp_path / "run")
    lost = "trained_on_swagan/I/dual_cmfl"
    shutil.rmtree(out / lost)
    trained, train = [], cross_modal.train
    monkeypatch.setattr(cross_modal, "train", lambda *args: trained.append(args[5]) or train(*args))
    monkeypatch.setattr("synthface.training.cross_modal_report.write_report", lambda *_: "")
    assert reproduce(data, out) == 0
    assert trained == [out / lost]
    assert rows_of(out / lost / "scores.csv") == rows_of(grid / lost / "scores.csv")
    assert reproduce(data, out, "--epochs", "2") == reproduce(data, out, "--counts", *"222") == 2
    errors = capsys.readouterr().err
    assert "other epochs" in errors and "other faces for" in errors


def test_the_authors_protocol_folders_add_up_to_one_table(data, tmp_path):
    def lines(folder, numbers):
        attack = "" if folder == "real" else "synthetic"
        return "".join(f"{n},{folder}/{n:02}.png,{attack}\n" for n in numbers)

    for own, other in ("StyleGAN2", "swagan"), ("swagan", "StyleGAN2"):
        (tmp_path / own).mkdir()
        files = {"train": (own, [0, 1]), "dev": (own, [2]), "eval": (other, [3, 4])}
        for name, (generator, numbers) in files.items():
            rows = lines("real", numbers) + lines(f"synthetic/{generator}", numbers)
            (tmp_path / own / f"{name}.csv").write_text("subject,filename,attack_type\n" + rows)
        flags = "--root", str(data), "--models", "rgb", "--protocols", "I"
        assert reproduce(tmp_path / own, tmp_path / "run", *flags) == 0
    table = rows_of(tmp_path / "run/table1.csv")
    assert [(row["tested on"], row["real"], row["paper AUC"]) for row in table] == [
        ("swagan", "2", "0.975"),
        ("StyleGAN2", "2", "0.967"),
    ]


def test_weights_that_cannot_be_had_are_an_error(data, grid, tmp_path, capsys):
    (tmp_path / "weights.pt").write_text("not weights")
    flags = "--backbone", "resnet18_3", "--pretrained", str(tmp_path / "weights.pt")
    assert reproduce(grid / "prepared", tmp_path, *flags) == 2
    assert "weights.pt" in capsys.readouterr().err
    assert not list(tmp_path.glob("trained_on_*"))


def test_defaults_are_the_papers():
    args = build_parser().parse_args(["reproduce", "cross-modal", "DATA", "--out", "RUN"])
    assert (args.backbone, args.models) == ("densenet161", tuple(cross_modal.MODELS))
    paper = {
        "size": 224, "optimizer": "adam", "learning_rate": 1e-4, "weight_decay": 1e-5, "gamma": 3,
        "batch_size": 128, "epochs": 25, "keep": "best", "lam": 0.5, "schedule": "constant",
    }  # fmt: skip
    assert paper.items() <= vars(Recipe()).items()
    assert published("swagan-ffhq", "StyleGAN3", "II (with aug.)", "dft") == (0.523, 0.4868)
    assert published("stylegan2", "sdxl", "I", "rgb") is None


def names(store, faces):
    return [name for (name,) in store.columns("name", faces.rows)]


def numbered(prefix, count, generator="", **changes):
    return [record(f"{prefix}{n:02}", generator, **changes) for n in range(count)]


def test_the_last_reals_are_for_testing_in_the_papers_shares(tmp_path):
    store = store_of(tmp_path, numbered("r", 14) + numbered("a", 10, "a") + numbered("b", 10, "b"))
    fold, _ = leave_one_out(store)
    reals = [f"r{n:02}" for n in range(14)]
    generated = [f"a{n:02}" for n in range(10)]
    assert names(store, fold.training) == generated[:7] + reals[:7]
    assert names(store, fold.validation) == generated[7:] + reals[7:10]
    assert names(store, fold.test) == [f"b{n:02}" for n in range(10)] + reals[10:]
    fold, _ = leave_one_out(store, (2, 1, 2))
    assert names(store, fold.test) == ["b08", "b09", "r12", "r13"]


def test_no_group_or_copy_crosses_splits_and_test_pictures_never_train(tmp_path):
    records = [record(f"r{n:02}", group_name=f"g{n // 4}") for n in range(28)]
    records += [record("z", digest=records[0].digest, group_name="g9")]
    records += numbered("a", 4, "a", split="test") + numbered("a2", 6, "a")
    records += [record(f"b{n}", "b", group_name=f"g{n}") for n in range(9)]
    store = store_of(tmp_path, records)
    (fold,) = leave_one_out(store, train_on=["a"])
    for column in "digest", "coalesce(nullif(group_name, ''), name)":
        parts = [
            set(store.columns(column, p.rows)) for p in (fold.training, fold.validation, fold.test)
        ]
        assert sum(map(len, parts)) == len(set.union(*parts))
    assert ("test",) not in store.columns("split", np.r_[fold.training.rows, fold.validation.rows])


def test_data_with_its_own_test_split_keeps_its_splits(tmp_path):
    places = {"train": "a", "val": "a", "test": "b"}
    records = [r for split in places for r in numbered(f"r{split}", 2, split=split)]
    records += [record(f"f{split}", name, split=split) for split, name in places.items()]
    store = store_of(tmp_path, records)
    (fold,) = leave_one_out(store)
    assert (fold.generator, names(store, fold.test)) == ("a", ["ftest", "rtest00", "rtest01"])
    with pytest.raises(DataError, match="no pictures of generator 'c'"):
        leave_one_out(store, generators=["a", "c"])
    with pytest.raises(DataError, match="two or more"):
        leave_one_out(store, generators=["a"])


def test_a_pictures_test_augmentation_depends_on_it_alone(tmp_path):
    def crops(folder, records, batch_size, workers):
        store = store_of(tmp_path / folder, records)
        faces = select(store, "name LIKE 'r%'")
        plan = plan_in_order(faces, cross_modal.identity_seeds(store, faces))
        batches = np.split(plan, len(plan) // batch_size)
        loader = Crops(store, Preprocessing(32), blur_jpeg).load(
            batches, torch.device("cpu"), workers
        )
        return torch.cat([pixels for pixels, _ in loader])

    records = numbered("r", 8)
    first = crops("a", records, 8, 0)
    assert torch.equal(first, crops("b", [record("other"), *records[::-1]], 2, 2))
    assert len(first.unique(dim=0)) > 2


def test_findings_count_intervals_above_and_below_zero():
    labels = np.arange(80) % 2 == 1
    noise = np.random.default_rng(0).normal(size=80)
    models = {"dual_cmfl": noise + labels, "rgb": noise, "dual_bce": noise + 3 * labels}
    _, findings = compare({("a", "b", "I"): {name: (labels, s) for name, s in models.items()}})
    assert [row[:5] for row in findings.rows] == [
        ["dual_cmfl", "rgb", 1, 0, 0],
        ["dual_bce", "rgb", 1, 0, 0],
        ["dual_cmfl", "dual_bce", 0, 0, 1],
    ]
