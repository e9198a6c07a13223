"""Cross-validation folds that keep near-duplicates together."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.base import clone

from memesift.heads.head import Head, Inputs, take
from memesift.records import Array, unit

NEAR_DUPLICATE = 0.95  # cosine between two `image` vectors

Folds = list[tuple[Array, Array]]  # (training rows, held-out rows)


def duplicate_groups(pictures: list[str], vectors: Array | None) -> Array:
    """(n,) group numbers. Memes are linked by the same picture hash, or by near picture vectors (n, d)."""
    _, first, same = np.unique(pictures, return_index=True, return_inverse=True)
    if vectors is None:
        return same
    distinct = unit(vectors[first])
    step = max(1, 20_000_000 // len(distinct))
    links = [
        np.argwhere(distinct[start : start + step] @ distinct[start:].T >= NEAR_DUPLICATE) + start
        for start in range(0, len(distinct), step)
    ]
    pairs = np.concatenate(links).T
    graph = coo_array((np.ones(pairs.shape[1], dtype=bool), tuple(pairs)), shape=(len(distinct),) * 2)
    groups: Array = connected_components(graph, directed=False)[1][same]
    return groups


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


def out_of_fold(head: Head, inputs: Inputs, y: Array, groups: Array, folds: Folds) -> Array:
    """(n, k) logits, each from a head that saw neither that meme nor its group."""
    logits = np.zeros((len(y), len(np.unique(y))))
    for training, held in folds:
        fitted = clone(head).fit(take(inputs, training), y[training], groups[training])
        logits[held] = fitted.logits(take(inputs, held))
    return logits
