"""`bilstm`: Badour and Brown's caption classifier."""

from __future__ import annotations

from typing import TYPE_CHECKING

from memesift.heads.fine_tuned.base import MINIMUMS, FineTuned, Pretrained
from memesift.heads.head import FeatureContext, Weights
from memesift.records import Identity

if TYPE_CHECKING:
    from memesift.heads.fine_tuned.network import Network


class BiLstm(FineTuned):
    """Two bidirectional LSTM layers over the caption and the text, on frozen word vectors (Badour and Brown).

    Those are `sbert`'s word table, or `glove`: a text file with a word and its numbers on each line. The model keeps
    the whole table. Its explanations give the score after each word.
    """

    name = "bilstm"
    takes = ("text",)
    minimums = MINIMUMS | {"width": 1}
    sequential = True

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

    def initial_weights(self, features: dict[str, Identity], pretrained: Pretrained) -> Weights:
        return pretrained.word_table(self.glove)

    def new_network(self, weights: Weights) -> Network:
        from memesift.heads.fine_tuned.bilstm_network import BiLstmNetwork

        return BiLstmNetwork(weights, len(self.classes_), self.width, self.length)
