"""Store the faces of labelled videos, taking frames as CLRNet does: 16 runs of 5 in a row."""

import hashlib
import sys
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

from PIL import Image

from synthface.faces import find_faces
from synthface.training.examine import Storage, surroundings
from synthface.training.manifest import DataError, Entry
from synthface.training.store import Record, Store
from synthface.training.workers import in_processes
from synthface.video_frames import Video, VideoError

RUNS = 16
FRAMES_PER_RUN = 5


def prepare_videos(
    videos: Sequence[Entry], out: Path, *, runs: int = RUNS, skip_unreadable: bool = False
) -> None:
    """Store the largest face of each frame as VIDEO/NUMBER. Run it again to resume."""
    if runs < 1:
        raise ValueError(f"runs must be at least 1, got {runs}")
    storage = Storage()
    store = Store.create(out, asdict(storage) | {"runs": runs})
    done = {name.rpartition("/")[0] for (name,) in store.query("SELECT name FROM pictures")}
    if unwanted := done - {video.name for video in videos}:
        raise DataError(f"{out} holds other videos, such as {min(unwanted)}: use a new folder")
    pending = [video for video in videos if video.name not in done]
    unreadable = 0
    for outcome in in_processes(partial(_records, storage, runs), pending, "videos"):
        if isinstance(outcome, VideoError):
            unreadable += 1
            print(f"unreadable: {outcome}", file=sys.stderr)
        else:
            store.add(outcome)
    if unreadable and not skip_unreadable:
        raise DataError(
            f"{unreadable} videos are missing or unreadable; the rest are prepared. "
            "Mend them and run again, or pass --skip-unreadable"
        )


def _records(storage: Storage, runs: int, entry: Entry) -> list[Record] | VideoError:
    try:
        video = Video.open(entry.path)
        starts = (video.duration * run / runs for run in range(runs))
        return [
            _record(entry, number, picture, storage)
            for number, (_, picture) in enumerate(video.frames(starts, FRAMES_PER_RUN))
        ]
    except VideoError as error:
        return error


def _record(entry: Entry, number: int, picture: Image.Image, storage: Storage) -> Record:
    record = Record(
        f"{entry.name}/{number:04d}", entry.synthetic, entry.generator, entry.source, entry.split,
        entry.group, hashlib.sha1(picture.tobytes()).hexdigest(), *picture.size, "video", None,
    )  # fmt: skip
    faces = find_faces(picture)
    if not faces:
        return record
    region, landmarks = surroundings(picture, faces[0].landmarks, storage.eye_distance)
    return record._replace(landmarks=landmarks, pixels=storage.encode(region))
