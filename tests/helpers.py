"""Public-domain portraits and tiny models, for tests that download nothing."""

import io

import torch
from matplotlib import cbook
from PIL import Image
from skimage import data

from synthface.calibration import Calibration
from synthface.models.checkpoint import Checkpoint
from synthface.models.network import Architecture, Network
from synthface.preprocessing import Preprocessing

TINY = Architecture("small_cnn", "small_cnn")


def astronaut():
    """Eileen Collins (NASA): 512x512, with a face about 100 pixels wide."""
    return Image.fromarray(data.astronaut())


def grace_hopper():
    """Grace Hopper (US Navy): 512x600, with a face about 200 pixels wide."""
    with cbook.get_sample_data("grace_hopper.jpg") as file:
        return Image.open(file).convert("RGB")


def portrait(side=160):
    """The astronaut's head alone, which is quick to search."""
    return astronaut().resize((side, side), Image.Resampling.BICUBIC, (125, 15, 325, 215))


def faceless(side=64):
    return Image.fromarray(data.coffee()).resize((side, side))


def group(columns, rows, side=96):
    """A grid of portraits, each `side` pixels wide."""
    heads = portrait(side), grace_hopper().resize((side, side), box=(80, 30, 440, 390))
    sheet = Image.new("RGB", (columns * side, rows * side))
    for index in range(columns * rows):
        sheet.paste(heads[index % 2], (index % columns * side, index // columns * side))
    return sheet


def encoded(image, format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def tiny_checkpoint(path=None, *, seed=0, architecture=TINY, calibration=None, **preprocessing):
    """An untrained model on 64-pixel crops. It is also saved, if `path` is given."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = Network(architecture).eval()
    settings = Preprocessing(**{"size": 64, **preprocessing})
    checkpoint = Checkpoint(network, settings, calibration or Calibration())
    if path is not None:
        checkpoint.save(path)
    return checkpoint
