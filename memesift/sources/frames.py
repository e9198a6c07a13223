"""Choose the frames of an animation, or the pages of a document, that are worth scoring beside the first."""

import io
import math
from collections.abc import Iterable

import numpy as np
from PIL import Image, ImageChops, ImageOps, ImageSequence

from memesift._core.errors import ItemError
from memesift._core.regions import ON_DARK
from memesift.sources import image_decoding, pages

MAX_JUDGED = 8  # with the first
MAX_FRAMES = 5000
MAX_PIXELS = 2_000_000_000  # of all frames together
_ANIMATED = ("GIF", "PNG", "WEBP", "AVIF")
_FLOW_SIZE = 160, 160
_MAX_NOVEL = 4  # frames that are chosen for showing something new
_MIN_NOVELTY = 3
_MIN_CHANGE = 16  # in any one cell, of 255: dithering stays below it, and a changed word does not
_TILE_SIZE = 600, 600  # of a frame that is shown beside others
_TILE_GAP = 8  # pixels


def has_frames(content: bytes, *, if_damaged: bool = False) -> bool:
    """Tell whether an image file is an animation, or may have several pages. A damaged file gives `if_damaged`."""
    if _is_single_jpeg(content):
        return False
    try:
        with image_decoding.opened(content) as image:
            return bool(getattr(image, "is_animated", False))
    except ItemError:
        return if_damaged


def _is_single_jpeg(content: bytes) -> bool:
    """Tell, without opening it, whether a file is a JPEG that lists no further images."""
    return content.startswith(b"\xff\xd8") and b"MPF\0" not in content


def _is_animation(image: Image.Image) -> bool:
    return image.format in _ANIMATED and bool(getattr(image, "is_animated", False))


def other_frames(content: bytes) -> list[tuple[int, bytes]]:
    """Return the frames or pages to score beside the first, each as its number from 0 and a PNG file.

    A still image has none, and a document has all its other pages. Of an animation, those frames are chosen first that
    show something new, such as a flashed caption, which the motion since the frame before does not explain. Each next
    frame is the one most unlike those chosen so far.
    """
    if _is_single_jpeg(content):
        return []
    with image_decoding.opened(content) as image:
        later_pages = pages.later_pages(image)
    if later_pages:
        return list(frames_at(content, later_pages).items())
    with image_decoding.opened(content) as image:
        if not _is_animation(image):
            return []
        thumbnails, novelties = _measure_frames(image)
    numbers = _choose_frames(thumbnails, novelties)
    with image_decoding.opened(content) as image:
        return [(number, _frame_as_png(image, number)) for number in numbers]


def _measure_frames(animation: Image.Image) -> tuple[list[np.ndarray], np.ndarray]:
    """Return each frame's flat thumbnail, and how much new detail each shows. Raise `ItemError` past the limits."""
    max_frames = min(MAX_FRAMES, MAX_PIXELS // (animation.width * animation.height))
    if getattr(animation, "n_frames", 1) > max_frames:  # counting them decodes none
        raise ItemError(f"has more frames than the limit of {max_frames} for its size")
    thumbnails: list[np.ndarray] = []
    novelties: list[float] = []
    previous_greys: list[np.ndarray] = []
    for frame in ImageSequence.Iterator(animation):
        image_decoding.check_size(*frame.size)  # a GIF may grow
        if len(thumbnails) * frame.width * frame.height > MAX_PIXELS:
            raise ItemError(f"its frames are larger than the limit of {MAX_PIXELS // 10**6:,} megapixels in all")
        shown = image_decoding.to_display_rgb(_reduced(frame))
        on_white = shown.resize(_FLOW_SIZE, Image.Resampling.BOX)
        greys = [np.asarray(on_white.convert("L"))]
        on_dark = on_white
        if ON_DARK in shown.info:
            on_dark = shown.info[ON_DARK].resize(_FLOW_SIZE, Image.Resampling.BOX)
            greys.append(np.asarray(on_dark.convert("L")))
        halves = [np.asarray(version.reduce(2)).ravel() for version in (on_white, on_dark)]
        thumbnails.append(np.concatenate(halves))
        gains = [_novelty(before, now) for before, now in zip(previous_greys, greys, strict=False)]
        novelties.append(max(gains, default=0))
        previous_greys = greys
    return thumbnails, np.array(novelties)


def _reduced(frame: Image.Image) -> Image.Image:
    """Return a smaller copy of a large frame, since all that follows takes time for each pixel."""
    factor = min(frame.size) // (2 * _FLOW_SIZE[0])
    if factor < 2 or frame.mode not in ("RGB", "RGBA", "L") or "transparency" in frame.info:
        return frame.copy()
    return frame.reduce(factor)


def _novelty(before: np.ndarray, now: np.ndarray) -> float:
    """Return the most fine detail that a patch has gained between two grey frames, beyond what motion explains."""
    import cv2

    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST).calc(now, before, None)  # type: ignore[call-overload]
    origins = (flow + np.indices(now.shape)[::-1].transpose(1, 2, 0)).astype(np.float32)
    square = np.ones((3, 3), np.uint8)
    old_edges = cv2.morphologyEx(before, cv2.MORPH_GRADIENT, square)
    new_edges = cv2.morphologyEx(now, cv2.MORPH_GRADIENT, square)
    # What has just come in over the border counts as known.
    moved_edges = cv2.remap(cv2.dilate(old_edges, square), origins, None, cv2.INTER_LINEAR, borderValue=255)
    return float(cv2.blur(cv2.subtract(new_edges, moved_edges), (31, 7)).max())


