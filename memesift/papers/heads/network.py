"""What the networks of the fine-tuned heads share."""

import math
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from memesift._core.records import Array
from memesift.embedder.runtime import devices
from memesift.heads.head import Inputs, Weights, take

_BATCH = 16


def text_lengths(inputs: Inputs) -> Array:
    """Return the number of characters (n,) in each meme's texts. Batches of similar lengths need little padding."""
    by_feature = []
    for array in inputs.values():
        if array.ndim == 1:
            by_feature.append([len(text) for text in array])
    lengths: Array = np.sum(by_feature, axis=0)
    return lengths


class Network(nn.Module):
    """A torch module with a tokenizer, which classifies memes from their features.

    `forward(*collate(inputs))` gives logits (n, k). Its last argument, the texts' lengths, stays on the host.
    """

    def __init__(self, weights: Weights, length: int) -> None:
        """Set up the tokenizer that `weights` hold, so that it cuts each text at `length` tokens."""
        super().__init__()
        self.tokenizer = Tokenizer.from_str(weights["tokenizer"].tobytes().decode())
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(length)

    def collate(self, inputs: Inputs) -> tuple[Tensor, ...]:
        """Turn a batch of memes' features into the arguments of `forward`."""
        raise NotImplementedError

    def origins(self, inputs: Inputs) -> list[tuple[str, tuple[int, int]]]:
        """Return, for each token of one meme, its feature and its span of characters. A special token's is empty."""
        raise NotImplementedError

    def word_vectors(self, inputs: Inputs, *, zero: bool) -> tuple[Tensor, Tensor]:
        """Return one meme's baseline for Integrated Gradients, and its own word vectors. Each is (1, tokens, d).

        The baseline is all zeros if `zero` is set, and else has padding in place of each word.
        """
        raise NotImplementedError

    def from_word_vectors(self, words: Tensor, features: Mapping[str, Tensor]) -> Tensor:
        """Return the logits (n, k) of word vectors (n, tokens, d) without padding, and of the other features."""
        raise NotImplementedError

    def token_spans(self, inputs: Inputs, name: str) -> list[tuple[str, tuple[int, int]]]:
        """Return the feature's name and the span of characters, for each token of the first meme's text in it."""
        return [(name, span) for span in self.tokenizer.encode(inputs[name][0], add_special_tokens=False).offsets]

    def token_ids(self, texts: Array) -> list[list[int]]:
        """Return each text's token ids, cut to the network's length and without special tokens."""
        return [self.tokenizer.encode(text, add_special_tokens=False).ids for text in texts]

    def load(self, weights: Weights, *, whole: bool) -> Self:
        """Load the weights and return the network. Unless they must be `whole`, parts without any stay random."""
        known = {name: torch.tensor(weights[name]) for name in self.state_dict() if name in weights}
        self.load_state_dict(known, strict=whole)
        return self

    def arrays(self) -> Weights:
        """Return a copy of the network's weights, as NumPy arrays."""
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.state_dict().items()}

    def logits(self, inputs: Inputs) -> Tensor:
        """Run one batch of memes on the network's device, and return their logits (n, k) as float32."""
        device = next(self.parameters()).device
        *tensors, lengths = self.collate(inputs)
        with devices.full_float32():
            logits: Tensor = self(*(devices.send(tensor, device) for tensor in tensors), lengths)
        return logits.float()

    @torch.no_grad()
    def predict(self, inputs: Inputs, rows: Array | None = None) -> Array:
        """Return the logits (n, k) of these rows, or of all, without gradients and in batches of similar lengths."""
        lengths = text_lengths(inputs)
        rows = np.arange(len(lengths)) if rows is None else rows
        order = np.argsort(lengths[rows], kind="stable")
        batches = np.array_split(rows[order], math.ceil(len(rows) / _BATCH))
        logits: Array = torch.cat([self.logits(take(inputs, batch)) for batch in batches]).cpu().numpy()
        return logits[np.argsort(order)]


def padded(sequences: Sequence[list[int]], fill: int) -> tuple[Tensor, Tensor]:
    """Return the sequences' ids (n, longest), padded on the right with `fill`, and their lengths (n,)."""
    rows = [torch.tensor(ids, dtype=torch.long) for ids in sequences]
    lengths = torch.tensor([len(ids) for ids in sequences])
    return nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=fill), lengths
