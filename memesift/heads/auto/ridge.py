"""Kernel ridge regression, with its leave-one-group-out errors for the price of one fit."""

import numpy as np
from scipy.linalg.lapack import spotrf, strtri

from memesift._core.records import Array


def solve(kernel: Array, ridge: Array | float, targets: Array, groups: Array) -> tuple[Array, Array]:
    """Return the dual weights (n, t), and each meme's error (n, t) had its whole group been left out.

    It overwrites `kernel`. With A the inverse of kernel + ridge, the weights are A @ targets, and a group's errors are
    the inverse of its own block of A, times its weights (Rasmussen and Williams, section 5.4.2, for groups).
    """
    kernel[np.diag_indices_from(kernel)] += ridge
    lower, failed = spotrf(kernel.T, lower=True, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError("the kernel is not positive definite")
    root, _ = strtri(lower, lower=True, overwrite_c=True)  # A = root.T @ root
    weights = root.T @ (root @ targets.astype(np.float32))
    errors = weights / np.einsum("ij,ij->j", root, root)[:, None]
    names, sizes = np.unique(groups, return_counts=True)
    for name in names[sizes > 1]:
        members = np.flatnonzero(groups == name)
        errors[members] = np.linalg.solve(root[:, members].T @ root[:, members], weights[members])
    return weights, errors
