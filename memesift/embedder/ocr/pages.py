"""The geometry of OCR: an image as pages, and the lines cut out of a page.

A page is one copy of an image that is searched for text, at some scale and on some background.
"""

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
_SPARSE_SHARE = 0.015  # a page is sparse if less of it than this has detail
_SPARSE_SIDE = 640  # and its image is longer than this
_MIN_WIDTH = 640  # of a long image's page
_OVERLAP = 96
_THUMBNAIL = 140  # pixels on a side, were it square


@dataclass(frozen=True)
class Placement:
    """How a page was made from its image, so that points on the page can be mapped back."""

    height: int  # of the page, before RapidOCR enlarges a tiny one
    width: int
    scale: float  # from there to the image
    steps: dict[str, Any]  # that enlargement, as RapidOCR records it
    is_long: bool = False  # whether the page is large, or more than three times as long as it is wide

    def in_image(self, corners: Array) -> Array:
        """Map corners (..., 2) on the page to the image's pixels, by undoing its padding and scaling."""
        ratios = self.steps["preprocess"]
        padding = self.steps.get("padding_1", {"left": 0, "top": 0})
        unpadded = corners - (padding["left"], padding["top"])
        unenlarged = unpadded * (ratios["ratio_w"], ratios["ratio_h"])
        clipped = np.minimum(np.maximum(unenlarged, 0), (self.width, self.height))
        placed: Array = clipped * self.scale
        return placed


class DetectorInput(NamedTuple):
    pixels: Array  # (h, w, 3) uint8, blue first
    size: tuple[int, ...]  # the height and width that the page fills. The rest is padding
    tile: tuple[slice, slice] = (slice(None), slice(None))  # the part of a large page that it shows


@dataclass(frozen=True)
class Page:
    pixels: Array  # (h, w, 3) uint8, blue first
    placement: Placement
    is_large: bool = False  # so that the detector takes it in tiles. Its sides are multiples of 32
    inputs: Sequence[DetectorInput] = ()
    is_closer_look: bool = False  # whether the detector has already seen a smaller copy

    def tiles(self, side: int) -> Iterator[tuple[slice, slice]]:
        """Yield the rows and columns of overlapping tiles of at most `side` pixels, leaving out the blank ones.

        Each is cut down to its detail, since the detector misses a lone line in a wide blank.
        """
        height, width = self.pixels.shape[:2]
        tops = range(0, max(1, height - _OVERLAP), side - _OVERLAP)
        lefts = range(0, max(1, width - _OVERLAP), side - _OVERLAP)
        for top, left in product(tops, lefts):
            x, y, detail_width, detail_height = _detail_bounds(self.pixels[top : top + side, left : left + side])
            if detail_width:
                yield _with_margin(top, side, y, detail_height), _with_margin(left, side, x, detail_width)

    def lines(self, boxes: Array, min_width: int, group: int) -> list["Line"]:
        """Cut out the lines with these corners (n, 4, 2), and scale them for the recogniser.

        As in RapidOCR, lines are sorted by width, and each is padded to the widest of its `group`, or to `min_width`.
        Padding changes what is read.
        """
        crops = [_cut_out(self.pixels, box) for box in boxes]
        ratios = np.array([crop.shape[1] / crop.shape[0] for crop in crops])
        order = np.argsort(ratios)
        lines = {}
        for start in range(0, len(crops), group):
            members = order[start : start + group].tolist()
            widest = float(max(min_width / LINE_HEIGHT, *ratios[members]))
            for index in members:
                width = min(int(LINE_HEIGHT * widest), math.ceil(LINE_HEIGHT * ratios[index]))
                pixels = cv2.resize(crops[index], (width, LINE_HEIGHT))
                lines[index] = Line(pixels=pixels, shape=crops[index].shape[:2], padded_ratio=widest)
        return [lines[index] for index in range(len(crops))]


def cut_single_line(box: tuple[Page, Array]) -> "Line":
    """Cut one line out of a page along its corners (4, 2), with next to no padding."""
    page, corners = box
    return page.lines(corners[None], min_width=64, group=1)[0]


def _cut_out(pixels: Array, corners: Array) -> Array:
    """Return a line's pixels. One that lies level needs no warping, which would take most of a line's time."""
    points = corners.tolist()
    left, top = points[0]
    right, bottom = points[2]
    is_level = points == [[left, top], [right, top], [right, bottom], [left, bottom]]
    is_inside = 0 <= left < right <= pixels.shape[1] and 0 <= top < bottom <= pixels.shape[0]
    is_wide = bottom - top < right - left
    is_on_whole_pixels = all(edge % 1 == 0 for edge in (left, top, right, bottom))
    if is_level and is_inside and is_wide and is_on_whole_pixels:
        return pixels[int(top) : int(bottom), int(left) : int(right)]
    warped: Array = process_img.get_rotate_crop_image(pixels, corners.copy())
    return warped


def _detail_bounds(pixels: Array) -> Sequence[int]:
    """Return the left, top, width and height of the box around all that is not smooth."""
    change = cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return cv2.boundingRect(255 - cv2.inRange(change, np.zeros(3), np.full(3, 12.0)))


