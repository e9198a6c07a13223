"""`git`: Nguyen's classifier, a fine-tuned GIT decoder."""

from __future__ import annotations

from typing import TYPE_CHECKING

from memesift.heads.fine_tuned.base import FineTuned
from memesift.heads.head import FeatureContext, Weights

if TYPE_CHECKING:
    from memesift.heads.fine_tuned.network import Network


class Git(FineTuned):
    """GIT's decoder and a linear classifier over the image's tokens and "text [SEP] caption" (Nguyen)."""

    takes = ("tokens", "text")

    def __init__(
        self,
        context: FeatureContext = FeatureContext(),
        decoder: str = "",
        end_to_end: bool = False,
        length: int = 128,
        epochs: int = 20,
        patience: int = 3,
        learning_rate: float = 5e-5,
        batch: int = 8,
        seed: int = 0,
    ) -> None:
        self.context = context
        self.decoder = decoder
        self.end_to_end = end_to_end
        self.length = length
        self.epochs = epochs
        self.patience = patience
        self.learning_rate = learning_rate
        self.batch = batch
        self.seed = seed

    def new_network(self, weights: Weights) -> Network:
        from memesift.heads.fine_tuned.git_network import GitNetwork

        return GitNetwork(weights, self.shapes_, len(self.classes_), self.length)
