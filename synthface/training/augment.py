"""Random changes, the same for both classes. Each is fixed by the generator that it is given."""

import io
import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageChops, ImageDraw, ImageEnhance, ImageFilter

from synthface.faces import Pose
from synthface.masks import wear_mask
from synthface.mtcnn import Floats
from synthface.preprocessing import Preprocessing

# A stored face and its landmarks -> a crop.
Augmentation = Callable[[Image.Image, Floats, Preprocessing, Generator], Image.Image]

_FILTERS = (
    Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS,
    Image.Resampling.BOX, Image.Resampling.HAMMING,
)  # fmt: skip
_SMALLEST_EYE_DISTANCE = 17


def compressed(image: Image.Image, file_format: str, **options: int) -> Image.Image:
    buffer = io.BytesIO()
    image.save(buffer, file_format, **options)
    return Image.open(buffer).convert("RGB")


def rescaled(
    image: Image.Image, landmarks: Floats, scale: float, how: int = Image.Resampling.BICUBIC
) -> tuple[Image.Image, Floats]:
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return image.resize(size, how), landmarks * size / image.size


def flipped(crop: Image.Image, rng: Generator) -> Image.Image:
    return crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if rng.random() < 0.5 else crop


def retouched(image: Image.Image, radius: float, strength: float = 0.9) -> Image.Image:
    """Smooth skin and keep edges, as a beauty filter or a phone's denoiser does."""
    smooth = image.filter(ImageFilter.BoxBlur(radius))
    edges = ImageChops.difference(image, smooth).convert("L")
    flatness = (255 * strength * np.exp(-((np.arange(256) / 14) ** 2))).astype(int)
    return Image.composite(smooth, image, edges.point(flatness.tolist()))


def noisy(image: Image.Image, sigma: float, rng: Generator) -> Image.Image:
    channels = rng.choice([1, 3])
    shape = (image.height, image.width, channels)
    # The difference of two uniform bytes is near enough to normal, and far faster to draw.
    draws = np.frombuffer(rng.bytes(2 * math.prod(shape)), np.uint8).reshape(2, *shape)
    noise = np.subtract(draws[0], draws[1], dtype=np.float32) * np.float32(sigma / 104.5)
    return Image.fromarray((np.asarray(image) + noise + 0.5).clip(0, 255).astype(np.uint8))


def toned(image: Image.Image, gains: Floats, gamma: float, contrast: float) -> Image.Image:
    levels = (np.linspace(0, 1, 256) ** gamma - 0.5) * contrast + 0.5
    return image.point((gains[:, None] * levels * 255).round().clip(0, 255).ravel().tolist())


def _plain_background(image: Image.Image, pose: Pose, rng: Generator) -> Image.Image:
    """Cut the head out onto one colour, so that a studio backdrop says nothing."""
    colour = rng.integers(0, 256, 3) if rng.random() < 0.5 else np.full(3, rng.integers(200, 256))
    reach = pose.unit * np.array([1.25, 1.9]) * rng.uniform(0.95, 1.15)
    centre = pose.point(0, 0.3)
    head = Image.new("L", image.size)
    ImageDraw.Draw(head).ellipse([*(centre - reach), *(centre + reach)], 255)
    backdrop = Image.new("RGB", image.size, tuple(colour.tolist()))
    return Image.composite(image, backdrop, head.filter(ImageFilter.BoxBlur(pose.unit / 40)))


def jittered(landmarks: Floats, rng: Generator, amount: float = 1.0) -> Floats:
    """Landmarks of a slightly moved, turned and resized face."""
    pose = Pose.of(landmarks)
    angle, scale = rng.normal(0, 0.05 * amount), 1 + rng.uniform(-0.18, 0.1) * amount
    cos, sin = scale * math.cos(angle), scale * math.sin(angle)
    shift = rng.normal(0, 0.06 * amount * pose.unit, 2)
    return np.asarray((landmarks - pose.eyes) @ [[cos, sin], [-sin, cos]] + pose.eyes + shift)


