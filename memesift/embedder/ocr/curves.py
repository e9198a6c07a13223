"""Find the lines that the detector sees and that fit no straight box, such as print on an arch or a wave."""

from typing import NamedTuple

import cv2
import numpy as np

from memesift._core.records import Array

_MIN_PROBABILITY = 0.3  # as for the boxes
_MIN_CONFIDENCE = 0.6
_MAX_FILL = 0.75  # of the least rectangle around it. A straight line fills nearly all of that
_HEIGHT_OF_CORE = 0.5  # the detector marks only the middle of a line, about this share of its height


class Curve(NamedTuple):
    corners: Array  # (4, 2): the least rectangle around it, on the page
    length: float  # along the curve
    height: float  # of its letters


def find_curves(probabilities: Array, shape: tuple[int, int]) -> list[Curve]:
    """`probabilities` (h, w) are the detector's, for a page of the height and width in `shape`."""
    mask = (probabilities > _MIN_PROBABILITY).astype(np.uint8)
    scale = np.array(shape[::-1]) / mask.shape[::-1]
    outlines, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    curves = []
    for outline in outlines:
        rectangle = cv2.minAreaRect(outline)
        area = cv2.contourArea(outline)
        if not area or area > _MAX_FILL * rectangle[1][0] * rectangle[1][1]:
            continue
        left, top, width, height = cv2.boundingRect(outline)
        inside = cv2.drawContours(np.zeros((height, width), np.uint8), [outline], -1, [1], -1, offset=(-left, -top))
        if probabilities[top : top + height, left : left + width][inside > 0].mean() < _MIN_CONFIDENCE:
            continue
        length = cv2.arcLength(outline, True) / 2
        curves.append(
            Curve(
                corners=(cv2.boxPoints(rectangle) * scale).astype(np.float32),
                length=length * scale.mean(),
                height=area / length / _HEIGHT_OF_CORE * scale.mean(),
            )
        )
    return curves
