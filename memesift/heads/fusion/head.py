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
    """It chooses its steps as `mlp` does. `retrieval` weighs Mei et al.'s retrieval-guided contrastive loss (RGCL),
    for which FAISS finds each meme's nearest positive and hard negative in every epoch.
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
        return len({name in context.images for name in features}) == 2

    def fit_stages(self, inputs: Inputs, y: Array, groups: Array, options: FitOptions) -> Weights:
        from memesift.heads.fusion.training import rounds  # only training needs torch

        images = np.array([name in self.context.images for name in inputs])
        if images.all() or not images.any():
            raise InputError("`fusion` needs an image feature and a text feature, such as image,sbert.")
        if self.dropout >= 1:
            raise InputError(f"dropout={self.dropout}: expected a number below 1")
        weights = fit_scaling(inputs) | {"is_picture": images}
        x, t = _sides(inputs, weights)
        settings = {name: value for name, value in self.settings.items() if name != "steps"}
        training = partial(rounds, x, t, y, groups, **settings)
        stages = options.stages(y, seed=self.seed)
        return weights | early_stopping.train(
            training, lambda w, r: _forward(w, x[r], t[r]), y, groups, stages, max_steps=self.steps, seed=self.seed
        )

    def compute_logits(self, inputs: Inputs) -> Array:
        return _forward(self.weights_, *_sides(inputs, self.weights_))

    def torch_logits(self, weights: Tensors, vectors: Tensors) -> Any:
        return _forward(weights, *_sides(vectors, weights, scaled_tensor), unit_tensor)


def _forward(weights: Mapping[str, Any], images: Any, texts: Any, unit: Callable[[Any], Any] = l2_normalise) -> Array:
    """In NumPy, or with `unit_tensor` in torch."""

    def linear(name: str, values: Any) -> Array:
        result: Array = values @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]
        return result

    fused = unit(linear("picture", images)) * unit(linear("text", texts))  # (n, width)
    return linear("out", linear("hidden", fused * fused.shape[1]).clip(min=0))


def _sides(inputs: Inputs, weights: Any, scale: Callable[[Any, Any], Any] = scaled) -> tuple[Any, Any]:
    is_image = dict(zip(inputs, weights["is_picture"].tolist(), strict=True))
    images, texts = ({n: x for n, x in inputs.items() if is_image[n] == side} for side in (True, False))
    return scale(images, weights), scale(texts, weights)
