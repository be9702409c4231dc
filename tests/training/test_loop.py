from dataclasses import replace

import helpers
import pytest
import torch
from toy_store import CPU, TOY, toy_record, toy_store

from synthface import Detector
from synthface.cli import main
from synthface.models.checkpoint import Checkpoint
from synthface.training import loop
from synthface.training.manifest import DataError
from synthface.training.run import train_and_calibrate

TOY_FLAGS = ["--rgb", "small_cnn", "--spectrum", "small_cnn", "--size", "64", "--epochs", "1"]


@pytest.fixture
def store(tmp_path):
    return toy_store(tmp_path / "data")


def trained(store, folder, recipe=TOY, machine=CPU, **options):
    return Checkpoint.load(train_and_calibrate(store, recipe, folder, machine, **options))


def same_weights(first, second):
    pairs = zip(first.network.parameters(), second.network.parameters(), strict=True)
    return all(torch.equal(*pair) for pair in pairs)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_it_learns_a_visible_trace(store, tmp_path, device):
    model = trained(store, tmp_path, replace(TOY, epochs=8), loop.Machine(torch.device(device)))
    history = model.provenance["history"]
    assert history[-1]["train_loss"] < history[0]["train_loss"] / 2
    assert history[-1]["val_auc"] == 1
    assert model.provenance["sources"] == {"real/studio": 10, "synthetic/studio/grid": 10}


@pytest.mark.parametrize("stop", [2, 3, 4])
def test_a_resumed_run_ends_as_an_unbroken_one(store, tmp_path, monkeypatch, stop):
    recipe = replace(TOY, augmentation="web", balance="sources", schedule="cosine")
    whole = trained(store, tmp_path / "whole", recipe)
    step, calls = loop.Learner.step, []

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == stop + 1:
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(loop.Learner, "step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        trained(store, tmp_path / "broken", recipe, replace(CPU, save_every=0))
    resumed = trained(store, tmp_path / "broken", recipe)
    assert len(calls) == 6 + 1
    assert same_weights(whole, resumed)
    assert resumed.provenance["history"] == whole.provenance["history"]


def test_the_seed_decides_the_result_and_workers_do_not(store, tmp_path):
    recipe = replace(TOY, epochs=1, augmentation="web")
    first = trained(store, tmp_path / "a", recipe)
    assert same_weights(first, trained(store, tmp_path / "b", recipe, replace(CPU, workers=1)))
    assert not same_weights(first, trained(store, tmp_path / "c", replace(recipe, seed=1)))


def test_another_recipe_or_other_data_never_overwrites_a_run(store, tmp_path):
    trained(store, tmp_path)
    with pytest.raises(ValueError, match="other learning_rate"):
        trained(store, tmp_path, replace(TOY, learning_rate=0.1))
    store.add([toy_record(100, True)])
    with pytest.raises(ValueError, match="other training faces"):
        trained(store, tmp_path)
    (tmp_path / "state.pt").unlink()
    with pytest.raises(FileExistsError):
        trained(store, tmp_path)


def test_verdict_settings_change_without_training_again(store, tmp_path):
    first = trained(store, tmp_path)
    second = trained(store, tmp_path, replace(TOY, min_eye_distance=30))
    assert same_weights(first, second)
    assert second.calibration.min_eye_distance == 30


def test_learning_the_heads_keeps_the_branches_and_forgets_the_old_heads(store, tmp_path):
    parent = trained(store, tmp_path / "parent", replace(TOY, epochs=8))
    parent.save(tmp_path / "sound.pt")
    for head in parent.network.heads.values():
        head.weight.data *= -100
    parent.save(tmp_path / "spoilt.pt")
    recipe = replace(TOY, learn="heads", epochs=8)
    sound, spoilt = (
        trained(store, tmp_path / name, recipe, init=str(tmp_path / f"{name}.pt"))
        for name in ("sound", "spoilt")
    )
    assert same_weights(sound, spoilt)
    assert sound.provenance["history"][-1]["val_auc"] == 1
    branches = (model.network.branches.state_dict() for model in (sound, parent))
    torch.testing.assert_close(*branches, rtol=0, atol=0)


def test_a_state_from_before_a_setting_existed_resumes(store, tmp_path):
    first = trained(store, tmp_path)
    state = torch.load(tmp_path / "state.pt")
    del state["recipe"]["learn"]
    torch.save(state, tmp_path / "state.pt")
    assert same_weights(first, trained(store, tmp_path))
    with pytest.raises(ValueError, match="other learn:"):
        trained(store, tmp_path, replace(TOY, learn="heads"))


def test_an_empty_class_is_named(tmp_path):
    with pytest.raises(DataError, match="val split has no synthetic"):
        trained(toy_store(tmp_path, val=1), tmp_path / "run")


@pytest.mark.parametrize(
    ("change", "heads"),
    [
        ({"loss": "bce"}, {"joint"}),
        ({"rgb": "none"}, {"spectrum"}),
        ({"spectrum": "none"}, {"rgb"}),
    ],
)
def test_a_model_has_only_the_heads_that_it_trains(store, tmp_path, change, heads):
    assert set(trained(store, tmp_path, replace(TOY, epochs=1, **change)).network.heads) == heads


def test_token_dropout_hides_patches_only_within_a_step():
    recipe = replace(TOY, rgb="dinov2_small_8", spectrum="none", token_dropout=0.5)
    learner = loop.Learner(loop.new_model(recipe, ["none"]), recipe, CPU.device)
    lengths = []
    last_block = learner.network.branches["rgb"].blocks[-1]
    last_block.register_forward_pre_hook(lambda _, inputs: lengths.append(inputs[0].shape[1]))
    crops = torch.zeros(2, 3, 56, 56, dtype=torch.uint8)
    learner.step(crops, torch.ones(2), 1, 0.5)
    learner.network(crops)
    assert lengths == [8, 17]


def test_muon_takes_the_blocks_matrices_and_every_weight_learns_once():
    recipe = replace(TOY, rgb="dinov2_small_texture", spectrum="none", optimizer="muon")
    learner = loop.Learner(loop.new_model(recipe, ["none"]), recipe, CPU.device)
    adam, muon = (
        [weight for group in learner.parts[name].param_groups for weight in group["params"]]
        for name in ("optimizer", "muon")
    )
    assert len(muon) == 4 * 12
    assert sorted(map(id, adam + muon)) == sorted(map(id, learner.network.parameters()))


def test_the_command_trains_a_model_that_predicts(store, tmp_path, capsys):
    assert main(["train", str(tmp_path / "data"), "--out", str(tmp_path), *TOY_FLAGS]) == 0
    result = Detector.load(capsys.readouterr().out.strip()).predict(helpers.portrait())
    assert 0 < result.p_synthetic < 1


def test_fine_tuning_starts_from_the_model_and_keeps_its_shape(store, tmp_path):
    parent = helpers.tiny_checkpoint(tmp_path / "parent.pt", size=48)
    recipe = replace(TOY, rgb="densenet161", learning_rate=1e-6)
    child = trained(store, tmp_path / "run", recipe, init=str(tmp_path / "parent.pt"))
    assert child.preprocessing == parent.preprocessing
    assert not same_weights(parent, child)
    torch.testing.assert_close(
        child.network.state_dict(), parent.network.state_dict(), atol=1e-4, rtol=0
    )
