"""Which panels hold a text of their own. A door's edge or a bold letter makes a rectangle too."""

from collections.abc import Sequence
from typing import NamedTuple

from memesift._core.records import Array
from memesift._core.regions import Box
from memesift.embedder.boxes import area, without_overlaps
from memesift.embedder.ocr.pages import Frame, extent
from memesift.embedder.ocr.steps import Steps

_MIN_SIDE = 0.2  # of the image's short side
_SLACK = 0.06  # of a cell's side: a gutter, or an edge that was found a little off


def ordering_panels(panels: Sequence[Box], size: tuple[int, int], lines: Sequence[tuple[Array, Steps]]) -> list[Box]:
    """No line runs out of one, unless into a like cell beside it, and between two words. `lines` have their corners."""
    large = [box for box in panels if min(box[2] - box[0], box[3] - box[1]) >= _MIN_SIDE * min(size)]

    courses = [(_course(corners), line) for corners, line in lines]

    def holds_its_text(box: Box) -> bool:
        crossings = [(line, share) for course, line in courses for share in _crossings(course, box)]
        if not crossings:
            return True
        has_neighbour = any(_are_neighbours(box, other) for other in large)
        return has_neighbour and all(line.split(share) for line, share in crossings)

    return without_overlaps(sorted(filter(holds_its_text, large), key=area))


def split_by_panel(frame: Frame, line: Steps, panels: Sequence[Box]) -> list[Steps]:
    """The detector joins the captions of two cells where they nearly touch."""
    if not panels:
        return [line]
    course = _course(frame.in_image(line.corners))
    for share in (share for box in panels for share in _crossings(course, box)):
        halves = line.split(share)
        if halves:
            return [part for half in halves for part in split_by_panel(frame, half, panels)]
    return [line]


def _are_neighbours(box: Box, other: Box) -> bool:
    """Whether one is the other, moved on by its own width or height."""
    left, right = (abs(other[side] - box[side]) / (box[2] - box[0]) for side in (0, 2))
    top, bottom = (abs(other[side] - box[side]) / (box[3] - box[1]) for side in (1, 3))
    is_beside = max(abs(left - 1), abs(right - 1), top, bottom) < _SLACK
    return is_beside or max(left, right, abs(top - 1), abs(bottom - 1)) < _SLACK


class _Course(NamedTuple):
    """A line's middle, from its start to its end."""

    start: list[float]
    end: list[float]
    length: float
    height: float


def _course(corners: Array) -> _Course:
    first, second, third, fourth = corners.tolist()
    start = [(first[0] + fourth[0]) / 2, (first[1] + fourth[1]) / 2]
    end = [(second[0] + third[0]) / 2, (second[1] + third[1]) / 2]
    return _Course(start, end, *extent(corners))


def _crossings(course: _Course, box: Box) -> list[float]:
    """Return where the sides of a box cut through a line, as shares of its length."""
    start, end, length, height = course
    axis = int(abs(end[1] - start[1]) > abs(end[0] - start[0]))
    middle = (start[1 - axis] + end[1 - axis]) / 2
    if not box[1 - axis] < middle < box[3 - axis] or length < 2 * height or end[axis] == start[axis]:
        return []
    shares = [(side - start[axis]) / (end[axis] - start[axis]) for side in box[axis::2]]
    return sorted(share for share in shares if 0.7 * height < share * length < length - 0.7 * height)
