"""Exact Shapley values of a few feature groups, against a background of other memes."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from memesift._core.records import Array

Inputs = Mapping[str, Array]


@dataclass(frozen=True)
class FeatureGroup:
    """Features, or some of their columns, that get one Shapley value together."""

    name: str
    side: str  # image, text or both
    parts: Mapping[str, Array | None]  # feature -> the columns of it that are this group's, or None for all


@dataclass(frozen=True)
class ShapleyValues:
    base: float  # the background's mean logit
    values: dict[str, float]  # they add up to the meme's logit minus `base`
    interaction: float  # how much of that needs image and text together. It is within `values`, and not beside them


def shapley_values(coalition_values: Array) -> Array:
    """Return the exact Shapley values (n,) of n groups, from the value (2**n,) of every coalition of them.

    Group i is in the coalitions whose index has bit i set.
    """
    count = len(coalition_values).bit_length() - 1
    coalitions = np.arange(len(coalition_values))
    weight_by_size = np.array([1 / (count * math.comb(count - 1, size)) for size in range(count)])
    values = []
    for group in range(count):
        bit = 1 << group
        without = coalitions[(coalitions & bit) == 0]
        gains = coalition_values[without | bit] - coalition_values[without]
        values.append(weight_by_size[np.bitwise_count(without)] @ gains)
    return np.array(values)


def explain_groups(
    logits: Callable[[Inputs], Array], groups: list[FeatureGroup], meme: Inputs, background: Inputs
) -> ShapleyValues:
    """Return each feature group's exact Shapley value for one meme's logit.

    `meme` has one row of each feature. A group that is absent from a coalition takes the values of each `background`
    meme in turn.
    """
    size = len(next(iter(background.values())))
    count = 2 ** len(groups)
    rows = (count - 1) * size + 1  # the full coalition is the meme itself, whatever the background
    coalition, background_row = np.divmod(np.arange(rows), size)
    mixed = {name: array[background_row] for name, array in background.items()}
    for bit, group in enumerate(groups):
        present = np.flatnonzero(coalition & (1 << bit))
        for name, columns in group.parts.items():
            if columns is None:
                mixed[name][present] = meme[name]
            else:
                mixed[name][np.ix_(present, columns)] = meme[name][:, columns]
    coalition_values = np.bincount(coalition, logits(mixed)) / np.bincount(coalition)
    image = _coalition_of_side(groups, "image")
    text = _coalition_of_side(groups, "text")
    interaction = coalition_values[-1] - coalition_values[image] - coalition_values[text] + coalition_values[0]
    names = [group.name for group in groups]
    values = dict(zip(names, shapley_values(coalition_values).tolist(), strict=True))
    return ShapleyValues(base=float(coalition_values[0]), values=values, interaction=float(interaction))


def _coalition_of_side(groups: list[FeatureGroup], side: str) -> int:
    """Return the index of the coalition that holds all groups of this side, and no other."""
    return sum(1 << bit for bit, group in enumerate(groups) if group.side == side)
