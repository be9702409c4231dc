import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracles import assert_is_spectrum, noise, photos, seeded_examples
from PIL import Image

from synthface.ops.spectrum import spectrum, spectrum_reference

FUSED_SIZES = [(224, 224), (112, 112), (128, 128), (160, 256), (256, 192), (192, 160)]
OTHER_SIZES = [(223, 225), (224, 100), (64, 64), (299, 299), (17, 600)]
BOTH_PATHS = [(224, 224), (45, 38)]


@pytest.mark.parametrize("size", FUSED_SIZES + OTHER_SIZES, ids=str)
def test_photographs_match_float64(device, size):
    images = photos(*size).to(device)
    for pixels in (images, images / 255):
        assert_is_spectrum(spectrum(pixels), pixels)


@pytest.mark.parametrize("size", [(224, 224), (230, 224)], ids=str)
def test_batch_larger_than_the_cache(device, size):
    images = photos(*size).to(device)
    out = spectrum(images.repeat(10, 1, 1, 1))
    assert_is_spectrum(out[:3], images)
    torch.testing.assert_close(out, out[:3].repeat(10, 1, 1, 1), atol=1e-3, rtol=0)


@pytest.mark.parametrize("size", BOTH_PATHS, ids=str)
@pytest.mark.parametrize("percentiles", [(0, 100), (1, 50), (60, 99.99), (0.001, 30)], ids=str)
def test_other_percentiles(device, size, percentiles):
    images = photos(*size)[0].to(device)
    assert_is_spectrum(spectrum(images, percentiles), images, percentiles, tolerance=2e-3)


@pytest.mark.parametrize("side", [112, 128, 224, 101])
def test_percentiles_are_exact(device, side):
    """Exactly the values beyond each percentile are clamped, whichever ranks they fall between."""
    images = noise(4, side, side).to(device)
    logs = np.sort(np.log(np.abs(np.fft.fft2(images.cpu() / 255.0)) + 1e-3).reshape(4, -1))
    last = side * side - 1
    for rank in (3, 4, 10, 11, 25, 26):
        out = spectrum(images, (100 * (rank + 0.5) / last, 50)).flatten(1).cpu()
        is_gap = logs[:, rank + 1] - logs[:, rank] > 2e-3
        clamped = (out < -1 + 1e-4).sum(1).numpy()
        assert (clamped[is_gap] == rank + 1).all()
        assert (clamped >= rank + 1).all()


@seeded_examples
@given(
    leading=st.lists(st.integers(1, 3), max_size=3),
    height=st.integers(1, 40),
    width=st.integers(1, 70),
    low=st.floats(0, 30),
    high=st.floats(70, 100),
    seed=st.integers(0, 999),
)
def test_any_shape(device, leading, height, width, low, high, seed):
    generator = torch.Generator().manual_seed(seed)
    images = torch.rand(*leading, height, width, generator=generator).to(device)
    assert_is_spectrum(spectrum(images, (low, high)), images, (low, high))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32], ids=str)
@pytest.mark.parametrize("side", [112, 30])
def test_any_strides(device, dtype, side):
    big = noise(2, 3, 2 * side + 1, 2 * side + 2).to(device)
    big = big if dtype == torch.uint8 else big / 255
    crop = big[..., :side, :side]
    for view in (
        crop,
        crop.mT,
        crop.transpose(0, 1),
        crop[1, 2],
        crop.contiguous(memory_format=torch.channels_last),
        crop[:, None, :1].expand(2, 2, 3, side, side),
        big[..., 1 : side + 1, 1 : side + 1],
        big[..., 1::2, 2::2],
    ):
        assert_is_spectrum(spectrum(view), view)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_other_float_types(device, dtype):
    images = (photos(112, 112) / 255).to(device, dtype)
    assert_is_spectrum(spectrum(images), images)


