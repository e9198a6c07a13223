"""Load transformers' models and tokenizers from a folder: quietly, whole, and without running its code."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers


@contextmanager
def quiet_loading() -> Iterator[None]:
    """Silence transformers, which warns about token ids that SigLIP never uses, and draws a bar for every load."""
    verbosity = transformers.logging.get_verbosity()
    bars = transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)
        if bars:
            transformers.logging.enable_progress_bar()


def pretrained(architecture: Any, folder: Path, *, unused: tuple[str, ...] = (), dtype: Any = torch.float32) -> Any:
    """Load a model. Only the parts named in `unused` may lack their weights."""
    return with_missing_keys(architecture, folder, unused=unused, dtype=dtype)[0]


def with_missing_keys(
    architecture: Any, folder: Path, *, unused: tuple[str, ...], dtype: Any = torch.float32
) -> tuple[Any, list[str]]:
    """Load a model as `pretrained` does, and also return the names of the unused weights that it lacks."""
    with quiet_loading():
        model, report = architecture.from_pretrained(
            folder, dtype=dtype, output_loading_info=True, trust_remote_code=False
        )
    missing = sorted(key for key in report["missing_keys"] if not key.startswith(unused))
    if missing:
        raise ValueError(f"it lacks weights, such as {missing[0]}")  # transformers would make them up
    return model, list(report["missing_keys"])


def load_tokenizer(folder: Path) -> Any:
    with quiet_loading():
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise ValueError("it lacks its tokenizer's files")  # transformers would make an empty one
    return tokenizer


def load_image_processor(folder: Path) -> Any:
    with quiet_loading():
        return transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)


def load_clip(folder: Path, *, without: str) -> Any:
    """Load CLIP or SigLIP without the tower named `without`. Weights are memory-mapped, so its own are not read."""
    model = pretrained(transformers.AutoModel, folder, unused=(without,))
    if not (hasattr(model, "get_image_features") and hasattr(model, "get_text_features")):
        raise ValueError(f"it is a {model.config.model_type} model, and not of the CLIP or SigLIP kind")
    delattr(model, without)
    return model


def load_git(architecture: Any, folder: Path) -> Any:
    """Load a GIT checkpoint as the transformers class `architecture`, and refuse any other kind of model."""
    kind = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False).model_type
    if kind != "git":
        raise ValueError(f"it is a {kind} model, and not GIT")
    return pretrained(architecture, folder)
