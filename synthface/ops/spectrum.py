"""The normalised log-magnitude spectrum of image planes."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from synthface.ops import backend, dispatch

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from PIL.Image import Image

MAGNITUDE_FLOOR = 1e-3
MIN_LOG_RANGE = 1e-4
_MAX_KERNEL_PLANE = 2**30  # the kernels count a plane's values in 32 bits
_PIXELS_IN_CACHE = 2**19  # what one CPU thread takes through `rfft2` at a time


def spectrum(
    images: Tensor | NDArray[Any] | Image, percentiles: Sequence[float] = (5, 95)
) -> Tensor:
    """Return each plane's centred log-magnitude spectrum, scaled to [-1, 1].

    Args:
        images: A tensor or array of shape (..., H, W), uint8 or float in [0, 1], or a PIL image,
            which counts as (3, H, W).
        percentiles: The percentiles of each plane's spectrum that map to -1 and 1. Values beyond
            them are clamped, so (0, 100) is min-max scaling.

    Returns:
        A contiguous float32 tensor of the same shape, on the same device.
    """
    pixels = images if isinstance(images, Tensor) else _as_tensor(images)
    low, high = _check(pixels, percentiles)
    needs_gradient = pixels.requires_grad and torch.is_grad_enabled()
    if needs_gradient or dispatch.needs_reference(pixels) or dispatch.is_exporting_onnx():
        return spectrum_reference(pixels, (low, high))
    run = torch.ops.synthface.spectrum if dispatch.needs_operator(pixels) else run_kernels
    return run(pixels, low, high)


def spectrum_reference(images: Tensor, percentiles: Sequence[float] = (5, 95)) -> Tensor:
    """Compute `spectrum` in plain PyTorch, which can be differentiated and exported to ONNX."""
    low, high = _check(images, percentiles)
    if images.numel() == 0:
        return images.float()
    height, width = images.shape[-2:]
    pixels = images if images.dtype == torch.float64 else images.float()
    if images.dtype == torch.uint8:
        pixels = pixels / 255
    half = (_half_magnitudes(pixels) + MAGNITUDE_FLOOR).log()
    mirrored = half[..., 1 : (width + 1) // 2].flip(-2, -1).roll(1, -2)
    full = torch.cat([half, mirrored], -1)
    bottom, top = (_percentile(full.flatten(-2), q)[..., None, None] for q in (low, high))
    scaled = (full - bottom) * (2 / (top - bottom).clamp_min(MIN_LOG_RANGE)) - 1
    return scaled.clamp(-1, 1).roll((height // 2, width // 2), (-2, -1)).float().contiguous()


def _centred(pixels: Tensor) -> tuple[Tensor, Tensor]:
    """Take the centre pixel off each plane, so that a flat one transforms to exact zeros."""
    offsets = pixels[..., pixels.shape[-2] // 2, pixels.shape[-1] // 2, None, None].detach()
    offsets = offsets.float() if offsets.dtype == torch.uint8 else offsets
    return pixels - offsets, offsets


def _half_magnitudes(pixels: Tensor) -> Tensor:
    height, width = pixels.shape[-2:]
    centred, offsets = _centred(pixels)
    restored = torch.nn.functional.pad(offsets * (height * width), (0, width // 2, 0, height - 1))
    if not dispatch.is_exporting_onnx():
        magnitudes: Tensor = (torch.fft.rfft2(centred) + restored).abs()
        return magnitudes
    # Every ONNX runtime has fast, accurate matrix products; few have such a DFT.
    row_cos, row_sin = _dft_matrices(width, width // 2 + 1, pixels)
    cos, sin = _dft_matrices(height, height, pixels)
    real, imaginary = centred @ row_cos, centred @ row_sin
    real, imaginary = cos @ real - sin @ imaginary + restored, cos @ imaginary + sin @ real
    return (real * real + imaginary * imaginary).sqrt()


def _dft_matrices(size: int, frequencies: int, like: Tensor) -> tuple[Tensor, Tensor]:
    angles = [-2 * math.pi * step / size for step in range(size)]
    steps = torch.arange(size, device=like.device)
    turns = steps[:, None] * steps[:frequencies] % size
    cos, sin = (like.new_tensor(list(map(part, angles)))[turns] for part in (math.cos, math.sin))
    return cos, sin


def _percentile(values: Tensor, percent: float) -> Tensor:
    """Interpolate linearly between two order statistics, counting from the nearer end."""
    count, from_top = values.shape[-1], percent > 50
    position = (100 - percent if from_top else percent) / 100 * (count - 1)
    rank = math.floor(position)
    tail = values.topk(min(rank + 2, count), largest=from_top, sorted=False).values
    pair = tail.topk(min(2, count), largest=not from_top).values
    return pair[..., -1] + (pair[..., 0] - pair[..., -1]) * (position - rank)


def run_kernels(images: Tensor, low: float, high: float, fuse_fft: bool = True) -> Tensor:
    """Run the kernels on checked input. Without `fuse_fft`, every size goes through `rfft2`."""
    kernels = backend.kernels_for(images)
    height, width = images.shape[-2:]
    if kernels is None or images.numel() == 0 or height * width > _MAX_KERNEL_PLANE:
        return spectrum_reference(images, (low, high))
    is_uint8 = images.dtype == torch.uint8
    if not is_uint8 and (images.dtype != torch.float32 or images.is_neg()):
        images = dispatch.dense(images, torch.float32)
    out = _empty_spectrum(images, low, high)
    count = out.numel() // (height * width)

    sides = kernels.fused_sides
    if fuse_fft and height in sides and width in sides and (images.is_cpu or height == width):
        planes = images if images.dim() == 4 else images.reshape(-1, 1, height, width)
        layout = is_uint8, planes.shape[1], planes.stride()
        output = out.data_ptr(), count, height, width, low, high
        backend.launch(kernels.spectrum, out, planes.data_ptr(), *layout, output)
        return out

    planes = images.detach().reshape(count, height, width)
    step = count
    if images.is_cpu:
        step = torch.get_num_threads() * max(1, _PIXELS_IN_CACHE // (height * width))
    for start in range(0, count, step):
        centred, offsets = _centred(planes[start : start + step])
        half, offsets = torch.fft.rfft2(centred).contiguous(), offsets.contiguous()
        address = out.data_ptr() + start * height * width * out.element_size()
        output = address, len(half), height, width, low, high
        addresses = half.data_ptr(), offsets.data_ptr()
        backend.launch(kernels.finish_spectrum, out, *addresses, is_uint8, output)
    return out


def _empty_spectrum(images: Tensor, low: float, high: float) -> Tensor:
    return torch.empty_like(images, dtype=torch.float32, memory_format=torch.contiguous_format)


def _operator(images: Tensor, low: float, high: float) -> Tensor:
    return run_kernels(images, *_check(images, (low, high)))


dispatch.library.define("spectrum(Tensor images, float low, float high) -> Tensor")
dispatch.library.impl("spectrum", _operator, "CompositeExplicitAutograd")
torch.library.register_fake("synthface::spectrum", _empty_spectrum, lib=dispatch.library)


def _as_tensor(images: Any) -> Tensor:
    # An array or a PIL image can exist only if its library is already imported.
    numpy, pillow = sys.modules.get("numpy"), sys.modules.get("PIL.Image")
    if pillow and isinstance(images, pillow.Image):
        from numpy import array

        from synthface.images import load_image

        return torch.from_numpy(array(load_image(images))).permute(2, 0, 1)
    if numpy and isinstance(images, numpy.ndarray):
        if images.dtype.kind != "f" and images.dtype != numpy.uint8:
            raise TypeError(f"images must be uint8, or float in [0, 1], got {images.dtype}")
        # Torch takes neither negative strides, read-only memory nor a foreign byte order.
        native = images.dtype.newbyteorder("=")
        return torch.from_numpy(numpy.require(images, native, ["C", "A", "W"]))
    raise TypeError(
        f"images must be a tensor, a NumPy array or a PIL image, got {type(images).__name__}"
    )


def _check(images: Tensor, percentiles: Sequence[float]) -> tuple[float, float]:
    try:
        low, high = percentiles
        low, high = float(low), float(high)
    except (TypeError, ValueError):
        raise ValueError(f"percentiles must be a pair of numbers, got {percentiles!r}") from None
    if not 0 <= low < high <= 100:
        raise ValueError(f"percentiles must satisfy 0 <= low < high <= 100, got {percentiles!r}")
    if images.dtype != torch.uint8 and not images.is_floating_point():
        raise TypeError(f"images must be uint8, or float in [0, 1], got {images.dtype}")
    if images.dim() < 2:
        raise ValueError(f"images must have shape (..., H, W), got {tuple(images.shape)}")
    return low, high
