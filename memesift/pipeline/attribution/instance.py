"""Compute the features and log-odds of the view to explain, and those of its perturbations."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image
from scipy.special import logsumexp

from memesift._core.errors import InputError, ItemError, MemesiftError
from memesift._core.records import Array, Identity, Value, View
from memesift._core.spelling import argument
from memesift.embedder.inpaint import text_boxes
from memesift.embedder.protocols import given_values, is_given, stored_form
from memesift.embedder.registry import encoder_of, traits_of
from memesift.embedder.runner import Runner, needs_image
from memesift.explain.segmentation import Parts, segment, word_spans
from memesift.heads.classifier import Classifier
from memesift.heads.head import Inputs
from memesift.heads.model import Model
from memesift.pipeline.engine.cache import as_input
from memesift.pipeline.engine.image_tasks import reread
from memesift.pipeline.views.whole import ocr_of, values_of_view
from memesift.sources import frames, image_decoding
from memesift.store import Store

Perturbation = tuple[Any, Any]  # keys of an image and of a text


@dataclass(frozen=True)
class LogOdds:
    """The log-odds of a model's score, in which explanations add up."""

    model: Model
    classifier: Classifier  # with several labels, that of the highest
    flagged: Array  # (k,) booleans: the classes that the score is the probability of

    @classmethod
    def of(cls, model: Model, inputs: Inputs) -> "LogOdds":
        """Choose what to explain for these inputs: the highest label, and its flagged classes or else its likeliest."""

        def mean_scores(classifier: Classifier) -> Array:
            return np.asarray(classifier.predictions(inputs).class_scores.mean(axis=0))

        top = model.classifiers[0]
        if len(model.classifiers) > 1:
            top = max(model.classifiers, key=lambda classifier: mean_scores(classifier)[1])
        classes = np.arange(len(top.target.classes))
        flagged = top.target.flagged(classes) if top.target.allowed else classes == mean_scores(top).argmax()
        return cls(model=model, classifier=top, flagged=flagged)

    @property
    def label(self) -> str | None:
        """The name of the label that is explained, or None if the model has only one."""
        return self.classifier.target.name if len(self.model.classifiers) > 1 else None

    @property
    def calibration(self) -> tuple[float, Array]:
        """The calibration's slope and biases."""
        fitted = self.classifier.calibration
        return (fitted.slope, np.array(fitted.biases)) if fitted else (1.0, np.zeros(len(self.flagged)))

    def __call__(self, inputs: Inputs) -> Array:
        """Return the calibrated log-odds (n,) of the flagged classes against the others."""
        slope, biases = self.calibration
        logits = slope * self.classifier.head.logits(inputs) + biases
        log_odds: Array = logsumexp(logits[:, self.flagged], axis=1) - logsumexp(logits[:, ~self.flagged], axis=1)
        if not np.isfinite(log_odds).all():
            raise MemesiftError("The model gave no finite score.")
        return log_odds


class Instance:
    """It is one view to explain, with its features under one model."""

    def __init__(self, view: View, model: Model, store: Store | None, runner: Runner) -> None:
        self.view = view
        self.model = model
        self.runner = runner
        self._store = store
        values = values_of_view(view, list(model.features.values()), store, runner)
        self.values = dict(zip(model.features, values, strict=True))
        self.inputs = {name: as_input(model.features[name], [value]) for name, value in self.values.items()}
        self._values_by_key = {model.features[name].key: value for name, value in self.values.items()}
        self.log_odds = LogOdds.of(model, self.inputs)

    @cached_property
    def image(self) -> Image.Image:
        """The view's pixels, read from the meme's file."""
        view = self.view
        try:
            content = reread(view.meme)
            if view.frame:
                content = frames.frames_at(content, [view.frame])[view.frame]
            return view.region.of(image_decoding.decode(content))
        except ItemError as error:
            raise InputError(f"{view.meme.problem(error)} ({argument('method', 'cached')} needs no image)") from error

    @cached_property
    def ocr(self) -> Value:
        """The text that OCR reads in the view, with its boxes."""
        return self.value(ocr_of(self._store, self.runner))

    def value(self, identity: Identity) -> Value:
        """Return any feature's value for the unchanged view, which is computed only once."""
        if identity.key not in self._values_by_key:
            (self._values_by_key[identity.key],) = values_of_view(self.view, [identity], self._store, self.runner)
        return self._values_by_key[identity.key]

    @cached_property
    def parts(self) -> Parts:
        """The regions and words that get attributions. Only the sides that the model reads are cut up."""
        features = [feature for feature in self.model.features.values() if feature.reads != "post"]
        features = [feature for feature in features if traits_of(feature).perturbed]
        reads = {feature.reads for feature in features if not is_given(feature, self.view)}
        areas = segment(self.image, text_boxes(self.ocr.details or {})) if reads - {"text"} else []
        text = self.view.text or ""
        reads_text = any(feature.reads != "image" for feature in features)
        return Parts(self.image, areas, text, word_spans(text) if reads_text else [])


