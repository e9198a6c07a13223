"""Put lines of text into the order in which a person reads them: by panel, then by paragraph, then by row."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from memesift._core.records import Array
from memesift._core.regions import Box

Rows = list[list[int]]  # the indices of the lines in each row


class _Block(NamedTuple):
    """A panel or a paragraph, which is read to its end before the next."""

    points: Array  # (n, 2): its corners, or those of its lines
    rows: Rows


def rows_of(corners: Array) -> Rows:
    """Group lines (n, 4, 2) into rows from top to bottom, and order each row from left to right.

    The tolerance grows with the lines' height. RapidOCR's fixed one shuffles the words of large text.
    """
    corner_ys = corners[..., 1].tolist()
    middles = [sum(ys) / 4 for ys in corner_ys]
    heights = [max(ys) - min(ys) for ys in corner_ys]
    rows: Rows = []
    for line in sorted(range(len(middles)), key=lambda line: middles[line]):
        first = rows[-1][0] if rows else line
        if rows and middles[line] - middles[first] < 0.4 * min(heights[line], heights[first]):
            rows[-1].append(line)
        else:
            rows.append([line])
    corner_xs = corners[..., 0].tolist()
    return [sorted(row, key=lambda line: sum(corner_xs[line])) for row in rows]


def reading_order(corners: Array, right_to_left: Array, panels: Sequence[Box] = ()) -> Rows:
    """Return the lines' indices in rows, in the order in which they are read.

    `corners` (n, 4, 2) start at the top left as each line is read, and `right_to_left` (n,) is true for Arabic.
    """
    if not len(corners):
        return []
    to_upright = _upright_transform(corners, right_to_left)
    middles = corners.mean(axis=1)
    blocks = []
    is_outside_panels = np.ones(len(corners), bool)
    for left, top, right, bottom in panels:
        is_inside = ((middles >= (left, top)) & (middles < (right, bottom))).all(axis=1)
        members = np.flatnonzero(is_inside & is_outside_panels)
        if len(members):
            rows = reading_order(corners[members], right_to_left[members])
            points = np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
            blocks.append(_Block(points=points, rows=[members[row].tolist() for row in rows]))
            is_outside_panels[members] = False

    remaining = np.flatnonzero(is_outside_panels)
    for paragraph in _paragraphs(corners[remaining] @ to_upright):
        members = remaining[paragraph]
        rows = rows_of(corners[members] @ _upright_transform(corners[members], right_to_left[members]))
        blocks.append(_Block(points=corners[members].reshape(-1, 2), rows=[members[row].tolist() for row in rows]))

    upright_points = [block.points @ to_upright for block in blocks]
    bounds = np.array([[points.min(axis=0), points.max(axis=0)] for points in upright_points])
    order = _xy_cut(bounds, np.arange(len(blocks)))
    return [row for index in order for row in blocks[index].rows]


def _upright_transform(corners: Array, right_to_left: Array) -> Array:
    """Return the matrix (2, 2) that maps points so that most of the text runs along x, and its rows follow on y."""
    # The lines' areas and directions, by whether they are mirrored and by their quarter turn.
    areas = defaultdict(list)
    directions = defaultdict(list)
    lengths = []
    for start, end, _, below in corners.tolist():
        along_x = end[0] - start[0]
        along_y = end[1] - start[1]
        signed_area = along_x * (below[1] - start[1]) - along_y * (below[0] - start[0])
        quarter = round(math.atan2(along_y, along_x) / (math.pi / 2)) % 4
        orientation = (signed_area < 0, quarter)
        areas[orientation].append(abs(signed_area))
        directions[orientation].append((along_x, along_y))
        lengths.append(math.hypot(along_x, along_y))
    is_mirrored, quarter = max(sorted(areas), key=lambda orientation: sum(areas[orientation]))
    x = sum(along_x for along_x, _ in directions[is_mirrored, quarter])
    y = sum(along_y for _, along_y in directions[is_mirrored, quarter])
    is_mostly_right_to_left = sum(compress(lengths, right_to_left)) > sum(lengths) / 2
    forwards = -1 if is_mostly_right_to_left else 1
    downwards = -1 if is_mirrored else 1
    axes = np.array([[forwards * x, -downwards * y], [forwards * y, downwards * x]])
    return np.asarray(axes / max(1e-6, math.hypot(x, y)))


def _paragraphs(corners: Array) -> list[Array]:
    """Group upright lines (n, 4, 2) that lie within a line's height of each other. Return each group's indices."""
    if not len(corners):
        return []
    if len(corners) == 1:
        return [np.array([0])]
    low = corners.min(axis=1)
    high = corners.max(axis=1)
    reach = (high - low).min(axis=1, keepdims=True) * [0.4, 0.5]
    starts_before_end = (low - reach)[:, None] < (high + reach)[None]
    touches = (starts_before_end & starts_before_end.transpose(1, 0, 2)).all(axis=2)
    groups = np.arange(len(corners))
    while True:  # each line takes the least number among its neighbours, until none changes
        least = np.where(touches, groups, groups[:, None]).min(axis=1)
        if (least == groups).all():
            break
        groups = least[least]
    return [np.flatnonzero(groups == group) for group in sorted(set(groups.tolist()))]


def _xy_cut(bounds: Array, indices: Array) -> list[int]:
    """Order these boxes by cutting them into bands where a gap runs across, and each band into columns.

    `bounds` (n, 2, 2) has the top left and the bottom right of every box.
    """
    if len(indices) == 1:
        return [int(indices[0])]
    for axis in (1, 0):
        indices = indices[np.argsort(bounds[indices, 0, axis], kind="stable")]
        starts, ends = bounds[indices, :, axis].T
        slack = 0.05 * (ends - starts)
        furthest_ends = np.maximum.accumulate(ends - slack)
        gaps = np.flatnonzero((starts + slack)[1:] >= furthest_ends[:-1])
        if len(gaps):
            parts = np.split(indices, gaps + 1)
            return [index for part in parts for index in _xy_cut(bounds, part)]
    from_the_top = np.argsort(bounds[indices, 0, 1], kind="stable")
    return list(indices[from_the_top].tolist())
