"""Explain why a model gave one meme its score: by modalities, words, regions and similar memes."""

import html
import time
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import Image
from scipy.special import expit

from memesift._core.errors import InputError
from memesift._core.records import Array, View
from memesift._core.regions import Region
from memesift._core.spelling import argument
from memesift._core.tables import Tabular
from memesift.embedder.protocols import is_given
from memesift.embedder.registry import traits_of
from memesift.embedder.runner import Runner
from memesift.explain import pages, shap_objects
from memesift.explain.attributions import Attributions, reason
from memesift.explain.masking import masked_values
from memesift.explain.segmentation import word_spans
from memesift.heads.evaluation.thresholds import Thresholds
from memesift.heads.head import Inputs
from memesift.heads.model import Model
from memesift.pipeline.attribution.cards import card_of
from memesift.pipeline.attribution.instance import Instance, Perturbations
from memesift.pipeline.attribution.modalities import background_of, modalities
from memesift.pipeline.attribution.policy_lines import NearLine, nearest_lines
from memesift.pipeline.neighbours import Neighbour, labelled_near
from memesift.sources import frames, image_decoding
from memesift.store import Store

_NEIGHBOURS = 4


@dataclass(frozen=True)
class PrefixScore:
    """It is the score of a text up to and including this word."""

    word: str
    score: float


class Split(NamedTuple):
    """It shows how a meme's score comes about: the `parts` take the logit from `start` to the meme's own."""

    compared_with: str
    start: float
    parts: dict[str, float]

    @property
    def start_score(self) -> float:
        """The score of what the meme is compared with."""
        return float(expit(self.start))


@dataclass(frozen=True, kw_only=True)
class Explanation(Attributions, Tabular):
    """It says why a model gave one meme its score. A notebook shows it as its page.

    Values are in logits, and a positive one raises the score.
    """

    id: str
    dataset: str | None
    image: str | None
    image_hash: str
    text: str | None
    head: str
    fingerprint: str  # the model's
    decision: Literal["allow", "review", "block"]
    decided_by: Literal["score", "bank", "unread", "judge", "post"] = "score"
    score: float
    calibrated: bool
    thresholds: Thresholds
    reason: str  # one sentence that can be sent to the poster
    logit: float
    base: float  # the background's mean logit
    modalities: dict[str, float]  # they add up to `logit` minus `base`
    interaction: float  # how much of that needs image and text together
    method: str  # of the words and regions
    word_by_word: list[PrefixScore] | None  # for `bilstm`: the score after each word
    neighbours: list[Neighbour]  # the nearest labelled memes
    notes: list[str]
    label: str | None = None  # for a model of several labels: the highest, which is the one explained
    frame: int | None = None  # of an animation: the one that decided, which is the one explained
    view: str | None = None  # likewise, unless it is the whole image. Regions are in its own pixels
    lines: list[NearLine] = field(default_factory=list)  # the nearest of its model's policy
    is_against_blank: bool = False  # whether the background is a blank image without text, for lack of training memes

    @property
    def seen_in(self) -> str:
        """The frame and the view in words. Empty for the whole of a still image."""
        places = []
        if self.frame:
            places.append(f"frame {self.frame}")
        if self.view:
            places.append(self.view)
        return ", ".join(places)

    @property
    def split(self) -> Split:
        """The one split that a reader is shown: that of the words and regions if there are any, which add up to it."""
        if self.baseline is not None:
            emptied = "this meme with every word and region taken away"
            return Split(compared_with=emptied, start=self.baseline, parts=self.shares)
        background = "a blank meme" if self.is_against_blank else "a typical meme"
        return Split(compared_with=background, start=self.base, parts=self.modalities)

    def _rows(self) -> list[dict[str, object]]:
        parts = [("modality", name, value) for name, value in self.modalities.items()]
        parts += [("word", word.word, word.value) for word in self.words]
        parts += [("region", region.name, region.value) for region in self.regions]
        return [{"kind": kind, "name": name, "value": value} for kind, name, value in parts]

    def to_shap(self, of: Literal["parts", "modalities"] | None = None) -> Any:
        """Return a `shap.Explanation`, for `shap.plots.waterfall` and `bar`.

        By default it is of the `parts`, which are the words and regions, and which `shap.plots.text` takes too. An
        explanation by the method `cached` has only the `modalities`.
        """
        if of == "modalities" or (of is None and self.baseline is None):
            return shap_objects.of_modalities(self.modalities, self.base)
        if of not in (None, "parts") or self.baseline is None:
            raise InputError(f"of: expected 'modalities', or 'parts' after the method 'shap' or 'ig', and got {of!r}")
        return shap_objects.of_words_and_regions(self, self.baseline)

    def html(self) -> str:
        """Return one self-contained page. It shows other people's memes: send the poster only `reason`."""
        cards = [card_of(other, other.remark) for other in self.neighbours]
        image = image_decoding.decode_if_unchanged(self.image or "", self.image_hash)
        if image and self.frame:
            content = image_decoding.read(self.image or "")
            image = image_decoding.decode(frames.frames_at(content, [self.frame])[self.frame])
        if image:
            image = Region.named(self.view or "").of(image)
        return pages.explanation_page(self, image, cards)

    def _repr_html_(self) -> str:
        frame = 'sandbox title="Explanation" style="width: 100%; height: 60rem; border: 0"'
        return f'<iframe {frame} srcdoc="{html.escape(self.html())}"></iframe>'


