"""Find faces, coarse to fine, and cut them out with the eyes level."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageOps

from synthface import mtcnn
from synthface.mtcnn import Floats

# Each search runs on a copy with as many pixels as a square of this side.
_SEARCH_SIDES = (256, 362, 512, 724, 1024, 1448, 2048)
_FIRST_SIDE = _SEARCH_SIDES[0]
_UNTIL_A_FACE = (256, 512, 1024)
_LARGEST_ON_EVERY_SIDE = 512
_MIN_FACE = 18
_SIZE_RANGE = 5
_THRESHOLDS = (0.7, 0.6, 0.7)
# A mask or blur hides a face from the first two networks sooner than from the last.
_LENIENT = (0.4, 0.2, 0.8)
# Below this, a face may be a sideways one or no face at all.
_SURE = 0.97
# In evidence. Nine in ten upright faces reach the first; turned ones stay below it.
_SURELY_UPRIGHT = 21
_ENOUGH_TO_TURN = 12
_FAINT = 6
_CLOSE_UP_SIDE = 96
_CLOSE_UP_CONFIDENCE = 0.8


@dataclass(frozen=True, eq=False)
class Face:
    """A face, in the pixel coordinates of its picture."""

    box: Floats  # left, top, right, bottom
    landmarks: Floats  # (5, 2): eyes, nose and mouth corners, left one first when upright
    confidence: float
    evidence: float = 0.0  # See `mtcnn.Detections`.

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
        offset: Floats = np.array([right * cos - down * sin, right * sin + down * cos])
        return self.eyes + self.unit * offset


def find_faces(image: Image.Image, *, thorough: bool = False) -> list[Face]:
    """Return the faces of an RGB picture, largest first. The picture may lie on any side.

    Faces under a fifth the size of the largest are sure to be looked for only if `thorough`.
    """
    search = _Search(image)
    if turns := search.turns_to_upright():
        # Starting afresh on the upright picture gives the very faces that it would have given.
        upright = image.rotate(90 * turns, expand=True)
        faces = _Search(upright).all_faces(thorough)
        return [_turned_back(face, turns, upright.size) for face in faces]
    return search.all_faces(thorough)


class _Search:
    """Looks at ever larger copies of one picture, named by their sides, and at none twice."""

    def __init__(self, image: Image.Image) -> None:
        self.image = image
        self._extent = math.sqrt(image.width * image.height)
        self._copies: dict[int, Image.Image] = {}
        self._found: dict[tuple[int, Sequence[float]], list[Face]] = {}

    def turns_to_upright(self) -> int:
        """The quarter turns at which a face is first beyond doubt."""
        for side in self._useful(_UNTIL_A_FACE):
            if side <= _LARGEST_ON_EVERY_SIDE and (turns := self._better_turns(side, _THRESHOLDS)):
                return turns
            if self._is_settled(self._faces(side, _THRESHOLDS)):
                return 0
        return self._better_turns(_FIRST_SIDE, _LENIENT)

    def all_faces(self, thorough: bool) -> list[Face]:
        """The upright faces, from larger copies for as long as there may be more."""
        faces: list[Face] = []
        for side in self._useful(_UNTIL_A_FACE):
            faces = _merged(faces, self._faces(side, _THRESHOLDS))
            if self._is_settled(faces):
                break
        while side < self._extent and side < (needed := self._side_needed(faces, thorough)):
            side = needed
            faces = _merged(faces, self._faces(side, _THRESHOLDS))
        if _best(faces) < _SURE:
            faces = _merged(self._faces(_FIRST_SIDE, _LENIENT), faces)
        if not faces:
            return self._on_picture(_close_up(self._copy(_FIRST_SIDE)), _FIRST_SIDE)
        return sorted(_without_strays(faces), key=lambda face: -face.side)

    def _is_settled(self, faces: list[Face]) -> bool:
        """Whether a face is beyond doubt, or so large that a larger copy shows it no better."""
        large = [face for face in faces if face.side > self._extent / 3]
        return _best(faces) >= _SURE or _evidence(large) >= mtcnn.CLEARLY_A_FACE

    def _side_needed(self, faces: list[Face], thorough: bool) -> int:
        sizes = [face.side for face in _without_strays(faces)] or [math.inf]
        # Faces near the limit of one search suggest more below it.
        smallest = min(min(sizes) / 2, max(sizes) / _SIZE_RANGE)
        enough = math.inf if thorough else _MIN_FACE * self._extent / smallest
        sides = self._useful(_SEARCH_SIDES)
        return next((side for side in sides if side >= enough), sides[-1])

    def _useful(self, sides: Sequence[int]) -> Sequence[int]:
        """The sides up to the first whose copy is the whole picture."""
        return sides[: 1 + sum(side < self._extent for side in sides)]

    def _better_turns(self, side: int, thresholds: Sequence[float]) -> int:
        """The quarter turns that show a clearly better face than the picture as it lies, or 0."""
        as_it_lies = _evidence(self._faces(side, thresholds))
        if as_it_lies >= _SURELY_UPRIGHT:
            return 0
        copies = (self._copy(side).rotate(90 * turns, expand=True) for turns in (1, 2, 3))
        turned = [_evidence(_detect(copy, thresholds)) for copy in copies]
        return int(np.argmax([max(as_it_lies + 1, _ENOUGH_TO_TURN), *turned]))

    def _faces(self, side: int, thresholds: Sequence[float]) -> list[Face]:
        if (side, thresholds) not in self._found:
            faces = self._on_picture(_detect(self._copy(side), thresholds), side)
            self._found[side, thresholds] = [
                face
                for face in faces
                # Any busy picture has some small patch that is faintly like a face.
                if face.evidence > _FAINT or face.side > self._extent / 5
            ]
        return self._found[side, thresholds]

    def _copy(self, side: int) -> Image.Image:
        if side not in self._copies:
            self._copies[side] = _reduced(self.image, side / self._extent)
        return self._copies[side]

    def _on_picture(self, faces: list[Face], side: int) -> list[Face]:
        return [_rescaled(face, self._copy(side).size, self.image.size) for face in faces]


def _reduced(image: Image.Image, scale: float) -> Image.Image:
    width, height = (max(1, round(length * min(scale, 1))) for length in image.size)
    if scale < 1 / 6:  # Nine samples to a pixel are enough, and far fewer to read.
        image = image.resize((3 * width, 3 * height), Image.Resampling.NEAREST)
    return image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=1.0)


def _detect(image: Image.Image, thresholds: Sequence[float]) -> list[Face]:
    min_face = max(mtcnn.WINDOW, min(_MIN_FACE, min(image.size) / 4))
    return _as_faces(mtcnn.detect(image, min_face, thresholds))


def _close_up(image: Image.Image) -> list[Face]:
    """A face that fills the frame. Its mirror image must agree, which few other things manage."""
    if min(image.size) < _MIN_FACE:
        return []
    copy = _reduced(image, _CLOSE_UP_SIDE / min(image.size))
    (face,) = _as_faces(mtcnn.detect_close_up(copy))
    needed = 2 * _CLOSE_UP_CONFIDENCE - face.confidence
    if needed < 1 and mtcnn.detect_close_up(ImageOps.mirror(copy)).confidences[0] > needed:
        return [_rescaled(face, copy.size, image.size)]
    return []


def _as_faces(found: mtcnn.Detections) -> list[Face]:
    # The last bits vary with the number of threads, and would flip pixels of the crop.
    places = found.boxes.round(2), found.landmarks.round(2)
    columns = *places, found.confidences.tolist(), found.evidence.tolist()
    return [Face(*row) for row in zip(*columns, strict=True)]


def _rescaled(face: Face, old: tuple[int, int], new: tuple[int, int]) -> Face:
    zoom = np.divide(new, old)
    box = np.sort(face.box.reshape(2, 2) * zoom, 0).clip(0, new).ravel()
    return replace(face, box=box, landmarks=face.landmarks * zoom)


def _turned_back(face: Face, turns: int, size: tuple[int, int]) -> Face:
    points = np.vstack([face.box.reshape(2, 2), face.landmarks])
    for _ in range(turns):
        points, size = np.column_stack([size[1] - points[:, 1], points[:, 0]]), size[::-1]
    return replace(face, box=np.sort(points[:2], 0).ravel(), landmarks=points[2:])


def _best(faces: list[Face]) -> float:
    return max((face.confidence for face in faces), default=0.0)


def _evidence(faces: list[Face]) -> float:
    return max((face.evidence for face in faces), default=0.0)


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
