"""Apply a fitted `auto`: the sum over its kernels of kernel @ dual weights."""

import threading
from collections import OrderedDict
from typing import Any

import numpy as np

from memesift._core.records import Array
from memesift.heads.auto.kernels import LINEAR, SHARPNESS, Blocks, by_side, gaussian, mean_of
from memesift.heads.head import Tensors, Weights
from memesift.heads.scaling import unit_tensor

MAX_CELLS = 20_000_000  # of a kernel at a time
MAX_CACHED_ROWS = 64  # of each side: an explanation's background, and its meme


class KernelExpansion:
    """The function that kernel ridge regression has learned, made from its saved weights.

    An explanation pairs a few images with a few texts, and mostly the same ones. So a kernel's row is computed once for
    each distinct image or text, and the latest rows are cached.
    """

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self._memes: Weights = {}  # the training memes' vectors, by block
        for name, array in weights.items():
            if name.startswith("memes."):
                self._memes[name.removeprefix("memes.")] = array.astype(np.float32)
            elif name.startswith("dual."):
                self._class_count = array.shape[1]
        self._sides = by_side(self._memes)
        self._cache: dict[str, OrderedDict[bytes, Array]] = {side: OrderedDict() for side in self._sides}
        self._lock = threading.Lock()

    def __call__(self, blocks: Blocks) -> Array:
        """Return the regression's output (n, k) for memes as `kernels.to_blocks` gives them."""
        count = next(iter(blocks.values())).shape[0]
        total = np.zeros((count, self._class_count))
        for name in LINEAR:
            if name in blocks:
                total += blocks[name] @ self._weights[f"dual.{name}"]

        training_size = max((len(vectors) for vectors in self._memes.values()), default=1)
        step = max(1, MAX_CELLS // training_size)
        for start in range(0, count, step):
            rows = slice(start, start + step)
            chunk = {name: blocks[name][rows] for name in self._memes}
            sides = {side: self._distinct_rows(side, chunk) for side in self._sides}
            for side, (kernel, kernel_rows) in sides.items():
                total[rows] += (kernel @ self._weights[f"dual.{side}"])[kernel_rows]
            if len(sides) == 2:
                total[rows] += self._pair_term(*sides["picture"], *sides["text"])
        return total

    def _distinct_rows(self, side: str, blocks: Blocks) -> tuple[Array, list[int]]:
        """Return one side's kernel (distinct inputs, training memes), and each input's row in it."""
        joined = np.hstack([blocks[name] for name in self._sides[side]])
        keys = [vector.tobytes() for vector in joined]
        input_of_key = {key: row for row, key in enumerate(keys)}
        kernel_row_of_key = {key: row for row, key in enumerate(input_of_key)}
        if len(input_of_key) > MAX_CACHED_ROWS:
            kernel = self._kernel(side, blocks, list(input_of_key.values()))
        else:
            kernel = self._cached_kernel(side, blocks, input_of_key)
        return kernel, [kernel_row_of_key[key] for key in keys]

    def _kernel(self, side: str, blocks: Blocks, rows: list[int]) -> Array:
        """Compute one side's kernel between these rows of the blocks and the training memes."""
        return mean_of([gaussian(blocks[name][rows], self._memes[name]) for name in self._sides[side]])

    def _cached_kernel(self, side: str, blocks: Blocks, input_of_key: dict[bytes, int]) -> Array:
        """Return one side's kernel with a row for each key, and compute only the rows that are not cached."""
        cache = self._cache[side]
        with self._lock:
            missing = [key for key in input_of_key if key not in cache]
            if missing:
                computed = self._kernel(side, blocks, [input_of_key[key] for key in missing])
                for key, row in zip(missing, computed, strict=True):
                    cache[key] = row.copy()  # a view would keep the whole matrix alive
            for key in input_of_key:
                cache.move_to_end(key)
            kernel = np.array([cache[key] for key in input_of_key])
            while len(cache) > MAX_CACHED_ROWS:
                cache.popitem(last=False)
        return kernel

    def _pair_term(self, images: Array, image_rows: list[int], texts: Array, text_rows: list[int]) -> Array:
        """Return what the product of the two sides' kernels adds to the output (n, k), given their `_distinct_rows`."""
        duals = self._weights["dual.pair"]
        if len(images) == len(texts) == len(image_rows):  # all distinct, and so in order
            return np.asarray((images * texts) @ duals)
        if len(images) * len(texts) > 32 * len(image_rows):  # else one product for all pairs is the quicker
            return np.asarray((images[image_rows] * texts[text_rows]) @ duals)
        return np.column_stack([((images * dual) @ texts.T)[image_rows, text_rows] for dual in duals.T])


def torch_expansion(weights: Tensors, vectors: Tensors) -> Any:
    """Compute what `KernelExpansion` does, in torch and from raw vectors, but without the kernel of words."""
    import torch

    sides: dict[str, list[Any]] = {}
    topics = []
    for name, x in vectors.items():
        side = "picture" if f"mean.picture/{name}" in weights else "text"
        offsets = unit_tensor(x) - weights[f"mean.{side}/{name}"]
        cosines = unit_tensor(offsets) @ weights[f"memes.{side}/{name}"].T
        sides.setdefault(side, []).append(torch.exp(SHARPNESS * (cosines - 1)))
        if f"lines.{name}" in weights:
            topics.append(offsets @ weights[f"lines.{name}"])
    kernels = {side: torch.stack(by_feature).mean(dim=0) for side, by_feature in sides.items()}
    if len(kernels) == 2:
        kernels["pair"] = kernels["picture"] * kernels["text"]
    if topics:
        kernels["topics"] = torch.cat(topics, dim=1) * len(weights["dual.topics"]) ** -0.5
    return sum(kernel @ weights[f"dual.{name}"] for name, kernel in kernels.items())
