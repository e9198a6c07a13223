"""The fine-tuned heads, and the courses that any head can be taught by."""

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
from tests.heads.test_heads import blobs

both = pytest.mark.parametrize("name", ["git", "bilstm"])


@pytest.fixture(scope="module")
def new(tiny):
    tokens = identify("tokens", str(tiny["git"]), 1)
    given = {
        "git": pretrained.decoder(tokens, tokens, with_tower=False),
        "bilstm": pretrained.word_table(identify("sbert", str(tiny["sbert"]), 1)),
    }
    return lambda name, **settings: clone_with(
        make_head(name, {"learning_rate": 3e-3, "batch": 16, **settings}),
        context=FeatureContext(pretrained=given[name]),
    )


def riddle(name, n, seed=0):
    """The label is whether the image, or its caption, and the text agree. Each alone says nothing."""
    random = np.random.default_rng(seed)
    rainy, gloomy = random.integers(2, size=(2, n))
    words = np.array([["fun", "wet"][g] + " x" * random.integers(3) for g in gloomy], dtype=object)
    tokens = np.random.default_rng(0).normal(size=(2, 4, 32))[rainy] + 0.5 * random.normal(size=(n, 4, 32))
    image = {"tokens": tokens} if name == "git" else {"caption": np.array(["sky", "mop"], dtype=object)[rainy]}
    return image | {"words": words}, (rainy == gloomy).astype(int)


@both
def test_a_rule_that_needs_both_image_and_text(new, name):
    state = torch.get_rng_state()
    head, (inputs, y) = new(name, epochs=12, patience=12).fit(*riddle(name, 240)), riddle(name, 100, seed=1)
    assert roc_auc_score(y, head.predict_proba(inputs)[:, 1]) > 0.97
    settings, shapes = json.loads(json.dumps([head.settings, head.shapes_]))
    restored = make_head(name, settings).restore([0, 1], shapes, head.weights_)
    assert np.array_equal(restored.logits(inputs), head.logits(inputs))
    assert head.logits(take(inputs, np.array([5]))) == pytest.approx(head.logits(inputs)[5:6], abs=1e-4)
    assert np.isfinite(head.logits({k: v if v.ndim > 1 else v * 0 for k, v in inputs.items()})).all()  # no text
    assert torch.equal(torch.get_rng_state(), state)


@both
@pytest.mark.parametrize("steps", [4, 13])  # in the first stage, and in the second
def test_a_broken_run_resumes_to_the_same_weights(new, name, steps, tmp_path, caplog):
    (inputs, y), head, seen = riddle(name, 60), new(name, epochs=3), []
    options = FitOptions(then=np.arange(60) < 30, checkpoint=tmp_path / "state")
    expected = head.fit(inputs, y, options=replace(options, checkpoint=None)).weights_

    def stop(done, total):
        if done == steps:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        head.fit(inputs, y, options=replace(options, progress=stop))
    resumed = head.fit(inputs, y, options=replace(options, progress=lambda done, _: seen.append(done))).weights_
    assert all(np.array_equal(resumed[key], expected[key]) for key in expected)
    assert seen[0] == {4: 1, 13: 13}[steps]

    with caplog.at_level(logging.WARNING):
        head.fit(inputs, 1 - y, options=options)
        options.checkpoint.write_bytes(options.checkpoint.read_bytes()[:-9])
        head.fit(inputs, 1 - y, options=options)
    assert ["other memes" in record.message for record in caplog.records] == [True, False]


def test_validation_memes_stop_training_and_are_never_learned(new):
    inputs, _ = riddle("bilstm", 200)
    y, held, steps = (inputs["caption"] == "mop").astype(int), np.arange(200) >= 40, []
    options = FitOptions(validation=held, progress=lambda done, _: steps.append(done))
    fitted = cross_validation.fit(
        new("bilstm", epochs=30, patience=2), inputs, np.where(held, 1 - y, y), np.arange(200), options
    )
    assert len(steps) < 30
    assert fitted.rows.tolist() == list(range(40, 200))
    assert roc_auc_score(y, fitted.head.predict_proba(inputs)[:, 1]) > 0.9  # though most labels say otherwise


def test_near_duplicates_of_validation_memes_are_not_trained_on(new, caplog):
    totals = []
    options = FitOptions(validation=np.arange(64) >= 48, progress=lambda _, total: totals.append(total))
    new("bilstm", epochs=1).fit(*riddle("bilstm", 64), np.arange(64) % 48, options)
    assert (totals[0], "16 training memes are left out" in caplog.text) == (2, True)


@pytest.mark.parametrize("name", [name for name, head in named_heads().items() if head.supports_stages])
def test_a_second_stage_overrules_the_first(new, name):
    """The target's labels are the opposite of the larger set's."""
    inputs, y = blobs(n=400)
    head = make_head(name)
    if head.fine_tuned:
        head, (inputs, _) = new(name, epochs=6, patience=6), riddle(name, 400)
        y = np.array([text.startswith("wet") for text in inputs["words"]]).astype(int)
    target, known, unseen = np.arange(340) < 100, take(inputs, np.arange(340)), take(inputs, np.arange(340, 400))
    labels = np.where(target, 1 - y[:340], y[:340])
    assert np.mean(head.fit(known, labels).predict(unseen) == y[340:]) > 0.7
    assert np.mean(head.fit(known, labels, options=FitOptions(then=target)).predict(unseen) == y[340:]) < 0.1


@pytest.mark.parametrize(
    "name", [name for name, head in named_heads().items() if head.supervised and not head.fine_tuned]
)
def test_balance_moves_the_head_and_calibration_moves_it_back(name):
    random = np.random.default_rng(0)
    inputs, y = {f: random.normal(size=(600, 8)) for f in ("image", "sbert")}, (np.arange(600) < 90).astype(int)
    fitted, fresh = (
        cross_validation.fit(make_head(name), inputs, y, np.arange(600), FitOptions(balance=True)),
        take(inputs, y == 0),
    )
    assert 0.3 < fitted.head.predict_proba({f: -x for f, x in fresh.items()})[:, 1].mean() < 0.7
    assert fitted.held_out.class_scores[:, 1].mean() == pytest.approx(0.15, abs=0.02)


def test_courses_that_cannot_be_taught(new):
    inputs, y = blobs()
    with pytest.raises(InputError, match="in stages"):
        make_head("logreg").fit(inputs, y, options=FitOptions(then=np.arange(240) < 50))
    with pytest.raises(InputError, match="every class"):
        make_head("mlp").fit(inputs, y, options=FitOptions(then=y == 1))
    with pytest.raises(InputError, match="too few"):
        new("bilstm").fit(riddle("bilstm", 3)[0], np.array([0, 0, 1]))
