"""What the networks of the fine-tuned heads share."""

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
    """(n,) characters. Batches of like lengths need little padding."""
    lengths: Array = np.sum([list(map(len, array)) for array in inputs.values() if array.ndim == 1], axis=0)
    return lengths


class Network(nn.Module):
    """`forward(*collate(inputs))` gives logits (n, k). Its last argument, the texts' lengths, stays on the host."""

    def __init__(self, weights: Weights, length: int) -> None:
        super().__init__()
        self.tokenizer = Tokenizer.from_str(weights["tokenizer"].tobytes().decode())
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(length)

    def collate(self, inputs: Inputs) -> tuple[Tensor, ...]:
        raise NotImplementedError

    def origins(self, inputs: Inputs) -> list[tuple[str, tuple[int, int]]]:
        """For one meme: the feature and the characters that each token stands for. A special token stands for none."""
        raise NotImplementedError

    def word_vectors(self, inputs: Inputs, *, zero: bool) -> tuple[Tensor, Tensor]:
        """For one meme: the baseline of Integrated Gradients, and its own word vectors. Each is (1, tokens, d)."""
        raise NotImplementedError

    def from_word_vectors(self, words: Tensor, features: Mapping[str, Tensor]) -> Tensor:
        """Logits (n, k) of texts without padding, (n, tokens, d), and of the features that are no texts."""
        raise NotImplementedError

    def token_spans(self, inputs: Inputs, name: str) -> list[tuple[str, tuple[int, int]]]:
        return [(name, span) for span in self.tokenizer.encode(inputs[name][0], add_special_tokens=False).offsets]

    def token_ids(self, texts: Array) -> list[list[int]]:
        return [self.tokenizer.encode(text, add_special_tokens=False).ids for text in texts]

    def load(self, weights: Weights, *, whole: bool) -> Self:
        """Unless it must be `whole`, the parts that have no weights yet stay random."""
        known = {name: torch.tensor(weights[name]) for name in self.state_dict() if name in weights}
        self.load_state_dict(known, strict=whole)
        return self

    def arrays(self) -> Weights:
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.state_dict().items()}

    def logits(self, inputs: Inputs) -> Tensor:
        device = next(self.parameters()).device
        *tensors, lengths = self.collate(inputs)
        with devices.full_float32():
            logits: Tensor = self(*(devices.send(tensor, device) for tensor in tensors), lengths)
        return logits.float()

    @torch.no_grad()
    def predict(self, inputs: Inputs, rows: Array | None = None) -> Array:
        lengths = text_lengths(inputs)
        rows = np.arange(len(lengths)) if rows is None else rows
        order = np.argsort(lengths[rows], kind="stable")
        batches = np.array_split(rows[order], -(-len(rows) // _BATCH))
        logits: Array = torch.cat([self.logits(take(inputs, batch)) for batch in batches]).cpu().numpy()
        return logits[np.argsort(order)]


def padded(sequences: Sequence[list[int]], fill: int) -> tuple[Tensor, Tensor]:
    """Ids (n, longest), padded on the right, and the lengths (n,)."""
    rows = [torch.tensor(ids, dtype=torch.long) for ids in sequences]
    return nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=fill), torch.tensor(list(map(len, rows)))
