"""`mlp`: a small fully connected network."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from sklearn.neural_network import MLPClassifier

from memesift.heads import early_stopping
from memesift.heads.fit_options import FitOptions
from memesift.heads.head import Head, Inputs, Weights, binary_logits
from memesift.heads.scaling import fit_scaling, scaled
from memesift.records import Array


class Mlp(Head):
    supports_stages = True

    def __init__(self, width: int = 128, layers: int = 1, decay: float = 0.1, steps: int = 5000, seed: int = 0) -> None:
        self.width = width
        self.layers = layers
        self.decay = decay
        self.steps = steps
        self.seed = seed

    def _learn(self, inputs: Inputs, y: Array, groups: Array, options: FitOptions) -> Weights:
        scaling = fit_scaling(inputs)
        matrix = scaled(inputs, scaling)

        def rounds(rows: Array, batches: Iterator[Array]) -> Iterator[Weights]:
            network = MLPClassifier(
                (self.width,) * self.layers, alpha=self.decay, shuffle=False, random_state=self.seed
            )
            while True:
                chosen = np.concatenate(list(islice(batches, early_stopping.ROUND)))
                network.batch_size = min(early_stopping.BATCH, len(rows), len(chosen))
                network.partial_fit(matrix[chosen], y[chosen], classes=np.unique(y))
                layers = {"matrix": network.coefs_, "bias": network.intercepts_}
                yield {f"{part}.{n}": array for part, arrays in layers.items() for n, array in enumerate(arrays)}

        def logits(weights: Weights, rows: Array) -> Array:
            return self._forward(weights, matrix[rows])

        stages = options.stages(y, seed=self.seed)
        return scaling | early_stopping.train(rounds, logits, y, groups, stages, max_steps=self.steps, seed=self.seed)

    def _forward(self, weights: Weights, values: Array) -> Array:
        for layer in range(self.layers + 1):
            values = np.maximum(values, 0) if layer else values
            values = values @ weights[f"matrix.{layer}"] + weights[f"bias.{layer}"]
        return binary_logits(values)

    def _logits(self, inputs: Inputs) -> Array:
        return self._forward(self.weights_, scaled(inputs, self.weights_))
