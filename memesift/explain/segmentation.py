"""Segment a meme for attribution: words, blocks of text in the image, and areas of the scene."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image, ImageFilter
from sklearn.tree import DecisionTreeRegressor

from memesift._core.records import Array
from memesift._core.regions import Box

Span = tuple[int, int]

REGIONS = 6  # each costs four images to encode
MAX_PRINTED = 3
MAX_WORDS = 48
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
    step = max(1, -(-len(words) // MAX_WORDS))
    return [(words[first][0], words[first : first + step][-1][1]) for first in range(0, len(words), step)]


def label_map(size: tuple[int, int], areas: Sequence[Area]) -> Array:
    """(height, width): the place of each pixel's area. Text lies on top of the scene."""
    area_of_pixel = np.zeros(size[::-1], dtype=np.uint8)
    for place, area in sorted(enumerate(areas), key=lambda pair: pair[1].printed):
        for left, top, right, bottom in area.boxes:
            area_of_pixel[top:bottom, left:right] = place
    return area_of_pixel


def segment(image: Image.Image, text_boxes: Sequence[Box]) -> list[Area]:
    """Blocks of text, and then rectangles that cover the rest."""
    limits = image.size * 2
    inside = [tuple(min(max(edge, 0), limit) for edge, limit in zip(box, limits, strict=True)) for box in text_boxes]
    boxes = [(left, top, right, bottom) for left, top, right, bottom in inside if left < right and top < bottom]
    printed = _blocks(sorted(boxes, key=lambda box: box[1]), image.height)
    return printed + _scene(image, printed, REGIONS - len(printed))


def _blocks(boxes: list[Box], height: int) -> list[Area]:
    """Parted at the widest gaps between lines."""
    if not boxes:
        return []
    gaps = np.array([box[1] for box in boxes[1:]]) - np.maximum.accumulate([box[3] for box in boxes])[:-1]
    cuts = sorted(place + 1 for place in np.argsort(-gaps)[: MAX_PRINTED - 1] if gaps[place] > 0.05 * height)
    return [Area(boxes[start:end], True) for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def _scene(image: Image.Image, printed: list[Area], count: int) -> list[Area]:
    """A regression tree from place to colour cuts along edges: between panels, or around a subject."""
    size = min(_GRID, image.width), min(_GRID, image.height)
    is_text = Image.fromarray(label_map(image.size, [Area([], False), *printed]) > 0).convert("L")
    free = 1 - np.asarray(is_text.resize(size, Image.Resampling.BOX)).ravel() / 255
    if free.mean() < 0.02:
        return [Area([(0, 0, *image.size)], False)]
    places = np.indices(size[::-1]).reshape(2, -1).T  # (cells, row and column)
    colours = np.asarray(image.resize(size, Image.Resampling.BOX)).reshape(-1, 3) / 255
    tree = DecisionTreeRegressor(max_leaf_nodes=count, min_weight_fraction_leaf=0.4 / count, random_state=0)
    leaves = tree.fit(places, np.hstack([colours, 0.5 * places / size[::-1]]), free + 1e-6).apply(places)
    scale = np.divide(image.size, size)
    areas = []
    for leaf in np.unique(leaves):
        cells = places[leaves == leaf, ::-1]
        left, top, right, bottom = np.r_[cells.min(axis=0) * scale, (cells.max(axis=0) + 1) * scale].round().tolist()
        areas.append(Area([(int(left), int(top), int(right), int(bottom))], False))
    return sorted(areas, key=lambda area: area.box[1::-1])


@dataclass(frozen=True)
class Parts:
    """A meme, and its looks with some parts masked: areas are blurred beyond recognition, and words are left out."""

    image: Image.Image
    areas: list[Area]
    text: str
    spans: list[Span]

    @cached_property
    def area_of_pixel(self) -> Array:
        return label_map(self.image.size, self.areas)

    @cached_property
    def _blurred(self) -> Image.Image:
        small = self.image.resize((16, 16), Image.Resampling.BOX).filter(ImageFilter.GaussianBlur(2))
        return small.resize(self.image.size, Image.Resampling.BICUBIC)

    def image_with(self, kept: Sequence[bool]) -> Image.Image:
        if all(kept):
            return self.image
        return Image.composite(self.image, self._blurred, Image.fromarray(np.array(kept)[self.area_of_pixel]))

    def text_with(self, kept: Sequence[bool]) -> str:
        ends = [*(start for start, _ in self.spans[1:]), len(self.text)]  # a word takes the space after it along
        pieces = (self.text[start:end] for (start, _), end, keep in zip(self.spans, ends, kept, strict=False) if keep)
        return self.text if all(kept) else "".join(pieces).strip()
