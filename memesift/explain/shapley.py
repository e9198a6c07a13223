"""Exact Shapley values of a few players, against a background of other memes."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from memesift.records import Array

Inputs = Mapping[str, Array]


@dataclass(frozen=True)
class Player:
    name: str
    side: str  # picture, text or both
    parts: Mapping[str, Array | None]  # feature -> the columns of it that are this player's, or None for all


@dataclass(frozen=True)
class Shares:
    base: float  # the background's mean logit
    values: dict[str, float]  # they add up to the meme's logit minus `base`
    interaction: float  # how much of that needs picture and text together. It is within `values`, and not beside them


def shapley_values(worth: Array) -> Array:
    """`worth` (2**n,) has player i in the coalitions whose bit i is set."""
    count = len(worth).bit_length() - 1
    coalitions = np.arange(len(worth))
    odds = np.array([1 / (count * math.comb(count - 1, size)) for size in range(count)])
    values = []
    for player in range(count):
        without = coalitions[coalitions >> player & 1 == 0]
        values.append(odds[np.bitwise_count(without)] @ (worth[without | 1 << player] - worth[without]))
    return np.array(values)


def share_out(logits: Callable[[Inputs], Array], players: list[Player], meme: Inputs, background: Inputs) -> Shares:
    """`meme` has one row of each feature. A player that is left out takes each background meme's values in turn."""
    size, count = len(next(iter(background.values()))), 2 ** len(players)
    rows = (count - 1) * size + 1  # the full coalition is the meme itself, whatever the background
    coalition, donor = np.divmod(np.arange(rows), size)
    mixed = {name: block[donor] for name, block in background.items()}
    for bit, player in enumerate(players):
        present = np.flatnonzero(coalition >> bit & 1)
        for name, columns in player.parts.items():
            if columns is None:
                mixed[name][present] = meme[name]
            else:
                mixed[name][np.ix_(present, columns)] = meme[name][:, columns]
    worth = np.bincount(coalition, logits(mixed)) / np.bincount(coalition)
    picture, text = (sum(1 << bit for bit, p in enumerate(players) if p.side == side) for side in ("picture", "text"))
    interaction = worth[-1] - worth[picture] - worth[text] + worth[0]
    values = dict(zip((player.name for player in players), shapley_values(worth).tolist(), strict=True))
    return Shares(float(worth[0]), values, float(interaction))
