"""The kernels of `auto`.

picture, text Gaussian kernels on centred vectors; the mean where a side has several features
pair            their product: alike in image and in text at once
words           TF-IDF of words and word pairs
topics          how near the text is to each line of the policy
"""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import csr_array, hstack
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.preprocessing import normalize

from memesift._core.records import Array, l2_normalise
from memesift.heads.head import FeatureContext, Inputs, Weights

# "picture/NAME" and "text/NAME": centred vectors (n, d). "words": sparse (n, terms). "topics": (n, lines).
Views: TypeAlias = Mapping[str, Any]

SHARPNESS = 2.0
LINEAR = ("words", "topics")
# Hashed, so that a model holds no meme's text.
_HASHER = HashingVectorizer(
    n_features=2**22, ngram_range=(1, 2), token_pattern=r"\w+", alternate_sign=False, norm=None, dtype=np.float32
)


def fit_views(inputs: Inputs, context: FeatureContext) -> Weights:
    weights: Weights = {}
    for name, array in inputs.items():
        if array.ndim == 1:
            terms, counts = np.unique(_HASHER.transform(array).indices, return_counts=True)
            idf = np.log((1 + len(array)) / (1 + np.r_[counts, 0])) + 1  # the last is for unseen terms
            weights |= {f"terms.{name}": terms.astype(np.int64), f"rarity.{name}": idf.astype(np.float32)}
            continue
        side = "picture" if name in context.images else "text"
        vectors = l2_normalise(array)
        weights[f"mean.{side}/{name}"] = vectors.mean(axis=0)
        if side == "text" and name in context.prompts:
            lines = l2_normalise(np.vstack([context.prompts[name].flag, context.prompts[name].allow])).T  # (d, lines)
            lines = lines / (vectors @ lines).std(axis=0).clip(min=1e-3)
            lines -= lines.mean(axis=1, keepdims=True)  # being near to all lines alike says nothing
            weights[f"lines.{name}"] = lines / (vectors @ lines).std(axis=0).clip(min=1e-3)
    return weights


def views(inputs: Inputs, weights: Weights) -> Views:
    found: dict[str, Any] = {}
    words = []
    topics = []
    for name, array in inputs.items():
        if array.ndim == 1:
            words.append(_tf_idf(array, weights[f"terms.{name}"], weights[f"rarity.{name}"]))
            continue
        view = f"picture/{name}" if f"mean.picture/{name}" in weights else f"text/{name}"
        # Embeddings crowd into a narrow cone. Around its axis, cosines use their whole range.
        offsets = l2_normalise(array) - weights[f"mean.{view}"]
        found[view] = l2_normalise(offsets)
        if f"lines.{name}" in weights:
            topics.append(offsets @ weights[f"lines.{name}"])
    if words:
        found["words"] = hstack(words, format="csr") * np.float32(len(words) ** -0.5)
    if topics:
        found["topics"] = np.hstack(topics) * np.float32(sum(part.shape[1] for part in topics) ** -0.5)
    return found


def _tf_idf(texts: Array, terms: Array, idf: Array) -> Any:
    """Unseen terms count towards a text's length, and then drop out."""
    counts = _HASHER.transform(texts)
    places = np.searchsorted(terms, counts.indices)
    places[terms.take(places, mode="clip") != counts.indices if len(terms) else ...] = len(terms)
    counts.data = (1 + np.log(counts.data)) * idf[places]
    return csr_array((normalize(counts).data, places, counts.indptr), shape=(len(texts), len(terms) + 1))[:, :-1]


def names(of: Views) -> list[str]:
    kinds = list(dict.fromkeys(view.partition("/")[0] for view in of))
    return kinds + ["pair"] * ({"picture", "text"} <= set(kinds))


def gaussian(some: Array, others: Array) -> Array:
    """(n, m), of unit vectors."""
    kernel: Array = some @ others.T
    kernel -= 1
    kernel *= SHARPNESS
    return np.exp(kernel, out=kernel)


def by_side(views: Iterable[str]) -> dict[str, list[str]]:
    """The views of `picture` and of `text`, for the sides that have any."""
    sides = {side: [view for view in views if view.startswith(f"{side}/")] for side in ("picture", "text")}
    return {side: members for side, members in sides.items() if members}


def mean_of(kernels: list[Array]) -> Array:
    return kernels[0] if len(kernels) == 1 else sum(kernels[1:], kernels[0]) / np.float32(len(kernels))


def matrices(of: Views) -> dict[str, Array]:
    """Each kernel among these memes, (n, n)."""
    kernels = {side: mean_of([gaussian(of[view], of[view]) for view in own]) for side, own in by_side(of).items()}
    if len(kernels) == 2:
        kernels["pair"] = kernels["picture"] * kernels["text"]
    if "words" in of:
        kernels["words"] = (of["words"] @ of["words"].T).toarray()
    if "topics" in of:
        kernels["topics"] = of["topics"] @ of["topics"].T
    return kernels


def to_weights(of: Views, duals: Weights) -> Weights:
    """What `KernelExpansion` needs. A linear kernel folds into weights; a Gaussian one keeps the memes' vectors."""
    weights = {f"memes.{view}": vectors.astype(np.float16) for view, vectors in of.items() if view not in LINEAR}
    for name, dual in duals.items():
        weights[f"dual.{name}"] = (of[name].T @ dual if name in LINEAR else dual).astype(np.float32)
    return weights
