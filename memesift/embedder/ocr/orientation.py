"""Find the lines that are rotated or mirrored, and read them upright.

A line's four corners are listed from the top left of its first letter, clockwise as it is read. So another order of the
same corners is another orientation of the line. An orientation is a (2, 2) array, as `orientation_of` gives it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import shapely

from memesift._core.records import Array
from memesift.embedder.ocr.line_reading import LineReading
from memesift.embedder.ocr.pages import Page, Placement, extent

Recognise = Callable[[Sequence[tuple[Page, Array]]], list[LineReading]]  # for pages, each with the corners of a line
Detect = Callable[[Sequence[Page]], list[Array]]  # gives the corners (n, 4, 2) of each page's lines

_FLIPS = np.array([[0, 1, 2, 3], [1, 0, 3, 2], [2, 3, 0, 1], [3, 2, 1, 0]])
_CORNER_ORDERS = np.concatenate([_FLIPS, np.roll(np.arange(4), -1)[_FLIPS]])
_UPRIGHT = np.eye(2)
_DOWNWARDS = np.array([[0, 1], [-1, 0]])
_MIN_AGREEMENT = 1.4  # of two orientations that count as the same: they are within about 45 degrees
_SURE = 0.93  # the mean confidence that a mirrored line seldom reaches
_CERTAIN = 0.985
_PROBES = 3  # lines of a page that are tried in each flip
_PROBE_LENGTH = 5  # in heights
_MIN_HEIGHT = 11  # a smaller line is doubtful for its size


def needs_second_look(placement: Placement, lines: Sequence[LineReading]) -> bool:
    """Tell whether `read_upright` would read any of this page again."""
    return _may_hide_vertical_line(placement, lines) or bool(_doubtful_lines(lines))


def read_upright(
    pages: Sequence[Page], first_readings: Sequence[list[LineReading]], detect: Detect, recognise: Recognise
) -> list[list[LineReading]]:
    """Return each page's lines, with the rotated and mirrored ones read again the right way up.

    `first_readings` are each page's lines as they were found. Pages without a doubtful line cost nothing.
    """
    readings = list(first_readings)
    for index, page in enumerate(pages):
        if _may_hide_vertical_line(page.placement, readings[index]):
            (upright_boxes,) = detect([_upright_page(page, _DOWNWARDS)])
            boxes = _on_original_page(upright_boxes, page, _DOWNWARDS)
            new_lines = recognise([(page, corners) for corners in boxes])
            readings[index] = _keep_better(readings[index], new_lines)

    attempts = _find_other_orientations(pages, readings, recognise)
    detections = detect([_upright_page(pages[index], orientation) for index, orientation in attempts])
    for (index, orientation), upright_boxes in zip(attempts, detections, strict=True):
        page = pages[index]
        old_boxes = [line.corners for line in readings[index]]
        new_boxes = _on_original_page(upright_boxes, page, orientation)
        # The detector too is better at upright text, so its new boxes are tried after the old ones.
        for candidates in (old_boxes, new_boxes):
            reordered = [_reorder_corners(corners, orientation) for corners in candidates]
            new_lines = recognise([(page, corners) for corners in reordered if corners is not None])
            readings[index] = _keep_better(readings[index], new_lines)
    return readings


def orientation_of(corners: Array) -> Array:
    """Return the unit vectors (2, 2) that point along a line and down from it."""
    sides = corners[[1, 3]] - corners[0]
    unit: Array = sides / np.linalg.norm(sides, axis=1, keepdims=True).clip(min=1e-6)
    return unit


def _agreement(corners: Array, orientation: Array) -> float:
    """Measure how well a line runs in this orientation, from 2 if it does exactly to -2 if it is upside down."""
    agreement: float = (orientation_of(corners) * orientation).sum()
    return agreement


def _may_hide_vertical_line(placement: Placement, lines: Sequence[LineReading]) -> bool:
    """Tell whether a long page gave next to no text. The detector may miss all of a lone line that is vertical."""
    return placement.is_long and not any(line.letter_count > 2 for line in lines)


def _find_other_orientations(
    pages: Sequence[Page], readings: Sequence[list[LineReading]], recognise: Recognise
) -> list[tuple[int, Array]]:
    """Read the doubtful lines in each flip. Return a page's index with each orientation that reads clearly better."""
    probed_pages = []
    probes = []
    for index, lines in enumerate(readings):
        for line in _doubtful_lines(lines):
            probed_pages.append(index)
            probes += [(pages[index], corners) for corners in _probe_corners(line.corners)]
    probe_readings = recognise(probes)

    orientations: list[tuple[int, Array]] = []
    for number, index in enumerate(probed_pages):
        flips = probe_readings[4 * number : 4 * number + 4]
        best = max(flips, key=lambda line: line.evidence)
        unflipped = [line for line in flips if _agreement(line.corners, _UPRIGHT) > _MIN_AGREEMENT]
        unflipped_evidence = max((line.evidence for line in unflipped), default=0)
        is_clear = best.confidence >= _SURE and best.letter_count >= 2 and best.evidence > 1.1 * unflipped_evidence
        known = [orientation for page_index, orientation in orientations if page_index == index]
        is_new = all(_agreement(best.corners, orientation) < _MIN_AGREEMENT for orientation in [_UPRIGHT, *known])
        if is_clear and is_new:
            orientations.append((index, orientation_of(best.corners)))
    return orientations


