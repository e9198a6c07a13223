"""What a researcher would write in memesift's place."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image


class Images(torch.utils.data.Dataset):
    def __init__(self, files: Sequence[Path], processor: Any) -> None:
        self.files, self.processor = files, processor

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, number: int) -> Image.Image:
        return Image.open(self.files[number]).convert("RGB")

    def collate(self, images: list[Image.Image]) -> torch.Tensor:
        return self.processor(images=images, return_tensors="pt").pixel_values


@torch.no_grad()
def data_loader_rate(files: Sequence[Path], checkpoint: Path, device: str, *, workers: int, batch: int = 128) -> float:
    """Images a second, with the transformers processor in the workers and autocast on a GPU. It stores nothing."""
    model = transformers.AutoModel.from_pretrained(checkpoint).to(device).eval()
    images, on_gpu = Images(files, transformers.AutoImageProcessor.from_pretrained(checkpoint)), device != "cpu"
    start = time.perf_counter()
    loader = torch.utils.data.DataLoader(
        images, batch, num_workers=workers, collate_fn=images.collate, pin_memory=on_gpu
    )
    for pixels in loader:
        with torch.autocast(torch.device(device).type, enabled=on_gpu):
            model.get_image_features(pixel_values=pixels.to(device, non_blocking=True)).pooler_output.cpu()
    return len(files) / (time.perf_counter() - start)
