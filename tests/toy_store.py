"""Prepared data made without face finding: one portrait, with a fine grid on the fakes."""

from dataclasses import asdict

import helpers
import numpy as np
import torch
from PIL import Image

from synthface.training.loop import Machine
from synthface.training.prepare import Storage
from synthface.training.recipe import Recipe
from synthface.training.store import Record, Store

LANDMARKS = np.array([[63.0, 69], [98, 71], [80, 90], [63, 103], [95, 105]])
CPU = Machine(torch.device("cpu"))
TOY = Recipe("small_cnn", "small_cnn", False, size=64, epochs=2, batch_size=8, learning_rate=1e-3)


def toy_record(index, synthetic, split="train", source="studio", group=""):
    pixels = np.asarray(helpers.portrait()) + np.random.default_rng(index).normal(
        0, 4, (160, 160, 3)
    )
    if synthetic:
        pixels[::8] += 60
    encoded = helpers.encoded(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), "BMP")
    labels = f"{source}/{index}", synthetic, "grid" * synthetic, source, split, group
    return Record(*labels, f"{index:040x}", 160, 160, "BMP", None, LANDMARKS, encoded)


def toy_store(folder, train=20, val=8, extra=()):
    store = Store.create(folder, asdict(Storage()))
    splits = ["train"] * train + ["val"] * val
    store.add([*(toy_record(i, bool(i % 2), split) for i, split in enumerate(splits)), *extra])
    return store
