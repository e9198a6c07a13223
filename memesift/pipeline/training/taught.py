"""Hand the judge's labels to a head: each meme with its likelier class, and the probabilities beside them."""

from collections.abc import Sequence

import numpy as np

from memesift._core.records import Array, Meme
from memesift.store.judge_labels import JudgeLabel


def as_labelled(taught: Sequence[JudgeLabel]) -> list[Meme]:
    """Return the memes of the judge's labels, each labelled with its likelier class."""
    return [label.meme.changed(label=int(label.probability >= 0.5)) for label in taught]


def probabilities_of(memes: Sequence[Meme], taught: Sequence[JudgeLabel]) -> Array | None:
    """Return the judge's probability (n,) for each meme, with NaN where it gave none. Return None if all are NaN."""
    by_content = {label.meme.content_key: label.probability for label in taught}
    probabilities = np.array([by_content.get(meme.content_key, np.nan) for meme in memes])
    return None if np.isnan(probabilities).all() else probabilities
