"""What the detector is shown of a page, and the lines that its answer gives. All of it can run in workers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import cv2
import numpy as np
from PIL import Image
from rapidocr.ch_ppocr_det import TextDetector
from rapidocr.ch_ppocr_det.utils import DBPostProcess, DetPreProcess

from memesift._core.records import Array
from memesift.embedder.encoder import Options
from memesift.embedder.ocr.curves import Curve, find_curves
from memesift.embedder.ocr.pages import DetectorInput, Line, Page, Scan, extent

_NO_BOXES = np.empty((0, 4, 2), np.float32)
# cuDNN makes a plan for each shape, and only inputs of one shape share a batch. Each is a height and a width.
SHAPES = ((512, 512), (576, 576), (576, 832), (832, 576), (1024, 1024), (1344, 1344), (512, 1600), (1600, 512))
FAST_SHAPES = ((384, 384), (320, 480), (480, 320), (544, 544), (448, 896), (896, 448), (768, 768), (1024, 1024))

_MIN_FIT = 0.8  # of the size that a side should have
_MAX_STRETCH = 1.25  # beyond which a side is padded
_PADDING = (128, 128, 128)
_TILE = 1024
_TILE_WITHOUT_SHAPES = 1280
_FLOAT16_VALUES = np.arange(0x3C01, dtype=np.uint16).view(np.float16).astype(np.float32)  # from 0 to 1


def _clamp(value: int, highest: int) -> int:
    return min(max(value, 0), highest)


class _BoxFinder(DBPostProcess):  # type: ignore[misc]
    """RapidOCR's search for boxes in a map, with a quicker way to the same scores."""

    @staticmethod
    def box_score_fast(probabilities: Array, corners: Array) -> float:
        """Return the mean probability within the polygon of these corners (4, 2)."""
        xs, ys = corners.T.tolist()
        height, width = probabilities.shape
        left = _clamp(math.floor(min(xs)), width - 1)
        right = _clamp(math.ceil(max(xs)), width - 1)
        top = _clamp(math.floor(min(ys)), height - 1)
        bottom = _clamp(math.ceil(max(ys)), height - 1)
        around = probabilities[top : bottom + 1, left : right + 1]
        mask = np.zeros(around.shape, np.uint8)
        polygon = corners - np.array([left, top], np.float32)
        cv2.fillPoly(mask, [polygon.astype(np.int32)], 1)
        return float(cv2.mean(around, mask)[0])


_find_boxes = _BoxFinder(thresh=0.3, box_thresh=0.5, unclip_ratio=1.6, use_dilation=True)  # RapidOCR's defaults


class Detection(NamedTuple):
    boxes: Array  # (n, 4, 2): the corners of the straight lines
    curves: list[Curve]
    lines: list[Line]  # cut out along those corners


