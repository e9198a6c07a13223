"""Choose the regions of one frame that are scored, from its layout and from what OCR has read."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from memesift._core.records import Value
from memesift._core.regions import WHOLE, Box, Region
from memesift.embedder.boxes import Panel, area, share_inside, without_overlaps
from memesift.embedder.encoders.layout import Frame

_SMALL_PART = 0.56  # of the image. The whole says little of such a part
_LARGE_PART = 0.88  # the whole says nearly all of such a part
_LARGE_CELL = 300  # pixels on a side, from which a cell without words is an image of its own
_MAX_ASPECT = 2.4  # of a collage's cell
_MUCH_TEXT = 0.04  # of the image. Less may be a credit that runs up the side of an upright photo
_FEW_LETTERS = 12  # a watermark may have so many


@dataclass(frozen=True)
class Reading:
    """A reading is what OCR read of a frame, if it ran."""

    value: Value | None
    may_have_text: bool = False  # in any panel, since OCR did not run
    _known_shares: dict[Box, list[float]] = field(default_factory=dict, compare=False, repr=False)

    @cached_property
    def details(self) -> dict[str, Any]:
        """Return what OCR recorded beside the text, such as the box of each line."""
        return dict(self.value.details or {}) if self.value else {}

    @property
    def is_unread(self) -> bool:
        """Tell whether OCR saw text that it could not read."""
        return bool(self.details.get("unread"))

    def text(self, box: Box | None) -> str | None:
        """Return the text that lies in the box, or all of it without a box. Return None if OCR did not run."""
        if self.value is None:
            return None
        if box is None or "lines" not in self.details:
            return self.value.text
        return "\n".join(text for text, _ in self.lines(box))

    def cuts(self, box: Box) -> bool:
        """Tell whether a side of the box runs through a line."""
        return any(0.2 < share < 0.85 for share in self._shares(box))

    def orientation(self, box: Box) -> tuple[str, bool] | None:
        """Return the orientation of most text in a box, and whether nearly all has it and covers much of the box.

        The orientation of upright text is "". Return None if there is too little text to tell.
        """
        if not self._lines:
            return None
        areas: Counter[str] = Counter()
        for _, line in self.lines(box):
            areas[line.get("turn", "")] += area(line["box"])
        if areas.total() <= 0.005 * area(box):
            return None
        orientation, largest_area = areas.most_common(1)[0]
        is_decisive = largest_area > max(0.9 * areas.total(), _MUCH_TEXT * area(box))
        return orientation, is_decisive

    def lines(self, box: Box | None) -> list[tuple[str, dict[str, Any]]]:
        """Return the text and the details of each line that lies in the box, or of all."""
        if box is None or not self._lines:
            return self._lines
        return [line for line, share in zip(self._lines, self._shares(box), strict=True) if share > 0.5]

    @cached_property
    def _lines(self) -> list[tuple[str, dict[str, Any]]]:
        """Return the text and the details of every line."""
        texts = (self.value.text or "").split("\n") if self.value else []
        return list(zip(texts, self.details.get("lines", ()), strict=False))

    def _shares(self, box: Box) -> list[float]:
        """Return the share of each line that lies in the box."""
        if self._lines and box not in self._known_shares:
            self._known_shares[box] = [share_inside(line["box"], box) for _, line in self._lines]
        return self._known_shares.get(box, [])


NOT_READ = Reading(None)


def choose_regions(frame: Frame, reading: Reading) -> list[Region]:
    """Return the regions of a frame to score, with the most important first.

    That is the whole frame, set upright if all its text is turned.
    """
    if not (reading.value or frame.panels or frame.tiles or frame.is_transparent):
        return [WHOLE]
    whole: Box = (0, 0, *frame.size)
    orientation, is_all_turned = reading.orientation(whole) or ("", False)
    regions = []
    if not (orientation and is_all_turned):
        regions.append(WHOLE)
    if orientation:
        regions.append(Region(orientation=orientation))
    if frame.is_transparent:
        regions.append(Region(orientation=orientation, on_dark=True))
    parts = [Region("tile", box) for box in frame.tiles]
    parts += [Region("panel", box) for box in _panels(frame.panels, whole, reading, orientation)]
    for part in parts:
        part_orientation, _ = reading.orientation(part.box or whole) or (orientation, False)
        regions.append(replace(part, orientation=part_orientation))
    return regions


def _panels(panels: tuple[Panel, ...], whole: Box, reading: Reading, orientation: str) -> list[Box]:
    """Return the boxes of the memes that lie on a page or in a border, and of the cells of a collage."""
    if not panels:
        return []
    insets = without_overlaps(sorted((panel.box for panel in panels if panel.is_inset), key=area, reverse=True))

    def has_text(box: Box) -> bool:
        """Tell whether the box may hold more text than a watermark, and cuts through no line."""
        return reading.may_have_text or (len(reading.text(box) or "") > _FEW_LETTERS and not reading.cuts(box))

    def differs_from_whole(box: Box) -> bool:
        """Tell whether an inset says something else than the whole frame.

        A photo under its own caption does not, and a meme under someone's remark does.
        """
        share = area(box) / area(whole)
        if share <= _SMALL_PART:
            return True
        part_orientation, _ = reading.orientation(box) or (orientation, False)
        if part_orientation != orientation:
            return True
        return share <= _LARGE_PART and has_text(box) and reading.text(box) != reading.text(None)

    def is_cell(box: Box) -> bool:
        """Tell whether the box has the size, shape and content of a collage's cell."""
        size = area(box)
        if size > _SMALL_PART * area(whole) or _aspect(box) > _MAX_ASPECT:
            return False
        if not (has_text(box) or (size >= _LARGE_CELL**2 and not reading.cuts(box))):
            return False
        around = next((inset for inset in insets if share_inside(box, inset) > 0.9), whole)
        return size <= _SMALL_PART * area(around)

    cells = [panel for panel in panels if panel.is_clear and is_cell(panel.box)]
    cells.sort(key=lambda panel: math.log(_aspect(panel.box)) - panel.edge)
    boxes = [inset for inset in insets if differs_from_whole(inset)]
    boxes += without_overlaps(panel.box for panel in cells)
    return list(dict.fromkeys(boxes))


def _aspect(box: Box) -> float:
    """Return the ratio of a box's long side to its short side."""
    short, long = sorted((box[2] - box[0], box[3] - box[1]))
    return long / short
