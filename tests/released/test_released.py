"""Stores and models in each released format open, whole, and give the scores that they gave then."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import pyarrow.parquet
import pytest

import memesift
from memesift._core.records import digest
from memesift.heads import model
from memesift.moderation.review.summaries import summary_of
from memesift.store import Store, catalog
from tests.fakes import everything, forbid_networks, jsonl, vote_log

HERE = Path(__file__).parent
MODELS = sorted(HERE.glob("format-*/models/*"))
FORMATS = sorted(store.parent for store in HERE.glob("format-*/store"))


FIRST_VOTES = [["042", "b", "negative"], ["042", "a", "positive"], ["041", "b", "positive"], ["041", "a", "positive"]]


def contents(folder):
    """Each meme, with a hash of its values."""
    memesift.export(store=folder / "store", out=folder / "all.parquet", features="image,sbert,tokens")
    return [
        [row[field] for field in ("dataset", "id", "text", "text_source", "label", "verdict", "splits")]
        + [dict(row["votes"]), digest(json.dumps([row["image"], row["sbert"], row["tokens"]]))]
        for row in pyarrow.parquet.read_table(folder / "all.parquet").to_pylist()
    ]


def decided(store):
    """The posts with their decisions, and the history of votes."""
    with Store(store) as opened:
        memes = list(opened.memes)
        decisions = opened.decisions.of(memes)
    posts = [[m.id, m.post, m.columns["user"], decisions[m.dataset, m.id].result["decision"]] for m in memes if m.post]
    return [posts, [list(cast) for cast in reversed(vote_log(store))]]


def decided_votes(opened, id):
    content = opened.memes.get("weather", id).content_key
    return [(cast.rater, cast.vote) for cast in opened.votes.standing(content)]


def judged(store):
    with Store(store) as opened:
        return [[label.meme.id, label.probability] for label in opened.judge_labels.all()]


def listing(folder):
    with Store(folder / "store") as store:
        rows = [{"id": meme.id, "img": str(meme.image), "text": meme.text} for meme in store.memes]
    return jsonl(folder / "memes.jsonl", rows[-6:])


def scores(folder, head, store):
    job = {"model": folder / "models" / head, "store": store, "keep": False, "trust_text": True, "device": "cpu"}
    results = memesift.score(listing(folder), **job)
    return {result.id: [result.decision, result.fingerprint, result.score] for result in results}


def test_the_formats_that_are_written_have_samples():
    assert (HERE / f"format-{catalog.FORMAT}/store").is_dir()
    assert (HERE / f"format-{model.FORMAT}/models").is_dir()


@pytest.fixture
def copy(request, tmp_path):
    folder = shutil.copytree(request.param, tmp_path / "copy")
    if not (folder / "store").exists():  # its models were trained on the first one
        shutil.copytree(FORMATS[0] / "store", folder / "store")
    return folder, json.loads((folder / "expected.json").read_text())


@pytest.mark.parametrize("copy", FORMATS, indirect=True, ids=lambda path: path.name)
def test_a_store(copy, monkeypatch):
    (folder, expected), store = copy, copy[0] / "store"
    forbid_networks(monkeypatch.setattr)
    found = memesift.info(store=store, verify=True)
    assert (found.damage, [(bank.name, bank.entries) for bank in found.banks]) == ([], [("known", 1)])
    assert contents(folder) == expected["store"]
    assert decided(store) == expected.get("decided", [[], FIRST_VOTES])
    assert judged(store) == expected.get("judged", [])
    assert memesift.embed(store=store, features="image,tokens").encoded == 0
    assert [one.label for one in memesift.similar("001", store=store, k=3).neighbours] == [1] * 3
    assert memesift.forget("002", store=store).memes == found.memes - 1


@pytest.mark.parametrize("copy", FORMATS, indirect=True, ids=lambda path: path.name)
def test_a_store_trains_a_new_model(default_checkpoints, copy):
    folder, _ = copy
    assert memesift.train(store=folder / "store", out=folder / "new").held_out.auroc > 0.9


@pytest.mark.parametrize("copy", FORMATS[:1], indirect=True)
def test_a_store_of_format_1_is_migrated_by_its_first_commit_and_not_by_reading(copy):
    (folder, expected), store = copy, copy[0] / "store"
    before = everything(store)
    with Store(store) as reader, Store(store) as writer:
        assert (contents(folder), decided(store), everything(store)) == (expected["store"], [[], FIRST_VOTES], before)
        meme = reader.memes.get("weather", "001")
        with suppress(KeyError), writer.catalog.writing():
            writer.votes.cast(meme, "c", "negative")
            raise KeyError
        assert (writer.votes.on(meme), memesift.info(store=store).format) == ({}, 1)
        writer.commit([meme.changed(post="some words")], [])
        assert (reader.memes.get("weather", "001").post, reader.catalog.format) == ("some words", catalog.FORMAT)
        assert decided_votes(reader, "042") == [("a", "positive"), ("b", "negative")]
    assert [list(cast) for cast in reversed(vote_log(store))] == FIRST_VOTES
    assert (contents(folder), memesift.Banks(store).list().banks[0].entries) == (expected["store"], 1)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")  # the scores show what holds
@pytest.mark.parametrize(("copy", "head"), [(path.parents[1], path.name) for path in MODELS], indirect=["copy"])
def test_a_model(copy, head):
    folder, expected = copy
    then = {id: [*rest, pytest.approx(score, abs=1e-3)] for id, (*rest, score) in expected["scores"][head].items()}
    assert scores(folder, head, folder / "store") == then


@pytest.mark.parametrize("copy", FORMATS[:1], indirect=True, ids=lambda path: path.name)
def test_new_vectors_fit_an_old_model(default_checkpoints, copy):
    folder, expected = copy
    now, then = (
        [score for *_, score in one.values()] for one in (scores(folder, "logreg", None), expected["scores"]["logreg"])
    )
    assert now == pytest.approx(then, abs=0.01)


@pytest.mark.parametrize("copy", FORMATS[1:2], indirect=True)
def test_a_store_of_format_2_gains_its_views_from_one_embed(default_checkpoints, copy):
    folder, expected = copy
    store = folder / "store"
    assert memesift.embed(store=store).encoded == 1  # the lack of a post. `score` had kept the others
    assert memesift.embed(store=store).encoded == 0
    assert memesift.info(store=store).format == catalog.FORMAT
    assert contents(folder) == expected["store"]
    assert decided(store) == expected["decided"]


@pytest.mark.parametrize("copy", FORMATS[:2], indirect=True, ids=lambda path: path.name)
def test_the_first_vote_on_an_older_store_meets_no_false_conflict(copy):
    with Store(copy[0] / "store") as store:
        seen = summary_of(store, store.memes.get("weather", "041"))
        store.commit([], [])
        assert summary_of(store, store.memes.get("weather", "041")) == seen
