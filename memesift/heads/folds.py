"""Cross-validation folds that keep near-duplicates together."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from memesift.records import Array, unit

NEAR_DUPLICATE = 0.95  # cosine between two `image` vectors

_BOUND = NEAR_DUPLICATE - 1 - 1e-3  # with room for rounding
_AXES = 62
_CELLS = 20_000_000
Folds = list[tuple[Array, Array]]  # (training rows, held-out rows)


def duplicate_groups(pictures: Sequence[str], vectors: Mapping[str, Array]) -> Array:
    """(n,) group numbers. Memes are linked by the same picture hash, or by near vectors of those hashes."""
    hashes, same = np.unique(pictures, return_inverse=True)
    if not vectors:
        return same
    absent = np.zeros_like(next(iter(vectors.values())))
    distinct = unit(np.array([vectors.get(key, absent) for key in hashes.tolist()]))
    shadows, groups, step = _shadows(distinct), np.arange(len(distinct)), max(1, min(256, _CELLS // len(distinct)))
    for start in range(0, len(distinct), step):
        block, later = shadows[start : start + step], shadows[start:]
        suspects = start + np.flatnonzero((np.c_[block[:, :-2], block[:, :-3:-1]] @ later.T).max(axis=0) >= _BOUND)
        some, others = np.nonzero(distinct[start : start + step] @ distinct[suspects].T >= NEAR_DUPLICATE)
        groups = _components(groups[start + some], groups[suspects[others]], len(groups))[groups]
    return groups[same]


def _shadows(vectors: Array) -> Array:
    """(n, axes + 2): each vector along the main axes, then minus half of its squared length there, and 1.

    With the last two swapped on one side, a product is minus half of a squared distance. No distance is longer in
    the shadow than in full, so most pairs are ruled out at a tenth of the cost, and none wrongly.
    """
    sample = vectors[:: max(1, len(vectors) // 2000)]
    centre = sample.mean(axis=0)
    axes = np.linalg.eigh((sample - centre).T @ (sample - centre))[1][:, -_AXES:]
    along = vectors @ axes - centre @ axes
    return np.column_stack([along, -(along**2).sum(axis=1) / 2, np.ones(len(along), dtype=np.float32)])


def join_groups(some: Array, others: Array) -> Array:
    """(n,) groups in which memes are together if either grouping has them together."""
    offset = some.max() + 1
    return _components(some, others + offset, offset + others.max() + 1)[some]


def _components(starts: Array, ends: Array, count: int) -> Array:
    graph = coo_array((np.ones(len(starts), dtype=bool), (starts, ends)), shape=(count, count))
    components: Array = connected_components(graph, directed=False)[1]
    return components


def grouped_folds(y: Array, groups: Array, count: int, seed: int) -> Folds:
    """Up to `count` folds with like shares of each class. Empty if some class sits in a single group."""
    codes, members = np.unique(y, return_inverse=True)[1], np.unique(groups, return_inverse=True)[1]
    tally = np.zeros((members.max() + 1, codes.max() + 1))  # (groups, classes)
    np.add.at(tally, (members, codes), 1)
    count = min(count, int((tally > 0).sum(axis=0).min()))
    if count < 2:
        return []
    # Large groups first, each into the fold that has least of its classes. scikit-learn's grouped folds
    # cost seconds on some thousand groups.
    shares = tally / tally.sum(axis=0)
    order = np.random.default_rng(seed).permutation(len(tally))
    filled, fold_of = np.zeros((count, tally.shape[1])), np.zeros(len(tally), dtype=int)
    for group in order[np.argsort(-tally[order].sum(axis=1), kind="stable")]:
        fold_of[group] = (filled @ shares[group]).argmin()
        filled[fold_of[group]] += shares[group]
    folds = [(np.flatnonzero(fold_of[members] != f), np.flatnonzero(fold_of[members] == f)) for f in range(count)]
    folds = [fold for fold in folds if len(fold[1])]
    return folds if all(len(set(codes[training])) == tally.shape[1] for training, _ in folds) else []
