"""Judge a video by a sample of its frames. Importing this module loads neither torch nor PyAV."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import TYPE_CHECKING

from synthface.results import Result, Verdict

if TYPE_CHECKING:
    from PIL.Image import Image

    from synthface.detector import Detector

_SUFFIXES = (
    ".3gp", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts",
    ".ogv", ".ts", ".webm", ".wmv",
)  # fmt: skip
_FEWEST_FRAMES = 10
_FEWEST_FRAMES_TO_ACCUSE = 3
_SUSPECT_SHARE = 0.1


@dataclass(frozen=True)
class FrameResult:
    """One frame. Its coordinates are pixels of the frame as a player shows it."""

    time: float  # Seconds from the first frame.
    result: Result


@dataclass(frozen=True)
class VideoResult:
    """One video, with the frames that were looked at, in order."""

    verdict: Verdict
    p_synthetic: float | None
    frames: tuple[FrameResult, ...]
    duration: float  # Seconds.


def is_video(path: str | os.PathLike[str]) -> bool:
    """Whether a file's name says that it is a video."""
    return PurePath(path).suffix.lower() in _SUFFIXES


def predict_video(
    detectors: Sequence["Detector"],
    path: str | os.PathLike[str],
    *,
    fps: float | None = None,
    max_frames: int | None = 300,
) -> list[VideoResult]:
    """Each detector's result for one video, decoding it and finding its faces only once.

    It looks at `fps` frames a second: by default one, but ten frames of a shorter video. If those
    are too many, it spreads `max_frames` over the whole video.

    Raises `VideoError`, an `ImageError`, if the file cannot be read.
    """
    from synthface.detector import predict_together
    from synthface.video_frames import Video

    if fps is not None and not 0 < fps <= 1000:
        raise ValueError(f"fps must be above 0 and at most 1000, got {fps}")
    if max_frames is not None and max_frames < 1:
        raise ValueError(f"max_frames must be at least 1, got {max_frames}")
    video = Video.open(path)
    wanted = max(video.duration, _FEWEST_FRAMES) if fps is None else video.duration * fps
    count = max(1, round(min(wanted, max_frames or math.inf)))
    times = (video.duration * index / count for index in range(count))
    shown: list[float] = []

    def pictures() -> Iterator["Image"]:
        for time, picture in video.frames(times):
            shown.append(time)
            yield picture

    results = list(predict_together(detectors, pictures()))
    return [
        pool_frames(list(map(FrameResult, shown, own)), video.duration)
        for own in zip(*results, strict=True)
    ]


def pool_frames(frames: Sequence[FrameResult], duration: float) -> VideoResult:
    """A video takes the score and verdict of its median frame.

    Any rule that looks for the worst frames would accuse every real video that is long enough.
    """
    with_faces = [frame.result for frame in frames if frame.result.faces]
    if not with_faces:
        return VideoResult("no_face", None, tuple(frames), duration)
    judged = [
        result for result in with_faces if not all(face.too_degraded for face in result.faces)
    ]
    ranked = sorted(judged or with_faces, key=lambda result: result.p_synthetic or 0.0)
    median = ranked[(len(ranked) - 1) // 2]
    accused = sum(result.verdict == "synthetic" for result in judged)
    # A face that was only glimpsed may be none, and a suspect minority may be a forged scene.
    glimpsed = median.verdict == "synthetic" and accused < min(
        _FEWEST_FRAMES_TO_ACCUSE, len(frames)
    )
    partly_suspect = median.verdict == "real" and accused > _SUSPECT_SHARE * len(judged)
    verdict = "uncertain" if glimpsed or partly_suspect else median.verdict
    return VideoResult(verdict, median.p_synthetic, tuple(frames), duration)
