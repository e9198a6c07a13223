"""Pretrained weights for the fine-tuned heads, as plain arrays: a decoder or a word table."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from transformers import AutoModel

from memesift._core.records import Array, Identity, text_to_array
from memesift.embedder import checkpoints
from memesift.embedder.checkpoints.loading import load_tokenizer, pretrained
from memesift.papers.vision import load_vision

_BERT_FAMILY = ("git", "bert", "roberta", "xlm-roberta", "camembert", "distilbert")
_FROM_DISTILBERT = {
    "^transformer": "encoder",
    "q_lin": "self.query",
    "k_lin": "self.key",
    "v_lin": "self.value",
    "out_lin": "output.dense",
    "sa_layer_norm": "attention.output.LayerNorm",
    r"ffn\.lin1": "intermediate.dense",
    r"ffn\.lin2": "output.dense",
    "output_layer_norm": "output.LayerNorm",
}


@contextmanager
def _loading(identity: Identity, purpose: str) -> Iterator[Path]:
    """Give a checkpoint's folder, and turn any failure in the block into an error that names the `purpose`."""
    with checkpoints.loading_errors(identity, purpose):
        yield checkpoints.fetch(identity)


def is_git(identity: Identity) -> bool:
    """Tell whether a feature's checkpoint has GIT's architecture."""
    return checkpoints.config_of(identity).get("model_type") == "git"


def decoder(source: Identity, tokens: Identity, *, with_tower: bool) -> dict[str, Array]:
    """Return the start of a GIT head from `source`: `config`, `tokenizer`, and weights under GIT's names.

    The visual projection comes along only if `tokens` are from that same GIT. `with_tower` adds their image encoder.
    """
    with _loading(source, "a decoder") as folder:
        model = pretrained(AutoModel, folder, unused=("pooler",))
        tokenizer = load_tokenizer(folder)
        if model.config.model_type not in _BERT_FAMILY:
            raise ValueError(f"it is a {model.config.model_type} model, and none of {', '.join(_BERT_FAMILY)}")
        weights = _as_git(model)
        if tokens.revision == source.revision and model.config.model_type == "git":
            weights |= _arrays(model.visual_projection, "visual_projection.")
        config = {
            "decoder": _shape_of(model.config, weights),
            "marks": {name: getattr(tokenizer, f"{name}_token_id") for name in ("cls", "sep", "pad")},
        }
        if None in config["marks"].values():
            raise ValueError("its tokenizer lacks one of the tokens [CLS], [SEP] and [PAD]")
    if with_tower:
        with _loading(tokens, "an image encoder") as folder:
            vision = load_vision(folder, int(tokens.options.get("grid", 0)))
        config["vision"] = vision.to_json()
        weights |= _arrays(vision, "vision.")
    return weights | {
        "config": text_to_array(json.dumps(config)),
        "tokenizer": text_to_array(tokenizer.backend_tokenizer.to_str()),
    }


def _arrays(module: Any, prefix: str = "") -> dict[str, Array]:
    """Return a torch module's weights as NumPy arrays, with a prefix before each name."""
    return {prefix + name: tensor.numpy() for name, tensor in module.state_dict().items()}


def _as_git(model: Any) -> dict[str, Array]:
    """Return a BERT-family model's embeddings and layers as arrays, under the names that GIT gives them."""
    weights = {}
    for name, array in _arrays(model).items():
        if model.config.model_type == "distilbert":
            for pattern, replacement in _FROM_DISTILBERT.items():
                name = re.sub(pattern, replacement, name)
        if name.startswith(("embeddings.", "encoder.")):
            weights[name] = array
    # GIT has no token types, so the first is folded into the positions. RoBERTa counts those from its padding's id.
    first_position = getattr(model.embeddings, "padding_idx", -1) + 1
    first_type = weights.pop("embeddings.token_type_embeddings.weight", np.zeros(1, dtype=np.float32))[0]
    positions = "embeddings.position_embeddings.weight"
    return weights | {positions: weights[positions][first_position:] + first_type}


def _shape_of(config: Any, weights: dict[str, Array]) -> dict[str, Any]:
    """Return the settings of a GIT decoder that fits these weights and their model's configuration."""
    return {
        "vocab_size": len(weights["embeddings.word_embeddings.weight"]),
        "max_position_embeddings": len(weights["embeddings.position_embeddings.weight"]),
        "intermediate_size": len(weights["encoder.layer.0.intermediate.dense.bias"]),
        "hidden_size": config.hidden_size,
        "num_hidden_layers": config.num_hidden_layers,
        "num_attention_heads": config.num_attention_heads,
        "hidden_act": getattr(config, "hidden_act", None) or config.activation,
        "layer_norm_eps": getattr(config, "layer_norm_eps", 1e-12),
        "pad_token_id": config.pad_token_id,
    }


def word_table(sbert: Identity) -> dict[str, Array]:
    """Return a sentence encoder's input embeddings as a `table` (words, d), with its `tokenizer`."""
    with _loading(sbert, "a word table") as folder:
        table = pretrained(AutoModel, folder, unused=("pooler",)).get_input_embeddings().weight.detach().numpy()
        tokenizer = load_tokenizer(folder).backend_tokenizer.to_str()
    return {"table": table.astype(np.float16), "tokenizer": text_to_array(tokenizer)}
