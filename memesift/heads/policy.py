"""`policy`: score memes by a policy in plain words. It needs no labels.

The score has three terms, each scaled by its spread over ordinary memes:

- how near a meme is to the lines that the policy flags. It is a soft maximum, so one line can be enough.
- what features such as `stance` say of it.
- a bonus where it seems to be about a group that the policy protects. That is capped, so topic alone flags nothing.
"""

from collections.abc import Mapping
from types import ModuleType
from typing import Any, Self

import numpy as np

from memesift._core.errors import InputError
from memesift._core.records import Array, Identity, l2_normalise
from memesift.heads.fit_options import FitOptions
from memesift.heads.gate import TOPICS
from memesift.heads.head import FeatureContext, Head, Inputs, PolicyVectors, Tensors, Weights
from memesift.heads.nearness import features_of, fit_nearness, mean_and_deviation, project, weights_of
from memesift.heads.scaling import unit_tensor

# The parts of the weights. Models of formats 1 and 2 have the first alone, with all their features in it.
LINEAR = "policy"
FLAG_LINES = "flag_lines"
SHOWN_LINES = "shown_lines"  # those to flag and then those to allow. Only explanations read them
GROUPS = "groups"
MAX_BONUS = "max_bonus"

# These were chosen on the tuning halves of Imgflip, Multi3Hate and MIMIC. See the built-in models' card.
_TEXT_SHARE = 0.25  # all text features together, against 1 for all image features
_LINES_WEIGHT = 1.5
_TEMPERATURE = 3  # of the soft maximum
_MAX_GROUP_BONUS = 3
_HALF_BONUS_AT = 3  # a nearness that a tenth of ordinary memes reach for some group

_HIGH = 0.99  # the quantile of ordinary memes that gets a score of 0.5


def fit_policy(context: FeatureContext, inputs: Inputs) -> Weights:
    """Return the weights with which `policy_scores` scores memes against the context's policy.

    It needs no labels. A shipped model's weights are reused if they were made for the same features and lines.
    Otherwise the memes in `inputs` count as ordinary ones, and the scores are shifted so that few of them are high.
    """
    linear = _fit_linear(context, inputs)
    lines: Weights = {}
    for part in (FLAG_LINES, SHOWN_LINES, GROUPS):
        lines |= _built_in_part(context, part, inputs) or _fit_lines(context, part, inputs)
    built_in_linear = _built_in_part(context, LINEAR, inputs)
    if built_in_linear.keys() == linear.keys() and _built_in_part(context, GROUPS, inputs):
        return built_in_linear | lines | {MAX_BONUS: context.start[MAX_BONUS]}

    weights = linear | lines
    if GROUPS in weights:
        without_bonus = policy_scores(weights | {MAX_BONUS: np.zeros(1)}, inputs)
        usual, high = np.quantile(without_bonus, [0.5, _HIGH])
        weights[MAX_BONUS] = np.array([min(_MAX_GROUP_BONUS, high - usual)])  # too little to make a usual score high
    offset = -np.quantile(policy_scores(weights, inputs), [_HIGH])
    return weights | {LINEAR: offset}


def _built_in_part(context: FeatureContext, part: str, inputs: Inputs) -> Weights:
    """Return one part of the built-in model's weights, or nothing if it lacks that or needs other features."""
    if part not in context.start or not set(features_of(context.start, part)) <= set(inputs):
        return {}
    return weights_of(context.start, part)


def _fit_linear(context: FeatureContext, inputs: Inputs) -> Weights:
    """Return the weights of the term that features such as `stance` add, each scaled by its spread on these memes."""
    weights = {}
    for name, score in context.scores.items():
        if name not in inputs or not score.weight:
            continue
        direction = l2_normalise(score.direction)
        _, deviation = mean_and_deviation(l2_normalise(inputs[name]) @ direction, 1 / len(direction))
        scale = score.weight / deviation
        unscaled = 0 if score.unscaled is None else score.unscaled
        weights[f"{LINEAR}.{name}"] = direction * scale + unscaled
    return weights | {LINEAR: np.zeros(1)}


def _fit_lines(context: FeatureContext, part: str, inputs: Inputs) -> Weights:
    """Return the weights of the nearness to one part's lines, or nothing if no feature can embed those lines."""
    directions = {}
    for name, vectors in context.prompts.items():
        lines = _directions(part, vectors, is_image=name in context.images)
        if name in inputs and lines is not None:
            directions[name] = lines
    if not directions:
        return {}
    images = [name for name in directions if name in context.images]
    texts = [name for name in directions if name not in context.images]
    shares = {name: 1 / len(images) for name in images} | {name: _TEXT_SHARE / len(texts) for name in texts}
    return fit_nearness(part, directions, shares, inputs)


