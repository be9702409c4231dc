"""Anything that holds a picture -> an upright 8-bit RGB Pillow image."""

import io
import os
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import IO, Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile

from synthface.extras import require

ImageInput = (
    str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]
    | Image.Image | NDArray[Any] | torch.Tensor
)  # fmt: skip

MAX_PIXELS = 400_000_000
MAX_SIDE = 100_000

# Only photo formats: some of Pillow's other readers start outside programs.
_PLUGINS = {
    "JPEG": "Jpeg", "PNG": "Png", "WEBP": "WebP", "GIF": "Gif", "TIFF": "Tiff", "BMP": "Bmp",
    "PPM": "Ppm", "JPEG2000": "Jpeg2K", "AVIF": "Avif",
}  # fmt: skip
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_HEADER_BYTES = 64
# Resampling leaves float pictures slightly outside their range.
_OVERSHOOT = 0.25
# Floats that stay below this are normalised ones, not a nearly black picture from 0 to 255.
_DARKEST_WHITE = 8
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT, 3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM, 5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270, 7: Image.Transpose.TRANSVERSE, 8: Image.Transpose.ROTATE_90,
}  # fmt: skip


class ImageError(ValueError):
    """The input cannot be read as a picture."""


def load_image(source: ImageInput) -> Image.Image:
    """Read `source` as upright RGB, with transparency shown over white. It shares no memory."""
    if isinstance(source, np.ndarray | torch.Tensor):
        return _to_rgb(_from_array(source))
    name = f"{os.fspath(source)}: " if isinstance(source, str | os.PathLike) else ""
    try:
        if isinstance(source, Image.Image):
            picture = _upright_rgb(source)
            return _untagged(picture.copy() if picture is source else picture)
        if isinstance(source, str | os.PathLike):
            with open(source, "rb") as file:
                return _decode(file)
        if isinstance(source, bytes | bytearray | memoryview):
            return _decode(io.BytesIO(source))
        if hasattr(source, "read") and not isinstance(source, io.TextIOBase):
            return _decode(source)
    except (ImageError, ModuleNotFoundError) as error:
        raise ImageError(f"{name}{error}") from None
    except Exception as error:  # Decoders raise nearly every type on damaged data.
        raise ImageError(f"{name}{_cause(error, source)}") from error
    raise ImageError(
        "expected a path, bytes, a binary file, a PIL image, an array or a tensor, "
        f"got {type(source).__name__}"
    )


def is_one_picture(source: object) -> bool:
    """Whether `source` is a single input, though Python may be able to iterate over it."""
    if isinstance(source, np.ndarray | torch.Tensor):
        return source.ndim == 2 or (
            source.ndim == 3 and min(source.shape[::2]) <= 4 < source.shape[1]
        )
    files = str, os.PathLike, bytes, bytearray, memoryview, io.BufferedIOBase
    return isinstance(source, (*files, Image.Image))


def holds_picture(path: str | os.PathLike[str]) -> bool:
    """Whether a file starts like a picture, whatever its name."""
    with suppress(Exception), open(path, "rb") as file:
        open_header(file)
        return True
    return False


def _cause(error: Exception, source: object) -> str:
    if isinstance(error, MemoryError):
        return "not enough memory for this picture"
    if isinstance(error, Image.DecompressionBombError):
        return f"over Pillow's own pixel limit for this format ({error})"
    if isinstance(error, FileNotFoundError) and str(source).startswith(("http:", "https:")):
        return "synthface downloads nothing: save the picture first"
    if getattr(source, "closed", False):
        return "the file is closed"
    if isinstance(source, Image.Image) and getattr(source, "fp", True) is None:
        return "the image's file was closed before its pixels were read"
    return getattr(error, "strerror", None) or f"damaged or cut-off picture ({error})"


def _decode(file: IO[bytes]) -> Image.Image:
    if hasattr(file, "seekable") and file.seekable():
        file.seek(0)
    else:
        file = io.BytesIO(file.read())
    return _untagged(_upright_rgb(open_header(file)))


def _upright_rgb(image: Image.Image) -> Image.Image:
    _check_size(*image.size)
    image.load()  # Some readers apply the orientation here, and drop the tag.
    turn = None
    with suppress(Exception):  # Viewers show a picture whose metadata is damaged.
        turn = _TO_UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return _to_rgb(image) if turn is None else _to_rgb(image).transpose(turn)


def _untagged(image: Image.Image) -> Image.Image:
    """The pixels alone: with no metadata to turn them a second time, and no reader behind them."""
    plain = image._new(image.im)  # `copy` would double the memory that a large photo needs.
    plain.info = {}
    return plain


