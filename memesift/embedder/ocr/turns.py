"""Find the lines that are turned or mirrored, and read them upright.

A line's four corners are listed from the top left of its first letter, clockwise as it is read. So another order of the
same corners is another turn of the line.
"""

from collections.abc import Callable, Sequence

import numpy as np

from memesift.embedder.ocr.pages import Page, extent
from memesift.embedder.ocr.steps import Steps
from memesift.records import Array

Recognise = Callable[[Sequence[tuple[Page, Array]]], list[Steps]]  # for pages, each with the corners of a line

_FLIPS = np.array([[0, 1, 2, 3], [1, 0, 3, 2], [2, 3, 0, 1], [3, 2, 1, 0]])
_ORDERS = np.concatenate([_FLIPS, np.roll(np.arange(4), -1)[_FLIPS]])
_SURE = 0.93  # the mean confidence that a mirrored line seldom reaches
_PROBES = 3  # lines of a page that are tried in each flip
_PROBE_LENGTH = 5  # in heights
_MIN_HEIGHT = 11  # a smaller line is doubtful for its size


def read_upright(pages: Sequence[Page], first: Sequence[list[Steps]], recognise: Recognise) -> list[list[Steps]]:
    """`first` are each page's lines as they were found. Pages without a doubtful line cost nothing."""
    probes = [(place, line) for place, lines in enumerate(first) for line in _doubtful(lines)]
    tried = recognise([(pages[place], start) for place, line in probes for start in _starts(line.corners)])
    turns: dict[int, list[Array]] = {}
    for number, (place, _) in enumerate(probes):
        flips = tried[4 * number : 4 * number + 4]
        best, second = sorted(flips, key=lambda line: -line.evidence)[:2]
        known = [np.eye(2), *turns.get(place, ())]
        is_clear = best.confidence >= _SURE and best.letters >= 2 and best.evidence > 1.1 * second.evidence
        if is_clear and all((axes(best.corners) * turn).sum() < 1.4 for turn in known):
            turns.setdefault(place, []).append(axes(best.corners))
    again = [
        (place, row, corners)
        for place, own in turns.items()
        for turn in own
        for row, line in enumerate(first[place])
        if (corners := _turned(line.corners, turn)) is not None
    ]
    lines = [list(own) for own in first]
    for (place, row, _), line in zip(again, recognise([(pages[n], corners) for n, _, corners in again]), strict=True):
        if line.evidence >= 0.9 * lines[place][row].evidence:  # some words read well both ways, as NO and ON do
            lines[place][row] = line
    return lines


def axes(corners: Array) -> Array:
    """(2, 2): the directions along the line and down from it, each of length 1."""
    sides = corners[[1, 3]] - corners[0]
    unit: Array = sides / np.linalg.norm(sides, axis=1, keepdims=True).clip(min=1e-6)
    return unit


def _lengthwise(corners: Array) -> Array:
    along, down = np.linalg.norm(corners[[1, 3]] - corners[0], axis=1)
    return np.roll(corners, -1, axis=0) if down > along else corners


def _doubtful(lines: Sequence[Steps]) -> list[Steps]:
    """The largest that were read badly or that stand on end, unless they are a small part of the text."""
    found, total = [], 0.0
    for line in lines:
        length, height = extent(line.corners)
        total += length * height
        stands = abs(axes(_lengthwise(line.corners))[0, 0]) < 0.7
        is_read = line.confidence >= _SURE and line.letters >= 0.8 * length / height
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
