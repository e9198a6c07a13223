"""Why a model gave one meme its score: in modalities, words, regions and similar memes."""

import html
import time
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from PIL import Image
from scipy.special import expit

from memesift.embedder.runner import Runner
from memesift.explain import pages
from memesift.explain.attributions import Attributions, reason
from memesift.explain.segmentation import word_spans
from memesift.heads.evaluation.thresholds import Thresholds
from memesift.heads.fine_tuned.bilstm import BiLstm
from memesift.heads.head import Inputs
from memesift.heads.model import Model
from memesift.pipeline.attribution.instance import Instance, Perturbations
from memesift.pipeline.attribution.modalities import background_of, modalities
from memesift.pipeline.scoring.neighbours import Neighbour, labelled_near
from memesift.records import Meme, NamesAnImage
from memesift.sources import image_decoding
from memesift.store import Store

_NEIGHBOURS = 4


@dataclass(frozen=True)
class PrefixScore:
    word: str
    score: float


@dataclass(frozen=True, kw_only=True)
class Explanation(Attributions, NamesAnImage):
    """Values are in logits, and a positive one raises the score. A notebook shows it as its page."""

    id: str
    dataset: str | None
    picture: str | None
    picture_hash: str
    text: str | None
    head: str
    fingerprint: str  # the model's
    decision: Literal["allow", "review", "block"]
    decided_by: Literal["score", "bank", "unread"] = "score"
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

    def html(self) -> str:
        """One self-contained page. It shows other people's memes: send the poster only `reason`."""
        cards = [
            pages.Card(
                f"{other.id} in {other.dataset}",
                f"labelled {'positive' if other.label else 'negative'}, similarity {other.similarity:.2f}",
                other.text,
                pages.thumbnail(image_decoding.if_unchanged(other.image, other.image_hash)),
            )
            for other in self.neighbours
        ]
        return pages.explanation_page(self, image_decoding.if_unchanged(self.image or "", self.image_hash), cards)

    def _repr_html_(self) -> str:
        frame = 'sandbox title="Explanation" style="width: 100%; height: 60rem; border: 0"'
        return f'<iframe {frame} srcdoc="{html.escape(self.html())}"></iframe>'


class Explainer:
    """Keeps the encoders and the background between memes. `trained` is the model before any `--fast`."""

    def __init__(self, model: Model, store: Store | None, runner: Runner, trained: Model | None = None) -> None:
        self.trained, self.made = trained or model, time.time()
        self.model, self.store, self.runner = model, store, runner
        self._blank: Inputs | None = None

    @cached_property
    def _background(self) -> Inputs | None:
        return background_of(self.trained, self.store) if self.store else None

    def instance(self, meme: Meme) -> Instance:
        return Instance(meme, self.model, self.store, self.runner)

    def __call__(
        self, meme: Meme, method: str, *, zero: bool = False, steps: int = 256, neighbours: int = _NEIGHBOURS
    ) -> Explanation:
        instance, detail, notes = self.instance(meme), Attributions(), list[str]()
        if method == "ig":
            from memesift.pipeline.attribution.integrated_gradients import by_gradients

            detail, notes = by_gradients(instance, zero=zero, max_steps=steps)
        elif method == "shap":
            detail = _by_masking(instance)
        if (background := self._background) is None:
            blank = Perturbations(instance, lambda _: Image.new("RGB", (224, 224), "grey"), lambda _: "", (True, True))
            background = self._blank = self._blank or blank.inputs([(False, False)])
            notes.append("no --store holds the training memes, so modalities are against a blank image without text")
        shapley, meme = modalities(instance.log_odds, instance.inputs, background), instance.meme
        logit = shapley.base + sum(shapley.values.values())
        score = float(expit(logit))
        decision = self.model.thresholds.decide(score)
        return Explanation(
            **vars(detail),
            id=meme.id,
            picture=str(meme.image.absolute()) if meme.image.name else None,
            dataset=meme.dataset or None,
            fingerprint=self.model.fingerprint,
            picture_hash=meme.image_hash or "",
            text=meme.text,
            head=self.model.head_name,
            decision=decision,
            score=score,
            calibrated=self.model.calibration is not None,
            thresholds=self.model.thresholds,
            reason=reason(decision, shapley.values, detail),
            logit=logit,
            base=shapley.base,
            modalities=shapley.values,
            interaction=shapley.interaction,
            method=method,
            word_by_word=_word_by_word(instance) if isinstance(self.model.head, BiLstm) else None,
            neighbours=labelled_near(self.store, meme, neighbours, self.runner) if self.store else [],
            notes=notes,
        )


def _by_masking(instance: Instance) -> Attributions:
    from memesift.explain.masking import masked_values  # shap takes seconds to import

    parts = instance.parts
    areas, words = len(parts.areas), len(parts.spans)
    perturbations = Perturbations(instance, parts.image_with, parts.text_with, ((True,) * areas, (True,) * words))
    joint = any(one.reads == "both" or one.kind == "tokens" for one in instance.model.features.values())
    by_area, by_word, baseline = masked_values(perturbations.logits, areas, words, joint=joint)
    return replace(Attributions.of(parts, by_area, by_word), baseline=baseline)


def _word_by_word(instance: Instance) -> list[PrefixScore]:
    """The score of each beginning of the text, after the whole caption."""
    text = instance.meme.text or ""
    spans = word_spans(text) if "words" in instance.inputs else []
    inputs = {name: array.repeat(len(spans)) for name, array in instance.inputs.items()}
    inputs["words"] = np.array([text[:end] for _, end in spans], dtype=object)
    scores = expit(instance.log_odds(inputs)).tolist() if spans else []
    return [PrefixScore(text[start:end], score) for (start, end), score in zip(spans, scores, strict=True)]
