"""An encoder as a differentiable function of an image's pixels, or of a text's word vectors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

_SIDE = 1024  # only an image's proportions decide where its pixels go


@dataclass(frozen=True)
class Trace:
    forward: Callable[[Tensor], Tensor]  # a batch of inputs, to the feature's values
    baseline: Tensor
    input: Tensor  # (1, 3, h, w) pixels, or (1, tokens, d) word vectors
    places: Tensor | None = None  # (2, h, w): how far across and down the image each pixel lies, from 0 to 1
    spans: Sequence[tuple[int, int]] = ()  # each token's characters in the text; empty for special tokens like [SEP]


def of_image(
    prepare: Callable[[Image.Image], Mapping[str, Tensor]],
    run: Callable[[Mapping[str, Tensor]], Tensor],
    image: Image.Image,
) -> Trace | None:
    """From a black image. Encoders stretch and crop in their own ways, so a ramp of colours shows where pixels go."""
    if list(prepared := prepare(image)) != ["pixel_values"]:
        return None
    shrink = max(1, max(image.size) / _SIDE)
    size = max(1, round(image.width / shrink)), max(1, round(image.height / shrink))
    across, down = np.meshgrid(*(np.linspace(0, 255, side) for side in size))
    ramp = Image.fromarray(np.dstack([across, down, down]).round().astype(np.uint8))
    black, white, ramped = (
        prepare(one)["pixel_values"].float() for one in (Image.new("RGB", size), Image.new("RGB", size, "white"), ramp)
    )
    places = ((ramped - black) / (white - black))[0, :2].nan_to_num().clamp(0, 1)
    return Trace(lambda batch: run({"pixel_values": batch}), black, prepared["pixel_values"].float(), places)


def of_text(
    table: nn.Embedding, run: Callable[[dict[str, Tensor]], Tensor], tokens: Mapping[str, Tensor], pad: int | None
) -> Trace:
    """`tokens` is a tokenizer's output for one text, with offsets. Words start as `pad`; with None, all from zero."""
    given = {name: tensor.to(table.weight.device) for name, tensor in tokens.items() if name != "offset_mapping"}
    spans = list(map(tuple, tokens["offset_mapping"][0].tolist()))

    def forward(vectors: Tensor) -> Tensor:
        # A copy, since some models add the positions in place.
        with table.register_forward_hook(lambda *_: vectors.to(table.weight.device, copy=True)):
            return run({name: tensor.expand(len(vectors), -1) for name, tensor in given.items()}).float().cpu()

    return Trace(forward, *_word_vectors(table, given["input_ids"], spans, pad), spans=spans)


@torch.no_grad()
def _word_vectors(
    table: nn.Module, ids: Tensor, spans: Sequence[tuple[int, int]], pad: int | None
) -> tuple[Tensor, Tensor]:
    """The baseline's and the text's, (1, tokens, d) each. Special tokens stay, unless all start from zero."""
    is_word = torch.tensor([start < end for start, end in spans], device=ids.device)
    vectors = table(ids).cpu()
    return torch.zeros_like(vectors) if pad is None else table(ids.masked_fill(is_word, pad)).cpu(), vectors
