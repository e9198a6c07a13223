"""Segment a meme for attribution: words, blocks of text in the image, and areas of the scene."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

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
    """A part of an image that is masked as one: a block of text if `printed`, and else a part of the scene."""

    boxes: list[Box]
    printed: bool

    @property
    def box(self) -> Box:
        """The smallest box around all of its boxes."""
        lefts, tops, rights, bottoms = zip(*self.boxes, strict=True)
        return min(lefts), min(tops), max(rights), max(bottoms)


def word_spans(text: str) -> list[Span]:
    """Return where each word starts and ends. In a long text, neighbours count as one phrase."""
    words = list(_WORD.finditer(text))
    step = max(1, math.ceil(len(words) / MAX_WORDS))
    phrases = [words[first : first + step] for first in range(0, len(words), step)]
    return [(phrase[0].start(), phrase[-1].end()) for phrase in phrases]


def label_map(size: tuple[int, int], areas: Sequence[Area]) -> Array:
    """Return the index of each pixel's area (height, width), in an image of this size. Text lies over the scene."""
    area_of_pixel = np.zeros(size[::-1], dtype=np.uint8)
    text_last = sorted(enumerate(areas), key=lambda pair: pair[1].printed)
    for index, area in text_last:
        for left, top, right, bottom in area.boxes:
            area_of_pixel[top:bottom, left:right] = index
    return area_of_pixel


def segment(image: Image.Image, text_boxes: Sequence[Box]) -> list[Area]:
    """Divide an image into a few areas: its blocks of text, and then rectangles that cover the whole scene."""
    boxes = []
    for left, top, right, bottom in text_boxes:
        left = max(left, 0)
        top = max(top, 0)
        right = min(right, image.width)
        bottom = min(bottom, image.height)
        if left < right and top < bottom:
            boxes.append((left, top, right, bottom))
    boxes.sort(key=lambda box: box[1])
    blocks = _text_blocks(boxes, image.height)
    return blocks + _scene_areas(image, blocks, REGIONS - len(blocks))


def _text_blocks(boxes: list[Box], height: int) -> list[Area]:
    """Group the boxes of text lines, sorted from the top, into a few blocks that are parted at the widest gaps."""
    if not boxes:
        return []
    tops = np.array([box[1] for box in boxes])
    lowest_so_far = np.maximum.accumulate([box[3] for box in boxes])
    gaps = tops[1:] - lowest_so_far[:-1]
    widest = np.argsort(-gaps)[: MAX_PRINTED - 1]
    cuts = sorted(index + 1 for index in widest if gaps[index] > 0.05 * height)
    return [Area(boxes=boxes[start:end], printed=True) for start, end in pairwise([0, *cuts, len(boxes)])]


def _scene_areas(image: Image.Image, text_blocks: list[Area], count: int) -> list[Area]:
    """Cut the image into up to `count` rectangles, in reading order. Pixels under the text hardly count.

    A regression tree from position to colour cuts along edges: between panels, or around a subject.
    """
    size = (min(_GRID, image.width), min(_GRID, image.height))
    background = Area(boxes=[], printed=False)
    is_text = label_map(image.size, [background, *text_blocks]) > 0
    text_cover = Image.fromarray(is_text).convert("L").resize(size, Image.Resampling.BOX)
    uncovered = 1 - np.asarray(text_cover).ravel() / 255
    if uncovered.mean() < 0.02:
        return [Area(boxes=[(0, 0, *image.size)], printed=False)]

    shape = size[::-1]
    positions = np.indices(shape).reshape(2, -1).T  # (cells, row and column)
    colours = np.asarray(image.resize(size, Image.Resampling.BOX)).reshape(-1, 3) / 255
    tree = DecisionTreeRegressor(max_leaf_nodes=count, min_weight_fraction_leaf=0.4 / count, random_state=0)
    tree.fit(positions, np.hstack([colours, 0.5 * positions / shape]), sample_weight=uncovered + 1e-6)
    leaves = tree.apply(positions)

    cell_size = np.divide(image.size, size)
    areas = []
    for leaf in np.unique(leaves):
        cells = positions[leaves == leaf, ::-1]  # (cells, column and row)
        left, top = (cells.min(axis=0) * cell_size).round().astype(int).tolist()
        right, bottom = ((cells.max(axis=0) + 1) * cell_size).round().astype(int).tolist()
        areas.append(Area(boxes=[(left, top, right, bottom)], printed=False))
    return sorted(areas, key=lambda area: (area.box[1], area.box[0]))


@dataclass(frozen=True)
class Parts:
    """A meme that is divided into areas and words, any of which can be masked."""

    image: Image.Image
    areas: list[Area]
    text: str
    spans: list[Span]

    @cached_property
    def area_of_pixel(self) -> Array:
        """The index in `areas` of each pixel's area (height, width)."""
        return label_map(self.image.size, self.areas)

    @cached_property
    def _blurred(self) -> Image.Image:
        """The whole image, blurred beyond recognition. It shows wherever an area is masked."""
        small = self.image.resize((16, 16), Image.Resampling.BOX).filter(ImageFilter.GaussianBlur(2))
        return small.resize(self.image.size, Image.Resampling.BICUBIC)

    def image_with(self, kept: Sequence[bool]) -> Image.Image:
        """Return the image with each area that is not `kept` blurred beyond recognition."""
        if all(kept):
            return self.image
        mask = Image.fromarray(np.array(kept)[self.area_of_pixel])
        return Image.composite(self.image, self._blurred, mask)

    def text_with(self, kept: Sequence[bool]) -> str:
        """Return the text without the words that are not `kept`."""
        if all(kept):
            return self.text
        starts = [start for start, _ in self.spans]
        ends = [*starts[1:], len(self.text)]  # a word takes the space after it along
        pieces = [self.text[start:end] for start, end, is_kept in zip(starts, ends, kept, strict=False) if is_kept]
        return "".join(pieces).strip()
