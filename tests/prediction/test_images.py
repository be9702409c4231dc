import io
import os
import struct
import sys
import threading
import zlib

import helpers
import numpy as np
import pillow_heif
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps

from synthface.images import ImageError, load_image

CLEAN = helpers.portrait(96).crop((0, 0, 80, 96))
PIXELS = np.asarray(CLEAN)
GREY = CLEAN.convert("L")


def distance(image, expected=CLEAN):
    assert (image.mode, image.size) == ("RGB", expected.size)
    return np.abs(np.asarray(image, float) - np.asarray(expected.convert("RGB"))).mean()


def png_header(width, height):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    size = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + size) + chunk(b"IDAT" + zlib.compress(b"\0"))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_exactly_once(format, orientation):
    stored = CLEAN.copy()
    stored.getexif()[0x0112] = {6: 8, 8: 6}.get(orientation, orientation)
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = {} if format == "TIFF" else {"quality": 95}
    data = helpers.encoded(ImageOps.exif_transpose(stored), format, exif=exif, **options)
    assert distance(load_image(data)) < 4
    assert distance(load_image(Image.open(io.BytesIO(data)))) < 4
    assert distance(load_image(load_image(data))) < 4


@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [
        ("L", "JPEG", {}), ("LA", "PNG", {}), ("P", "PNG", {}), ("P", "GIF", {}), ("1", "PNG", {}),
        ("RGBA", "PNG", {}), ("RGBA", "WEBP", {"lossless": True}), ("CMYK", "JPEG", {}),
        ("CMYK", "TIFF", {}), ("CMYK", "JPEG", {"icc_profile": b"damaged"}), ("RGB", "BMP", {}),
        ("RGB", "JPEG", {"progressive": True}), ("RGB", "JPEG2000", {}), ("RGB", "PPM", {}),
        ("RGB", "MPO", {"save_all": True, "append_images": [CLEAN.rotate(180)]}),
        ("RGB", "JPEG", {"exif": b"Exif\0\0no TIFF header"}),
        ("RGB", "PNG", {"exif": b"Exif\0\0no TIFF header"}),
    ],
)  # fmt: skip
def test_modes_and_formats(mode, format, options):
    stored = CLEAN.convert(mode)
    assert distance(load_image(helpers.encoded(stored, format, **options)), stored) < 6


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "GIF", "BMP"])
def test_no_reader_stays_behind_the_pixels(format):
    image = load_image(helpers.encoded(CLEAN, format))
    assert type(image) is Image.Image
    assert not image.info


def test_lab_is_converted_not_reinterpreted():
    profiles = map(ImageCms.createProfile, ("sRGB", "LAB"))
    lab = ImageCms.profileToProfile(CLEAN, *profiles, outputMode="LAB")
    assert distance(load_image(helpers.encoded(lab, "TIFF"))) < 3


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_scaled(format):
    deep = Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257)
    assert distance(load_image(helpers.encoded(deep, format)), GREY) == 0


def test_transparency_hides_what_is_under_it():
    hidden = CLEAN.convert("RGBA")
    hidden.putalpha(0)
    assert np.asarray(load_image(hidden)).min() == 255


def test_heic_needs_its_extra_and_is_turned_once(monkeypatch):
    stored = CLEAN.rotate(90, expand=True)
    exif = Image.Exif()
    exif[0x0112] = 6
    file = io.BytesIO()
    pillow_heif.from_pillow(stored).save(file, quality=90, exif=exif.tobytes())
    assert distance(load_image(file)) < 4
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ImageError, match=r"pip install .*heic"):
        load_image(file)


@pytest.mark.parametrize("as_tensor", [False, True])
@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)])
@pytest.mark.parametrize(
    "pixels",
    [PIXELS, PIXELS / 255, PIXELS.astype("f"), PIXELS.astype(int), PIXELS.astype("H") * 257],
)
def test_arrays_in_any_layout_and_range(pixels, axes, as_tensor):
    array = pixels.transpose(axes)
    source = torch.from_numpy(array.copy()) if as_tensor else array
    assert distance(load_image(source)) == distance(load_image(source[None])) == 0


def test_files_in_any_state(tmp_path):
    just_written = io.BytesIO()
    CLEAN.save(just_written, "PNG")
    assert distance(load_image(just_written)) == 0
    assert not just_written.closed
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[just_written.getvalue()]).start()
    assert distance(load_image(pipe)) == 0


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"", "empty"),
        (b"\n<!DOCTYPE html><html>", "HTML"),
        (b"%PDF-1.7", "PDF"),
        (b"\0\0\0\x18ftypisom", "video"),
        (b"%!PS-Adobe-3.0 EPSF-3.0", "known format"),
        (helpers.encoded(CLEAN, "JPEG")[:1500], "cut-off"),
        (helpers.encoded(CLEAN)[:3000], "cut-off"),
        (png_header(30_000, 30_000), "400 megapixels"),
        (png_header(1, 300_000_000), "a side"),
        ("missing.jpg", "missing.jpg: No such file"),
        ("https://example.invalid/a.jpg", "downloads nothing"),
        (None, "got NoneType"),
        (io.StringIO("text"), "binary file"),
        (np.zeros((0, 9, 3)), "empty"),
        (np.zeros((2, 3, 9, 9)), "predict_many"),
        (np.full((9, 9, 3), np.nan), "NaN"),
        (PIXELS / 127.5 - 1, "normalisation"),
        (PIXELS / 100, "normalisation"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_name_the_cause(source, cause):
    with pytest.raises(ImageError, match=cause):
        load_image(source)


def test_a_200_megapixel_header_passes_the_limit():
    with pytest.raises(ImageError, match="cut-off"):
        load_image(png_header(16_320, 12_240))


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=120, derandomize=True, deadline=None)
@given(
    st.sampled_from(["JPEG", "PNG", "WEBP", "GIF", "TIFF"]), st.floats(0, 1), st.binary(max_size=3)
)
def test_damage_gives_a_picture_or_an_image_error(format, place, junk):
    data = helpers.encoded(CLEAN.resize((12, 12)), format)
    at = int(place * len(data))
    try:
        assert load_image(data[:at] + junk + data[at + 2 :]).mode == "RGB"
    except ImageError as error:
        assert str(error)
