"""`tokens`: an image's visual tokens, from GIT's image encoder or any other vision transformer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from memesift._core.records import Identity
from memesift.embedder.encoder import Encoder, Traits
from memesift.embedder.protocols import Differentiable
from memesift.embedder.runtime.image_tower import ImageTower
from memesift.papers.encoders.git import GIT

if TYPE_CHECKING:
    from PIL import Image

    from memesift.embedder.runtime.tower import Tensors
    from memesift.embedder.runtime.tracing import Trace


class Tokens(ImageTower):
    """For GIT, 197 x 768 values, or 300 KB. `+grid=N` averages the patches down to N x N."""

    name = "tokens"
    kind = "tokens"
    checkpoint = GIT
    traits = Traits(modifiers=("inpaint", "grid"))

    def load(self, device: str) -> None:
        import torch

        from memesift.embedder.runtime.image_inputs import ImageInputs
        from memesift.papers.vision import load_vision

        folder = self.folder
        vision = load_vision(folder, int(self.identity.options.get("grid", 0)))
        inputs = ImageInputs.from_folder(folder)
        wide = inputs.blank(64, 32)
        tall = inputs.blank(32, 96)
        if wide["pixel_values"].ndim != 4 or wide["pixel_values"].shape != tall["pixel_values"].shape:
            raise ValueError("its patches follow each image's shape, as NaFlex's do, and `tokens` needs one fixed grid")
        with torch.no_grad():  # so that one that can't work is refused now, and not for every meme
            vision(wide["pixel_values"])
        self.set_up(inputs, vision, lambda batch: vision(batch["pixel_values"]), device)


class Pixels(Encoder, Differentiable):
    """What the network of `tokens` would be given, (3, h, w), for a head that is trained end to end."""

    name = "pixels"
    kind = "tokens"
    traits = Traits(requestable=False, stored=False)

    @classmethod
    def of(cls, tokens: Identity) -> Identity:
        """Return the identity of the pixels from which this `tokens` feature is made."""
        return replace(tokens, encoder=cls.name)

    def load(self, device: str) -> None:
        from memesift.embedder.runtime.image_inputs import ImageInputs

        self._inputs = ImageInputs.from_folder(self.folder)
        self.preprocess = self._inputs.preprocess

    def encode(self, batch: Sequence[Any]) -> Any:
        return self._normalised(batch)["pixel_values"]

    def _normalised(self, batch: Sequence[Any]) -> Tensors:
        """Turn preprocessed images into the normalised `pixel_values` that the network takes."""
        return self._inputs.normalised(self._inputs.tensors(batch))

    def trace(self, item: Image.Image, *, zero: bool) -> Trace | None:
        from memesift.embedder.runtime import tracing

        return tracing.of_image(
            lambda image: self._normalised([self.preprocess(image)]), lambda batch: batch["pixel_values"], item
        )
