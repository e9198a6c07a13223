"""The `bilstm` head's network."""

from collections.abc import Mapping
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn

from memesift.heads.head import Inputs, Weights
from memesift.papers.heads.network import Network, padded

_DROPOUT = 0.3
_PADDING = -1  # as a token's id


class BiLstmNetwork(Network):
    def __init__(self, weights: Weights, classes: int, width: int, length: int) -> None:
        super().__init__(weights, length)
        self.table = weights["table"]  # (words, d). Frozen, so it stays a plain array, out of every checkpoint
        sample = self.table[:: max(1, len(self.table) // 2000)].astype(np.float32)
        self.scale = 1 / max(float(sample.std()), 1e-6)  # tables differ in scale by a factor of ten
        self.lstm = nn.LSTM(self.table.shape[1], width, 2, batch_first=True, dropout=_DROPOUT, bidirectional=True)
        self.dropout = nn.Dropout(_DROPOUT)
        self.classifier = nn.Linear(2 * width, classes)

    def collate(self, inputs: Inputs) -> tuple[Tensor, ...]:
        """Return the word vectors (n, longest, d) of each meme's captions and then its text, and their lengths (n,)."""
        ids_by_feature = [self.token_ids(inputs[name]) for name in _reading_order(inputs)]
        sequences = []
        for texts in zip(*ids_by_feature, strict=True):
            sequences.append(list(chain(*texts)) or [_PADDING])  # an empty text is one vector of zeros
        ids, lengths = padded(sequences, _PADDING)
        vectors = torch.tensor(self.table[ids.numpy()], dtype=torch.float32) * self.scale
        is_word = ids != _PADDING
        return vectors * is_word[..., None], lengths

    def origins(self, inputs: Inputs) -> list[tuple[str, tuple[int, int]]]:
        """Return, for each token of one meme in reading order, its feature and its span of characters."""
        return [origin for name in _reading_order(inputs) for origin in self.token_spans(inputs, name)]

    def word_vectors(self, inputs: Inputs, *, zero: bool) -> tuple[Tensor, Tensor]:
        """Return a baseline of zeros, whatever `zero` says, and one meme's word vectors. Each is (1, tokens, d)."""
        vectors, _ = self.collate(inputs)
        return torch.zeros_like(vectors), vectors  # its padding is zeros

    def from_word_vectors(self, words: Tensor, features: Mapping[str, Tensor]) -> Tensor:
        """Return the logits (n, k) of word vectors (n, tokens, d) without padding. It reads no other feature."""
        return self.forward(words, torch.full((len(words),), words.shape[1]))

    def forward(self, vectors: Tensor, lengths: Tensor) -> Tensor:
        """Return the logits (n, k) of padded word vectors, from the last layer's final states in both directions."""
        with torch.autocast(vectors.device.type, enabled=False):  # a recurrence adds up its rounding errors
            packed = nn.utils.rnn.pack_padded_sequence(
                self.dropout(vectors), lengths, batch_first=True, enforce_sorted=False
            )
            _, (ends, _) = self.lstm(packed)  # (layers * 2, n, width)
            logits: Tensor = self.classifier(self.dropout(torch.cat([ends[-2], ends[-1]], dim=1)))
        return logits


def _reading_order(inputs: Inputs) -> list[str]:
    """Return the text features' names in the order that the network reads them: captions, and then `words`."""
    return sorted(inputs, key=lambda name: (name == "words", name))
