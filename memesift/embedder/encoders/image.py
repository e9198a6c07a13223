"""`image`: a vector from the image tower of CLIP or SigLIP, in transformers' or OpenCLIP's format."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from memesift.embedder import checkpoints
from memesift.embedder.image_tower import ImageTower
from memesift.records import Identity

SIGLIP2 = "google/siglip2-base-patch16-224"


class ImageEncoder(ImageTower):
    name = "image"
    checkpoint = SIGLIP2
    modifiers = ("fast", "inpaint")
    # Raise `fast` with any change to the values. `decoded_side` lets a JPEG be decoded at a fraction of its size.
    fast_options = {"fast": 1, "decoded_side": 448}
    search_rank = 0

    def load(self, device: str) -> None:
        from memesift.embedder.image_inputs import ImageInputs
        from memesift.embedder.loading import is_open_clip, load_clip

        folder = checkpoints.fetch(self.identity)
        if self._is_fast:
            from memesift.embedder.int8_tower import Int8Tower

            if is_open_clip(folder):
                raise ValueError("--fast takes checkpoints in transformers' format, and this is in OpenCLIP's")
            self._int8 = Int8Tower(self.identity, folder)
            self.preprocess, self.batch_size = self._int8.inputs.preprocess, self._int8.batch_size
        elif is_open_clip(folder):
            self._load_open_clip(folder, device)
        else:
            model, inputs = load_clip(folder, without="text_model"), ImageInputs.from_folder(folder)
            self.set_up(inputs, model, lambda batch: model.get_image_features(**batch).pooler_output, device)

    def _load_open_clip(self, folder: Path, device: str) -> None:
        import numpy as np
        import open_clip
        from torchvision.transforms import Compose

        from memesift.embedder.image_inputs import ImageInputs
        from memesift.embedder.loading import quiet_loading

        with quiet_loading():
            model, transform = open_clip.create_model_from_pretrained(f"local-dir:{folder}")
        visual, (*on_pixels, _to_tensor, normalise) = model.visual, transform.transforms
        inputs = ImageInputs(Compose([*on_pixels, np.asarray]), normalise.mean, normalise.std)
        self.set_up(inputs, visual, lambda batch: visual(batch["pixel_values"]), device)

    @property
    def _is_fast(self) -> bool:
        return "fast" in self.identity.options

    def encode(self, batch: Sequence[Any]) -> Any:
        return self._int8(batch) if self._is_fast else super().encode(batch)

    def compile(self) -> None:
        if not self._is_fast:
            super().compile()

    @property
    def differentiable(self) -> bool:
        return not self._is_fast

    def for_prompts(self) -> Identity:
        return replace(self.identity, encoder="text", reads="text", decoder_version=None, options={}, parents=())
