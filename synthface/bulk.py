"""From what a user names to one record a file."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, tee
from typing import IO

from synthface.detector import Detector, predict_together
from synthface.folders import walk
from synthface.images import ImageError, holds_picture
from synthface.records import Record, make_record
from synthface.results import Result
from synthface.video import VideoResult, is_video, predict_video

_LONGEST_LINE = 32_768


def listed(file: IO[bytes]) -> Iterator[str]:
    """The paths in a list, one a line."""
    while line := file.readline(_LONGEST_LINE):
        if b"\0" in line or line.startswith(b"\x89PNG"):
            raise ValueError(
                "a list must be UTF-8 text with one path a line; "
                "to pipe in a picture, name /dev/stdin"
            )
        if path := os.fsdecode(line.removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n")):
            yield path


def files_in(inputs: Iterable[str], without: Iterable[os.PathLike[str]] = ()) -> Iterator[str]:
    """Files as they are named, and for a folder the files below it, apart from `without`."""
    unwanted = set(map(os.path.abspath, without))
    for name in inputs:
        if os.path.isdir(name):
            found = map(str, walk(name, yield_unlistable=True))
            yield from (path for path in found if os.path.abspath(path) not in unwanted)
        else:
            yield name


def holds_video(path: str) -> bool:
    return is_video(path) and not holds_picture(path)


def screen(
    models: Sequence[str], detectors: Sequence[Detector], paths: Iterable[str]
) -> Iterator[Record]:
    """Judge pictures and videos lazily and in order. A bad file gets an "error" record."""
    for are_videos, group in groupby(paths, holds_video):
        names, files = tee(group)
        results: Iterator[Sequence[Result | VideoResult]] = (
            (_judge_video(detectors, file) for file in files)
            if are_videos
            else predict_together(detectors, files)
        )
        for each, path in zip(results, names, strict=True):
            yield make_record(path, models, each)


def _judge_video(detectors: Sequence[Detector], path: str) -> Sequence[Result | VideoResult]:
    try:
        return predict_video(detectors, path)
    except (ImageError, ModuleNotFoundError) as error:
        return [Result("error", error=str(error))] * len(detectors)
