"""What the encoders share that run a torch network on images."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from memesift.embedder.encoder import Encoder
from memesift.embedder.protocols import Compilable, Differentiable

if TYPE_CHECKING:
    from PIL import Image
    from torch import Tensor, nn

    from memesift.embedder.runtime.image_inputs import ImageInputs
    from memesift.embedder.runtime.tower import Tensors
    from memesift.embedder.runtime.tracing import Trace


class ImageTower(Encoder, Compilable, Differentiable):
    """An image encoder with half precision, compilation and Integrated Gradients, once its `load` calls `set_up`."""

    def set_up(
        self, inputs: ImageInputs, network: nn.Module, forward: Callable[[Tensors], Tensor], device: str
    ) -> None:
        """Put a network on the device, and take its preprocessing and batch size.

        `forward` runs the network on a batch of normalised `pixel_values`.
        """
        from memesift.embedder.runtime.tower import Tower

        self.inputs = inputs
        self.preprocess = inputs.preprocess
        self.tower = Tower(network, lambda batch: forward(inputs.normalised(batch)), device)
        self.batch_size = inputs.batch_size(self.tower.device)

    def encode(self, batch: Sequence[Any]) -> Any:
        return self.tower(self.inputs.tensors(batch, self.tower.device))

    def compile(self) -> None:
        self.tower.compile(self.batch_size)

    def trace(self, item: Image.Image, *, zero: bool) -> Trace | None:
        from memesift.embedder.runtime import tracing

        return tracing.of_image(lambda image: self.inputs.tensors([self.preprocess(image)]), self.tower.traced, item)