def _swap_and_directions(orientation: Array) -> tuple[bool, int, int]:
    """Return whether to swap a page's axes to set it upright, and then the direction of its columns and of its rows."""
    is_swapped = bool(abs(orientation[0, 1]) > abs(orientation[0, 0]))
    along, down = orientation[:, ::-1] if is_swapped else orientation
    column_direction = 1 if along[0] > 0 else -1
    row_direction = 1 if down[1] > 0 else -1
    return is_swapped, column_direction, row_direction


def _upright_page(page: Page, orientation: Array) -> Page:
    """Rotate and mirror a page so that text in this orientation is upright."""
    is_swapped, column_direction, row_direction = _swap_and_directions(orientation)
    pixels = page.pixels.swapaxes(0, 1) if is_swapped else page.pixels
    return replace(page, pixels=np.ascontiguousarray(pixels[::row_direction, ::column_direction]), inputs=())


def _on_original_page(boxes: Array, page: Page, orientation: Array) -> Array:
    """Map corners (n, 4, 2) from `_upright_page(page, orientation)` back to `page`."""
    is_swapped, *directions = _swap_and_directions(orientation)
    height, width = page.pixels.shape[:2]
    upright_size = np.array((height, width) if is_swapped else (width, height), np.float32)
    unmirrored = np.where(np.array(directions) > 0, boxes, upright_size - boxes)
    return unmirrored[..., ::-1] if is_swapped else unmirrored


def _keep_better(old_lines: list[LineReading], new_lines: list[LineReading]) -> list[LineReading]:
    """Merge two readings of a page: a new line replaces the old ones that it covers, unless they read clearly better.

    A near tie goes to the new line, since some words read well either way up, as NO and ON do.
    """
    old_polygons = [shapely.Polygon(line.corners).convex_hull for line in old_lines]
    tree = shapely.STRtree(old_polygons)
    kept = []
    replaced = set[int]()
    for line in new_lines:
        polygon = shapely.Polygon(line.corners).convex_hull
        covered = []
        for index in tree.query(polygon).tolist():
            old_polygon = old_polygons[index]
            if polygon.intersection(old_polygon).area > 0.5 * min(polygon.area, old_polygon.area):
                covered.append(index)
        old_evidence = sum(max(0, old_lines[index].evidence) for index in covered)
        if not covered or line.evidence >= 0.9 * old_evidence:
            kept.append(line)
            replaced.update(covered)
    return kept + [line for index, line in enumerate(old_lines) if index not in replaced]


def _is_vertical(corners: Array) -> bool:
    """Tell whether a line's long side is nearer to vertical than to horizontal."""
    first, second, third, fourth = corners.tolist()
    if math.dist(first, fourth) > math.dist(first, second):
        return bool(abs(third[0] - second[0]) < 0.7 * math.dist(second, third))
    return bool(abs(second[0] - first[0]) < 0.7 * math.dist(first, second))


def _doubtful_lines(lines: Sequence[LineReading]) -> list[LineReading]:
    """Return the largest few lines that are vertical or were read badly, unless they are a small part of the text."""
    # Some mirrored words pass for letters. Upright text nearly always has one line that is read better than those.
    has_certain_line = any(line.confidence >= _CERTAIN and line.letter_count > 2 for line in lines)
    min_confidence = _SURE if has_certain_line else _CERTAIN
    doubtful = []
    total_area = 0.0
    for line in lines:
        length, height = extent(line.corners)
        total_area += length * height
        if height < _MIN_HEIGHT or length < 1.5 * height:
            continue
        is_read = line.confidence >= min_confidence and line.letter_count >= 0.8 * length / height
        if _is_vertical(line.corners) or not is_read:
            doubtful.append((length * height, line))
    if sum(area for area, _ in doubtful) < 0.08 * total_area:
        return []
    doubtful.sort(key=lambda pair: -pair[0])
    return [line for _, line in doubtful[:_PROBES]]


def _probe_corners(corners: Array) -> Array:
    """Return the corners (4, 4, 2) of a short piece from one end of a line, in each of the four flips."""
    length, height = extent(corners)
    along, down = np.linalg.norm(corners[[1, 3]] - corners[0], axis=1)
    probe = np.roll(corners, -1, axis=0) if down > along else corners.copy()  # the long side comes first
    share_cut_off = max(0, 1 - _PROBE_LENGTH * height / length)
    probe[[1, 2]] += (probe[[0, 3]] - probe[[1, 2]]) * share_cut_off
    flipped: Array = probe[_FLIPS]
    return flipped


def _reorder_corners(corners: Array, orientation: Array) -> Array | None:
    """Order a line's corners so that it is read in this orientation. Return None for a long line that lies across."""
    best: Array = max(corners[_CORNER_ORDERS], key=lambda order: _agreement(order, orientation))
    along, down = np.linalg.norm(best[[1, 3]] - best[0], axis=1)
    return None if down > 2.5 * along else best
