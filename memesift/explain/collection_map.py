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
    """Each colouring gives every meme a category. Earlier memes are drawn over later ones."""
    legends = {}
    colours = {}
    for title, categories in colourings.items():
        free = [name for name, _ in Counter(categories).most_common() if name not in _FIXED]
        palette = _FIXED | dict(zip(free, _PALETTE, strict=False))
        merged = [name if name in palette else "other" for name in categories]
        legends[title] = [(name, palette[name], count) for name, count in Counter(merged).most_common()]
        colours[title] = [palette[name] for name in merged]
    points = [
        Point(across, down, {title: own[row] for title, own in colours.items()}, card)
        for row, ((across, down), card) in enumerate(zip(layout(vectors).tolist(), cards, strict=True))
    ]
    return CollectionMap(features, points[::-1], legends)


def layout(vectors: Array) -> Array:
    """(n, 2), from 2 to 98."""
    from sklearn.manifold import TSNE

    centred = vectors - vectors.mean(axis=0)
    reduced = centred @ np.linalg.svd(centred, full_matrices=False)[2][:_DIMENSIONS].T
    places = np.pad(reduced, ((0, 0), (0, 2)))[:, :2]
    if len(vectors) >= 10 and reduced.shape[1] > 2 and reduced.std() > 1e-6:
        places = TSNE(perplexity=min(30, len(vectors) // 4), max_iter=500, random_state=0).fit_transform(reduced)
    places = places - places.min(axis=0)
    return np.asarray(2 + 96 * places / places.max(axis=0).clip(min=1e-9))
