"""Put the evidence of a post's words on a model's own scale."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from memesift._core.records import Array
from memesift.heads.evaluation.calibration import Calibration
from memesift.heads.head import Head, Inputs, Tensors

# Words whose log-odds of an attack are `_AVERAGE` score as the model's average meme does. Each `_STEP` more adds one
# standard deviation of its memes' log-odds. Most posts lie far below, and so leave the ranking as it is.
# Both were chosen on DynaHate's validation sentences, Imgflip's captions and HateXplain's posts.
_AVERAGE = 1.0
_STEP = 0.75
_SURE = 0.9999  # keeps a saturated value finite


@dataclass(frozen=True)
class Spread:
    """The mean and the standard deviation of the log-odds that a model gives its memes."""

    mean: float
    deviation: float

    @classmethod
    def of(cls, log_odds: Array) -> Self:
        """Measure the spread of these log-odds (n,). The deviation is at least 0.1."""
        return cls(mean=float(log_odds.mean()), deviation=max(float(log_odds.std()), 0.1))

    def calibrated(self, calibration: Calibration | None) -> "Spread":
        """Return the spread that the log-odds have after this calibration."""
        if calibration is None:
            return self
        shift = calibration.biases[1] - calibration.biases[0]
        return Spread(mean=calibration.slope * self.mean + shift, deviation=calibration.slope * self.deviation)

    def model_log_odds(self, attack_log_odds: Any) -> Any:
        """Return the model's log-odds for words that have these log-odds of being an attack."""
        return self.mean + self.deviation * (attack_log_odds - _AVERAGE) / _STEP


class PostScale(Head):
    """A head that is never fitted. Its one feature holds tanh(log-odds / `scale`) of an attack in `column`."""

    name = "post"

    def __init__(self, spread: Spread, column: int, scale: float) -> None:
        self.spread = spread
        self.column = column
        self.scale = scale

    def attack_log_odds(self, vectors: Array) -> Array:
        """Read the log-odds (n,) that each post is an attack from the feature's vectors (n, d)."""
        log_odds: Array = self.scale * np.arctanh(vectors[:, self.column].clip(-_SURE, _SURE))
        return log_odds

    def logits(self, inputs: Inputs) -> Array:
        """Return each post's logits (n, 2), on the scale of the model whose spread it has."""
        (vectors,) = inputs.values()
        log_odds = self.spread.model_log_odds(self.attack_log_odds(vectors.astype(float)))
        return np.column_stack([np.zeros(len(log_odds)), log_odds])

    def torch_logits(self, weights: Tensors, vectors: Tensors) -> Any:
        """Return each post's log-odds (n,) on the model's scale, in torch."""
        (vector,) = vectors.values()
        attack_log_odds = self.scale * vector[:, self.column].clamp(-_SURE, _SURE).atanh()
        return self.spread.model_log_odds(attack_log_odds)
