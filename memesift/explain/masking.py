"""Shapley values of a meme's areas and words, by masking them."""

from collections.abc import Callable, Sequence

import numpy as np

from memesift._core.records import Array
from memesift.explain.shapley import shapley_values

Kept = tuple[bool, ...]

# About this many masked images and masked texts are encoded at most.
MAX_IMAGES = 24
MAX_TEXTS = 200
_AREA_ORDERS = 2


def masked_values(
    logits: Callable[[Sequence[tuple[Kept, Kept]]], Array], areas: int, words: int, *, joint: bool = False
) -> tuple[Array, Array, float]:
    """Return the areas' Shapley values, the words' values, and the logit with everything masked.

    Together they add up to the meme's logit. `logits` takes pairs of (areas kept, words kept), and should encode each
    masked image and text only once. A `joint` model pays for every pair, so it gets fewer.

    With few parts the values are exact. Otherwise they are means over random orders, each run forwards and backwards,
    which is exact for interactions of two parts. All orders share two orders of the areas, since an image costs as
    much as a hundred texts.
    """

    def masked_logits(masks: Array) -> Array:
        return logits([(tuple(kept[:areas]), tuple(kept[areas:])) for kept in masks.tolist()])

    count = areas + words
    text_parts = count if joint else words  # masking any of these means that a text is encoded again
    if 2**areas <= MAX_IMAGES and 2**text_parts <= MAX_TEXTS:
        coalitions = np.arange(2**count)
        bits = (coalitions[:, None] >> np.arange(count)) & 1
        by_coalition = masked_logits(bits == 1)
        values = shapley_values(by_coalition)
        baseline = by_coalition[0]
    else:
        affordable_orders = MAX_TEXTS // max(1, 2 * text_parts)
        orders = min(16, max(_AREA_ORDERS, affordable_orders))
        arrivals = _arrival_steps(areas, words, orders)
        masks = arrivals[:, None, :] < np.arange(count + 1)[:, None]  # (orders, parts kept, parts)
        by_step = masked_logits(masks.reshape(-1, count)).reshape(len(arrivals), -1)
        values = np.take_along_axis(np.diff(by_step), arrivals, axis=1).mean(axis=0)
        baseline = by_step[0, 0]
    return values[:areas], values[areas:], float(baseline)


def _arrival_steps(areas: int, words: int, orders: int) -> Array:
    """Return the step (2 * orders, areas + words) at which each part is unmasked, in random orders and their reverses.

    Among themselves, the areas arrive in one of only two orders.
    """
    random = np.random.default_rng(0)
    among_areas = [random.permutation(areas) for _ in range(_AREA_ORDERS)]
    forwards = np.array([random.permutation(areas + words) for _ in range(orders)])
    for number, steps in enumerate(forwards):
        steps[:areas] = np.sort(steps[:areas])[among_areas[number % _AREA_ORDERS]]
    backwards = areas + words - 1 - forwards
    return np.vstack([forwards, backwards])
