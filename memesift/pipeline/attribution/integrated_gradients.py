"""Join a model's encoders to its head, and attribute its logit to pixels and tokens by Integrated Gradients."""

from bisect import bisect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from memesift._core.errors import InputError
from memesift.embedder.inpaint import inpaint
from memesift.embedder.protocols import is_differentiable, trace_of
from memesift.embedder.runtime.tracing import Trace
from memesift.explain.attributions import Attributions, Convergence
from memesift.explain.gradients import integrate
from memesift.pipeline.attribution.instance import Instance

_HEAT = 28  # cells on each side
_TEXTS = "texts"  # the key of a fine-tuned head's own word vectors

Forward = Callable[[Mapping[str, Tensor]], Tensor]


def by_gradients(instance: Instance, *, zero: bool, max_steps: int) -> tuple[Attributions, list[str]]:
    """Words start from [PAD], or with `zero` from vectors of zeros. Also returns notes."""
    head, traces, own_words = _head(instance, zero)
    held = {}
    for name, array in instance.inputs.items():
        if array.ndim > 1 and (trace := _encoder(instance, name, zero)):
            traces[name] = trace
        elif array.ndim > 1 or _TEXTS not in traces:
            held[name] = torch.tensor(array, dtype=torch.float32) if array.ndim > 1 else None
    if not traces:
        raise InputError(f"None of {', '.join(held)} has a gradient. Use --method shap.")
    slope, biases = instance.log_odds.calibration
    flagged = torch.tensor(instance.log_odds.flagged)

    def logit(*batches: Tensor) -> Tensor:
        values = {name: trace.forward(batch) for (name, trace), batch in zip(traces.items(), batches, strict=True)}
        values |= {n: x.expand(len(batches[0]), *x.shape[1:]) for n, x in held.items() if x is not None}
        logits = slope * head(values) + torch.tensor(biases, dtype=torch.float32)
        return logits[:, flagged].logsumexp(dim=1) - logits[:, ~flagged].logsumexp(dim=1)

    found = integrate(logit, [t.baseline for t in traces.values()], [t.input for t in traces.values()], max_steps)
    detail = _gathered(instance, traces, dict(zip(traces, found.attributions, strict=True)), own_words)
    notes = [f"`{name}` has no gradient, so it is held as it is, and its effect lies in the baseline" for name in held]
    if not found.converged:
        notes.append(f"Integrated Gradients has not converged in {found.steps} steps. Allow more with --steps")
    convergence = Convergence(found.delta, found.steps, found.converged)
    baseline = float(instance.log_odds(instance.inputs)[0]) - found.change
    return replace(detail, baseline=baseline, convergence=convergence), notes


def _encoder(instance: Instance, name: str, zero: bool) -> Trace | None:
    identity = instance.model.features[name]
    if identity.reads == "post" or not is_differentiable(identity):
        return None
    if identity.reads == "text":
        return trace_of(instance.runner.encoder(identity), instance.view.text or "", zero=zero)
    image = inpaint(instance.image, instance.ocr.details or {}) if identity.parents else instance.image
    return trace_of(instance.runner.encoder(identity), image, zero=zero)


def _head(instance: Instance, zero: bool) -> tuple[Forward, dict[str, Trace], Sequence[bool]]:
    """Features to logits. A fine-tuned head has word vectors of its own: their trace, and which are the meme's."""
    head = instance.log_odds.classifier.head
    if head.differentiable:
        return head.in_torch(), {}, []
    network = getattr(head, "network", None)
    if network is None:
        raise InputError(f"`{head.title}` has no gradient. Use --method shap.")
    origins = network.origins(instance.inputs)
    baseline, words = network.word_vectors(instance.inputs, zero=zero)
    trace = Trace(lambda batch: batch, baseline, words, spans=[span for _, span in origins])
    own = [name == "words" for name, _ in origins]
    return lambda values: network.from_word_vectors(values[_TEXTS], values), {_TEXTS: trace}, own


def _gathered(
    instance: Instance, traces: Mapping[str, Trace], attributions: Mapping[str, Tensor], own_words: Sequence[bool]
) -> Attributions:
    parts = instance.parts
    heat = np.zeros((_HEAT, _HEAT))
    by_area = np.zeros(len(parts.areas))
    by_word = np.zeros(len(parts.spans))
    rest = dict[str, float]()
    starts = [start for start, _ in parts.spans]
    for name, trace in traces.items():
        if trace.places is not None:
            values = attributions[name][0].sum(dim=0).numpy()
            across, down = trace.places.numpy() * 0.9999
            height, width = parts.area_of_pixel.shape
            np.add.at(by_area, parts.area_of_pixel[(down * height).astype(int), (across * width).astype(int)], values)
            np.add.at(heat, ((down * _HEAT).astype(int), (across * _HEAT).astype(int)), values)
            continue
        for place, ((start, end), value) in enumerate(zip(trace.spans, attributions[name][0].sum(1), strict=False)):
            if start < end and name == _TEXTS and not own_words[place]:
                rest["caption"] = rest.get("caption", 0) + float(value)
            elif start < end and starts:  # by its last character: some tokens begin with a space
                by_word[max(0, bisect(starts, end - 1) - 1)] += float(value)
            elif value:
                rest["marks"] = rest.get("marks", 0) + float(value)
    detail = Attributions.of(parts, by_area, by_word)
    if not any(trace.places is not None for trace in traces.values()):
        return replace(detail, regions=[], shares=detail.shares | rest)
    return replace(detail, shares=detail.shares | rest, heat=heat.round(6).tolist())