def _choose_frames(thumbnails: list[np.ndarray], novelties: np.ndarray) -> list[int]:
    """Return the numbers of the frames to score beside frame 0: the most novel ones, and then the most different."""
    threshold = _MIN_NOVELTY + 2 * np.median(novelties[1:])
    outstanding = np.where(novelties > threshold, novelties, 0)
    chosen = [0]
    distances = np.full(len(thumbnails), np.inf)  # from each frame to the nearest chosen one
    while len(chosen) < MAX_JUDGED:
        latest = thumbnails[chosen[-1]]
        distances = np.minimum(distances, [_distance(thumbnail, latest) for thumbnail in thumbnails])
        if distances.max() < _MIN_CHANGE:
            break
        outstanding[distances < _MIN_CHANGE] = 0
        if outstanding.any() and len(chosen) <= _MAX_NOVEL:
            chosen.append(int(outstanding.argmax()))
        else:
            chosen.append(int(distances.argmax()))
    return sorted(chosen[1:])


def _distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return how far two thumbnails differ: the greatest difference of any cell, plus the mean one."""
    change = np.abs(first.astype(np.int16) - second)
    return float(change.max() + change.mean())


def frames_at(content: bytes, numbers: Iterable[int]) -> dict[int, bytes]:
    """Return the frames or pages with these numbers as PNG files, in one pass through the image."""
    with image_decoding.opened(content) as image:
        first = image.tell()
        return {number: _frame_as_png(image, pages.index_of(number, first)) for number in sorted(numbers)}


def _frame_as_png(image: Image.Image, number: int) -> bytes:
    """Move `image` to the frame with this number, and return that frame as a PNG file."""
    image.seek(number)
    return _as_png(image)


def _as_png(image: Image.Image) -> bytes:
    """Return the pixels that `image` shows as a PNG file, without loss, and with their transparency."""
    file = io.BytesIO()
    shown = image_decoding.to_display_rgb(image.copy())
    on_dark = shown.info.get(ON_DARK)
    if on_dark:  # the two backgrounds together give back the colours and their opacity
        opacity = ImageOps.invert(ImageChops.subtract(shown, on_dark).convert("L"))
        shown = Image.merge("RGBa", [*on_dark.split(), opacity]).convert("RGBA")
    shown.info.clear()  # its colour profile has been applied
    shown.save(file, "PNG", compress_level=1)
    return file.getvalue()


def file_of(image: Image.Image) -> bytes:
    """Return a caller's image as a file, with all its frames or pages. `image` stays as it is."""
    try:
        image_decoding.check_size(*image.size)
        current = image.tell()
        later_pages = pages.later_pages(image)
        if image.format in pages.FORMATS:
            image.seek(current)
        if not (later_pages or _is_animation(image)):
            return _as_png(image)
        file = io.BytesIO()
        if later_pages:
            pngs = (_frame_as_png(image, pages.index_of(number, current)) for number in (0, *later_pages))
            first, *others = [image_decoding.decode(png) for png in pngs]
            first.save(file, "TIFF", save_all=True, append_images=others)
        else:
            image.save(file, image.format, save_all=True)
        image.seek(current)
        return file.getvalue()
    except ItemError:
        raise
    except Exception as error:  # an opened image is decoded only now
        raise ItemError(f"damaged image: {error}") from error


def side_by_side(content: bytes) -> Image.Image:
    """Return all the frames that are scored, in one image. A transparent first frame is on white and on dark."""
    others = other_frames(content)
    first = image_decoding.decode(content)
    frames = [first]
    if ON_DARK in first.info:
        frames.append(first.info[ON_DARK])
    frames += [image_decoding.decode(png) for _, png in others]
    if len(frames) == 1:
        return first
    tiles = [ImageOps.contain(frame, _TILE_SIZE) for frame in frames]
    across = math.ceil(len(tiles) ** 0.5)
    down = math.ceil(len(tiles) / across)
    width = tiles[0].width + _TILE_GAP
    height = tiles[0].height + _TILE_GAP
    sheet = Image.new("RGB", (across * width, down * height), "white")
    for place, tile in enumerate(tiles):
        row, column = divmod(place, across)
        sheet.paste(tile, (column * width, row * height))
    return sheet
