"""Score labelled memes by two models, so that neither is measured on what it has learned from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from memesift._core.records import Array, Meme
from memesift.heads.classifier import any_flagged
from memesift.heads.evaluation import cross_validation
from memesift.heads.evaluation.metrics import bootstrap
from memesift.heads.model import Model
from memesift.pipeline.training import examples, grouping
from memesift.pipeline.training.decision_changes import outcomes
from memesift.pipeline.views.stored_views import StoredViews
from memesift.store import Store


@dataclass(frozen=True)
class PairedScores:
    """It holds n labelled memes, with scores that neither model got by learning from them. Each array is (n,)."""

    memes: list[Meme]
    positive: Array
    groups: Array
    new_scores: Array
    old_scores: Array

    def auroc_draws(self, scores: Array, weights: Array | None) -> Array | None:
        """Return the AUROC of one model's scores and then its bootstrap draws, or None without both classes."""
        if self.positive.all() or not self.positive.any():
            return None
        logits = np.column_stack([np.zeros(len(scores)), scores])
        run = cross_validation.predictions(logits, None)
        return bootstrap([run], self.positive.astype(int), self.groups, weights)["auroc"]


def pair_scores(store: Store, views: StoredViews, new: Model, old: Model, memes: list[Meme]) -> PairedScores:
    """Score the memes by both models. Drop those that one has seen, or seen the like of, and has no fair score of."""
    images = [meme.image_hash or "" for meme in memes]
    seen_by_new = _images_learned_from(new)
    seen_by_old = _images_learned_from(old)
    all_groups = grouping.group_images(store, images + seen_by_new + seen_by_old).groups
    groups, new_groups, old_groups = np.split(all_groups, [len(images), len(images) + len(seen_by_new)])
    new_scores = _fair_scores(views, new, memes, is_seen=np.isin(groups, new_groups))
    old_scores = _fair_scores(views, old, memes, is_seen=np.isin(groups, old_groups))
    positive = any_flagged(new.targets, [examples.encode_labels(memes, target) for target in new.targets])
    rows = np.flatnonzero(np.isfinite(new_scores) & np.isfinite(old_scores))
    return PairedScores(
        memes=[memes[row] for row in rows],
        positive=positive[rows].astype(bool),
        groups=groups[rows],
        new_scores=new_scores[rows],
        old_scores=old_scores[rows],
    )


def _images_learned_from(model: Model) -> list[str]:
    """Return the hashes of the images whose labels shaped the model's ranking.

    A policy has none: it may be calibrated on labels, but that changes no rank.
    """
    if not (model.head.supervised and model.training.classes):
        return []
    return [image for _, _, image in model.trained_on]


def _fair_scores(views: StoredViews, model: Model, memes: Sequence[Meme], is_seen: Array) -> Array:
    """Return the model's scores (n,). A meme that it has seen gets its score out of fold, or NaN if it has none."""
    held_out = dict(zip(model.trained_on, model.held_out or (), strict=False))
    out_of_fold = [held_out.get((meme.dataset, meme.id, meme.image_hash or "")) for meme in memes]
    scores = {name: outcome.score for name, outcome in outcomes(views, model, memes).items()}
    fresh = [scores.get((meme.dataset, meme.id), np.nan) for meme in memes]
    return np.where(is_seen, np.array(out_of_fold, dtype=float), fresh)
