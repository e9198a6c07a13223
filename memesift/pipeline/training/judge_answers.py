"""Set the answers that a store has cached of its judges beside people's labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from memesift._core.records import Array, Identity, Meme
from memesift.embedder.encoders.judge import Judge
from memesift.heads.evaluation.judge_cutoff import fit_cutoff
from memesift.heads.evaluation.metrics import Interval, Predictions, bootstrap, interval
from memesift.heads.head import binary_logits
from memesift.store import Store


@dataclass(frozen=True)
class Agreement:
    """How a judge's answers compare with people's labels. A figure is None where a class is lacking."""

    memes: int
    positive: int  # by people's labels
    agrees: float  # the share on which they agree, at the judge's own cut-off
    flags_positives: float | None  # the share of people's positives that it flags there
    flags_negatives: float | None
    auroc: float | None
    auroc_interval: Interval | None  # 95%


def agreement(store: Store, judge: Identity, labelled: Sequence[Meme]) -> Agreement | None:
    """Compare a judge's cached answers with people's labels. Return None if it has answered none of these memes."""
    log_odds, positive = _answers_and_labels(store, judge, labelled)
    if not len(positive):
        return None
    flags = log_odds >= 0
    draws = None
    if positive.any() and not positive.all():
        run = Predictions(binary_logits(log_odds))
        draws = bootstrap([run], positive.astype(int), np.arange(len(positive)))["auroc"]
    return Agreement(
        memes=len(positive),
        positive=int(positive.sum()),
        agrees=float((flags == positive).mean()),
        flags_positives=float(flags[positive].mean()) if positive.any() else None,
        flags_negatives=None if positive.all() else float(flags[~positive].mean()),
        auroc=None if draws is None else float(draws[0]),
        auroc_interval=None if draws is None else interval(draws),
    )


def _answers_and_labels(store: Store, judge: Identity, labelled: Sequence[Meme]) -> tuple[Array, Array]:
    """Return the judge's highest log-odds (n,) for those memes that it has answered, and which (n,) are positive."""
    log_odds = []
    positive = []
    for meme, value in zip(labelled, store.values(judge, labelled), strict=True):
        if value and value.array is not None:
            log_odds.append(float(value.array.max()))
            positive.append(meme.label == 1)
    return np.array(log_odds), np.array(positive, dtype=bool)


def fit_cutoffs(store: Store, labelled: Sequence[Meme], traffic: Sequence[Meme]) -> tuple[dict[str, float], list[str]]:
    """Return a cut-off for each judge that has answered enough labelled memes, by its identity's key, and notes."""
    unlabelled = [meme for meme in traffic if meme.label is None]
    cutoffs = {}
    notes = []
    for judge in store.features.identities():
        if judge.encoder != Judge.name:
            continue
        log_odds, positive = _answers_and_labels(store, judge, labelled)
        unlabelled_log_odds, _ = _answers_and_labels(store, judge, unlabelled)
        cutoff = fit_cutoff(log_odds, positive, unlabelled_log_odds)
        if cutoff is not None:
            cutoffs[judge.key] = cutoff
            notes.append(
                f"the judge {judge.checkpoint} flags from log-odds of {cutoff:+.2f}, "
                f"which fits people's labels of {len(positive):,} memes"
            )
    return cutoffs, notes
