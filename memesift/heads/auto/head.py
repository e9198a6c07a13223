"""`auto`: kernel ridge regression that starts from the policy, and blends recipes by cross-validation."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from memesift.heads.auto import kernels, ridge
from memesift.heads.head import About, Head, Inputs, Weights, take
from memesift.heads.policy import fit_policy, policy_scores
from memesift.records import Array


@dataclass(frozen=True)
class _Recipe:
    """How much each kernel counts, how strongly the fit is held back, and our belief in it before any label."""

    picture: float
    text: float
    words: float
    topics: float
    pair: float
    ridge: float
    belief: float = 1


_RECIPES = [
    _Recipe(picture=1, text=0.5, words=1, topics=0.05, pair=0, ridge=2, belief=4),
    _Recipe(picture=1, text=0.5, words=1, topics=0.05, pair=0, ridge=8),
    _Recipe(picture=1, text=0.5, words=1, topics=0.05, pair=0, ridge=0.5),
    _Recipe(picture=2, text=0, words=0, topics=0, pair=0, ridge=2),
    _Recipe(picture=0, text=1, words=1.5, topics=0.05, pair=0, ridge=2),
    _Recipe(picture=0.3, text=0.3, words=0, topics=0, pair=3, ridge=1),
]
_TRUST = {0.0: 1, 0.05: 2, 0.1: 1}  # how far one unit of the policy's score moves a probability -> belief
_TEMPER = 0.25  # on the evidence: a few hundred labels can't tell close recipes apart, so they are averaged
_MOST_JUDGES = 8  # parts that give a meme its held-out score. With all of them, time would grow with the square
TO_LOGITS = 3.0


class Auto(Head):
    """After `fit`, `held_out_logits_` (n, k) has each training meme's logits without its own group.

    An exact fit is cubic, so more than `block` memes are fitted in parts whose predictions are averaged.
    """

    takes = ("vector", "text")
    uses_policy = True
    remembers = True

    def __init__(self, about: About = About(), block: int = 2000) -> None:
        self.about = about
        self.block = block

    def _fit(self, inputs: Inputs, codes: Array, groups: Array) -> Weights:
        targets = np.eye(len(self.classes_))[codes]  # (n, k)
        weights = kernels.fit_views(inputs, self.about) | {"base": targets.mean(axis=0), "trust": np.zeros(1)}
        if len(self.classes_) == 2 and (policy := fit_policy(self.about, inputs)).keys() != {"policy"}:
            weights |= policy | {"policy": policy["policy"] - policy_scores(policy, inputs).mean()}
        views, prior = kernels.views(inputs, weights), _prior(weights, inputs)
        parts = list(_parts(groups, self.block))
        duals = {name: np.zeros(targets.shape, dtype=np.float32) for name in kernels.names(views)}
        held_out, judges = np.zeros(targets.shape), min(len(parts), _MOST_JUDGES)
        for number, rows in enumerate(parts):
            trust, part_duals, errors = _blend(
                take(views, rows), (targets - weights["base"])[rows], prior[rows], groups[rows], len(parts)
            )
            weights["trust"] += trust / len(parts)
            held_out[rows] += (targets[rows] - errors) / judges
            for name, dual in part_duals.items():
                duals[name][rows] = dual / len(parts)
            if judges > 1:
                others = np.concatenate([parts[number - step] for step in range(1, judges)])
                fitted = kernels.apply(take(views, others), kernels.remember(take(views, rows), part_duals))
                held_out[others] += (weights["base"] + trust * prior[others] + fitted) / judges
        self.held_out_logits_ = TO_LOGITS * held_out
        return weights | kernels.remember(views, duals)

    def _logits(self, inputs: Inputs) -> Array:
        weights = self.weights_
        fitted = kernels.apply(kernels.views(inputs, weights), weights)
        logits: Array = TO_LOGITS * (weights["base"] + weights["trust"] * _prior(weights, inputs) + fitted)
        return logits


def _prior(weights: Weights, inputs: Inputs) -> Array:
    """(n, k): the policy's score for the positive class, and against the other. Zero without a policy."""
    if "policy" in weights:
        return np.outer(policy_scores(weights, inputs), [-1, 1])
    return np.zeros((len(next(iter(inputs.values()))), len(weights["base"])))


def _parts(groups: Array, size: int) -> Iterator[Array]:
    """Random parts of about equal size. Only a group that is larger than a part is ever cut."""
    _, members, counts = np.unique(groups, return_inverse=True, return_counts=True)
    order, starts = np.random.default_rng(0).permutation(len(counts)), np.zeros_like(counts)
    starts[order] = counts[order].cumsum() - counts[order]
    part_of = starts[members] * -(-len(groups) // size) // len(groups)
    for part in np.unique(part_of):
        rows = np.flatnonzero(part_of == part)
        yield from np.array_split(rows, -(-len(rows) // (2 * size)))


def _blend(
    views: kernels.Views, targets: Array, prior: Array, groups: Array, parts: int
) -> tuple[float, Weights, Array]:
    """Fit every recipe at every trust in the policy, and weigh each by its leave-one-group-out error.

    Gives the trust, each kernel's dual weights (n, k), and the blend's held-out errors (n, k).
    """
    matrices, count = kernels.matrices(views), targets.shape[1]
    candidates, evidence = [], []
    for recipe in _RECIPES:
        kernel = np.zeros((len(targets),) * 2, dtype=np.float32)
        for name, matrix in matrices.items():
            if weight := getattr(recipe, name):
                kernel += np.float32(weight) * matrix
        # A part is held back less, since the average over parts is steadier than each.
        duals, errors = ridge.solve(kernel, recipe.ridge / parts, np.hstack([targets, prior]), groups)
        for trust, belief in _TRUST.items():
            dual, error = (both[:, :count] - trust * both[:, count:] for both in (duals, errors))
            candidates.append((recipe, trust, dual, error))
            fit = -len(targets) / 2 * np.log(np.mean(error**2) + 1e-9)
            evidence.append(_TEMPER * fit + np.log(recipe.belief * belief))
    shares = softmax(evidence)
    recipes, trusts, all_duals, all_errors = zip(*candidates, strict=True)
    blended = {
        name: np.tensordot(shares * [getattr(recipe, name) for recipe in recipes], all_duals, 1) for name in matrices
    }
    return float(shares @ trusts), blended, np.tensordot(shares, all_errors, 1)
