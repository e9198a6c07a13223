"""`mlp`: a small fully connected network."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from memesift.heads.head import Head, Inputs, Weights, two_sided
from memesift.heads.scaling import fit_scaling, scaled
from memesift.records import Array

_BATCH = 128


class Mlp(Head):
    """Trains for a set number of steps, not epochs: a small collection needs more passes than a large one."""

    def __init__(self, width: int = 128, layers: int = 1, decay: float = 0.1, steps: int = 300, seed: int = 0) -> None:
        self.width = width
        self.layers = layers
        self.decay = decay
        self.steps = steps
        self.seed = seed

    def _fit(self, inputs: Inputs, codes: Array, groups: Array) -> Weights:
        weights, batch = fit_scaling(inputs), min(_BATCH, len(codes))
        epochs = max(3, round(self.steps * batch / len(codes)))
        network = MLPClassifier(
            (self.width,) * self.layers,
            alpha=self.decay,
            batch_size=batch,
            max_iter=epochs,
            n_iter_no_change=epochs,
            random_state=self.seed,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # stopping early is meant
            network.fit(scaled(inputs, weights), codes)
        for layer, (matrix, bias) in enumerate(zip(network.coefs_, network.intercepts_, strict=True)):
            weights |= {f"matrix.{layer}": matrix, f"bias.{layer}": bias}
        return weights

    def _logits(self, inputs: Inputs) -> Array:
        values = scaled(inputs, self.weights_)
        for layer in range(self.layers + 1):
            values = np.maximum(values, 0) if layer else values
            values = values @ self.weights_[f"matrix.{layer}"] + self.weights_[f"bias.{layer}"]
        return two_sided(values)
