"""A verdict belongs to content, two people's posts stay apart, and only one model makes the review queue."""

import csv
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from PIL import Image

import memesift
from memesift.heads.model import Model
from memesift.store import Store
from tests.fakes import BLUE, RED, jsonl, square, vote_log

RELEASED = Path(__file__).parents[1] / "released"


@pytest.fixture
def post(model, store, tmp_path):
    """Return a function that scores or embeds rows into the dataset `live`. Their image is `a.png` by default."""
    square(tmp_path / "a.png", RED, 700)
    square(tmp_path / "b.png", RED, 701)

    def run(*rows, command="score"):
        source = jsonl(tmp_path / "live.jsonl", [{"img": "a.png"} | row for row in rows])
        if command == "embed":
            return memesift.embed(source, store=store, dataset="live")
        return list(memesift.score(source, model=model, store=store, dataset="live"))

    return run


@pytest.fixture
def vote(store, tmp_path):
    """Return a function that imports a file of verdicts, which it takes as `id=verdict`."""

    def run(file="votes.jsonl", rater=None, **verdicts):
        rows = [{"id": id, "verdict": verdict} for id, verdict in verdicts.items()]
        return memesift.label(jsonl(tmp_path / file, rows), store=store, rater=rater)

    return run


def live(store):
    """Return the memes of the dataset `live`."""
    with Store(store) as opened:
        return [meme for meme in opened.memes if meme.dataset == "live"]


def queue(store):
    """Return the id and the post of each meme that waits for review."""
    with Store(store) as opened:
        return [(meme.id, meme.post) for meme in opened.decisions.queue(100, "someone")]


def exported(store):
    """Export the verdicts, and return each meme's action by its id."""
    memesift.export(store=store, out=store.parent / "verdicts.csv", verdicts=True)
    with (store.parent / "verdicts.csv").open(encoding="utf-8-sig") as file:
        return {row["id"]: row["action"] for row in csv.DictReader(file)}


@pytest.mark.parametrize("command", ["score", "embed"])
def test_copies_share_a_verdict_also_if_they_come_later(post, vote, store, command):
    post({"id": "x"}, {"id": "y"}, {"id": "other", "post": "hello"}, command=command)
    vote(x=1)
    post({"id": "z"}, command=command)
    assert exported(store) == dict.fromkeys("xyz", "remove")
    assert "z" not in dict(queue(store))


def test_the_store_and_a_meme_spell_its_content_alike(post, store):
    post({"id": "a"}, {"id": "b", "text": "h4te  café"}, {"id": "c", "post": "words"}, {"id": "d", "text": ""})
    with Store(store) as opened, opened.catalog.reading() as db:
        stored = [content for (content,) in db.execute("SELECT content FROM memes ORDER BY key")]
        assert stored == [meme.content_key for meme in opened.memes]


def test_a_cleared_meme_that_returns_with_an_attack_is_asked_about_again(post, vote, store):
    post({"id": "x"})
    vote(x=0)
    post({"id": "x", "post": "rude words"})
    assert [words for _, words in queue(store)] == ["rude words"]
    assert exported(store) == {"x": "clear"}


@pytest.mark.parametrize("change", [{"text": "other words"}, {"post": "more"}, {}], ids=["text", "post", "image"])
def test_changed_content_has_no_verdict_until_it_is_changed_back(post, vote, store, tmp_path, change):
    row = {"id": "x", "text": "words", "post": "hello"}
    post(row, command="embed")
    vote(x=1)
    square(tmp_path / "a.png", RED, 700 if change else 702)
    post(row | change, command="embed")
    assert exported(store) == {}
    square(tmp_path / "a.png", RED, 700)
    post(row, command="embed")
    assert exported(store) == {"x": "remove"}


def test_a_vote_on_an_upload_leaves_the_label_of_its_copy_in_a_labelled_set(post, vote, store, labels):
    post({"id": "x", "img": str(labels.parent / "img/59.png"), "text": "warm square 59"})
    vote(x=0)
    assert exported(store) == {"x": "clear"}
    assert memesift.evaluate(store=store, model=store.parent / "model").predictions[-1].label == 1


@pytest.mark.parametrize("commands", [("embed", "embed"), ("score", "score"), ("embed", "score"), ("score", "embed")])
@pytest.mark.parametrize("named", [{}, {"id": "7"}], ids=["by file", "by id"])
def test_two_peoples_posts_are_never_merged(post, store, commands, named):
    alice = {"user": "alice", "e-mail": "alice@example.org"}
    post(named | alice | {"post": "hello"}, command=commands[0])
    for _ in range(2):
        post(named | {"user": "bob"}, command=commands[1])
    assert [(meme.post, meme.columns) for meme in live(store)] == [("hello", alice), (None, {"user": "bob"})]
    assert memesift.forget(store=store, where={"user": "alice"}).forgotten == 1


def test_a_file_name_with_other_metadata_is_another_post_whatever_the_columns_are_called(post, store):
    post({"Benutzer": "alice", "Telefon": "1"}, command="embed")
    post({"Benutzer": "bob"}, command="embed")
    assert [meme.columns for meme in live(store)] == [{"Benutzer": "alice", "Telefon": "1"}, {"Benutzer": "bob"}]


