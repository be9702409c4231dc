"""Facemasks: crop above one, black out where one would be, or draw one on."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from synthface.faces import Pose, cut_out, find_faces
from synthface.images import ImageInput, load_image
from synthface.mask_drawing import MASK_TOP, STYLES, Head, draw_mask
from synthface.mtcnn import Floats

CROP_EXTENT = 2.2  # The width of a crop, in distances between the eyes.
_CROP_BOTTOM = 0.2  # Below the eyes; the gap to MASK_TOP absorbs the error of the landmarks.
_CROP_SLACK = 0.03
_CROP_SCALES = np.linspace(1, 0.7, 11).tolist()


def mask_crop(image: ImageInput, landmarks: ArrayLike | None = None) -> Image.Image:
    """The largest face from the forehead to just above where a mask would sit, eyes level.

    `landmarks` are five (x, y) points: the eyes, the nose and the mouth corners. Without them
    the face is searched for, and a picture with none raises `ValueError`.
    """
    picture, points = _with_landmarks(image, landmarks)
    width = min(CROP_EXTENT * _pose_by_eyes(points).unit, max(picture.size))
    height = max(1, round(width / 2))
    return cut_above_mask(picture, points, CROP_EXTENT, (2 * height, height))


def mask_patch(image: ImageInput, landmarks: ArrayLike | None = None) -> Image.Image:
    """A copy of the picture with the nose and mouth of its largest face blacked out."""
    picture, points = _with_landmarks(image, landmarks)
    head = Head.of(points)
    left, right = (side * 0.72 + 0.4 * head.midline for side in (-1, 1))
    bottom = 1.5 * head.mouth
    corners = (left, MASK_TOP), (right, MASK_TOP), (right, bottom), (left, bottom)
    patched = picture.copy()
    ImageDraw.Draw(patched).polygon([tuple(head.pose.point(*at)) for at in corners], "black")
    return patched


def wear_mask(
    image: ImageInput,
    landmarks: ArrayLike | None = None,
    *,
    seed: int | np.random.Generator = 0,
    style: str | None = None,
) -> Image.Image:
    """A copy of the picture with a facemask drawn on its largest face.

    `style` is "surgical", "respirator" or "cloth". The seed fixes the colour, fit and folds, and
    the style if none is named.
    """
    if style is not None and style not in STYLES:
        raise ValueError(f"style must be one of {', '.join(STYLES)}, got {style!r}")
    picture, points = _with_landmarks(image, landmarks)
    rng = np.random.default_rng(seed)
    drawn_style = list(STYLES)[rng.integers(len(STYLES))]
    masked = picture.copy()
    draw_mask(masked, Head.of(points), style or drawn_style, rng)
    return masked


def _with_landmarks(image: ImageInput, landmarks: ArrayLike | None) -> tuple[Image.Image, Floats]:
    picture = load_image(image)
    if landmarks is None:
        faces = find_faces(picture)
        if not faces:
            raise ValueError("no face was found in the picture; pass landmarks= if it has one")
        return picture, faces[0].landmarks
    pose = Pose.of(landmarks)
    # A face that the frame cuts through can have its eyes just outside.
    eyes, slack = pose.eyes, pose.unit
    if (eyes < -slack).any() or (eyes - slack > picture.size).any():
        raise ValueError(
            f"the landmarks put the eyes at ({eyes[0]:.0f}, {eyes[1]:.0f}), outside the "
            f"{picture.width}x{picture.height} picture"
        )
    return picture, np.asarray(landmarks, float)


def _pose_by_eyes(landmarks: Floats) -> Pose:
    """Under a mask the mouth is a guess, so it sets the size only of a head that is well turned."""
    pose = Pose.of(landmarks)
    return replace(pose, unit=max(math.dist(landmarks[0], landmarks[1]), 0.88 * pose.unit))


def cut_above_mask(
    image: Image.Image, landmarks: Floats, extent: float, size: tuple[int, int]
) -> Image.Image:
    """Resample a window, `extent` eye distances wide, whose lower edge lies just under the eyes.

    Near the picture's border the window shrinks or moves sideways, but never down onto the mask.
    """
    pose = _pose_by_eyes(landmarks)
    cos, sin = math.cos(pose.angle), math.sin(pose.angle)
    span = np.abs([[cos, sin], [sin, cos]]) @ size / size[0]
    for scale in _CROP_SCALES:
        width = scale * extent * pose.unit
        centre = pose.point(0, _CROP_BOTTOM - scale * extent * size[1] / size[0] / 2)
        reach = span * width / 2
        move = centre.clip(reach, image.size - reach) - centre
        sideways, down = np.abs([[cos, sin], [-sin, cos]] @ move) / pose.unit
        keeps_eyes = sideways <= max(0.0, scale * extent / 2 - 0.7)
        if (2 * reach <= image.size).all() and down <= _CROP_SLACK and keeps_eyes:
            return cut_out(image, centre, pose.angle, width, size)

    # The forehead is out of the picture, so the picture's edge has to stand in for it.
    first, last = np.floor(centre - reach).astype(int), np.ceil(centre + reach).astype(int)
    columns, rows = (np.arange(first[i], last[i]).clip(0, image.size[i] - 1) for i in (0, 1))
    (left, right), (top, bottom) = columns[[0, -1]].tolist(), rows[[0, -1]].tolist()
    region = np.asarray(image.crop((left, top, right + 1, bottom + 1)))
    padded = Image.fromarray(region[rows - top][:, columns - left])
    return cut_out(padded, centre - first, pose.angle, width, size)
