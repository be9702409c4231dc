"""What the model cards share: pictures under a named condition, scored once and kept."""

import hashlib
import json
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageFilter

from synthface import Detector, wear_mask
from synthface.faces import Pose, find_faces
from synthface.images import load_image
from synthface.shipped import SHIPPED, shipped_path
from synthface.training.augment import compressed, noisy, rescaled, retouched, toned
from synthface.training.manifest import Entry
from synthface.training.metrics import Estimate, summarise, wilson
from synthface.training.tables import Table, write_text

Condition = Callable[[Image.Image, Generator], Image.Image]


def _scaled(image: Image.Image, scale: float) -> Image.Image:
    return rescaled(image, np.zeros((0, 2)), scale)[0]


def clean(image: Image.Image, _: Generator) -> Image.Image:
    return image


def degraded(image: Image.Image, rng: Generator) -> Image.Image:
    image = _scaled(image, min(1, rng.uniform(256, 768) / max(image.size)))
    if rng.random() < 0.3:
        image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 1.5)))
    return compressed(image, "JPEG", quality=int(rng.integers(60, 91)))


def jpeg(quality: int) -> Condition:
    return lambda image, _: compressed(
        _scaled(image, min(1, 400 / max(image.size))), "JPEG", quality=quality
    )


def eye_distance(pixels: float) -> Condition:
    def reduce(image: Image.Image, _: Generator) -> Image.Image:
        faces = find_faces(image)
        scale = min(1, pixels / Pose.of(faces[0].landmarks).unit) if faces else 1
        return compressed(_scaled(image, scale), "JPEG", quality=85)

    return reduce


def enlarged_thumbnail(image: Image.Image, rng: Generator) -> Image.Image:
    thumbnail = _scaled(image, min(1, rng.uniform(64, 128) / max(image.size)))
    return _scaled(compressed(thumbnail, "JPEG", quality=80), 512 / max(thumbnail.size))


def beautified(image: Image.Image, _: Generator) -> Image.Image:
    image = retouched(image, max(image.size) / 128, 1).filter(ImageFilter.UnsharpMask(2, 60))
    return toned(image, np.array([1.08, 1.04, 1.04]), 0.9, 1)


def night(image: Image.Image, rng: Generator) -> Image.Image:
    dark = toned(image, np.array([0.4, 0.33, 0.28]), 1.2, 1)
    return compressed(noisy(dark, 5, rng), "JPEG", quality=85)


def black_and_white(image: Image.Image, _: Generator) -> Image.Image:
    return image.convert("L")


def masked(image: Image.Image, rng: Generator) -> Image.Image:
    faces = find_faces(image)
    return wear_mask(image, faces[0].landmarks, seed=rng) if faces else image


def sample(entries: Iterable[Entry], per_source: int) -> list[Entry]:
    """The same few pictures of each source and class, every time."""
    sources = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: zlib.crc32(entry.name.encode())):
        sources[entry.source, entry.synthetic].append(entry)
    return [entry for key in sorted(sources) for entry in sources[key][:per_source]]


@dataclass(frozen=True)
class Scores:
    """Parallel arrays, one element a picture. A picture with no face scores 0.5."""

    synthetic: np.ndarray
    source: np.ndarray
    generator: np.ndarray
    group: np.ndarray
    verdict: np.ndarray
    joint: np.ndarray
    rgb: np.ndarray
    spectrum: np.ndarray

    def __getitem__(self, chosen: np.ndarray) -> "Scores":
        return Scores(*(column[chosen] for column in vars(self).values()))

    def __len__(self) -> int:
        return len(self.joint)

    def auc(self, head: str = "joint") -> Estimate:
        return summarise(self.synthetic, getattr(self, head), self.group).auc

    def rate(self, *verdicts: str) -> Estimate:
        return wilson(int(np.isin(self.verdict, verdicts).sum()), len(self))

    def against_real(self, chosen: np.ndarray) -> "Scores":
        """The chosen synthetic pictures and every real one."""
        return self[chosen | ~self.synthetic]

    @property
    def reals(self) -> "Scores":
        return self[~self.synthetic]

    @property
    def fakes(self) -> "Scores":
        return self[self.synthetic]


class Scorer:
    """Scores through `predict_many` at default settings, and keeps the scores in `folder`."""

    def __init__(self, model: str, folder: Path) -> None:
        weights = (shipped_path(model) if model in SHIPPED else Path(model)).read_bytes()
        self.detector = Detector.load(model)
        self.folder = folder / hashlib.sha1(weights).hexdigest()[:12]

    def __call__(self, name: str, entries: Sequence[Entry], condition: Condition = clean) -> Scores:
        pictures = (
            condition(
                load_image(entry.path), np.random.default_rng(zlib.crc32(entry.name.encode()))
            )
            for entry in entries
        )
        return self.of_pictures(name, entries, pictures)

    def of_pictures(
        self, name: str, entries: Sequence[Entry], pictures: Iterable[Image.Image]
    ) -> Scores:
        names = "".join(entry.name for entry in entries)
        path = self.folder / f"{name} {zlib.crc32(names.encode()):x}.json"
        if not path.exists():
            rows = [
                [
                    result.verdict,
                    result.p_synthetic,
                    result.faces[0].p_rgb,
                    result.faces[0].p_spectrum,
                ]
                if result.faces
                else [result.verdict, 0.5, 0.5, 0.5]
                for result in self.detector.predict_many(pictures)
            ]
            write_text(path, json.dumps(rows))
        labels = [(e.synthetic, e.source, e.generator, e.group or e.name) for e in entries]
        rows = [
            (*label, *row) for label, row in zip(labels, json.loads(path.read_text()), strict=True)
        ]
        return Scores(*map(np.array, zip(*rows, strict=True)))


def show(title: str, header: Sequence[str], rows: Iterable[Sequence]) -> None:
    print(f"{title}\n\n{Table(header, list(rows)).markdown()}", flush=True)
