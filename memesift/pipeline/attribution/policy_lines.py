"""The lines of a model's policy that lie nearest to a meme, for someone who edits that policy."""

from dataclasses import dataclass
from typing import Literal

from memesift.heads.nearness import features_of, nearness
from memesift.heads.policy import SHOWN_LINES
from memesift.pipeline.attribution.instance import Instance

_FOR_EACH_SIDE = 2


@dataclass(frozen=True)
class NearLine:
    side: Literal["flag", "allow"]
    line: str
    nearness: float  # in standard deviations above that of the usual meme


def nearest_lines(instance: Instance) -> list[NearLine]:
    """A policy that names groups is compared with a meme's words alone, so a meme without any has no lines."""
    policy = instance.model.policy
    weights = instance.log_odds.classifier.head.weights_
    if policy is None or SHOWN_LINES not in weights:
        return []
    sides = {instance.model.features[name].reads for name in features_of(weights, SHOWN_LINES)}
    if sides == {"text"} and not (instance.view.text or "").strip():
        return []
    if policy.groups and sides != {"text"}:  # it was fitted without its groups
        return []
    values = nearness(weights, SHOWN_LINES, instance.inputs)[0].tolist()
    flag = [NearLine("flag", line, value) for line, value in zip(policy.flag, values, strict=False)]
    allow = [NearLine("allow", line, value) for line, value in zip(policy.allow, values[len(flag) :], strict=True)]
    return _by_nearness(_by_nearness(flag)[:_FOR_EACH_SIDE] + _by_nearness(allow)[:_FOR_EACH_SIDE])


def _by_nearness(lines: list[NearLine]) -> list[NearLine]:
    return sorted(lines, key=lambda line: -line.nearness)
