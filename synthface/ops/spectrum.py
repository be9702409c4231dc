"""The normalised log-magnitude spectrum of image planes."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from PIL.Image import Image

MAGNITUDE_FLOOR = 1e-3
MIN_LOG_RANGE = 1e-4


def spectrum(
    images: Tensor | NDArray[Any] | Image, percentiles: Sequence[float] = (5, 95)
) -> Tensor:
    """Return each plane's centred log-magnitude spectrum, scaled to [-1, 1]."""
    return spectrum_reference(_as_tensor(images), percentiles)


def spectrum_reference(images: Tensor, percentiles: Sequence[float] = (5, 95)) -> Tensor:
    """Compute `spectrum` in plain, differentiable PyTorch."""
    low, high = _check(images, percentiles)
    if images.numel() == 0:
        return images.float()
    height, width = images.shape[-2:]
    pixels = images / 255 if images.dtype == torch.uint8 else images.float()
    half = (torch.fft.rfft2(pixels).abs() + MAGNITUDE_FLOOR).log()
    mirrored = half[..., 1 : (width + 1) // 2].flip(-2, -1).roll(1, -2)
    full = torch.cat([half, mirrored], -1)
    bottom, top = (_percentile(full.flatten(-2), q)[..., None, None] for q in (low, high))
    scaled = (full - bottom) * (2 / (top - bottom).clamp_min(MIN_LOG_RANGE)) - 1
    return scaled.clamp(-1, 1).roll((height // 2, width // 2), (-2, -1))


def _percentile(values: Tensor, percent: float) -> Tensor:
    position = percent / 100 * (values.shape[-1] - 1)
    below, above = (values.kthvalue(f(position) + 1).values for f in (math.floor, math.ceil))
    return torch.lerp(below, above, position % 1)


def _as_tensor(images: Any) -> Tensor:
    if isinstance(images, Tensor):
        return images
    pillow = sys.modules.get("PIL.Image")
    if pillow and isinstance(images, pillow.Image):
        import numpy

        from synthface.images import load_image

        return torch.from_numpy(numpy.array(load_image(images))).permute(2, 0, 1)
    return torch.from_numpy(images.copy())


def _check(images: Tensor, percentiles: Sequence[float]) -> tuple[float, float]:
    low, high = percentiles
    if not 0 <= low < high <= 100:
        raise ValueError(f"percentiles must satisfy 0 <= low < high <= 100, got {percentiles}")
    if images.dtype != torch.uint8 and not images.is_floating_point():
        raise TypeError(f"images must be uint8, or float in [0, 1], got {images.dtype}")
    if images.dim() < 2:
        raise ValueError(f"images must have shape (..., H, W), got {tuple(images.shape)}")
    return float(low), float(high)
