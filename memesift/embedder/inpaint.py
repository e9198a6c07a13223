"""Inpaint the text in an image, so that an encoder describes the scene and does not read the joke."""

from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFilter

VERSION = 1  # part of an inpainted feature's identity: raise it with any change to the result
_MARGIN = 0.2  # of a box's height, on each side: OCR's boxes cut close, and meme fonts have outlines
_SIDE = 192  # holes are filled at this size. The fill has no detail anyway, and its cost grows with their area


def text_boxes(ocr: Mapping[str, Any]) -> list[tuple[int, int, int, int]]:
    """Return (left, top, right, bottom) for each piece of text in an `ocr` value's details, with a margin."""
    boxes = []
    for piece in (*ocr["words"], *ocr["unsure"]):
        left, top, right, bottom = piece["box"]
        margin = max(2, round(_MARGIN * min(bottom - top, 2 * (right - left))))
        boxes.append((left - 2 * margin, top - margin, right + 2 * margin, bottom + margin))
    return boxes


def text_mask(size: tuple[int, int], ocr: Mapping[str, Any]) -> Image.Image:
    """Return a grey image of this size that is 255 where `ocr` found text, and 0 elsewhere."""
    mask = Image.new("L", size)
    for box in text_boxes(ocr):
        ImageDraw.Draw(mask).rectangle(box, fill=255)
    return mask


def inpaint(image: Image.Image, ocr: Mapping[str, Any]) -> Image.Image:
    """Fill each box of text that `ocr` found from its surroundings, by Telea's method. Other pixels stay the same."""
    mask = text_mask(image.size, ocr)
    if mask.getbbox() is None:
        return image
    scale = min(1.0, _SIDE / max(image.size))
    small = max(2, round(image.width * scale)), max(2, round(image.height * scale))
    holes = np.asarray(mask.resize(small, Image.Resampling.BOX)) > 0
    if holes.all():  # nothing is left to fill from
        return image.resize((1, 1), Image.Resampling.BOX).resize(image.size)
    pixels = np.asarray(image.resize(small, Image.Resampling.BOX))
    filled = Image.fromarray(cv2.inpaint(pixels, holes.astype(np.uint8), 3, cv2.INPAINT_TELEA))
    smooth = filled.filter(ImageFilter.GaussianBlur(1)).resize(image.size, Image.Resampling.BICUBIC)
    return Image.composite(smooth, image, mask)