class Explainer:
    """It explains one model's scores, and keeps the encoders and the background from meme to meme.

    `trained` is the model as it was trained, if `model` is its variant with faster encoders.
    """

    def __init__(self, model: Model, store: Store | None, runner: Runner, trained: Model | None = None) -> None:
        self.trained = trained or model
        self.made = time.time()
        self.model = model
        self.store = store
        self.runner = runner
        self._blank: dict[str, Array] = {}

    @cached_property
    def _background(self) -> Inputs | None:
        """The inputs of some training memes to compare with, or None if no store holds them."""
        return background_of(self.trained, self.store, self.runner) if self.store else None

    def instance(self, view: View) -> Instance:
        """Encode a view for this model, so that it can be explained or perturbed."""
        return Instance(view, self.model, self.store, self.runner)

    def __call__(
        self, view: View, method: str, *, zero: bool = False, steps: int = 256, neighbours: int = _NEIGHBOURS
    ) -> Explanation:
        """Explain the view's score by its modalities, and with the method `shap` or `ig` by its words and regions.

        `zero` and `steps` are the baseline and the most steps of `ig`. `neighbours` is how many labelled memes to show.
        """
        instance = self.instance(view)
        detail = Attributions()
        notes: list[str] = []
        if method == "ig":
            from memesift.pipeline.attribution.integrated_gradients import by_gradients

            detail, notes = by_gradients(instance, zero=zero, max_steps=steps)
        elif method == "shap":
            detail = _by_masking(instance)
        background = self._background
        if background is None:
            background = self._blank_meme(instance)
            cause = f"no {argument('store')} holds the training memes, so " if self.model.trained_on else ""
            notes.append(f"{cause}modalities are against a blank image without text")
        label = instance.log_odds.label
        if label:
            notes.append(f"this explains {label}, the highest of the model's labels")
        shapley = modalities(instance.log_odds, instance.inputs, background)
        meme = view.meme
        logit = shapley.base + sum(shapley.values.values())
        score = float(expit(logit))
        decision = self.model.thresholds.decide(score)
        return Explanation(
            **vars(detail),
            id=meme.id,
            image=str(meme.image.absolute()) if meme.image.name else None,
            dataset=meme.dataset or None,
            fingerprint=self.model.fingerprint,
            image_hash=meme.image_hash or "",
            text=view.text,
            head=self.model.head.title,
            decision=decision,
            score=score,
            calibrated=instance.log_odds.classifier.calibration is not None,
            thresholds=self.model.thresholds,
            reason=reason(decision, shapley.values, detail),
            logit=logit,
            base=shapley.base,
            modalities=shapley.values,
            interaction=shapley.interaction,
            method=method,
            word_by_word=_word_by_word(instance) if self.model.head.sequential else None,
            neighbours=labelled_near(self.store, meme, neighbours, self.runner) if self.store else [],
            notes=notes,
            label=instance.log_odds.label,
            lines=nearest_lines(instance),
            is_against_blank=self._background is None,
        )

    def _blank_meme(self, instance: Instance) -> Inputs:
        """Return the inputs of a grey image without text. Only what is encoded from that is kept for the next meme."""
        blank = Perturbations(
            instance, image=lambda _: Image.new("RGB", (224, 224), "grey"), text=lambda _: "", original=(True, True)
        )
        inputs = {}
        for name, identity in self.model.features.items():
            if is_given(identity, instance.view) or not traits_of(identity).perturbed:
                is_text = identity.kind == "text"
                inputs[name] = np.array([""], dtype=object) if is_text else np.zeros_like(instance.inputs[name])
                continue
            if name not in self._blank:
                self._blank[name] = blank.input(name, [(False, False)])
            inputs[name] = self._blank[name]
        return inputs


def _by_masking(instance: Instance) -> Attributions:
    """Attribute the logit to the meme's words and regions, by Shapley values of masking them."""
    parts = instance.parts
    areas = len(parts.areas)
    words = len(parts.spans)
    unmasked = ((True,) * areas, (True,) * words)
    perturbations = Perturbations(instance, image=parts.image_with, text=parts.text_with, original=unmasked)
    joint = any(feature.reads == "both" or feature.kind == "tokens" for feature in instance.model.features.values())
    by_area, by_word, baseline = masked_values(perturbations.logits, areas, words, joint=joint)
    return replace(Attributions.of(parts, by_area, by_word), baseline=baseline)


def _word_by_word(instance: Instance) -> list[PrefixScore]:
    """Return the score after each word of the text, for a head that reads the whole caption and then the text."""
    text = instance.view.text or ""
    spans = word_spans(text) if "words" in instance.inputs else []
    inputs = {name: array.repeat(len(spans)) for name, array in instance.inputs.items()}
    inputs["words"] = np.array([text[:end] for _, end in spans], dtype=object)
    scores = expit(instance.log_odds(inputs)).tolist() if spans else []
    return [PrefixScore(word=text[start:end], score=score) for (start, end), score in zip(spans, scores, strict=True)]
