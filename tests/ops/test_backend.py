import contextlib
import os
import shutil
import subprocess
import sys
import types

import pytest
import torch
from oracles import assert_is_spectrum, paper_loss, photos, samples

from synthface.losses import cmfl_loss
from synthface.ops import backend, describe
from synthface.ops.spectrum import spectrum


@pytest.mark.skipif(
    sys.platform == "win32"
    or not shutil.which("c++")
    or bool({"SYNTHFACE_BUILD", "SYNTHFACE_KERNELS"} & set(os.environ)),
    reason="the kernels need not be in use",
)
def test_a_machine_with_compilers_has_the_kernels():
    """The build never fails, so without this a broken one would only skip tests."""
    assert describe()["cpu"].startswith("fused"), describe()
    assert backend.extension.cuda_problem is None or not shutil.which("nvcc")


def test_without_the_extension_and_with_nothing_but_torch():
    script = """
import sys, torch
sys.modules["synthface.ops._kernels"] = None
before = set(sys.modules)
from synthface.losses import CMFL
from synthface.ops import describe
from synthface.ops.spectrum import spectrum
x = torch.rand(4, 4)
assert CMFL()(x, x, x).isfinite() and spectrum(x).isfinite().all()
added = {name for name in set(sys.modules) - before if not name.startswith("synthface")}
assert not added, added
print(describe()["cpu"])
"""
    environment = os.environ | {"SYNTHFACE_KERNELS": "auto"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.startswith("reference (the extension was not built")


def test_unknown_choice_of_kernels():
    with pytest.raises(ValueError, match="SYNTHFACE_KERNELS must be one of"):
        backend._load("fast")


def test_unusable_gpu_is_reported(monkeypatch):
    def refuse():
        raise RuntimeError("driver too old")

    monkeypatch.setattr(backend, "extension", types.SimpleNamespace(Cuda=refuse))
    monkeypatch.setattr(backend, "_cuda_problem", "")
    monkeypatch.setattr(backend, "_cuda", backend._cuda.__wrapped__)
    cuda = types.SimpleNamespace(
        is_available=lambda: True,
        current_device=lambda: 0,
        get_device_name=lambda index: "Old card",
        device=contextlib.nullcontext,
    )
    monkeypatch.setattr(backend, "torch", types.SimpleNamespace(cuda=cuda))
    with pytest.warns(RuntimeWarning, match="driver too old"):
        assert describe()["cuda"] == "reference (Old card: driver too old)"


def test_device_that_refuses_the_kernels_gets_the_reference(kernel_device, monkeypatch):
    monkeypatch.setattr(backend, "kernels_for", lambda tensor: None)
    images = photos(112, 112).to(kernel_device)
    assert_is_spectrum(spectrum(images), images)
    inputs = samples(9, device=kernel_device)
    expected = torch.autograd.grad(paper_loss(*inputs), inputs[:2])
    for loss in (cmfl_loss(*inputs), torch.ops.synthface.cmfl(*inputs, 1, 1, 3, 0.5, "mean")):
        torch.testing.assert_close(torch.autograd.grad(loss, inputs[:2]), expected)


def test_meta_tensors():
    x = torch.empty(2, 8, 8, device="meta")
    assert spectrum(x).shape == cmfl_loss(x, x, x, reduction="none").shape == x.shape
