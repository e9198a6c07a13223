"""The frames of an animation that are worth judging beside its first."""

import io
import math

import numpy as np
from PIL import Image, ImageOps, ImageSequence

from memesift.errors import ItemError
from memesift.sources import decoder

MOST_JUDGED = 8  # with the first
MAX_FRAMES = 5000
MAX_PIXELS = 2_000_000_000  # of all frames together
_ANIMATED = ("GIF", "PNG", "WEBP", "AVIF")  # browsers show only the first picture of other formats
_GLANCE = (80, 80)
_LEAST_CHANGE = 16  # in any one cell, of 255: dithering stays below it, and a changed word does not


def is_animated(content: bytes) -> bool:
    """Also if that can't be told, so that `other_frames` gives the cause."""
    if content.startswith(b"\xff\xd8"):
        return False
    try:
        with decoder.opened(content) as image:
            return _moves(image)
    except ItemError:
        return True


def _moves(image: Image.Image) -> bool:
    return image.format in _ANIMATED and bool(getattr(image, "is_animated", False))


def other_frames(content: bytes) -> list[tuple[int, bytes]]:
    """Each one's number from 0, and its pixels as a PNG file. Empty for a still picture.

    Each next frame is the one most unlike those chosen so far, so that a single flashed frame is among them.
    """
    if content.startswith(b"\xff\xd8"):
        return []
    with decoder.opened(content) as image:
        if not _moves(image):
            return []
        most, glances = min(MAX_FRAMES, MAX_PIXELS // (image.width * image.height)), list[np.ndarray]()
        for frame in ImageSequence.Iterator(image):
            decoder.check_size(*frame.size)  # a GIF may grow
            if len(glances) == most:
                raise ItemError(f"has more frames than the limit of {most} for its size")
            glance = decoder.shown(frame.copy()).resize(_GLANCE, Image.Resampling.BOX)
            glances.append(np.asarray(glance, dtype=np.uint8).ravel())
    with decoder.opened(content) as image:
        return [(number, _still(image, number)) for number in _most_unlike(glances)]


def _most_unlike(glances: list[np.ndarray]) -> list[int]:
    def distance(one: np.ndarray, other: np.ndarray) -> float:
        change = np.abs(one.astype(np.int16) - other)
        return float(change.max() + change.mean())

    chosen, distances = [0], np.full(len(glances), np.inf)
    while len(chosen) < MOST_JUDGED:
        distances = np.minimum(distances, [distance(glance, glances[chosen[-1]]) for glance in glances])
        if distances.max() < _LEAST_CHANGE:
            break
        chosen.append(int(distances.argmax()))
    return sorted(chosen[1:])


def _still(image: Image.Image, number: int) -> bytes:
    image.seek(number)
    return _as_png(image)


def _as_png(image: Image.Image) -> bytes:
    """The pixels that `image` shows, without loss."""
    file, flat = io.BytesIO(), decoder.shown(image.copy())
    flat.info.clear()  # its colour profile has been applied
    flat.save(file, "PNG", compress_level=1)
    return file.getvalue()


def file_of(image: Image.Image) -> bytes:
    """A caller's picture as a file, with all its frames if it is animated. `image` stays as it is."""
    try:
        decoder.check_size(*image.size)
        if not _moves(image):
            return _as_png(image)
        file, shown = io.BytesIO(), image.tell()
        image.save(file, image.format, save_all=True)
        image.seek(shown)
        return file.getvalue()
    except ItemError:
        raise
    except Exception as error:  # an opened picture is decoded only now
        raise ItemError(f"damaged picture: {error}") from error


def side_by_side(content: bytes) -> Image.Image:
    """All the frames that are judged, in one picture."""
    stills = [decoder.decode(file) for file in (content, *(file for _, file in other_frames(content)))]
    if len(stills) == 1:
        return stills[0]
    across = math.ceil(len(stills) ** 0.5)
    stills = [ImageOps.contain(still, (600, 600)) for still in stills]
    width, height = stills[0].width + 8, stills[0].height + 8
    sheet = Image.new("RGB", (across * width, math.ceil(len(stills) / across) * height), "white")
    for place, still in enumerate(stills):
        sheet.paste(still, (place % across * width, place // across * height))
    return sheet
