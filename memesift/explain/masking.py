"""Shapley values of a meme's areas and words, by masking them, with the shap library."""

from collections.abc import Callable, Sequence

import numpy as np
import shap

from memesift.records import Array

Kept = tuple[bool, ...]

_TEXTS = 400  # masked texts to encode, about
MAX_EXACT = 12  # masked parts


def masked_values(
    logits: Callable[[Sequence[tuple[Kept, Kept]]], Array], areas: int, words: int, *, joint: bool = False
) -> tuple[Array, Array, float]:
    """The areas' values, the words' values, and the logit with everything masked. Together they give the meme's.

    `logits` takes pairs of (areas kept, words kept), and should encode each masked image and text only once.
    A `joint` model pays for every pair, so it gets fewer.

    With few words the values are exact. Otherwise they are means over random orders, each run forwards and
    backwards; the order of a word's arrival then holds the image still, so that the image's noise stays out.
    """

    def masked_logits(masks: Array) -> Array:
        return logits([(tuple(kept[:areas]), tuple(kept[areas:])) for kept in (masks > 0.5).tolist()])

    if not (count := areas + words):
        return np.zeros(0), np.zeros(0), float(logits([((), ())])[0])
    absent, state = shap.maskers.Independent(np.zeros((1, count))), np.random.get_state()
    try:
        if count <= MAX_EXACT and 2 ** (count if joint else words) <= _TEXTS:
            explainer, budget = shap.explainers.Exact(masked_logits, absent), 2**count + 1
        else:
            orders = min(32, max(4, _TEXTS // (2 * (count if joint else words))))
            explainer, budget = shap.explainers.Permutation(masked_logits, absent, seed=0), orders * (2 * count + 1)
        found = explainer(np.ones((1, count)), max_evals=budget, batch_size=1024, silent=True)
    finally:
        np.random.set_state(state)  # shap seeds NumPy's global generator
    return found.values[0, :areas], found.values[0, areas:], float(found.base_values[0])
