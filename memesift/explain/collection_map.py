"""Lay memes out in two dimensions by t-SNE, and colour them by category."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from memesift._core.records import Array

# Okabe and Ito's colours, which colour-blind readers tell apart.
_PALETTE = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
_GREY = "#c4c4c4"
_FIXED = {
    **dict.fromkeys(("no label", "no split", "correct", "other"), _GREY),
    **dict.fromkeys(("negative", "false negative"), _PALETTE[0]),
    **dict.fromkeys(("positive", "false positive"), _PALETTE[1]),
    "likely label error": "#000000",
    "not checked": "#F0E442",
}
_DIMENSIONS = 50  # that PCA leaves for t-SNE


@dataclass(frozen=True)
class Point:
    across: float  # in percent
    down: float
    colours: dict[str, str]  # by colouring
    card: Any


@dataclass(frozen=True)
class CollectionMap:
    features: list[str]
    points: list[Point]
    legends: dict[str, list[tuple[str, str, int]]]  # for each colouring: a category, its colour and its count


def draw(
    vectors: Array, features: list[str], colourings: Mapping[str, Sequence[str]], cards: Sequence[Any]
) -> CollectionMap:
    """Return a map with a point for each meme's vector and card. Earlier memes are drawn over later ones.

    Each colouring has a title, and gives every meme a category. Categories beyond the palette are merged as `other`.
    """
    legends = {}
    colours = {}
    for title, categories in colourings.items():
        without_colour = [name for name, _ in Counter(categories).most_common() if name not in _FIXED]
        palette = _FIXED | dict(zip(without_colour, _PALETTE, strict=False))
        merged = [name if name in palette else "other" for name in categories]
        legends[title] = [(name, palette[name], count) for name, count in Counter(merged).most_common()]
        colours[title] = [palette[name] for name in merged]
    points = []
    for row, (position, card) in enumerate(zip(layout(vectors).tolist(), cards, strict=True)):
        across, down = position
        point_colours = {title: by_meme[row] for title, by_meme in colours.items()}
        points.append(Point(across=across, down=down, colours=point_colours, card=card))
    return CollectionMap(features=features, points=points[::-1], legends=legends)


def layout(vectors: Array) -> Array:
    """Return a position (n, 2) for each vector, in percent from 2 to 98: by t-SNE, or by PCA if they are too few."""
    from sklearn.manifold import TSNE

    centred = vectors - vectors.mean(axis=0)
    main_axes = np.linalg.svd(centred, full_matrices=False).Vh[:_DIMENSIONS]
    reduced = centred @ main_axes.T
    positions = np.pad(reduced, ((0, 0), (0, 2)))[:, :2]
    if len(vectors) >= 10 and reduced.shape[1] > 2 and reduced.std() > 1e-6:
        positions = TSNE(perplexity=min(30, len(vectors) // 4), max_iter=500, random_state=0).fit_transform(reduced)
    positions = positions - positions.min(axis=0)
    return np.asarray(2 + 96 * positions / positions.max(axis=0).clip(min=1e-9))
