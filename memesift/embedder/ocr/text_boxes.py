"""A line or a word as text, with its place in the image and the direction in which it is written."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from bidi.algorithm import get_display

from memesift._core.records import Array
from memesift._core.regions import Box


@dataclass(frozen=True)
class TextBox:
    """A line with its words, or a single word."""

    text: str
    confidence: float
    corners: Array  # (4, 2), in the image's pixels
    words: Sequence["TextBox"] = ()

    @cached_property
    def box(self) -> Box:
        return bounding_box(self.corners)

    @property
    def is_steep(self) -> bool:
        """Tell whether its bounding box is higher than it is wide."""
        left, top, right, bottom = self.box
        return bottom - top > right - left

    def is_sure(self, min_confidence: float) -> bool:
        """Tell whether it has any text, and with at least this confidence."""
        return bool(self.text.strip()) and self.confidence >= min_confidence

    def to_json(self) -> dict[str, Any]:
        return {"word": self.text, "box": [*self.box], "confidence": round(float(self.confidence), 3)}


def bounding_box(points: Array) -> Box:
    """Return the box around points (n, 2), in whole pixels."""
    xs, ys = points.T.tolist()
    return round(min(xs)), round(min(ys)), round(max(xs)), round(max(ys))


def corners_of(lines: Sequence[TextBox]) -> Array:
    """Stack the lines' corners as (n, 4, 2)."""
    return np.array([line.corners for line in lines]).reshape(-1, 4, 2)


def in_logical_order(visual: str) -> str:
    """Put characters that were recognised from left to right into the order in which they are typed.

    The bidirectional algorithm is made for the opposite way, but it undoes itself.
    """
    if visual.isascii() or not any(unicodedata.bidirectional(letter) in ("AL", "R") for letter in visual):
        return visual
    return str(get_display(visual, base_dir="R" if is_right_to_left(visual) else "L"))


def is_right_to_left(text: str) -> bool:
    """Tell whether most of a text's letters are written from right to left."""
    if text.isascii():
        return False
    directions = [unicodedata.bidirectional(letter) for letter in text]
    return directions.count("AL") + directions.count("R") > directions.count("L")
