"""What a verdict rests on: each face as the model saw it, its spectrum and an evidence map."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from synthface.ops.spectrum import spectrum
from synthface.preprocessing import to_tensor
from synthface.results import FaceResult, Result

if TYPE_CHECKING:
    from synthface.detector import Detector, FaceCrop

_REGIONS_ACROSS = 6
_TOWARDS_SYNTHETIC, _TOWARDS_REAL = (230, 60, 20), (20, 100, 230)
_LEAST_FULL_COLOUR = 0.5  # In log-odds, so that a map of nearly nothing looks like it.


@dataclass(frozen=True, eq=False)
class FaceExplanation:
    result: FaceResult
    crop: Image.Image
    spectrum: Image.Image
    # For each pixel of the crop, how far the log-odds fall when the region around it is blurred
    # away. Positive speaks for "synthetic", and negative for "real".
    evidence: NDArray[np.float32] | None

    def overlay(self) -> Image.Image:
        """The crop in grey, with evidence for "synthetic" in red and for "real" in blue."""
        grey = self.crop.convert("L").convert("RGB")
        if self.evidence is None:
            return grey
        strength = np.abs(self.evidence)
        opacity = 200 * strength / max(float(strength.max()), _LEAST_FULL_COLOUR)
        colours = np.where(self.evidence[..., None] > 0, _TOWARDS_SYNTHETIC, _TOWARDS_REAL)
        tint, mask = (Image.fromarray(array.astype(np.uint8)) for array in (colours, opacity))
        return Image.composite(tint, grey, mask)


@dataclass(frozen=True, eq=False)
class Explanation:
    """One picture's result, and its faces from the most suspicious to the least."""

    result: Result
    faces: tuple[FaceExplanation, ...]

    def save(self, path: str | os.PathLike[str], name: str = "Picture") -> None:
        """Write a self-contained HTML page."""
        from synthface import report_page

        result = self.result
        report_page.write(path, [report_page.card(name, result.verdict, result.p_synthetic, self)])


def explain(detector: "Detector", crops: Sequence["FaceCrop"], max_maps: int | None) -> Explanation:
    result = detector.judge([crops])[0]
    ranked = sorted(
        zip(crops, result.faces, strict=True),
        key=lambda pair: (pair[1].too_degraded, -pair[1].p_synthetic),
    )
    faces = []
    for rank, (crop, face) in enumerate(ranked):
        picture = Image.fromarray(crop.pixels.permute(1, 2, 0).numpy())
        levels = ((spectrum(crop.pixels).mean(0) + 1) * 127.5).byte().numpy()
        evidence = _evidence(detector, picture) if max_maps is None or rank < max_maps else None
        faces.append(FaceExplanation(face, picture, Image.fromarray(levels), evidence))
    return Explanation(result, tuple(faces))


def _evidence(detector: "Detector", crop: Image.Image) -> NDArray[np.float32]:
    rows = max(1, round(_REGIONS_ACROSS * crop.height / crop.width))
    variants = map(to_tensor, (crop, *_with_each_region_hidden(crop, rows)))
    whole, *hidden = (heads["joint"] for heads in detector.log_odds(variants))
    falls = (whole - np.array(hidden)).astype(np.float32).reshape(rows, _REGIONS_ACROSS)
    return np.array(Image.fromarray(falls).resize(crop.size, Image.Resampling.BILINEAR))


def _with_each_region_hidden(crop: Image.Image, rows: int) -> Iterator[Image.Image]:
    width, height = crop.width / _REGIONS_ACROSS, crop.height / rows
    blurred = crop.filter(ImageFilter.GaussianBlur(width / 3))
    for row, column in product(range(rows), range(_REGIONS_ACROSS)):
        region = column * width, row * height, (column + 1) * width, (row + 1) * height
        mask = Image.new("L", crop.size)
        ImageDraw.Draw(mask).rectangle(region, 255)
        # A hard edge would be evidence of its own.
        yield Image.composite(blurred, crop, mask.filter(ImageFilter.BoxBlur(width / 12)))
