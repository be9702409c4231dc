"""Draw a facemask from formulas, in the face's own coordinates.

Lengths are in distances between the eyes. `across` runs from -1 at the mask's left edge through 0
on the nose to 1, and `down` from 0 at its top edge to 1 under the chin.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image

from synthface.faces import Pose
from synthface.mtcnn import Floats

Plane = NDArray[np.float32]

MASK_TOP = 0.3  # No mask reaches nearer to the line of the eyes.
_FINEST_UNIT = 192  # Pixels. A larger face gets a mask drawn at this size and enlarged.
_STRAP_LENGTH = 0.16


@dataclass(frozen=True)
class Head:
    """A pose, with what the nose and mouth say about the head kept within human bounds."""

    pose: Pose
    turn: float  # From -1 to 1: towards the picture's left or right.
    mouth: float  # How far the mouth is below the eyes.

    @classmethod
    def of(cls, landmarks: Floats) -> "Head":
        pose = Pose.of(landmarks)
        right, down = _along_face(pose, *landmarks.T)
        # On a masked face the nose is a guess, so believe it only as far as the eyes agree.
        foreshortening = math.sqrt(max(0.0, 1 - (right[1] - right[0]) ** 2))
        most = min(1.0, 0.35 + foreshortening)
        turn = min(max(right[2] / 0.45, -most), most)
        return cls(pose, float(turn), min(max(float(down[3:].mean()), 0.9), 1.15))

    @property
    def midline(self) -> float:
        """How far the nose and mouth stand to the right of the eyes."""
        return 0.33 * self.turn


def _along_face(pose: Pose, x: NDArray[np.floating], y: NDArray[np.floating]) -> list[Plane]:
    """The inverse of `Pose.point`."""
    cos, sin = math.cos(pose.angle) / pose.unit, math.sin(pose.angle) / pose.unit
    x, y = (x - pose.eyes[0]).astype(np.float32), (y - pose.eyes[1]).astype(np.float32)
    return [x * cos + y * sin, y * cos - x * sin]


def _ridge(distance: Plane, width: float) -> Plane:
    return np.maximum(1 - np.abs(distance) * (1 / width), 0)


def _pleats(across: Plane, down: Plane, rng: Generator) -> Plane:
    """Three or four folds that open over the mouth, a nose wire and welded hems."""
    folds = (down - 0.5) * (1 + 0.5 * across * across) * rng.uniform(3.6, 5.2) + rng.random()
    folds -= np.floor(folds)
    hem = (np.abs(across) > 0.9) | (down < 0.06)
    shade: Plane = rng.uniform(0.1, 0.2) * (folds - 0.5 - _ridge(folds - 0.1, 0.12))
    shade[hem] = 0.1
    shade -= 0.1 * _ridge(down - 0.08, 0.025)
    return shade


def _shell(across: Plane, down: Plane, rng: Generator) -> Plane:
    """Two stiff halves with a seam, stamped ribs, a nose clip and sometimes a valve."""
    side = float(rng.choice([-1, 1]))
    shade = (side * rng.uniform(0.03, 0.08)) * np.clip(across * 25, -1, 1)
    shade -= 0.1 * _ridge(across, 0.025)
    shade -= 0.09 * _ridge(np.abs(down - 0.52) - rng.uniform(0.12, 0.2), 0.018)
    shade -= rng.uniform(0, 0.35) * _ridge(down - 0.07, 0.025) * (np.abs(across) < 0.36)
    if rng.random() < 0.35:
        valve = np.sqrt((across - 0.48 * side) ** 2 + (1.35 * (down - 0.48)) ** 2)
        shade -= 0.35 * _ridge(valve - 0.17, 0.035) + 0.25 * _ridge(valve, 0.1)
    return shade


def _fabric(across: Plane, down: Plane, rng: Generator) -> Plane:
    """Soft wrinkles that run to the ears, a centre seam and sometimes a print."""
    fan = (down - 0.45) * (1 + across * across) * rng.uniform(9, 16) + across * rng.normal(0, 1)
    shade: Plane = rng.uniform(0.06, 0.14) * np.sin(fan + rng.uniform(0, 7)) * np.abs(across)
    shade -= 0.14 * _ridge(across, 0.022) + 0.12 * _ridge(np.abs(down - 0.5) - 0.45, 0.015)
    pattern, pitch = rng.integers(6), rng.uniform(14, 30)
    if pattern < 3:
        rows, columns = np.sin(down * (1.3 * pitch)), np.sin(across * pitch)
        ink = (rows + columns - 1.2, rows, np.maximum(rows, columns) - 0.7)[pattern]
        shade += rng.uniform(0.2, 0.45) * float(rng.choice([-1, 1])) * np.clip(ink * 4, 0, 1)
    return shade


@dataclass(frozen=True)
class _Style:
    surface: Callable[[Plane, Plane, Generator], Plane]
    colours: tuple[tuple[int, int, int], ...]
    cheek_drop: float  # How far the top edge falls from the nose to the cheeks.
    roundness: float  # Of the lower edge: 1 is a V, and more is fuller.


_WHITE, _BLACK = (236, 237, 238), (38, 38, 42)
STYLES = {
    "surgical": _Style(
        _pleats,
        ((140, 192, 226), (168, 208, 232), (142, 206, 194), (234, 188, 202), _WHITE, _BLACK),
        0.12,
        2.6,
    ),
    "respirator": _Style(
        _shell,
        (_WHITE, _WHITE, (222, 220, 208), (150, 154, 160), (112, 182, 186), _BLACK),
        0.3,
        1.8,
    ),
    "cloth": _Style(
        _fabric,
        (
            _BLACK, (40, 52, 94), (158, 44, 52), (74, 98, 68), (126, 126, 130), (204, 182, 150),
            (212, 164, 58), (112, 72, 138), _WHITE,
        ),
        0.22,
        2.2,
    ),
}  # fmt: skip


def draw_mask(image: Image.Image, head: Head, style: str, rng: Generator) -> None:
    """Draw onto `image`, touching only the pixels around the lower face."""
    pose, turn = head.pose, head.turn
    # The skull lies behind the eyes, so its outline moves against the nose.
    half_width = rng.uniform(0.96, 1.06) - 0.12 * turn * turn
    edges = -half_width - 0.4 * turn, half_width - 0.4 * turn
    chin = head.mouth * rng.uniform(1.72, 1.85)
    corners = np.array(
        [
            pose.point(right, down)
            for right in (edges[0] - _STRAP_LENGTH, edges[1] + _STRAP_LENGTH)
            for down in (0.15, chin + 0.05)
        ]
    )
    left, top = np.floor(corners.min(0)).clip(0, image.size).astype(int).tolist()
    right, bottom = np.ceil(corners.max(0)).clip(0, image.size).astype(int).tolist()
    if right == left or bottom == top:
        return
    step = max(1.0, pose.unit / _FINEST_UNIT)
    x, y = (
        start + (np.arange(count) + 0.5) * (length / count)
        for start, length in ((left, right - left), (top, bottom - top))
        for count in [math.ceil(length / step)]
    )
    colours = STYLES[style].colours
    colour = colours[rng.integers(len(colours))] + rng.normal(0, 4, 3)
    colour = colour * _light(image, pose) * rng.uniform(0.9, 1.05)
    planes = _along_face(pose, x[None], y[:, None])
    shade, opacity = _render(planes, head, edges, chin, STYLES[style], pose.unit / step, rng)

    # A palette turns shades into colours. The sheen keeps folds visible on black.
    levels = np.arange(256)[:, None] / 160
    palette = levels * colour + 30 * np.maximum(levels - 0.8, 0)
    layer = Image.fromarray((shade * 160).clip(0, 255).astype(np.uint8))
    layer.putpalette(palette.clip(0, 255).astype(np.uint8).tobytes())
    size, smooth = (right - left, bottom - top), Image.Resampling.BILINEAR
    cover = Image.fromarray((opacity * 255).astype(np.uint8)).resize(size, smooth)
    image.paste(layer.convert("RGB").resize(size, smooth), (left, top), cover)


def _render(
    planes: list[Plane],
    head: Head,
    edges: tuple[float, float],
    chin: float,
    style: _Style,
    pixels_per_unit: float,
    rng: Generator,
) -> tuple[Plane, Plane]:
    """The brightness and opacity of the mask, its straps and its shadow."""
    x, y = planes
    x = x - head.midline
    # The far cheek of a turned head is narrow, but the mask still bulges past the nose.
    widths = max(0.4, head.midline - edges[0]), max(0.4, edges[1] - head.midline)
    reach = np.where(x < 0, np.float32(widths[0]), np.float32(widths[1]))
    jaw = np.maximum(y - 0.6, 0)
    across = x / (reach * (1 - 0.13 * np.minimum(jaw * jaw, 2)))
    out = np.abs(across)
    inner = np.minimum(out, 1)

    bridge, drop = MASK_TOP + rng.uniform(0.02, 0.13), style.cheek_drop * rng.uniform(0.7, 1.2)
    upper = bridge + drop * (1 - 1 / (1 + 9 * inner * inner))
    lower = chin - (chin - 1.25 * head.mouth) * inner**style.roundness
    down = (y - upper) / (lower - upper)
    depth = np.minimum(np.minimum(y - upper, lower - y), (1 - out) * reach)
    sharpness = min(pixels_per_unit, 60) / 1.3
    body = (depth * sharpness + 0.5).clip(0, 1)

    beyond = (out - 1) * reach
    loops = np.minimum(np.abs(y - upper - 0.03 + beyond), np.abs(y - lower + 0.04 + 2.2 * beyond))
    straps = ((rng.uniform(0.015, 0.03) - loops) * sharpness + 0.5).clip(0, 1)
    # They fade as they pass behind the cheeks.
    straps *= ((_STRAP_LENGTH - beyond - 0.15 * jaw) * 20).clip(0, 1) * (beyond > -0.03)
    solid = np.maximum(body, straps)

    shade = 1 + style.surface(across, down, rng) * body
    lit = across - rng.uniform(-0.4, 0.4)
    shade *= 1.04 - 0.16 * lit * lit - 0.5 * np.maximum(down - 0.4, 0) ** 2
    # The grain is drawn last, so that nothing else depends on the number of pixels.
    shade += (rng.random(shade.shape, np.float32) - 0.5) * 0.035
    opacity = np.maximum(solid, 0.3 * _ridge(depth, 0.04))
    return shade * solid / np.maximum(opacity, 1e-3), opacity


def _light(image: Image.Image, pose: Pose) -> Floats:
    """How bright each channel of a white mask would be here, judged from around the eyes."""
    reach = pose.unit * np.array([-1, -1, 1, 1])
    box = (np.tile(pose.eyes, 2) + reach).clip(0, image.size * 2)
    sample = np.asarray(image.resize((12, 12), Image.Resampling.NEAREST, tuple(box)))
    brightest = np.sort(sample.reshape(-1, 3), 0)[-6] + 1.0
    return np.asarray(
        min(1.0, 0.12 + brightest.max() / 210) * (brightest / brightest.max()) ** 0.15
    )