@pytest.mark.parametrize("size", BOTH_PATHS, ids=str)
@pytest.mark.parametrize("value", [0.0, 0.3, 1.0])
def test_flat_plane_shows_only_its_mean(device, size, value):
    expected = torch.full(size, -1.0)
    expected[size[0] // 2, size[1] // 2] = 1 if value else -1
    assert torch.equal(spectrum(torch.full(size, value, device=device)).cpu(), expected)


@pytest.mark.parametrize("size", BOTH_PATHS, ids=str)
def test_planes_full_of_ties_stay_in_range(device, size):
    planes = torch.zeros(3, *size, device=device)
    planes[0, 3, 5] = planes[1, ::2] = planes[2, :, 7] = 1
    for percentiles in ((5, 95), (0, 100), (49, 51)):
        assert spectrum(planes, percentiles).abs().max() <= 1


@pytest.mark.parametrize("size", [*BOTH_PATHS, (1, 3)], ids=str)
@pytest.mark.parametrize("poison", [torch.nan, -torch.nan, torch.inf])
def test_non_finite_plane_is_nan_and_spares_the_others(device, size, poison):
    images = noise(3, *size).to(device) / 255
    images[1, -1, -1] = poison
    out = spectrum(images)
    assert out[1].isnan().all()
    assert_is_spectrum(out[::2].contiguous(), images[::2])


@pytest.mark.parametrize("shape", [(0, 3, 224, 224), (2, 0, 5), (0, 0)], ids=str)
def test_empty_input(device, shape):
    out = spectrum(torch.empty(shape, dtype=torch.uint8, device=device))
    assert (out.shape, out.dtype) == (shape, torch.float32)


def test_gradient_matches_finite_differences(kernel_device):
    images = torch.rand(2, 6, 7, dtype=torch.float64, device=kernel_device, requires_grad=True)
    weights, direction = torch.randn_like(images), torch.randn_like(images)
    (gradient,) = torch.autograd.grad((spectrum(images) * weights).sum(), images)
    step = 1e-4
    change = spectrum(images + step * direction) - spectrum(images - step * direction)
    expected = (change * weights).sum() / (2 * step)
    torch.testing.assert_close((gradient * direction).sum(), expected, rtol=0.02, atol=0)
    tangent = torch.func.jvp(spectrum, (images.detach(),), (direction,))[1]
    torch.testing.assert_close((tangent * weights).sum(), expected, rtol=0.02, atol=0)


def test_vmap(kernel_device):
    images = photos(20, 24).to(kernel_device)
    assert_is_spectrum(torch.func.vmap(spectrum)(images), images)


@pytest.mark.parametrize("size", BOTH_PATHS, ids=str)
def test_autocast_and_inference_mode_change_nothing(device, size):
    images = photos(*size).to(device)
    expected = spectrum(images)
    with torch.inference_mode(), torch.autocast(device):
        assert torch.equal(spectrum(images.clone()), expected)


def test_operator_and_compile(kernel_device):
    images = photos(112, 112).to(kernel_device).contiguous(memory_format=torch.channels_last)
    torch.library.opcheck(torch.ops.synthface.spectrum.default, (images, 5.0, 95.0))
    compiled = torch.compile(spectrum, fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(images), spectrum(images))


@pytest.mark.parametrize("function", [spectrum, spectrum_reference])
def test_onnx_export_with_any_batch_size(function):
    pytest.importorskip("onnxscript")
    runtime = pytest.importorskip("onnxruntime")

    class Model(torch.nn.Module):
        def forward(self, images):
            return function(images)

    images = photos()
    program = torch.onnx.export(
        Model().eval(), (images[:2],), dynamo=True, dynamic_shapes=[{0: "batch"}], verbose=False
    )
    session = runtime.InferenceSession(program.model_proto.SerializeToString())
    assert_is_spectrum(torch.tensor(session.run(None, {"images": images.numpy()})[0]), images)


def test_threads_do_not_change_the_result(cpu_kernels, set_threads):
    batches = [noise(5, 224, 224, seed=seed) for seed in range(12)]
    set_threads(1)
    expected = [spectrum(batch) for batch in batches]
    set_threads(3)
    with ThreadPoolExecutor(4) as pool:
        assert all(map(torch.equal, pool.map(spectrum, batches), expected))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_child_of_a_process_that_used_threads(cpu_kernels, set_threads):
    set_threads(2)
    images = photos()
    expected = spectrum(images).numpy()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(spectrum(images).numpy(), expected),
        daemon=True,
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_arrays_and_pil_images():
    image = photos(40, 50)[0]
    expected = spectrum(image)
    picture = Image.fromarray(image.permute(1, 2, 0).numpy())
    torch.testing.assert_close(spectrum(picture), expected)
    assert spectrum(picture.convert("L")).shape == (3, 40, 50)
    read_only = np.broadcast_to(image.numpy(), image.shape)
    assert torch.equal(spectrum(read_only), expected)
    assert torch.equal(spectrum(image.numpy()[::-1]), expected.flip(0))
    assert_is_spectrum(spectrum((image.numpy() / 255).astype(">f4")), image)


@pytest.mark.parametrize(
    "percentiles", [(95, 5), (5, 5), (-1, 50), (5, 101), (float("nan"), 95), (5,), 5, ("a", "b")]
)
def test_bad_percentiles(percentiles):
    with pytest.raises(ValueError, match="percentiles must"):
        spectrum(torch.rand(4, 4), percentiles)


@pytest.mark.parametrize(
    ("images", "error", "message"),
    [
        (torch.ones(4, 4, dtype=torch.int64), TypeError, "uint8, or float.*int64"),
        (torch.ones(4, 4, dtype=torch.complex64), TypeError, "uint8, or float.*complex64"),
        (np.ones((4, 4), dtype=np.uint16), TypeError, "uint8, or float.*uint16"),
        (torch.ones(4), ValueError, r"\(\.\.\., H, W\)"),
        ("photo.jpg", TypeError, "a tensor, a NumPy array or a PIL image, got str"),
    ],
)
def test_bad_images(images, error, message):
    with pytest.raises(error, match=message):
        spectrum(images)
