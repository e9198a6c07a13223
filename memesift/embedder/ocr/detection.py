"""What the detector is shown of a page, and the lines that its answer gives. All of it can run in workers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image
from rapidocr.ch_ppocr_det import TextDetector
from rapidocr.ch_ppocr_det.utils import DBPostProcess, DetPreProcess

from memesift._core.records import Array
from memesift.embedder.encoder import Options
from memesift.embedder.ocr.curves import Curve, find_curves
from memesift.embedder.ocr.pages import DetectorInput, Line, Page, Scan, extent

NO_BOXES = np.empty((0, 4, 2), np.float32)
# cuDNN makes a plan for each shape, and only inputs of one shape share a batch. Each is a height and a width.
SHAPES = ((512, 512), (576, 576), (512, 704), (768, 512), (640, 1024), (1024, 640), (1024, 1024), (1600, 1600))
FAST_SHAPES = ((384, 384), (320, 480), (480, 320), (544, 544), (448, 896), (896, 448), (768, 768), (1024, 1024))

_MIN_FIT = 0.8  # of the size that a side should have
_MAX_STRETCH = 1.25  # beyond which a side is padded
_PADDING = (128, 128, 128)
_TILE = 1024
_TILE_WITHOUT_SHAPES = 1280
_FLOAT16_VALUES = np.arange(0x3C01, dtype=np.uint16).view(np.float16).astype(np.float32)  # from 0 to 1


class _Boxes(DBPostProcess):  # type: ignore[misc]
    """RapidOCR's search for boxes in a map, with a quicker way to the same scores."""

    @staticmethod
    def box_score_fast(probabilities: Array, corners: Array) -> float:
        across, down = corners.T.tolist()
        height, width = probabilities.shape
        left, right = (min(max(edge, 0), width - 1) for edge in (math.floor(min(across)), math.ceil(max(across))))
        top, bottom = (min(max(edge, 0), height - 1) for edge in (math.floor(min(down)), math.ceil(max(down))))
        around = probabilities[top : bottom + 1, left : right + 1]
        mask = np.zeros(around.shape, np.uint8)
        cv2.fillPoly(mask, [(corners - np.array([left, top], np.float32)).astype(np.int32)], 1)
        return float(cv2.mean(around, mask)[0])


_TO_BOXES = _Boxes(thresh=0.3, box_thresh=0.5, unclip_ratio=1.6, use_dilation=True)  # RapidOCR's defaults


class Detection(NamedTuple):
    boxes: Array  # (n, 4, 2): the corners of the straight lines
    curves: list[Curve]
    lines: list[Line]  # cut out along those corners


