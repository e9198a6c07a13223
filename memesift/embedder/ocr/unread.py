"""Decide whether an image has text that the detector saw and the recognisers could not read."""

from collections.abc import Sequence
from dataclasses import dataclass

from memesift._core.regions import Box
from memesift.embedder import boxes
from memesift.embedder.ocr.pages import Placement, Scan, extent
from memesift.embedder.ocr.text_boxes import TextBox, bounding_box

_UNREAD_SHARE = 0.4  # of all the text: one line of two is enough
_UNREAD_AREA = 0.003  # of the image
_UNREAD_PANEL = 0.04  # of a panel's area, where the rest of the image is read
# A line of real size: its least height in pixels and as a share of the image's short side, and its length in heights.
_REAL_HEIGHT = 14
_REAL_SHARE = 0.025
_REAL_LENGTH = 3.5
_COVERED = 0.6  # of a curve, by lines that were read. Straight lines that touch look like one curve
_MIN_HEIGHT = 9  # pixels, of a thumbnail's lines


@dataclass(frozen=True)
class UnreadChecks:
    """The checks for unread text. Each takes all the lines that were detected, sure or not."""

    min_confidence: float

    def is_page_unread(self, placement: Placement, lines: Sequence[TextBox]) -> bool:
        """Tell whether much of the text on a single page was not read."""
        min_area = _UNREAD_AREA * placement.height * placement.width * placement.scale**2
        return self._is_much_unread(lines, min_area)

    def has_lost_text(self, scan: Scan, lines: Sequence[TextBox], panels: Sequence[Box]) -> bool:
        """Tell whether much of the text of an image, or of one of its panels, was not read or is too small to trust."""
        sure_heights = [extent(line.corners)[1] for line in lines if line.is_sure(self.min_confidence)]
        if scan.is_thumbnail and (not lines or len(sure_heights) < len(lines) or min(sure_heights) < _MIN_HEIGHT):
            return True
        if not sure_heights:
            extents = [extent(line.corners) for line in lines]
            if any(length >= 4 * height for length, height in extents):
                return True  # however small, it is all the text that there is
        short_side, long_side = sorted(scan.size)
        if self._is_much_unread(lines, _UNREAD_AREA * short_side * min(long_side, 3 * short_side)):
            return True
        return any(self._is_panel_unread(panel, lines) for panel in panels)

    def has_lost_line(self, scan: Scan, lines: Sequence[TextBox]) -> bool:
        """Tell whether any one line of real size was seen and not read, be it straight or curved."""
        min_height = max(_REAL_HEIGHT, _REAL_SHARE * min(scan.size))
        for line in lines:
            # A deep arch gives a squat box with a few letters of nonsense.
            is_nonsense = not line.is_sure(self.min_confidence) and len(line.text.strip()) > 5
            if is_nonsense and extent(line.corners)[1] >= 4 * min_height:
                return True
        lost = [extent(line.corners) for line in lines if not self._is_read(line)]
        lost += self._unread_curves(scan, lines)
        return any(height >= min_height and length >= _REAL_LENGTH * height for length, height in lost)

    def _unread_curves(self, scan: Scan, lines: Sequence[TextBox]) -> list[tuple[float, float]]:
        """Return the length and height of each curved line that the lines which were read don't cover."""
        # A large arch may give one wide box with a single letter.
        read_boxes = [line.box for line in lines if self._is_read(line) and len(line.text.strip()) > 2]
        steep_lines = [line for line in lines if line.box in read_boxes and line.is_steep]
        extents = []
        for placement, curves in zip(scan.placements, scan.curves, strict=True):
            for curve in curves:
                box = bounding_box(placement.in_image(curve.corners))
                if sum(boxes.share_inside(box, read_box) for read_box in read_boxes) >= _COVERED:
                    continue
                # The sides of a deep arch are read as steep lines, and its top is the rest of the same line.
                sides = [line for line in steep_lines if boxes.share_inside(box, line.box)]
                length = curve.length * placement.scale + sum(extent(side.corners)[0] for side in sides)
                extents.append((length, curve.height * placement.scale))
        return extents

    def _is_panel_unread(self, panel: Box, lines: Sequence[TextBox]) -> bool:
        """Tell whether a panel is large enough to be a view, and much of the text in it was not read."""
        area = boxes.area(panel)
        if area < boxes.MIN_PICTURE**2:
            return False
        inside = [line for line in lines if boxes.share_inside(line.box, panel) > 0.5]
        return self._is_much_unread(inside, _UNREAD_PANEL * area)

    def _is_read(self, line: TextBox) -> bool:
        """Tell whether a line is sure, and does not have far fewer letters than would fit into it."""
        length, height = extent(line.corners)
        letter_count = sum(map(str.isalnum, line.text))
        return line.is_sure(self.min_confidence) and letter_count >= 0.3 * length / height

    def _is_much_unread(self, lines: Sequence[TextBox], min_area: float) -> bool:
        """Tell whether the lines that were not read cover at least `min_area`, and a large share of all the lines."""
        read_area = 0.0
        lost_area = 0.0
        for line in lines:
            length, height = extent(line.corners)
            if self._is_read(line):
                read_area += length * height
            elif length >= 2.5 * height:  # a squat box is more often a face or a pattern than a line
                lost_area += length * height
        return lost_area >= max(_UNREAD_SHARE * (read_area + lost_area), min_area)
