"""`auto`, and the policy that it starts from."""

import numpy as np
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import roc_auc_score

from memesift._core.errors import InputError
from memesift.heads.auto import ridge
from memesift.heads.auto.head import Auto
from memesift.heads.head import FeatureContext, PolicyVectors
from memesift.heads.policy import Policy
from memesift.heads.policy_file import BUILT_IN, PolicyText, read_policy
from memesift.heads.registry import make_head

AXIS = np.eye(200)[:1]
RIGHT = FeatureContext(prompts={"image": PolicyVectors(flag=AXIS, allow=-AXIS)})
WRONG = FeatureContext(prompts={"image": PolicyVectors(flag=-AXIS, allow=AXIS)})


def faint(n, seed):
    """Return n memes whose classes differ along one of 200 axes, and their labels."""
    y = np.arange(n) % 2
    return {"image": np.random.default_rng(seed).normal(size=(n, 200)) + 1.5 * y[:, None] * AXIS}, y


def auroc(head):
    """Return a fitted head's AUROC on new `faint` memes."""
    inputs, y = faint(2000, seed=99)
    return roc_auc_score(y, head.predict_proba(inputs)[:, 1])


def test_few_labels_do_not_undo_a_good_policy():
    alone = auroc(Policy(RIGHT).fit(faint(100, 0)[0]))
    assert alone > 0.8
    assert np.mean([auroc(Auto(RIGHT).fit(*faint(20, seed))) for seed in range(5)]) > alone - 0.01
    assert np.mean([auroc(Auto().fit(*faint(20, seed))) for seed in range(5)]) < alone - 0.1


def test_enough_labels_overrule_a_wrong_policy():
    assert auroc(Auto(WRONG).fit(*faint(1000, 0))) > auroc(Auto().fit(*faint(1000, 0))) - 0.01


def test_a_fit_in_parts_is_about_as_good_and_knows_it():
    inputs, y = faint(1200, 0)
    whole = Auto().fit(inputs, y)
    parts = Auto(part_size=300).fit(inputs, y)
    assert auroc(parts) == pytest.approx(auroc(whole), abs=0.02)
    assert roc_auc_score(y, parts.held_out_logits_[:, 1]) == pytest.approx(auroc(parts), abs=0.04)


@pytest.mark.parametrize("part_size", [2000, 100])
def test_held_out_scores_owe_nothing_to_duplicates(part_size):
    random = np.random.default_rng(0)
    copies = np.repeat(np.arange(200), 3)
    inputs = {"image": random.normal(size=(200, 50))[copies]}
    y = random.integers(2, size=200)[copies]
    grouped = Auto(part_size=part_size).fit(inputs, y, groups=copies)
    ungrouped = Auto(part_size=part_size).fit(inputs, y)
    assert roc_auc_score(y, grouped.held_out_logits_[:, 1]) < 0.6
    assert roc_auc_score(y, ungrouped.held_out_logits_[:, 1]) > 0.9


def test_words_are_learned_and_not_kept():
    texts = np.array([f"{'zebra' if n % 2 else 'horse'} number{n}" for n in range(40)] + ["", "?"], dtype=object)
    head = Auto().fit({"words": texts}, np.arange(42) % 2)
    assert head.predict({"words": np.array(["a Zebra!", "the horse"], dtype=object)}).tolist() == [1, 0]
    assert np.isfinite(head.logits({"words": np.array(["", "unheard"], dtype=object)})).all()
    assert not any(b"zebra" in array.tobytes() for array in head.weights_.values())


def test_blank_texts_teach_nothing():
    blank = {"words": np.array([""] * 4, dtype=object)}
    assert Auto().fit(blank, np.arange(4) % 2).predict_proba(blank) == pytest.approx(0.5)


def test_leaving_a_group_out_equals_fitting_without_it():
    random = np.random.default_rng(0)
    points = random.normal(size=(30, 5))
    targets = random.normal(size=(30, 2))
    groups = random.integers(15, size=30)
    _, errors = ridge.solve((points @ points.T).astype(np.float32), 2.0, targets, groups)
    for group in set(groups):
        out = groups == group
        predicted = KernelRidge(alpha=2.0).fit(points[~out], targets[~out]).predict(points[out])
        assert errors[out] == pytest.approx(targets[out] - predicted, abs=1e-3)


def test_policy_files(tmp_path):
    file = tmp_path / "policy.txt"
    file.write_text("# mine\r\nFLAG:\r\n- rain: heavy\r\n\r\n* snow\r\nallow: sun\r\n", encoding="utf-16")
    assert read_policy(file) == PolicyText(["rain: heavy", "snow"], ["sun"])
    assert len(read_policy(BUILT_IN).lines) == 26


def test_a_group_may_follow_its_heading_on_one_line(tmp_path):
    file = tmp_path / "policy.txt"
    file.write_text("Flag: rain\nAllow: sun\nGroups: cats\ndogs\n")
    assert read_policy(file) == PolicyText(flag=["rain"], allow=["sun"], groups=["cats", "dogs"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rain", "policy.txt:1: expected the heading .* as `judge_policy`"),
        ("Flag:\nrain\nAlow:\nsun", "policy.txt:3: expected the heading"),
        ("Flag:\nrain", "under `Allow:`"),
    ],
)
def test_bad_policy_files(tmp_path, text, message):
    file = tmp_path / "policy.txt"
    file.write_text(text)
    with pytest.raises(InputError, match=message):
        read_policy(file)


def test_held_out_scores_from_some_parts_are_like_those_from_all(monkeypatch):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=1000)
    inputs = {"image": (rng.normal(size=(1000, 8)) + y[:, None]).astype("f4")}
    from_eight = Auto(part_size=50).fit(inputs, y).held_out_logits_[:, 1]
    monkeypatch.setattr("memesift.heads.auto.head.MAX_HELD_OUT_PARTS", 20)
    from_all = Auto(part_size=50).fit(inputs, y).held_out_logits_[:, 1]
    assert 0 < np.abs(from_eight - from_all).mean() < 0.15 * from_all.std()


def test_cached_and_repeated_rows_get_the_logits_of_distinct_ones():
    random = np.random.default_rng(0)
    inputs = {name: random.normal(size=(200, 16)) for name in ("image", "sbert")}
    fitted = make_head("auto").fit(inputs, (inputs["image"][:, 0] * inputs["sbert"][:, 0] > 0).astype(int))
    for images, texts, count in ((5, 7, 60), (60, 60, 70), (100, 3, 150), (5, 7, 60)):
        rows = {"image": random.integers(images, size=count), "sbert": random.integers(texts, size=count)}
        mixed = {name: inputs[name][rows[name]] for name in inputs}
        expected = fitted.in_torch()({name: torch.tensor(x, dtype=torch.float32) for name, x in mixed.items()})
        assert fitted.logits(mixed) == pytest.approx(expected.numpy(), abs=1e-4)
