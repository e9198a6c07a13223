"""Folds, measures, calibration and thresholds."""

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.special import expit, softmax
from sklearn import metrics

from memesift._core.errors import InputError
from memesift._core.records import l2_normalise
from memesift._core.spelling import spelled_as_flags
from memesift._core.wording import percentage
from memesift.heads.evaluation import cross_validation
from memesift.heads.evaluation.calibration import Calibration
from memesift.heads.evaluation.duplicates import duplicate_groups, join_groups
from memesift.heads.evaluation.folds import grouped_folds
from memesift.heads.evaluation.goals import Goals, choose_thresholds, parse_share
from memesift.heads.evaluation.metrics import Predictions, measure
from memesift.heads.evaluation.operating_points import HeldOut, Measurements, ThresholdCurve
from memesift.heads.evaluation.thresholds import Thresholds
from memesift.heads.head import binary_logits
from memesift.heads.registry import make_head


def sizes(groups):
    """Return the size of each meme's group."""
    return [int((groups == group).sum()) for group in groups]


def test_near_duplicates_are_linked_through_each_other():
    angles = np.radians([0, 15, 30, 90])
    vectors = np.column_stack([np.cos(angles), np.sin(angles)])
    groups = duplicate_groups(list("abcdeef"), dict(zip("abcd", vectors, strict=True)))
    assert sizes(groups) == [3, 3, 3, 1, 2, 2, 1]
    assert sizes(join_groups(groups, np.array([0, 1, 2, 2, 3, 4, 5]))) == [4, 4, 4, 4, 2, 2, 1]


def test_folds_keep_groups_whole_and_classes_even():
    random = np.random.default_rng(0)
    y = (random.random(1000) < 0.1).astype(int)
    groups = random.integers(400, size=1000)
    folds = grouped_folds(y, groups, 5, seed=0)
    assert sorted(np.concatenate([held for _, held in folds])) == list(range(1000))
    for training, held in folds:
        assert set(groups[training]).isdisjoint(groups[held])
        assert abs(y[held].sum() - y.sum() / 5) <= 2
        assert abs(len(held) - 200) <= 10
    assert not np.array_equal(folds[0][1], grouped_folds(y, groups, 5, seed=1)[0][1])
    assert grouped_folds(np.array([0, 0, 1, 1]), np.array([0, 1, 2, 2]), 5, seed=0) == []


@pytest.mark.parametrize("classes", [2, 4])
def test_measures_equal_scikit_learns(classes):
    random = np.random.default_rng(0)
    y = random.integers(classes, size=300)
    if classes == 2:
        logits = random.integers(3, size=(300, 2)) + np.eye(2)[y]  # with many ties
        truth = y
        scores = logits[:, 1] - logits[:, 0]
    else:
        logits = random.normal(size=(300, 4))
        truth = np.eye(4)[y]
        scores = softmax(logits, axis=1)
    run = Predictions(logits, logits.argmax(axis=1))
    measured = measure(run, y, np.arange(300))
    assert measured.auroc == pytest.approx(metrics.roc_auc_score(truth, scores))
    assert measured.average_precision == pytest.approx(metrics.average_precision_score(truth, scores))
    assert measured.accuracy == pytest.approx(metrics.accuracy_score(y, run.predicted))
    assert measured.macro_f1 == pytest.approx(metrics.f1_score(y, run.predicted, average="macro"))
    assert measured.calibration_error is None


def test_intervals_have_the_textbook_width_and_copies_do_not_narrow_them():
    y = np.arange(400) % 2
    groups = np.arange(400)
    run = Predictions(binary_logits(y * 1.0), np.where(groups < 320, y, 1 - y))
    low, high = measure(run, y, groups).intervals["accuracy"]
    assert (high - low) / 2 == pytest.approx(1.96 * (0.8 * 0.2 / 400) ** 0.5, rel=0.12)
    copies = np.tile(groups, 5)
    assert measure(run.take(copies), y[copies], copies).intervals["accuracy"] == pytest.approx((low, high))


