"""Paper 2's test set: each test face with a mask drawn on, and then searched for again."""

import math
import zlib
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from synthface.faces import Pose, find_faces
from synthface.images import load_image
from synthface.masks import wear_mask
from synthface.training.data import select
from synthface.training.examine import Storage
from synthface.training.manifest import DataError
from synthface.training.store import FILE_NAME, Record, Store
from synthface.training.workers import in_processes

_FACES_PER_TASK = 32


def mask_test_faces(bare: Store, out: Path) -> None:
    """Write the test faces of `bare`, masked, under the same names. Run it again to resume."""
    rows = select(bare, "split = 'test'").rows
    storage = Storage(bare.settings["eye_distance"], bare.settings["quality"])
    masked = Store.create(out, bare.settings | {"masks_on": bare.fingerprint(rows)})
    names = bare.columns("name", rows)
    pending = [int(row) for row, (name,) in zip(rows, names, strict=True) if name not in masked]
    tasks = [pending[at : at + _FACES_PER_TASK] for at in range(0, len(pending), _FACES_PER_TASK)]
    for records in in_processes(partial(_masked, bare.path.parent, storage), tasks, "mask"):
        masked.add(records)


def open_masked(bare: Store, folder: Path) -> Store:
    """What `mask_test_faces` wrote, if it is complete and belongs to `bare`."""
    rows = select(bare, "split = 'test'").rows
    if (folder / FILE_NAME).is_file():
        masked = Store(folder)
        if masked.settings.get("masks_on") != bare.fingerprint(rows):
            raise DataError(f"{folder} does not hold these test faces: use a new folder")
        if masked.query("SELECT count(*) FROM pictures").fetchone() == (len(rows),):
            return masked
    raise DataError(f"{folder} does not hold all masked test faces yet: run the mask step first")


def _masked(folder: Path, storage: Storage, rows: Iterable[int]) -> list[Record]:
    bare = Store(folder)  # A connection serves only the thread that opened it.
    return [_masked_record(bare.record(row), storage) for row in rows]


def _masked_record(record: Record, storage: Storage) -> Record:
    assert record.pixels is not None and record.landmarks is not None
    # A fake and its source wear the same mask, so the mask cannot give the label away.
    seed = zlib.crc32((record.group_name or record.digest).encode())
    pixels = storage.encode(wear_mask(record.pixels, record.landmarks, seed=seed))
    # The bare face's landmarks only tell whether a face that is found is this one.
    pose = Pose.of(record.landmarks)
    for face in find_faces(load_image(pixels)):
        if math.dist(Pose.of(face.landmarks).eyes, pose.eyes) < pose.unit:
            return record._replace(landmarks=face.landmarks, pixels=pixels)
    return record._replace(landmarks=None, pixels=None)
