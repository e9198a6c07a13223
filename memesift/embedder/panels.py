"""Find the parts of an image: the tiles of a long one, and panels, by their straight edges.

A panel is the meme in a screenshot or a border, or a cell of a collage. It takes a few milliseconds, in workers.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from PIL import Image

from memesift._core.records import Array
from memesift._core.regions import Box
from memesift.embedder.boxes import Panel, share_inside

MAX_PANELS = 24
_SIDE = 384  # of the grey copy that is searched, were it square
_MIN_SIDE = 40  # of a panel, in that copy
_MAX_ASPECT = 4
_MIN_EDGE = 0.45  # the share of each side along which the brightness must jump
_RUN = 25  # the shortest straight edge
_EDGES = 10  # that are tried across the short side
_GRID = np.array([1 / 4, 1 / 3, 1 / 2, 2 / 3, 3 / 4])
_SQUARE = np.ones((3, 3), np.uint8)
_MAX_TILES = 10
_LONG = 3, 1000  # the aspect and the length from which an image is cut into tiles


def find_tiles(image: Image.Image) -> list[Box]:
    """Of a very tall or wide image: overlapping parts, without the blank ones."""
    short, long = sorted(image.size)
    if long < max(_LONG[0] * short, _LONG[1]):
        return []
    count = min(_MAX_TILES, math.ceil(long / max(1.3 * short, 400)))
    step = long / count
    spans = [(max(0, round((n - 0.1) * step)), min(long, round((n + 1.1) * step))) for n in range(count)]
    tiles = [(0, start, short, stop) if image.height == long else (start, 0, stop, short) for start, stop in spans]
    return [tile for tile in tiles if np.ptp(image.crop(tile).getextrema(), axis=1).max() > 16]


def find_panels(image: Image.Image) -> list[Panel]:
    """Pictures come first. Panels may overlap, since two cells together are one too. The image itself is none."""
    # Three features ask of one decoded image. Not in its `info`, which crops and copies would inherit.
    if "memesift_panels" not in vars(image):
        vars(image)["memesift_panels"] = _panels(image)
    return list(vars(image)["memesift_panels"])


def _panels(image: Image.Image) -> list[Panel]:
    step = max(1, round((image.width * image.height) ** 0.5 / _SIDE))
    grey = np.asarray(image.convert("L").reduce(step))
    if min(grey.shape) < _MIN_SIDE:
        return []
    ground = _ground(grey)
    content = cv2.absdiff(grey, np.full_like(grey, ground or 0)) > (-1 if ground is None else 3)
    detail = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, _SQUARE) > 16
    filled = grey.size if ground is None else np.count_nonzero(content)

    def scaled(box: Sequence[int]) -> Box:
        return box[0] * step, box[1] * step, min(box[2] * step, image.width), min(box[3] * step, image.height)

    panels = []
    rectangles = _rectangles(grey)
    if rectangles:
        boxes = np.array([box for box, _ in rectangles])
        busy = _Counts(detail).shares(boxes + np.array([3, 3, -3, -3]))
        is_picture = busy > 0.04
        is_inset = np.zeros(len(boxes), bool)
        if ground is not None:
            counts = _Counts(content)
            is_picture &= _are_filled(counts, boxes)
            is_inset = filled - counts.within(boxes) < 0.25 * (grey.size - _areas(boxes))
        for place in np.flatnonzero(busy).tolist():
            box, edge = rectangles[place]
            is_shown = bool(is_picture[place] or (busy[place] > 0.15 and _is_in_grid(box, grey.shape)))
            panels.append(Panel(box=scaled(box), edge=edge, is_picture=is_shown, is_inset=bool(is_inset[place])))
    panels.sort(key=lambda one: (not one.is_picture, not one.is_inset, not _is_cell(one.box, image.size)))
    island = _island(detail if ground is None else detail | (content & (filled < 0.6 * grey.size)))
    if island:
        around = scaled(island)
        if not any(one.is_picture and one.is_inset and share_inside(around, one.box) > 0.7 for one in panels):
            alike = (one for one in panels if min(share_inside(around, one.box), share_inside(one.box, around)) > 0.8)
            panels.insert(0, replace(next(alike, Panel(around, 0, True, True)), is_picture=True, is_inset=True))
    return panels[:MAX_PANELS]


def _rectangles(grey: Array) -> list[tuple[Box, float]]:
    """Each with the share of its weakest side that is an edge, the highest first. The image's own sides are edges."""
    ys, across = _edges(grey)
    xs, down = _edges(cv2.transpose(grey))
    if len(xs) == len(ys) == 2:  # the image's own sides
        return []
    top, bottom = _pairs(ys)
    left, right = _pairs(xs)
    widths = xs[right] - xs[left]
    heights = ys[bottom] - ys[top]
    along_x = (across[:, xs[right]] - across[:, xs[left]]) / widths  # (edges, pairs of the other axis)
    along_y = (down[:, ys[bottom]] - down[:, ys[top]]) / heights
    weakest = np.minimum(np.minimum(along_x[top], along_x[bottom]), np.minimum(along_y[left], along_y[right]).T)
    aspects = heights[:, None] / widths
    weakest[(aspects > _MAX_ASPECT) | (aspects < 1 / _MAX_ASPECT)] = 0
    weakest[np.ix_(heights >= 0.97 * grey.shape[0], widths >= 0.97 * grey.shape[1])] = 0
    rows, columns = np.nonzero(weakest >= _MIN_EDGE)
    boxes = np.column_stack([xs[left[columns]], ys[top[rows]], xs[right[columns]], ys[bottom[rows]]])
    edges = weakest[rows, columns].round(2)
    best = np.argsort(-edges, kind="stable")[: 5 * MAX_PANELS]
    return list(zip(map(tuple, boxes[best].tolist()), edges[best].tolist(), strict=True))


