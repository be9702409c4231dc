"""A video file -> upright RGB frames at chosen times, in bounded memory."""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from PIL import Image

from synthface.extras import require
from synthface.images import ImageError

VideoPath = str | os.PathLike[str]

# Only formats that hold their own frames: a playlist would make FFmpeg open other files and URLs.
_CONTAINERS = "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg"
_MOST_WAITING_PACKETS = 600
_TIME_SLACK = 1e-3  # Seconds. Containers round their time stamps.


class VideoError(ImageError):
    """The file cannot be read as a video."""


@dataclass(frozen=True)
class Video:
    """A file whose packets are all there. Times are seconds from its first frame."""

    path: VideoPath
    start: float
    duration: float

    @classmethod
    def open(cls, path: VideoPath) -> "Video":
        """Measure a video without decoding it. Headers may lack the length, or outlive the data."""
        first, last, end_of_file = math.inf, -math.inf, 0.0
        with _opened(path) as (container, stream):
            for packet in container.demux():
                if (time := _time_of(packet)) is None:
                    continue
                end = time + float((packet.duration or 0) * packet.time_base)
                end_of_file = max(end_of_file, end)
                if packet.stream.index == stream.index and not packet.is_discard:
                    if packet.is_corrupt:
                        raise VideoError(f"damaged or cut-off video (at {time:.1f} s)")
                    first, last = min(first, time), max(last, end)
            if first > last:
                raise VideoError("the video has no frames")
            declared = (container.duration or 0) / 1e6
            if end_of_file < 0.95 * declared - 0.25:
                raise VideoError(
                    f"damaged or cut-off video (it ends after {end_of_file:.1f} "
                    f"of {declared:.1f} s)"
                )
        return cls(path, first, last - first)

    def frames(self, times: Iterable[float], run: int = 1) -> Iterator[tuple[float, Image.Image]]:
        """Yield `run` consecutive frames from each of the rising `times` on, and none twice."""
        with _opened(self.path) as (container, stream):
            stream.codec_context.thread_type = "AUTO"
            targets = (self.start + time - _TIME_SLACK for time in times)
            frame = None
            for frame in _decode_at(container, stream, targets, run):
                time = round(max(0.0, frame.time - self.start), 3)
                yield time, _upright(frame, float(stream.sample_aspect_ratio or 1))
            if frame is None:
                raise VideoError("damaged video (no frame can be decoded)")


@contextmanager
def _opened(path: VideoPath) -> Iterator[tuple[Any, Any]]:
    """The container and its video stream. Any failure inside becomes a `VideoError`."""
    av = require("av", "video", "reading video")
    options = {"format_whitelist": _CONTAINERS}
    try:
        # Python opens the file, since FFmpeg would take a name with a colon for a URL.
        with open(path, "rb") as file:
            if not file.peek(1):
                raise VideoError("the file is empty")
            try:
                container = av.open(file, container_options=options)
            except av.FFmpegError as error:
                raise VideoError("not a video in a known format, or damaged or cut off") from error
            with container:
                stream = container.streams.best("video")
                if stream is None or stream.codec_context is None:
                    raise VideoError("the file has no video track that can be decoded")
                yield container, stream
    except VideoError as error:
        raise VideoError(f"{os.fspath(path)}: {error}") from error.__cause__
    except av.FFmpegError as error:
        raise VideoError(f"{os.fspath(path)}: damaged video ({error.strerror})") from error
    except OSError as error:
        raise VideoError(f"{os.fspath(path)}: {error.strerror}") from error


def _time_of(packet: Any) -> float | None:
    stamp = packet.dts if packet.pts is None else packet.pts
    return None if stamp is None else float(stamp * packet.time_base)


def _decode_at(container: Any, stream: Any, targets: Iterator[float], run: int) -> Iterator[Any]:
    """Packets wait undecoded until a frame is due, and a keyframe before then makes them needless.

    Unlike seeking, this never decodes a frame twice, however rare the keyframes are.
    """
    target, owed = next(targets, math.inf), 0
    waiting: list[tuple[Any, bool]] = []
    begun = False
    for packet in container.demux(stream):
        time = _time_of(packet)
        begun = begun or packet.is_keyframe
        if not begun:  # A recording may start between keyframes.
            continue
        early = time is not None and time < target and not owed
        if early and packet.is_keyframe and waiting:
            waiting.clear()
            stream.codec_context.flush_buffers()
        waiting.append((packet, early))
        if early and len(waiting) < _MOST_WAITING_PACKETS:
            continue
        for frame in _decoded(stream, waiting):
            if frame.time is None:
                continue
            while frame.time >= target:
                target, owed = next(targets, math.inf), run
            if owed:
                owed -= 1
                yield frame
            if target == math.inf and not owed:
                return
        waiting.clear()


def _decoded(stream: Any, packets: Iterable[tuple[Any, bool]]) -> Iterator[Any]:
    for packet, early in packets:
        # A frame that is not due matters only if others are built on it.
        stream.codec_context.skip_frame = "NONREF" if early else "DEFAULT"
        yield from packet.decode()


def _upright(frame: Any, pixel_aspect: float) -> Image.Image:
    width = max(1, round(frame.width * pixel_aspect))
    picture: Image.Image = frame.to_image(width=width, height=frame.height)
    return picture.rotate(frame.rotation, expand=True) if frame.rotation else picture
