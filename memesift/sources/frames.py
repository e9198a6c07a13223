"""The frames of an animation that are worth judging beside its first."""

import io

import numpy as np
from PIL import Image, ImageSequence

from memesift.errors import ItemError
from memesift.sources import pictures

MOST_JUDGED = 8  # with the first
MAX_FRAMES = 5000
MAX_PIXELS = 2_000_000_000  # of all frames together
_ANIMATED = ("GIF", "PNG", "WEBP", "AVIF")  # browsers show only the first picture of other formats
_GLANCE = (32, 32)
_LEAST_CHANGE = 1.0  # root mean square, in levels of 255: dithering stays below it, and a changed word does not


def other_frames(content: bytes) -> list[tuple[int, bytes]]:
    """Each one's number from 0, and its pixels as a PNG file. Empty for a still picture.

    Each next frame is the one most unlike those chosen so far, so that a single flashed frame is among them.
    """
    if content.startswith(b"\xff\xd8"):
        return []
    with pictures.opened(content) as image:
        if image.format not in _ANIMATED or not getattr(image, "is_animated", False):
            return []
        most, glances = min(MAX_FRAMES, MAX_PIXELS // (image.width * image.height)), list[np.ndarray]()
        for frame in ImageSequence.Iterator(image):
            pictures.check_size(*frame.size)  # a GIF may grow
            if len(glances) == most:
                raise ItemError(f"has more frames than the limit of {most} for its size")
            glance = pictures.shown(frame.copy()).resize(_GLANCE, Image.Resampling.BOX)
            glances.append(np.asarray(glance, dtype=np.float32).ravel())
    with pictures.opened(content) as image:
        return [(number, _still(image, number)) for number in _most_unlike(np.array(glances))]


def _most_unlike(glances: np.ndarray) -> list[int]:
    chosen, distances = [0], np.full(len(glances), np.inf)
    while len(chosen) < MOST_JUDGED:
        distances = np.minimum(distances, np.sqrt(((glances - glances[chosen[-1]]) ** 2).mean(axis=1)))
        if distances.max() < _LEAST_CHANGE:
            break
        chosen.append(int(distances.argmax()))
    return sorted(chosen[1:])


def _still(image: Image.Image, number: int) -> bytes:
    image.seek(number)
    return _as_png(image)


def _as_png(image: Image.Image) -> bytes:
    """The pixels that `image` shows, without loss."""
    file, flat = io.BytesIO(), pictures.shown(image.copy())
    flat.info.clear()  # its colour profile has been applied
    flat.save(file, "PNG", compress_level=1)
    return file.getvalue()


def file_of(image: Image.Image) -> bytes:
    """A caller's picture as a file, with all its frames if it is animated. `image` stays as it is."""
    try:
        pictures.check_size(*image.size)
        if image.format not in _ANIMATED or not getattr(image, "is_animated", False):
            return _as_png(image)
        file, shown = io.BytesIO(), image.tell()
        image.save(file, image.format, save_all=True)
        image.seek(shown)
        return file.getvalue()
    except ItemError:
        raise
    except Exception as error:  # an opened picture is decoded only now
        raise ItemError(f"damaged picture: {error}") from error
