"""Name the rule of a policy that a meme is nearest to."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from memesift._core.records import Array, PolicyText, l2_normalise
from memesift.heads.head import Inputs, Weights

_PRIOR_MEMES = 5


@dataclass(frozen=True)
class RuleMatcher:
    names: list[str]
    weights: Weights  # for each feature (d + 1, rules): the rules' directions, and in the last row their offsets

    @classmethod
    def fit(cls, policy: PolicyText, flagged: Mapping[str, Array], inputs: Inputs) -> Self | None:
        """`flagged` has the lines to flag (p, d) in some features' spaces. None if nothing tells the rules apart.

        A rule is the mean of its lines. Memes' cosines are centred for each rule, since some are near to everything.
        """
        members = np.array([np.isin(policy.flag, lines) for lines in policy.rules.values()])  # (rules, p)
        weights = {}
        for name, lines in flagged.items() if len(members) > 1 else ():
            rules = l2_normalise(members @ l2_normalise(lines))
            rules -= rules.mean(axis=0)
            cosines = l2_normalise(inputs[name]) @ rules.T  # (n, rules)
            centres = cosines.sum(axis=0) / (len(cosines) + _PRIOR_MEMES)
            weights[name] = np.vstack([rules.T, -centres]) / max(float((cosines - centres).std()), 1e-3)
        return cls(list(policy.rules), weights) if weights or len(members) == 1 else None

    def nearest(self, inputs: Inputs) -> list[str]:
        total = np.zeros((len(next(iter(inputs.values()))), len(self.names)))
        for name, weights in self.weights.items():
            total += l2_normalise(inputs[name]) @ weights[:-1] + weights[-1]
        return [self.names[place] for place in total.argmax(axis=1)]

    def to_json(self) -> dict[str, Any]:
        return {
            "names": self.names,
            "weights": {name: one.astype(float).round(4).tolist() for name, one in self.weights.items()},
        }

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        return cls(fields["names"], {name: np.array(one) for name, one in fields["weights"].items()})
