"""Run a transformers text network on tokens, without waiting for its device."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from memesift.embedder.runtime import devices
from memesift.embedder.tokenising import Tokeniser, Tokens

# Their attention takes a finished mask. Given a plain one, transformers asks the device whether it has any padding.
_TAKE_FINISHED_MASKS = ("bert", "roberta", "xlm-roberta", "distilbert")


def on_device(tokeniser: Tokeniser, batch: Sequence[Tokens], device: torch.device) -> dict[str, Tensor]:
    """Pad a batch of tokenised texts, and send its `input_ids` and `attention_mask` to the device."""
    ids, mask = tokeniser.padded(batch)
    return {
        "input_ids": devices.send(torch.from_numpy(ids), device),
        "attention_mask": devices.send(torch.from_numpy(mask), device),
    }


def outputs(network: Any, attention_mask: Tensor, **inputs: Tensor) -> Any:
    """Call a transformers network, and return its output. `attention_mask` (n, tokens) is 1 for real tokens."""
    if network.config.model_type in _TAKE_FINISHED_MASKS:
        padding = (attention_mask == 0)[:, None, None, :].expand(-1, 1, attention_mask.shape[1], -1)
        attention_mask = padding * torch.finfo(torch.float32).min
    return network(attention_mask=attention_mask, **inputs)


def hidden_states(network: Any, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
    """Return the last layer's vectors (n, tokens, d)."""
    states: Tensor = outputs(network, attention_mask, input_ids=input_ids).last_hidden_state
    return states
