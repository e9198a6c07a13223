"""`bilstm`: Badour and Brown's caption classifier."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from memesift._core.records import Identity
from memesift.heads.head import FeatureContext, Weights
from memesift.papers.heads.base import MINIMUMS, FineTuned, sentence_encoder

if TYPE_CHECKING:
    from memesift.papers.heads.network import Network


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

    def initial_weights(self, features: dict[str, Identity], stored: Mapping[str, Identity]) -> Weights:
        """Return the word table and its tokenizer, from the `glove` file or else from `sbert`."""
        if self.glove:
            from memesift.papers.glove import word_table

            return word_table(Path(self.glove).expanduser())
        from memesift.papers import pretrained

        return pretrained.word_table(sentence_encoder(stored))

    def new_network(self, weights: Weights) -> Network:
        from memesift.papers.heads.bilstm_network import BiLstmNetwork

        return BiLstmNetwork(weights, len(self.classes_), self.width, self.length)
