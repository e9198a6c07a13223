"""Shapley values of a meme's areas and words, by masking them."""

from collections.abc import Callable, Sequence

import numpy as np

from memesift._core.records import Array
from memesift.explain.shapley import shapley_values

Kept = tuple[bool, ...]

MAX_IMAGES, MAX_TEXTS = 24, 200  # masked ones to encode, about
_AREA_ORDERS = 2


def masked_values(
    logits: Callable[[Sequence[tuple[Kept, Kept]]], Array], areas: int, words: int, *, joint: bool = False
) -> tuple[Array, Array, float]:
    """The areas' values, the words' values, and the logit with everything masked. Together they give the meme's.

    `logits` takes pairs of (areas kept, words kept), and should encode each masked image and text only once.
    A `joint` model pays for every pair, so it gets fewer.

    With few parts the values are exact. Otherwise they are means over random orders, each run forwards and backwards,
    which is exact for interactions of two parts. All orders share two orders of the areas, since an image costs as
    much as a hundred texts.
    """

    def masked_logits(masks: Array) -> Array:
        return logits([(tuple(kept[:areas]), tuple(kept[areas:])) for kept in masks.tolist()])

    count = areas + words
    if 2**areas <= MAX_IMAGES and 2 ** (count if joint else words) <= MAX_TEXTS:
        found = masked_logits(np.arange(2**count)[:, None] >> np.arange(count) & 1 == 1)
        values = shapley_values(found)
        baseline = found[0]
    else:
        orders = min(16, max(_AREA_ORDERS, MAX_TEXTS // max(1, 2 * (count if joint else words))))
        turns = _turns(areas, words, orders)
        masks = turns[:, None, :] < np.arange(count + 1)[:, None]  # (orders, parts kept, parts)
        found = masked_logits(masks.reshape(-1, count)).reshape(len(turns), -1)
        values = np.take_along_axis(np.diff(found), turns, axis=1).mean(axis=0)
        baseline = found[0, 0]
    return values[:areas], values[areas:], float(baseline)


def _turns(areas: int, words: int, orders: int) -> Array:
    """(2 * orders, areas + words): when each part arrives."""
    random = np.random.default_rng(0)
    among_areas = [random.permutation(areas) for _ in range(_AREA_ORDERS)]
    turns = np.array([random.permutation(areas + words) for _ in range(orders)])
    for number, own in enumerate(turns):
        own[:areas] = np.sort(own[:areas])[among_areas[number % _AREA_ORDERS]]
    return np.vstack([turns, areas + words - 1 - turns])
