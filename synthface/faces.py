"""Find faces, coarse to fine, and cut them out with the eyes level."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from synthface import mtcnn
from synthface.mtcnn import Floats

# Each search runs on a copy with as many pixels as a square of this side.
_SEARCH_SIDES = (256, 512, 1024, 2048)
_SEARCHES_WITHOUT_A_FACE = 3
_MIN_FACE = 18
_THRESHOLDS = (0.7, 0.6, 0.7)
# A mask or blur hides a face from the first two networks sooner than from the last.
_LENIENT = (0.4, 0.2, 0.8)
# Below this, a face may be a sideways one or no face at all.
_SURE = 0.97


@dataclass(frozen=True, eq=False)
class Face:
    """A face, in the pixel coordinates of its picture."""

    box: Floats  # left, top, right, bottom
    landmarks: Floats  # (5, 2): eyes, nose and mouth corners, left one first when upright
    confidence: float

    @property
    def side(self) -> float:
        return math.sqrt((self.box[2:] - self.box[:2]).prod())


@dataclass(frozen=True, eq=False)
class Pose:
    """Where a face sits: the point between its eyes, its size and its tilt."""

    eyes: Floats
    unit: float  # The distance between the eyes, were the head not turned.
    angle: float  # Radians, clockwise.

    @classmethod
    def of(cls, landmarks: ArrayLike) -> "Pose":
        points = np.asarray(landmarks, float)
        if points.shape != (5, 2) or not np.isfinite(points).all():
            raise ValueError(
                "landmarks must be five finite (x, y) points: eyes, nose and mouth corners; "
                f"got shape {points.shape}"
            )
        eyes = points[:2].mean(0)
        across, down = points[1] - points[0], points[3:].mean(0) - eyes
        unit = max(math.hypot(*across), 0.9 * math.hypot(*down))
        if unit == 0:
            raise ValueError("the landmarks all lie on one point")
        # In profile the eyes nearly coincide, and the line to the mouth has to give the tilt.
        frontal = min(1.0, math.hypot(*across) / (0.7 * unit))
        across = across + (1 - frontal) * np.array([down[1], -down[0]])
        return cls(eyes, unit, math.atan2(across[1], across[0]))

    def point(self, right: float, down: float) -> Floats:
        """The pixel that lies this many units from between the eyes, along the face's axes."""
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        return self.eyes + self.unit * np.array(
            [right * cos - down * sin, right * sin + down * cos]
        )


def find_faces(image: Image.Image) -> list[Face]:
    """Return the faces of an RGB picture, largest first. The picture may lie on any side."""
    extent = math.sqrt(image.width * image.height)
    levels = 1 + sum(side < extent for side in _SEARCH_SIDES[:-1])

    @cache
    def reduced(level: int) -> Image.Image:
        scale = min(1.0, _SEARCH_SIDES[level] / extent)
        width, height = (max(1, round(length * scale)) for length in image.size)
        return image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=1.0)

    @cache
    def search(level: int, turns: int, thresholds: Sequence[float] = _THRESHOLDS) -> list[Face]:
        return _search(reduced(level), image.size, turns, thresholds)

    turns, depth = _first_sighting(search, min(levels, _SEARCHES_WITHOUT_A_FACE))
    faces: list[Face] = []
    for level in range(levels):
        faces = _merged(faces, search(level, turns))
        # Faces near the limit of one search suggest more below it.
        limit = _MIN_FACE * image.width / reduced(level).width
        if level >= depth and all(face.side > 2 * limit for face in faces):
            break
    if not _best(faces) >= _SURE:
        faces = _merged(search(0, turns, _LENIENT), faces)
    return sorted(_without_strays(faces), key=lambda face: -face.side)


def _first_sighting(search: Callable[[int, int], list[Face]], levels: int) -> tuple[int, int]:
    """The quarter turns and search level at which a face is first beyond doubt."""
    for level in range(levels):
        if _best(search(level, 0)) >= _SURE:
            return 0, level
        if level < 2:
            confidence, turns = max((_best(search(level, turns)), turns) for turns in (1, 2, 3))
            if confidence >= _SURE and 1 - confidence < (1 - _best(search(level, 0))) / 10:
                return turns, level
    return 0, levels - 1


def _best(faces: list[Face]) -> float:
    return max((face.confidence for face in faces), default=0.0)


def _search(
    copy: Image.Image, size: tuple[int, int], turns: int, thresholds: Sequence[float]
) -> list[Face]:
    """Search a reduced copy after turning it, and map what is found onto the whole picture."""
    turned = copy.rotate(90 * turns, expand=True)
    min_face = max(mtcnn.WINDOW, min(_MIN_FACE, min(copy.size) / 4))
    boxes, landmarks, confidences = mtcnn.detect(turned, min_face, thresholds)
    points = np.concatenate([boxes.reshape(-1, 2, 2), landmarks], 1) / turned.size
    for _ in range(turns):
        points = np.stack([1 - points[..., 1], points[..., 0]], -1)
    points = points * size
    corners = np.sort(points[:, :2], 1).clip(0, size).reshape(-1, 4)
    return [Face(*face) for face in zip(corners, points[:, 2:], confidences.tolist(), strict=True)]


def _merged(known: list[Face], new: list[Face]) -> list[Face]:
    faces = known + new
    boxes = np.array([face.box for face in faces]).reshape(-1, 4)
    confidences = np.array([face.confidence for face in faces])
    return [faces[index] for index in mtcnn.suppress(boxes, confidences, 0.6, of_smaller=True)]


def _without_strays(faces: list[Face]) -> list[Face]:
    """Beside a clear face, a doubtful one is usually an ear, a hand or a collar."""
    floor = 0.95 if _best(faces) >= _SURE else min(_best(faces), 0.9)
    return [face for face in faces if face.confidence >= floor and face.side > 0]


def cut_out(
    image: Image.Image, centre: Floats, angle: float, width: float, size: tuple[int, int]
) -> Image.Image:
    """Resample a tilted window, `width` pixels wide, to `size`.

    The window is moved, and shrunk if need be, until it lies inside the picture: any fill would
    tell a network more about the picture's source than about its face.
    """
    cos, sin = math.cos(angle), math.sin(angle)
    span = np.abs([[cos, sin], [sin, cos]]) @ size
    step = min(width / size[0], *(image.size / span))
    reach = span * step / 2
    centre = np.minimum(np.maximum(centre, reach), image.size - reach)

    # Pillow's affine transform does not low-pass, so scale first and only then rotate.
    scaled_size = np.ceil(span - 1e-6).astype(int)
    box = np.concatenate([centre - reach, centre + reach]).clip(0, image.size * 2)
    scaled = image.resize(
        tuple(scaled_size), Image.Resampling.BICUBIC, tuple(box), reducing_gap=3.0
    )
    rotation = np.array([[cos, -sin], [sin, cos]]) * (scaled_size / span)[:, None]
    shift = scaled_size / 2 - rotation @ size / 2
    matrix = np.column_stack([rotation, shift]).ravel().tolist()
    return scaled.transform(size, Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC)
