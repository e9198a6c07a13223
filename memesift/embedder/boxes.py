"""Rectangles in an image, in plain Python."""

from collections.abc import Iterable
from dataclasses import dataclass

from memesift._core.regions import Box

MIN_PICTURE = 190  # pixels on a side, were it square. The encoders see a smaller one no better alone
_CLEAR_EDGE = 0.65


@dataclass(frozen=True)
class Panel:
    """A rectangle in an image that is set off by straight edges."""

    box: Box
    edge: float  # the share of its weakest side that is a visible edge
    is_picture: bool  # and not a piece of the page around one
    is_inset: bool  # whether most of the image around it is plain background

    @property
    def is_clear(self) -> bool:
        """Tell whether all four of its sides are clearly visible edges."""
        return self.edge >= _CLEAR_EDGE


def area(box: Box) -> int:
    left, top, right, bottom = box
    return (right - left) * (bottom - top) if right > left and bottom > top else 0


def share_inside(box: Box, other: Box) -> float:
    """Return the share of a box's area that lies in the other."""
    left, top, right, bottom = box
    if left >= other[2] or top >= other[3] or right <= other[0] or bottom <= other[1]:
        return 0.0
    common = (max(left, other[0]), max(top, other[1]), min(right, other[2]), min(bottom, other[3]))
    return area(common) / (area(box) or 1)


def without_overlaps(boxes: Iterable[Box]) -> list[Box]:
    """Drop each box that overlaps an earlier, kept one by a fifth or more of either's area."""
    kept: list[Box] = []
    for box in boxes:
        if all(max(share_inside(other, box), share_inside(box, other)) < 0.2 for other in kept):
            kept.append(box)
    return kept
