"""The frames of an animation that are worth scoring beside its first."""

import io
import math

import numpy as np
from PIL import Image, ImageOps, ImageSequence

from memesift.errors import ItemError
from memesift.sources import image_decoding

MAX_JUDGED = 8  # with the first
MAX_FRAMES = 5000
MAX_PIXELS = 2_000_000_000  # of all frames together
_ANIMATED = ("GIF", "PNG", "WEBP", "AVIF")  # browsers show only the first image of other formats
_THUMBNAIL_SIZE = (80, 80)
MIN_CHANGE = 16  # in any one cell, of 255: dithering stays below it, and a changed word does not


def is_animated(content: bytes) -> bool:
    """Also if that can't be told, so that `other_frames` gives the cause."""
    if content.startswith(b"\xff\xd8"):
        return False
    try:
        with image_decoding.opened(content) as image:
            return _has_frames(image)
    except ItemError:
        return True


def _has_frames(image: Image.Image) -> bool:
    return image.format in _ANIMATED and bool(getattr(image, "is_animated", False))


def other_frames(content: bytes) -> list[tuple[int, bytes]]:
    """Each one's number from 0, and its pixels as a PNG file. Empty for a still image.

    Each next frame is the one most unlike those chosen so far, so that a single flashed frame is among them.
    """
    if content.startswith(b"\xff\xd8"):
        return []
    with image_decoding.opened(content) as image:
        if not _has_frames(image):
            return []
        max_frames, thumbnails = min(MAX_FRAMES, MAX_PIXELS // (image.width * image.height)), list[np.ndarray]()
        for frame in ImageSequence.Iterator(image):
            image_decoding.check_size(*frame.size)  # a GIF may grow
            if len(thumbnails) == max_frames:
                raise ItemError(f"has more frames than the limit of {max_frames} for its size")
            thumbnail = image_decoding.to_display_rgb(frame.copy()).resize(_THUMBNAIL_SIZE, Image.Resampling.BOX)
            thumbnails.append(np.asarray(thumbnail, dtype=np.uint8).ravel())
    with image_decoding.opened(content) as image:
        return [(number, _still(image, number)) for number in _most_different(thumbnails)]


def _most_different(thumbnails: list[np.ndarray]) -> list[int]:
    def distance(one: np.ndarray, other: np.ndarray) -> float:
        change = np.abs(one.astype(np.int16) - other)
        return float(change.max() + change.mean())

    chosen, distances = [0], np.full(len(thumbnails), np.inf)
    while len(chosen) < MAX_JUDGED:
        distances = np.minimum(distances, [distance(thumbnail, thumbnails[chosen[-1]]) for thumbnail in thumbnails])
        if distances.max() < MIN_CHANGE:
            break
        chosen.append(int(distances.argmax()))
    return sorted(chosen[1:])


def _still(image: Image.Image, number: int) -> bytes:
    image.seek(number)
    return _as_png(image)


def _as_png(image: Image.Image) -> bytes:
    """The pixels that `image` shows, without loss."""
    file, flat = io.BytesIO(), image_decoding.to_display_rgb(image.copy())
    flat.info.clear()  # its colour profile has been applied
    flat.save(file, "PNG", compress_level=1)
    return file.getvalue()


def file_of(image: Image.Image) -> bytes:
    """A caller's image as a file, with all its frames if it is animated. `image` stays as it is."""
    try:
        image_decoding.check_size(*image.size)
        if not _has_frames(image):
            return _as_png(image)
        file, shown = io.BytesIO(), image.tell()
        image.save(file, image.format, save_all=True)
        image.seek(shown)
        return file.getvalue()
    except ItemError:
        raise
    except Exception as error:  # an opened image is decoded only now
        raise ItemError(f"damaged image: {error}") from error


def side_by_side(content: bytes) -> Image.Image:
    """All the frames that are scored, in one image."""
    stills = [image_decoding.decode(file) for file in (content, *(file for _, file in other_frames(content)))]
    if len(stills) == 1:
        return stills[0]
    across = math.ceil(len(stills) ** 0.5)
    stills = [ImageOps.contain(still, (600, 600)) for still in stills]
    width, height = stills[0].width + 8, stills[0].height + 8
    sheet = Image.new("RGB", (across * width, math.ceil(len(stills) / across) * height), "white")
    for place, still in enumerate(stills):
        sheet.paste(still, (place % across * width, place // across * height))
    return sheet
