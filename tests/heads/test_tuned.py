"""The fine-tuned heads, and the stages and class balancing that other heads are trained with too."""

import json
import logging
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from memesift._core.errors import InputError
from memesift.embedder.registry import identify
from memesift.heads.evaluation import cross_validation
from memesift.heads.fit_options import FitOptions
from memesift.heads.head import FeatureContext, take
from memesift.heads.registry import clone_with, make_head, named_heads
from memesift.papers import pretrained
from tests.heads.test_heads import blobs, every_head

each_tuned_head = pytest.mark.parametrize("name", ["git", "bilstm"])


@pytest.fixture(scope="module")
def new_head(tiny):
    """Give a function that makes a fine-tuned head with tiny pretrained weights."""
    tokens = identify("tokens", str(tiny["git"]), 1)
    weights = {
        "git": pretrained.decoder(tokens, tokens, with_tower=False),
        "bilstm": pretrained.word_table(identify("sbert", str(tiny["sbert"]), 1)),
    }

    def make(name, **settings):
        head = make_head(name, {"learning_rate": 3e-3, "batch": 16, **settings})
        return clone_with(head, context=FeatureContext(pretrained=weights[name]))

    return make


def riddle(name, n, seed=0):
    """Return memes whose label is whether the image, or its caption, and the text agree. Each alone says nothing."""
    random = np.random.default_rng(seed)
    rainy, gloomy = random.integers(2, size=(2, n))
    words = np.array([["fun", "wet"][g] + " x" * random.integers(3) for g in gloomy], dtype=object)
    tokens = np.random.default_rng(0).normal(size=(2, 4, 32))[rainy] + 0.5 * random.normal(size=(n, 4, 32))
    image = {"tokens": tokens} if name == "git" else {"caption": np.array(["sky", "mop"], dtype=object)[rainy]}
    return image | {"words": words}, (rainy == gloomy).astype(int)


@each_tuned_head
def test_a_rule_that_needs_both_image_and_text(new_head, name):
    state = torch.get_rng_state()
    head = new_head(name, epochs=12, patience=12).fit(*riddle(name, 240))
    inputs, y = riddle(name, 100, seed=1)
    assert roc_auc_score(y, head.predict_proba(inputs)[:, 1]) > 0.97
    settings, shapes = json.loads(json.dumps([head.settings, head.shapes_]))
    restored = make_head(name, settings).restore([0, 1], shapes, head.weights_)
    assert np.array_equal(restored.logits(inputs), head.logits(inputs))
    assert head.logits(take(inputs, np.array([5]))) == pytest.approx(head.logits(inputs)[5:6], abs=1e-4)
    without_text = {feature: np.full_like(array, "") for feature, array in inputs.items() if array.ndim == 1}
    assert np.isfinite(head.logits(inputs | without_text)).all()
    assert torch.equal(torch.get_rng_state(), state)


@each_tuned_head
@pytest.mark.parametrize(("steps", "resumed_at"), [(4, 1), (13, 13)])  # in the first stage, and in the second
def test_a_broken_run_resumes_to_the_same_weights(new_head, name, steps, resumed_at, tmp_path, caplog):
    inputs, y = riddle(name, 60)
    head = new_head(name, epochs=3)
    options = FitOptions(then=np.arange(60) < 30, checkpoint=tmp_path / "state")
    expected = head.fit(inputs, y, options=replace(options, checkpoint=None)).weights_

    def stop(done, total):
        if done == steps:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        head.fit(inputs, y, options=replace(options, progress=stop))
    reported = []
    resumed = head.fit(inputs, y, options=replace(options, progress=lambda done, _: reported.append(done))).weights_
    assert all(np.array_equal(resumed[key], expected[key]) for key in expected)
    assert reported[0] == resumed_at

    with caplog.at_level(logging.WARNING):
        head.fit(inputs, 1 - y, options=options)
        options.checkpoint.write_bytes(options.checkpoint.read_bytes()[:-9])
        head.fit(inputs, 1 - y, options=options)
    assert ["other memes" in record.message for record in caplog.records] == [True, False]


def test_validation_memes_stop_training_and_are_never_learned(new_head):
    inputs, _ = riddle("bilstm", 200)
    y = (inputs["caption"] == "mop").astype(int)
    held = np.arange(200) >= 40
    steps = []
    options = FitOptions(validation=held, progress=lambda done, _: steps.append(done))
    head = new_head("bilstm", epochs=30, patience=2)
    labels = np.where(held, 1 - y, y)
    fitted = cross_validation.fit(head, inputs, labels, np.arange(200), options)
    assert len(steps) < 30
    assert fitted.rows.tolist() == list(range(40, 200))
    assert roc_auc_score(y, fitted.head.predict_proba(inputs)[:, 1]) > 0.9  # though most labels say otherwise


def test_near_duplicates_of_validation_memes_are_not_trained_on(new_head, caplog):
    totals = []
    options = FitOptions(validation=np.arange(64) >= 48, progress=lambda _, total: totals.append(total))
    new_head("bilstm", epochs=1).fit(*riddle("bilstm", 64), np.arange(64) % 48, options)
    assert totals[0] == 2
    assert "16 training memes are left out" in caplog.text


@pytest.mark.parametrize("name", [name for name, head in named_heads().items() if head.supports_stages])
def test_a_second_stage_overrules_the_first(new_head, name):
    """The second stage's labels are the opposite of the larger set's."""
    inputs, y = blobs(n=400)
    head = make_head(name)
    if head.fine_tuned:
        head = new_head(name, epochs=6, patience=6)
        inputs, _ = riddle(name, 400)
        y = np.array([text.startswith("wet") for text in inputs["words"]]).astype(int)
    known = take(inputs, np.arange(340))
    unseen = take(inputs, np.arange(340, 400))
    second_stage = np.arange(340) < 100
    labels = np.where(second_stage, 1 - y[:340], y[:340])
    assert np.mean(head.fit(known, labels).predict(unseen) == y[340:]) > 0.7
    assert np.mean(head.fit(known, labels, options=FitOptions(then=second_stage)).predict(unseen) == y[340:]) < 0.1


@every_head
def test_balance_moves_the_head_and_calibration_moves_it_back(name):
    random = np.random.default_rng(0)
    inputs = {feature: random.normal(size=(600, 8)) for feature in ("image", "sbert")}
    y = (np.arange(600) < 90).astype(int)
    fitted = cross_validation.fit(make_head(name), inputs, y, np.arange(600), FitOptions(balance=True))
    unseen = {feature: -vectors[y == 0] for feature, vectors in inputs.items()}
    assert 0.3 < fitted.head.predict_proba(unseen)[:, 1].mean() < 0.7
    assert fitted.held_out.class_scores[:, 1].mean() == pytest.approx(0.15, abs=0.02)


def test_impossible_fits_are_refused(new_head):
    inputs, y = blobs()
    with pytest.raises(InputError, match="in stages"):
        make_head("logreg").fit(inputs, y, options=FitOptions(then=np.arange(240) < 50))
    with pytest.raises(InputError, match="every class"):
        make_head("mlp").fit(inputs, y, options=FitOptions(then=y == 1))
    with pytest.raises(InputError, match="too few"):
        new_head("bilstm").fit(riddle("bilstm", 3)[0], np.array([0, 0, 1]))
