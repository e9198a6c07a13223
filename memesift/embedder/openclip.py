"""`image` and `text` from a CLIP or SigLIP checkpoint in OpenCLIP's format."""

from collections.abc import Sequence
from pathlib import Path

import open_clip
from PIL import Image

from memesift.embedder import devices
from memesift.embedder.encoder import note_truncation
from memesift.embedder.loading import quiet_loading
from memesift.embedder.tower import Batch, Tower, stack
from memesift.records import Value


class OpenClipPictures:
    def __init__(self, folder: Path, device: str) -> None:
        with quiet_loading():
            model, self._transform = open_clip.create_model_from_pretrained(f"local-dir:{folder}")
        visual = model.visual
        self.tower = Tower(visual, lambda batch: visual(batch["pixels"]), device)
        self.batch_size = devices.batch_size(self.tower.device)

    def prepare(self, item: Image.Image) -> Batch:
        return {"pixels": self._transform(item)[None]}  # (1, 3, h, w)

    def encode(self, batch: Sequence[Batch]) -> list[Value]:
        return self.tower(stack(batch))


class OpenClipTexts:
    def __init__(self, folder: Path, device: str) -> None:
        with quiet_loading():
            model = open_clip.create_model_from_pretrained(f"local-dir:{folder}", return_transform=False)
            self._tokenizer = open_clip.get_tokenizer(f"local-dir:{folder}")
        del model.visual
        self.tower = Tower(model, lambda batch: model.encode_text(batch["tokens"]), device)
        self.batch_size = 2 * devices.batch_size(self.tower.device)

    def prepare(self, item: str) -> str:
        return item

    def encode(self, batch: Sequence[str]) -> list[Value]:
        tokens = self._tokenizer(list(batch))  # (n, limit)
        limit = tokens.shape[1]
        # It gives no lengths. A text was cut if more room changes its last token.
        cut = self._tokenizer(list(batch), context_length=limit + 1)[:, limit - 1] != tokens[:, -1]
        return note_truncation(self.tower({"tokens": tokens}), (limit + cut).tolist(), limit)