def test_calibration_mends_overconfidence():
    random = np.random.default_rng(0)
    true = random.normal(size=4000) * 1.5 - 1
    y = (random.random(4000) < expit(true)).astype(int)
    logits = binary_logits(4 * true + 2)
    calibration = Calibration.fit(logits, y)
    assert calibration.probabilities(logits)[:, 1] == pytest.approx(expit(true), abs=0.04)
    before = cross_validation.predictions(logits, Calibration(slope=1, biases=[0, 0]))
    after = cross_validation.predictions(logits, calibration)
    assert measure(after, y, np.arange(4000)).calibration_error < 0.03
    assert measure(before, y, np.arange(4000)).calibration_error > 0.12
    assert Calibration.fit(-logits, y).slope > 0


@pytest.mark.parametrize("name", ["auto", "lightgbm", "knn"])
def test_a_head_that_memorises_noise_claims_no_confidence(name):
    random = np.random.default_rng(0)
    inputs = {"image": random.normal(size=(300, 40))}
    y = np.arange(300) % 2
    fitted = cross_validation.fit(make_head(name), inputs, y, np.arange(300))
    fresh = fitted.calibration.probabilities(fitted.head.logits({"image": random.normal(size=(200, 40))}))
    assert np.abs(fresh[:, 1] - 0.5).mean() < 0.1


def test_few_random_labels_score_chance_out_of_fold():
    y = np.arange(60) % 2
    aurocs = []
    for seed in range(20):
        inputs = {"image": np.random.default_rng(seed).normal(size=(60, 200))}
        fitted = cross_validation.fit(make_head("auto"), inputs, y, np.arange(60))
        aurocs.append(metrics.roc_auc_score(y, fitted.held_out.ranking(1)))
    assert np.mean(aurocs) == pytest.approx(0.5, abs=0.06)


# Evenly spread scores: from 0.5 on lie 80% of the positives and 5% of the negatives.
SCORES = np.r_[
    np.linspace(0.6, 0.99, 800), np.linspace(0.01, 0.4, 200), np.linspace(0.6, 0.7, 1000), np.linspace(0, 0.4, 19_000)
]
CODES = np.r_[np.ones(1000, dtype=int), np.zeros(20_000, dtype=int)]


def choose_on(scores, positive, goals):
    """Choose thresholds for a calibrated model whose labelled memes are a fair sample."""
    labels = HeldOut(scores=scores, positive=positive, unread=np.zeros(len(scores), dtype=bool))
    measured = Measurements(labels=labels, traffic=None, is_representative=True, prevalence=goals.prevalence)
    return choose_thresholds(goals, measured, calibrated=True)


def choose(prevalence=None, review=None, block=None, step=1):
    """Choose thresholds for these goals on `SCORES`, or on one in `step` of them."""
    return choose_on(SCORES[::step], CODES[::step] == 1, Goals.parse(prevalence, review, block))


def test_no_threshold_parts_scores_that_differ_by_rounding():
    scores = np.array([0.3] * 10 + [0.7 - 5e-8] + [0.7] * 9)
    choice = choose_on(scores, scores > 0.5, Goals.parse(None, "recall=0.8", None))
    assert choice.thresholds.review == pytest.approx(0.5)


def test_precision_is_at_the_stated_prevalence():
    choice = choose(prevalence="0.5%", review="recall=0.8")
    (point,) = choice.points
    assert point.recall == pytest.approx(0.8, abs=1e-3)
    assert point.false_positive_rate == pytest.approx(0.05, abs=1e-3)
    assert point.precision == pytest.approx(0.074, abs=1e-3)
    assert point.precision_interval[0] < point.precision < point.precision_interval[1]
    assert choice.thresholds.block is None
    assert choice.notes == []


def test_a_note_asks_for_the_prevalence_as_its_reader_would_give_it():
    assert "`prevalence`" in choose().notes[0]
    with spelled_as_flags():
        assert "--prevalence" in choose().notes[0]


def test_budget_and_precision_goals():
    assert 0.019 < choose(prevalence=0.005, review="budget=2%").points[0].flagged <= 0.02
    assert 0.5 <= choose(prevalence=0.005, review="precision=0.5").points[0].precision < 0.51
    choice = choose(prevalence=0.005, review="recall=0.8", block="precision=0.9")
    _, block = choice.points
    assert block.precision_interval[0] >= 0.9
    assert [choice.thresholds.decide(score) for score in (0.1, 0.65, 0.9)] == ["allow", "review", "block"]


