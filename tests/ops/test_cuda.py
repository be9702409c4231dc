"""What only a real GPU can show: streams, graphs, devices and very large tensors."""

import os
import subprocess
import sys

import pytest
import torch
from oracles import assert_is_spectrum, noise, paper_loss, photos, samples
from torch.testing import assert_close

from synthface.losses import cmfl_loss
from synthface.ops.spectrum import spectrum

pytestmark = pytest.mark.gpu


def inputs(seed, device="cuda"):
    images = noise(3, 224, 224, seed=seed).to(device)
    return images, *samples(5000, device=device, seed=seed)


def every_kernel(images, a, b, target, joint):
    loss = cmfl_loss(a, b, target, joint)
    gradients = torch.autograd.grad(loss, (a, b, joint))
    return spectrum(images), spectrum(images[..., :99]), loss.detach(), *gradients


@torch.no_grad()
def overwrite(tensors, sources):
    for tensor, source in zip(tensors, sources, strict=True):
        tensor.copy_(source)


def test_every_kernel_on_small_input():
    """scripts/check_gpu.sh also runs this under compute-sanitizer."""
    for size in ((224, 224), (128, 128), (112, 112), (75, 131)):
        image = photos(*size)[:1].cuda()
        for pixels in (image, image / 255, image.contiguous(memory_format=torch.channels_last)):
            assert_is_spectrum(spectrum(pixels), pixels)
        assert spectrum(torch.full(size, torch.nan, device="cuda")).isnan().all()
    for count, reduction in ((77, "mean"), (2500, "sum"), (1100, "none")):
        tensors = samples(count, device="cuda")
        losses = [loss(*tensors, reduction=reduction).float() for loss in (cmfl_loss, paper_loss)]
        assert_close(*losses)
        assert_close(*(torch.autograd.grad(loss.sum(), tensors[:2]) for loss in losses))


def test_kernels_run_on_the_current_stream():
    stale, fresh = inputs(0), inputs(1)
    expected = every_kernel(*fresh)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)  # a kernel on another stream would see the stale values
        overwrite(stale, fresh)
        actual = every_kernel(*stale)
    torch.cuda.synchronize()
    assert_close(actual, expected, rtol=0, atol=0)


def test_graph_capture_which_also_forbids_synchronisation():
    static, fresh = inputs(0), inputs(1)
    expected = every_kernel(*fresh)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        actual = every_kernel(*static)
    overwrite(static, fresh)
    graph.replay()
    assert_close(actual, expected, rtol=0, atol=0)


def test_tensors_on_another_device_than_the_current_one():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")
    assert_close(every_kernel(*inputs(0, "cuda:1")), every_kernel(*inputs(0)), check_device=False)
    assert torch.cuda.current_device() == 0


def test_reduction_is_deterministic():
    tensors = samples(2**21 + 3, device="cuda")
    (loss,) = {cmfl_loss(*tensors).item() for _ in range(20)}
    assert loss == pytest.approx(paper_loss(*tensors).item(), rel=1e-6)


def require_memory(gibibytes):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < gibibytes * 2**30:
        pytest.skip(f"needs {gibibytes} GiB of free GPU memory")


@pytest.mark.parametrize("size", [(224, 224), (200, 250)], ids=str)
def test_more_than_2_to_the_31_pixels(size):
    require_memory(56)
    images = torch.zeros(15_000, 3, *size, dtype=torch.uint8, device="cuda")
    images[-3:] = photos(*size)
    assert_is_spectrum(spectrum(images)[-3:], images[-3:])


def test_more_than_2_to_the_31_samples():
    require_memory(24)
    values = torch.zeros(2**31 + 100, device="cuda")
    values[-100:] = torch.rand(100)
    tail = values[-100:]
    actual = cmfl_loss(values, values, values, reduction="none")[-100:]
    assert_close(actual, paper_loss(tail, tail, tail, reduction="none").float())


def test_device_without_code_falls_back_and_says_why():
    # These switches make the driver ignore both the machine code and the PTX of every kernel.
    script = "import synthface.ops as ops; print(ops.describe()['cuda'])"
    environment = os.environ | {"CUDA_FORCE_PTX_JIT": "1", "CUDA_DISABLE_PTX_JIT": "1"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.startswith("reference (")
