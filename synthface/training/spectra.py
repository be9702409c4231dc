"""Mean high-pass spectra, as in paper 1's figure 3: a generator's upsampling shows as peaks."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter
from tqdm import tqdm

from synthface.faces import find_faces
from synthface.folders import walk
from synthface.images import ImageError, load_image
from synthface.ops.spectrum import spectrum
from synthface.preprocessing import Preprocessing, to_tensor
from synthface.training.manifest import DataError, warn
from synthface.training.metrics import Floats
from synthface.training.plots import new_figure, save_figure

PICTURES = 1000


class MeanSpectrum(NamedTuple):
    values: Floats  # (H, W), from -1 to 1, with the low frequencies in the middle
    pictures: int


def mean_spectrum(crops: Iterable[Image.Image]) -> MeanSpectrum:
    """The mean, over crops and colours, of the spectrum of what a 3x3 median filter removes."""
    total, count = np.zeros(()), 0
    for crop in crops:
        smooth = crop.filter(ImageFilter.MedianFilter(3))
        residual = (to_tensor(crop).float() - to_tensor(smooth)) / 255
        # `spectrum` takes values from 0 to 1, and an offset changes only the centre pixel.
        total, count = total + spectrum(residual / 2 + 0.5).mean(0).numpy(), count + 1
    if not count:
        raise DataError("there is no picture to average")
    return MeanSpectrum(total / count, count)


def spectrum_of_folder(
    folder: Path, pictures: int = PICTURES, size: int = 224, *, native: bool = False
) -> MeanSpectrum:
    """Average a fixed random sample of face crops or, if `native`, of unresampled middles."""
    paths, how = list(walk(folder)), Preprocessing(size)
    left_out: Counter[str] = Counter()

    def crops() -> Iterator[Image.Image]:
        for index in np.random.default_rng(0).permutation(len(paths)):
            try:
                image = load_image(paths[index])
            except ImageError as error:
                warn(str(error))
                left_out["unreadable"] += 1
                continue
            if native and min(image.size) >= size:
                left, top = ((side - size) // 2 for side in image.size)
                yield image.crop((left, top, left + size, top + size))
            elif not native and (faces := find_faces(image)):
                yield how.crop(image, faces[0].landmarks)
            else:
                left_out[f"under {size} pixels" if native else "with no face"] += 1

    total = min(pictures, len(paths))
    try:
        return mean_spectrum(tqdm(islice(crops(), pictures), folder.name, total, disable=None))
    except DataError as error:
        raise DataError(f"{folder}: {error}") from None
    finally:
        if left_out:
            warn(f"{folder}: left out " + ", ".join(f"{n} {why}" for why, n in left_out.items()))


def plot_spectra(spectra: Mapping[str, MeanSpectrum], path: Path) -> None:
    """Draw the spectra side by side on one colour scale."""
    titles = [f"{name} ({mean.pictures} pictures)" for name, mean in spectra.items()]
    figure, panels = new_figure(titles, columns=4, inches=3.6)
    low, high = np.percentile([mean.values for mean in spectra.values()], [0.2, 99.9])
    for panel, mean in zip(panels, spectra.values(), strict=True):
        picture = panel.imshow(mean.values, vmin=low, vmax=high, extent=(-0.5, 0.5, 0.5, -0.5))
        panel.set(xticks=(-0.5, 0, 0.5), yticks=(-0.5, 0, 0.5), xlabel="cycles per pixel")
    figure.colorbar(picture, ax=panels, shrink=0.7, label="normalised log magnitude")
    save_figure(figure, path)
