"""The CUDA sources, run on the host through shim/ under the address and thread sanitizers."""

import functools
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from oracles import assert_is_spectrum, noise, paper_loss, photos, samples

SHIM = Path(__file__).parent / "shim"
CSRC = Path(__file__).parents[2] / "csrc"
ADDRESS, THREAD = "address,alignment", "thread"

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("g++"), reason="needs Linux and g++"
)


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    @functools.cache
    def build(sanitizer):
        program = tmp_path_factory.mktemp("shim") / "kernels"
        flags = ["-std=c++17", "-O0", "-pthread", "-fno-sanitize-recover=all"]
        flags += [f"-fsanitize={sanitizer}", f"-I{SHIM}", f"-I{CSRC}"]
        subprocess.run(["g++", *flags, SHIM / "main.cpp", "-o", program], check=True)
        # Older sanitizers cannot start under the address randomisation of newer kernels.
        fixed_addresses = ["setarch", platform.machine(), "-R"]
        is_allowed = shutil.which("setarch") and subprocess.call([*fixed_addresses, "true"]) == 0
        return functools.partial(execute, [*(fixed_addresses if is_allowed else []), program])

    return build


@pytest.fixture(params=[ADDRESS, THREAD])
def run(request, build):
    return build(request.param)


def execute(program, arguments, tensors, **settings):
    options = {"TSAN_OPTIONS": "halt_on_error=1 symbolize=0", "ASAN_OPTIONS": "detect_leaks=0"}
    process = subprocess.run(
        [*program, *map(str, arguments)],
        input=b"".join(tensor.detach().numpy().tobytes() for tensor in tensors),
        env=os.environ | options | {name: str(value) for name, value in settings.items()},
        capture_output=True,
        timeout=300,
    )
    if process.returncode:
        raise RuntimeError(process.stderr.decode())
    return torch.tensor(np.frombuffer(process.stdout, np.float32))


def fused(run, planes, percentiles=(5, 95), **settings):
    is_uint8 = int(planes.dtype == torch.uint8)
    memory = planes.as_strided([planes.numel()], [1])
    arguments = "spectrum", *planes.shape, *percentiles, is_uint8, *planes.stride()
    return run(arguments, [memory], **settings).view(planes.shape)


def finish(run, planes, percentiles=(5, 95)):
    offsets = planes[:, 0, 0]
    half = torch.fft.rfft2(planes - offsets[:, None, None])
    return run(("finish", *planes.shape, *percentiles), [half, offsets]).view(planes.shape)


def test_fused_spectrum(run):
    planes = photos()[0, :2]
    assert_is_spectrum(fused(run, planes), planes)


@pytest.mark.parametrize(
    ("side", "is_float", "channels_last", "percentiles"),
    [(224, True, False, (0, 100)), (128, True, True, (0.03, 99.9)), (112, False, True, (40, 60))],
)
def test_fused_spectrum_of_other_input(build, side, is_float, channels_last, percentiles):
    planes = photos(side, side)[1] / 255 if is_float else photos(side, side)[1]
    if channels_last:
        planes = planes.permute(1, 2, 0).contiguous().permute(2, 0, 1)
    assert_is_spectrum(fused(build(ADDRESS), planes, percentiles), planes, percentiles)


def test_finish(run):
    planes = photos(75, 131)[0, :1] / 255
    assert_is_spectrum(finish(run, planes), planes)


@pytest.mark.parametrize("size", [(1, 1), (4, 6), (3, 2100)], ids=str)
def test_finish_of_awkward_sizes(build, size):
    planes = noise(2, *size) / 255
    assert_is_spectrum(finish(build(ADDRESS), planes, (13, 77)), planes, (13, 77))


@pytest.mark.parametrize("kernel", [fused, finish])
def test_nan_and_flat_planes(build, kernel):
    planes = torch.full((2, 112, 112), 0.5)
    planes[0, 3, 4] = torch.nan
    out = kernel(build(ADDRESS), planes)
    assert out[0].isnan().all()
    assert_is_spectrum(out[1], planes[1])


@pytest.mark.parametrize(("count", "reduce"), [(0, True), (77, True), (2500, True), (1100, False)])
def test_cmfl(run, count, reduce):
    a, b, target, joint = inputs = samples(count, soft=True)
    loss = paper_loss(*inputs, (0.5, 1.5), 2.5, 0.25, "sum" if reduce else "none").float()
    upstream = torch.rand_like(loss)
    expected = torch.cat([loss.flatten(), *torch.autograd.grad(loss, (a, b, joint), upstream)])
    actual = run(("cmfl", count, int(reduce)), [a, b, target, joint, upstream])
    torch.testing.assert_close(actual, expected, rtol=2e-5, atol=2e-6)


@pytest.mark.parametrize(
    ("kibibytes", "sides"), [(227, [112, 128, 224]), (163, [112, 128]), (64, [112])]
)
def test_fused_sizes_follow_the_devices_shared_memory(build, kibibytes, sides):
    assert build(ADDRESS)(["sides"], [], SHIM_SHARED_BYTES=kibibytes * 1024).tolist() == sides


@pytest.mark.parametrize("barrier", range(15))
def test_removing_any_barrier_of_the_spectrum_is_caught(build, barrier):
    with pytest.raises(RuntimeError, match="ThreadSanitizer: data race"):
        fused(build(THREAD), noise(1, 112, 112), SHIM_SKIP_BARRIER=barrier)


def test_removing_a_barrier_of_the_loss_is_caught(build):
    with pytest.raises(RuntimeError, match="ThreadSanitizer: data race"):
        build(THREAD)(("cmfl", 300, 1), [*samples(300), torch.ones(1)], SHIM_SKIP_BARRIER=0)
