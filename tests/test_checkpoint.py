import os
import pickle

import numpy as np
import pytest
import torch
from helpers import portrait, tiny_checkpoint
from torch import nn
from torchvision.models import DenseNet

from synthface import Detector, spectrum
from synthface.calibration import Calibration
from synthface.models.checkpoint import Checkpoint, CheckpointError

CROPS = torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pt"


def rewrite(path, change):
    tiny_checkpoint(path)
    contents = torch.load(path, weights_only=True)
    change(contents)
    torch.save(contents, path)


def test_everything_comes_back(path):
    saved = tiny_checkpoint(calibration=Calibration({"joint": (2.0, -1.0)}, -1, 3), extent=2.0)
    saved.provenance = {"sources": {"real": 3}}
    saved.save(path)
    loaded = Checkpoint.load(path)
    assert vars(loaded) | {"network": None} == vars(saved) | {"network": None}
    torch.testing.assert_close(loaded.network(CROPS), saved.network(CROPS), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda c: c.update(synthface_format=2), "format version 2; this release reads 1"),
        (lambda c: c.pop("synthface_format"), "not a synthface checkpoint"),
        (lambda c: c["weights"].popitem(), "damaged"),
        (lambda c: c.update(scales=None), "damaged"),
        (lambda c: c["architecture"].update(rgb="future"), "unknown backbone 'future'"),
        (lambda c: c["weights"]["heads.joint.bias"].fill_(torch.nan), "NaN"),
    ],
)
def test_a_faulty_checkpoint_is_refused_with_its_cause(path, change, cause):
    rewrite(path, change)
    with pytest.raises(CheckpointError, match=cause):
        Checkpoint.load(path)


@pytest.mark.parametrize("length", [0, 3, 5000, -30])
def test_a_cut_off_file_is_refused(path, length):
    tiny_checkpoint(path)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(CheckpointError, match="damaged"):
        Checkpoint.load(path)


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
@pytest.mark.parametrize("dump", [torch.save, pickle.dump])
def test_a_strangers_pickle_runs_no_code(path, dump):
    mark = path.with_name("ran")

    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(mark),)

    with path.open("wb") as file:
        dump({"state_dict": MakesFolder()}, file)
    with pytest.raises(CheckpointError, match="could run code"):
        Checkpoint.load(path)
    assert not mark.exists()


def test_a_failed_write_leaves_the_old_file(path, monkeypatch):
    checkpoint, save = tiny_checkpoint(path), torch.save
    before = path.read_bytes()

    def until_the_disk_is_full(contents, file):
        save(contents, file)
        if "weights" in contents:
            raise OSError("No space left on device")

    checkpoint.provenance = {"auc": np.float64(0.9)}
    with pytest.raises(CheckpointError, match="only Python numbers"):
        checkpoint.save(path)
    checkpoint.provenance = {"auc": 0.9}
    monkeypatch.setattr(torch, "save", until_the_disk_is_full)
    with pytest.raises(OSError, match="No space"):
        checkpoint.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.fixture(scope="module")
def theirs():
    """The parts of the authors' network, built straight from torchvision."""
    torch.manual_seed(0)
    parts = nn.ModuleDict({"linear": nn.Linear(768, 1)})
    for name in "rgb", "f":
        features = DenseNet(48, (6, 12, 1), 96).features  # DenseNet-161, cut short.
        parts[f"enc_{name}"] = nn.Sequential(*list(features.children())[:8])
        parts[f"linear_{name}"] = nn.Linear(384, 1)
        nn.init.normal_(parts[f"linear_{name}"].weight, std=0.1)
    return parts.eval()


def embed(encoder, kind, crops):
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return (
        encoder(spectrum(crops) if kind == "dft" else (crops - mean) / std).mean((2, 3)).sigmoid()
    )


@torch.no_grad()
def test_the_authors_dual_model_gives_the_probability_of_synthetic(theirs, path):
    torch.save({"epoch": 3, "loss": [0.5], "state_dict": theirs.state_dict()}, path)
    detector = Detector.load(path, "cpu")
    (found,) = detector.predict(portrait()).faces
    crop = detector.checkpoint.preprocessing.crop(portrait(), np.array(found.landmarks))
    crops = torch.tensor(np.array(crop)).permute(2, 0, 1)[None] / 255
    rgb, dft = embed(theirs.enc_rgb, "rgb", crops), embed(theirs.enc_f, "dft", crops)
    real = theirs.linear(torch.cat([rgb, dft], 1)), theirs.linear_rgb(rgb), theirs.linear_f(dft)
    expected = [1 - logit.sigmoid().item() for logit in real]
    assert [found.p_synthetic, found.p_rgb, found.p_spectrum] == pytest.approx(expected, abs=2e-3)
    assert list(Checkpoint.load(f"{path}:bce").network(CROPS)) == ["joint"]


@torch.no_grad()
def test_the_authors_one_branch_model_must_be_told_its_input(theirs, path):
    state = {name: value for name, value in theirs.state_dict().items() if "_rgb" in name}
    torch.save({"state_dict": state}, path)
    with pytest.raises(CheckpointError, match=r"model.pt:rgb or .*model.pt:dft"):
        Detector.load(path)
    for kind in "rgb", "dft":
        real = theirs.linear_rgb(embed(theirs.enc_rgb, kind, CROPS))[:, 0]
        torch.testing.assert_close(Checkpoint.load(f"{path}:{kind}").network(CROPS)["joint"], -real)


def test_untrained_branch_heads_are_pointed_out(theirs, path):
    untrained = {"linear_rgb.weight": nn.Linear(384, 1).weight}
    torch.save({"state_dict": theirs.state_dict() | untrained}, path)
    with pytest.warns(UserWarning, match="look untrained"):
        Checkpoint.load(path)
