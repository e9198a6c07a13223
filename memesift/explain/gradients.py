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
    """Integrate the gradients of `logit` along the straight path from the baselines to the inputs.

    `logit` takes a batch of each input, and gives (n,). The inputs have a batch of one. The path is cut into intervals,
    each with its own convergence delta, and the worst is halved until the sum converges or `max_steps` are used.
    """
    method = IntegratedGradients(logit)

    def point_at(alpha: float) -> tuple[Tensor, ...]:
        return tuple(torch.lerp(start, end, alpha) for start, end in zip(baselines, inputs, strict=True))

    @cache
    @torch.no_grad()
    def logit_at(alpha: float) -> float:
        return float(logit(*point_at(alpha)))

    def integrate_over(start: float, end: float) -> _Interval:
        by_input = method.attribute(point_at(end), point_at(start), n_steps=_STEPS, internal_batch_size=_BATCH_SIZE)
        attributions = [part.detach() for part in by_input]
        total = sum(float(part.sum()) for part in attributions)
        delta = total - (logit_at(end) - logit_at(start))
        return _Interval(start=start, end=end, attributions=attributions, delta=delta)

    intervals = [integrate_over(start, end) for start, end in pairwise(_FIRST_CUTS)]
    change = logit_at(1) - logit_at(0)
    steps = _STEPS * len(intervals)
    while not _has_converged(intervals, change) and steps + 2 * _STEPS <= max_steps:
        errors = [abs(interval.delta) for interval in intervals]
        worst = intervals.pop(errors.index(max(errors)))
        middle = (worst.start + worst.end) / 2
        intervals += [integrate_over(worst.start, middle), integrate_over(middle, worst.end)]
        steps += 2 * _STEPS

    by_interval = [interval.attributions for interval in intervals]
    return Integral(
        attributions=[torch.stack(parts).sum(dim=0) for parts in zip(*by_interval, strict=True)],
        change=change,
        delta=sum(interval.delta for interval in intervals),
        steps=steps,
        converged=_has_converged(intervals, change),
    )


def _has_converged(intervals: Sequence[_Interval], change: float) -> bool:
    """Tell whether the intervals' errors are small against the logit's change, both in their sum and in their sizes."""
    scale = max(abs(change), MIN_CHANGE)
    net_error = abs(sum(interval.delta for interval in intervals))
    absolute_error = sum(abs(interval.delta) for interval in intervals)
    return net_error <= TOLERANCE * scale and absolute_error <= MAX_ABSOLUTE_ERROR * scale