def web_damage(image: Image.Image, landmarks: Floats, rng: Generator) -> tuple[Image.Image, Floats]:
    """What cameras, editors and web sites do to a picture on its way to us."""
    # Each step has its own generator, so that both faces of a pair take the same steps.
    draw = iter(rng.random(12))
    tone, grain = rng.spawn(2)
    if next(draw) < 0.5:
        unit = Pose.of(landmarks).unit
        target = _SMALLEST_EYE_DISTANCE + rng.random() ** 1.3 * 75
        how = _FILTERS[rng.integers(len(_FILTERS))]
        image, landmarks = rescaled(image, landmarks, min(target / unit, 1.5), how)
    pose = Pose.of(landmarks)
    if next(draw) < 0.06:
        image = _plain_background(image, pose, rng)
    if next(draw) < 0.12:
        image = retouched(image, pose.unit * rng.uniform(0.015, 0.045), rng.uniform(0.5, 1))
    if next(draw) < 0.18:
        image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 1.3)))
    if next(draw) < 0.15:
        image = ImageEnhance.Sharpness(image).enhance(rng.uniform(1.3, 3.5))
    night = next(draw) < 0.05
    if night or next(draw) < 0.6:
        gains = tone.uniform(0.93, 1.07, 3) * tone.uniform(*((0.25, 0.6) if night else (0.8, 1.15)))
        image = toned(image, gains, math.exp(tone.normal(0, 0.15)), tone.uniform(0.8, 1.2))
    if next(draw) < 0.3:
        image = ImageEnhance.Color(image).enhance(rng.uniform(0.5, 1.4))
    if next(draw) < 0.15 or night:
        image = noisy(image, rng.uniform(1, 6), grain)
    if next(draw) < 0.07:
        image = image.convert("L").convert("RGB")
    codec = next(draw)
    if codec < 0.55:
        image = compressed(image, "JPEG", quality=int(rng.integers(45, 96)))
    elif codec < 0.63:
        image = compressed(image, "WEBP", quality=int(rng.integers(50, 95)), method=0)
    return image, landmarks


def unchanged(
    image: Image.Image, landmarks: Floats, how: Preprocessing, _: Generator
) -> Image.Image:
    return how.crop(image, landmarks)


def _flip(image: Image.Image, landmarks: Floats, how: Preprocessing, rng: Generator) -> Image.Image:
    return flipped(how.crop(image, landmarks), rng)


def _in_the_wild(
    image: Image.Image,
    landmarks: Floats,
    how: Preprocessing,
    rng: Generator,
    *,
    masked: float,
    damaged: float,
    jitter: float,
) -> Image.Image:
    mask, damage, framing = rng.spawn(3)
    if rng.random() < masked:
        image = wear_mask(image, landmarks, seed=mask)
    if rng.random() < damaged:
        image, landmarks = web_damage(image, landmarks, damage)
    return flipped(how.crop(image, jittered(landmarks, framing, jitter)), framing)


def blur_jpeg(
    image: Image.Image, landmarks: Floats, how: Preprocessing, rng: Generator
) -> Image.Image:
    """Paper 1's protocol II, without the flip."""
    crop = how.crop(image, landmarks)
    if rng.random() < 0.5:
        crop = crop.filter(ImageFilter.GaussianBlur(rng.uniform(0, 2)))
    if rng.random() < 0.5:
        crop = compressed(crop, "JPEG", quality=int(rng.choice([60, 70, 80, 90, 100])))
    return crop


def _blur_jpeg_flip(
    image: Image.Image, landmarks: Floats, how: Preprocessing, rng: Generator
) -> Image.Image:
    return flipped(blur_jpeg(image, landmarks, how, rng), rng)


def reposted(
    image: Image.Image, landmarks: Floats, how: Preprocessing, rng: Generator
) -> Image.Image:
    """A face as it looks after an upload: smaller, sometimes blurred, and saved as JPEG."""
    scale = min(1.0, rng.uniform(40, 130) / Pose.of(landmarks).unit)
    image, landmarks = rescaled(image, landmarks, scale)
    if rng.random() < 0.3:
        image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 1)))
    return how.crop(compressed(image, "JPEG", quality=int(rng.integers(60, 91))), landmarks)


AUGMENTATIONS: dict[str, Augmentation] = {
    "none": unchanged,
    "flip": _flip,
    "blur_jpeg": _blur_jpeg_flip,
    "web": partial(_in_the_wild, masked=0.04, damaged=1.0, jitter=1.0),
    # Video frames come compressed already, and little more would erase a swap's traces.
    "masked": partial(_in_the_wild, masked=0.4, damaged=0.5, jitter=0.8),
}
