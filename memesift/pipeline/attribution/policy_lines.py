"""Find the lines of a model's policy that lie nearest to a meme, for someone who edits that policy."""

from dataclasses import dataclass
from typing import Literal

from memesift.heads.nearness import features_of, nearness
from memesift.heads.policy import SHOWN_LINES
from memesift.pipeline.attribution.instance import Instance

_FOR_EACH_SIDE = 2


@dataclass(frozen=True)
class NearLine:
    """It is a line of a policy, with how near a meme lies to it."""

    side: Literal["flag", "allow"]
    line: str
    nearness: float  # in standard deviations above that of the usual meme


def nearest_lines(instance: Instance) -> list[NearLine]:
    """Return the policy's two lines to flag and two to allow that lie nearest to the meme, the nearest first.

    A policy that names groups is compared with a meme's words alone, so a meme without any has no lines.
    """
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
    nearest_flag = _nearest_first(flag)[:_FOR_EACH_SIDE]
    nearest_allow = _nearest_first(allow)[:_FOR_EACH_SIDE]
    return _nearest_first(nearest_flag + nearest_allow)


def _nearest_first(lines: list[NearLine]) -> list[NearLine]:
    return sorted(lines, key=lambda line: -line.nearness)
