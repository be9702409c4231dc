"""One picture file -> what the store keeps of it."""

import hashlib
import io
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from synthface.faces import Pose, find_faces
from synthface.images import load_image, open_header
from synthface.mtcnn import Floats
from synthface.training.store import Record

_EXTENT = 3.1  # In eye distances: the widest crop, with room to jitter it.


@dataclass(frozen=True)
class Storage:
    """How much of each face is kept."""

    eye_distance: int = 96  # Larger faces are reduced to this; 83 fills a 224 px crop.
    quality: int | None = None  # JPEG quality, or None for lossless PNG.

    def __post_init__(self) -> None:
        if self.eye_distance < 1:
            raise ValueError(f"the eye distance must be positive, got {self.eye_distance}")
        if self.quality is not None and not 1 <= self.quality <= 100:
            raise ValueError(f"the JPEG quality must be from 1 to 100, got {self.quality}")

    def encode(self, image: Image.Image) -> bytes:
        buffer = io.BytesIO()
        if self.quality is None:
            image.save(buffer, "PNG", compress_level=1, icc_profile=None)
        else:
            image.save(buffer, "JPEG", quality=self.quality, subsampling=0, optimize=True)
        return buffer.getvalue()


def examine(path: Path, storage: Storage, known_digest: str | None = None) -> Record:
    """A record without labels. Pixels with the known digest are not searched again."""
    image = load_image(path)
    original = path.read_bytes()
    header = open_header(io.BytesIO(original))
    tables = getattr(header, "quantization", None)
    jpeg_step = float(np.mean(tables[min(tables)])) if tables else None
    digest = hashlib.sha1(image.tobytes()).hexdigest()
    record = Record("", False, "", "", "", "", digest, *image.size, header.format or "", jpeg_step)
    if digest == known_digest or not (faces := find_faces(image)):
        return record
    region, landmarks = surroundings(image, faces[0].landmarks, storage.eye_distance)
    pixels = storage.encode(region)
    if len(original) <= len(pixels) and image.width * image.height <= 3 * math.prod(region.size):
        landmarks, pixels = faces[0].landmarks, original  # Smaller, and lossless.
    return record._replace(landmarks=landmarks, pixels=pixels)


def surroundings(
    image: Image.Image, landmarks: Floats, eye_distance: float
) -> tuple[Image.Image, Floats]:
    """The part of a picture that any crop of this face can need, unrotated and never enlarged."""
    pose = Pose.of(landmarks)
    reach = _EXTENT * pose.unit * (abs(math.cos(pose.angle)) + abs(math.sin(pose.angle))) / 2
    sides = np.minimum(math.ceil(2 * reach), image.size)
    corner = (pose.point(0, 0.25) - sides / 2).round().clip(0, image.size - sides)
    size = (sides * min(1, eye_distance / pose.unit)).round().clip(1).astype(int)
    region = image.resize(tuple(size), Image.Resampling.LANCZOS, (*corner, *(corner + sides)))
    return region, (landmarks - corner) * size / sides
