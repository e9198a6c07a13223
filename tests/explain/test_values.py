"""Shapley values and Integrated Gradients against their definitions."""

import random
from itertools import combinations
from math import factorial

import numpy as np
import pytest
import torch
from PIL import Image

from memesift.explain.attributions import Attributions, Region, Word, reason
from memesift.explain.gradients import integrate
from memesift.explain.masking import MAX_IMAGES, masked_values
from memesift.explain.segmentation import Parts, label_map, segment, word_spans
from memesift.explain.shapley import FeatureGroup, explain_groups
from memesift.heads.head import FeatureContext, PolicyVectors
from memesift.heads.registry import clone_with, make_head
from memesift.pipeline.demo import draw
from tests.heads.test_heads import blobs

WEIGHTS = np.random.default_rng(0).normal(size=(8, 5))


def tangled(rows):
    """Map rows (n, 8) to logits (n,), with interactions of every order."""
    return np.tanh(rows @ WEIGHTS).prod(axis=1) + rows[:, 0] * rows[:, 7]


def brute_force(worth, count):
    """Return the Shapley values of `count` players by their definition. `worth` takes a set of players."""
    values = []
    for player in range(count):
        others = [other for other in range(count) if other != player]
        value = 0
        for size in range(count):
            weight = factorial(size) * factorial(count - size - 1) / factorial(count)
            for coalition in combinations(others, size):
                value += weight * (worth({*coalition, player}) - worth(set(coalition)))
        values.append(value)
    return values


def test_cached_values_equal_brute_force_on_eight_players():
    meme, background = np.split(np.random.default_rng(1).normal(size=(6, 8)), [1])
    groups = [FeatureGroup(str(n), "image", {"wide": np.array([n])}) for n in range(7)]
    groups.append(FeatureGroup("7", "text", {"last": None}))

    def as_features(rows):
        return {"wide": rows[:, :7], "last": rows[:, 7:]}

    def logits(inputs):
        return tangled(np.hstack([inputs["wide"], inputs["last"]]))

    def worth(coalition):
        return tangled(np.where(np.isin(range(8), list(coalition)), meme, background)).mean()

    shapley = explain_groups(logits, groups, as_features(meme), as_features(background))
    assert list(shapley.values.values()) == pytest.approx(brute_force(worth, 8))
    assert shapley.base + sum(shapley.values.values()) == pytest.approx(tangled(meme)[0])
    assert shapley.interaction == pytest.approx(worth(range(8)) - worth(range(7)) - worth([7]) + worth([]))


def test_masked_values_equal_brute_force_on_eight_players():
    areas, words, baseline = masked_values(lambda pairs: tangled(np.array([a + w for a, w in pairs]) + 0.3), 3, 5)
    expected = brute_force(lambda coalition: tangled(np.isin(range(8), list(coalition))[None] + 0.3)[0], 8)
    assert [*areas, *words] == pytest.approx(expected)
    assert baseline + areas.sum() + words.sum() == pytest.approx(tangled(np.full((1, 8), 1.3))[0])


def test_with_many_words_values_are_sampled_and_still_add_up():
    areas, words, baseline = masked_values(lambda pairs: np.array([5.0 + a[1] * w[3] + w[9] for a, w in pairs]), 6, 40)
    assert areas[1] == pytest.approx(0.5)
    assert words[3] == pytest.approx(0.5)
    assert words[9] == pytest.approx(1)
    assert baseline == pytest.approx(5)
    assert np.abs([*areas, *words]).sum() == pytest.approx(2)  # the others get nothing


def test_sampled_values_are_near_the_exact_ones_from_few_images():
    images = set()

    def logits(pairs):
        images.update(areas for areas, _ in pairs)
        masks = np.array([areas + words for areas, words in pairs])
        return np.tanh(masks @ WEIGHTS[:, 0] / 3)

    areas, words, _ = masked_values(logits, 6, 2)
    expected = brute_force(lambda coalition: np.tanh(WEIGHTS[list(coalition), 0].sum() / 3), 8)
    assert [*areas, *words] == pytest.approx(expected, abs=0.03)
    assert len(images) <= MAX_IMAGES


