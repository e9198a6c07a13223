"""`git` and `caption`: what GIT makes of a picture with its text, and what it says of a picture."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from transformers import AutoConfig, GenerationConfig, GitForCausalLM, GitModel

from memesift.embedder import devices
from memesift.embedder.encoder import note_truncation
from memesift.embedder.loading import load_tokenizer, pretrained
from memesift.embedder.tokens import Pixels
from memesift.embedder.tower import Batch, Tower, stack
from memesift.records import Identity, Value


def _load(architecture: Any, folder: Path) -> Any:
    if (kind := AutoConfig.from_pretrained(folder, trust_remote_code=False).model_type) != "git":
        raise ValueError(f"it is a {kind} model, and not GIT")
    return pretrained(architecture, folder)


class GitVectors:
    """The decoder's state at the text's last token, the only one that has seen both the picture and all the text."""

    def __init__(self, identity: Identity, folder: Path, device: str) -> None:
        self._model, self._pixels, self._tokenizer = _load(GitModel, folder), Pixels(folder), load_tokenizer(folder)
        self._length = min(int(identity.options["length"]), self._model.config.max_position_embeddings)
        self.tower = Tower(self._model, self._pooled, device)
        self.batch_size = devices.batch_size(self.tower.device)

    def prepare(self, item: Image.Image) -> Batch:
        return self._pixels.prepare(item)

    def encode(self, batch: Sequence[tuple[Batch, str]]) -> list[Value]:
        pictures, texts = [picture for picture, _ in batch], [text for _, text in batch]
        tokens = self._tokenizer(
            texts,
            padding=True,
            padding_side="right",
            max_length=self._length,
            truncation=True,
            return_attention_mask=True,
            return_tensors="pt",
        )
        lengths = list(map(len, self._tokenizer(texts, verbose=False).input_ids))
        return note_truncation(self.tower({**tokens, **stack(pictures)}), lengths, self._length)

    def _pooled(self, batch: Batch) -> Tensor:
        ids, real = batch["input_ids"], batch["attention_mask"]  # (n, length)
        output = self._model(input_ids=ids, attention_mask=real, pixel_values=batch["pixels"], use_cache=False)
        text: Tensor = output.last_hidden_state[:, -ids.shape[1] :]
        return text[torch.arange(len(ids)), real.sum(dim=1) - 1]


class Captions:
    """In float32 everywhere: rounding would send a beam search another way, and captions would depend on the device."""

    def __init__(self, identity: Identity, folder: Path, device: str) -> None:
        self._device = devices.choose(device)
        self._model = _load(GitForCausalLM, folder).eval().to(self._device)
        self._pixels, self._tokenizer = Pixels(folder), load_tokenizer(folder)
        config = self._model.config
        self._model.generation_config = GenerationConfig(
            num_beams=identity.options["beams"],
            length_penalty=identity.options["length_penalty"],
            max_new_tokens=identity.options["length"],
            bos_token_id=config.bos_token_id,
            eos_token_id=config.eos_token_id,
            pad_token_id=config.pad_token_id,
        )
        self.batch_size = devices.batch_size(self._device) // 2  # each picture is there once for every beam

    def prepare(self, item: Image.Image) -> Batch:
        return self._pixels.prepare(item)

    @torch.no_grad()
    def encode(self, batch: Sequence[Batch]) -> list[Value]:
        starts = torch.full((len(batch), 1), self._model.config.bos_token_id, device=self._device)
        pixels = devices.send(stack(batch)["pixels"], self._device)
        ids = self._model.generate(input_ids=starts, attention_mask=torch.ones_like(starts), pixel_values=pixels)
        return [Value(text=text.strip()) for text in self._tokenizer.batch_decode(ids, skip_special_tokens=True)]
