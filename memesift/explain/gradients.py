"""Integrated Gradients with Captum, with more steps wherever the path is steep."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import torch
from captum.attr import IntegratedGradients
from torch import Tensor

_FIRST_CUTS = (0, 1 / 16, 1 / 4, 1 / 2, 1)  # most happens near a black picture
_STEPS = 4  # of Gauss-Legendre quadrature, in each stretch
_AT_ONCE = 2  # steps in memory
TOLERANCE = 0.02  # of the logit's change along the path
_ROUGHNESS = 0.25  # the most that the stretches may err in all, so that errors which merely cancel don't pass
_FLOOR = 0.1  # a smaller change of the logit counts as this much


@dataclass(frozen=True)
class Integral:
    attributions: list[Tensor]  # shaped as the inputs
    change: float  # of the logit, along the path
    delta: float  # the attributions' sum, minus the logit's change
    steps: int
    converged: bool


@dataclass(frozen=True)
class _Stretch:
    start: float
    end: float
    attributions: Sequence[Tensor]
    delta: float


def integrate(
    logit: Callable[..., Tensor], baselines: Sequence[Tensor], inputs: Sequence[Tensor], most_steps: int
) -> Integral:
    """Along the straight path. `logit` takes a batch of each input, and gives (n,). Inputs have a batch of one.

    The path is cut into stretches, each with its own convergence delta, and the worst is halved until all is well.
    """
    method = IntegratedGradients(logit)

    def at(share: float) -> tuple[Tensor, ...]:
        return tuple(torch.lerp(start, end, share) for start, end in zip(baselines, inputs, strict=True))

    @cache
    @torch.no_grad()
    def height(share: float) -> float:
        return float(logit(*at(share)))

    def cover(start: float, end: float) -> _Stretch:
        found = method.attribute(at(end), at(start), n_steps=_STEPS, internal_batch_size=_AT_ONCE)
        total = sum(float(part.detach().sum()) for part in found)
        return _Stretch(start, end, [part.detach() for part in found], total - (height(end) - height(start)))

    stretches = [cover(*ends) for ends in pairwise(_FIRST_CUTS)]
    change, steps = max(abs(height(1) - height(0)), _FLOOR), _STEPS * len(stretches)
    while True:
        deltas = [stretch.delta for stretch in stretches]
        converged = abs(sum(deltas)) <= TOLERANCE * change and sum(map(abs, deltas)) <= _ROUGHNESS * change
        if converged or steps + 2 * _STEPS > most_steps:
            parts = [torch.stack(part).sum(dim=0) for part in zip(*(s.attributions for s in stretches), strict=True)]
            return Integral(parts, height(1) - height(0), sum(deltas), steps, converged)
        worst = stretches.pop(max(range(len(deltas)), key=lambda place: abs(deltas[place])))
        middle = (worst.start + worst.end) / 2
        stretches += [cover(worst.start, middle), cover(middle, worst.end)]
        steps += 2 * _STEPS