def test_one_file_may_list_two_peoples_posts_of_one_image(post, store):
    assert post({"author": "alice"}, {"author": "bob"}, command="embed").rejected == 0
    assert len(live(store)) == 2


def test_a_corrected_label_or_count_is_the_same_post(post, store):
    for label in (0, 1):
        post({"user": "alice", "post": "hello", "label": label, "likes": label}, command="embed")
    assert [meme.label for meme in live(store)] == [1]


def test_each_file_is_a_rater_unless_one_is_named(post, vote, store):
    post({"id": "x"})
    vote("alice/votes.jsonl", x=1)
    assert vote("bob/votes.jsonl", x=0).ties == 1
    assert vote("bob/votes.jsonl", x=1).positive == 1
    vote("third.jsonl", rater="eve", x=0)
    vote("fourth.jsonl", rater="Eve", x=1)
    with Store(store) as opened:
        assert list(opened.votes.on(live(store)[0]).values()) == ["positive"] * 3


@pytest.mark.parametrize("label", [{}, {"label": 1}], ids=["one verdict", "a label file"])
def test_500_reposts_train_the_same_model_as_one(post, vote, store, tmp_path, label):
    post({"id": "x"} | label, command="embed")
    vote(x=1)
    one = memesift.train(store=store, out=tmp_path / "one", review="budget=20%")
    post(*({"id": f"r{number}"} | label for number in range(500)), command="embed")
    many = memesift.train(store=store, out=tmp_path / "many", review="budget=20%")
    assert many.fingerprint == one.fingerprint
    assert many.operating_points == one.operating_points


def test_reposts_with_other_bytes_count_once_too(post, store, tmp_path):
    image = Image.open(tmp_path / "a.png")
    for number in range(40):
        image.putpixel((0, 0), (number, 0, 0))
        image.save(tmp_path / f"repost{number}.png")
    post(*({"img": f"repost{number}.png", "text": "the same", "label": 1} for number in range(40)), command="embed")
    assert memesift.train(store=store, out=tmp_path / "new").training.n == 46


def test_trying_a_model_leaves_the_queue_as_it_is(post, store, model, tmp_path):
    post({"id": "x"}, {"id": "y", "img": "b.png"})
    before = queue(store)
    assert before != []
    trial = shutil.copytree(model, tmp_path / "trial")
    memesift.train(store=store, out=trial, review=1.0)
    for sources in (None, tmp_path / "live.jsonl"):
        report = memesift.write_scores(sources, model=trial, store=store, dataset="live", out=tmp_path / "trial.csv")
        assert report.decisions["review"] == 0
        assert "update_queue" in report.notes[-1]
        assert queue(store) == before
    list(memesift.score(model=trial, store=store, update_queue=True))
    assert queue(store) == []


def test_the_queue_follows_its_own_models_folder_and_takes_no_labelled_set(post, store, model):
    post({"id": "x"})
    memesift.train(store=store, out=model, review=1.0)
    list(memesift.score(model=model, store=store))
    assert queue(store) == []
    memesift.rollback(model=model)
    list(memesift.score(model=model, store=store))
    assert queue(store) == [("x", None)]


def test_an_older_stores_votes_on_copies_all_reach_their_content(tmp_path):
    store = shutil.copytree(RELEASED / "format-2/store", tmp_path / "store")
    with closing(sqlite3.connect(store / "catalog.sqlite")) as db, db:
        copied = "picture, text, text_source, columns, picture_hash, text_hash, both_hash"
        for id, rater, vote in (
            ("c1", "a", "negative"),
            ("c2", "a", "positive"),
            ("c3", "b", "positive"),
            ("c4", "", ""),
        ):
            key = db.execute(
                f"INSERT INTO memes (dataset, id, listings, verdict, {copied}) "
                f"SELECT 'live', ?, '[]', nullif(?, ''), {copied} FROM memes WHERE id = '010'",
                (id, vote),
            ).lastrowid
            if not rater:
                continue
            for table in ("votes", "history"):
                db.execute(f"INSERT INTO {table} (meme, rater, vote) VALUES (?, ?, ?)", (key, rater, vote))
    history = vote_log(store)
    with Store(store) as opened:
        opened.commit([], [])
        assert vote_log(store) == history
        assert opened.votes.on(live(store)[3]) == {"a": "positive", "b": "positive"}
        assert opened.memes.get("weather", "010").label == 0
    assert [meme.verdict for meme in live(store)] == ["positive"] * 4


def test_train_keeps_a_columns_values_in_one_fold_and_says_so(fake_encoders, tmp_path):
    rows = []
    for number in range(60):  # a template's colour says nothing of other templates' labels
        template = number % 12
        square(tmp_path / f"{number}.png", RED if template % 4 < 2 else BLUE, number)
        rows.append({"img": f"{number}.png", "text": f"t{template}", "label": template % 2, "template": template})
    memesift.embed(jsonl(tmp_path / "memes.jsonl", rows), store=tmp_path / "store")
    asked = {"store": tmp_path / "store", "out": tmp_path / "model"}
    assert memesift.train(**asked).held_out.auroc > 0.9
    report = memesift.train(**asked, group="template")
    assert report.held_out.auroc < 0.7
    assert "`template`" in report.protocol
    assert Model.load(tmp_path / "model").asked["group"] == "template"
    assert "`template`" in memesift.compare(store=asked["store"], heads="logreg", group="template", seeds=1).protocol
