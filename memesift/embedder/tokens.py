"""`tokens`: a picture's visual tokens, from GIT's picture encoder or any other vision transformer."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image
from transformers import AutoModel

from memesift.embedder import devices
from memesift.embedder.loading import load_picture_processor, pretrained
from memesift.embedder.tower import Batch, Tower, stack
from memesift.records import Value
from memesift.vision import VisionTokens


def load_vision(folder: Path, grid: int) -> VisionTokens:
    model = pretrained(AutoModel, folder, unused=("text_model", "pooler"))
    tower = getattr(model, "image_encoder", getattr(model, "vision_model", model))
    if not hasattr(tower.config, "patch_size"):
        raise ValueError(f"it is a {model.config.model_type} model, and holds no vision transformer")
    return VisionTokens(tower, grid)


class Pixels:
    """What the picture encoder would be given, (3, h, w). It is made for end-to-end training, and never stored."""

    batch_size = 32

    def __init__(self, folder: Path) -> None:
        self._processor = load_picture_processor(folder)

    def prepare(self, item: Image.Image) -> Batch:
        return {"pixels": self._processor(images=item, return_tensors="pt").pixel_values}

    def encode(self, batch: Sequence[Batch]) -> list[Value]:
        return [Value(item["pixels"][0].numpy()) for item in batch]


class Tokens(Pixels):
    def __init__(self, folder: Path, device: str, grid: int) -> None:
        vision = load_vision(folder, grid)
        super().__init__(folder)
        self.tower = Tower(vision, lambda batch: vision(batch["pixels"]), device)
        self.batch_size = devices.batch_size(self.tower.device)

    def encode(self, batch: Sequence[Batch]) -> list[Value]:
        return self.tower(stack(batch))