def _island(content: Array) -> Box | None:
    """The box of the one dense patch in a mostly empty image: a meme that is tilted, or that blends into its page."""
    reach = np.ones((2 * (min(content.shape) // 40) + 1,) * 2, np.uint8)
    joined = cv2.morphologyEx(content.view(np.uint8), cv2.MORPH_CLOSE, reach)
    outlines, _ = cv2.findContours(joined, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not outlines:
        return None
    x, y, width, height = cv2.boundingRect(largest := max(outlines, key=cv2.contourArea))
    elsewhere = np.count_nonzero(joined) - np.count_nonzero(joined[y : y + height, x : x + width])
    is_dense = cv2.contourArea(largest) > 0.55 * width * height and min(width, height) >= _MIN_SIDE
    is_alone = width * height < 0.56 * joined.size and elsewhere < 0.15 * (joined.size - width * height)
    return (x, y, x + width, y + height) if is_dense and is_alone else None


def _is_cell(box: Box, size: tuple[int, int]) -> bool:
    """And not a row of them, or two by two: a grid of nine has 35 rectangles."""
    width = box[2] - box[0]
    height = box[3] - box[1]
    return max(width, height) < 1.9 * min(width, height) and _is_in_grid(box, size[::-1])


def _is_in_grid(box: Box, shape: tuple[int, ...]) -> bool:
    """Whether it is one of several equal cells, with up to four on a side."""
    columns = _cells_along(box[0] / shape[1], box[2] / shape[1])
    if not columns:
        return False
    rows = _cells_along(box[1] / shape[0], box[3] / shape[0])
    return bool(rows) and rows * columns > 1


def _cells_along(start: float, stop: float) -> int:
    """Return how many equal cells a side has if one spans these shares of it. Return 0 if no count up to four fits."""
    count = round(1 / (stop - start))
    error = abs(start * count - round(start * count)) + abs((stop - start) * count - 1)
    return count if count <= 4 and error < 0.1 else 0


def _edges(grey: Array) -> tuple[Array, Array]:
    """The rows (k,) with long edges, the first and the last among them, and their running counts of edge pixels."""
    padded = cv2.copyMakeBorder(grey, 4, 4, 0, 0, cv2.BORDER_REPLICATE)
    change = cv2.absdiff(padded[2:], padded[:-2])  # over two rows, since resizing smears an edge
    beside = cv2.min(change[1:-5], change[5:-1])
    jumps = (change[3:-3] > cv2.convertScaleAbs(beside, alpha=4, beta=2)).view(np.uint8)
    # The feet of a line of bold text are in a row too, but with a gap after each letter.
    straight = cv2.morphologyEx(jumps, cv2.MORPH_OPEN, np.ones((1, _RUN), np.uint8))
    lengths = cv2.reduce(straight, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S)[:, 0]
    height, width = grey.shape
    for row in _grid_seams(grey):
        straight[row] = 1
        lengths[row] = width + 1
    found = [0, height]
    most = 2 + _EDGES * min(6, max(1, height / width / 2))
    for row in np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths >= _MIN_SIDE)].tolist():
        if len(found) < most and all(abs(row - known) > 2 for known in found):
            above, below = (_change(padded[at], padded[at + 1], straight[row]) for at in (row + 3, row + 4))
            found.append(row + int(below > above))
    places = np.sort(found)
    is_edge = straight[places - 1] | straight[places % height]
    is_edge[(places == 0) | (places >= height)] = 1
    counts = np.zeros((len(places), width + 1), int)
    np.cumsum(is_edge, axis=1, out=counts[:, 1:])
    return places, counts


def _change(row: Array, next_row: Array, mask: Array) -> float:
    return float(cv2.norm(row, next_row, cv2.NORM_L1, mask))


def _grid_seams(grey: Array) -> list[int]:
    """Between like cells the edge is faint. Text would pass this test too, but seldom lies at a grid's places."""
    rows = np.round(len(grey) * _GRID).astype(int)
    bands = grey[rows[:, None] + np.arange(-6, 6), ::2].astype(np.int16)
    changes = np.abs(bands[:, 1:] - bands[:, :-1])  # (places, 11, w / 2), with the place's own in the middle
    usual = np.minimum(changes[:, 0] + changes[:, 1] + changes[:, 2], changes[:, 8] + changes[:, 9] + changes[:, 10])
    is_jump = 6 * changes[:, 4:7] > (5 * usual + 18)[:, None]  # by 3 more than 2.5 times the usual mean change
    shares = is_jump.sum(axis=2) / is_jump.shape[2]
    return list((rows - 1 + shares.argmax(axis=1))[shares.max(axis=1) > 0.65].tolist())


def _pairs(places: Array) -> tuple[Array, ...]:
    return np.nonzero(places - places[:, None] >= _MIN_SIDE)


def _ground(grey: Array) -> int | None:
    """The one brightness that much of the image's rim has, if there is such a one."""
    rim = np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]])
    counts = np.convolve(np.bincount(rim, minlength=256), [1, 2, 1], "same") / 2
    return int(counts.argmax()) if counts.max() >= 0.2 * len(rim) else None


class _Counts:
    """Counts a mask's pixels in many boxes (n, 4) at once."""

    def __init__(self, mask: Array) -> None:
        self._sums = cv2.integral(mask.view(np.uint8))

    def within(self, boxes: Array) -> Array:
        left, top, right, bottom = boxes.T
        sums = self._sums
        return np.asarray(sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left])

    def shares(self, boxes: Array) -> Array:
        return np.asarray(self.within(boxes) / _areas(boxes))


def _areas(boxes: Array) -> Array:
    return np.asarray((boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1]))


def _are_filled(content: _Counts, boxes: Array) -> Array:
    """Tell for each box whether its content reaches all four of its rims."""
    left, top, right, bottom = boxes.T
    rows = np.maximum(2, (bottom - top) // 12)
    columns = np.maximum(2, (right - left) // 12)
    rims = [
        (left, top, right, top + rows),
        (left, bottom - rows, right, bottom),
        (left, top, left + columns, bottom),
        (right - columns, top, right, bottom),
    ]
    shares = content.shares(np.concatenate(rims, axis=1).T)
    return np.asarray(shares.reshape(4, -1).min(axis=0) >= 0.3)
