"""Put pieces of text into the order in which a person reads them: by panel, then by paragraph, then by row."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import compress

import numpy as np

from memesift._core.records import Array
from memesift._core.regions import Box

Rows = list[list[int]]  # of the pieces' places


def rows_of(corners: Array) -> Rows:
    """Pieces (n, 4, 2) by their height alone. RapidOCR's own fixed tolerance shuffles the words of large text."""
    downs = corners[..., 1].tolist()
    middles = [sum(own) / 4 for own in downs]
    heights = [max(own) - min(own) for own in downs]
    rows: Rows = []
    for piece in sorted(range(len(middles)), key=middles.__getitem__):
        first = rows[-1][0] if rows else piece
        if rows and middles[piece] - middles[first] < 0.4 * min(heights[piece], heights[first]):
            rows[-1].append(piece)
        else:
            rows.append([piece])
    acrosses = corners[..., 0].tolist()
    return [sorted(row, key=lambda piece: sum(acrosses[piece])) for row in rows]


def reading_order(corners: Array, right_to_left: Array, panels: Sequence[Box] = ()) -> Rows:
    """`corners` (n, 4, 2) start at the top left as each piece is read, and `right_to_left` (n,) is true for Arabic."""

    def within(places: Array, panels: Sequence[Box]) -> Rows:
        turn = _upright(corners[places], right_to_left[places])
        middles = corners[places].mean(axis=1)
        blocks = list[tuple[Array, Rows]]()
        is_free = np.ones(len(places), bool)
        for box in map(np.array, panels):
            inside = is_free & ((box[:2] <= middles) & (middles < box[2:])).all(axis=1)
            if inside.any():
                blocks.append((box[[[0, 1], [2, 1], [2, 3], [0, 3]]], within(places[inside], ())))
                is_free &= ~inside
        for own in (places[is_free][some] for some in _paragraphs(corners[places[is_free]] @ turn)):
            rows = rows_of(corners[own] @ _upright(corners[own], right_to_left[own]))
            blocks.append((corners[own].reshape(-1, 2), [own[row].tolist() for row in rows]))
        spans = np.array([[(points @ turn).min(axis=0), (points @ turn).max(axis=0)] for points, _ in blocks])
        return [row for place in _by_gaps(spans, np.arange(len(blocks))) for row in blocks[place][1]]

    return within(np.arange(len(corners)), panels) if len(corners) else []


def _upright(corners: Array, right_to_left: Array) -> Array:
    """(2, 2): takes points to where most of this text runs along the first axis, and its rows follow on the second."""
    kinds = defaultdict(list)  # by quarter turn and by whether they are mirrored: each piece's area and direction
    lengths = []
    for (x, y), end, _, below in corners.tolist():
        along = (end[0] - x, end[1] - y)
        area = along[0] * (below[1] - y) - along[1] * (below[0] - x)
        quarter = round(math.atan2(along[1], along[0]) / (math.pi / 2)) % 4
        kinds[area < 0, quarter].append((abs(area), *along))
        lengths.append(math.hypot(*along))
    totals = {kind: [sum(column) for column in zip(*pieces, strict=True)] for kind, pieces in sorted(kinds.items())}
    is_mirrored, quarter = max(totals, key=lambda kind: totals[kind][0])
    _, x, y = totals[is_mirrored, quarter]
    forwards = -1 if sum(compress(lengths, right_to_left)) > sum(lengths) / 2 else 1
    downwards = -1 if is_mirrored else 1
    axes = np.array([[forwards * x, -downwards * y], [forwards * y, downwards * x]])
    return np.asarray(axes / max(1e-6, math.hypot(x, y)))


def _paragraphs(corners: Array) -> list[Array]:
    """Groups of pieces that lie within a line's height of each other."""
    if len(corners) < 2:
        return [np.array([0])] if len(corners) else []
    low = corners.min(axis=1)
    high = corners.max(axis=1)
    reach = (high - low).min(axis=1, keepdims=True) * [0.4, 0.5]
    before = (low - reach)[:, None] < (high + reach)[None]
    touches = (before & before.transpose(1, 0, 2)).all(axis=2)
    groups = np.arange(len(corners))
    while True:  # each piece takes the least number among its neighbours, until none changes
        least = np.where(touches, groups, groups[:, None]).min(axis=1)
        if (least == groups).all():
            break
        groups = least[least]
    return [np.flatnonzero(groups == group) for group in sorted(set(groups.tolist()))]


def _by_gaps(spans: Array, places: Array) -> list[int]:
    """The XY-cut of boxes (n, 2, 2): into bands where a gap runs across, and each of those into columns."""
    if len(places) == 1:
        return [int(places[0])]
    for axis in (1, 0):
        places = places[np.argsort(spans[places, 0, axis], kind="stable")]
        starts, ends = spans[places, :, axis].T
        slack = 0.05 * (ends - starts)
        gaps = np.flatnonzero((starts + slack)[1:] >= np.maximum.accumulate(ends - slack)[:-1])
        if len(gaps):
            return [place for part in np.split(places, gaps + 1) for place in _by_gaps(spans, part)]
    return list(places[np.argsort(spans[places, 0, 1], kind="stable")].tolist())
