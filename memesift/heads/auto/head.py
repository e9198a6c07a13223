"""`auto`: kernel ridge regression that starts from the policy, averaged over a grid of hyperparameters."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from memesift._core.records import Array
from memesift.heads.auto import kernels, ridge
from memesift.heads.auto.expansion import KernelExpansion, torch_expansion
from memesift.heads.head import FeatureContext, Head, Inputs, Tensors, Weights, take
from memesift.heads.policy import fit_policy, policy_scores, policy_tensor


@dataclass(frozen=True)
class _Hyperparameters:
    """Each kernel's weight, the ridge penalty, and this grid point's prior weight."""

    picture: float  # the fields are named as the kernels are in saved weights
    text: float
    words: float
    topics: float
    pair: float
    ridge: float
    prior_weight: float = 1


_GRID = [
    _Hyperparameters(picture=1, text=0.5, words=1, topics=0.05, pair=0, ridge=2, prior_weight=4),
    _Hyperparameters(picture=1, text=0.5, words=1, topics=0.05, pair=0, ridge=8),
    _Hyperparameters(picture=1, text=0.5, words=1, topics=0.05, pair=0, ridge=0.5),
    _Hyperparameters(picture=2, text=0, words=0, topics=0, pair=0, ridge=2),
    _Hyperparameters(picture=0, text=1, words=1.5, topics=0.05, pair=0, ridge=2),
    _Hyperparameters(picture=0.3, text=0.3, words=0, topics=0, pair=3, ridge=1),
]
# How far one unit of the policy's score moves a probability -> its prior weight.
_POLICY_WEIGHTS = {0.0: 1, 0.05: 2, 0.1: 1}
_EVIDENCE_SCALE = 0.25  # tempers the likelihood: few labels can't tell close grid points apart
_JUDGE_NOISE = 2  # against 1 for a person's label
MAX_HELD_OUT_PARTS = 8  # parts that give a meme its held-out score. With all of them, time would grow with the square
LOGIT_SCALE = 3.0


class Auto(Head):
    """An exact fit is cubic, so more than `part_size` memes are fitted in parts, which are averaged.

    After `fit`, `held_out_logits_` (n, k) has each training meme's logits without its group, from eight parts at most.
    """

    name = "auto"
    takes = ("vector", "text")
    minimums = {"part_size": 2}
    uses_policy = True
    stores_vectors = True

    def __init__(self, context: FeatureContext = FeatureContext(), part_size: int = 2000) -> None:
        self.context = context
        self.part_size = part_size

    def fit_weights(self, inputs: Inputs, y: Array, groups: Array) -> Weights:
        return self._fit(inputs, np.eye(len(self.classes_))[y], groups, noise=np.ones(len(y)))

    def fit_taught(self, inputs: Inputs, y: Array, groups: Array, probabilities: Array) -> Weights:
        is_a_persons = np.isnan(probabilities)
        positive = np.where(is_a_persons, y, probabilities)
        noise = np.where(is_a_persons, 1, _JUDGE_NOISE)
        return self._fit(inputs, np.column_stack([1 - positive, positive]), groups, noise)

    def _fit(self, inputs: Inputs, targets: Array, groups: Array, noise: Array) -> Weights:
        """`targets` are (n, k). `noise` (n,) multiplies each meme's ridge penalty, and so says how little it counts."""
        weights = kernels.fit_views(inputs, self.context) | {"base": targets.mean(axis=0), "trust": np.zeros(1)}
        if len(self.classes_) == 2 and (policy := fit_policy(self.context, inputs)).keys() != {"policy"}:
            weights |= policy | {"policy": policy["policy"] - policy_scores(policy, inputs).mean()}
        views = kernels.views(inputs, weights)
        prior = _prior(weights, inputs)
        parts = list(_parts(groups, self.part_size))
        duals = {name: np.zeros(targets.shape, dtype=np.float32) for name in kernels.names(views)}
        held_out = np.zeros(targets.shape)
        held_out_parts = min(len(parts), MAX_HELD_OUT_PARTS)
        for number, rows in enumerate(parts):
            # A part is regularised less, since averaging over parts lowers the variance.
            policy_weight, part_duals, errors = _blend(
                take(views, rows),
                (targets - weights["base"])[rows],
                prior[rows],
                groups[rows],
                noise[rows] / len(parts),
            )
            weights["trust"] += policy_weight / len(parts)
            held_out[rows] += (targets[rows] - errors) / held_out_parts
            for name, dual in part_duals.items():
                duals[name][rows] = dual / len(parts)
            if held_out_parts > 1:
                others = np.concatenate([parts[number - step] for step in range(1, held_out_parts)])
                fitted = KernelExpansion(kernels.to_weights(take(views, rows), part_duals))(take(views, others))
                held_out[others] += (weights["base"] + policy_weight * prior[others] + fitted) / held_out_parts
        self.held_out_logits_ = LOGIT_SCALE * held_out
        return weights | kernels.to_weights(views, duals)

    def compute_logits(self, inputs: Inputs) -> Array:
        weights = self.weights_
        fitted = self.derived(lambda: KernelExpansion(weights))(kernels.views(inputs, weights))
        logits: Array = LOGIT_SCALE * (weights["base"] + weights["trust"] * _prior(weights, inputs) + fitted)
        return logits

    def torch_logits(self, weights: Tensors, vectors: Tensors) -> Any:
        """Without the constant that the words add."""
        total = weights["base"] + torch_expansion(weights, vectors)
        if "policy" in weights:
            total = total + weights["trust"] * policy_tensor(weights, vectors)[:, None] * total.new_tensor([-1, 1])
        return LOGIT_SCALE * total


