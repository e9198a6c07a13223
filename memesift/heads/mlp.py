"""`mlp`: a small fully connected network."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from sklearn.neural_network import MLPClassifier

from memesift.heads import stopping
from memesift.heads.head import Head, Inputs, Weights, two_sided
from memesift.heads.scaling import fit_scaling, scaled
from memesift.records import Array


class Mlp(Head):
    def __init__(self, width: int = 128, layers: int = 1, decay: float = 0.1, steps: int = 5000, seed: int = 0) -> None:
        self.width = width
        self.layers = layers
        self.decay = decay
        self.steps = steps
        self.seed = seed

    def _fit(self, inputs: Inputs, codes: Array, groups: Array) -> Weights:
        scaling = fit_scaling(inputs)
        matrix = scaled(inputs, scaling)

        def rounds(rows: Array) -> Iterator[Weights]:
            shape, size = (self.width,) * self.layers, min(stopping.BATCH, len(rows))
            network = MLPClassifier(shape, alpha=self.decay, batch_size=size, shuffle=False, random_state=self.seed)
            batches = stopping.batches(rows, self.seed)
            while True:
                chosen = np.concatenate(list(islice(batches, stopping.ROUND)))
                network.partial_fit(matrix[chosen], codes[chosen], classes=np.unique(codes))
                layers = {"matrix": network.coefs_, "bias": network.intercepts_}
                yield {f"{part}.{n}": array for part, arrays in layers.items() for n, array in enumerate(arrays)}

        return scaling | stopping.train(
            rounds, lambda w, rows: self._forward(w, matrix[rows]), codes, groups, self.steps
        )

    def _forward(self, weights: Weights, values: Array) -> Array:
        for layer in range(self.layers + 1):
            values = np.maximum(values, 0) if layer else values
            values = values @ weights[f"matrix.{layer}"] + weights[f"bias.{layer}"]
        return two_sided(values)

    def _logits(self, inputs: Inputs) -> Array:
        return self._forward(self.weights_, scaled(inputs, self.weights_))
