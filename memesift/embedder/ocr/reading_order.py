"""Put pieces of text into the order in which a person reads them: by panel, then by paragraph, then by row."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse.csgraph import connected_components

from memesift._core.records import Array
from memesift._core.regions import Box

Rows = list[list[int]]  # of the pieces' places


def rows_of(corners: Array) -> Rows:
    """Pieces (n, 4, 2) by their height alone. RapidOCR's own fixed tolerance shuffles the words of large text."""
    middles = corners[..., 1].mean(axis=1)
    heights = np.ptp(corners[..., 1], axis=1)
    rows: Rows = []
    for piece in np.argsort(middles, kind="stable").tolist():
        first = rows[-1][0] if rows else piece
        if rows and middles[piece] - middles[first] < 0.4 * min(heights[piece], heights[first]):
            rows[-1].append(piece)
        else:
            rows.append([piece])
    return [sorted(row, key=lambda piece: corners[piece, :, 0].mean()) for row in rows]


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
    along = corners[:, 1] - corners[:, 0]
    down = corners[:, 3] - corners[:, 0]
    lengths = np.linalg.norm(along, axis=1)
    signed = along[:, 0] * down[:, 1] - along[:, 1] * down[:, 0]
    angles = np.arctan2(along[:, 1], along[:, 0])
    kinds = np.round(angles / (np.pi / 2)).astype(int) % 4 + 4 * (signed < 0)
    most = kinds == np.bincount(kinds, np.abs(signed)).argmax()
    x, y = along[most].sum(axis=0) / max(1e-6, float(np.linalg.norm(along[most].sum(axis=0))))
    forwards = -1 if lengths[right_to_left].sum() > lengths.sum() / 2 else 1
    downwards = -1 if signed[most][0] < 0 else 1
    return np.array([[forwards * x, -downwards * y], [forwards * y, downwards * x]])


def _paragraphs(corners: Array) -> list[Array]:
    """Groups of pieces that lie within a line's height of each other."""
    low = corners.min(axis=1)
    high = corners.max(axis=1)
    reach = (high - low).min(axis=1, keepdims=True) * [0.4, 0.5]
    before = (low - reach)[:, None] < (high + reach)[None]
    count, groups = connected_components((before & before.transpose(1, 0, 2)).all(axis=2), directed=False)
    return [np.flatnonzero(groups == group) for group in range(count)]


def _by_gaps(spans: Array, places: Array) -> list[int]:
    """The XY-cut of boxes (n, 2, 2): into bands where a gap runs across, and each of those into columns."""
    for axis in (1, 0):
        places = places[np.argsort(spans[places, 0, axis], kind="stable")]
        starts, ends = spans[places, :, axis].T
        slack = 0.05 * (ends - starts)
        gaps = np.flatnonzero((starts + slack)[1:] >= np.maximum.accumulate(ends - slack)[:-1])
        if len(gaps):
            return [place for part in np.split(places, gaps + 1) for place in _by_gaps(spans, part)]
    return list(places[np.argsort(spans[places, 0, 1], kind="stable")].tolist())
