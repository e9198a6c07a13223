"""Find the lines that are turned or mirrored, and read them upright.

A line's four corners are listed from the top left of its first letter, clockwise as it is read. So another order of the
same corners is another turn of the line.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import shapely

from memesift._core.records import Array
from memesift.embedder.ocr.pages import Frame, Page, extent
from memesift.embedder.ocr.steps import Steps

Recognise = Callable[[Sequence[tuple[Page, Array]]], list[Steps]]  # for pages, each with the corners of a line
Detect = Callable[[Sequence[Page]], list[Array]]

_FLIPS = np.array([[0, 1, 2, 3], [1, 0, 3, 2], [2, 3, 0, 1], [3, 2, 1, 0]])
_ORDERS = np.concatenate([_FLIPS, np.roll(np.arange(4), -1)[_FLIPS]])
_RIGHT = np.array([[0, 1], [-1, 0]])
_SURE = 0.93  # the mean confidence that a mirrored line seldom reaches
_CERTAIN = 0.985
_PROBES = 3  # lines of a page that are tried in each flip
_PROBE_LENGTH = 5  # in heights
_MIN_HEIGHT = 11  # a smaller line is doubtful for its size


def needs_second_look(frame: Frame, lines: Sequence[Steps]) -> bool:
    """Tell whether `read_upright` would read any of this page again."""
    return _may_stand_on_end(frame, lines) or bool(_doubtful(lines))


def _may_stand_on_end(frame: Frame, lines: Sequence[Steps]) -> bool:
    return frame.is_long and not any(line.letters > 2 for line in lines)


def read_upright(
    pages: Sequence[Page], first: Sequence[list[Steps]], detect: Detect, recognise: Recognise
) -> list[list[Steps]]:
    """`first` are each page's lines as they were found. Pages without a doubtful line cost nothing."""
    lines = list(first)
    for place, page in enumerate(pages):  # the detector may miss all of a lone line that stands on end
        if _may_stand_on_end(page.frame, lines[place]):
            boxes = _back(detect([_upright(page, _RIGHT)])[0], page, _RIGHT)
            lines[place] = _better(lines[place], recognise([(page, corners) for corners in boxes]))
    probes = [(place, line) for place, own in enumerate(lines) for line in _doubtful(own)]
    tried = recognise([(pages[place], start) for place, line in probes for start in _starts(line.corners)])
    turns: dict[int, list[Array]] = {}
    for number, (place, _) in enumerate(probes):
        flips = tried[4 * number : 4 * number + 4]
        best = max(flips, key=lambda line: line.evidence)
        known = [np.eye(2), *turns.get(place, ())]
        as_it_lies = max((line.evidence for line in flips if (axes(line.corners) * known[0]).sum() > 1.4), default=0)
        is_clear = best.confidence >= _SURE and best.letters >= 2 and best.evidence > 1.1 * as_it_lies
        if is_clear and all((axes(best.corners) * turn).sum() < 1.4 for turn in known):
            turns.setdefault(place, []).append(axes(best.corners))
    wanted = [(place, turn) for place, own in turns.items() for turn in own]
    # The detector too is better at upright text, so its new boxes are tried after the old ones.
    for (place, turn), boxes in zip(wanted, detect([_upright(pages[n], turn) for n, turn in wanted]), strict=True):
        for own in ([line.corners for line in lines[place]], _back(boxes, pages[place], turn)):
            found = (_turned(corners, turn) for corners in own)
            lines[place] = _better(lines[place], recognise([(pages[place], one) for one in found if one is not None]))
    return lines


def _steps_of(turn: Array) -> tuple[bool, int, int]:
    """Whether to swap a page's axes to set it upright, and then the direction of its columns and of its rows."""
    swapped = bool(abs(turn[0, 1]) > abs(turn[0, 0]))
    return swapped, 1 if turn[0, int(swapped)] > 0 else -1, 1 if turn[1, int(not swapped)] > 0 else -1


