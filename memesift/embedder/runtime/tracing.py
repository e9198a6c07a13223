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
    """What Integrated Gradients needs of an encoder: a differentiable function, an input and its baseline."""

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
    """Trace an image encoder from a black baseline. Return None if it takes anything other than pixels.

    `prepare` turns an image into a batch of one, and `run` gives a batch's values with gradients.
    """
    prepared = prepare(image)
    if list(prepared) != ["pixel_values"]:
        return None
    shrink = max(1, max(image.size) / _SIDE)
    width = max(1, round(image.width / shrink))
    height = max(1, round(image.height / shrink))
    # Encoders stretch and crop in their own ways, so a ramp of colours shows where the pixels go.
    across, down = np.meshgrid(np.linspace(0, 255, width), np.linspace(0, 255, height))
    ramp_image = Image.fromarray(np.dstack([across, down, down]).round().astype(np.uint8))
    black = prepare(Image.new("RGB", (width, height)))["pixel_values"].float()
    white = prepare(Image.new("RGB", (width, height), "white"))["pixel_values"].float()
    ramp = prepare(ramp_image)["pixel_values"].float()
    shares = (ramp - black) / (white - black)
    return Trace(
        forward=lambda batch: run({"pixel_values": batch}),
        baseline=black,
        input=prepared["pixel_values"].float(),
        places=shares[0, :2].nan_to_num().clamp(0, 1),
    )


def of_text(
    table: nn.Embedding, run: Callable[[dict[str, Tensor]], Tensor], tokens: Mapping[str, Tensor], pad: int | None
) -> Trace:
    """Trace a text encoder, whose embedding layer is `table`, as a function of one text's word vectors.

    `tokens` is a tokenizer's output for that text, with offsets. The baseline has the token `pad` in place of each
    word, and keeps the special tokens. If `pad` is None, the baseline is all zeros.
    """
    given = {name: tensor.to(table.weight.device) for name, tensor in tokens.items() if name != "offset_mapping"}
    spans = [(start, end) for start, end in tokens["offset_mapping"][0].tolist()]

    def forward(vectors: Tensor) -> Tensor:
        # A copy, since some models add the positions in place.
        with table.register_forward_hook(lambda *_: vectors.to(table.weight.device, copy=True)):
            batch = {name: tensor.expand(len(vectors), -1) for name, tensor in given.items()}
            return run(batch).float().cpu()

    ids = given["input_ids"]
    with torch.no_grad():
        word_vectors = table(ids).cpu()
        if pad is None:
            baseline = torch.zeros_like(word_vectors)
        else:
            is_word = torch.tensor([start < end for start, end in spans], device=ids.device)
            baseline = table(ids.masked_fill(is_word, pad)).cpu()
    return Trace(forward=forward, baseline=baseline, input=word_vectors, spans=spans)
