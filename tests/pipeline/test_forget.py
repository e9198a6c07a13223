"""`forget` takes memes out of a store and its models, also while jobs run."""

import faiss
import pytest
from sklearn.svm import SVC

import memesift
from memesift._core.errors import InputError
from memesift._core.records import l2_normalise
from memesift.heads.model import Model
from memesift.store import Store
from tests.fakes import RED, everything, jsonl, square, vote_log


def traces(store, id):
    """Return the bytes that must leave the store with this meme: its text, its image's hash and its vectors."""
    with Store(store) as opened:
        (meme,) = opened.memes.named(id)
        vectors = [opened.values(identity, [meme])[0].array for identity in opened.features.named().values()]
    vectors += [l2_normalise(vector) for vector in vectors]  # as the indexes hold them
    beginnings = [vector.astype("f2").tobytes()[:24] for vector in vectors]
    return [meme.text.encode(), meme.image_hash.encode(), *beginnings]


def assert_gone(store, id, left_behind):
    """Check that no file, search or index still has the meme, and that the store is whole."""
    assert [trace for trace in left_behind if trace in everything(store)] == []
    assert id not in [neighbour.id for neighbour in memesift.similar("m0", store=store, k=1000).neighbours]
    with Store(store) as opened, opened.catalog.reading() as db:
        for file in (store / "indexes").iterdir():
            live = [row for (row,) in db.execute("SELECT row FROM entries WHERE identity = ?", (file.stem,))]
            assert faiss.read_index(str(file)).ntotal == len(live)
    assert memesift.info(store=store, verify=True).damage == []


@pytest.fixture
def night(labels):
    """Return a label file of 300 new memes, of which two share an image."""
    rows = [{"id": f"n{n}", "img": f"night/{n}.png", "text": f"private words {n}."} for n in range(300)]
    for number, row in enumerate(rows):
        square(labels.parent / row["img"], RED, 1000 + number)
    rows[201]["img"] = rows[200]["img"]
    return jsonl(labels.with_name("night.jsonl"), rows)


def test_by_id_with_votes_and_banks(store, model, tmp_path):
    (tmp_path / "votes.csv").write_text("id,rater,label\nm41,somebody,1")
    memesift.label(tmp_path / "votes.csv", store=store)
    memesift.Banks(store).add("known", "m41", action="block")
    memesift.train(store=store, out=tmp_path / "linear", head="logreg")
    secrets = [*traces(store, "m41"), b"somebody"]
    assert all(trace in everything(store) for trace in secrets)
    assert memesift.forget("m50", store=store, models=model).retrain == []
    assert "add `models`" in memesift.forget("m41", store=store).notes[-1]
    report = memesift.forget("m41", store=store, models=[model, tmp_path / "linear"])  # it is not too late for that
    assert [stale.memes for stale in report.retrain] == [1, 1]
    assert [stale.holds_vectors for stale in report.retrain] == [False, False]
    assert b'"m41"' not in everything(model) + everything(tmp_path / "linear")
    assert report.forgotten == 0
    assert report.memes == 58
    assert report.problems[0].id == "m41"
    assert_gone(store, "m41", secrets)


def test_by_age(store, night):
    with Store(store) as opened, opened.catalog.writing() as db:
        db.execute("UPDATE memes SET added = strftime('%Y-%m-%dT%H:%M:%SZ', 'now', '-49 hours') WHERE id != 'm0'")
    secrets = traces(store, "m41")
    spared = memesift.forget(store=store, older_than="2d")
    assert spared.forgotten == 0
    assert spared.notes[0].startswith("59 old memes stay")
    assert spared.notes[0].endswith("labelled=True takes those too")
    counts = [memesift.forget(store=store, older_than=age, labelled=True).forgotten for age in ("1w", "50 hours", "2d")]
    assert counts == [0, 0, 59]
    assert_gone(store, "m41", secrets)
    for call in ({"older_than": "2m"}, {}, {"ids": "m0", "older_than": "1d"}, {"older_than": "1d", "dataset": "typo"}):
        with pytest.raises(InputError):
            memesift.forget(store=store, **call)


def test_a_dry_run_shows_what_would_go_and_changes_nothing(store, model, cli):
    store_before = everything(store)
    model_before = everything(model)
    said = cli("forget", "--where", "third=a", "--store", store, "--model", model, "--dry-run").out
    assert "would forget 20 memes, of which 20 have a label" in said
    assert "m57" in said
    assert "would erase 15 training memes" in said
    assert everything(store) == store_before
    assert everything(model) == model_before


@pytest.mark.parametrize("head", ["auto", "knn", "logreg", SVC()], ids=str)
def test_a_model_becomes_the_one_that_never_saw_the_meme(store, tmp_path, head):
    memesift.train(store=store, out=tmp_path / "erased", head=head)
    thresholds = Model.load(tmp_path / "erased").thresholds
    memesift.forget(["m3", "m4"], store=store, models=tmp_path / "erased")
    memesift.train(store=store, out=tmp_path / "fresh", head=head)
    erased = Model.load(tmp_path / "erased")
    fresh = Model.load(tmp_path / "fresh")
    assert erased.trained_on == fresh.trained_on
    assert erased.training == fresh.training
    assert erased.thresholds == thresholds
    for name, weights in fresh.head.weights_.items():
        if name != "estimator":
            assert erased.head.weights_[name] == pytest.approx(weights, abs=1e-4)


