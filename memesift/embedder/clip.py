"""`image` and `text` from a CLIP or SigLIP checkpoint in transformers' format."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModel, AutoTokenizer

from memesift.embedder import devices
from memesift.embedder.encoder import note_truncation
from memesift.embedder.tower import Batch, Tower, quiet_loading, stack
from memesift.records import Value


def _load(folder: Path, *, without: str) -> Any:
    """The model with one tower taken off. Weights are memory-mapped, so those of that tower are not read."""
    model, report = AutoModel.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
    )
    if not (hasattr(model, "get_image_features") and hasattr(model, "get_text_features")):
        raise ValueError(f"it is a {model.config.model_type} model, and not of the CLIP or SigLIP kind")
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith(without)):
        raise ValueError(f"it lacks weights, such as {missing[0]}")  # transformers would make them up
    delattr(model, without)
    return model


class ClipPictures:
    def __init__(self, folder: Path, device: str) -> None:
        with quiet_loading():
            model = _load(folder, without="text_model")
            self._processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        self._tower = Tower(model, lambda batch: model.get_image_features(**batch).pooler_output, device)
        self.batch_size = devices.batch_size(self._tower.device)

    def prepare(self, item: Image.Image) -> Batch:
        return dict(self._processor(images=item, return_tensors="pt"))  # pixel_values: (1, 3, h, w)

    def encode(self, batch: Sequence[Batch]) -> list[Value]:
        return self._tower(stack(batch))


class ClipTexts:
    def __init__(self, folder: Path, device: str) -> None:
        with quiet_loading():
            model = _load(folder, without="vision_model")
            self._tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        if len(self._tokenizer) <= len(self._tokenizer.all_special_tokens):
            raise ValueError("it lacks its tokenizer's files")  # transformers would make an empty one
        self._siglip = model.config.model_type.startswith("siglip")
        self._length = model.config.text_config.max_position_embeddings
        self._tower = Tower(model, lambda batch: model.get_text_features(**batch).pooler_output, device)
        self.batch_size = 2 * devices.batch_size(self._tower.device)

    def prepare(self, item: str) -> str:
        return item.lower()  # as in training. SigLIP 2's tokenizer does not do it

    def encode(self, batch: Sequence[str]) -> list[Value]:
        # SigLIP pools the last position, and was trained on unmasked padding up to it.
        tokens = self._tokenizer(
            list(batch),
            padding="max_length" if self._siglip else "longest",
            padding_side="right",
            max_length=self._length,
            truncation=True,
            return_attention_mask=not self._siglip,
            return_tensors="pt",
        )
        lengths = list(map(len, self._tokenizer(list(batch), verbose=False).input_ids))
        return note_truncation(self._tower(tokens), lengths, self._length)  # input_ids: (n, length)
