"""`image` and `text` from a CLIP or SigLIP checkpoint in transformers' format."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from transformers import AutoModel

from memesift.embedder import devices, tracing
from memesift.embedder.encoder import note_truncation
from memesift.embedder.loading import load_picture_processor, load_tokenizer, pretrained
from memesift.embedder.tower import Batch, Tower, stack
from memesift.records import Array, Value


def load_tower(folder: Path, *, without: str) -> Any:
    """The model with one tower taken off. Weights are memory-mapped, so those of that tower are not read."""
    model = pretrained(AutoModel, folder, unused=(without,))
    if not (hasattr(model, "get_image_features") and hasattr(model, "get_text_features")):
        raise ValueError(f"it is a {model.config.model_type} model, and not of the CLIP or SigLIP kind")
    delattr(model, without)
    return model


class Resizer:
    """Pixels stay bytes until they are on the device, which makes them a quarter of the size on the way."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.processor = folder, load_picture_processor(folder)

    def __call__(self, item: Image.Image) -> Array:
        pixels: Array = self.processor(item, do_rescale=False, do_normalize=False, return_tensors="np").pixel_values
        return pixels  # (1, 3, h, w) uint8

    def as_batch(self, pixels: Array) -> Batch:
        return {"pixel_values": torch.from_numpy(pixels)}

    def normalised(self, pixels: Tensor) -> Tensor:
        own = self.processor
        pixels = pixels.float() * (own.rescale_factor if own.do_rescale else 1)
        if not own.do_normalize:
            return pixels
        mean, deviation = (pixels.new_tensor(part).view(-1, 1, 1) for part in (own.image_mean, own.image_std))
        return (pixels - mean) / deviation


class ClipPictures:
    def __init__(self, folder: Path, device: str) -> None:
        model, resizer = load_tower(folder, without="text_model"), Resizer(folder)
        self._processor = resizer.processor
        self.resizer = resizer if model.config.model_type in ("siglip", "clip") else None  # others cut and pad too

        def forward(batch: Batch) -> Tensor:
            batch = {"pixel_values": resizer.normalised(batch["pixel_values"])} if self.resizer else batch
            vectors: Tensor = model.get_image_features(**batch).pooler_output
            return vectors

        self.tower = Tower(model, forward, device)
        self.batch_size = devices.batch_size(self.tower.device)

    def prepare(self, item: Image.Image) -> Batch:
        if self.resizer:
            return self.resizer.as_batch(self.resizer(item))
        return dict(self._processor(images=item, return_tensors="pt"))

    def encode(self, batch: Sequence[Batch]) -> list[Value]:
        return self.tower(stack(batch))


class ClipTexts:
    def __init__(self, folder: Path, device: str) -> None:
        model, self._tokenizer = load_tower(folder, without="vision_model"), load_tokenizer(folder)
        self._text_model = model.text_model
        self._siglip = model.config.model_type.startswith("siglip")
        self._length = model.config.text_config.max_position_embeddings
        self.tower = Tower(model, lambda batch: model.get_text_features(**batch).pooler_output, device)
        self.batch_size = 2 * devices.batch_size(self.tower.device)

    def prepare(self, item: str) -> str:
        return item.lower()  # as in training. SigLIP 2's tokenizer does not do it

    def _tokens(self, texts: list[str], **extra: bool) -> Any:
        # SigLIP pools the last position, and was trained on unmasked padding up to it.
        return self._tokenizer(
            texts,
            padding="max_length" if self._siglip else "longest",
            padding_side="right",
            max_length=self._length,
            truncation=True,
            return_attention_mask=not self._siglip,
            return_tensors="pt",
            **extra,
        )

    def encode(self, batch: Sequence[str]) -> list[Value]:
        lengths = list(map(len, self._tokenizer(list(batch), verbose=False).input_ids))
        return note_truncation(self.tower(self._tokens(list(batch))), lengths, self._length)

    def trace(self, text: str, *, zero: bool) -> tracing.Trace | None:
        table = getattr(self._text_model.embeddings, "token_embedding", None)
        if table is None or not self._tokenizer.is_fast:  # a slow one can't say where a token stands in the text
            return None
        tokens = self._tokens([self.prepare(text)], return_offsets_mapping=True)
        return tracing.of_text(table, self.tower.traced, tokens, None if zero else self._tokenizer.pad_token_id)