def test_a_model_that_cannot_do_without_them_is_named_and_can_be_finished(store, model, tmp_path):
    positives = [f"m{number}" for number in range(1, 60, 2)]
    report = memesift.forget(positives, store=store, models=model)
    assert report.retrain[0].holds_vectors is True
    assert "Train it again" in report.problems[0].cause
    memesift.train(store=store, out=model)
    memesift.forget(positives, store=store, models=model)
    assert b'"m1"' not in everything(model)
    assert not (model / "previous").exists()


def test_a_verdict_stays_with_a_copy_and_goes_with_the_last(store, labels, tmp_path):
    rows = [{"id": id, "img": "img/1.png", "text": "shared words"} for id in ("first", "second")]
    memesift.embed(jsonl(labels.with_name("copies.jsonl"), rows), store=store, dataset="uploads")
    memesift.label(jsonl(tmp_path / "votes.jsonl", [{"id": "first", "label": 1}]), store=store, rater="somebody")
    memesift.forget("first", store=store)
    assert vote_log(store) == [("second", "somebody", "positive")]
    with Store(store) as opened:
        assert opened.memes.get("uploads", "second").verdict == "positive"
    memesift.forget("second", store=store)
    assert b"somebody" not in everything(store)


def test_an_id_in_two_datasets_needs_a_choice(store, labels):
    memesift.embed(labels, store=store, dataset="copy")
    with pytest.raises(InputError, match="Nothing was forgotten"):
        memesift.forget("m1", store=store)
    report = memesift.forget("m1", store=store, dataset="copy")
    assert report.notes[0] == "1 other meme has the same image, whose values stay: m1 in squares"
    assert memesift.embed(store=store).encoded == 0


@pytest.mark.parametrize("command_name", ["embed", "score"])
def test_while_a_job_runs(store, model, night, tmp_path, command_name):
    memesift.embed(night, store=tmp_path / "reference")
    secrets = {id: traces(tmp_path / "reference", id) for id in ("n3", "n40", "n290")}
    early_rows = [
        {"id": "n40", "img": "night/40.png", "text": "private words 40."},
        {"id": "twin", "img": "night/50.png", "text": "t"},
    ]
    memesift.embed(jsonl(night.with_name("early.jsonl"), early_rows), store=store)
    # When they are forgotten, the job is done with n3, has the stored n40 in hand, and has not reached n290.
    # The twin shares its image with a meme that the job has in hand.
    pending = [*secrets, "twin"]

    def progress(done, total):
        if pending:
            assert memesift.forget(pending, store=store).forgotten == 3
            pending.clear()

    if command_name == "embed":
        report = memesift.embed(night, store=store, progress=progress)
        assert [problem.id for problem in report.problems] == ["n40", "n290"]
    else:
        results = list(memesift.score(night, model=model, store=store, progress=progress))
        assert {result.decision for result in results} == {"review"}
        assert [result.id for result in results if not result.kept_as] == ["n40", "n290"]
    for id, left_behind in secrets.items():
        assert_gone(store, id, left_behind)
    assert memesift.embed(store=store).encoded == 0
    assert memesift.info(store=store).memes == 357
    assert memesift.embed(night, store=store).imported == 300  # a later job is a new wish


def test_before_a_job_has_opened_the_store(store, model, labels):
    results = memesift.score(labels, model=model, store=store)
    memesift.forget("m41", store=store)
    assert [result.id for result in results if not result.kept_as] == ["m41"]
    assert memesift.info(store=store).memes == 59


def stopped_job(source, **job):
    """Start `write_scores`, and interrupt it after three results."""

    def stop(done, _):
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        memesift.write_scores(source, progress=stop, **job)


def test_a_resumed_job_keeps_new_memes_whose_ids_have_aged_out(store, model, tmp_path):
    rows = [
        {"id": f"m{number}", "img": str(square(tmp_path / f"{number}.png", RED, 900 + number))} for number in range(6)
    ]
    source = jsonl(tmp_path / "today.jsonl", rows)
    with Store(store) as opened, opened.catalog.writing() as db:
        db.execute("UPDATE memes SET added = '2020-01-01T00:00:00Z' WHERE key <= 6")
    job = {"model": model, "store": store, "dataset": "squares", "out": tmp_path / "out.jsonl", "keep": False}
    stopped_job(source, **job)
    assert memesift.forget(store=store, older_than="90d", labelled=True).forgotten == 6
    assert memesift.write_scores(source, **job).results == 6


def test_a_resumed_job_names_no_forgotten_neighbour(store, model, labels, tmp_path):
    job = {"model": model, "store": store, "out": tmp_path / "out.jsonl", "neighbours": 59}
    stopped_job(labels, **job)
    memesift.forget("m41", store=store)
    memesift.write_scores(labels, **job)
    assert "square 41" not in (tmp_path / "out.jsonl").read_text()


def test_a_damaged_predecessor_does_not_stop_it(store, model):
    memesift.train(store=store, out=model, head="knn")
    next(model.glob("previous/head-*")).write_bytes(b"")
    report = memesift.forget("m3", store=store, models=model)
    assert report.forgotten == 1
    assert len(report.retrain) == 1
    assert "so delete it" in report.problems[0].cause
