"""Several labels, feature sets and settings; per-meme predictions; tables and pages."""

import json
from dataclasses import asdict

import numpy as np
import pandas
import pytest
from selenium.webdriver.common.by import By
from sklearn.metrics import roc_auc_score
from sklearn.svm import SVC

import memesift
from memesift._core.errors import InputError
from tests import fakes

LABELS = ["red", "loud", "noise"]


@pytest.fixture
def subtypes(fake_encoders, tmp_path):
    """`red` shows in the image, `loud` in the text, and `noise` nowhere."""
    rows = []
    random = np.random.default_rng(0)
    for number in range(120):
        red, loud, noise = (random.random(3) < [0.3, 0.3, 0.1]).astype(int).tolist()
        fakes.square(tmp_path / f"{number}.png", fakes.RED if red else fakes.BLUE, number)
        row = {"id": number, "img": f"{number}.png", "text": f"{'shout' if loud else 'hush'} {number}", "label": red}
        rows.append(row | {"red": red, "loud": loud, "noise": noise, "split": "train" if number < 80 else "test"})
    memesift.embed(fakes.jsonl(tmp_path / "memes.jsonl", rows), store=tmp_path / "store")
    return tmp_path / "store"


def test_several_labels_get_a_figure_each_and_their_mean(subtypes, tmp_path, cli):
    report = memesift.train(store=subtypes, out=tmp_path / "m", target=LABELS)
    assert list(report.held_out.by_label) == list(report.training.classes) == LABELS
    result = memesift.evaluate(store=subtypes, model=tmp_path / "m")
    frame = result.predictions.to_pandas()
    each = {name: roc_auc_score(rows["label"], rows["score"]) for name, rows in frame.groupby("target")}
    assert {name: metrics.auroc for name, metrics in result.by_label.items()} == pytest.approx(each)
    assert each["red"] == 1
    assert each["loud"] == 1
    assert each["noise"] < 0.9
    assert result.auroc == pytest.approx(np.mean(list(each.values())))
    assert result.to_pandas()["label"].tolist() == ["mean", *LABELS]
    run = cli(
        "compare", "--store", subtypes, "--heads", "logreg", "--target", "red,loud", "--target", "noise", "--json"
    )
    rows = {row["head"]: row["by_label"] for row in run.json["heads"]}
    assert rows["logreg, text only"]["loud"]["auroc"] > 0.95 > rows["logreg, text only"]["red"]["auroc"]
    assert "loud" in cli("evaluate", "--store", subtypes, "--model", tmp_path / "m").out


def test_any_of_several_labels_flags_a_meme_and_is_explained(subtypes, tmp_path):
    memesift.train(store=subtypes, out=tmp_path / "m", target="red,loud")
    red = fakes.square(tmp_path / "red.png", fakes.RED, 999)
    blue = fakes.square(tmp_path / "blue.png", fakes.BLUE, 999)
    with memesift.Scorer(tmp_path / "m") as scorer:
        results = list(scorer.score([(red, "hush"), (blue, "shout"), (blue, "hush")]))
    assert [result.decision for result in results] == ["review", "review", "allow"]
    assert [result.score for result in results[:2]] == [results[0].classes["red"], results[1].classes["loud"]]
    result = memesift.explain(blue, text="shout", model=tmp_path / "m", store=subtypes)
    assert result.label == "loud"
    assert result.score == pytest.approx(results[1].score, abs=1e-4)


def test_several_labels_must_each_be_binary(store, tmp_path):
    with pytest.raises(InputError, match="third has the values a, b, c"):
        memesift.train(store=store, out=tmp_path / "m", target=["label", "third"])


def test_which_features_and_which_setting(subtypes, tmp_path, cli):
    sets = ["--features", "image", "--features", "sbert"]
    more = ["--set", "c=0.01,1", "--seeds", 2, "--predictions", tmp_path / "p.csv", "--report", tmp_path / "p.html"]
    result = cli("compare", "--store", subtypes, *sets, *more, "--json").json
    rows = {row["head"]: row for row in result["heads"]}
    fixed = {f"logreg, {name}, c={c}" for name in ("image", "sbert") for c in (0.01, 1.0)}
    assert set(rows) == fixed | {"logreg, chosen in folds"}
    assert "predictions" not in result
    assert rows["logreg, sbert, c=1.0"]["settings"] == {"c": 1.0}
    chosen = rows["logreg, chosen in folds"]["chosen"]
    assert sum(chosen.values()) == 10
    assert {name.split(",")[0] for name in chosen} == {"image"}
    frame = pandas.read_csv(tmp_path / "p.csv")
    assert len(frame) == 5 * 2 * 80
    assert set(frame["fold"]) == set(range(5))
    assert frame["id"].max() == 79
    assert "chose image, c=" in (tmp_path / "p.html").read_text()


