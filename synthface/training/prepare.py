"""Find each picture's face once and store its surroundings, so that training only crops."""

import hashlib
import io
import math
import os
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial
from itertools import islice
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from tqdm import tqdm

from synthface.faces import Pose, find_faces
from synthface.images import ImageError, load_image, open_header
from synthface.mtcnn import Floats
from synthface.parallel import ordered_map
from synthface.training.manifest import DataError, Entry, read_entries
from synthface.training.store import FILE_NAME, Record, Store

_EXTENT = 3.1  # In eye distances: the widest crop, with room to jitter it.
_VAL_SHARE = 0.1
_PICTURES_PER_COMMIT = 64


@dataclass(frozen=True)
class Storage:
    """How much of each face is kept."""

    eye_distance: int = 96  # Larger faces are reduced to this; 83 fills a 224 px crop.
    quality: int | None = None  # JPEG quality, or None for lossless PNG.

    def encode(self, image: Image.Image) -> bytes:
        buffer = io.BytesIO()
        if self.quality is None:
            image.save(buffer, "PNG", compress_level=1, icc_profile=None)
        else:
            image.save(buffer, "JPEG", quality=self.quality, subsampling=0, optimize=True)
        return buffer.getvalue()


def prepare(
    entries: Iterable[Entry],
    out: Path,
    storage: Storage = Storage(),
    *,
    workers: int | None = None,
    skip_unreadable: bool = False,
) -> Store:
    """Store the largest face of each picture in `out`. Run it again to resume or to add more."""
    store = Store.create(out, asdict(storage))
    workers = workers or os.cpu_count() or 1
    pending = (entry for entry in entries if entry.name not in store)
    unreadable = 0

    def readable(outcomes: Iterable[Record | ImageError]) -> Iterator[Record]:
        nonlocal unreadable
        for outcome in tqdm(outcomes, "prepare", unit=" pictures", disable=None):
            if isinstance(outcome, ImageError):
                unreadable += 1
                tqdm.write(f"unreadable: {outcome}", file=sys.stderr)
            else:
                yield outcome

    with ProcessPoolExecutor(workers, get_context("spawn"), torch.set_num_threads, (1,)) as pool:
        records = readable(ordered_map(pool, partial(_examine, storage), pending, 4 * workers))
        while chunk := list(islice(records, _PICTURES_PER_COMMIT)):
            store.add(chunk)
    if unreadable and not skip_unreadable:
        raise DataError(
            f"{unreadable} files are missing or unreadable; the rest are prepared. "
            "Mend them and run again, or pass --skip-unreadable"
        )
    return store


def _examine(storage: Storage, entry: Entry) -> Record | ImageError:
    try:
        image = load_image(entry.path)
    except ImageError as error:
        return error
    original = entry.path.read_bytes()
    header = open_header(io.BytesIO(original))
    tables = getattr(header, "quantization", None)
    digest = hashlib.sha1(image.tobytes()).hexdigest()
    record = Record(
        entry.name,
        entry.synthetic,
        entry.generator,
        entry.source,
        entry.split or _split_by_hash(entry.group or digest),
        entry.group,
        digest,
        *image.size,
        header.format or "",
        float(np.mean(tables[min(tables)])) if tables else None,
    )
    faces = find_faces(image)
    if not faces:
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


def _split_by_hash(key: str) -> str:
    draw = int.from_bytes(hashlib.sha1(key.encode()).digest()[:4], "big") / 2**32
    return "val" if draw < _VAL_SHARE else "train"


def prepared(data: Path, folder: Path) -> Store:
    """Open `data` if it is prepared already; otherwise prepare it into `folder`."""
    return Store(data) if (data / FILE_NAME).is_file() else prepare(read_entries(data), folder)
