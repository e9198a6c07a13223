"""Estimate from the spot checks what share of the hateful memes was allowed, and so never reached a moderator."""

from dataclasses import dataclass

import numpy as np

from memesift.heads.evaluation.metrics import Interval
from memesift.heads.evaluation.operating_points import HeldOut, ThresholdCurve
from memesift.heads.evaluation.sampling import FLAGGED
from memesift.pipeline.training.population import MIN_SPOT_CHECKS
from memesift.pipeline.training.spot_checks import label_weights
from memesift.store import Store


@dataclass(frozen=True)
class Misses:
    """It estimates the share of the hateful memes that was allowed."""

    share: float | None  # None while the spot checks are too few to tell
    interval: Interval | None  # 95%
    checks: int  # that have been answered
    missed_keys: list[int]  # of the spot checks that were hateful, the newest first


def estimate_misses(store: Store) -> Misses:
    """Estimate what share of the hateful memes was allowed, by whichever model was in use at the time."""
    labels = store.spot_checks.labels()
    draws = {}
    for round_draws in store.spot_checks.rounds(None):
        draws.update({content: draw for content, draw in round_draws if content in labels})
    checks = {content: draw for content, draw in draws.items() if draw.stratum > FLAGGED}
    missed_keys = sorted((draw.meme for content, draw in checks.items() if labels[content]), reverse=True)
    unknown = Misses(share=None, interval=None, checks=len(checks), missed_keys=missed_keys)
    if len(checks) < MIN_SPOT_CHECKS:
        return unknown
    weights, weighted_checks = label_weights(store, None, labels)
    contents = [content for content in draws if weights.get(content)]
    positive = np.array([labels[content] for content in contents], dtype=bool)
    if weighted_checks < MIN_SPOT_CHECKS or positive.all() or not positive.any():
        return unknown
    judged = HeldOut(
        scores=np.array([draws[content].stratum == FLAGGED for content in contents], dtype=float),
        positive=positive,
        unread=np.zeros(len(contents), dtype=bool),
        weights=np.array([weights[content] for content in contents]),
    )
    point = ThresholdCurve(judged, "review").point(0.5)
    if point.recall is None or point.recall_interval is None:
        return unknown
    low, high = point.recall_interval
    return Misses(share=1 - point.recall, interval=(1 - high, 1 - low), checks=len(checks), missed_keys=missed_keys)
