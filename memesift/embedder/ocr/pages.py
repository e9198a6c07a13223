"""The geometry of OCR: an image as pages, and the lines cut out of a page."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageOps
from rapidocr.utils import process_img

from memesift._core.records import Array
from memesift._core.regions import ON_DARK, Box
from memesift.embedder.ocr.curves import Curve
from memesift.embedder.panels import find_panels
from memesift.embedder.pixels import pixels_of

LINE_HEIGHT = 48  # as the recogniser takes it
_MAX_ASPECT = 4  # the detector scales the short side up, so a narrow image is padded first
_MIN_SIDE = 30
_MAX_SHRINK = 2.6  # which leaves a phone's photo one page, and 80 megapixels 12
_MAX_PIXELS = 12_000_000
_SPARSE, _SPARSE_SIDE = 0.015, 640  # a page with less detail than this share, of an image that is longer than this
_MIN_WIDTH = 640  # of a long image's page
_OVERLAP = 96
_THUMBNAIL = 140  # pixels on a side, were it square


@dataclass(frozen=True)
class Frame:
    """The way from a page's pixels back to the image's."""

    height: int  # of the page, before RapidOCR enlarges a tiny one
    width: int
    scale: float  # from there to the image
    steps: dict[str, Any]  # that enlargement, as RapidOCR records it
    is_long: bool = False  # whether the page is large, or more than three times as long as it is wide

    def unscaled(self, corners: Array) -> Array:
        """Take corners (..., 2) on the page back to where they were before it was enlarged and padded."""
        ratios = self.steps["preprocess"]
        padding = self.steps.get("padding_1", {"left": 0, "top": 0})
        mapped: Array = (corners - (padding["left"], padding["top"])) * (ratios["ratio_w"], ratios["ratio_h"])
        return np.minimum(np.maximum(mapped, 0), (self.width, self.height))

    def in_image(self, corners: Array) -> Array:
        """Of one line (4, 2)."""
        placed: Array = self.unscaled(corners) * self.scale
        return placed


class DetectorInput(NamedTuple):
    pixels: Array  # (h, w, 3) uint8, blue first
    size: tuple[int, ...]  # the height and width that the page fills. The rest is padding
    tile: tuple[slice, slice] = (slice(None), slice(None))  # the part of a large page that it shows


@dataclass(frozen=True)
class Page:
    pixels: Array  # (h, w, 3) uint8, blue first
    frame: Frame
    is_large: bool = False  # so that the detector takes it in tiles. Its sides are multiples of 32
    inputs: Sequence[DetectorInput] = ()
    is_closer_look: bool = False  # whether the detector has already seen a smaller copy

    def tiles(self, side: int) -> Iterator[tuple[slice, slice]]:
        """They overlap. Each is cut down to its detail, since the detector misses a lone line in a wide blank."""
        down, across = (range(0, max(1, length - _OVERLAP), side - _OVERLAP) for length in self.pixels.shape[:2])
        for top, left in product(down, across):
            x, y, width, height = _detail(self.pixels[top : top + side, left : left + side])
            if width:
                yield _around(top, side, y, height), _around(left, side, x, width)

    def lines(self, boxes: Array, min_width: int, group: int) -> list["Line"]:
        """Each is padded to the widest of its `group` of like ones, as in RapidOCR. Padding changes what is read."""
        crops = [_cut_out(self.pixels, box) for box in boxes]
        ratios = np.array([crop.shape[1] / crop.shape[0] for crop in crops])
        order = np.argsort(ratios)
        lines = {}
        for start in range(0, len(crops), group):
            members = order[start : start + group].tolist()
            widest = float(max(min_width / LINE_HEIGHT, *ratios[members]))
            for place in members:
                size = min(int(LINE_HEIGHT * widest), math.ceil(LINE_HEIGHT * ratios[place])), LINE_HEIGHT
                lines[place] = Line(cv2.resize(crops[place], size), crops[place].shape[:2], widest)
        return [lines[place] for place in range(len(crops))]


def cut_again(line: tuple[Page, Array]) -> "Line":
    page, corners = line
    return page.lines(corners[None], min_width=64, group=1)[0]


def _cut_out(pixels: Array, corners: Array) -> Array:
    """Return a line's pixels. One that lies level needs no warping, which would take most of a line's time."""
    (left, top), _, (right, bottom), _ = placed = corners.tolist()
    is_level = placed == [[left, top], [right, top], [right, bottom], [left, bottom]]
    is_inside = 0 <= left < right <= pixels.shape[1] and 0 <= top < bottom <= pixels.shape[0]
    if (
        is_level
        and is_inside
        and bottom - top < right - left
        and all(edge % 1 == 0 for edge in (left, top, right, bottom))
    ):
        return pixels[int(top) : int(bottom), int(left) : int(right)]
    warped: Array = process_img.get_rotate_crop_image(pixels, corners.copy())
    return warped


def _detail(pixels: Array) -> Sequence[int]:
    """The left, top, width and height of all that is not smooth."""
    change = cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return cv2.boundingRect(255 - cv2.inRange(change, np.zeros(3), np.full(3, 12.0)))


def _around(tile: int, side: int, start: int, length: int) -> slice:
    """With a margin, in steps of 32, within the tile that begins there."""
    return slice(tile + max(0, start // 32 * 32 - 64), tile + min(side, (start + length) // 32 * 32 + 96))


@dataclass(frozen=True)
class Line:
    pixels: Array  # (LINE_HEIGHT, w, 3) uint8, upright
    shape: tuple[int, int]  # its height and width on the page
    padded_ratio: float  # its width over its height, once it is padded

    @property
    def padded_width(self) -> int:
        return int(LINE_HEIGHT * self.padded_ratio)


@dataclass(frozen=True)
class Scan:
    """All that is read of one image. The first page is the whole of it, on white."""

    pages: Sequence[Page]
    frames: Sequence[Frame]
    size: tuple[int, int]
    panels: Sequence[Box] = ()
    is_thumbnail: bool = False  # so small that its text may not even be found
    curves: Sequence[Sequence[Curve]] = ()  # of each page, once the detector has seen it


def plain_scan(max_side: int, image: Image.Image, *, fast: bool) -> Scan:
    return Scan([page := _page(max_side, image, fast)], [page.frame], image.size)


def scan(max_side: int, image: Image.Image, *, fast: bool) -> Scan:
    """With a page for each ground, and a larger one where the whole is shrunk much, long or mostly blank."""
    grounds = [image, *filter(None, [image.info.get(ON_DARK)])]
    pages = [_page(max_side, one, fast) for one in grounds]
    least = max(1, (image.width * image.height / _MAX_PIXELS) ** 0.5)
    scale = max(least, min(min(image.size) / _MIN_WIDTH, _MAX_SHRINK))
    for ground, page in zip(grounds, tuple(pages), strict=True):
        if max(image.size) > _SPARSE_SIDE and _is_sparse(page):
            pages.append(_large_page(ground, least))
        elif page.frame.scale > 1.3 * scale or max(image.size) > max(_SPARSE_SIDE, _MAX_ASPECT * min(image.size)):
            pages.append(_large_page(ground, scale))
    panels = [panel.box for panel in find_panels(image) if panel.is_clear]
    is_small = image.width * image.height < _THUMBNAIL**2
    is_thumbnail = is_small and any(np.asarray(one.convert("L")).std() > 4 for one in grounds)
    return Scan(pages, [page.frame for page in pages], image.size, panels, is_thumbnail)


def _is_sparse(page: Page) -> bool:
    grey = cv2.resize(cv2.cvtColor(page.pixels, cv2.COLOR_BGR2GRAY), None, fx=0.5, fy=0.5)
    return bool((cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 12).mean() < _SPARSE)


def _shrunk(image: Image.Image, scale: float) -> Image.Image:
    size = round(image.width / scale), round(image.height / scale)
    return image.resize(size, Image.Resampling.LANCZOS) if scale > 1 else image


def _large_page(image: Image.Image, scale: float) -> Page:
    image = _shrunk(image, scale)
    pixels = cv2.cvtColor(pixels_of(image), cv2.COLOR_RGB2BGR)
    pixels = cv2.copyMakeBorder(pixels, 0, -image.height % 32, 0, -image.width % 32, cv2.BORDER_REPLICATE)
    frame = Frame(pixels.shape[0], pixels.shape[1], scale, {"preprocess": {"ratio_h": 1, "ratio_w": 1}}, is_long=True)
    return Page(pixels, frame, is_large=True)


def _page(max_side: int, image: Image.Image, fast: bool) -> Page:
    image = _shrunk(image, scale := max(1.0, max(image.size) / max_side))
    least = max(image.size) // _MAX_ASPECT
    if min(image.size) < least:
        image = ImageOps.expand(image, (0, 0, max(0, least - image.width), max(0, least - image.height)), fill="grey")
    pixels = cv2.cvtColor(pixels_of(image), cv2.COLOR_RGB2BGR)
    pixels, down, across = process_img.resize_image_within_bounds(pixels, _MIN_SIDE, math.inf)
    steps = {"preprocess": {"ratio_h": down, "ratio_w": across}}
    if not fast:
        pixels, steps = process_img.apply_vertical_padding(pixels, steps, 2 * _MAX_ASPECT, _MIN_SIDE)
    is_long = max(pixels.shape[:2]) > 3 * min(pixels.shape[:2])
    return Page(pixels, Frame(image.height, image.width, scale, steps, is_long))


def extent(corners: Array) -> tuple[float, float]:
    """A piece's length and height, however it is turned."""
    first, second, _, fourth = corners.tolist()
    height, length = sorted([math.dist(first, second), math.dist(first, fourth)])
    return length, max(height, 1.0)
