"""`fusion`: project image and text, normalise, multiply, then an MLP (Kumar and Nandakumar's Hate-CLIPper)."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from memesift._core.errors import InputError
from memesift._core.records import Array, Identity, l2_normalise
from memesift.heads import early_stopping
from memesift.heads.fit_options import FitOptions
from memesift.heads.head import FeatureContext, Head, Inputs, Tensors, Weights
from memesift.heads.scaling import fit_scaling, scaled, scaled_tensor, unit_tensor


class Fusion(Head):
    """It chooses its number of steps by early stopping, as `mlp` does.

    `retrieval` weighs Mei et al.'s retrieval-guided contrastive loss (RGCL), for which FAISS finds each meme's nearest
    positive and hard negative in every epoch.
    """

    name = "fusion"
    minimums = {"width": 1, "dropout": 0, "steps": 1, "retrieval": 0, "seed": 0}
    supports_stages = True

    def __init__(
        self,
        context: FeatureContext = FeatureContext(),
        width: int = 128,
        dropout: float = 0.5,
        steps: int = 5000,
        retrieval: float = 0.0,
        seed: int = 0,
    ) -> None:
        self.context = context
        self.width = width
        self.dropout = dropout
        self.steps = steps
        self.retrieval = retrieval
        self.seed = seed

    def suits(self, features: Mapping[str, Identity], context: FeatureContext) -> bool:
        """Tell whether the features include both an image's and a text's."""
        is_image = [name in context.images for name in features]
        return any(is_image) and not all(is_image)

    def fit_stages(self, inputs: Inputs, y: Array, groups: Array, options: FitOptions) -> Weights:
        """Train the network stage by stage with early stopping, and return its weights with the features' scaling."""
        from memesift.heads.fusion import training  # only training needs torch

        is_image = np.array([name in self.context.images for name in inputs])
        if is_image.all() or not is_image.any():
            raise InputError("`fusion` needs an image feature and a text feature, such as image,sbert.")
        if self.dropout >= 1:
            raise InputError(f"dropout={self.dropout}: expected a number below 1")
        scaling = fit_scaling(inputs) | {"is_picture": is_image}
        images, texts = _scaled_sides(inputs, scaling)
        examples = training.Examples(images=images, texts=texts, y=y, groups=groups)
        rounds = partial(
            training.rounds, examples, width=self.width, dropout=self.dropout, retrieval=self.retrieval, seed=self.seed
        )

        def logits(weights: Weights, rows: Array) -> Array:
            return _forward(weights, images[rows], texts[rows])

        stages = options.stages(y, seed=self.seed)
        return scaling | early_stopping.train(rounds, logits, y, groups, stages, max_steps=self.steps, seed=self.seed)

    def compute_logits(self, inputs: Inputs) -> Array:
        """Return the network's logits (n, k), computed in NumPy."""
        images, texts = _scaled_sides(inputs, self.weights_)
        return _forward(self.weights_, images, texts)

    def torch_logits(self, weights: Tensors, vectors: Tensors) -> Any:
        """Return the network's logits (n, k), computed in torch."""
        images, texts = _scaled_sides(vectors, weights, scale=scaled_tensor)
        return _forward(weights, images, texts, unit=unit_tensor)


def _forward(weights: Mapping[str, Any], images: Any, texts: Any, unit: Callable[[Any], Any] = l2_normalise) -> Array:
    """Run the network and return its logits (n, k). It takes arrays, or torch's tensors if `unit` is `unit_tensor`."""

    def linear(name: str, values: Any) -> Array:
        result: Array = values @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]
        return result

    fused = unit(linear("picture", images)) * unit(linear("text", texts))  # (n, width)
    hidden = linear("hidden", fused * fused.shape[1]).clip(min=0)
    return linear("out", hidden)


def _scaled_sides(inputs: Inputs, weights: Any, scale: Callable[[Any, Any], Any] = scaled) -> tuple[Any, Any]:
    """Return one scaled matrix of the image's features, and one of the text's."""
    is_image = dict(zip(inputs, weights["is_picture"].tolist(), strict=True))
    images = {name: vectors for name, vectors in inputs.items() if is_image[name]}
    texts = {name: vectors for name, vectors in inputs.items() if not is_image[name]}
    return scale(images, weights), scale(texts, weights)