def _upright(page: Page, turn: Array) -> Page:
    swapped, across, down = _steps_of(turn)
    pixels = page.pixels.swapaxes(0, 1) if swapped else page.pixels
    return replace(page, pixels=np.ascontiguousarray(pixels[::down, ::across]), inputs=())


def _back(boxes: Array, page: Page, turn: Array) -> Array:
    """Corners (n, 4, 2) from the upright page to the page itself."""
    swapped, *directions = _steps_of(turn)
    size = np.array(page.pixels.shape[:2] if swapped else page.pixels.shape[1::-1], np.float32)
    return np.where(np.array(directions) > 0, boxes, size - boxes)[..., :: -1 if swapped else 1]


def _better(old: list[Steps], new: list[Steps]) -> list[Steps]:
    """A new line takes the place of those that it covers, unless they read better. NO and ON both read well."""
    polygons = [shapely.Polygon(line.corners).convex_hull for line in old]
    tree = shapely.STRtree(polygons)
    kept = []
    beaten = set[int]()
    for line in new:
        own = shapely.Polygon(line.corners).convex_hull
        near = tree.query(own).tolist()
        covered = [n for n in near if own.intersection(polygons[n]).area > 0.5 * min(own.area, polygons[n].area)]
        if not covered or line.evidence >= 0.9 * sum(max(0, old[n].evidence) for n in covered):
            kept.append(line)
            beaten.update(covered)
    return kept + [line for n, line in enumerate(old) if n not in beaten]


def axes(corners: Array) -> Array:
    """(2, 2): the directions along the line and down from it, each of length 1."""
    sides = corners[[1, 3]] - corners[0]
    unit: Array = sides / np.linalg.norm(sides, axis=1, keepdims=True).clip(min=1e-6)
    return unit


def _lengthwise(corners: Array) -> Array:
    along, down = np.linalg.norm(corners[[1, 3]] - corners[0], axis=1)
    return np.roll(corners, -1, axis=0) if down > along else corners


def _stands(corners: Array) -> bool:
    """Tell whether a line's long side is nearer to upright than to level."""
    first, second, third, fourth = corners.tolist()
    start, stop = (second, third) if math.dist(first, fourth) > math.dist(first, second) else (first, second)
    return bool(abs(stop[0] - start[0]) < 0.7 * math.dist(start, stop))


def _doubtful(lines: Sequence[Steps]) -> list[Steps]:
    """The largest that were read badly or that stand on end, unless they are a small part of the text."""
    # Some mirrored words pass for letters. Upright text nearly always has one line that is read better than those.
    sure = _SURE if any(line.confidence >= _CERTAIN and line.letters > 2 for line in lines) else _CERTAIN
    found = []
    total = 0.0
    for line in lines:
        length, height = extent(line.corners)
        total += length * height
        stands = _stands(line.corners)
        is_read = line.confidence >= sure and line.letters >= 0.8 * length / height
        if height >= _MIN_HEIGHT and length >= 1.5 * height and (stands or not is_read):
            found.append((length * height, line))
    if sum(size for size, _ in found) < 0.08 * total:
        return []
    return [line for _, line in sorted(found, key=lambda pair: -pair[0])[:_PROBES]]


def _starts(corners: Array) -> Array:
    """(4, 4, 2): one end of a line, in each flip."""
    corners, (length, height) = _lengthwise(corners).copy(), extent(corners)
    corners[[1, 2]] += (corners[[0, 3]] - corners[[1, 2]]) * max(0, 1 - _PROBE_LENGTH * height / length)
    flipped: Array = corners[_FLIPS]
    return flipped


def _turned(corners: Array, turn: Array) -> Array | None:
    """The order that reads in these directions. None for a long line that lies across them."""
    best: Array = max(corners[_ORDERS], key=lambda order: (axes(order) * turn).sum())
    along, down = np.linalg.norm(best[[1, 3]] - best[0], axis=1)
    return None if down > 2.5 * along else best
