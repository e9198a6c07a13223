"""The heads of vectors once more in torch, for gradients. A test holds each to its NumPy original."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor
from torch.nn.functional import linear, normalize

from memesift.heads.auto.head import LOGIT_SCALE, Auto
from memesift.heads.auto.kernels import SHARPNESS
from memesift.heads.fusion.head import Fusion
from memesift.heads.head import Head
from memesift.heads.logreg import LogReg
from memesift.heads.mlp import Mlp
from memesift.heads.policy import Policy

Tensors = Mapping[str, Tensor]


def differentiable(head: Head) -> Callable[[Tensors], Tensor] | None:
    """Vectors (n, d) to logits (n, k), without the constant that any texts add. None for trees and neighbours."""
    forwards = {LogReg: _logreg, Mlp: _mlp, Fusion: _fusion, Policy: _policy, Auto: _auto}
    if (forward := forwards.get(type(head))) is None:
        return None
    weights = {name: torch.tensor(array, dtype=torch.float32) for name, array in head.weights_.items()}

    def logits(vectors: Tensors) -> Tensor:
        found = forward(weights, {name: normalize(vectors[name]) for name in sorted(vectors)})
        return found if found.shape[1] > 1 else torch.cat([torch.zeros_like(found), found], dim=1)

    return logits


def _scaled(w: Tensors, units: Tensors) -> Tensor:
    return torch.cat([(x - w[f"mean.{name}"]) / w[f"spread.{name}"] for name, x in units.items()], dim=1)


def _logreg(w: Tensors, units: Tensors) -> Tensor:
    return linear(_scaled(w, units), w["coef"], w["intercept"])


def _mlp(w: Tensors, units: Tensors) -> Tensor:
    values = _scaled(w, units)
    for layer in range(sum(name.startswith("matrix.") for name in w)):
        values = (values.relu() if layer else values) @ w[f"matrix.{layer}"] + w[f"bias.{layer}"]
    return values


def _fusion(w: Tensors, units: Tensors) -> Tensor:
    def layer(name: str, values: Tensor) -> Tensor:
        return linear(values, w[f"{name}.weight"], w[f"{name}.bias"])

    sides = dict(zip(units, w["is_picture"].tolist(), strict=True))
    images, texts = (_scaled(w, {n: x for n, x in units.items() if sides[n] == side}) for side in (1, 0))
    fused = normalize(layer("picture", images)) * normalize(layer("text", texts))
    return layer("out", layer("hidden", fused * fused.shape[1]).relu())


def _policy(w: Tensors, units: Tensors) -> Tensor:
    along = [x @ w[f"policy.{name}"] for name, x in units.items() if f"policy.{name}" in w]
    return (torch.stack(along).sum(dim=0) + w["policy"])[:, None]


def _auto(w: Tensors, units: Tensors) -> Tensor:
    total = w["base"] + (w["trust"] * _policy(w, units) * torch.tensor([-1, 1]) if "policy" in w else 0)
    likeness: dict[str, list[Tensor]] = {}
    topics = []
    for name, x in units.items():
        side = "picture" if f"mean.picture/{name}" in w else "text"
        offsets = x - w[f"mean.{side}/{name}"]
        cosines = normalize(offsets) @ w[f"memes.{side}/{name}"].T
        likeness.setdefault(side, []).append(torch.exp(SHARPNESS * (cosines - 1)))
        topics += [offsets @ w[f"lines.{name}"]] if f"lines.{name}" in w else []
    kernels = {side: torch.stack(each).mean(dim=0) for side, each in likeness.items()}
    if len(kernels) == 2:
        kernels["pair"] = kernels["picture"] * kernels["text"]
    if topics:
        kernels["topics"] = torch.cat(topics, dim=1) * len(w["dual.topics"]) ** -0.5
    for name, kernel in kernels.items():
        total = total + kernel @ w[f"dual.{name}"]
    return LOGIT_SCALE * total