class Perturbations:
    """It scores changed copies of a view, and encodes each image and text once, however many pairs they are in.

    A perturbation is a pair of keys, from which the functions `image` and `text` make the changed image and text.
    `original` is the pair of keys that stands for the meme itself. Its OCR and any given caption never change.
    """

    def __init__(
        self,
        instance: Instance,
        image: Callable[[Any], Image.Image],
        text: Callable[[Any], str],
        original: Perturbation,
    ) -> None:
        self._instance = instance
        self._image = image
        self._text = text
        self._known: dict[Hashable, Value] = {
            _cache_key(_cached_as(identity), original): instance.values[name]
            for name, identity in instance.model.features.items()
        }

    def inputs(self, perturbations: Sequence[Perturbation]) -> Mapping[str, Array]:
        """Return the head's inputs, with a row for each perturbation."""
        return {name: self.input(name, perturbations) for name in self._instance.model.features}

    def input(self, name: str, perturbations: Sequence[Perturbation]) -> Array:
        """Return the named feature's array, with a row for each perturbation."""
        identity = self._instance.model.features[name]
        return as_input(identity, self._values(_cached_as(identity), perturbations))

    def logits(self, perturbations: Sequence[Perturbation]) -> Array:
        """Return the model's log-odds (n,) for these perturbations."""
        size = 64 if self._instance.model.head.fine_tuned else 1024  # tokens are large
        batches = []
        for start in range(0, len(perturbations), size):
            inputs = self.inputs(perturbations[start : start + size])
            batches.append(self._instance.log_odds(inputs))
        return np.concatenate(batches)

    def _values(self, identity: Identity, perturbations: Sequence[Perturbation]) -> list[Value]:
        """Return one feature's value for each perturbation, and encode only those that are not known yet."""
        instance = self._instance
        encoder = encoder_of(identity)
        if not encoder.traits.perturbed or identity.reads == "post":
            return [instance.value(identity)] * len(perturbations)
        if is_given(identity, instance.view):
            views = [instance.view._replace(text=self._text(text)) for _, text in perturbations]
            return [value for value in given_values(identity, views) if value]
        keys = [_cache_key(identity, perturbation) for perturbation in perturbations]
        new = {key: pair for key, pair in zip(keys, perturbations, strict=True) if key not in self._known}
        parent_values = [self._values(parent, list(new.values())) for parent in identity.parents]
        prepared = []
        for (image_key, text_key), *parents in zip(new.values(), *parent_values, strict=True):
            image = self._image(image_key) if needs_image(encoder) else None
            prepared.append(instance.runner.prepare(identity, image, self._text(text_key), parents))
        for key, value in zip(new, instance.runner.encode(identity, prepared), strict=True):
            if isinstance(value, ItemError):
                raise MemesiftError(str(instance.view.meme.problem(value)))
            self._known[key] = value
        return [self._known[key] for key in keys]


def _cached_as(identity: Identity) -> Identity:
    """Return the identity under which a feature's perturbed values are kept.

    A post is never masked, so its features stay apart from those of the text.
    """
    return identity if identity.reads == "post" else stored_form(identity)


def _cache_key(identity: Identity, perturbation: Perturbation) -> Hashable:
    """Return a key that is the same for all perturbations that agree in the sides which this feature reads."""
    image_key, text_key = perturbation
    if identity.reads == "text":
        return identity.key, text_key
    if identity.reads == "image":
        return identity.key, image_key
    return identity.key, image_key, text_key
