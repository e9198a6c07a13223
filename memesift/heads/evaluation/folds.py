"""Cross-validation folds that keep near-duplicates together."""

import numpy as np
from sklearn.metrics.cluster import contingency_matrix

from memesift._core.records import Array

Folds = list[tuple[Array, Array]]  # (training rows, held-out rows)


def grouped_folds(y: Array, groups: Array, count: int, seed: int) -> Folds:
    """Return up to `count` folds that keep each group whole, and have similar shares of each class.

    The list is empty if some fold would have no meme of a class to train on, as when a class lies in a single group.
    """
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
    largest_first = order[np.argsort(-tally[order].sum(axis=1), kind="stable")]
    for group in largest_first:
        fold_of[group] = (filled @ shares[group]).argmin()
        filled[fold_of[group]] += shares[group]

    folds = []
    for fold in np.unique(fold_of):
        is_held = fold_of[members] == fold
        if len(set(y[~is_held])) < tally.shape[1]:
            return []
        folds.append((np.flatnonzero(~is_held), np.flatnonzero(is_held)))
    return folds
