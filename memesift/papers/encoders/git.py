"""`git`: what GIT makes of an image with its text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from memesift.embedder.encoder import Encoded, Encoder, Traits
from memesift.embedder.tokenising import truncations

if TYPE_CHECKING:
    from torch import Tensor

    from memesift.embedder.runtime.tower import Tensors

GIT = "microsoft/git-base-coco"


class GitEncoder(Encoder):
    """The decoder's state at the text's last token, the only one that has seen both the image and all the text."""

    name = "git"
    reads = "both"
    checkpoint = GIT
    options = {"length": 256}
    traits = Traits(modifiers=("inpaint",))

    def load(self, device: str) -> None:
        from transformers import GitModel

        from memesift.embedder.checkpoints.loading import load_git, load_tokenizer
        from memesift.embedder.runtime.image_inputs import ImageInputs
        from memesift.embedder.runtime.tower import Tower

        folder = self.folder
        self._model = load_git(GitModel, folder)
        self._tokenizer = load_tokenizer(folder)
        self._length = min(int(self.identity.options["length"]), self._model.config.max_position_embeddings)
        self.inputs = ImageInputs.from_folder(folder)
        self.preprocess = self.inputs.preprocess
        self.tower = Tower(self._model, lambda batch: self._pooled(self.inputs.normalised(batch)), device)
        self.batch_size = self.inputs.batch_size(self.tower.device)

    def encode(self, batch: Sequence[tuple[Any, str]]) -> Encoded:
        images = [image for image, _ in batch]
        texts = [text for _, text in batch]
        tokens = self._tokenizer(
            texts,
            padding=True,
            padding_side="right",
            max_length=self._length,
            truncation=True,
            return_attention_mask=True,
            return_tensors="pt",
        )
        vectors = self.tower({**tokens, **self.inputs.tensors(images, self.tower.device)})
        return Encoded(vectors, details=truncations(self._tokenizer, texts, self._length))

    def _pooled(self, batch: Tensors) -> Tensor:
        """Run GIT on images with their texts, and return its state (n, d) at each text's last token."""
        ids = batch["input_ids"]  # (n, length)
        mask = batch["attention_mask"]
        output = self._model(input_ids=ids, attention_mask=mask, pixel_values=batch["pixel_values"], use_cache=False)
        text: Tensor = output.last_hidden_state[:, -ids.shape[1] :]
        return text.take_along_dim((mask.sum(dim=1) - 1)[:, None, None], dim=1)[:, 0]
