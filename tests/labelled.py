"""Small labelled data sets made from one public-domain portrait."""

from dataclasses import asdict
from functools import cache

import numpy as np
from helpers import encoded, portrait
from PIL import Image

from synthface.faces import find_faces
from synthface.training.prepare import Storage
from synthface.training.store import Record, Store

SIDE = 64


@cache
def _portrait():
    image = portrait(SIDE)
    return np.asarray(image), find_faces(image)[0].landmarks


def face(seed, stripes=0):
    """A picture of its own for each seed. Stripes of this period stand for a generator's trace."""
    pixels = _portrait()[0] + np.random.default_rng(seed).normal(0, 2, (SIDE, SIDE, 3))
    if stripes:
        pixels += 16 * np.cos(2 * np.pi * np.arange(SIDE) / stripes)[:, None]
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def save(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


def write_folders(root, reals=3, **generators):
    """real/N.png and synthetic/GENERATOR/N.png."""
    for index in range(reals):
        save(root / "real" / f"{index:02}.png", face(index))
    for number, (name, count) in enumerate((generators or {"gan": reals}).items()):
        for index in range(count):
            picture = face([number + 1, index], stripes=6 + number)
            save(root / "synthetic" / name / f"{index:02}.png", picture)
    return root


def record(name, generator="", seed=0, **changes):
    """A prepared face, made without a search. It is synthetic if it has a generator."""
    pixels = encoded(face(seed, 6 * bool(generator)))
    digest = np.random.default_rng(list(name.encode())).bytes(20).hex()
    labels = name, bool(generator), generator, "", "train", "", digest
    return Record(*labels, SIDE, SIDE, "PNG", None, _portrait()[1], pixels)._replace(**changes)


def store_of(folder, records):
    store = Store.create(folder, asdict(Storage()))
    store.add(records)
    return store
