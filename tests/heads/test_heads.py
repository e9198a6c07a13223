"""One contract for all heads."""

import json

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score

from memesift.errors import InputError
from memesift.heads.folds import duplicate_groups, grouped_folds
from memesift.heads.head import take
from memesift.heads.metrics import Ranking, auroc_with_interval
from memesift.heads.registry import HEADS, make_head

every_head = pytest.mark.parametrize("name", HEADS)


def blobs(classes=2, n=240):
    """The signal is in the small, faint feature, beside a wide and loud one."""
    random = np.random.default_rng(0)
    y = np.arange(n) % classes
    signal = random.normal(size=(classes, 20))[y] + random.normal(size=(n, 20)) * 0.7
    return {"faint": signal / 1000, "loud": random.normal(size=(n, 60)) * 1000}, y


@every_head
@pytest.mark.parametrize("classes", [2, 3])
def test_heads_learn(name, classes):
    inputs, codes = blobs(classes)
    y, first, rest = np.array(["x", "y", "z"])[codes], np.arange(180), np.arange(180, 240)
    head = make_head(name)
    assert head.fit(take(inputs, first), y[first]) is head
    probabilities = head.predict_proba(take(inputs, rest))
    assert probabilities.shape == (60, classes)
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert np.mean(head.predict(take(inputs, rest)) == y[rest]) > 0.9


@every_head
def test_heads_repeat_themselves_and_survive_as_plain_data(name):
    inputs, y = blobs()
    head = make_head(name).fit(inputs, y)
    expected = head.logits(inputs)
    assert clone(head).fit(dict(reversed(inputs.items())), y).logits(inputs) == pytest.approx(expected, abs=1e-5)
    settings, shapes = json.loads(json.dumps([head.get_params(), head.shapes_]))
    assert np.array_equal(make_head(name, settings).restore([0, 1], shapes, head.weights_).logits(inputs), expected)
    assert head.logits(take(inputs, np.array([5]))) == pytest.approx(expected[5:6], abs=1e-4)


@every_head
def test_heads_refuse_misuse(name):
    inputs, y = blobs(n=4)
    with pytest.raises(NotFittedError):
        make_head(name).predict(inputs)
    with pytest.raises(InputError, match="two classes"):
        make_head(name).fit(inputs, y * 0)
    with pytest.raises(InputError, match="`faint`"):
        make_head(name).fit(inputs, y).predict({"loud": inputs["loud"], "faint": inputs["loud"]})


@pytest.mark.parametrize("settings", [{"c": "much"}, {"c": -1}, {"c": "nan"}, {"c": 0}, {"depth": 3}])
def test_bad_settings(settings):
    with pytest.raises(InputError, match=r"c=|no option 'depth'"):
        make_head("logreg", settings)


def test_near_duplicates_are_linked_through_each_other():
    angles = np.radians([0, 15, 30, 90, 180, 180])
    groups = duplicate_groups(list("abcdee"), np.stack([np.cos(angles), np.sin(angles)], axis=1))
    assert [int((groups == group).sum()) for group in groups] == [3, 3, 3, 1, 2, 2]


def test_folds_keep_groups_whole_and_classes_even():
    random = np.random.default_rng(0)
    y, groups = (random.random(1000) < 0.1).astype(int), random.integers(400, size=1000)
    folds = grouped_folds(y, groups, 5, seed=0)
    assert sorted(np.concatenate([held for _, held in folds])) == list(range(1000))
    for training, held in folds:
        assert set(groups[training]).isdisjoint(groups[held])
        assert abs(y[held].sum() - y.sum() / 5) <= 2
        assert abs(len(held) - 200) <= 10
    assert not np.array_equal(folds[0][1], grouped_folds(y, groups, 5, seed=1)[0][1])
    assert grouped_folds(np.array([0, 0, 1, 1]), np.array([0, 1, 2, 2]), 5, seed=0) == []


def test_auroc_equals_scikit_learns_with_ties_and_weights():
    random = np.random.default_rng(0)
    y, scores, weights = random.integers(2, size=200), random.integers(9, size=200), random.integers(3, size=200)
    assert Ranking(y, scores).auroc(weights) == pytest.approx(roc_auc_score(y, scores, sample_weight=weights))


def test_copies_do_not_narrow_the_interval():
    y = np.arange(80) % 2
    scores, groups = y + np.random.default_rng(0).normal(size=80), np.arange(80)
    auroc, (low, high) = auroc_with_interval(y, scores, groups)
    assert low < auroc < high
    assert auroc_with_interval(*(np.tile(part, 5) for part in (y, scores, groups)))[1] == pytest.approx((low, high))