def open_header(file: IO[bytes]) -> ImageFile.ImageFile:
    """Like `Image.open`, whose pixel limit is process-wide and refuses 200 MP phone photos."""
    header = file.read(_HEADER_BYTES)
    file.seek(0)
    return _find_reader(header)(file, "")


def _find_reader(header: bytes) -> Callable[[IO[bytes], str], ImageFile.ImageFile]:
    if header[4:8] == b"ftyp" and header[8:12] in _HEIC_BRANDS and b"avif" not in header:
        return require("pillow_heif", "heic", "reading HEIC").HeifImageFile  # type: ignore[no-any-return]
    for format_name, plugin in _PLUGINS.items():
        import_module(f"PIL.{plugin}ImagePlugin")
        reader, accepts = Image.OPEN[format_name]
        if accepts and accepts(header[:16]) is True:
            return reader
    if not header:
        raise ImageError("the file is empty")
    if header.startswith(b"%PDF"):
        raise ImageError("this is a PDF document, not a picture")
    if header[4:8] == b"ftyp" or header.startswith(b"\x1aE\xdf\xa3"):
        raise ImageError("this looks like a video, not a picture")
    if header.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        raise ImageError("this is an HTML or XML page, not a picture")
    raise ImageError(f"not a picture in a known format ({', '.join(_PLUGINS)}, HEIC)")


def _check_size(width: int, height: int) -> None:
    if width * height == 0:
        raise ImageError(f"the picture is empty ({width}x{height} pixels)")
    if width * height > MAX_PIXELS:
        raise ImageError(
            f"{width}x{height} pixels is over the limit of {MAX_PIXELS // 10**6} megapixels"
        )
    if max(width, height) > MAX_SIDE:
        raise ImageError(f"{width}x{height} pixels is over the limit of {MAX_SIDE:,} a side")


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _from_array(np.asarray(image))
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        from PIL import ImageCms

        with suppress(ImageCms.PyCMSError):  # A damaged profile counts as none.
            profiles = io.BytesIO(profile), ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, *profiles, outputMode="RGB") or image
    elif image.has_transparency_data:
        rgba = (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(rgba, mask=rgba)
    return image if image.mode == "RGB" else image.convert("RGB")


def _from_array(source: NDArray[Any] | torch.Tensor) -> Image.Image:
    shape = tuple(source.shape)
    if len(shape) == 4 and shape[0] == 1:
        source = source[0]
    if source.ndim == 2:
        source = source[..., None]
    if source.ndim != 3 or min(source.shape[0], source.shape[2]) > 4:
        raise ImageError(
            f"expected one picture shaped (H, W), (H, W, C) or (C, H, W) with up to 4 channels, "
            f"got {shape}; predict_many takes batches"
        )
    is_tensor = isinstance(source, torch.Tensor)
    # Where both ends are short enough to be channels, three wins, and then the library's custom.
    first, last = ((length == 3, length <= 4) for length in source.shape[::2])
    channels_first = is_tensor if first == last else first > last
    _check_size(*(source.shape[:0:-1] if channels_first else source.shape[1::-1]))
    if 0 in shape:
        raise ImageError(f"the array is empty: shape {shape}")
    if isinstance(source, torch.Tensor):
        source = source.detach().cpu()
        source = (source.float() if source.is_floating_point() else source).numpy()
    pixels = _to_uint8(np.moveaxis(source, 0, 2) if channels_first else source)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _to_uint8(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind not in "buif":
        raise ImageError(f"pixels must be numbers, got dtype {pixels.dtype}")
    low, high = float(pixels.min()), float(pixels.max())
    if not np.isfinite([low, high]).all():
        raise ImageError("the pixels contain NaN or infinity")
    is_float = pixels.dtype.kind in "bf"
    if is_float and low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT:
        white = 1
    elif (
        is_float and low >= -_OVERSHOOT * high and _DARKEST_WHITE <= high / (1 + _OVERSHOOT) <= 255
    ):
        white = 255
    elif not is_float and low >= 0 and high <= 65535:
        white = 255 if high <= 255 else 65535
    else:
        raise ImageError(
            f"pixels range from {low:g} to {high:g}; expected 0 to 1, 0 to 255 or 16-bit integers "
            "(undo any normalisation first)"
        )
    scaled: NDArray[np.float32] = pixels.astype(np.float32) * (255 / white)
    return scaled.round().clip(0, 255).astype(np.uint8)
