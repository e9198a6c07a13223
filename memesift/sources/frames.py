"""The frames of an animation that are worth scoring beside its first, and the pages of a document."""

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
_MAX_NOVEL = 4
_MIN_NOVELTY = 3
MIN_CHANGE = 16  # in any one cell, of 255: dithering stays below it, and a changed word does not


def has_frames(content: bytes, *, if_damaged: bool = False) -> bool:
    """Tell whether it is an animation, or may have several pages."""
    if _is_single_jpeg(content):
        return False
    try:
        with image_decoding.opened(content) as image:
            return bool(getattr(image, "is_animated", False))
    except ItemError:
        return if_damaged


def _is_single_jpeg(content: bytes) -> bool:
    return content.startswith(b"\xff\xd8") and b"MPF\0" not in content


def _is_animation(image: Image.Image) -> bool:
    return image.format in _ANIMATED and bool(getattr(image, "is_animated", False))


def other_frames(content: bytes) -> list[tuple[int, bytes]]:
    """Each one's number from 0, and its pixels as a PNG file. Empty for a still image.

    Those come first that show something new, such as a flashed caption, which the motion since the frame before does
    not explain. Each next frame is the one most unlike those chosen so far.
    """
    if _is_single_jpeg(content):
        return []
    with image_decoding.opened(content) as image:
        later = pages.later_pages(image)
    if later:
        return list(frames_at(content, later).items())
    with image_decoding.opened(content) as image:
        if not _is_animation(image):
            return []
        max_frames = min(MAX_FRAMES, MAX_PIXELS // (image.width * image.height))
        if getattr(image, "n_frames", 1) > max_frames:  # counting them decodes none
            raise ItemError(f"has more frames than the limit of {max_frames} for its size")
        thumbnails = list[np.ndarray]()
        novelties = list[float]()
        before = list[np.ndarray]()
        for frame in ImageSequence.Iterator(image):
            image_decoding.check_size(*frame.size)  # a GIF may grow
            if len(thumbnails) * frame.width * frame.height > MAX_PIXELS:
                raise ItemError(f"its frames are larger than the limit of {MAX_PIXELS // 10**6:,} megapixels in all")
            shown = image_decoding.to_display_rgb(_reduced(frame))
            grounds = [one.resize(_FLOW_SIZE, Image.Resampling.BOX) for one in (shown, shown.info.get(ON_DARK, shown))]
            thumbnails.append(np.concatenate([np.asarray(one.reduce(2)).ravel() for one in grounds]))
            greys = [np.asarray(one.convert("L")) for one in grounds[: 1 + (ON_DARK in shown.info)]]
            novelties.append(max(map(_novelty, before, greys), default=0))
            before = greys
    with image_decoding.opened(content) as image:
        return [(number, _still(image, number)) for number in _choose(thumbnails, np.array(novelties))]


def _reduced(frame: Image.Image) -> Image.Image:
    """Return a smaller copy of a large frame, since all that follows takes time for each pixel."""
    factor = min(frame.size) // (2 * _FLOW_SIZE[0])
    if factor < 2 or frame.mode not in ("RGB", "RGBA", "L") or "transparency" in frame.info:
        return frame.copy()
    return frame.reduce(factor)


def _novelty(before: np.ndarray, now: np.ndarray) -> float:
    """The most fine detail that a patch has gained, beyond what optical flow carries there."""
    import cv2

    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST).calc(now, before, None)  # type: ignore[call-overload]
    origins = (flow + np.indices(now.shape)[::-1].transpose(1, 2, 0)).astype(np.float32)
    square = np.ones((3, 3), np.uint8)
    old, new = (cv2.morphologyEx(one, cv2.MORPH_GRADIENT, square) for one in (before, now))
    # What has just come in over the border counts as known.
    moved = cv2.remap(cv2.dilate(old, square), origins, None, cv2.INTER_LINEAR, borderValue=255)
    return float(cv2.blur(cv2.subtract(new, moved), (31, 7)).max())


def _choose(thumbnails: list[np.ndarray], novelties: np.ndarray) -> list[int]:
    def distance(one: np.ndarray, other: np.ndarray) -> float:
        change = np.abs(one.astype(np.int16) - other)
        return float(change.max() + change.mean())

    novel = np.where(novelties > _MIN_NOVELTY + 2 * np.median(novelties[1:]), novelties, 0)
    chosen = [0]
    distances = np.full(len(thumbnails), np.inf)
    while len(chosen) < MAX_JUDGED:
        distances = np.minimum(distances, [distance(thumbnail, thumbnails[chosen[-1]]) for thumbnail in thumbnails])
        if distances.max() < MIN_CHANGE:
            break
        novel[distances < MIN_CHANGE] = 0
        chosen.append(int((novel if novel.any() and len(chosen) <= _MAX_NOVEL else distances).argmax()))
    return sorted(chosen[1:])


def frames_at(content: bytes, numbers: Iterable[int]) -> dict[int, bytes]:
    """Return these frames as PNG files, in one pass through the image."""
    with image_decoding.opened(content) as image:
        first = image.tell()
        return {number: _still(image, pages.index_of(number, first)) for number in sorted(numbers)}


def _still(image: Image.Image, number: int) -> bytes:
    image.seek(number)
    return _as_png(image)


def _as_png(image: Image.Image) -> bytes:
    """The pixels that `image` shows, without loss."""
    file = io.BytesIO()
    flat = image_decoding.to_display_rgb(image.copy())
    dark = flat.info.get(ON_DARK)
    if dark:  # from both grounds, the colours and their opacity
        opacity = ImageOps.invert(ImageChops.subtract(flat, dark).convert("L"))
        flat = Image.merge("RGBa", [*dark.split(), opacity]).convert("RGBA")
    flat.info.clear()  # its colour profile has been applied
    flat.save(file, "PNG", compress_level=1)
    return file.getvalue()


def file_of(image: Image.Image) -> bytes:
    """A caller's image as a file, with all its frames if it is animated. `image` stays as it is."""
    try:
        image_decoding.check_size(*image.size)
        shown = image.tell()
        later = pages.later_pages(image)
        if image.format in pages.FORMATS:
            image.seek(shown)
        if not (later or _is_animation(image)):
            return _as_png(image)
        file = io.BytesIO()
        if later:
            stills = [image_decoding.decode(_still(image, pages.index_of(number, shown))) for number in (0, *later)]
            stills[0].save(file, "TIFF", save_all=True, append_images=stills[1:])
        else:
            image.save(file, image.format, save_all=True)
        image.seek(shown)
        return file.getvalue()
    except ItemError:
        raise
    except Exception as error:  # an opened image is decoded only now
        raise ItemError(f"damaged image: {error}") from error


def side_by_side(content: bytes) -> Image.Image:
    """All the frames that are scored, in one image. A transparent first frame is on both grounds."""
    stills = [image_decoding.decode(file) for file in (content, *(file for _, file in other_frames(content)))]
    stills[1:1] = filter(None, [stills[0].info.get(ON_DARK)])
    if len(stills) == 1:
        return stills[0]
    across = math.ceil(len(stills) ** 0.5)
    stills = [ImageOps.contain(still, (600, 600)) for still in stills]
    width = stills[0].width + 8
    height = stills[0].height + 8
    sheet = Image.new("RGB", (across * width, math.ceil(len(stills) / across) * height), "white")
    for place, still in enumerate(stills):
        sheet.paste(still, (place % across * width, place // across * height))
    return sheet
