"""Find the lines that the detector sees and that fit no straight box, such as text on an arch or a wave."""

from typing import NamedTuple

import cv2
import numpy as np

from memesift._core.records import Array

_MIN_PROBABILITY = 0.3  # as for the boxes
# In an image without text, the detector often marks a face or a shape. That fades out, and a line ends sharply.
_SHARP_FALL = 0.7  # of the probability
_SHARP_WITHIN = np.ones((7, 7), np.uint8)  # pixels
_MIN_SHARP_SHARE = 0.3  # of the outline
_MAX_FILL = 0.75  # of the least rectangle around it. A straight line fills nearly all of that
_HEIGHT_OF_CORE = 0.5  # the detector marks only the middle of a line, about this share of its height


class Curve(NamedTuple):
    corners: Array  # (4, 2): the least rectangle around it, on the page
    length: float  # along the curve, where its edges are sharp
    height: float  # of its letters


def find_curves(probabilities: Array, shape: tuple[int, int]) -> list[Curve]:
    """Find the curved lines in the detector's `probabilities` (h, w), for a page whose height and width are `shape`."""
    mask = (probabilities > _MIN_PROBABILITY).astype(np.uint8)
    scale = np.array(shape[::-1]) / mask.shape[::-1]
    outlines, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    curves = []
    for outline in outlines:
        rectangle = cv2.minAreaRect(outline)
        area = cv2.contourArea(outline)
        _, (width, height), _ = rectangle
        if not area or area > _MAX_FILL * width * height:
            continue
        sharp_share = _sharp_share(probabilities, outline)
        if sharp_share < _MIN_SHARP_SHARE:
            continue
        length = cv2.arcLength(outline, True) / 2
        curves.append(
            Curve(
                corners=(cv2.boxPoints(rectangle) * scale).astype(np.float32),
                length=sharp_share * length * scale.mean(),
                height=area / length / _HEIGHT_OF_CORE * scale.mean(),
            )
        )
    return curves


def _sharp_share(probabilities: Array, outline: Array) -> float:
    """Return the share of an outline along which the probability falls sharply."""
    left, top, width, height = cv2.boundingRect(outline)
    reach = len(_SHARP_WITHIN) // 2
    first_row = max(0, top - reach)
    first_column = max(0, left - reach)
    around = probabilities[first_row : top + height + reach, first_column : left + width + reach]
    falls = cv2.morphologyEx(around, cv2.MORPH_GRADIENT, _SHARP_WITHIN)
    columns, rows = outline[:, 0].T
    return float((falls[rows - first_row, columns - first_column] > _SHARP_FALL).mean())