def _prior(weights: Weights, inputs: Inputs) -> Array:
    """(n, k): the policy's score for the positive class, and against the other. Zero without a policy."""
    if "policy" in weights:
        return np.outer(policy_scores(weights, inputs), [-1, 1])
    return np.zeros((len(next(iter(inputs.values()))), len(weights["base"])))


def _parts(groups: Array, size: int) -> Iterator[Array]:
    """Random parts of about equal size. Only a group that is larger than a part is ever cut."""
    _, members, counts = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.random.default_rng(0).permutation(len(counts))
    starts = np.zeros_like(counts)
    starts[order] = counts[order].cumsum() - counts[order]
    part_of = starts[members] * -(-len(groups) // size) // len(groups)
    for part in np.unique(part_of):
        rows = np.flatnonzero(part_of == part)
        yield from np.array_split(rows, -(-len(rows) // (2 * size)))


def _blend(
    views: kernels.Views, targets: Array, prior: Array, groups: Array, noise: Array
) -> tuple[float, Weights, Array]:
    """Fit every grid point at every weight of the policy, and weight each by its leave-one-group-out error.

    Returns the policy's weight, each kernel's dual weights (n, k), and the blend's held-out errors (n, k).
    """
    matrices = kernels.matrices(views)
    count = targets.shape[1]
    candidates = []
    evidence = []
    for hyperparameters in _GRID:
        kernel = np.zeros((len(targets),) * 2, dtype=np.float32)
        for name, matrix in matrices.items():
            weight = getattr(hyperparameters, name)
            if weight:
                kernel += np.float32(weight) * matrix
        duals, errors = ridge.solve(kernel, hyperparameters.ridge * noise, np.hstack([targets, prior]), groups)
        for policy_weight, prior_weight in _POLICY_WEIGHTS.items():
            dual, error = (both[:, :count] - policy_weight * both[:, count:] for both in (duals, errors))
            candidates.append((hyperparameters, policy_weight, dual, error))
            fit = -len(targets) / 2 * np.log(np.mean(error**2) + 1e-9)
            evidence.append(_EVIDENCE_SCALE * fit + np.log(hyperparameters.prior_weight * prior_weight))
    posterior = softmax(evidence)
    grid, policy_weights, all_duals, all_errors = zip(*candidates, strict=True)
    blended = {
        name: np.tensordot(posterior * [getattr(hyperparameters, name) for hyperparameters in grid], all_duals, 1)
        for name in matrices
    }
    return float(posterior @ policy_weights), blended, np.tensordot(posterior, all_errors, 1)
