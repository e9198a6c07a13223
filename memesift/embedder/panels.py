"""Find the parts of an image: the tiles of a long one, and panels, by their straight edges.

A panel is the meme in a screenshot or a border, or a cell of a collage. It takes a few milliseconds, in workers.
"""

import math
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
# An image with at least this aspect and this length is cut into tiles.
_LONG_ASPECT = 3
_LONG_SIDE = 1000


def find_tiles(image: Image.Image) -> list[Box]:
    """Cut a very tall or wide image into overlapping tiles, and drop the blank ones. Other images have no tiles."""
    short, long = sorted(image.size)
    if long < max(_LONG_ASPECT * short, _LONG_SIDE):
        return []
    count = min(_MAX_TILES, math.ceil(long / max(1.3 * short, 400)))
    step = long / count
    spans = [(max(0, round((n - 0.1) * step)), min(long, round((n + 1.1) * step))) for n in range(count)]
    tiles = [(0, start, short, stop) if image.height == long else (start, 0, stop, short) for start, stop in spans]
    return [tile for tile in tiles if np.ptp(image.crop(tile).getextrema(), axis=1).max() > 16]


def find_panels(image: Image.Image) -> list[Panel]:
    """Return an image's panels, pictures first. Two cells together are a panel too, but the whole image is not."""
    # Three features ask of one decoded image. Not in its `info`, which crops and copies would inherit.
    if "memesift_panels" not in vars(image):
        vars(image)["memesift_panels"] = _panels(image)
    return list(vars(image)["memesift_panels"])


def _panels(image: Image.Image) -> list[Panel]:
    """Search a small grey copy of an image for panels, and return them in the image's own pixels, the best first."""
    step = max(1, round((image.width * image.height) ** 0.5 / _SIDE))
    grey = np.asarray(image.convert("L").reduce(step))
    if min(grey.shape) < _MIN_SIDE:
        return []
    background = _background(grey)
    detail = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, _SQUARE) > 16
    content = None if background is None else cv2.absdiff(grey, np.full_like(grey, background)) > 3

    def scaled(box: Box) -> Box:
        left, top, right, bottom = box
        return left * step, top * step, min(right * step, image.width), min(bottom * step, image.height)

    panels = [replace(panel, box=scaled(panel.box)) for panel in _edged_panels(grey, detail, content)]
    panels.sort(key=lambda panel: (not panel.is_picture, not panel.is_inset, not _is_cell(panel.box, image.size)))
    if content is not None and np.count_nonzero(content) < 0.6 * grey.size:
        island = _island(detail | content)
    else:
        island = _island(detail)
    if island:
        panels = _with_island_first(panels, scaled(island))
    return panels[:MAX_PANELS]


def _edged_panels(grey: Array, detail: Array, content: Array | None) -> list[Panel]:
    """Return the rectangles with visible edges and some detail inside, in the pixels of `grey`.

    `detail` marks where the brightness changes, and `content` what differs from a plain background, if there is one.
    """
    rectangles = _rectangles(grey)
    if not rectangles:
        return []
    boxes = np.array([box for box, _ in rectangles])
    detail_shares = _Counts(detail).shares(boxes + np.array([3, 3, -3, -3]))
    is_picture = detail_shares > 0.04
    is_inset = np.zeros(len(boxes), bool)
    if content is not None:
        counts = _Counts(content)
        is_picture &= _are_filled(counts, boxes)
        content_outside = np.count_nonzero(content) - counts.within(boxes)
        is_inset = content_outside < 0.25 * (grey.size - _areas(boxes))
    panels = []
    for index in np.flatnonzero(detail_shares).tolist():
        box, edge = rectangles[index]
        is_shown = is_picture[index] or (detail_shares[index] > 0.15 and _is_in_grid(box, grey.shape))
        panels.append(Panel(box=box, edge=edge, is_picture=bool(is_shown), is_inset=bool(is_inset[index])))
    return panels


def _with_island_first(panels: list[Panel], island: Box) -> list[Panel]:
    """Put an island first as an inset picture, unless one covers it. A panel that nearly matches lends it its box."""
    if any(panel.is_picture and panel.is_inset and share_inside(island, panel.box) > 0.7 for panel in panels):
        return panels
    for panel in panels:
        if min(share_inside(island, panel.box), share_inside(panel.box, island)) > 0.8:
            return [replace(panel, is_picture=True, is_inset=True), *panels]
    return [Panel(box=island, edge=0, is_picture=True, is_inset=True), *panels]