@dataclass(frozen=True)
class Detecting:
    """Prepares pages for the detector and turns its output into lines, under one feature's options."""

    options: Options

    @property
    def _is_fast(self) -> bool:
        return "fast" in self.options

    @property
    def _has_fixed_shapes(self) -> bool:
        return "shapes" in self.options

    def scan(self, make_scan: Callable[[Image.Image], Scan], image: Image.Image) -> Scan:
        """Make an image's scan with `make_scan`, and give each of its pages the inputs for the detector."""
        scan = make_scan(image)
        return replace(scan, pages=[self.with_inputs(page) for page in scan.pages])

    def with_inputs(self, page: Page) -> Page:
        """Return the page with the detector's first inputs: its tiles if it is large, or else one resized copy."""
        if page.is_large:
            tiles = page.tiles(_TILE if self._has_fixed_shapes else _TILE_WITHOUT_SHAPES)
            return replace(page, inputs=[self._tile_input(page, tile) for tile in tiles])
        if self._is_fast:
            return self._at_scale(page, self._first_scale(page))
        return replace(page, inputs=[self._whole_input(page, float(self.options["detect_side"]), "min")])

    def lines_or_closer_look(self, page_and_maps: tuple[Page, Sequence[Array]]) -> Detection | Page:
        """Find a page's lines, given the detector's map (h, w) for each of its inputs.

        The fast path searches a small copy first. Where the text is small, this returns the page with a larger copy as
        its input, to be detected again.
        """
        page, maps = page_and_maps
        probabilities = _join_maps(page, maps)
        shape = page.pixels.shape[:2]
        boxes, _ = _find_boxes(probabilities[None, None], shape)
        boxes = TextDetector.sorted_boxes(boxes) if len(boxes) else _NO_BOXES
        if self._is_fast and not (page.is_large or page.is_closer_look):
            scale = self._closer_scale(page, boxes)
            if scale:
                return replace(self._at_scale(page, scale), is_closer_look=True)
        min_width = 64 if self._is_fast else 320
        group = 1 if self._is_fast else 6
        lines = page.lines(boxes, min_width, group)
        return Detection(boxes=boxes, curves=find_curves(probabilities, shape), lines=lines)

    def _first_scale(self, page: Page) -> float:
        """Return the scale at which the fast path first searches a page."""
        return float(self.options["first_side"]) / _square_side(page)

    def _closer_scale(self, page: Page, boxes: Array) -> float | None:
        """Return the scale for a second search of a page, or None if that would be little larger than the first."""
        first = self._first_scale(page)
        wanted = 2.0  # where nothing was found
        if len(boxes):
            smallest_height = min(extent(box)[1] for box in boxes)
            needed = float(self.options["least_height"]) / smallest_height
            wanted = 1.5 * needed if needed > first else first
        wanted = min(wanted, float(self.options["last_side"]) / _square_side(page), 2)
        return wanted if wanted > 1.2 * first else None

    def _at_scale(self, page: Page, scale: float) -> Page:
        """Return the page with a copy at about this scale as its input for the detector."""
        sides = page.pixels.shape[:2]
        if scale < 1:
            return replace(page, inputs=[self._whole_input(page, max(sides) * scale, "max")])
        return replace(page, inputs=[self._whole_input(page, min(sides) * scale, "min")])

    def _whole_input(self, page: Page, side: float, limit: Literal["min", "max"]) -> DetectorInput:
        """Resize a page for the detector, so that its "min" side is at least `side`, or its "max" side at most."""
        if not self._has_fixed_shapes:  # as the features of older stores were read: in any multiples of 32
            resized = DetPreProcess(side, limit).resize(page.pixels)
            pixels = np.zeros((32, 32, 3), np.uint8) if resized is None else resized
            return DetectorInput(pixels=pixels, size=pixels.shape[:2])
        height, width = page.pixels.shape[:2]
        scale = max(1, side / min(height, width)) if limit == "min" else min(1, side / max(height, width))
        shape = self._shape_for(_MIN_FIT * scale * height, _MIN_FIT * scale * width)
        height_scale = shape[0] / height
        width_scale = shape[1] / width
        max_scale = _MAX_STRETCH * min(scale, height_scale, width_scale)
        size = (round(min(height_scale, max_scale) * height), round(min(width_scale, max_scale) * width))
        pixels = page.pixels if size == (height, width) else cv2.resize(page.pixels, size[::-1])
        return DetectorInput(pixels=_padded(pixels, shape), size=size)

    def _tile_input(self, page: Page, tile: tuple[slice, slice]) -> DetectorInput:
        """Cut a tile out of a large page, and pad it to a shape that the detector takes."""
        pixels = page.pixels[tile]
        size = pixels.shape[:2]
        if self._has_fixed_shapes:
            # It is repeated, since the detector misses a lone line in a wide blank.
            pixels = _padded(pixels, self._shape_for(*size), cv2.BORDER_WRAP)
        return DetectorInput(pixels=np.ascontiguousarray(pixels), size=size, tile=tile)

    def _shape_for(self, height: float, width: float) -> tuple[int, int]:
        """Return the smallest of the detector's shapes that is at least this large, or else the nearest to that."""

        def shrinking_and_area(shape: tuple[int, int]) -> tuple[float, int]:
            return max(1, height / shape[0], width / shape[1]), shape[0] * shape[1]

        return min(FAST_SHAPES if self._is_fast else SHAPES, key=shrinking_and_area)


def _square_side(page: Page) -> float:
    """Return the side that the page would have if it were square."""
    height, width = page.pixels.shape[:2]
    return float(height * width) ** 0.5  # type: ignore[no-any-return]


def _padded(pixels: Array, shape: tuple[int, int], border: int = cv2.BORDER_CONSTANT) -> Array:
    """Pad pixels at the bottom and on the right, to the height and width in `shape`."""
    below = shape[0] - pixels.shape[0]
    right = shape[1] - pixels.shape[1]
    if not (below or right):
        return pixels
    return cv2.copyMakeBorder(pixels, 0, below, 0, right, border, value=_PADDING)


def _as_float32(probabilities: Array) -> Array:
    """Convert probabilities to float32. For a device's float16, a table is several times as quick as NumPy."""
    if probabilities.dtype == np.float16:
        return _FLOAT16_VALUES.take(probabilities.view(np.uint16), mode="clip")
    return np.ascontiguousarray(probabilities, np.float32)


def _join_maps(page: Page, maps: Sequence[Array]) -> Array:
    """Join the maps of a page's inputs, without their padding. Boxes come after, so that no tile cuts a line in two."""
    parts = []
    for detector_input, probabilities in zip(page.inputs, maps, strict=True):
        height, width = detector_input.size
        parts.append(probabilities[:height, :width])
    if not page.is_large:
        return _as_float32(parts[0])
    joined = np.zeros(page.pixels.shape[:2], np.float32)
    for detector_input, part in zip(page.inputs, parts, strict=True):
        np.maximum(joined[detector_input.tile], _as_float32(part), out=joined[detector_input.tile])
    return joined
