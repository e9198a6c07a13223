"""Let lines of several widths share a batch, and give each the values that it would have alone.

Plain padding would not: the recogniser pools and attends over a line's whole width, so one meme in 25 would read
differently.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from memesift.embedder.runtime import devices


class PaddingMask:
    """Follows each line's own width through the network, and hides the columns beyond it from every operator."""

    def __init__(self, widths: Sequence[int], inputs: Tensor) -> None:
        self.widths = np.array(widths)  # at the layer that has been reached
        self._columns = inputs.shape[-1]
        self._device = inputs.device
        self._is_padding = self._find_padding()

    def _find_padding(self) -> Tensor:
        """Return a mask (n, 1, 1, columns) that is true beyond each line's width."""
        is_padding = np.arange(self._columns) >= self.widths[:, None, None, None]
        return devices.send(torch.from_numpy(is_padding), self._device)

    def run(
        self, operator: str, attributes: Mapping[str, Any], function: Callable[..., Any], x: Any, *rest: Any
    ) -> Any:
        """Call an ONNX operator's `function` on `x`, so that the padding has no effect on a line's own columns."""
        has_columns = isinstance(x, Tensor) and x.ndim == 4 and x.shape[-1] == self._columns
        if not has_columns:
            return function(x, *rest)
        if operator == "GlobalAveragePool" or (operator == "ReduceMean" and attributes["axes"] == [2, 3]):
            real_columns = (~self._is_padding).sum(dim=3, keepdim=True)
            return function(x.masked_fill(self._is_padding, 0)) * (self._columns / real_columns)
        if operator == "Softmax":  # attention, with the keys last
            return function(x.masked_fill(self._is_padding, -torch.inf))
        if operator not in ("Conv", "MaxPool", "AveragePool"):
            return function(x, *rest)
        kernel = attributes["kernel_shape"][1]
        stride = attributes.get("strides", (1, 1))[1]
        fill = torch.finfo(x.dtype).min if operator == "MaxPool" else 0
        if kernel > 1:
            x = x.masked_fill(self._is_padding, fill)
        outputs = function(x, *rest)
        if operator == "MaxPool":
            outputs = outputs.masked_fill(outputs == fill, 0)  # or it would overflow further on
        if stride > 1:
            _, left, _, right = attributes.get("pads", (0, 0, 0, 0))
            self.widths = (self.widths + left + right - kernel) // stride + 1
            self._columns = outputs.shape[-1]
            self._is_padding = self._find_padding()
        return outputs
