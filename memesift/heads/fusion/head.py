"""`fusion`: project image and text, normalise, multiply, then an MLP (Kumar and Nandakumar's Hate-CLIPper)."""

from functools import partial

import numpy as np

from memesift.errors import InputError
from memesift.heads import early_stopping
from memesift.heads.fit_options import FitOptions
from memesift.heads.head import FeatureContext, Head, Inputs, Weights
from memesift.heads.scaling import fit_scaling, scaled
from memesift.records import Array, l2_normalise


class Fusion(Head):
    """`retrieval` above 0 adds that much of Mei et al.'s retrieval-guided contrastive loss (RGCL)."""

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

    def _learn(self, inputs: Inputs, y: Array, groups: Array, options: FitOptions) -> Weights:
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

    def _logits(self, inputs: Inputs) -> Array:
        return _forward(self.weights_, *_sides(inputs, self.weights_))


def _forward(weights: Weights, images: Array, texts: Array) -> Array:
    def linear(name: str, values: Array) -> Array:
        result: Array = values @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]
        return result

    fused = l2_normalise(linear("picture", images)) * l2_normalise(linear("text", texts))  # (n, width)
    return linear("out", np.maximum(linear("hidden", fused * fused.shape[1]), 0))


def _sides(inputs: Inputs, weights: Weights) -> tuple[Array, Array]:
    is_image = dict(zip(inputs, weights["is_picture"], strict=True))
    images, texts = ({n: x for n, x in inputs.items() if is_image[n] == side} for side in (True, False))
    return scaled(images, weights), scaled(texts, weights)
