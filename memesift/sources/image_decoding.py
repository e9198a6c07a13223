"""Decode an image by its content, to the RGB pixels that a browser shows on a white page."""

import io
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from memesift._core.errors import InputError, ItemError
from memesift._core.records import digest
from memesift._core.regions import AS_STORED, ON_DARK
from memesift.sources.readers import archive_members

# Part of every image feature's identity. Raise it when the same bytes would give other pixels.
# Features of an earlier version stay in use, and their new values come from today's decoder.
DECODER_VERSION = 1

SUFFIXES = frozenset(
    {".apng", ".avif", ".avifs", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpe", ".jpeg", ".jpg", ".mpo"}
    | {".png", ".tif", ".tiff", ".webp"}
)
# People see these too, so they get an error, and are not passed over.
_UNSUPPORTED = frozenset(
    {".ico", ".jp2", ".jxl", ".psd", ".svg"} | {".3gp", ".avi", ".m4v", ".mkv", ".mov", ".mp4", ".ogv", ".webm"}
)
_ALL_SUFFIXES = SUFFIXES | _UNSUPPORTED
MAX_BYTES = 100_000_000
TOO_LARGE = f"larger than the limit of {MAX_BYTES // 10**6} MB"
MAX_PIXELS = 80_000_000
MAX_ASPECT = 200  # encoders scale the short side up, so a sliver would grow without bound
_NEARLY_OPAQUE = 240  # of 255
_MIN_TRANSPARENT_SHARE = 0.001  # of the pixels. Above it, an image looks different on a dark background
# For Pillow's raw modes of 2-bit and 4-bit grey, the factor by which it brings their levels to 8 bits.
_LEVEL_FACTORS = {"L;2": 85, "L;4": 17}
_JPEG_START = b"\xff\xd8"
_JPEG_END = b"\xff\xd9"
_JPEG_NOISE = b"".join(b"\x55" * 64 + bytes([0xFF, restart]) for restart in range(0xD0, 0xD8))


@cache
def _formats() -> tuple[str, ...]:
    """Return the only formats that are decoded, since Pillow would hand an EPS file named .jpg to Ghostscript."""
    import pillow_heif

    pillow_heif.register_heif_opener()
    return ("JPEG", "PNG", "GIF", "WEBP", "AVIF", "HEIF", "BMP", "TIFF")


def is_image(path: Path) -> bool:
    """Tell whether a file is meant to be an image, by its name or else by its first bytes."""
    return has_image_suffix(path.name) or (path.is_file() and has_image_header(path))


def has_image_suffix(name: str) -> bool:
    """Tell whether a name ends like an image's or a video's, also of a format that can't be decoded."""
    return PurePosixPath(name).suffix.lower() in _ALL_SUFFIXES


def has_image_header(file: Path | bytes) -> bool:
    """Tell whether a file, or the first bytes of one, begin like an image in a format that can be decoded."""
    try:
        with Image.open(file if isinstance(file, Path) else io.BytesIO(file), formats=_formats()):
            return True
    except Image.DecompressionBombError:
        return True
    except Exception:  # the decoders raise many kinds
        # A member is judged by its beginning, which is too little for some decoders.
        return isinstance(file, bytes) and (file[:3] == b"\xff\xd8\xff" or file[8:12] in (b"WEBP", b"avif", b"heic"))


def read(path: Path | str) -> bytes:
    """Return the bytes of an image, which may lie inside an archive or a Parquet file, or raise `ItemError`."""
    try:
        if not os.path.isfile(path):  # noqa: PTH113  # opening a pipe would block
            content = _read_inside(Path(path))
            if content is None:
                raise ItemError("not a file" if Path(path).exists() else "no such image")
            return content
        with io.FileIO(path) as file:
            if os.fstat(file.fileno()).st_size > MAX_BYTES:
                raise ItemError(TOO_LARGE)
            return file.readall()
    except OSError as error:
        raise ItemError(f"can't be read: {error.strerror}") from error


def _read_inside(path: Path) -> bytes | None:
    """Return the bytes that a path below a file stands for, or None if there are none.

    `shard.tar/1.jpg` is a member of that archive, and `train.parquet/1` the image in its first row.
    """
    holder = next((parent for parent in path.parents if parent.is_file()), None)
    if holder is None:
        return None
    name = PurePosixPath(path.relative_to(holder).as_posix())
    if archive_members.is_archive(holder):
        return archive_members.read_member(holder, name, MAX_BYTES + 1)
    from memesift.sources.readers.parquet import read_row

    with suppress(InputError, ValueError):
        return read_row(holder, int(str(name)))
    return None


def decode(content: bytes, min_side: int = 0, reserve: Callable[[int], object] | None = None) -> Image.Image:
    """Return an image's first frame, upright and in sRGB, or raise `ItemError`.

    With `min_side`, a JPEG may come smaller, which is quicker. `reserve` is told the number of pixels before they take
    any memory.
    """
    try:
        return _decode(content, min_side, reserve)
    except ItemError:
        lacks_end_marker = content.startswith(_JPEG_START) and not content.endswith(_JPEG_END)
        image = _decode_unended_jpeg(content, min_side) if lacks_end_marker else None
        if image is None:
            raise
        return image


def _decode_unended_jpeg(content: bytes, min_side: int) -> Image.Image | None:
    """Decode a JPEG that has lost its end marker. Return None if it has lost pixels too.

    It is whole if no pixel depends on what follows, so it is decoded with and without noise at its end.
    """
    start = content.removesuffix(b"\xff")
    try:
        image = _decode(start + _JPEG_END, min_side, None)
        with_noise = _decode(start + _JPEG_NOISE + _JPEG_END, min_side, None)
    except ItemError:
        return None
    return image if image.tobytes() == with_noise.tobytes() else None


def _decode(content: bytes, min_side: int, reserve: Callable[[int], object] | None) -> Image.Image:
    """Decode an image as `decode` does, but make no second try for a JPEG without its end marker."""
    with opened(content) as image:
        if min_side and image.format in ("JPEG", "MPO"):
            image.draft(None, (min_side, min_side))
        if reserve:
            reserve(image.width * image.height)
        return to_display_rgb(image)


def _is_plain_jpeg(image: Image.Image) -> bool:
    """Tell whether it is an RGB JPEG whose pixels are shown as they are stored.

    A profile changes the colours, EXIF and XMP can turn an image, and Adobe's marker changes what its channels mean.
    """
    unusual = ("icc_profile", "exif", "xmp", "adobe")
    return image.format == "JPEG" and image.mode == "RGB" and image.info.keys().isdisjoint(unusual)


def to_display_rgb(image: Image.Image) -> Image.Image:
    """Return the current frame as a browser shows it: upright, in sRGB and on white. This may change `image`."""
    raw_mode = str(image.tile[0].args) if image.format == "PNG" and image.tile else ""  # type: ignore[attr-defined]
    image.load()  # only a full decode notices truncation
    return image if _is_plain_jpeg(image) else _flatten(_upright(image), raw_mode)


@contextmanager
def opened(content: bytes) -> Iterator[Image.Image]:
    """Open an image's bytes within the limits on size. Any error inside the block becomes an `ItemError`."""
    if not content:
        raise ItemError("the file is empty")
    if len(content) > MAX_BYTES:
        raise ItemError(TOO_LARGE)
    try:
        with Image.open(io.BytesIO(content), formats=_formats()) as image:
            check_size(*image.size)
            yield image
    except ItemError:
        raise
    except UnidentifiedImageError as error:
        raise ItemError(f"not an image in a known format ({', '.join(_formats())})") from error
    except Image.DecompressionBombError as error:
        raise ItemError(f"larger than the limit of {MAX_PIXELS // 10**6} megapixels") from error
    except Exception as error:  # the decoders raise many kinds on damaged data
        raise ItemError(f"damaged image: {error}") from error


def check_size(width: int, height: int) -> None:
    """Raise `ItemError` if an image has too many pixels, or is too thin."""
    if width * height > MAX_PIXELS:
        raise ItemError(f"{width} x {height} is larger than the limit of {MAX_PIXELS // 10**6} megapixels")
    if max(width, height) > MAX_ASPECT * min(width, height):
        raise ItemError(f"{width} x {height} is thinner than the limit of {MAX_ASPECT} to 1")


def _upright(image: Image.Image) -> Image.Image:
    """Turn an image in place as its EXIF orientation says, and return it."""
    with suppress(Exception):  # browsers show an image whose EXIF block is broken
        ImageOps.exif_transpose(image, in_place=True)
    return image


def _flatten(image: Image.Image, raw_mode: str) -> Image.Image:
    """Return an image of any mode as 8-bit sRGB, with its transparent parts white.

    The result's `info` keeps what that loses: the image as it was stored, and as it looks on a dark background.
    `raw_mode` is Pillow's name for how a PNG file packs its pixels, and is empty for other formats.
    """
    stored = image
    alpha = _alpha(image, raw_mode)
    if image.mode.startswith("I") or image.mode == "F":
        image = _to_8_bits(image)
    image.info.pop("transparency", None)
    if image.mode == "CMYK":
        opaque_mode = "CMYK"
    elif image.mode in ("L", "LA"):
        opaque_mode = "L"
    else:
        opaque_mode = "RGB"
    colour = _to_srgb(image.convert(opaque_mode), stored.info)
    shown = colour
    if alpha is not None:
        shown = Image.composite(colour, Image.new("RGB", colour.size, "white"), alpha)
    shown.info[AS_STORED] = stored
    if alpha is not None and _shows_background(alpha):
        shown.info[ON_DARK] = Image.composite(colour, Image.new("RGB", colour.size), alpha)
    return shown


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Scale a grey image of integers or floats to 8 bits. Pillow's own conversion would clip it."""
    levels = np.asarray(image, dtype=np.float32)
    if image.mode != "F":
        white = 65535
    elif levels.max() <= 1:
        white = 1
    else:
        white = 255
    scaled = levels * (255 / white)
    return Image.fromarray(scaled.round().clip(0, 255).astype(np.uint8))


def _shows_background(alpha: Image.Image) -> bool:
    """Tell whether an alpha channel lets the background through in more than a few pixels."""
    transparent = sum(alpha.histogram()[:_NEARLY_OPAQUE])
    return transparent > _MIN_TRANSPARENT_SHARE * alpha.width * alpha.height


def _to_srgb(image: Image.Image, info: Mapping[Any, Any]) -> Image.Image:
    """Convert an opaque image to sRGB, by the colour profile or else the gamma that its file's `info` gives."""
    profile = info.get("icc_profile")
    gamma = info.get("gamma")
    if profile:
        with suppress(ImageCms.PyCMSError):  # browsers ignore a broken profile
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    elif gamma and "srgb" not in info and abs(gamma * 2.2 - 1) > 0.05:
        # A PNG's own gamma can hide one image inside another, from whoever ignores it.
        light = np.linspace(0, 1, 256) ** (1 / gamma)
        curve = np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
        levels = (255 * curve).round().astype(int).tolist()
        image = image.point(levels * len(image.getbands()))
    return image if image.mode == "RGB" else image.convert("RGB")


def _alpha(image: Image.Image, raw_mode: str) -> Image.Image | None:
    """Return an image's opacity as an 8-bit channel, or None if it has no transparency."""
    if not image.has_transparency_data:
        return None
    transparent_colour = image.info.get("transparency")
    if transparent_colour is None or image.mode not in ("L", "I", "I;16", "RGB"):
        return image.convert("RGBA").getchannel("A")
    # One colour stands for "transparent". Pillow rescales the pixels of some PNGs, but not that colour.
    transparent_colour = np.array(transparent_colour) * _LEVEL_FACTORS.get(raw_mode, 1)
    if raw_mode == "RGB;16B":
        transparent_colour //= 256
    opaque = (np.atleast_3d(np.asarray(image)) != transparent_colour).any(axis=2)
    return Image.fromarray(opaque.astype(np.uint8) * 255)


def decode_if_unchanged(file: Path | str, image_hash: str | None, min_side: int = 0) -> Image.Image | None:
    """Return a file's decoded image, or None if it can't be read or no longer has the hash `image_hash`."""
    try:
        content = read(Path(file))
        return decode(content, min_side) if image_hash in (None, digest(content)) else None
    except ItemError:
        return None
