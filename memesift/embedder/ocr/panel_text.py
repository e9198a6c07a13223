"""Find the panels that hold a text of their own. A door's edge or a bold letter makes a rectangle too."""

from collections.abc import Sequence
from typing import NamedTuple

from memesift._core.records import Array
from memesift._core.regions import Box
from memesift.embedder.boxes import area, without_overlaps
from memesift.embedder.ocr.line_reading import LineReading
from memesift.embedder.ocr.pages import Placement, extent

_MIN_SIDE = 0.2  # of the image's short side
_SLACK = 0.06  # of a cell's side: a gutter, or an edge that was found a little off


class _Midline(NamedTuple):
    """The middle of a line of text, from its start to its end."""

    start: list[float]
    end: list[float]
    length: float
    height: float


def panels_with_own_text(
    panels: Sequence[Box], image_size: tuple[int, int], lines: Sequence[tuple[Array, LineReading]]
) -> list[Box]:
    """Return the large panels that no line runs out of, except between two words and into a like cell beside it.

    Each of `lines` comes with its corners in the image. Of two panels that overlap, the smaller is kept.
    """
    min_side = _MIN_SIDE * min(image_size)
    large_panels = [box for box in panels if min(box[2] - box[0], box[3] - box[1]) >= min_side]
    midlines = [(_midline(corners), line) for corners, line in lines]

    def holds_its_text(panel: Box) -> bool:
        crossings = []
        for midline, line in midlines:
            crossings += [(line, share) for share in _crossings(midline, panel)]
        if not crossings:
            return True
        has_neighbour = any(_are_neighbours(panel, other) for other in large_panels)
        return has_neighbour and all(line.split(share) for line, share in crossings)

    holding = [panel for panel in large_panels if holds_its_text(panel)]
    return without_overlaps(sorted(holding, key=area))


def split_by_panel(placement: Placement, line: LineReading, panels: Sequence[Box]) -> list[LineReading]:
    """Split a line wherever a panel's edge runs between two of its words.

    The detector joins the captions of two cells where they nearly touch.
    """
    if not panels:
        return [line]
    midline = _midline(placement.in_image(line.corners))
    for panel in panels:
        for share in _crossings(midline, panel):
            halves = line.split(share)
            if halves:
                before, after = halves
                return split_by_panel(placement, before, panels) + split_by_panel(placement, after, panels)
    return [line]


def _are_neighbours(box: Box, other: Box) -> bool:
    """Tell whether one box is the other, moved on by its width or its height."""
    width = box[2] - box[0]
    height = box[3] - box[1]
    # How far each edge has moved, in widths or heights.
    left = abs(other[0] - box[0]) / width
    top = abs(other[1] - box[1]) / height
    right = abs(other[2] - box[2]) / width
    bottom = abs(other[3] - box[3]) / height
    is_in_same_row = max(abs(left - 1), abs(right - 1), top, bottom) < _SLACK
    is_in_same_column = max(left, right, abs(top - 1), abs(bottom - 1)) < _SLACK
    return is_in_same_row or is_in_same_column


def _midline(corners: Array) -> _Midline:
    first, second, third, fourth = corners.tolist()
    start = [(first[0] + fourth[0]) / 2, (first[1] + fourth[1]) / 2]
    end = [(second[0] + third[0]) / 2, (second[1] + third[1]) / 2]
    length, height = extent(corners)
    return _Midline(start=start, end=end, length=length, height=height)


def _crossings(midline: _Midline, box: Box) -> list[float]:
    """Return where the sides of a box cut through a line, as shares of its length."""
    start, end, length, height = midline
    is_vertical = abs(end[1] - start[1]) > abs(end[0] - start[0])
    along = 1 if is_vertical else 0
    across = 1 - along
    middle = (start[across] + end[across]) / 2
    is_level_with_box = box[across] < middle < box[across + 2]
    if not is_level_with_box or length < 2 * height or end[along] == start[along]:
        return []
    shares = [(side - start[along]) / (end[along] - start[along]) for side in (box[along], box[along + 2])]
    margin = 0.7 * height
    return sorted(share for share in shares if margin < share * length < length - margin)
