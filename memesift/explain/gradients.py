"""Integrated Gradients with Captum, with more steps wherever the path is steep."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import torch
from captum.attr import IntegratedGradients
from torch import Tensor

_FIRST_CUTS = (0, 1 / 16, 1 / 4, 1 / 2, 1)  # most happens near a black image
_STEPS = 4  # of Gauss-Legendre quadrature, in each interval
_BATCH_SIZE = 2  # steps in memory
TOLERANCE = 0.02  # of the logit's change along the path
MAX_ABSOLUTE_ERROR = 0.25  # the most that the intervals may err in all, so that errors which merely cancel don't pass
MIN_CHANGE = 0.1  # a smaller change of the logit counts as this much


@dataclass(frozen=True)
class Integral:
    attributions: list[Tensor]  # shaped as the inputs
    change: float  # of the logit, along the path
    delta: float  # the attributions' sum, minus the logit's change
    steps: int
    converged: bool


@dataclass(frozen=True)
class _Interval:
    start: float
    end: float
    attributions: Sequence[Tensor]
    delta: float


def integrate(
    logit: Callable[..., Tensor], baselines: Sequence[Tensor], inputs: Sequence[Tensor], max_steps: int
) -> Integral:
    """Along the straight path. `logit` takes a batch of each input, and gives (n,). Inputs have a batch of one.

    The path is cut into intervals, each with its own convergence delta, and the worst is halved until all is well.
    """
    method = IntegratedGradients(logit)

    def at(alpha: float) -> tuple[Tensor, ...]:
        return tuple(torch.lerp(start, end, alpha) for start, end in zip(baselines, inputs, strict=True))

    @cache
    @torch.no_grad()
    def logit_at(alpha: float) -> float:
        return float(logit(*at(alpha)))

    def integrate_over(start: float, end: float) -> _Interval:
        found = method.attribute(at(end), at(start), n_steps=_STEPS, internal_batch_size=_BATCH_SIZE)
        total = sum(float(part.detach().sum()) for part in found)
        return _Interval(start, end, [part.detach() for part in found], total - (logit_at(end) - logit_at(start)))

    intervals = [integrate_over(*ends) for ends in pairwise(_FIRST_CUTS)]
    change = max(abs(logit_at(1) - logit_at(0)), MIN_CHANGE)
    steps = _STEPS * len(intervals)
    while True:
        deltas = [interval.delta for interval in intervals]
        converged = abs(sum(deltas)) <= TOLERANCE * change and sum(map(abs, deltas)) <= MAX_ABSOLUTE_ERROR * change
        if converged or steps + 2 * _STEPS > max_steps:
            parts = [torch.stack(part).sum(dim=0) for part in zip(*(s.attributions for s in intervals), strict=True)]
            return Integral(parts, logit_at(1) - logit_at(0), sum(deltas), steps, converged)
        worst = intervals.pop(max(range(len(deltas)), key=lambda place: abs(deltas[place])))
        middle = (worst.start + worst.end) / 2
        intervals += [integrate_over(worst.start, middle), integrate_over(middle, worst.end)]
        steps += 2 * _STEPS