def test_steps_rise_where_the_path_is_steep_and_a_shortfall_is_reported():
    def cliff(x, y):
        return torch.sigmoid(400 * (x[:, 0] - 0.7)) + y[:, 0] ** 2

    baselines = [torch.zeros(1, 1)] * 2
    inputs = [torch.ones(1, 1)] * 2
    complete = integrate(cliff, baselines, inputs, max_steps=256)
    assert [float(part) for part in complete.attributions] == pytest.approx([1, 1], abs=0.04)
    assert complete.converged is True

    cut_short = integrate(cliff, baselines, inputs, max_steps=16)
    assert cut_short.converged is False
    assert cut_short.steps == 16
    assert sum(map(float, cut_short.attributions)) - 2 == pytest.approx(cut_short.delta, abs=1e-4)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", ["auto", "logreg", "mlp", "fusion", "policy"])
def test_the_differentiable_heads_equal_their_originals(name, classes):
    inputs, y = blobs(classes, 60)
    noise = np.random.default_rng(0)
    lines = {name: PolicyVectors(*noise.normal(size=(2, 3, block.shape[1]))) for name, block in inputs.items()}
    head = clone_with(make_head(name), context=FeatureContext(prompts=lines), steps=20, layers=2).fit(inputs, y)
    in_torch = head.in_torch()({name: torch.tensor(x, dtype=torch.float32) for name, x in inputs.items()})
    assert in_torch.numpy() == pytest.approx(head.logits(inputs), abs=2e-3)


def test_text_gets_regions_of_its_own_and_the_scene_is_shared_out():
    image = draw(True, "a\nb", random.Random(0))
    areas = segment(image, [(-5, 10, 100, 40), (110, 12, 200, 40), (50, 340, 300, 999), (500, 0, 600, 9)])
    assert [area.box for area in areas if area.printed] == [(0, 10, 200, 40), (50, 340, 300, 384)]
    assert len(areas) == 6
    assert len(np.unique(label_map(image.size, areas))) == 6
    scene = [area.box for area in areas if not area.printed]
    assert sum((right - left) * (bottom - top) for left, top, right, bottom in scene) == 384**2
    for size in ((1, 1), (3, 400)):
        assert segment(Image.new("RGB", size), [(0, 0, *size)])[-1].box == (0, 0, *size)


def test_words():
    text = " one  two\n雨天 "
    assert Parts(None, [], text, word_spans(text)).text_with([False, True, True, False]) == "two\n雨"
    phrases = word_spans("word " * 500)
    assert len(phrases) == 46
    assert phrases[-1][1] == 2499


def test_the_reason():
    words = [Word("lovely,", 2), Word("the", 0.1), Word("weather", 1), Word("sun", -3)]
    detail = Attributions(words=words, regions=[Region("scene at the top", False, (0, 0, 1, 1), [], 3)])
    assert reason("review", {}, detail).endswith("because of the scene at the top and the words “lovely, the weather”.")
    assert reason("block", {"image": 1, "text": -1}, Attributions()).endswith("this meme, mainly because of its image.")
    assert reason("review", {"image": 6}, Attributions(words=words[1:2])).endswith("because of its image.")
    assert reason("review", {"image with text": 6}, Attributions()).endswith("because of its image and text together.")
    assert "standing out" in reason("review", {}, Attributions(words=words[3:]))
    assert "lovely" not in reason("allow", {}, detail)


@pytest.mark.parametrize(
    ("text", "values", "blamed"),
    [
        ("what a lovely day", [0.1, 0.5, 0.2, 0.5], "the words “a lovely day”"),
        ("what a lovely day", [0, 0.1, 2, 0], "the word “lovely”"),
        ("what a lovely day", [0, 2, 0, 0], "the words “what a lovely”"),
        ("one two three four five six seven eight nine ten eleven twelve", [1, *[0] * 10, 1], "its text as a whole"),
    ],
)
def test_a_reason_quotes_a_passage_and_never_scattered_words(text, values, blamed):
    words = [Word(word, value) for word, value in zip(text.split(), values, strict=True)]
    assert reason("review", {}, Attributions(words=words)).endswith(f"because of {blamed}.")
