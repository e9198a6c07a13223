"""Global importance over many memes: terms associated with the logits, and clusters of images."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge

from memesift._core.records import Array, l2_normalise

_LISTED = 15
MIN_MEMES = 4
_SHRINKAGE = 5.0  # in memes: a rare term must have a strong effect to be listed


@dataclass(frozen=True)
class Term:
    name: str
    value: float  # what its presence goes with, in logits, with the other terms held equal
    memes: int


def words_of(text: str) -> list[str]:
    """Split a text into its words, in lower case."""
    return re.findall(r"\w+(?:[.'\u2019]\w+)*", text.casefold())  # a watermark's address stays whole


def strongest_terms(terms: Sequence[Sequence[str]], values: Array) -> list[Term]:
    """Return the terms that go with the highest and the lowest `values` (n,), from the highest effect down.

    `terms` has each meme's terms. The effects are those of a ridge regression on which terms a meme has.
    """
    counter = CountVectorizer(analyzer=list, binary=True, min_df=MIN_MEMES)
    try:
        present = counter.fit_transform(terms).astype(float)
    except ValueError:  # no term is common enough
        return []
    effects = Ridge(_SHRINKAGE).fit(present, values).coef_
    counts = np.asarray(present.sum(axis=0)).ravel()
    names = counter.get_feature_names_out()
    strongest = np.argsort(-np.abs(effects))[:_LISTED]
    ordered = strongest[np.argsort(-effects[strongest])]
    return [Term(name=names[column], value=float(effects[column]), memes=int(counts[column])) for column in ordered]


def cluster_images(vectors: Array) -> list[Array]:
    """Cluster the images' vectors by k-means, and return each cluster's rows with its most typical first."""
    unit_vectors = l2_normalise(vectors)
    points = l2_normalise(unit_vectors - unit_vectors.mean(axis=0))
    count = min(24, len(np.unique(points, axis=0)) // 10)
    if count < 2:
        return []
    clusters = KMeans(count, n_init=3, random_state=0).fit(points)
    groups = [np.flatnonzero(clusters.labels_ == number) for number in range(count)]
    typical = np.sum(points * clusters.cluster_centers_[clusters.labels_], axis=1)
    return [rows[np.argsort(-typical[rows])] for rows in groups if len(rows) >= MIN_MEMES]
