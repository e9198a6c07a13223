"""The gate that chooses memes for a judge: those nearest to a policy's subjects, and those with the highest scores.

A small model knows what a meme is about far better than what it says. So topic is what opens the gate, while a model
that has learned more still gets its own candidates through. Which subject was nearest is never given out.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from memesift._core.records import Array
from memesift.heads.head import Inputs, Weights
from memesift.heads.nearness import features_of, nearness

TOPICS = "topics"
_FOR_TOPIC = 0.8  # of the gate's share. The rest is for the highest scores
_LEVELS = np.linspace(0, 1, 1001)


def share_above(values: Array, quantiles: Array) -> Array:
    """Return, for each value (n,), the share of memes that exceed it. `quantiles` are at even steps."""
    shares: Array = 1 - np.interp(values, quantiles, np.linspace(0, 1, len(quantiles)))
    return shares


@dataclass(frozen=True)
class Gate:
    weights: Weights

    @classmethod
    def fit(cls, topics: Weights, inputs: Inputs, score_ranks: Array, counts: Array | None = None) -> Self:
        """Make a gate whose ranks are measured on these n memes, which should be like those to come.

        `topics` are from `policy.fit_topics`, and `score_ranks` (n,) are `share_above` of the memes' scores.
        `counts` (n,) say how many memes each stands for.
        """

        def quantiles(values: Array) -> Array:
            return np.asarray(np.quantile(values, _LEVELS, weights=counts, method="inverted_cdf"), dtype=np.float32)

        topic_nearness = cls(topics).topics(inputs)
        weights = topics | {"topic_quantiles": quantiles(topic_nearness)}
        urgency = cls(weights)._urgency(topic_nearness, score_ranks)
        return cls(weights | {"quantiles": quantiles(urgency)})

    @property
    def features(self) -> list[str]:
        """The names of the features that the gate reads."""
        return features_of(self.weights, TOPICS)

    def topics(self, inputs: Inputs) -> Array:
        """Return each view's nearness (n,) to the nearest subject."""
        highest: Array = nearness(self.weights, TOPICS, inputs).max(axis=1)
        return highest

    def ranks(self, topics: Array, score_ranks: Array) -> Array:
        """Return the least share (n,) at which each meme passes. `score_ranks` are `share_above` of their scores."""
        return share_above(self._urgency(topics, score_ranks), self.weights["quantiles"])

    def _urgency(self, topics: Array, score_ranks: Array) -> Array:
        """Merge each meme's rank by topic and its rank by score into one value (n,). The highest passes first."""
        topic_ranks = share_above(topics, self.weights["topic_quantiles"])
        urgency: Array = -np.minimum(topic_ranks / _FOR_TOPIC, score_ranks / (1 - _FOR_TOPIC))
        return urgency
