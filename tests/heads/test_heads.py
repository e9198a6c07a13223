"""One contract for all heads."""

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score

import memesift
from memesift._core.errors import InputError
from memesift.heads.fusion.training import mine_pairs
from memesift.heads.head import take
from memesift.heads.model import Model
from memesift.heads.registry import make_head, named_heads

every_head = pytest.mark.parametrize(
    "name", [name for name, head in named_heads().items() if head.supervised and not head.fine_tuned]
)


def blobs(classes=2, n=240):
    """Return easy classes. Most of the signal is in the small, faint feature, beside a wide and loud one."""
    random = np.random.default_rng(0)
    y = np.arange(n) % classes
    signal = random.normal(size=(classes, 20))[y] + random.normal(size=(n, 20)) * 0.7
    return {"faint": signal / 1000, "image": (signal[:, :1] + random.normal(size=(n, 60))) * 1000}, y


@every_head
@pytest.mark.parametrize("classes", [2, 3])
def test_heads_learn(name, classes):
    inputs, numbers = blobs(classes)
    y = np.array(["x", "y", "z"])[numbers]
    first = np.arange(180)
    rest = np.arange(180, 240)
    head = make_head(name)
    assert head.fit(take(inputs, first), y[first]) is head
    probabilities = head.predict_proba(take(inputs, rest))
    assert probabilities.shape == (60, classes)
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert np.mean(head.predict(take(inputs, rest)) == y[rest]) > 0.9


@every_head
def test_heads_keep_the_contract(name):
    assert memesift.check_head(name) is None


class Means(memesift.Head):
    name = "means"

    def __init__(self, zero=0.0, minus=-1, nothing=None, pair=(1, 2), words="a"):
        self.zero = zero
        self.minus = minus
        self.nothing = nothing
        self.pair = pair
        self.words = words

    def fit_weights(self, inputs, y, groups):
        return {"means": np.array([inputs["sbert"][y == label].mean(axis=0) for label in np.unique(y)])}

    def compute_logits(self, inputs):
        return -((inputs["sbert"][:, None] - self.weights_["means"]) ** 2).sum(axis=2)


class Backwards(Means):
    def compute_logits(self, inputs):
        return -super().compute_logits(inputs)


class Forgetful(Means):
    def fit_weights(self, inputs, y, groups):
        self.scale_ = 2
        return super().fit_weights(inputs, y, groups)

    def compute_logits(self, inputs):
        return self.scale_ * super().compute_logits(inputs)


class Unseeded(Means):
    def fit_weights(self, inputs, y, groups):
        return {"means": super().fit_weights(inputs, y, groups)["means"] + np.random.default_rng().normal(0, 0.01, 20)}


@pytest.mark.parametrize(("head", "rule"), [(Backwards, "likelier"), (Forgetful, "weights_"), (Unseeded, "two fits")])
def test_the_contract_fails_a_bad_head(head, rule):
    memesift.check_head(Means)
    with pytest.raises(AssertionError, match=rule):
        memesift.check_head(head)


@pytest.mark.parametrize(
    ("settings", "changed"),
    [
        ({}, {}),
        ({"zero": "-2", "minus": "0", "words": "5"}, {"zero": -2.0, "minus": 0, "words": "5"}),
        ({"nothing": "0.5", "pair": "[3, 4]"}, {"nothing": 0.5, "pair": (3, 4)}),
        ({"minus": np.int64(-7), "nothing": "auto", "words": None}, {"minus": -7, "nothing": "auto", "words": None}),
    ],
)
def test_any_settings_survive_saving(store, tmp_path, settings, changed):
    memesift.register_head(Means)
    memesift.train(store=store, out=tmp_path / "m", head="means", settings=settings)
    assert Model.load(tmp_path / "m").head.settings == Means().settings | changed


@every_head
def test_heads_refuse_misuse(name):
    inputs, y = blobs(n=4)
    with pytest.raises(NotFittedError):
        make_head(name).predict(inputs)
    with pytest.raises(InputError, match="two classes"):
        make_head(name).fit(inputs, y * 0)
    with pytest.raises(InputError, match="`faint`"):
        make_head(name).fit(inputs, y).predict({"image": inputs["image"], "faint": inputs["image"]})


@pytest.mark.parametrize("settings", [{"c": "much"}, {"c": -1}, {"c": "nan"}, {"c": 0}, {"depth": 3}])
def test_bad_settings(settings):
    with pytest.raises(InputError, match=r"c=|no option 'depth'"):
        make_head("logreg", settings)


def pairs(n, seed):
    """Return memes whose label is whether image and text match. Each side alone, and any sum of the two, is chance."""
    random = np.random.default_rng(seed)
    kinds = random.integers(2, size=(2, n))
    centres = np.random.default_rng(0).normal(size=(2, 2, 32))
    image = centres[0, kinds[0]] + random.normal(size=(n, 32))
    text = centres[1, kinds[1]] + random.normal(size=(n, 32))
    return {"image": image, "sbert": text}, (kinds[0] == kinds[1]).astype(int)


@pytest.mark.parametrize(
    ("name", "settings", "wins"),
    [("logreg", {}, False), ("fusion", {}, True), ("fusion", {"retrieval": 1}, True), ("auto", {}, True)],
)
def test_a_label_that_needs_the_pair(name, settings, wins):
    inputs, y = pairs(400, seed=2)
    head = make_head(name, settings).fit(*pairs(400, seed=1))
    auroc = roc_auc_score(y, head.predict_proba(inputs)[:, 1])
    if wins:
        assert auroc > 0.97
    else:
        assert auroc < 0.6


def test_retrieval_finds_positives_outside_the_group():
    angles = np.radians([0, 1, 20, 30, 90])
    joint = np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32)
    positives, hard_negatives = mine_pairs(joint, np.array([0, 0, 0, 1, 1]), np.array([0, 0, 1, 2, 3]))
    assert positives.tolist() == [2, 2, 1, 4, 3]
    assert hard_negatives.tolist() == [3, 3, 3, 2, 2]


def test_retrieval_changes_the_fit():
    plain = make_head("fusion", {"retrieval": 0, "steps": 10}).fit(*pairs(50, 1))
    guided = make_head("fusion", {"retrieval": 1, "steps": 10}).fit(*pairs(50, 1))
    assert not np.allclose(plain.weights_["hidden.weight"], guided.weights_["hidden.weight"])


def test_knn_follows_one_new_label():
    inputs, y = blobs()
    odd = take(inputs, np.array([0]))
    assert make_head("knn").fit(take(inputs, np.arange(1, 240)), y[1:]).predict(odd) == [0]
    assert make_head("knn").fit(inputs, np.r_[1, y[1:]]).predict(odd) == [1]
