"""Two models side by side: on labelled memes that neither has seen, and on all that a store holds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from memesift._core.errors import InputError
from memesift._core.records import Array, Meme
from memesift.embedder.runner import Runner
from memesift.heads.classifier import any_flagged
from memesift.heads.evaluation import cross_validation
from memesift.heads.evaluation.metrics import Interval, bootstrap, interval
from memesift.heads.model import Model
from memesift.pipeline.decide import decide
from memesift.pipeline.engine.stored import require_features, with_features
from memesift.pipeline.training import examples, grouping
from memesift.pipeline.training.copies import counted_once
from memesift.pipeline.views.stored_views import StoredViews
from memesift.store import Store

MAX_LISTED = 1000


@dataclass(frozen=True)
class Side:
    fingerprint: str
    head: str
    labels: int  # that it was trained on
    auroc: float | None  # None without compared memes of both classes
    auroc_interval: Interval | None
    flagged: int  # of the stored memes, without banks or a judge


@dataclass(frozen=True)
class Change:
    dataset: str
    id: str
    old: str  # the decisions
    new: str
    old_score: float
    new_score: float
    text: str | None = None


@dataclass(frozen=True)
class Versus:
    new: Side
    old: Side
    compared: int  # labelled memes that each model scored out of fold, or was not trained on, near-duplicates included
    auroc_gain: float | None
    auroc_gain_interval: Interval | None  # 95%, paired
    stored: int  # memes that have both models' features
    changed: int  # of those, the ones whose decision differs
    changes: list[Change]  # up to 1,000, those whose scores differ most
    notes: list[str] = field(default_factory=list)


def versus(
    store: Store, new: Model, old: Model, members: Sequence[Meme], datasets: Sequence[str], runner: Runner
) -> Versus:
    """The AUROCs are of the labelled ones among `members`."""
    if new.targets != old.targets:
        names = (", ".join(target.name for target in model.targets) for model in (new, old))
        raise InputError("These models can't be compared, since one predicts {} and the other {}.".format(*names))
    views = StoredViews(store, runner, is_rough=True)
    labelled, _ = counted_once(store, examples.labelled(members, new.targets)[0], new.targets)
    memes = _with_both(store, new, old, labelled)
    seen = [image for model in (new, old) for *_, image in _learned_from(model)]
    groups = grouping.group_images(store, [meme.image_hash or "" for meme in memes] + seen).groups
    own, *theirs = np.split(groups, np.cumsum([len(memes), len(_learned_from(new))]))
    scores = np.array(
        [_unseen_scores(views, m, memes, np.isin(own, g)) for m, g in zip((new, old), theirs, strict=True)]
    )
    fair = np.isfinite(scores).all(axis=0)
    y = any_flagged(new.targets, [examples.encode_labels(memes, target) for target in new.targets])[fair].astype(int)
    draws = [_auroc(one[fair], y, own[fair]) for one in scores] if len(set(y)) > 1 else []
    stored, flagged, changed, changes = _on_all(store, views, new, old, datasets)
    if not stored:
        require_features(store, {**old.features, **new.features}, list(islice(store.memes, MAX_LISTED)))
    sides = [
        Side(model.fingerprint, model.head.title, model.training.labels, *_estimate(draws[n : n + 1]), flagged[n])
        for n, model in enumerate((new, old))
    ]
    notes = [
        f"left out {len(labelled) - len(y):,} labelled memes that a model lacks the features of, "
        "or has seen and holds no out-of-fold score of"
    ] * (len(y) < len(labelled))
    if labelled and not draws:
        notes.append("no AUROC, since the compared memes are not of both classes")
    notes += views.notes
    gain = _estimate([draws[0] - draws[1]] if draws else [])
    return Versus(sides[0], sides[1], len(y), *gain, stored, changed, changes, notes)


def _learned_from(model: Model) -> list[tuple[str, str, str]]:
    """A policy may be calibrated on labels, which changes no rank."""
    return model.trained_on if model.head.supervised and model.training.classes else []


def _with_both(store: Store, new: Model, old: Model, memes: list[Meme]) -> list[Meme]:
    return with_features(store, old.features, with_features(store, new.features, memes))


def _decided(views: StoredViews, model: Model, memes: Sequence[Meme]) -> dict[tuple[str, str], tuple[str, float]]:
    """Return each meme's decision and score, by its dataset and id."""
    decided: dict[tuple[str, str], tuple[str, float]] = {}
    for meme, evidence in views.evidence(model, memes):
        decision = decide(evidence, model.thresholds).decision
        decided[meme.dataset, meme.id] = decision, max(view.score for view in evidence)
    return decided


def _unseen_scores(views: StoredViews, model: Model, memes: Sequence[Meme], is_seen: Array) -> Array:
    """NaN where the model has seen the image, and has no score of it out of fold."""
    held_out = dict(zip(model.trained_on, model.held_out or (), strict=False))
    out_of_fold = np.array([held_out.get((m.dataset, m.id, m.image_hash or "")) for m in memes], dtype=float)
    decided = _decided(views, model, memes)
    scores = [decided[meme.dataset, meme.id][1] if (meme.dataset, meme.id) in decided else np.nan for meme in memes]
    return np.where(is_seen, out_of_fold, scores)


def _auroc(scores: Array, y: Array, groups: Array) -> Array:
    run = cross_validation.predictions(np.column_stack([np.zeros(len(scores)), scores]), None)
    return bootstrap([run], y, groups)["auroc"]


def _estimate(draws: Sequence[Array]) -> tuple[float | None, Interval | None]:
    return (float(draws[0][0]), interval(draws[0])) if draws else (None, None)


def _on_all(
    store: Store, views: StoredViews, new: Model, old: Model, datasets: Sequence[str]
) -> tuple[int, list[int], int, list[Change]]:
    """Return how many memes both models can score, how many each flags, how many change, and those that change most."""
    count = 0
    changed = 0
    flagged = [0, 0]
    changes: list[Change] = []
    for page in store.memes.pages(None, None):
        memes = _with_both(store, new, old, [meme for meme in page if not datasets or meme.dataset in datasets])
        texts = {(meme.dataset, meme.id): meme.text for meme in memes}
        before = _decided(views, old, memes)
        for (dataset, id), (decision, score) in _decided(views, new, memes).items():
            if (dataset, id) not in before:
                continue
            old_decision, old_score = before[dataset, id]
            count += 1
            flagged[0] += decision != "allow"
            flagged[1] += old_decision != "allow"
            if decision != old_decision:
                changed += 1
                decisions = {"old": old_decision, "new": decision}
                text = texts[dataset, id]
                changes.append(Change(dataset, id, **decisions, old_score=old_score, new_score=score, text=text))
        changes = sorted(changes, key=lambda change: -abs(change.new_score - change.old_score))[:MAX_LISTED]
    return count, flagged, changed, changes
