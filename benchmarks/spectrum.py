"""Times `spectrum` against plain torch, `torch.compile`, NumPy and a bare `rfft2`.

python benchmarks/spectrum.py [--device cuda]
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator

import numpy as np
import skimage.data
import torch
from timing import duration, graphed, hardware, measure, parse_options, print_table, versus
from torch import Tensor

from synthface.ops import describe
from synthface.ops.spectrum import run_kernels, spectrum, spectrum_reference

Select = Callable[[Tensor, int, float], Tensor]


def photographs(batch: int, side: int, dtype: torch.dtype, device: str) -> Tensor:
    """Different crops of a portrait: the time to find a percentile depends on the data."""
    photo = torch.from_numpy(skimage.data.astronaut()).permute(2, 0, 1)
    corners = torch.randint(513 - side, (batch, 2), generator=torch.Generator().manual_seed(0))
    crops = torch.stack([photo[:, y : y + side, x : x + side] for y, x in corners.tolist()])
    return (crops if dtype == torch.uint8 else crops / 255).contiguous().to(device)


def numpy_spectrum(images: np.ndarray) -> np.ndarray:
    """One plane at a time in float64, as the paper's authors compute it."""
    out = np.empty(images.shape, np.float32)
    for index in np.ndindex(*images.shape[:-2]):
        pixels = images[index] / np.float64(255 if images.dtype == np.uint8 else 1)
        logs = np.log(np.abs(np.fft.fft2(pixels)) + 1e-3)
        low, high = np.percentile(logs, 5), np.percentile(logs, 95)
        out[index] = np.fft.fftshift(np.clip(2 * (logs - low) / (high - low) - 1, -1, 1))
    return out


def by_topk(half: Tensor, side: int, percent: float) -> Tensor:
    """Search the half spectrum only, and count its mirrored columns twice."""
    from_top = percent > 50
    position = min(percent, 100 - percent) / 100 * (side * side - 1)
    rank = math.floor(position)
    mirrored = half[..., 1 : (side + 1) // 2].flatten(-2)
    tail = mirrored.topk(rank // 2 + 2, largest=from_top, sorted=False).values
    edges = [half[..., 0]] if side % 2 else [half[..., 0], half[..., -1]]
    tail = torch.cat([tail, tail, *edges], -1).topk(rank + 2, largest=from_top, sorted=False).values
    pair = tail.topk(2, largest=not from_top).values
    return torch.lerp(pair[..., 1], pair[..., 0], position - rank)


def by_kthvalue(half: Tensor, side: int, percent: float) -> Tensor:
    position = percent / 100 * (side * side - 1)
    values = torch.cat([half, half[..., 1 : (side + 1) // 2]], -1).flatten(-2)
    below, above = (values.kthvalue(math.floor(position) + k).values for k in (1, 2))
    return torch.lerp(below, above, position % 1)


@functools.cache
def mirror_and_shift(side: int, device: torch.device) -> Tensor:
    """For each output value, its index in the half spectrum."""
    frequencies = torch.fft.fftshift(torch.arange(side, device=device))
    row, column = torch.meshgrid(frequencies, frequencies, indexing="ij")
    pitch = side // 2 + 1
    mirrored = -row % side * pitch + side - column
    return torch.where(column < pitch, row * pitch + column, mirrored).flatten()


def tuned_torch(images: Tensor, index: Tensor, select: Select) -> Tensor:
    """All arithmetic in place on the half spectrum, then one gather."""
    side, white = images.shape[-1], 255 if images.dtype == torch.uint8 else 1
    parts = torch.view_as_real(torch.fft.rfft2(images.float()))
    real, imaginary = parts.unbind(-1)
    half = (real * real).addcmul_(imaginary, imaginary).sqrt_().add_(1e-3 * white).log_()
    low, high = (select(half, side, percent)[..., None, None] for percent in (5, 95))
    half = half.sub_((low + high) / 2).mul_(2 / (high - low)).clamp_(-1, 1)
    planes = half.flatten(-2)
    return planes.gather(-1, index.expand(*planes.shape[:-1], -1)).view(images.shape)


def fastest_plain_torch(images: Tensor) -> Callable[[], Tensor]:
    index = mirror_and_shift(images.shape[-1], images.device)
    variants: dict[str, Callable[[], Tensor]] = {
        "topk": lambda: tuned_torch(images, index, by_topk),
        "kthvalue": lambda: tuned_torch(images, index, by_kthvalue),
        "reference": lambda: spectrum_reference(images),
    }
    for variant in variants.values():
        torch.testing.assert_close(variant(), spectrum(images), atol=5e-3, rtol=0)
    times = measure(variants, images.device, seconds=0.02, rounds=1)
    return variants[min(times, key=times.__getitem__)]


def compare(images: Tensor, is_headline: bool, seconds: float) -> list[str]:
    floats, plain = images.float(), fastest_plain_torch(images)
    rivals: dict[str, Callable[[], object]] = {"plain": plain}
    if is_headline:
        rivals["compiled"] = torch.compile(plain, dynamic=False)
    if images.is_cpu:
        rivals["third"] = lambda: numpy_spectrum(images.numpy())
    else:
        rivals["third"] = functools.partial(torch.empty_like(floats).copy_, floats)
    rivals["rfft2"] = lambda: torch.fft.rfft2(floats)
    times = measure({"ours": lambda: spectrum(images), **rivals}, images.device, seconds)
    label = "x".join(map(str, images.shape)) + " " + str(images.dtype).removeprefix("torch.")
    cells = [
        versus(times[name], times["ours"]) if name in times else ""
        for name in ("plain", "compiled", "third", "rfft2")
    ]
    return [label, duration(times["ours"]), *cells]


def comparisons(device: str, seconds: float) -> Iterator[list[str]]:
    main, other = (32, 128) if device == "cpu" else (128, 32)
    yield compare(photographs(main, 224, torch.float32, device), True, seconds)
    sizes = [
        (main, 224),
        (1, 224),
        (other, 224),
        (main, 112),
        (main, 128),
        (main, 256),
        (main, 299),
    ]
    for batch, side in sizes:
        yield compare(photographs(batch, side, torch.uint8, device), False, seconds)


def crossover(device: str, seconds: float) -> Iterator[list[str]]:
    for batch in (1, 8, 32, 128):
        images = photographs(batch, 224, torch.float32, device)
        calls = {
            f"fuse={fuse}": functools.partial(run_kernels, images, 5, 95, fuse)
            for fuse in (True, False)
        }
        calls |= {f"graph, {name}": graphed(call) for name, call in calls.items()}
        yield [str(batch), *map(duration, measure(calls, device, seconds).values())]


def main() -> None:
    device, seconds = parse_options(__doc__)
    print(f"{hardware(device)}: {describe()[device]}\n")
    third = "NumPy recipe" if device == "cpu" else "float32 copy"
    header = ["Input", "`spectrum`", "Best plain torch", "Compiled", third, "Bare `rfft2`"]
    print_table(header, comparisons(device, seconds))
    if device == "cuda":
        paths = ["One kernel", "`rfft2` + kernel"]
        header = ["Batch", *paths, *(f"{path}, CUDA graph" for path in paths)]
        print_table(header, crossover(device, seconds))


if __name__ == "__main__":
    main()
