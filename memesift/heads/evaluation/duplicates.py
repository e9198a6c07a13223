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
    """(n,) group numbers. Memes are linked by the same image hash, or by near vectors of those hashes."""
    hashes, same = np.unique(images, return_inverse=True)
    if not vectors:
        return same
    min_cosine = min_cosine or NEAR_DUPLICATE
    bound = min_cosine - 1 - 1e-3  # with room for rounding
    absent = np.zeros_like(next(iter(vectors.values())))
    distinct = l2_normalise(np.array([vectors.get(key, absent) for key in hashes.tolist()]))
    projections = _projections(distinct)
    groups = np.arange(len(distinct))
    step = max(1, min(256, _CELLS // len(distinct)))
    for start in range(0, len(distinct), step):
        chunk = projections[start : start + step]
        later = projections[start:]
        candidates = start + np.flatnonzero((np.c_[chunk[:, :-2], chunk[:, :-3:-1]] @ later.T).max(axis=0) >= bound)
        some, others = np.nonzero(distinct[start : start + step] @ distinct[candidates].T >= min_cosine)
        groups = components(groups[start + some], groups[candidates[others]], len(groups))[groups]
    return groups[same]


def _projections(vectors: Array) -> Array:
    """(n, axes + 2): each vector along the main axes, then minus half of its squared length there, and 1.

    With the last two swapped on one side, a product is minus half of a squared distance. No distance is longer in
    the projection than in full, so most pairs are ruled out at a tenth of the cost, and none wrongly.
    """
    sample = vectors[:: max(1, len(vectors) // 2000)]
    centre = sample.mean(axis=0)
    axes = np.linalg.eigh((sample - centre).T @ (sample - centre))[1][:, -_AXES:]
    along = vectors @ axes - centre @ axes
    return np.column_stack([along, -(along**2).sum(axis=1) / 2, np.ones(len(along), dtype=np.float32)])


def join_groups(some: Array, others: Array) -> Array:
    """(n,) groups in which memes are together if either grouping has them together."""
    offset = some.max() + 1
    return components(some, others + offset, offset + others.max() + 1)[some]


def components(starts: Array, ends: Array, count: int) -> Array:
    graph = coo_array((np.ones(len(starts), dtype=bool), (starts, ends)), shape=(count, count))
    numbers: Array = connected_components(graph, directed=False)[1]
    return numbers
