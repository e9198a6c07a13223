"""`mlp`: a small fully connected network."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
from sklearn.neural_network import MLPClassifier

from memesift._core.records import Array
from memesift.heads import early_stopping
from memesift.heads.fit_options import FitOptions
from memesift.heads.head import Head, Inputs, Tensors, Weights, binary_logits
from memesift.heads.scaling import fit_scaling, scaled, scaled_tensor


class Mlp(Head):
    """Early stopping on a 20% validation split chooses up to `steps` steps, which it then takes on all the memes."""

    name = "mlp"
    minimums = {"width": 1, "layers": 1, "decay": 0, "steps": 1, "seed": 0}
    supports_stages = True

    def __init__(self, width: int = 128, layers: int = 1, decay: float = 0.1, steps: int = 5000, seed: int = 0) -> None:
        self.width = width
        self.layers = layers
        self.decay = decay
        self.steps = steps
        self.seed = seed

    def fit_stages(self, inputs: Inputs, y: Array, groups: Array, options: FitOptions) -> Weights:
        """Train the network stage by stage with early stopping, and return its weights with the features' scaling."""
        scaling = fit_scaling(inputs)
        matrix = scaled(inputs, scaling)

        def rounds(rows: Array, batches: Iterator[Array]) -> Iterator[Weights]:
            """Train a new network on the batches, and yield its weights after each round of steps."""
            network = MLPClassifier(
                (self.width,) * self.layers, alpha=self.decay, shuffle=False, random_state=self.seed
            )
            while True:
                chosen = np.concatenate(list(islice(batches, early_stopping.ROUND)))
                network.batch_size = min(early_stopping.BATCH, len(rows), len(chosen))
                network.partial_fit(matrix[chosen], y[chosen], classes=np.unique(y))
                matrices = {f"matrix.{layer}": array for layer, array in enumerate(network.coefs_)}
                biases = {f"bias.{layer}": array for layer, array in enumerate(network.intercepts_)}
                yield matrices | biases

        def logits(weights: Weights, rows: Array) -> Array:
            return binary_logits(self._forward(weights, matrix[rows]))

        stages = options.stages(y, seed=self.seed)
        return scaling | early_stopping.train(rounds, logits, y, groups, stages, max_steps=self.steps, seed=self.seed)

    def _forward(self, weights: Mapping[str, Any], values: Any) -> Any:
        """Run the network on a scaled matrix, in NumPy or torch, and return the last layer's output."""
        for layer in range(self.layers + 1):
            if layer > 0:
                values = values.clip(min=0)
            values = values @ weights[f"matrix.{layer}"] + weights[f"bias.{layer}"]
        return values

    def compute_logits(self, inputs: Inputs) -> Array:
        return binary_logits(self._forward(self.weights_, scaled(inputs, self.weights_)))

    def torch_logits(self, weights: Tensors, vectors: Tensors) -> Any:
        return self._forward(weights, scaled_tensor(vectors, weights))
