"""Group near-duplicates, so that folds and bootstrap draws keep them together."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from memesift._core.records import Array, l2_normalise

NEAR_DUPLICATE = 0.95  # cosine between two `image` vectors

_AXES = 62
_CELLS = 20_000_000


def duplicate_groups(images: Sequence[str], vectors: Mapping[str, Array], min_cosine: float | None = None) -> Array:
    """Return a group number (n,) for each meme's image hash, which it shares with its near-duplicates.

    Memes are linked by the same hash, or by a cosine of `min_cosine` between their hashes' `vectors`.
    """
    hashes, hash_of_meme = np.unique(images, return_inverse=True)
    if not vectors:
        return hash_of_meme
    min_cosine = min_cosine or NEAR_DUPLICATE
    bound = min_cosine - 1 - 1e-3  # with a margin for rounding
    absent = np.zeros_like(next(iter(vectors.values())))
    distinct = l2_normalise(np.array([vectors.get(key, absent) for key in hashes.tolist()]))
    projections = _projections(distinct)
    groups = np.arange(len(distinct))
    step = max(1, min(256, _CELLS // len(distinct)))
    for start in range(0, len(distinct), step):
        chunk = projections[start : start + step]
        swapped = np.column_stack([chunk[:, :-2], chunk[:, -1], chunk[:, -2]])
        closeness = (swapped @ projections[start:].T).max(axis=0)
        candidates = start + np.flatnonzero(closeness >= bound)

        cosines = distinct[start : start + step] @ distinct[candidates].T
        in_chunk, in_candidates = np.nonzero(cosines >= min_cosine)
        merged = components(groups[start + in_chunk], groups[candidates[in_candidates]], len(groups))
        groups = merged[groups]
    return groups[hash_of_meme]


def _projections(vectors: Array) -> Array:
    """Return short vectors (n, axes + 2) whose products give a lower bound on the distances between these.

    Each holds the vector along the main axes, then minus half of its squared length there, and 1. With the last two
    swapped on one side, a product is minus half of a squared distance. No distance is longer in the projection than in
    full, so most pairs are ruled out at a tenth of the cost, and none wrongly.
    """
    sample = vectors[:: max(1, len(vectors) // 2000)]
    centre = sample.mean(axis=0)
    scatter = (sample - centre).T @ (sample - centre)
    axes = np.linalg.eigh(scatter).eigenvectors[:, -_AXES:]
    along = vectors @ axes - centre @ axes
    return np.column_stack([along, -(along**2).sum(axis=1) / 2, np.ones(len(along), dtype=np.float32)])


def join_groups(first: Array, second: Array) -> Array:
    """Merge two groupings (n,) into one, in which memes are together if either has them together."""
    offset = first.max() + 1
    merged = components(first, second + offset, offset + second.max() + 1)
    return merged[first]


def components(starts: Array, ends: Array, count: int) -> Array:
    """Return each of `count` nodes' connected component, in a graph with an edge from each start to its end."""
    graph = coo_array((np.ones(len(starts), dtype=bool), (starts, ends)), shape=(count, count))
    numbers: Array = connected_components(graph, directed=False)[1]
    return numbers