def _directions(part: str, vectors: PolicyVectors, *, is_image: bool) -> Array | None:
    """Return the directions (k, d) of one part's lines in a feature, or None if the part has none there.

    A mean line is taken off, and with it what all lines about memes share.
    """
    if part == SHOWN_LINES:
        if is_image and vectors.groups is not None:  # no line about a group may be suggested by somebody's looks
            return None
        all_lines = l2_normalise(np.vstack([vectors.flag, vectors.allow]))
        return np.asarray(all_lines - all_lines.mean(axis=0))
    lines = vectors.flag if part == FLAG_LINES else vectors.groups
    if lines is None:
        return None
    return np.asarray(l2_normalise(lines) - l2_normalise(vectors.allow).mean(axis=0))


def policy_scores(weights: Weights, inputs: Inputs) -> Array:
    """Return each meme's score (n,) under the weights that `fit_policy` gave. Ordinary memes are mostly below 0."""
    unit_vectors = {name: l2_normalise(inputs[name]) for name in _features(weights)}
    count = len(next(iter(inputs.values())))
    scores: Array = _scores(weights, unit_vectors, np) + np.zeros(count)  # an offset alone is repeated for each meme
    return scores


def policy_tensor(weights: Tensors, vectors: Tensors) -> Any:
    """Return the scores (n,) that `policy_scores` gives, in torch."""
    import torch

    unit_vectors = {name: unit_tensor(vectors[name]) for name in _features(weights)}
    return _scores(weights, unit_vectors, torch)


def _features(weights: Tensors) -> set[str]:
    """Return the names of the features that the policy's score reads."""
    return {name for part in (LINEAR, FLAG_LINES, GROUPS) for name in features_of(weights, part)}


def _scores(weights: Tensors, unit_vectors: Tensors, library: ModuleType) -> Any:
    """Add up the three terms of the policy's score (n,). `library` is `numpy` or `torch`, to suit the vectors."""
    scores = project(weights, LINEAR, unit_vectors)
    if FLAG_LINES in weights:
        lines = project(weights, FLAG_LINES, unit_vectors) / _TEMPERATURE
        nearest = library.amax(lines, 1)
        soft_maximum = nearest + library.log(library.exp(lines - nearest[:, None]).mean(1))
        scores = scores + _LINES_WEIGHT * _TEMPERATURE * soft_maximum
    if GROUPS in weights:
        nearest = library.amax(project(weights, GROUPS, unit_vectors), 1)
        scores = scores + weights[MAX_BONUS] * (1 + library.tanh(nearest - _HALF_BONUS_AT)) / 2
    return scores


class Policy(Head):
    name = "policy"
    supervised = False
    uses_policy = True

    def __init__(self, context: FeatureContext = FeatureContext()) -> None:
        self.context = context

    def suits(self, features: Mapping[str, Identity], context: FeatureContext) -> bool:
        """Tell whether any of the features can score a meme against the policy."""
        return not features.keys().isdisjoint(context.policy_features)

    def fit(
        self, inputs: Inputs, y: Array | None = None, groups: Array | None = None, options: FitOptions = FitOptions()
    ) -> Self:
        """Scale the policy's score to these memes, and return the head. Labels are ignored."""
        usable = {name: array for name, array in sorted(inputs.items()) if name in self.context.policy_features}
        if not usable:
            raise InputError("`policy` needs a feature with a text tower: a CLIP or SigLIP `image`, `text` or `sbert`.")
        shapes = {name: list(array.shape[1:]) for name, array in usable.items()}
        return self.restore([0, 1], shapes, fit_policy(self.context, usable))

    def compute_logits(self, inputs: Inputs) -> Array:
        return policy_scores(self.weights_, inputs)

    def torch_logits(self, weights: Tensors, vectors: Tensors) -> Any:
        return policy_tensor(weights, vectors)


def fit_topics(context: FeatureContext, inputs: Inputs) -> Weights:
    """Return the nearness to the policy's subjects for a gate: its groups, or without any its lines to flag."""
    weights = fit_policy(context, inputs)
    part = GROUPS if GROUPS in weights else FLAG_LINES
    return {key.replace(part, TOPICS, 1): array for key, array in weights_of(weights, part).items()}
