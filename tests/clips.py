"""Tiny videos, written on the spot."""

from fractions import Fraction

import av
import numpy as np
from PIL import Image


def write_clip(path, pictures, *, rate=10, codec="libx264", rotation=0, aspect=1, **options):
    """Encode pictures of one size. `options` go to the container, and `x264` to the encoder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    x264 = options.pop("x264", "keyint=20")
    with open(path, "wb") as file, av.open(file, "w", options=options) as container:
        settings = {"x264-params": x264, "preset": "veryfast"} if codec == "libx264" else {}
        stream = container.add_stream(codec, rate, settings)
        stream.codec_context.width, stream.codec_context.height = pictures[0].size
        stream.codec_context.sample_aspect_ratio = Fraction(aspect)
        if rotation:
            stream.set_display_rotation(rotation)
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode())
    return path


def numbered(count):
    """Frames that show their number as eight black or white bars."""
    bits = np.unpackbits(np.arange(count, dtype=np.uint8)[:, None], axis=1) * 255
    return [Image.fromarray(row[None]).resize((64, 32), 0).convert("RGB") for row in bits]


def number_of(picture):
    return int(np.packbits(np.asarray(picture)[16, 4::8, 0] > 127)[0])
