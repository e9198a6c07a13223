"""Decode and resize JPEGs with torchvision, which on CUDA uses nvJPEG."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.io import ImageReadMode, decode_jpeg
from torchvision.transforms.v2 import functional

from memesift.embedder.preprocessing import Resize

_AT_ONCE = 128  # files, of up to 4 megapixels each


def decode(contents: Sequence[bytes], resizes: Sequence[Resize], device: torch.device) -> list[list[Tensor]]:
    """For each resize, the images as (h, w, 3) uint8 on the device. Each file is decoded once."""
    resized: list[list[Tensor]] = [[] for _ in resizes]
    for start in range(0, len(contents), _AT_ONCE):
        files = [torch.frombuffer(bytearray(one), dtype=torch.uint8) for one in contents[start : start + _AT_ONCE]]
        if (
            device.type == "cuda"
        ):  # nvJPEG writes on a stream of its own, perhaps to memory that queued work still reads
            torch.cuda.current_stream(device).synchronize()
        images = decode_jpeg(files, ImageReadMode.RGB, device)  # each (3, h, w)
        for done, resize in zip(resized, resizes, strict=True):
            pixels = torch.stack([_resized(image, resize) for image in images])
            done.extend(pixels.round_().clamp_(0, 255).byte().permute(0, 2, 3, 1))
    return resized


def _resized(image: Tensor, resize: Resize) -> Tensor:
    """In float32, as CUDA would anyway, so that a CPU runs the same arithmetic."""
    height, width, top, left = resize.geometry(*image.shape[1:])
    scaled: Tensor = functional.resize(image.float(), [height, width], resize.resample, antialias=True)
    return scaled[:, top : top + resize.height, left : left + resize.width]
