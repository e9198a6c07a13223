"""Join a model's encoders to its head, and attribute its logit to pixels and tokens by Integrated Gradients."""

from bisect import bisect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from memesift._core.errors import InputError
from memesift._core.spelling import argument
from memesift._core.wording import counted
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
    """Attribute the logit to the meme's words and regions by Integrated Gradients. Also return notes.

    Words start from [PAD], or with `zero` from vectors of zeros.
    """
    head, traces, is_meme_word = _trace_head(instance, zero)
    held: dict[str, Tensor | None] = {}  # the features without a gradient. Those that are texts have no tensor
    for name, array in instance.inputs.items():
        is_text = array.ndim == 1
        if is_text:
            if _TEXTS not in traces:
                held[name] = None
            continue
        trace = _trace_encoder(instance, name, zero)
        if trace:
            traces[name] = trace
        else:
            held[name] = torch.tensor(array, dtype=torch.float32)
    if not traces:
        raise InputError(f"None of {', '.join(held)} has a gradient. Use {argument('method', 'shap')}.")
    slope, biases = instance.log_odds.calibration
    flagged = torch.tensor(instance.log_odds.flagged)

    def logit(*batches: Tensor) -> Tensor:
        values = {name: trace.forward(batch) for (name, trace), batch in zip(traces.items(), batches, strict=True)}
        for name, tensor in held.items():
            if tensor is not None:
                values[name] = tensor.expand(len(batches[0]), *tensor.shape[1:])
        logits = slope * head(values) + torch.tensor(biases, dtype=torch.float32)
        return logits[:, flagged].logsumexp(dim=1) - logits[:, ~flagged].logsumexp(dim=1)

    baselines = [trace.baseline for trace in traces.values()]
    inputs = [trace.input for trace in traces.values()]
    integral = integrate(logit, baselines, inputs, max_steps)
    by_feature = dict(zip(traces, integral.attributions, strict=True))
    detail = _sum_by_part(instance, traces, by_feature, is_meme_word)
    notes = [f"`{name}` has no gradient, so it is held as it is, and its effect lies in the baseline" for name in held]
    if not integral.converged:
        steps = counted(integral.steps, "step")
        notes.append(f"Integrated Gradients has not converged in {steps}. Allow more with {argument('steps')}")
    convergence = Convergence(delta=integral.delta, steps=integral.steps, converged=integral.converged)
    baseline = float(instance.log_odds(instance.inputs)[0]) - integral.change
    return replace(detail, baseline=baseline, convergence=convergence), notes


def _trace_encoder(instance: Instance, name: str, zero: bool) -> Trace | None:
    """Return the differentiable path from the meme's pixels or tokens to this feature, or None if it has none."""
    identity = instance.model.features[name]
    if identity.reads == "post" or not is_differentiable(identity):
        return None
    if identity.reads == "text":
        return trace_of(instance.runner.encoder(identity), instance.view.text or "", zero=zero)
    image = inpaint(instance.image, instance.ocr.details or {}) if identity.parents else instance.image
    return trace_of(instance.runner.encoder(identity), image, zero=zero)


def _trace_head(instance: Instance, zero: bool) -> tuple[Forward, dict[str, Trace], Sequence[bool]]:
    """Return the head as a torch function from features to logits.

    A fine-tuned head has word vectors of its own. For such a head it also returns their trace, and for each token
    whether it is of the meme's text and not of its caption. For other heads, both are empty.
    """
    head = instance.log_odds.classifier.head
    if head.differentiable:
        return head.in_torch(), {}, []
    network = getattr(head, "network", None)
    if network is None:
        raise InputError(f"`{head.title}` has no gradient. Use {argument('method', 'shap')}.")
    origins = network.origins(instance.inputs)
    baseline, words = network.word_vectors(instance.inputs, zero=zero)
    trace = Trace(lambda batch: batch, baseline, words, spans=[span for _, span in origins])
    is_meme_word = [name == "words" for name, _ in origins]
    return lambda values: network.from_word_vectors(values[_TEXTS], values), {_TEXTS: trace}, is_meme_word


def _sum_by_part(
    instance: Instance, traces: Mapping[str, Trace], attributions: Mapping[str, Tensor], is_meme_word: Sequence[bool]
) -> Attributions:
    """Sum the attributions of pixels into regions and a heat map, and those of tokens into words.

    What falls on a caption or on special tokens goes into the shares `caption` and `marks`.
    """
    parts = instance.parts
    heat = np.zeros((_HEAT, _HEAT))
    by_area = np.zeros(len(parts.areas))
    by_word = np.zeros(len(parts.spans))
    rest: dict[str, float] = {}
    starts = [start for start, _ in parts.spans]
    for name, trace in traces.items():
        if trace.places is not None:
            values = attributions[name][0].sum(dim=0).numpy()
            across, down = trace.places.numpy() * 0.9999
            height, width = parts.area_of_pixel.shape
            areas = parts.area_of_pixel[(down * height).astype(int), (across * width).astype(int)]
            np.add.at(by_area, areas, values)
            np.add.at(heat, ((down * _HEAT).astype(int), (across * _HEAT).astype(int)), values)
            continue
        by_token = attributions[name][0].sum(1)
        for place, ((start, end), value) in enumerate(zip(trace.spans, by_token, strict=False)):
            if start < end and name == _TEXTS and not is_meme_word[place]:
                rest["caption"] = rest.get("caption", 0) + float(value)
            elif start < end and starts:  # by its last character: some tokens begin with a space
                by_word[max(0, bisect(starts, end - 1) - 1)] += float(value)
            elif value:
                rest["marks"] = rest.get("marks", 0) + float(value)
    detail = Attributions.of(parts, by_area, by_word)
    if not any(trace.places is not None for trace in traces.values()):
        return replace(detail, regions=[], shares=detail.shares | rest)
    return replace(detail, shares=detail.shares | rest, heat=heat.round(6).tolist())