def _with_margin(tile_start: int, tile_side: int, start: int, length: int) -> slice:
    """Widen a span of a tile by a margin, to multiples of 32 within the tile. Return it as a slice of the page."""
    first = max(0, start // 32 * 32 - 64)
    last = min(tile_side, (start + length) // 32 * 32 + 96)
    return slice(tile_start + first, tile_start + last)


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
    placements: Sequence[Placement]  # of each page
    size: tuple[int, int]
    panels: Sequence[Box] = ()
    is_thumbnail: bool = False  # so small that its text may not even be found
    curves: Sequence[Sequence[Curve]] = ()  # of each page, once the detector has seen it


def plain_scan(max_side: int, image: Image.Image, *, fast: bool) -> Scan:
    """Prepare an image for OCR as a single page, of at most `max_side` pixels on a side."""
    page = _whole_page(max_side, image, fast)
    return Scan(pages=[page], placements=[page.placement], size=image.size)


def scan(max_side: int, image: Image.Image, *, fast: bool) -> Scan:
    """Prepare an image for OCR: find its panels, and make a page of it on each background that it has.

    A large page is added where the ordinary one is shrunk much, long or mostly blank.
    """
    versions = [image]
    on_dark = image.info.get(ON_DARK)
    if on_dark:
        versions.append(on_dark)
    whole_pages = [_whole_page(max_side, version, fast) for version in versions]

    min_scale = max(1, (image.width * image.height / _MAX_PIXELS) ** 0.5)
    scale = max(min_scale, min(min(image.size) / _MIN_WIDTH, _MAX_SHRINK))
    is_long = max(image.size) > max(_SPARSE_SIDE, _MAX_ASPECT * min(image.size))
    pages = list(whole_pages)
    for version, page in zip(versions, whole_pages, strict=True):
        if max(image.size) > _SPARSE_SIDE and _is_sparse(page):
            pages.append(_large_page(version, min_scale))
        elif page.placement.scale > 1.3 * scale or is_long:
            pages.append(_large_page(version, scale))

    is_small = image.width * image.height < _THUMBNAIL**2
    return Scan(
        pages=pages,
        placements=[page.placement for page in pages],
        size=image.size,
        panels=[panel.box for panel in find_panels(image) if panel.is_clear],
        is_thumbnail=is_small and any(_has_contrast(version) for version in versions),
    )


def _has_contrast(image: Image.Image) -> bool:
    return bool(np.asarray(image.convert("L")).std() > 4)


def _is_sparse(page: Page) -> bool:
    """Tell whether nearly all of a page is smooth."""
    grey = cv2.resize(cv2.cvtColor(page.pixels, cv2.COLOR_BGR2GRAY), None, fx=0.5, fy=0.5)
    change = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return bool((change > 12).mean() < _SPARSE_SHARE)


def _shrunk(image: Image.Image, scale: float) -> Image.Image:
    """Divide an image's sides by `scale`, if that is above 1."""
    if scale <= 1:
        return image
    size = (round(image.width / scale), round(image.height / scale))
    return image.resize(size, Image.Resampling.LANCZOS)


def _large_page(image: Image.Image, scale: float) -> Page:
    """Make a page that the detector takes in tiles: shrunk by `scale`, and padded to multiples of 32."""
    image = _shrunk(image, scale)
    pixels = cv2.cvtColor(pixels_of(image), cv2.COLOR_RGB2BGR)
    pixels = cv2.copyMakeBorder(pixels, 0, -image.height % 32, 0, -image.width % 32, cv2.BORDER_REPLICATE)
    height, width = pixels.shape[:2]
    no_enlargement = {"preprocess": {"ratio_h": 1, "ratio_w": 1}}
    placement = Placement(height=height, width=width, scale=scale, steps=no_enlargement, is_long=True)
    return Page(pixels=pixels, placement=placement, is_large=True)


def _whole_page(max_side: int, image: Image.Image, fast: bool) -> Page:
    """Make a page that the detector takes in one piece: shrunk to `max_side`, and padded if it is narrow."""
    scale = max(1.0, max(image.size) / max_side)
    image = _shrunk(image, scale)
    min_side = max(image.size) // _MAX_ASPECT
    if min(image.size) < min_side:
        border = (0, 0, max(0, min_side - image.width), max(0, min_side - image.height))
        image = ImageOps.expand(image, border, fill="grey")
    pixels = cv2.cvtColor(pixels_of(image), cv2.COLOR_RGB2BGR)
    pixels, height_ratio, width_ratio = process_img.resize_image_within_bounds(pixels, _MIN_SIDE, math.inf)
    steps = {"preprocess": {"ratio_h": height_ratio, "ratio_w": width_ratio}}
    if not fast:
        pixels, steps = process_img.apply_vertical_padding(pixels, steps, 2 * _MAX_ASPECT, _MIN_SIDE)
    is_long = max(pixels.shape[:2]) > 3 * min(pixels.shape[:2])
    placement = Placement(height=image.height, width=image.width, scale=scale, steps=steps, is_long=is_long)
    return Page(pixels=pixels, placement=placement)


def extent(corners: Array) -> tuple[float, float]:
    """Return the length and height of a line with these corners (4, 2), whatever its orientation."""
    first, second, _, fourth = corners.tolist()
    height, length = sorted([math.dist(first, second), math.dist(first, fourth)])
    return length, max(height, 1.0)
