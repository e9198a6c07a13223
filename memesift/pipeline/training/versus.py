"""Two models side by side: on labelled memes that neither has seen, and on all that a store holds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from heapq import nlargest
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np

from memesift._core import splits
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
from memesift.pipeline.training.population import MIN_PER_CLASS, MIN_SPOT_CHECKS, Basis, Population
from memesift.pipeline.views.stored_views import StoredViews
from memesift.store import Store

MAX_LISTED = 1000

Conclusion = Literal["better", "worse", "too early to tell"]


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
    label: int | None = None


@dataclass
class ChangeCounts:
    """Contents that change sides, by their labels. Those without one would enter or leave the review queue."""

    unlabelled: int = 0
    positive: int = 0
    negative: int = 0

    def count(self, meme: Meme) -> None:
        if meme.label is None:
            self.unlabelled += not splits.held_out(meme.splits)
        elif meme.label:
            self.positive += 1
        else:
            self.negative += 1


@dataclass(frozen=True)
class Versus:
    new: Side
    old: Side
    compared: int  # labelled memes that each model scored out of fold, or was not trained on, near-duplicates included
    auroc_gain: float | None
    auroc_gain_interval: Interval | None  # 95%, paired
    stored: int  # memes that have both models' features
    changed: int  # of those, the ones whose decision differs
    changes: list[Change]  # up to 1,000, those whose scores differ most, with half of the places for labelled ones
    conclusion: Conclusion  # on the new model
    sentence: str  # the conclusion and its cause, in plain words
    newly_flagged: ChangeCounts
    no_longer_flagged: ChangeCounts
    notes: list[str] = field(default_factory=list)


@dataclass
class _Tally:
    """What two models make of the stored memes."""

    stored: int = 0
    flagged_by_new: int = 0
    flagged_by_old: int = 0
    changed: int = 0
    changes: list[Change] = field(default_factory=list)
    newly_flagged: ChangeCounts = field(default_factory=ChangeCounts)
    no_longer_flagged: ChangeCounts = field(default_factory=ChangeCounts)
    changed_contents: set[str] = field(default_factory=set)
    unlabelled_scores: dict[str, float] = field(default_factory=dict)  # the old model's, by content

    def count(self, meme: Meme, change: Change) -> None:
        was_flagged = change.old != "allow"
        is_flagged = change.new != "allow"
        self.stored += 1
        self.flagged_by_old += was_flagged
        self.flagged_by_new += is_flagged
        if meme.label is None:
            self.unlabelled_scores[meme.content_key] = change.old_score
        if change.old != change.new:
            self.changed += 1
            self.changes.append(change)
        if was_flagged != is_flagged and meme.content_key not in self.changed_contents:
            self.changed_contents.add(meme.content_key)
            (self.newly_flagged if is_flagged else self.no_longer_flagged).count(meme)


def versus(
    store: Store, new: Model, old: Model, members: Sequence[Meme], datasets: Sequence[str], runner: Runner
) -> Versus:
    """The AUROCs are of the labelled ones among `members`, weighted by the spot checks where there are enough."""
    if new.targets != old.targets:
        names = (", ".join(target.name for target in model.targets) for model in (new, old))
        raise InputError("These models can't be compared, since one predicts {} and the other {}.".format(*names))
    views = StoredViews(store, runner, is_rough=True)
    labelled, _ = counted_once(store, examples.labelled(members, new.targets)[0], new.targets)
    unseen = _unseen(store, views, new, old, _with_both(store, new, old, labelled))
    tally = _on_all(store, views, new, old, datasets)
    if not tally.stored:
        require_features(store, {**old.features, **new.features}, list(islice(store.memes, MAX_LISTED)))
    notes = []
    if len(unseen.memes) < len(labelled):
        notes.append(
            f"left out {len(labelled) - len(unseen.memes):,} labelled memes that a model lacks the features of, "
            "or has seen and holds no out-of-fold score of"
        )
    basis, weights = _basis(store, new, datasets, unseen, list(tally.unlabelled_scores.values()))
    if weights is not None:
        notes.append("the AUROCs are weighted by the spot checks, so that they are those of all the traffic")
    new_draws = _auroc(unseen.new_scores, unseen, weights)
    old_draws = _auroc(unseen.old_scores, unseen, weights)
    if labelled and new_draws is None:
        notes.append("no AUROC, since the compared memes are not of both classes")
    gain, gain_interval = _estimate(None if new_draws is None or old_draws is None else new_draws - old_draws)
    conclusion, sentence = conclude(gain_interval, unseen.positive, is_fair=basis is not Basis.UNKNOWN)
    return Versus(
        new=Side(new.fingerprint, new.head.title, new.training.labels, *_estimate(new_draws), tally.flagged_by_new),
        old=Side(old.fingerprint, old.head.title, old.training.labels, *_estimate(old_draws), tally.flagged_by_old),
        compared=len(unseen.memes),
        auroc_gain=gain,
        auroc_gain_interval=gain_interval,
        stored=tally.stored,
        changed=tally.changed,
        changes=tally.changes,
        conclusion=conclusion,
        sentence=sentence,
        newly_flagged=tally.newly_flagged,
        no_longer_flagged=tally.no_longer_flagged,
        notes=notes + views.notes,
    )


def conclude(gain: Interval | None, positive: Array, *, is_fair: bool) -> tuple[Conclusion, str]:
    """A model ranks the memes that it picked itself badly, so unless the labels are fair, a gain proves nothing."""
    hateful = int(positive.sum())
    harmless = len(positive) - hateful
    memes = f"{len(positive):,} judged memes"
    if gain is None or min(hateful, harmless) < MIN_PER_CLASS:
        return "too early to tell", (
            f"It is too early to tell: that takes at least {MIN_PER_CLASS} judged memes to remove and "
            f"{MIN_PER_CLASS} to clear, and there are {hateful:,} and {harmless:,}."
        )
    low, high = gain
    if high < 0:
        return "worse", f"The candidate is worse: on {memes}, it is less good at telling which to remove."
    if low <= 0:
        return "too early to tell", f"It is too early to tell: on {memes}, the difference could be chance."
    if not is_fair:
        return "too early to tell", (
            f"It is too early to tell: the candidate did better on {memes}, but they are no fair sample of all memes. "
            f"That takes at least {MIN_SPOT_CHECKS} answered spot checks."
        )
    return "better", f"The candidate is better: on {memes}, it is clearly better at telling which to remove."


class _Unseen(NamedTuple):
    """Labelled memes, with scores that neither model got by learning from them."""

    memes: list[Meme]
    positive: Array
    groups: Array
    new_scores: Array
    old_scores: Array


def _unseen(store: Store, views: StoredViews, new: Model, old: Model, memes: list[Meme]) -> _Unseen:
    learned = [image for model in (new, old) for *_, image in _learned_from(model)]
    all_groups = grouping.group_images(store, [meme.image_hash or "" for meme in memes] + learned).groups
    groups, of_new, of_old = np.split(all_groups, np.cumsum([len(memes), len(_learned_from(new))]))
    new_scores = _unseen_scores(views, new, memes, np.isin(groups, of_new))
    old_scores = _unseen_scores(views, old, memes, np.isin(groups, of_old))
    positive = any_flagged(new.targets, [examples.encode_labels(memes, target) for target in new.targets])
    rows = np.flatnonzero(np.isfinite(new_scores) & np.isfinite(old_scores))
    return _Unseen(
        memes=[memes[row] for row in rows],
        positive=positive[rows].astype(bool),
        groups=groups[rows],
        new_scores=new_scores[rows],
        old_scores=old_scores[rows],
    )


def _basis(
    store: Store, model: Model, datasets: Sequence[str], unseen: _Unseen, unlabelled_scores: Sequence[float]
) -> tuple[Basis, Array | None]:
    """Return why the labelled memes stand for the others, as in `train`, and their weights if spot checks give some."""
    counts = store.traffic.counts(datasets)
    traffic = [name for name, own in counts.items() if own.is_traffic]
    if model.targets[0].column is not None or not (traffic and unseen.memes):
        return Basis.LABELLED_SETS, None
    population = Population.of(store, list(counts), traffic, unseen.memes, unseen.positive)
    if population.basis is Basis.FAIR_SAMPLE:
        population = population.checked([(unseen.old_scores[population.weights > 0], np.array(unlabelled_scores))])
    return population.basis, population.weights if population.basis is Basis.SPOT_CHECKS else None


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


def _auroc(scores: Array, unseen: _Unseen, weights: Array | None) -> Array | None:
    """Return its value and then its bootstrap draws, or None unless the memes are of both classes."""
    if unseen.positive.all() or not unseen.positive.any():
        return None
    run = cross_validation.predictions(np.column_stack([np.zeros(len(scores)), scores]), None)
    return bootstrap([run], unseen.positive.astype(int), unseen.groups, weights)["auroc"]


def _estimate(draws: Array | None) -> tuple[float | None, Interval | None]:
    return (None, None) if draws is None else (float(draws[0]), interval(draws))


def _on_all(store: Store, views: StoredViews, new: Model, old: Model, datasets: Sequence[str]) -> _Tally:
    tally = _Tally()
    for page in store.memes.pages(None, None):
        memes = _with_both(store, new, old, [meme for meme in page if not datasets or meme.dataset in datasets])
        before = _decided(views, old, memes)
        after = _decided(views, new, memes)
        for meme in memes:
            name = meme.dataset, meme.id
            if name in before and name in after:
                old_decision, old_score = before[name]
                new_decision, new_score = after[name]
                change = Change(
                    *name, old_decision, new_decision, old_score, new_score, text=meme.text, label=meme.label
                )
                tally.count(meme, change)
        tally.changes = _largest(tally.changes)
    return tally


def _largest(changes: list[Change]) -> list[Change]:
    """Labelled memes are few, and say the most. So half of the places are kept for them."""

    def size(change: Change) -> float:
        return abs(change.new_score - change.old_score)

    labelled = nlargest(MAX_LISTED // 2, (change for change in changes if change.label is not None), key=size)
    others = nlargest(MAX_LISTED - len(labelled), set(changes) - set(labelled), key=size)
    return sorted(labelled + others, key=lambda change: (-size(change), change.dataset, change.id))