def test_a_few_clean_negatives_do_not_turn_block_on():
    choice = choose(prevalence=0.005, block="precision=0.9", step=100)
    note, _ = choice.notes
    assert choice.thresholds.block is None
    assert note.startswith("block stays off")
    with pytest.raises(InputError, match=r'review="precision=0\.9" is out of reach'):
        choose(prevalence=0.005, review="precision=0.9", step=100)


@pytest.mark.parametrize(
    "goals",
    [
        (5, None, None),
        ("nan", None, None),
        (None, "80", None),
        (None, "5%", None),
        (None, "0/day", None),
        (None, None, "recall=1"),
    ],
)
def test_bad_goals(goals):
    with pytest.raises(InputError, match="expected"):
        Goals.parse(*goals)


@pytest.mark.parametrize("given", [0.65, "0.65", ".65", "threshold=0.65"])
def test_a_plain_threshold(given):
    assert choose(review=given).thresholds.review == 0.65


def test_no_default_flags_more_than_a_tenth_where_positives_are_rare():
    scores = np.r_[np.linspace(0.2, 1, 300), np.linspace(0, 0.8, 300)]
    positive = np.arange(600) < 300
    common = choose_on(scores, positive, Goals())
    rare = choose_on(scores, positive, Goals(prevalence=0.01))
    assert common.points[0].flagged > 0.5
    assert 0.09 < rare.points[0].flagged <= 0.1


def test_a_score_that_is_no_number_is_not_allowed():
    assert Thresholds(0.5).decide(float("nan")) == "review"


def test_the_shortcut_to_near_duplicates_misses_none():
    rng = np.random.default_rng(0)
    vectors = (rng.normal(size=(400, 200)) + 1)[rng.integers(400, size=1500)] + 0.34 * rng.normal(size=(1500, 200))
    names = [f"{number:04}" for number in range(len(vectors))]
    expected = connected_components(l2_normalise(vectors) @ l2_normalise(vectors).T >= 0.95)[1]
    groups = duplicate_groups(names, dict(zip(names, vectors, strict=True)))
    assert 500 < len(set(expected)) < 1400
    assert np.unique(groups, return_inverse=True)[1].tolist() == expected.tolist()


def curve_with_low_positives(weights=None):
    """Return the curve of 50 labels with scores from 0 to 0.98, of which the 10 lowest are the positives."""
    rows = np.arange(50)
    labels = HeldOut(scores=rows / 50, positive=rows < 10, unread=np.zeros(50, dtype=bool), weights=weights)
    return ThresholdCurve(labels, "review")


@pytest.mark.parametrize("weights", [None, np.full(50, 3.0)], ids=["fair", "weighted"])
def test_a_threshold_that_catches_nothing_has_intervals_from_zero_to_more(weights):
    point = curve_with_low_positives(weights).point(0.9)
    assert point.recall_interval == (0, pytest.approx(0.227, abs=0.001))
    assert point.precision_interval[0] == 0
    assert 0.3 < point.precision_interval[1] < 0.7  # none of 5 flagged memes is positive


@pytest.mark.parametrize("weights", [None, np.full(50, 3.0)], ids=["fair", "weighted"])
def test_a_threshold_beyond_all_labels_claims_no_certainty(weights):
    curve = curve_with_low_positives(weights)
    assert curve.point(1).precision is None
    assert curve.point(1).recall_interval[1] > 0.2
    assert curve.point(0).recall_interval[0] < 0.8


@pytest.mark.parametrize(
    ("share", "shown"), [(0, "0"), (0.00125, "0.125"), (0.8, "80"), (0.999, "99.9"), (0.999999, "99.99"), (1, "100")]
)
def test_only_the_whole_is_shown_as_a_hundred_percent(share, shown):
    assert percentage(share) == shown


def test_a_share_that_may_be_zero_says_so():
    assert parse_share("0", spelled="share 0", may_be_zero=True) == 0
    with pytest.raises(InputError, match="share 2: expected a share from 0 to 1"):
        parse_share("2", spelled="share 2", may_be_zero=True)
    with pytest.raises(InputError, match="above 0"):
        parse_share("0", spelled="share 0")
