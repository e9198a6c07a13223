"""Calls that could give a wrong result in silence, or an error with the wrong cause, do neither."""

import sqlite3
from contextlib import closing

import pytest
from PIL import Image

import memesift
from memesift._core import splits
from memesift._core.errors import InputError, MemesiftError
from memesift.embedder.runtime.probes import probes
from memesift.store import Store
from tests import fakes

HELD_OUT = "test-dev dev_test val_test held_out Hold-Out test_eval devtest testA TestDev test2017 minival unseen"


@pytest.mark.parametrize("name", HELD_OUT.split())
def test_a_held_out_split_is_never_trained_on(store, labels, tmp_path, name):
    rows = [{"id": "a", "img": "img/1.png", "text": "a", "label": 1, "split": name}]
    memesift.embed(fakes.jsonl(labels.with_name("more.jsonl"), rows), store=store)
    if name != "unseen":
        named = fakes.jsonl(labels.with_name(f"{name}.jsonl"), [{"id": "b", "img": "img/2.png", "label": 0}])
        memesift.embed(named, store=store)
    assert memesift.train(store=store, out=tmp_path / "m", head="logreg").training.n == 45


@pytest.mark.parametrize("name", ["contest", "latest", "protests", "devil", "trainval", "train_dev", "valley"])
def test_other_names_hold_nothing_out(name):
    assert splits.held_out([name]) is False
    assert splits.from_file_name(name) is None


@pytest.mark.parametrize(
    ("features", "groups", "grouped", "noted"),
    [
        ("sbert,pdq", 12, "near-duplicates by `pdq`", "`pdq`"),
        ("sbert,segments", 12, "near-duplicates by `segments`", "`segments`"),
        ("sbert", 24, "identical files", "only identical files"),
    ],
)
def test_near_duplicates_without_the_image_feature(
    fake_encoders, tmp_path, monkeypatch, features, groups, grouped, noted
):
    monkeypatch.setattr("memesift.embedder.checkpoints.timm_models.resolve", lambda name: (name, name))
    rows = []
    for number, image in enumerate(probes(12)):
        for quality in (90, 70):
            image.resize((200, 200), Image.Resampling.BOX).save(tmp_path / f"{number}-{quality}.jpg", quality=quality)
            rows.append({"img": f"{number}-{quality}.jpg", "text": str(len(rows)), "label": number % 2})
    memesift.embed(fakes.jsonl(tmp_path / "memes.jsonl", rows), store=tmp_path / "s", features=features)
    comparison = memesift.compare(store=tmp_path / "s", heads="logreg", features="sbert", seeds=1)
    assert len({prediction.group for prediction in comparison.predictions}) == groups
    assert f"{grouped} kept in one fold" in comparison.protocol
    assert any(noted in note for note in comparison.notes)


def test_only_damage_is_called_damage(store, model, labels):
    with memesift.Scorer(model, store=store) as scorer:
        results = scorer.score([labels.parent / "img/1.png"])
    with pytest.raises(MemesiftError, match="has been closed"):
        list(results)
    with (
        pytest.raises(MemesiftError, match="refused: NOT NULL"),
        Store(store) as opened,
        opened.catalog.writing() as db,
    ):
        db.execute("INSERT INTO banks VALUES ('a', NULL)")
    with closing(sqlite3.connect(store / "catalog.sqlite")) as db:
        (page,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'memes'").fetchone()
    with (store / "catalog.sqlite").open("r+b") as file:
        file.seek(4096 * (page - 1))
        file.write(bytes(4096))
    with pytest.raises(MemesiftError, match="is damaged"):
        memesift.info(store=store)


@pytest.mark.parametrize(
    ("function", "wrong"),
    [
        ("similar", {"query": [["m1", "m2"]]}),
        ("similar", {"query": ["m1", None]}),
        ("similar", {"query": 1}),
        ("similar", {"query": "m1", "k": "3"}),
        ("similar", {"text": ["a", "b"]}),
        ("compare", {"group": ["third"]}),
        ("compare", {"settings": "c=1"}),
        ("compare", {"features": None}),
        ("load", {"split": ["train", "test"]}),
        ("load", {"features": [1]}),
        ("embed", {"sources": [None]}),
    ],
)
def test_an_argument_of_the_wrong_type(store, function, wrong):
    with pytest.raises(InputError, match=r"[Ee]xpected .*, and got"):
        getattr(memesift, function)(store=store, **wrong)


@pytest.mark.parametrize(
    "line",
    [
        "evaluate --store store --model model --model other",
        "score a.png --model=model --model other",
        "train --store store --out m --head knn --head logreg",
        "train --store store --out m --set k=1 --set k=2",
        "bank list --store store --store other",
    ],
)
def test_a_flag_that_comes_twice_is_refused(model, cli, monkeypatch, line):
    monkeypatch.chdir(model.parent)
    run = cli(*line.split())
    assert run.code == 2
    assert "takes one value" in run.err


def test_train_names_the_tokens_that_it_passes_over(store, tmp_path):
    @memesift.register_encoder
    class Grid(fakes.Pixels):
        name = "grid"
        kind = "tokens"

        def encode(self, batch):
            return [pixels.reshape(16, 3) for pixels in batch]

    memesift.embed(store=store, features="grid")
    assert any(note.startswith("left out `grid`") for note in memesift.train(store=store, out=tmp_path / "m").notes)


def test_explanations_without_a_store_do_not_depend_on_order(fake_encoders, tmp_path):
    rows = []
    for number in range(30):
        image = fakes.square(tmp_path / f"{number}.png", seed=number)
        label = number % 2
        rows.append({"id": number, "img": str(image), "text": "a", "caption": "y" if label else "x", "label": label})
    memesift.embed(fakes.jsonl(tmp_path / "a.jsonl", rows), store=tmp_path / "s")
    memesift.train(store=tmp_path / "s", out=tmp_path / "m", features="image,caption")

    def explanations(*ordered_rows):
        results = memesift.score(fakes.jsonl(tmp_path / "b.jsonl", ordered_rows), model=tmp_path / "m", explain=True)
        return {result.id: result.explanation for result in results}

    forwards = explanations(rows[0], rows[1])
    backwards = explanations(rows[1], rows[0])
    assert forwards == backwards
    assert forwards["1"].modalities["caption"] > 0
    assert forwards["0"].modalities["caption"] < 0
