"""`policy`: how much nearer a meme is to what a policy flags than to what it allows. It needs no labels."""

from typing import Self

import numpy as np

from memesift.errors import InputError
from memesift.heads.fit_options import Course
from memesift.heads.head import About, Head, Inputs, Weights, two_sided
from memesift.records import Array, unit

_TEXT_SHARE = 0.5  # all text features together, against 1 for all picture features
_PRIOR_MEMES = 5  # with fewer memes than this, a random direction's spread counts more than theirs


def fit_policy(about: About, inputs: Inputs) -> Weights:
    """One direction for each feature, scaled so that these memes' scores have a spread of about 1."""
    usable = {name: about.prompts[name] for name in inputs if name in about.prompts}
    directions, offset = {}, 0.0
    for name, lines in usable.items():
        direction = unit(unit(lines.flag).mean(axis=0) - unit(lines.allow).mean(axis=0))
        along = unit(inputs[name]) @ direction
        mean = along.sum() / (len(along) + _PRIOR_MEMES)
        variance = (((along - mean) ** 2).sum() + _PRIOR_MEMES / len(direction)) / (len(along) + _PRIOR_MEMES)
        peers = sum((other in about.pictures) == (name in about.pictures) for other in usable)
        scale = (1 if name in about.pictures else _TEXT_SHARE) / peers / np.sqrt(variance)
        directions[f"policy.{name}"], offset = direction * scale, offset - mean * scale
    return directions | {"policy": np.array([offset])}


def policy_scores(weights: Weights, inputs: Inputs) -> Array:
    """(n,)"""
    parts = [unit(block) @ weights[f"policy.{name}"] for name, block in inputs.items() if f"policy.{name}" in weights]
    scores: Array = sum(parts, np.zeros(len(next(iter(inputs.values()))))) + weights["policy"]
    return scores


class Policy(Head):
    learns = False
    uses_policy = True

    def __init__(self, about: About = About()) -> None:
        self.about = about

    def fit(
        self, inputs: Inputs, y: Array | None = None, groups: Array | None = None, course: Course = Course()
    ) -> Self:
        """Labels are ignored. The memes only set the scale."""
        usable = {name: block for name, block in sorted(inputs.items()) if name in self.about.prompts}
        if not usable:
            raise InputError("`policy` needs a feature that words can be compared with: image, text or sbert.")
        shapes = {name: list(block.shape[1:]) for name, block in usable.items()}
        return self.restore([0, 1], shapes, fit_policy(self.about, usable))

    def _logits(self, inputs: Inputs) -> Array:
        return two_sided(policy_scores(self.weights_, inputs))
