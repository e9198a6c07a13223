"""Compare a new model with an old one: on labelled memes that neither has seen, and on all that a store holds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal

import numpy as np

from memesift._core.errors import InputError
from memesift._core.records import Array, Meme
from memesift._core.wording import counted
from memesift.embedder.runner import Runner
from memesift.heads.evaluation.metrics import Interval, interval
from memesift.heads.model import Model
from memesift.pipeline.engine.stored import require_features
from memesift.pipeline.training import examples
from memesift.pipeline.training.copies import counted_once
from memesift.pipeline.training.decision_changes import (
    MAX_LISTED,
    Change,
    ChangeCounts,
    scorable_by_both,
    tally_decisions,
)
from memesift.pipeline.training.paired_scores import PairedScores, pair_scores
from memesift.pipeline.training.population import MIN_PER_CLASS, MIN_SPOT_CHECKS, Basis, Population
from memesift.pipeline.views.stored_views import StoredViews
from memesift.store import Store

Conclusion = Literal["better", "worse", "too early to tell"]


@dataclass(frozen=True)
class ModelSummary:
    """It sums up one of the two models that are compared."""

    fingerprint: str
    head: str
    labels: int  # that it was trained on
    auroc: float | None  # None without compared memes of both classes
    auroc_interval: Interval | None
    flagged: int  # of the stored memes, without banks or a judge


@dataclass(frozen=True)
class ModelComparison:
    """It says how a new model differs from an old one, and whether it is better."""

    new: ModelSummary
    old: ModelSummary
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


def compare_models(
    store: Store, new: Model, old: Model, members: Sequence[Meme], datasets: Sequence[str], runner: Runner
) -> ModelComparison:
    """Compare two models by their AUROCs, and by their decisions on the stored memes of `datasets`.

    The AUROCs are of the labelled ones among `members`, weighted by the spot checks where there are enough.
    """
    if new.targets != old.targets:
        raise InputError(
            f"These models can't be compared, since one predicts {_target_names(new)} "
            f"and the other {_target_names(old)}."
        )
    views = StoredViews(store, runner, is_rough=True)
    labelled, _ = examples.labelled(members, new.targets)
    labelled, _ = counted_once(store, labelled, new.targets)
    paired = pair_scores(store, views, new, old, scorable_by_both(store, new, old, labelled))
    tally = tally_decisions(store, views, new, old, datasets)
    if not tally.stored:
        require_features(store, {**old.features, **new.features}, list(islice(store.memes, MAX_LISTED)))

    notes = []
    left_out = len(labelled) - len(paired.memes)
    if left_out:
        notes.append(
            f"left out {counted(left_out, 'labelled meme')} that a model lacks the features of, "
            "or has seen and holds no out-of-fold score of"
        )
    basis, weights = _basis(store, new, datasets, paired, list(tally.unlabelled_scores.values()))
    if weights is not None:
        notes.append("the AUROCs are weighted by the spot checks, so that they are those of all the traffic")
    new_draws = paired.auroc_draws(paired.new_scores, weights)
    old_draws = paired.auroc_draws(paired.old_scores, weights)
    gain_draws = None
    if new_draws is not None and old_draws is not None:
        gain_draws = new_draws - old_draws
    elif labelled:
        notes.append("no AUROC, since the compared memes are not of both classes")
    gain, gain_interval = _estimate(gain_draws)
    conclusion, sentence = conclude(gain_interval, paired.positive, is_fair=basis is not Basis.UNKNOWN)
    return ModelComparison(
        new=_summarise_model(new, new_draws, tally.flagged_by_new),
        old=_summarise_model(old, old_draws, tally.flagged_by_old),
        compared=len(paired.memes),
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
    """Conclude from the interval of its gain in AUROC whether the new model is better, and say why in a sentence.

    `positive` (n,) holds the compared memes' labels. A model ranks the memes that it picked itself badly, so unless the
    labels are fair, a gain proves nothing.
    """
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


def _basis(
    store: Store, model: Model, datasets: Sequence[str], paired: PairedScores, unlabelled_scores: Sequence[float]
) -> tuple[Basis, Array | None]:
    """Return why the labelled memes stand for the others, as in `train`, and their weights if spot checks give some."""
    counts = store.traffic.counts(datasets)
    traffic = [name for name, dataset in counts.items() if dataset.is_traffic]
    if model.targets[0].column is not None or not (traffic and paired.memes):
        return Basis.LABELLED_SETS, None
    population = Population.of(store, list(counts), traffic, paired.memes, paired.positive)
    if population.basis is Basis.FAIR_SAMPLE:
        labelled_scores = paired.old_scores[population.weights > 0]
        population = population.checked([(labelled_scores, np.array(unlabelled_scores))])
    weights = population.weights if population.basis is Basis.SPOT_CHECKS else None
    return population.basis, weights


def _target_names(model: Model) -> str:
    """Return the names of the labels that the model predicts, joined by commas."""
    return ", ".join(target.name for target in model.targets)


def _summarise_model(model: Model, auroc_draws: Array | None, flagged: int) -> ModelSummary:
    """Describe one of the compared models, which flags `flagged` of the stored memes."""
    auroc, auroc_interval = _estimate(auroc_draws)
    return ModelSummary(
        fingerprint=model.fingerprint,
        head=model.head.title,
        labels=model.training.labels,
        auroc=auroc,
        auroc_interval=auroc_interval,
        flagged=flagged,
    )


def _estimate(draws: Array | None) -> tuple[float | None, Interval | None]:
    """Return a figure and its 95% interval from its bootstrap draws, of which the first is the figure itself."""
    if draws is None:
        return None, None
    return float(draws[0]), interval(draws)
