"""`image`: a vector from CLIP's or SigLIP's image tower, or from any transformers or timm vision backbone."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from memesift._core.records import Identity
from memesift._core.spelling import argument
from memesift.embedder import checkpoints
from memesift.embedder.encoder import Traits
from memesift.embedder.protocols import HasFastPath
from memesift.embedder.runtime.image_tower import ImageTower

SIGLIP2 = "google/siglip2-base-patch16-224"
_BACKBONE_TRAITS = Traits(modifiers=("inpaint",), search_rank=1)


class ImageEncoder(ImageTower, HasFastPath):
    name = "image"
    checkpoint = SIGLIP2
    traits = Traits(modifiers=("fast", "inpaint"), text_tower="text", search_rank=0)
    # Raise `fast` with any change to the values. `decoded_side` lets a JPEG be decoded at a fraction of its size.
    fast_options = {"fast": 1, "decoded_side": 448}
    _int8: Any = None

    def __init__(self, identity: Identity) -> None:
        super().__init__(identity)
        if self._is_backbone:
            self.traits = _BACKBONE_TRAITS

    @classmethod
    def resolve(cls, checkpoint: str) -> tuple[str, str]:
        """Return a checkpoint's location and revision. A name without a slash that is no folder is a timm model."""
        if "/" in checkpoint or Path(checkpoint).expanduser().is_dir():
            return checkpoints.resolve(checkpoint)
        from memesift.embedder.checkpoints import timm_models

        return timm_models.resolve(checkpoint)

    @classmethod
    def identify(cls, checkpoint: str | None, decoder_version: int) -> Identity:
        """Make an identity whose option `backbone` marks a checkpoint without a text tower, for `train` to see."""
        identity = super().identify(checkpoint, decoder_version)
        if identity.checkpoint == SIGLIP2:
            return identity
        with checkpoints.loading_errors(identity, "`image`"):
            is_timm_name = "/" not in identity.checkpoint and not Path(identity.checkpoint).is_absolute()
            library = "timm" if is_timm_name else checkpoints.backbone_library(checkpoints.fetch(identity))
        return replace(identity, options={"backbone": library}) if library else identity

    @property
    def _is_backbone(self) -> bool:
        """Tell whether the checkpoint is a plain vision model, without a text tower."""
        return "backbone" in self.identity.options

    def fast(self) -> Identity:
        if self._is_backbone or "inpaint" in self.identity.options:
            return self.identity
        return replace(self.identity, options={**self.identity.options, **self.fast_options})

    def load(self, device: str) -> None:
        from memesift.embedder.checkpoints import is_open_clip
        from memesift.embedder.checkpoints.loading import load_clip
        from memesift.embedder.runtime.image_inputs import ImageInputs

        if self._is_backbone:
            from memesift.embedder.checkpoints import backbones

            self.set_up(*backbones.load(self.identity), device)
            return
        folder = self.folder
        if self._is_fast:
            if is_open_clip(folder):
                fast = argument("fast", True)
                raise ValueError(f"{fast} takes checkpoints in transformers' format, and this is in OpenCLIP's")
            self._load_fast(folder, device)
        elif is_open_clip(folder):
            self._load_open_clip(folder, device)
        else:
            model = load_clip(folder, without="text_model")
            inputs = ImageInputs.from_folder(folder)
            self.set_up(inputs, model, lambda batch: model.get_image_features(**batch).pooler_output, device)

    def _load_fast(self, folder: Path, device: str) -> None:
        """Load the tower that merges tokens, as many on every device. On a CPU it also multiplies in int8."""
        from memesift.embedder.checkpoints.loading import load_clip
        from memesift.embedder.runtime import devices
        from memesift.embedder.runtime.image_inputs import ImageInputs
        from memesift.embedder.runtime.int8_tower import Int8Tower
        from memesift.embedder.runtime.merging_tower import MergingTower

        if devices.choose(device).type == "cpu":
            self._int8 = Int8Tower(self.identity, folder)
            self.preprocess = self._int8.inputs.preprocess
            self.batch_size = self._int8.batch_size
        else:
            network = MergingTower(load_clip(folder, without="text_model"))
            self.set_up(ImageInputs.from_folder(folder), network, lambda batch: network(batch["pixel_values"]), device)

    def _load_open_clip(self, folder: Path, device: str) -> None:
        import open_clip

        from memesift.embedder.checkpoints.backbones import from_transform
        from memesift.embedder.checkpoints.loading import quiet_loading

        with quiet_loading():
            model, transform = open_clip.create_model_from_pretrained(f"local-dir:{folder}")
        visual = model.visual
        self.set_up(from_transform(transform), visual, lambda batch: visual(batch["pixel_values"]), device)

    @property
    def _is_fast(self) -> bool:
        return "fast" in self.identity.options

    def encode(self, batch: Sequence[Any]) -> Any:
        return self._int8(batch) if self._int8 else super().encode(batch)

    def compile(self) -> None:
        if not self._int8:
            super().compile()

    @property
    def may_trace(self) -> bool:
        return not self._is_fast
