"""Cut a meme into the parts that an explanation speaks of: words, printed text and areas of the scene."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image, ImageFilter
from sklearn.tree import DecisionTreeRegressor

from memesift.records import Array

Box = tuple[int, int, int, int]  # left, top, right and bottom, in pixels
Span = tuple[int, int]

REGIONS = 6  # each one more doubles the pictures to encode
_MOST_PRINTED = 3
_MOST_WORDS = 48
_UNSPACED = "\u3040-\u30ff\u4e00-\u9fff"  # scripts without spaces count by the character
_WORD = re.compile(f"[{_UNSPACED}]|[^\\s{_UNSPACED}]+")
_GRID = 32


@dataclass(frozen=True)
class Area:
    boxes: list[Box]
    printed: bool

    @property
    def box(self) -> Box:
        lefts, tops, rights, bottoms = zip(*self.boxes, strict=True)
        return min(lefts), min(tops), max(rights), max(bottoms)


def word_spans(text: str) -> list[Span]:
    """Where each word starts and ends. In a long text, neighbours count as one phrase."""
    words = [match.span() for match in _WORD.finditer(text)]
    step = max(1, -(-len(words) // _MOST_WORDS))
    return [(words[first][0], words[first : first + step][-1][1]) for first in range(0, len(words), step)]


def paint(size: tuple[int, int], areas: Sequence[Area]) -> Array:
    """(height, width): the place of each pixel's area. The print lies on top of the scene."""
    owners = np.zeros(size[::-1], dtype=np.uint8)
    for place, area in sorted(enumerate(areas), key=lambda pair: pair[1].printed):
        for left, top, right, bottom in area.boxes:
            owners[top:bottom, left:right] = place
    return owners


def cut_up(picture: Image.Image, print_boxes: Sequence[Box]) -> list[Area]:
    """Blocks of print, and then rectangles that share out all the rest."""
    limits = picture.size * 2
    inside = [tuple(min(max(edge, 0), limit) for edge, limit in zip(box, limits, strict=True)) for box in print_boxes]
    boxes = [(left, top, right, bottom) for left, top, right, bottom in inside if left < right and top < bottom]
    printed = _blocks(sorted(boxes, key=lambda box: box[1]), picture.height)
    return printed + _scene(picture, printed, REGIONS - len(printed))


def _blocks(boxes: list[Box], height: int) -> list[Area]:
    """Parted at the widest gaps between lines."""
    if not boxes:
        return []
    gaps = np.array([box[1] for box in boxes[1:]]) - np.maximum.accumulate([box[3] for box in boxes])[:-1]
    cuts = sorted(place + 1 for place in np.argsort(-gaps)[: _MOST_PRINTED - 1] if gaps[place] > 0.05 * height)
    return [Area(boxes[start:end], True) for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def _scene(picture: Image.Image, printed: list[Area], count: int) -> list[Area]:
    """A regression tree from place to colour cuts along edges: between panels, or around a subject."""
    size = min(_GRID, picture.width), min(_GRID, picture.height)
    is_print = Image.fromarray(paint(picture.size, [Area([], False), *printed]) > 0).convert("L")
    free = 1 - np.asarray(is_print.resize(size, Image.Resampling.BOX)).ravel() / 255
    if free.mean() < 0.02:
        return [Area([(0, 0, *picture.size)], False)]
    places = np.indices(size[::-1]).reshape(2, -1).T  # (cells, row and column)
    colours = np.asarray(picture.resize(size, Image.Resampling.BOX)).reshape(-1, 3) / 255
    tree = DecisionTreeRegressor(max_leaf_nodes=count, min_weight_fraction_leaf=0.4 / count, random_state=0)
    leaves = tree.fit(places, np.hstack([colours, 0.5 * places / size[::-1]]), free + 1e-6).apply(places)
    scale, areas = np.divide(picture.size, size), []
    for leaf in np.unique(leaves):
        cells = places[leaves == leaf, ::-1]
        left, top, right, bottom = np.r_[cells.min(axis=0) * scale, (cells.max(axis=0) + 1) * scale].round().tolist()
        areas.append(Area([(int(left), int(top), int(right), int(bottom))], False))
    return sorted(areas, key=lambda area: area.box[1::-1])


@dataclass(frozen=True)
class Parts:
    """A meme, and its looks with some parts masked: areas are blurred beyond recognition, and words are left out."""

    picture: Image.Image
    areas: list[Area]
    text: str
    spans: list[Span]

    @cached_property
    def owners(self) -> Array:
        return paint(self.picture.size, self.areas)

    @cached_property
    def _blurred(self) -> Image.Image:
        small = self.picture.resize((16, 16), Image.Resampling.BOX).filter(ImageFilter.GaussianBlur(2))
        return small.resize(self.picture.size, Image.Resampling.BICUBIC)

    def picture_with(self, kept: Sequence[bool]) -> Image.Image:
        if all(kept):
            return self.picture
        return Image.composite(self.picture, self._blurred, Image.fromarray(np.array(kept)[self.owners]))

    def text_with(self, kept: Sequence[bool]) -> str:
        ends = [*(start for start, _ in self.spans[1:]), len(self.text)]  # a word takes the space after it along
        pieces = (self.text[start:end] for (start, _), end, keep in zip(self.spans, ends, kept, strict=False) if keep)
        return self.text if all(kept) else "".join(pieces).strip()