def _rectangles(grey: Array) -> list[tuple[Box, float]]:
    """Return the boxes whose four sides follow edges, each with the visible share of its weakest side.

    The highest share comes first. The image's own sides count as edges.
    """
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
    """Return the box of the one dense patch in a mostly empty mask: a meme that is tilted, or blends into its page."""
    reach = np.ones((2 * (min(content.shape) // 40) + 1,) * 2, np.uint8)
    joined = cv2.morphologyEx(content.view(np.uint8), cv2.MORPH_CLOSE, reach)
    outlines, _ = cv2.findContours(joined, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not outlines:
        return None
    largest = max(outlines, key=cv2.contourArea)
    x, y, width, height = cv2.boundingRect(largest)
    elsewhere = np.count_nonzero(joined) - np.count_nonzero(joined[y : y + height, x : x + width])
    is_dense = cv2.contourArea(largest) > 0.55 * width * height and min(width, height) >= _MIN_SIDE
    is_alone = width * height < 0.56 * joined.size and elsewhere < 0.15 * (joined.size - width * height)
    return (x, y, x + width, y + height) if is_dense and is_alone else None


def _is_cell(box: Box, size: tuple[int, int]) -> bool:
    """Tell whether a box is a roughly square cell of a grid, and not a row of cells. `size` is (width, height)."""
    width = box[2] - box[0]
    height = box[3] - box[1]
    return max(width, height) < 1.9 * min(width, height) and _is_in_grid(box, size[::-1])


def _is_in_grid(box: Box, shape: tuple[int, ...]) -> bool:
    """Tell whether a box is one of several equal cells, up to four on a side, of an image of (height, width)."""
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
    """Find the long horizontal edges, with the image's top and bottom among them.

    Return their rows (k,), and along each the running count of its edge pixels (k, width + 1).
    """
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
    edge_rows = [0, height]
    max_edges = 2 + _EDGES * min(6, max(1, height / width / 2))
    for row in np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths >= _MIN_SIDE)].tolist():
        if len(edge_rows) < max_edges and all(abs(row - known) > 2 for known in edge_rows):
            above = _change(padded[row + 3], padded[row + 4], straight[row])
            below = _change(padded[row + 4], padded[row + 5], straight[row])
            edge_rows.append(row + int(below > above))
    places = np.sort(edge_rows)
    is_edge = straight[places - 1] | straight[places % height]
    is_edge[(places == 0) | (places >= height)] = 1
    counts = np.zeros((len(places), width + 1), int)
    np.cumsum(is_edge, axis=1, out=counts[:, 1:])
    return places, counts


def _change(row: Array, next_row: Array, mask: Array) -> float:
    """Sum the absolute differences between two rows of pixels where the mask is set."""
    return float(cv2.norm(row, next_row, cv2.NORM_L1, mask))


def _grid_seams(grey: Array) -> list[int]:
    """Return the rows at quarters, thirds or half of the height where similar cells meet in a faint edge."""
    # Text would pass this test too, but seldom lies at a grid's places.
    rows = np.round(len(grey) * _GRID).astype(int)
    bands = grey[rows[:, None] + np.arange(-6, 6), ::2].astype(np.int16)
    changes = np.abs(bands[:, 1:] - bands[:, :-1])  # (places, 11, w / 2), with the place's own in the middle
    usual = np.minimum(changes[:, 0] + changes[:, 1] + changes[:, 2], changes[:, 8] + changes[:, 9] + changes[:, 10])
    is_jump = 6 * changes[:, 4:7] > (5 * usual + 18)[:, None]  # by 3 more than 2.5 times the usual mean change
    shares = is_jump.sum(axis=2) / is_jump.shape[2]
    return list((rows - 1 + shares.argmax(axis=1))[shares.max(axis=1) > 0.65].tolist())


def _pairs(places: Array) -> tuple[Array, ...]:
    """Return the indices (first, second) of all pairs of edge positions that are a panel's least side apart."""
    return np.nonzero(places - places[:, None] >= _MIN_SIDE)


def _background(grey: Array) -> int | None:
    """Return the brightness that much of the image's rim has, or None if the rim is not plain."""
    rim = np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]])
    counts = np.convolve(np.bincount(rim, minlength=256), [1, 2, 1], "same") / 2
    return int(counts.argmax()) if counts.max() >= 0.2 * len(rim) else None


class _Counts:
    """Counts a mask's pixels in many boxes (n, 4) at once."""

    def __init__(self, mask: Array) -> None:
        self._sums = cv2.integral(mask.view(np.uint8))

    def within(self, boxes: Array) -> Array:
        """Return the number of marked pixels in each box."""
        left, top, right, bottom = boxes.T
        sums = self._sums
        return np.asarray(sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left])

    def shares(self, boxes: Array) -> Array:
        """Return the share of each box's pixels that are marked."""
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
