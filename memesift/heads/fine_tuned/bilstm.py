"""`bilstm`: Badour and Brown's caption classifier."""

from __future__ import annotations

from typing import TYPE_CHECKING

from memesift.heads.fine_tuned.base import FineTuned
from memesift.heads.head import FeatureContext, Weights

if TYPE_CHECKING:
    from memesift.heads.fine_tuned.network import Network


class BiLstm(FineTuned):
    """Two bidirectional LSTM layers over the caption and the text, on frozen word vectors (Badour and Brown)."""

    takes = ("text",)

    def __init__(
        self,
        context: FeatureContext = FeatureContext(),
        glove: str = "",
        width: int = 64,
        length: int = 128,
        epochs: int = 20,
        patience: int = 3,
        learning_rate: float = 1e-3,
        batch: int = 32,
        seed: int = 0,
    ) -> None:
        self.context = context
        self.glove = glove
        self.width = width
        self.length = length
        self.epochs = epochs
        self.patience = patience
        self.learning_rate = learning_rate
        self.batch = batch
        self.seed = seed

    def new_network(self, weights: Weights) -> Network:
        from memesift.heads.fine_tuned.bilstm_network import BiLstmNetwork

        return BiLstmNetwork(weights, len(self.classes_), self.width, self.length)
