"""Cross-validation folds that keep near-duplicates together."""

import numpy as np
from sklearn.metrics.cluster import contingency_matrix

from memesift._core.records import Array

Folds = list[tuple[Array, Array]]  # (training rows, held-out rows)


def grouped_folds(y: Array, groups: Array, count: int, seed: int) -> Folds:
    """Up to `count` folds with like shares of each class. Empty if some class sits in a single group."""
    members = np.unique(groups, return_inverse=True)[1]
    tally = contingency_matrix(members, y)  # (groups, classes)
    count = min(count, int((tally > 0).sum(axis=0).min()))
    if count < 2:
        return []
    # Large groups first, each into the fold that has least of its classes. scikit-learn's grouped folds
    # cost seconds on some thousand groups.
    shares = tally / tally.sum(axis=0)
    order = np.random.default_rng(seed).permutation(len(tally))
    filled = np.zeros((count, tally.shape[1]))
    fold_of = np.zeros(len(tally), dtype=int)
    for group in order[np.argsort(-tally[order].sum(axis=1), kind="stable")]:
        fold_of[group] = (filled @ shares[group]).argmin()
        filled[fold_of[group]] += shares[group]
    folds = [(np.flatnonzero(fold_of[members] != f), np.flatnonzero(fold_of[members] == f)) for f in range(count)]
    folds = [fold for fold in folds if len(fold[1])]
    return folds if all(len(set(y[training])) == tally.shape[1] for training, _ in folds) else []
