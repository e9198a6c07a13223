"""Apply a fitted `auto`: the sum over its kernels of kernel @ dual weights."""

import threading
from collections import OrderedDict
from typing import Any

import numpy as np

from memesift._core.records import Array
from memesift.heads.auto.kernels import LINEAR, SHARPNESS, Views, by_side, gaussian, mean_of
from memesift.heads.head import Tensors, Weights
from memesift.heads.scaling import unit_tensor

MAX_CELLS = 20_000_000  # of a kernel at a time
MAX_CACHED_ROWS = 64  # of each side: an explanation's background, and its meme


class KernelExpansion:
    """An explanation pairs a few images with a few texts, and mostly the same ones. So a kernel's row is computed
    once for each distinct image or text, and the latest rows are cached.
    """

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        stored = {name.removeprefix("memes."): one for name, one in weights.items() if name.startswith("memes.")}
        self._memes = {view: vectors.astype(np.float32) for view, vectors in stored.items()}
        self._sides = by_side(self._memes)
        self._cache: dict[str, OrderedDict[bytes, Array]] = {side: OrderedDict() for side in self._sides}
        self._lock = threading.Lock()

    def __call__(self, views: Views) -> Array:
        """(n, k)"""
        count = next(iter(views.values())).shape[0]
        total = np.zeros((count, len(next(w for name, w in self._weights.items() if name.startswith("dual.")).T)))
        for name in set(LINEAR) & set(views):
            total += views[name] @ self._weights[f"dual.{name}"]
        step = max(1, MAX_CELLS // max(map(len, self._memes.values()), default=1))
        for start in range(0, count, step):
            some = {view: views[view][start : start + step] for view in self._memes}
            sides = {side: self._distinct_rows(side, some) for side in self._sides}
            for side, (kernel, rows) in sides.items():
                total[start : start + step] += (kernel @ self._weights[f"dual.{side}"])[rows]
            if len(sides) == 2:
                total[start : start + step] += self._pair(*sides["picture"], *sides["text"])
        return total

    def _distinct_rows(self, side: str, views: Views) -> tuple[Array, list[int]]:
        """The kernel (distinct inputs, training memes), and each input's row in it."""
        members = self._sides[side]
        cache = self._cache[side]
        keys = [row.tobytes() for row in np.hstack([views[view] for view in members])]
        inputs = {key: row for row, key in enumerate(keys)}
        places = {key: place for place, key in enumerate(inputs)}

        def computed(rows: list[int]) -> Array:
            return mean_of([gaussian(views[view][rows], self._memes[view]) for view in members])

        if len(inputs) > MAX_CACHED_ROWS:
            return computed(list(inputs.values())), [places[key] for key in keys]
        with self._lock:
            new = [key for key in inputs if key not in cache]
            if new:
                cache.update(zip(new, map(np.copy, computed([inputs[key] for key in new])), strict=True))
            for key in inputs:
                cache.move_to_end(key)
            kernel = np.array([cache[key] for key in inputs])
            while len(cache) > MAX_CACHED_ROWS:
                cache.popitem(last=False)
        return kernel, [places[key] for key in keys]

    def _pair(self, images: Array, image_rows: list[int], texts: Array, text_rows: list[int]) -> Array:
        duals = self._weights["dual.pair"]
        if len(images) == len(texts) == len(image_rows):  # all distinct, and so in order
            return np.asarray((images * texts) @ duals)
        if len(images) * len(texts) > 32 * len(image_rows):  # else one product for all pairs is the quicker
            return np.asarray((images[image_rows] * texts[text_rows]) @ duals)
        return np.column_stack([((images * dual) @ texts.T)[image_rows, text_rows] for dual in duals.T])


def torch_expansion(weights: Tensors, vectors: Tensors) -> Any:
    """The same in torch, without the kernel of words."""
    import torch

    sides: dict[str, list[Any]] = {}
    topics = []
    for name, x in vectors.items():
        side = "picture" if f"mean.picture/{name}" in weights else "text"
        offsets = unit_tensor(x) - weights[f"mean.{side}/{name}"]
        cosines = unit_tensor(offsets) @ weights[f"memes.{side}/{name}"].T
        sides.setdefault(side, []).append(torch.exp(SHARPNESS * (cosines - 1)))
        topics += [offsets @ weights[f"lines.{name}"]] if f"lines.{name}" in weights else []
    kernels = {side: torch.stack(each).mean(dim=0) for side, each in sides.items()}
    if len(kernels) == 2:
        kernels["pair"] = kernels["picture"] * kernels["text"]
    if topics:
        kernels["topics"] = torch.cat(topics, dim=1) * len(weights["dual.topics"]) ** -0.5
    return sum(kernel @ weights[f"dual.{name}"] for name, kernel in kernels.items())
