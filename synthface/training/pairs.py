"""Fakes made from the real faces of a store.

A fake that shares its person, camera and framing with a real face differs from it only by what
the forgery left behind, so a network cannot tell the two apart by the look of a source.
"""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter
from torch import nn
from tqdm import tqdm

from synthface.devices import fast_dtype
from synthface.extras import require
from synthface.faces import Pose
from synthface.images import load_image
from synthface.mtcnn import Floats
from synthface.preprocessing import Preprocessing, sharpness, to_tensor
from synthface.training.augment import toned
from synthface.training.data import select_for
from synthface.training.examine import Storage, surroundings
from synthface.training.recipe import Recipe
from synthface.training.store import Record, Store

AUTOENCODERS = ("stabilityai/sd-vae-ft-mse", "stabilityai/sdxl-vae")
# A soft face survives the autoencoder nearly unchanged, and would only teach false alarms.
_MIN_SHARPNESS = 0.08
_EYE_DISTANCES = (44, 76)
_LATENT_STRIDE = 8


class Forgery(NamedTuple):
    fake: Image.Image
    landmarks: Floats
    twin: Image.Image | None = None  # The real face, if it was resampled on the way.


# A forger declines a face that does not suit it.
Forger = Callable[[Record], Forgery | None]


def add_pairs(store: Store, recipe: Recipe, forge: Forger) -> None:
    """Store the fakes that a recipe asks for and that are not there yet, in the split "pairs"."""
    storage, generator = Storage(**store.settings), recipe.pairs
    faces, _, _ = select_for(
        store, replace(recipe, pairs="none", per_source=recipe.pairs_per_source)
    )
    for row in tqdm(faces.rows[faces.synthetic == 0], generator, unit=" faces", disable=None):
        real = store.record(int(row))
        name = f"{real.name}#{generator}"
        if name in store or (forgery := forge(real)) is None:
            continue
        pictures, group = {name: forgery.fake}, real.group_name or real.name
        if forgery.twin is None:
            store.query("UPDATE pictures SET group_name = ? WHERE name = ?", group, real.name)
        else:
            pictures[f"{name}#real"], group = forgery.twin, name
        store.add(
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
        )


def _opened(real: Record) -> tuple[Image.Image, Floats, np.random.Generator]:
    assert real.pixels is not None and real.landmarks is not None
    return load_image(real.pixels), real.landmarks, np.random.default_rng(int(real.digest, 16))


def self_blend(real: Record) -> Forgery:
    """Paste a face over itself, slightly off, as a swap does (Shiohara and Yamasaki 2022)."""
    image, landmarks, rng = _opened(real)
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
    return Forgery(Image.composite(donor, image, area), landmarks)


class Reconstruct:
    """Pass each sharp face through one of Stable Diffusion's autoencoders.

    The face is reduced first. That is far cheaper, and the autoencoder's errors are then coarse
    enough to outlast rescaling and JPEG, as a generator's errors in hair, teeth and eyes do.
    """

    def __init__(self, device: torch.device, sources: Sequence[str] = AUTOENCODERS) -> None:
        # These autoencoders can overflow float16.
        self.dtype = torch.bfloat16 if fast_dtype(device) == torch.bfloat16 else torch.float32
        self.device, self.sources = device, sources

    @cached_property
    def autoencoders(self) -> list[nn.Module]:
        load = require("diffusers", "pairs", "reconstructing faces").AutoencoderKL.from_pretrained
        return [
            load(source, torch_dtype=self.dtype)
            .to(self.device, memory_format=torch.channels_last)
            .eval()
            for source in self.sources
        ]

    def __call__(self, real: Record) -> Forgery | None:
        image, landmarks, rng = _opened(real)
        unit = Pose.of(landmarks).unit
        if unit < _EYE_DISTANCES[0]:
            return None
        largest = min(unit, _EYE_DISTANCES[1])
        target = _EYE_DISTANCES[0] + (largest - _EYE_DISTANCES[0]) * rng.random() ** 1.5
        image, landmarks = surroundings(image, landmarks, target)
        if sharpness(Preprocessing().crop(image, landmarks)) < _MIN_SHARPNESS:
            return None
        width, height = (side - side % _LATENT_STRIDE for side in image.size)
        twin = image.crop((0, 0, width, height))
        original = to_tensor(twin)[None].to(self.device) / 127.5 - 1
        autoencoder = self.autoencoders[rng.integers(len(self.sources))]
        with torch.no_grad():
            fake = autoencoder(original.to(self.dtype)).sample.float()
        fake += (original - fake).mean((2, 3), keepdim=True)  # A colour cast would be too easy.
        return Forgery(load_image((fake[0].clamp(-1, 1) + 1) / 2), landmarks, twin)
