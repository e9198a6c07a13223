"""`policy`: how much nearer a meme is to what a policy flags than to what it allows. It needs no labels."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from memesift._core.errors import InputError
from memesift._core.records import Array, Identity, PolicyScore, l2_normalise
from memesift.heads.fit_options import FitOptions
from memesift.heads.head import FeatureContext, Head, Inputs, Tensors, Weights
from memesift.heads.scaling import unit_tensor

_TEXT_SHARE = 0.5  # all text features together, against 1 for all image features
_PRIOR_MEMES = 5  # with fewer memes than this, a random direction's spread counts more than theirs


def _directions(context: FeatureContext, names: Sequence[str]) -> dict[str, PolicyScore]:
    """Features of one kind share that kind's weight."""
    kinds: dict[str, dict[str, PolicyScore]] = {"image": {}, "text": {}, "score": {}}
    for name in names:
        lines = context.prompts.get(name)
        if lines:
            between = l2_normalise(lines.flag).mean(axis=0) - l2_normalise(lines.allow).mean(axis=0)
            kind, weight = ("image", 1) if name in context.images else ("text", _TEXT_SHARE)
            kinds[kind][name] = PolicyScore(between, weight)
        elif name in context.policy_features:
            kinds["score"][name] = context.scores[name]
    return {
        name: PolicyScore(
            l2_normalise(one.direction), one.weight / (1 if kind == "score" else len(peers)), one.unscaled
        )
        for kind, peers in kinds.items()
        for name, one in peers.items()
    }


def fit_policy(context: FeatureContext, inputs: Inputs) -> Weights:
    """One direction for each feature, scaled so that these memes' spread along it is about the feature's weight."""
    directions = {}
    offset = 0.0
    for name, score in _directions(context, list(inputs)).items():
        along = l2_normalise(inputs[name]) @ score.direction
        mean = along.sum() / (len(along) + _PRIOR_MEMES)
        prior = 1 / len(score.direction)
        variance = (((along - mean) ** 2).sum() + _PRIOR_MEMES * prior) / (len(along) + _PRIOR_MEMES)
        scale = score.weight / np.sqrt(variance)
        directions[f"policy.{name}"] = score.direction * scale + (0 if score.unscaled is None else score.unscaled)
        offset -= mean * scale
    return directions | {"policy": np.array([offset])}


def policy_scores(weights: Weights, inputs: Inputs) -> Array:
    """(n,)"""
    parts = [
        l2_normalise(array) @ weights[f"policy.{name}"] for name, array in inputs.items() if f"policy.{name}" in weights
    ]
    scores: Array = sum(parts, np.zeros(len(next(iter(inputs.values()))))) + weights["policy"]
    return scores


def policy_tensor(weights: Tensors, vectors: Tensors) -> Any:
    """`policy_scores` in torch."""
    parts = [unit_tensor(x) @ weights[f"policy.{name}"] for name, x in vectors.items() if f"policy.{name}" in weights]
    return sum(parts) + weights["policy"]


class Policy(Head):
    name = "policy"
    supervised = False
    uses_policy = True

    def __init__(self, context: FeatureContext = FeatureContext()) -> None:
        self.context = context

    def suits(self, features: Mapping[str, Identity], context: FeatureContext) -> bool:
        return not features.keys().isdisjoint(context.policy_features)

    def fit(
        self, inputs: Inputs, y: Array | None = None, groups: Array | None = None, options: FitOptions = FitOptions()
    ) -> Self:
        """Labels are ignored. The memes only set the scale."""
        usable = {name: array for name, array in sorted(inputs.items()) if name in self.context.policy_features}
        if not usable:
            raise InputError("`policy` needs a feature with a text tower: a CLIP or SigLIP `image`, `text` or `sbert`.")
        shapes = {name: list(array.shape[1:]) for name, array in usable.items()}
        return self.restore([0, 1], shapes, fit_policy(self.context, usable))

    def compute_logits(self, inputs: Inputs) -> Array:
        return policy_scores(self.weights_, inputs)

    def torch_logits(self, weights: Tensors, vectors: Tensors) -> Any:
        return policy_tensor(weights, vectors)
