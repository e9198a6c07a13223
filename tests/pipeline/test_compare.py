"""`compare`, `audit`, and the leaks that `evaluate` reports."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression
from sklearn.svm import SVC

import memesift
from memesift._core.errors import InputError
from tests import fakes

pytestmark = pytest.mark.usefixtures("fake_encoders")


def rows_of(labels):
    return [json.loads(line) for line in labels.read_text().splitlines()]


def test_the_default_table(store):
    result = memesift.compare(store=store, seeds=1, folds=3)
    heads = {
        "auto",
        "logreg",
        "lightgbm",
        "mlp",
        "fusion",
        "knn",
        "policy",
        "logreg, image only",
        "logreg, text only",
        "logreg, without sbert",
        "logreg, without stance",
    }
    assert {row.head for row in result.heads} == heads
    assert result.n == 45
    assert [row.auroc for row in result.heads] == sorted((row.auroc for row in result.heads), reverse=True)
    for row in result.heads:
        low, high = row.intervals["difference"]
        assert row.difference == row.auroc - result.heads[0].auroc
        assert low <= row.difference <= high
        assert (row.calibration_error is None) == (row.head == "policy")


def test_the_test_split_has_no_say_unless_it_is_named(store, labels):
    def table(**options):
        return [replace(row, seconds=0) for row in memesift.compare(store=store, heads="auto", **options).heads]

    before = table()
    flipped = [row | {"label": 1 - row["label"]} if row["split"] == "test" else row for row in rows_of(labels)]
    memesift.embed(fakes.jsonl(labels, flipped), store=store)
    assert table() == before
    assert {(row.n, row.auroc) for row in table(split="test")} == {(15, 0)}


def test_duplicates_and_named_groups_stay_in_one_fold(tmp_path):
    random = np.random.default_rng(0)
    rows = []
    for number in range(60):
        label = int(random.integers(2))
        for copy in range(3):
            fakes.square(tmp_path / f"{number}-{copy}.png", (128,) * 3, seed=number * 3 + copy)
            rows.append(
                {
                    "id": len(rows),
                    "text": f"t{number}",
                    "label": label,
                    "template": number,
                    "own": f"{number}-{copy}.png",
                }
            )
    images = {"same": "{template}-0.png", "own": "{own}"}
    for name, pattern in images.items():
        with_images = [row | {"img": pattern.format(**row)} for row in rows]
        memesift.embed(fakes.jsonl(tmp_path / "a.jsonl", with_images), store=tmp_path / name)

    def best(store, **options):
        return memesift.compare(store=tmp_path / store, heads="knn", seeds=1, **options).heads[0].auroc

    assert best("own") > 0.9  # the leak that the other two must not have
    assert best("same") < 0.7
    assert best("own", group="template") < 0.7


def test_own_estimators_ablations_and_several_classes(store):
    memesift.embed(store=store, features="text")
    heads = [("svm", SVC()), ("forest", RandomForestClassifier(10)), "logreg"]
    comparison = memesift.compare(store=store, heads=heads, seeds=1)
    rows = {row.head: row for row in comparison.heads}
    assert min(rows["svm"].auroc, rows["forest"].auroc) > 0.95
    assert rows["logreg, without sbert"].features == ["image", "stance", "text"]
    assert memesift.compare(store=store, heads=heads, target="third", seeds=1).heads[0].auroc < 0.75
    with pytest.raises(InputError, match="neither predict_proba"):
        memesift.compare(store=store, heads=[("line", LinearRegression())])


def test_training_on_one_set_and_testing_on_another(store, labels):
    inverse = [row | {"label": 1 - row["label"]} for row in rows_of(labels)]
    memesift.embed(fakes.jsonl(labels.with_name("b.jsonl"), inverse), store=store, dataset="inverse")
    result = memesift.compare(store=store, heads="logreg", test_on="inverse")
    assert result.heads[0].auroc == 0
    assert "trained on squares, tested on inverse" in result.protocol
    assert "45 of the tested memes" in result.notes[0]
    memesift.train(store=store, out=store / "m", datasets="squares")
    own = memesift.evaluate(store=store, model=store / "m")
    other = memesift.evaluate(store=store, model=store / "m", datasets=["inverse"])
    assert own.datasets == ["squares"]
    assert own.auroc == 1
    assert other.datasets == ["inverse"]
    assert other.auroc == 0


def test_the_page_is_self_contained_and_text_stays_text(store, labels, tmp_path):
    rows = rows_of(labels)
    rows[1] |= {"label": 0, "id": "<b>odd</b>", "text": "warm <script>alert(1)</script>"}
    rows[3] |= {"label": 0}
    memesift.embed(fakes.jsonl(labels, rows), store=tmp_path / "s")
    (labels.parent / "img/3.png").unlink()
    memesift.compare(store=tmp_path / "s", heads="logreg", seeds=1, report=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert "<b>odd" not in page
    assert "has moved or changed" in page
    sources = re.findall(r'(?:src|href)="([^;"]*)', page)
    assert sources[:4] == ["data:image/svg+xml"] * 3 + ["data:image/jpeg"]
    assert all(source.startswith("data:") for source in sources)


@pytest.fixture
def leaky(labels, tmp_path):
    """A copy and a re-saved image in the test split, a wrong label, and an endless text."""
    rows = rows_of(labels)
    with Image.open(labels.parent / "img/2.png") as image:
        image.save(labels.parent / "img/resaved.jpg", quality=95, subsampling=0)
    rows[50] |= {"img": "img/1.png"}
    rows[52] |= {"img": "img/resaved.jpg"}
    rows[7] |= {"label": 0}
    rows[9] |= {"text": "warm " * 101}
    memesift.embed(fakes.jsonl(labels, rows), store=tmp_path / "leaky")
    return tmp_path / "leaky"


def test_audit_finds_what_was_planted(leaky):
    audit = memesift.audit(store=leaky)
    assert [(d.meme.id, d.twin.id, d.identical) for d in audit.duplicates] == [
        ("m50", "m1", True),
        ("m52", "m2", False),
    ]
    assert [([m.id for m in c.memes], c.same_text) for c in audit.conflicts] == [(["m1", "m50"], False)]
    assert [suspect.meme.id for suspect in audit.label_errors] == ["m7"]
    assert [(t.meme.id, t.feature, t.tokens) for t in audit.truncated] == [("m9", "sbert", 100)]


def test_audit_finds_nothing_in_a_clean_store(store):
    audit = memesift.audit(store=store)
    assert audit.duplicates == []
    assert audit.conflicts == []
    assert audit.label_errors == []
    assert audit.truncated == []


def test_evaluate_gives_both_figures_and_slices(leaky, tmp_path):
    memesift.train(store=leaky, out=tmp_path / "m")
    result = memesift.evaluate(store=leaky, model=tmp_path / "m", by="third")
    assert result.n == 15
    assert result.leaked == 2
    assert result.without_leaked.n == 13
    assert result.notes == []
    assert [(part.value, part.n, part.recall) for part in result.slices] == [("a", 5, 1), ("b", 5, 1), ("c", 5, 1)]
