"""Fakes made from the real faces of a store.

A fake that shares its person, camera and framing with a real face differs from it only by what
the forgery left behind, so a network cannot tell the two apart by the look of a source.
"""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter
from torch import nn
from torch.nn import functional as F
from tqdm import tqdm

from synthface.devices import fast_dtype
from synthface.extras import require
from synthface.faces import Pose
from synthface.images import load_image
from synthface.preprocessing import Preprocessing, sharpness, to_tensor
from synthface.training.augment import toned
from synthface.training.data import select_for
from synthface.training.prepare import Storage
from synthface.training.recipe import Recipe
from synthface.training.store import Record, Store

AUTOENCODER = "stabilityai/sd-vae-ft-mse"
# Fakes for some of the records, in any order.
Forger = Callable[[Iterable[Record]], Iterator[tuple[Record, Image.Image]]]

# A soft face survives the autoencoder nearly unchanged, and would only teach false alarms.
_MIN_SHARPNESS = 0.08
_MIN_EYE_DISTANCE = 50
_BATCH = 8


def add_pairs(store: Store, recipe: Recipe, forge: Forger) -> None:
    """Store the fakes that a recipe asks for and that are not there yet, in the split "pairs"."""
    storage, generator = Storage(**store.settings), recipe.pairs
    faces, _, _ = select_for(store, replace(recipe, per_source=recipe.pairs_per_source))
    rows = tqdm(faces.rows[faces.synthetic == 0], generator, unit=" faces", disable=None)
    reals = (store.record(int(row)) for row in rows)
    for real, fake in forge(real for real in reals if f"{real.name}#{generator}" not in store):
        group = real.group_name or real.name
        store.query("UPDATE pictures SET group_name = ? WHERE name = ?", group, real.name)
        record = real._replace(
            name=f"{real.name}#{generator}",
            synthetic=True,
            generator=generator,
            split="pairs",
            group_name=group,
            digest=hashlib.sha1(fake.tobytes()).hexdigest(),
            pixels=storage.encode(fake),
        )
        store.add([record])


def _opened(real: Record) -> tuple[Image.Image, Pose, np.random.Generator]:
    assert real.pixels is not None and real.landmarks is not None
    rng = np.random.default_rng(int(real.digest, 16))
    return load_image(real.pixels), Pose.of(real.landmarks), rng


def self_blend(reals: Iterable[Record]) -> Iterator[tuple[Record, Image.Image]]:
    """Paste each face over itself, slightly off, as a swap does (Shiohara and Yamasaki 2022)."""
    for real in reals:
        image, pose, rng = _opened(real)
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
        donor = donor.transform(
            image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC
        )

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
        yield real, Image.composite(donor, image, area)


class Reconstruct:
    """Pass each sharp face through Stable Diffusion's autoencoder."""

    def __init__(self, device: torch.device, source: str = AUTOENCODER) -> None:
        # This autoencoder can overflow float16.
        self.dtype = torch.bfloat16 if fast_dtype(device) == torch.bfloat16 else torch.float32
        self.device, self.source = device, source

    @cached_property
    def autoencoder(self) -> nn.Module:
        diffusers = require("diffusers", "pairs", "reconstructing faces")
        model: nn.Module = diffusers.AutoencoderKL.from_pretrained(
            self.source, torch_dtype=self.dtype
        )
        return model.to(self.device).eval()

    def __call__(self, reals: Iterable[Record]) -> Iterator[tuple[Record, Image.Image]]:
        waiting: dict[int, list[tuple[Record, Image.Image, float]]] = defaultdict(list)
        for real in reals:
            image, pose, rng = _opened(real)
            assert real.landmarks is not None
            crop = Preprocessing().crop(image, real.landmarks)
            if pose.unit < _MIN_EYE_DISTANCE or sharpness(crop) < _MIN_SHARPNESS:
                continue
            # Generators draw faces at many sizes, which sets how fine their traces are.
            zoom = float(rng.choice([1.0, 1.5], p=[0.6, 0.4]))
            side = math.ceil(max(image.size) * zoom / 64) * 64
            waiting[side].append((real, image, zoom))
            if len(waiting[side]) == _BATCH:
                yield from self._run(waiting.pop(side), side)
        for side, batch in waiting.items():
            yield from self._run(batch, side)

    def _run(
        self, batch: list[tuple[Record, Image.Image, float]], side: int
    ) -> Iterator[tuple[Record, Image.Image]]:
        originals = [to_tensor(image)[None].to(self.device) / 127.5 - 1 for _, image, _ in batch]
        zoomed = [
            F.interpolate(original, scale_factor=zoom, mode="bicubic")
            for original, (_, _, zoom) in zip(originals, batch, strict=True)
        ]
        padded = [
            F.pad(x, (0, side - x.shape[3], 0, side - x.shape[2]), "replicate") for x in zoomed
        ]
        with torch.no_grad():
            outputs = self.autoencoder(torch.cat(padded).to(self.dtype)).sample.float().split(1)
        for (real, _, _), original, x, output in zip(
            batch, originals, zoomed, outputs, strict=True
        ):
            fake = output[..., : x.shape[2], : x.shape[3]]
            fake = F.interpolate(fake, original.shape[2:], mode="bicubic")
            fake += (original - fake).mean((2, 3), keepdim=True)  # A colour cast would be too easy.
            yield real, load_image((fake[0].clamp(-1, 1) + 1) / 2)
