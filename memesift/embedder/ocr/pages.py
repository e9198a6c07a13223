"""The geometry of OCR: an image as a page, the boxes in the detector's map, and the lines cut out of the page."""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageOps
from rapidocr.ch_ppocr_det import TextDetector
from rapidocr.ch_ppocr_det.utils import DBPostProcess, DetPreProcess
from rapidocr.utils import process_img

from memesift.records import Array

LINE_HEIGHT = 48  # as the recogniser takes it
NO_BOXES = np.empty((0, 4, 2), np.float32)
_MAX_ASPECT = 4  # the detector scales the short side up, so a narrow image is padded first
_MIN_SIDE = 30
_TO_BOXES = DBPostProcess(thresh=0.3, box_thresh=0.5, unclip_ratio=1.6, use_dilation=True)  # RapidOCR's defaults


@dataclass(frozen=True)
class Frame:
    """The way from a page's pixels back to the image's."""

    height: int  # of the page, before RapidOCR enlarges a tiny one
    width: int
    scale: float  # from there to the image
    steps: dict[str, Any]  # that enlargement, as RapidOCR records it

    def unscaled(self, corners: Array) -> Array:
        mapped: Array = process_img.map_boxes_to_original(corners.copy(), self.steps, self.height, self.width)
        return mapped

    def unscaled_shape(self, height: int, width: int) -> tuple[int, int]:
        ratios = self.steps["preprocess"]
        return round(height * ratios["ratio_h"]), round(width * ratios["ratio_w"])

    def box(self, corners: Any) -> list[int]:
        """Left, top, right and bottom of unscaled corners, in the image's own pixels."""
        points = np.array(corners) * self.scale  # (4, 2)
        return [round(edge) for edge in (*points.min(axis=0), *points.max(axis=0))]


@dataclass(frozen=True)
class Page:
    pixels: Array  # (h, w, 3) uint8, blue first
    frame: Frame

    def for_detector(self, side: float, limit: str) -> Array:
        """With the "min" side at least `side`, or the "max" side at most, and both multiples of 32."""
        resized: Array | None = DetPreProcess(side, limit).resize(self.pixels)
        return np.zeros((32, 32, 3), np.uint8) if resized is None else resized

    def lines(self, boxes: Array, min_width: int, group: int) -> list["Line"]:
        """Each is padded to the widest of its `group` of like ones, as in RapidOCR. Padding changes what is read."""
        crops = [process_img.get_rotate_crop_image(self.pixels, box.copy()) for box in boxes]
        ratios = np.array([crop.shape[1] / crop.shape[0] for crop in crops])
        order, lines = np.argsort(ratios), {}
        for start in range(0, len(crops), group):
            members = order[start : start + group].tolist()
            widest = float(max(min_width / LINE_HEIGHT, *ratios[members]))
            for place in members:
                size = min(int(LINE_HEIGHT * widest), math.ceil(LINE_HEIGHT * ratios[place])), LINE_HEIGHT
                lines[place] = Line(cv2.resize(crops[place], size), crops[place].shape[:2], widest)
        return [lines[place] for place in range(len(crops))]


@dataclass(frozen=True)
class Line:
    pixels: Array  # (LINE_HEIGHT, w, 3) uint8, upright
    shape: tuple[int, int]  # its height and width on the page
    padded_ratio: float  # its width over its height, once it is padded

    @property
    def padded_width(self) -> int:
        return int(LINE_HEIGHT * self.padded_ratio)


def page_of(max_side: int, image: Image.Image, *, fast: bool = False) -> Page:
    scale = max(1.0, max(image.size) / max_side)
    if scale > 1:
        image = image.resize((round(image.width / scale), round(image.height / scale)), Image.Resampling.LANCZOS)
    least = max(image.size) // _MAX_ASPECT
    if min(image.size) < least:
        image = ImageOps.expand(image, (0, 0, max(0, least - image.width), max(0, least - image.height)), fill="grey")
    pixels = cv2.cvtColor(np.asarray(image), cv2.COLOR_RGB2BGR)
    pixels, down, across = process_img.resize_image_within_bounds(pixels, _MIN_SIDE, math.inf)
    steps = {"preprocess": {"ratio_h": down, "ratio_w": across}}
    if not fast:
        pixels, steps = process_img.apply_vertical_padding(pixels, steps, 2 * _MAX_ASPECT, _MIN_SIDE)
    return Page(pixels, Frame(image.height, image.width, scale, steps))


def find_boxes(detected: tuple[Array, tuple[int, int]]) -> Array:
    """From the detector's probabilities (h, w) and the page's height and width, to corners (n, 4, 2)."""
    probabilities, shape = detected
    boxes, _ = _TO_BOXES(probabilities.astype(np.float32, copy=False)[None, None], shape)
    return TextDetector.sorted_boxes(boxes) if len(boxes) else NO_BOXES


def extent(corners: Array) -> tuple[float, float]:
    """A piece's length and height, however it is turned."""
    height, length = sorted(float(np.linalg.norm(corners[0] - corners[other])) for other in (1, 3))
    return length, max(height, 1.0)