def test_the_choice_is_made_without_the_memes_that_it_is_measured_on(labels, tmp_path):
    random = np.random.default_rng(0)
    ids = [f"m{number}" for number in range(60)]
    noise = {f"noise{number}": (ids, random.normal(size=(60, 4))) for number in range(30)}
    memesift.embed(labels, store=tmp_path / "s", vectors=noise)
    result = memesift.compare(store=tmp_path / "s", heads="logreg", features=[[name] for name in noise], seeds=1)
    (chooser,) = (row for row in result.heads if row.chosen)
    assert chooser.auroc < result.heads[0].auroc - 0.05
    assert len(chooser.chosen) > 1


def test_a_test_split_shows_only_the_chosen_setting(store):
    result = memesift.compare(store=store, heads="logreg", settings={"c": [0.1, 1]}, split="test", seeds=1)
    assert [row.head for row in result.heads] == ["logreg, chosen in folds"]
    assert {(row.fold, int(row.id[1:]) >= 45) for row in result.predictions} == {(None, True)}


@pytest.mark.parametrize("setting", ["gamma", "estimator__gamma"])
def test_an_estimators_settings_are_applied(store, setting):
    def auroc(**settings):
        result = memesift.compare(store=store, heads=[("svm", SVC())], settings=settings, seeds=1)
        return next(row.auroc for row in result.heads if row.head == "svm")

    assert auroc() == 1
    assert auroc(**{setting: 1e6}) < 0.7


@pytest.mark.parametrize("name", ["p.csv", "p.jsonl", "p.parquet"])
def test_evaluate_writes_the_scores_that_score_gives(store, model, labels, tmp_path, name):
    result = memesift.evaluate(store=store, model=model, predictions=tmp_path / name)
    read = {".csv": pandas.read_csv, ".parquet": pandas.read_parquet}.get((tmp_path / name).suffix)
    frame = read(tmp_path / name) if read else pandas.read_json(tmp_path / name, lines=True)
    scored = memesift.score(labels, model=model, trust_text=True).to_pandas()[45:]
    assert frame[["id", "decision"]].values.tolist() == scored[["id", "decision"]].values.tolist()
    assert frame["score"].tolist() == pytest.approx(scored["score"].tolist(), abs=1e-5)
    assert json.loads(json.dumps(asdict(result)))["predictions"][0]["id"] == "m45"


def test_results_are_tables_in_which_text_stays_text(store, model, labels, tmp_path):
    rows = [{"id": "<b>x</b>", "img": "img/1.png", "text": "<script>", "label": 0, "split": "test"}]
    results = {
        "imported": memesift.embed(fakes.jsonl(labels.with_name("b.jsonl"), rows), store=store),
        "positive": memesift.info(store=store),
        "auroc_low": memesift.compare(store=store, heads="logreg", seeds=1),
        "auroc_high": memesift.evaluate(store=store, model=model, by="third"),
        "auroc": memesift.train(store=store, out=model),
        "finding": memesift.audit(store=store),
        "similarity": memesift.similar("m1", store=store, by="image"),
        "kind": memesift.explain_split(store=store, model=model),
        "decision": next(memesift.score(labels.with_name("b.jsonl"), model=model)),
        "group": memesift.load(store=store, split="test"),
    }
    for column, result in results.items():
        assert column in result.to_pandas()
        table = result._repr_html_()
        assert "<table" in table
        assert "<script" not in table
        assert "<b>" not in table
    assert "&lt;script&gt;" in results["similarity"]._repr_html_()


def test_words_find_images(store, cli):
    for words, label in (("red", 1), ("blue", 0)):
        result = cli("similar", "--text", words, "--by", "image", "--store", store, "-k", 20, "--json").json
        assert result["features"] == ["image"]
        assert {neighbour["label"] for neighbour in result["neighbours"]} == {label}


def test_the_similar_page_is_blurred_until_clicked(store, tmp_path, browser):
    memesift.similar("m1", store=store, k=3, out=tmp_path / "page.html")
    browser.get((tmp_path / "page.html").as_uri())
    images = browser.find_elements(By.TAG_NAME, "img")
    images[1].click()
    assert ["blur" in image.value_of_css_property("filter") for image in images] == [True, False, True, True]


def test_the_map_changes_colour_and_shows_a_meme_only_when_asked(store, labels, tmp_path, browser):
    wrong = [{"id": "m7", "img": "img/7.png", "text": "warm <script>", "label": 0}]
    memesift.embed(fakes.jsonl(labels.with_name("fix.jsonl"), wrong), store=store)
    memesift.audit(store=store, report=tmp_path / "page.html")
    browser.get((tmp_path / "page.html").as_uri())
    points = browser.find_elements(By.CSS_SELECTOR, ".map label")
    for colouring, sizes in (("label", [29, 31]), ("split", [15, 45]), ("error", [1, 59])):
        browser.find_element(By.ID, f"by-{colouring}").click()
        colours = pandas.Series([point.value_of_css_property("background-color") for point in points])
        assert sorted(colours.value_counts()) == sizes
    points[-1].click()
    (card,) = (card for card in browser.find_elements(By.CSS_SELECTOR, ".chosen .card") if card.is_displayed())
    image = card.find_element(By.TAG_NAME, "img")
    assert "m7 in" in card.text
    assert "<script>" in card.text
    assert "blur" in image.value_of_css_property("filter")
    image.click()
    assert image.value_of_css_property("filter") == "none"
