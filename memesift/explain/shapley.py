"""Exact Shapley values of a few feature groups, against a background of other memes."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from memesift._core.records import Array

Inputs = Mapping[str, Array]


@dataclass(frozen=True)
class FeatureGroup:
    name: str
    side: str  # image, text or both
    parts: Mapping[str, Array | None]  # feature -> the columns of it that are this group's, or None for all


@dataclass(frozen=True)
class ShapleyValues:
    base: float  # the background's mean logit
    values: dict[str, float]  # they add up to the meme's logit minus `base`
    interaction: float  # how much of that needs image and text together. It is within `values`, and not beside them


def shapley_values(coalition_values: Array) -> Array:
    """`coalition_values` (2**n,) has group i in the coalitions whose bit i is set."""
    count = len(coalition_values).bit_length() - 1
    coalitions = np.arange(len(coalition_values))
    odds = np.array([1 / (count * math.comb(count - 1, size)) for size in range(count)])
    values = []
    for group in range(count):
        without = coalitions[coalitions >> group & 1 == 0]
        values.append(
            odds[np.bitwise_count(without)] @ (coalition_values[without | 1 << group] - coalition_values[without])
        )
    return np.array(values)


def explain_groups(
    logits: Callable[[Inputs], Array], groups: list[FeatureGroup], meme: Inputs, background: Inputs
) -> ShapleyValues:
    """`meme` has one row of each feature. An absent group takes the values of each background sample."""
    size = len(next(iter(background.values())))
    count = 2 ** len(groups)
    rows = (count - 1) * size + 1  # the full coalition is the meme itself, whatever the background
    coalition, background_row = np.divmod(np.arange(rows), size)
    mixed = {name: array[background_row] for name, array in background.items()}
    for bit, group in enumerate(groups):
        present = np.flatnonzero(coalition >> bit & 1)
        for name, columns in group.parts.items():
            if columns is None:
                mixed[name][present] = meme[name]
            else:
                mixed[name][np.ix_(present, columns)] = meme[name][:, columns]
    coalition_values = np.bincount(coalition, logits(mixed)) / np.bincount(coalition)
    image, text = (sum(1 << bit for bit, p in enumerate(groups) if p.side == side) for side in ("image", "text"))
    interaction = coalition_values[-1] - coalition_values[image] - coalition_values[text] + coalition_values[0]
    values = dict(zip((group.name for group in groups), shapley_values(coalition_values).tolist(), strict=True))
    return ShapleyValues(float(coalition_values[0]), values, float(interaction))