@dataclass(frozen=True)
class Detecting:
    """The steps around the detector, under one feature's options."""

    options: Options

    @property
    def _is_fast(self) -> bool:
        return "fast" in self.options

    def scan(self, scan_of: Callable[[Image.Image], Scan], image: Image.Image) -> Scan:
        scan = scan_of(image)
        return replace(scan, pages=[self.with_inputs(page) for page in scan.pages])

    def with_inputs(self, page: Page) -> Page:
        """Give a page what the detector is shown first."""
        if page.is_large:
            tiles = page.tiles(_TILE if "shapes" in self.options else _TILE_WITHOUT_SHAPES)
            return replace(page, inputs=[self._tile(page, tile) for tile in tiles])
        if self._is_fast:
            return self._at_scale(page, self._first_scale(page))
        return replace(page, inputs=[self._whole(page, float(self.options["detect_side"]), "min")])

    def lines_or_closer_look(self, answered: tuple[Page, Sequence[Array]]) -> Detection | Page:
        """Take a page with the detector's map (h, w) for each of its inputs.

        The fast path searches a small copy first. Where the text is small, it returns the page with a larger one.
        """
        page, maps = answered
        probabilities = _joined(page, maps)
        shape = page.pixels.shape[:2]
        boxes, _ = _TO_BOXES(probabilities[None, None], shape)
        boxes = TextDetector.sorted_boxes(boxes) if len(boxes) else NO_BOXES
        if self._is_fast and not (page.is_large or page.is_closer_look):
            scale = self._closer_scale(page, boxes)
            if scale:
                return replace(self._at_scale(page, scale), is_closer_look=True)
        lines = page.lines(boxes, min_width=64, group=1) if self._is_fast else page.lines(boxes, min_width=320, group=6)
        return Detection(boxes, find_curves(probabilities, shape), lines)

    def _first_scale(self, page: Page) -> float:
        return float(self.options["first_side"]) / _side(page)

    def _closer_scale(self, page: Page, boxes: Array) -> float | None:
        first = self._first_scale(page)
        wanted = 2.0  # where nothing was found
        if len(boxes):
            needed = float(self.options["least_height"]) / min(extent(box)[1] for box in boxes)
            wanted = 1.5 * needed if needed > first else first
        wanted = min(wanted, float(self.options["last_side"]) / _side(page), 2)
        return wanted if wanted > 1.2 * first else None

    def _at_scale(self, page: Page, scale: float) -> Page:
        sides = page.pixels.shape[:2]
        if scale < 1:
            return replace(page, inputs=[self._whole(page, max(sides) * scale, "max")])
        return replace(page, inputs=[self._whole(page, min(sides) * scale, "min")])

    def _whole(self, page: Page, side: float, limit: str) -> DetectorInput:
        """Size a page so that its "min" side is at least `side`, or its "max" side at most."""
        if "shapes" not in self.options:  # as the features of older stores were read: in any multiples of 32
            resized = DetPreProcess(side, limit).resize(page.pixels)
            pixels = np.zeros((32, 32, 3), np.uint8) if resized is None else resized
            return DetectorInput(pixels, pixels.shape[:2])
        height, width = page.pixels.shape[:2]
        scale = max(1, side / min(height, width)) if limit == "min" else min(1, side / max(height, width))
        shape = self._shape_for(_MIN_FIT * scale * height, _MIN_FIT * scale * width)
        scales = [shape[0] / height, shape[1] / width]
        most = _MAX_STRETCH * min(scale, *scales)
        size = (round(min(scales[0], most) * height), round(min(scales[1], most) * width))
        pixels = page.pixels if size == (height, width) else cv2.resize(page.pixels, size[::-1])
        return DetectorInput(_padded(pixels, shape), size)

    def _tile(self, page: Page, tile: tuple[slice, slice]) -> DetectorInput:
        pixels = page.pixels[tile]
        size = pixels.shape[:2]
        if "shapes" in self.options:
            # It is repeated, since the detector misses a lone line in a wide blank.
            pixels = _padded(pixels, self._shape_for(*size), cv2.BORDER_WRAP)
        return DetectorInput(np.ascontiguousarray(pixels), size, tile)

    def _shape_for(self, height: float, width: float) -> tuple[int, int]:
        """Return the smallest shape that has room for this, or else the largest."""
        shapes = FAST_SHAPES if self._is_fast else SHAPES
        roomy = [shape for shape in shapes if shape[0] >= height and shape[1] >= width]
        return min(roomy, key=lambda shape: shape[0] * shape[1], default=shapes[-1])


def _side(page: Page) -> float:
    """Return the side that the page would have if it were square."""
    height, width = page.pixels.shape[:2]
    return float(height * width) ** 0.5  # type: ignore[no-any-return]


def _padded(pixels: Array, shape: tuple[int, int], border: int = cv2.BORDER_CONSTANT) -> Array:
    below = shape[0] - pixels.shape[0]
    right = shape[1] - pixels.shape[1]
    if not (below or right):
        return pixels
    return cv2.copyMakeBorder(pixels, 0, below, 0, right, border, value=_PADDING)


def _as_float32(probabilities: Array) -> Array:
    """A device gives float16, for which a table is several times as quick as NumPy's conversion."""
    if probabilities.dtype == np.float16:
        return _FLOAT16_VALUES.take(probabilities.view(np.uint16), mode="clip")
    return np.ascontiguousarray(probabilities, np.float32)


def _joined(page: Page, maps: Sequence[Array]) -> Array:
    """Return one map without the padding. Tiles are joined before boxes are drawn, so no line is cut in two."""
    parts = [
        probabilities[: shown.size[0], : shown.size[1]] for shown, probabilities in zip(page.inputs, maps, strict=True)
    ]
    if not page.is_large:
        return _as_float32(parts[0])
    joined = np.zeros(page.pixels.shape[:2], np.float32)
    for shown, part in zip(page.inputs, parts, strict=True):
        np.maximum(joined[shown.tile], _as_float32(part), out=joined[shown.tile])
    return joined
