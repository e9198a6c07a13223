"""Choose the views of an image that are scored beside the whole, from its layout and from what OCR has read."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from memesift._core.records import Meme, Value
from memesift._core.view import Box, View
from memesift.embedder.boxes import MIN_PICTURE, Panel, area, share_inside, without_overlaps

MAX_VIEWS = 16  # of one input, with the whole and with an animation's frames
_SMALL_PART, _LARGE_PART = 0.56, 0.88  # of the image: the whole says little of the one, and nearly all of the other
_LARGE_CELL = 300  # pixels on a side, from which a cell without words is a picture of its own
_MAX_ASPECT = 2.4  # of a collage's cell
_MUCH_TEXT = 0.04  # of the image. Less may be a credit that runs up the side of an upright photo
_FEW_LETTERS = 12  # a watermark may have so many


@dataclass(frozen=True)
class Reading:
    """What OCR read of an image, if it ran."""

    value: Value | None
    may_have_text: bool = False  # in any panel, since OCR did not run

    @cached_property
    def details(self) -> dict[str, Any]:
        return dict(self.value.details or {}) if self.value else {}

    def _lines(self, box: Box | None) -> list[tuple[str, dict[str, Any]]]:
        texts = (self.value.text or "").split("\n") if self.value else []
        lines = zip(texts, self.details.get("lines", ()), strict=False)
        return [(text, line) for text, line in lines if box is None or share_inside(line["box"], box) > 0.5]

    def text(self, box: Box | None) -> str | None:
        if self.value is None or box is None or "lines" not in self.details:
            return self.value.text if self.value else None
        return "\n".join(text for text, _ in self._lines(box))

    def cuts(self, box: Box) -> bool:
        """Whether a side of the box runs through a line."""
        return any(0.2 < share_inside(line["box"], box) < 0.85 for _, line in self._lines(None))

    def turn(self, box: Box) -> tuple[str, bool] | None:
        """How most of the text in a box lies, and whether that is all and much. None if there is too little to tell."""
        areas = Counter[str]()
        for _, line in self._lines(box):
            areas[line.get("turn", "")] += area(line["box"])
        if areas.total() <= 0.005 * area(box):
            return None
        ((turn, most),) = areas.most_common(1)
        return turn, most > max(0.9 * areas.total(), _MUCH_TEXT * area(box))


def choose_views(layout: Value | None, reading: Reading) -> tuple[list[View], bool]:
    """The weightiest first, and whether the first takes the place of the whole as it lies."""
    if not (found := layout and layout.details):
        return [], False
    whole: Box = (0, 0, found["size"][0], found["size"][1])
    turn, is_all = reading.turn(whole) or ("", False)
    views = [View(turn=turn)] * bool(turn) + [View(turn=turn, on_dark=True)] * ("on_dark" in found)
    panels = [Panel(tuple(one["box"]), one["edge"], True, one["is_inset"]) for one in found.get("pictures", ())]
    parts = [View("tile", tuple(box)) for box in found.get("tiles", ())]
    parts += [View("panel", box) for box in _pictures(panels, whole, reading, turn)]
    views += [replace(part, turn=(reading.turn(part.box or whole) or (turn,))[0]) for part in parts]
    return views, bool(turn) and is_all


def _pictures(panels: list[Panel], whole: Box, reading: Reading, turn: str) -> list[Box]:
    """The memes that lie on a page or in a border, and the cells of a collage."""
    large = [one for one in panels if area(one.box) >= MIN_PICTURE**2]
    outer = without_overlaps(sorted((one.box for one in large if one.is_inset), key=area, reverse=True))

    def has_text(box: Box) -> bool:
        return reading.may_have_text or (len(reading.text(box) or "") > _FEW_LETTERS and not reading.cuts(box))

    def differs(box: Box) -> bool:
        """From the whole. A picture under its own caption does not, and a meme under someone's remark does."""
        share, is_turned = area(box) / area(whole), (reading.turn(box) or (turn,))[0] != turn
        has_remark = has_text(box) and reading.text(box) != reading.text(None)
        return share <= _SMALL_PART or is_turned or (share <= _LARGE_PART and has_remark)

    def is_cell(box: Box) -> bool:
        around = next((one for one in outer if share_inside(box, one) > 0.9), whole)
        stands_alone = has_text(box) or (area(box) >= _LARGE_CELL**2 and not reading.cuts(box))
        return stands_alone and area(box) <= _SMALL_PART * area(around) and _aspect(box) <= _MAX_ASPECT

    cells = [one for one in large if one.is_clear and is_cell(one.box)]
    cells.sort(key=lambda one: math.log(_aspect(one.box)) - one.edge)
    return list(dict.fromkeys([*filter(differs, outer), *without_overlaps(one.box for one in cells)]))


def _aspect(box: Box) -> float:
    short, long = sorted((box[2] - box[0], box[3] - box[1]))
    return long / short


def seen_as(meme: Meme, view: View, reading: Reading) -> Meme:
    """With the part of the text that lies in the view. A given text has no place, so it goes with every view."""
    return meme.changed(view=view, text=reading.text(view.box) if meme.text_source == "ocr" else meme.text)
