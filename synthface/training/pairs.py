"""Fakes made from the real faces of a store.

A fake that shares its person, camera and framing with a real face differs from it only by what
the forgery left behind, so a network cannot tell the two apart by the look of a source.
"""

import hashlib
import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter
from tqdm import tqdm

from synthface.faces import Pose
from synthface.images import load_image
from synthface.mtcnn import Floats
from synthface.parallel import ordered_map
from synthface.training.augment import toned
from synthface.training.data import select_for
from synthface.training.examine import Storage
from synthface.training.recipe import Recipe
from synthface.training.store import Record, Store


class Forgery(NamedTuple):
    real: Record
    fake: Image.Image
    landmarks: Floats
    twin: Image.Image | None = None  # The real face, if it was resampled on the way.


# A forger may work in any order, and leaves out a face that does not suit it.
Forger = Callable[[Iterable[Record]], Iterable[Forgery]]


def add_pairs(store: Store, recipe: Recipe, forge: Forger) -> None:
    """Store the fakes that a recipe asks for and that are not there yet, in the split "pairs"."""
    storage, generator = Storage(**store.settings), recipe.pairs

    def encoded(forgery: Forgery) -> tuple[Forgery, list[Record]]:
        real = forgery.real
        name = f"{real.name}#{generator}"
        pictures, group = {name: forgery.fake}, real.group_name or real.name
        if forgery.twin is not None:
            pictures[f"{name}#real"], group = forgery.twin, name
        return forgery, [
            real._replace(
                name=its_name,
                synthetic=picture is forgery.fake,
                generator=generator,
                split="pairs",
                group_name=group,
                digest=hashlib.sha1(picture.tobytes()).hexdigest(),
                landmarks=forgery.landmarks,
                pixels=storage.encode(picture),
            )
            for its_name, picture in pictures.items()
        ]

    faces, _, _ = select_for(
        store, replace(recipe, pairs="none", per_source=recipe.pairs_per_source)
    )
    rows = tqdm(faces.rows[faces.synthetic == 0], generator, unit=" faces", disable=None)
    reals = (store.record(int(row)) for row in rows)
    forgeries = forge(real for real in reals if f"{real.name}#{generator}" not in store)
    with ThreadPoolExecutor() as threads:
        for forgery, records in ordered_map(threads, encoded, forgeries, 16):
            if forgery.twin is None:
                join = "UPDATE pictures SET group_name = ? WHERE name = ?"
                store.query(join, records[0].group_name, forgery.real.name)
            store.add(records)


def opened(real: Record) -> tuple[Image.Image, Floats, np.random.Generator]:
    """A face, with random numbers that depend on it alone."""
    assert real.pixels is not None and real.landmarks is not None
    return load_image(real.pixels), real.landmarks, np.random.default_rng(int(real.digest, 16))


def self_blend(real: Record) -> Forgery:
    """Paste a face over itself, slightly off, as a swap does (Shiohara and Yamasaki 2022)."""
    image, landmarks, rng = opened(real)
    pose = Pose.of(landmarks)
    donor = toned(image, rng.uniform(0.95, 1.05, 3) * rng.uniform(0.92, 1.08), 1, 1)
    if rng.random() < 0.75:
        scale = min(0.7, rng.uniform(16, 48) / pose.unit)
        donor = donor.resize([max(1, round(side * scale)) for side in image.size])
    else:
        donor = ImageEnhance.Sharpness(donor).enhance(rng.uniform(2, 4))
    stretch = np.divide(donor.size, image.size) * rng.uniform(0.96, 1.04, 2)
    shift = pose.eyes * donor.size / image.size - pose.eyes * stretch
    shift += rng.normal(0, 0.02 * pose.unit, 2) * stretch
    matrix = (stretch[0], 0, shift[0], 0, stretch[1], shift[1])
    donor = donor.transform(image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC)

    half_width, half_height = rng.uniform(0.85, 1.05), rng.uniform(0.9, 1.25)
    outline = [
        pose.point(
            half_width * math.copysign(abs(math.cos(turn)) ** 0.6, math.cos(turn)),
            half_height * math.copysign(abs(math.sin(turn)) ** 0.6, math.sin(turn)) + 0.5,
        )
        + rng.normal(0, 0.04 * pose.unit, 2)
        for turn in np.linspace(0, math.tau, 14, endpoint=False)
    ]
    area = Image.new("L", image.size)
    ImageDraw.Draw(area).polygon([tuple(point) for point in outline], 255)
    area = area.filter(ImageFilter.GaussianBlur(pose.unit * rng.uniform(0.02, 0.1)))
    return Forgery(real, Image.composite(donor, image, area), landmarks)
