"""The kernels of `auto`.

picture, text   Gaussian kernels on centred vectors; the mean where a side has several features
pair            their product: alike in image and in text at once
words           TF-IDF of words and word pairs
topics          how near the text is to each line of the policy
"""

from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import csr_array, hstack
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.preprocessing import normalize

from memesift._core.records import Array, l2_normalise
from memesift.heads.head import FeatureContext, Inputs, PolicyVectors, Weights

# What the kernels are computed from. "picture/NAME" and "text/NAME" are centred unit vectors (n, d), "words" is a
# sparse (n, terms), and "topics" is (n, lines).
Blocks: TypeAlias = Mapping[str, Any]

SHARPNESS = 2.0
LINEAR = ("words", "topics")
# Hashed, so that a model holds no meme's text.
_HASHER = HashingVectorizer(
    n_features=2**22, ngram_range=(1, 2), token_pattern=r"\w+", alternate_sign=False, norm=None, dtype=np.float32
)


def fit_blocks(inputs: Inputs, context: FeatureContext) -> Weights:
    """Learn what `to_blocks` needs: the vectors' means, the words' rarities and the directions of policy lines."""
    weights: Weights = {}
    for name, array in inputs.items():
        if array.ndim == 1:
            terms, counts = np.unique(_HASHER.transform(array).indices, return_counts=True)
            idf = np.log((1 + len(array)) / (1 + np.r_[counts, 0])) + 1  # the last is for unseen terms
            weights[f"terms.{name}"] = terms.astype(np.int64)
            weights[f"rarity.{name}"] = idf.astype(np.float32)
            continue
        side = "picture" if name in context.images else "text"
        vectors = l2_normalise(array)
        weights[f"mean.{side}/{name}"] = vectors.mean(axis=0)
        if side == "text" and name in context.prompts:
            weights[f"lines.{name}"] = _topic_directions(context.prompts[name], vectors)
    return weights


def _topic_directions(policy: PolicyVectors, vectors: Array) -> Array:
    """Return a direction for each of the policy's lines (d, lines), along which the vectors have a deviation of 1."""
    lines = l2_normalise(np.vstack([policy.flag, policy.allow])).T
    lines = lines / (vectors @ lines).std(axis=0).clip(min=1e-3)
    lines -= lines.mean(axis=1, keepdims=True)  # being equally near to all lines says nothing
    directions: Array = lines / (vectors @ lines).std(axis=0).clip(min=1e-3)
    return directions


def to_blocks(inputs: Inputs, weights: Weights) -> Blocks:
    """Turn features into the blocks that the kernels are computed from, with the weights that `fit_blocks` gave."""
    blocks: dict[str, Any] = {}
    words = []
    topics = []
    for name, array in inputs.items():
        if array.ndim == 1:
            words.append(_tf_idf(array, weights[f"terms.{name}"], weights[f"rarity.{name}"]))
            continue
        side = "picture" if f"mean.picture/{name}" in weights else "text"
        # Embeddings crowd into a narrow cone. Around its axis, cosines use their whole range.
        offsets = l2_normalise(array) - weights[f"mean.{side}/{name}"]
        blocks[f"{side}/{name}"] = l2_normalise(offsets)
        if f"lines.{name}" in weights:
            topics.append(offsets @ weights[f"lines.{name}"])
    if words:
        blocks["words"] = hstack(words, format="csr") * np.float32(len(words) ** -0.5)
    if topics:
        line_count = sum(part.shape[1] for part in topics)
        blocks["topics"] = np.hstack(topics) * np.float32(line_count**-0.5)
    return blocks


def _tf_idf(texts: Array, terms: Array, idf: Array) -> Any:
    """Return the texts' sparse TF-IDF vectors (n, terms). Unseen terms count towards the length, and then drop out."""
    counts = _HASHER.transform(texts)
    columns = np.searchsorted(terms, counts.indices)
    if len(terms):
        is_unseen = terms.take(columns, mode="clip") != counts.indices
        columns[is_unseen] = len(terms)
    counts.data = (1 + np.log(counts.data)) * idf[columns]
    with_unseen = csr_array((normalize(counts).data, columns, counts.indptr), shape=(len(texts), len(terms) + 1))
    return with_unseen[:, :-1]


def names(blocks: Blocks) -> list[str]:
    """Return the names of the kernels that can be computed from these blocks."""
    kernels = list(dict.fromkeys(name.partition("/")[0] for name in blocks))
    if "picture" in kernels and "text" in kernels:
        kernels.append("pair")
    return kernels


def gaussian(vectors: Array, others: Array) -> Array:
    """Return the Gaussian kernel (n, m) between unit vectors (n, d) and (m, d)."""
    kernel: Array = vectors @ others.T
    kernel -= 1
    kernel *= SHARPNESS
    return np.exp(kernel, out=kernel)


def by_side(block_names: Collection[str]) -> dict[str, list[str]]:
    """Group the blocks' names under `picture` and `text`. A side without any block is left out."""
    sides = {}
    for side in ("picture", "text"):
        members = [name for name in block_names if name.startswith(f"{side}/")]
        if members:
            sides[side] = members
    return sides


def mean_of(kernels: list[Array]) -> Array:
    """Return the elementwise mean of the kernels. A single one is returned without a copy."""
    first, *others = kernels
    if not others:
        return first
    return sum(others, first) / np.float32(len(kernels))


def matrices(blocks: Blocks) -> dict[str, Array]:
    """Return each kernel's matrix (n, n) among these memes, by the kernel's name."""
    kernels = {}
    for side, members in by_side(blocks).items():
        kernels[side] = mean_of([gaussian(blocks[name], blocks[name]) for name in members])
    if len(kernels) == 2:
        kernels["pair"] = kernels["picture"] * kernels["text"]
    if "words" in blocks:
        kernels["words"] = (blocks["words"] @ blocks["words"].T).toarray()
    if "topics" in blocks:
        kernels["topics"] = blocks["topics"] @ blocks["topics"].T
    return kernels


def to_weights(blocks: Blocks, duals: Weights) -> Weights:
    """Return the arrays that `KernelExpansion` needs, from the training memes' blocks and each kernel's dual weights.

    A linear kernel folds into one weight for each column. A Gaussian one keeps the memes' vectors.
    """
    weights = {f"memes.{name}": block.astype(np.float16) for name, block in blocks.items() if name not in LINEAR}
    for name, dual in duals.items():
        folded = blocks[name].T @ dual if name in LINEAR else dual
        weights[f"dual.{name}"] = folded.astype(np.float32)
    return weights
