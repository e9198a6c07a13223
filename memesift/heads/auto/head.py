"""`auto`: kernel ridge regression that starts from the policy, averaged over a grid of hyperparameters."""

import math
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


@dataclass(frozen=True)
class _Solution:
    """A ridge regression that is fitted on n memes."""

    policy_weight: float
    duals: Weights  # (n, k) for each kernel
    errors: Array  # (n, k): each meme's, had its group been left out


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
        """Fit the kernel ridge regression on one-hot labels, and return its weights."""
        return self._fit(inputs, np.eye(len(self.classes_))[y], groups, noise=np.ones(len(y)))

    def fit_taught(self, inputs: Inputs, y: Array, groups: Array, probabilities: Array) -> Weights:
        """Fit on people's labels and a judge's probabilities, which count for less, and return the weights."""
        is_a_persons = np.isnan(probabilities)
        positive = np.where(is_a_persons, y, probabilities)
        noise = np.where(is_a_persons, 1, _JUDGE_NOISE)
        return self._fit(inputs, np.column_stack([1 - positive, positive]), groups, noise)

    def _fit(self, inputs: Inputs, targets: Array, groups: Array, noise: Array) -> Weights:
        """Fit the class probabilities `targets` (n, k) part by part, set `held_out_logits_`, and return the weights.

        `noise` (n,) multiplies each meme's ridge penalty, and so says how little it counts.
        """
        base_rates = targets.mean(axis=0)
        weights = kernels.fit_blocks(inputs, self.context)
        weights["base"] = base_rates
        weights["trust"] = np.zeros(1)  # the policy's weight
        weights |= self._centred_policy(inputs)
        blocks = kernels.to_blocks(inputs, weights)
        prior = _prior(weights, inputs)

        parts = list(_parts(groups, self.part_size))
        duals = {name: np.zeros(targets.shape, dtype=np.float32) for name in kernels.names(blocks)}
        held_out = np.zeros(targets.shape)
        held_out_parts = min(len(parts), MAX_HELD_OUT_PARTS)
        for number, rows in enumerate(parts):
            part_blocks = take(blocks, rows)
            solution = _blend(
                part_blocks,
                targets=targets[rows] - base_rates,
                prior=prior[rows],
                groups=groups[rows],
                noise=noise[rows] / len(parts),  # averaging over parts lowers the variance, so each is regularised less
            )
            weights["trust"] += solution.policy_weight / len(parts)
            for name, dual in solution.duals.items():
                duals[name][rows] = dual / len(parts)

            held_out[rows] += (targets[rows] - solution.errors) / held_out_parts
            if held_out_parts > 1:
                others = np.concatenate([parts[number - step] for step in range(1, held_out_parts)])
                expansion = KernelExpansion(kernels.to_weights(part_blocks, solution.duals))
                predicted = base_rates + solution.policy_weight * prior[others] + expansion(take(blocks, others))
                held_out[others] += predicted / held_out_parts
        self.held_out_logits_ = LOGIT_SCALE * held_out
        return weights | kernels.to_weights(blocks, duals)

    def _centred_policy(self, inputs: Inputs) -> Weights:
        """Return the policy's weights, shifted so that these memes score 0 on average.

        They are empty unless there are two classes, and a feature that can be scored against the policy.
        """
        if len(self.classes_) != 2:
            return {}
        policy = fit_policy(self.context, inputs)
        if policy.keys() == {"policy"}:  # the offset alone
            return {}
        return policy | {"policy": policy["policy"] - policy_scores(policy, inputs).mean()}

    def compute_logits(self, inputs: Inputs) -> Array:
        """Return the logits (n, k): the base rates, plus the policy's score, plus the regression's output."""
        weights = self.weights_
        expansion = self.derived(lambda: KernelExpansion(weights))
        fitted = expansion(kernels.to_blocks(inputs, weights))
        logits: Array = LOGIT_SCALE * (weights["base"] + weights["trust"] * _prior(weights, inputs) + fitted)
        return logits

    def torch_logits(self, weights: Tensors, vectors: Tensors) -> Any:
        """Return the logits (n, k) in torch, without the constant that a text feature's words add."""
        total = weights["base"] + torch_expansion(weights, vectors)
        if "policy" in weights:
            total = total + weights["trust"] * policy_tensor(weights, vectors)[:, None] * total.new_tensor([-1, 1])
        return LOGIT_SCALE * total


def _prior(weights: Weights, inputs: Inputs) -> Array:
    """Return the policy's score (n, k), for the positive class and against the other. It is zero without a policy."""
    if "policy" in weights:
        return np.outer(policy_scores(weights, inputs), [-1, 1])
    count = len(next(iter(inputs.values())))
    return np.zeros((count, len(weights["base"])))


def _parts(groups: Array, size: int) -> Iterator[Array]:
    """Yield the rows of random parts of about `size` memes each. Only a group that is larger than a part is cut."""
    _, members, counts = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.random.default_rng(0).permutation(len(counts))
    starts = np.zeros_like(counts)
    starts[order] = counts[order].cumsum() - counts[order]
    part_count = math.ceil(len(groups) / size)
    part_of = starts[members] * part_count // len(groups)
    for part in np.unique(part_of):
        rows = np.flatnonzero(part_of == part)
        yield from np.array_split(rows, math.ceil(len(rows) / (2 * size)))


def _blend(blocks: kernels.Blocks, *, targets: Array, prior: Array, groups: Array, noise: Array) -> _Solution:
    """Fit every grid point at every weight of the policy, and average the fits by their leave-one-group-out errors."""
    matrices = kernels.matrices(blocks)
    size, class_count = targets.shape
    grid_points = []
    policy_weights = []
    all_duals = []
    all_errors = []
    evidence = []
    for hyperparameters in _GRID:
        kernel = _weighted_sum(matrices, hyperparameters, size)
        # The solution is linear in the targets, so one solve serves every weight of the policy.
        duals, errors = ridge.solve(kernel, hyperparameters.ridge * noise, np.hstack([targets, prior]), groups)
        for policy_weight, prior_weight in _POLICY_WEIGHTS.items():
            error = errors[:, :class_count] - policy_weight * errors[:, class_count:]
            log_likelihood = -size / 2 * np.log(np.mean(error**2) + 1e-9)
            grid_points.append(hyperparameters)
            policy_weights.append(policy_weight)
            all_duals.append(duals[:, :class_count] - policy_weight * duals[:, class_count:])
            all_errors.append(error)
            evidence.append(_EVIDENCE_SCALE * log_likelihood + np.log(hyperparameters.prior_weight * prior_weight))

    posterior = softmax(evidence)
    blended_duals = {}
    for name in matrices:
        kernel_weights = [getattr(hyperparameters, name) for hyperparameters in grid_points]
        blended_duals[name] = np.tensordot(posterior * kernel_weights, all_duals, 1)
    return _Solution(
        policy_weight=float(posterior @ policy_weights),
        duals=blended_duals,
        errors=np.tensordot(posterior, all_errors, 1),
    )


def _weighted_sum(matrices: dict[str, Array], hyperparameters: _Hyperparameters, size: int) -> Array:
    """Add up the kernels' matrices (size, size), each times its weight at this grid point."""
    kernel = np.zeros((size, size), dtype=np.float32)
    for name, matrix in matrices.items():
        weight = getattr(hyperparameters, name)
        if weight:
            kernel += np.float32(weight) * matrix
    return kernel
