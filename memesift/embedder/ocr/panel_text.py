"""Which panels hold a text of their own. A door's edge or a bold letter makes a rectangle too."""

from collections.abc import Sequence

import numpy as np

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

    def holds_its_text(box: Box) -> bool:
        splits = [line.split(share) for corners, line in lines for share in _crossings(corners, box)]
        return not splits or (all(splits) and any(_are_neighbours(box, other) for other in large))

    return without_overlaps(sorted(filter(holds_its_text, large), key=area))


def split_by_panel(frame: Frame, line: Steps, panels: Sequence[Box]) -> list[Steps]:
    """The detector joins the captions of two cells where they nearly touch."""
    for share in (share for box in panels for share in _crossings(frame.in_image(line.corners), box)):
        halves = line.split(share)
        if halves:
            return [part for half in halves for part in split_by_panel(frame, half, panels)]
    return [line]


def _are_neighbours(box: Box, other: Box) -> bool:
    """Whether one is the other, moved on by its own width or height."""
    sides = np.array([box[2] - box[0], box[3] - box[1]] * 2)
    moves = np.abs(np.subtract(other, box)) / sides
    return any(np.abs(moves - one).max() < _SLACK for one in ([1, 0, 1, 0], [0, 1, 0, 1]))


def _crossings(corners: Array, box: Box) -> list[float]:
    """Where the sides of a box cut through a line, as shares of its length."""
    start = corners[[0, 3]].mean(axis=0)
    end = corners[[1, 2]].mean(axis=0)
    axis = int(np.abs(end - start).argmax())
    length, height = extent(corners)
    if not box[1 - axis] < (start + end)[1 - axis] / 2 < box[3 - axis] or length < 2 * height:
        return []
    shares = [float((side - start[axis]) / (end - start)[axis]) for side in box[axis::2]]
    return sorted(share for share in shares if 0.7 * height < share * length < length - 0.7 * height)
