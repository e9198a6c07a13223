"""Spot checks are drawn with the chances that are recorded, and the figures that rest on them hold."""

import numpy as np
import pytest
from scipy.stats import norm

from memesift.heads.evaluation import sampling
from memesift.heads.evaluation.operating_points import HeldOut, ThresholdCurve


@pytest.mark.parametrize(("size", "count"), [(1, 1), (3, 20), (30, 29), (40, 20), (1000, 7), (1000, 400)])
def test_a_draw_has_the_count_and_stands_for_all(size, count):
    places, _, chances = sampling.draw(size, count, np.random.default_rng(0), is_ranked=True)
    assert len(set(places)) == min(size, count)
    assert (1 / chances).sum() == pytest.approx(size)


def test_each_meme_is_drawn_as_often_as_its_chance_says():
    random = np.random.default_rng(0)
    weights = np.zeros(200)
    for _ in range(2000):
        places, _, chances = sampling.draw(200, 20, random, is_ranked=True)
        weights[places] += 1 / chances / 2000
    assert weights == pytest.approx(np.ones(200), abs=0.35)


def a_months_curve(random, reviewed):
    """Simulate a month's review queue and spot checks, and return the curve that their labels give.

    Positives lie two standard deviations up. An earlier, noisier model chose what was reviewed.
    """
    positive = random.random(40_000) < 0.01
    scores = random.normal(size=40_000) + 2 * positive
    order = np.argsort(-scores - random.normal(size=40_000))
    places, bands, chances = sampling.draw(38_600, 600, random, is_ranked=True)
    rows = order[np.r_[np.arange(1400), 1400 + places]]
    is_labelled = (np.arange(2000) < reviewed) | (np.arange(2000) >= 1400)
    strata = np.r_[np.zeros(1400), bands]
    weights = sampling.round_weights(strata, np.r_[np.ones(1400), chances], -np.arange(2000.0), is_labelled)
    labels = HeldOut(norm.cdf(scores[rows]), positive[rows], np.zeros(2000, dtype=bool), weights)
    return ThresholdCurve(labels.take(is_labelled), "review")


@pytest.mark.parametrize("reviewed", [1400, 700], ids=["the whole queue", "half of it"])
def test_the_intervals_hold_the_truth(reviewed):
    random = np.random.default_rng(0)
    points = [a_months_curve(random, reviewed).point(norm.cdf(2)) for _ in range(100)]
    precision = 0.005 / (0.005 + 0.99 * norm.sf(2))
    for name, truth in (("recall", 0.5), ("prevalence", 0.01), ("precision", precision)):
        intervals = [getattr(point, f"{name}_interval") for point in points if getattr(point, name) is not None]
        assert len(intervals) >= 90
        assert np.mean([low <= truth <= high for low, high in intervals]) >= 0.9, name
