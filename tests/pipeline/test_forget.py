import faiss
import pytest

import memesift
from memesift._core.errors import InputError
from memesift._core.records import l2_normalise
from memesift.store import Store
from tests.fakes import RED, everything, jsonl, square


def traces(store, id):
    """What must leave the store's bytes."""
    with Store(store) as opened:
        (meme,) = opened.memes.named(id)
        vectors = [opened.values(identity, [meme])[0].array for identity in opened.features.named().values()]
    forms = [form.astype("f2").tobytes()[:24] for vector in vectors for form in (vector, l2_normalise(vector))]
    return [meme.text.encode(), meme.image_hash.encode(), *forms]


def assert_gone(store, id, left_behind):
    assert [trace for trace in left_behind if trace in everything(store)] == []
    assert id not in [found.id for found in memesift.similar("m0", store=store, k=1000).neighbours]
    with Store(store) as opened, opened.catalog.reading() as db:
        for file in (store / "indexes").iterdir():
            live = [row for (row,) in db.execute("SELECT row FROM entries WHERE identity = ?", (file.stem,))]
            assert faiss.read_index(str(file)).ntotal == len(live)
    assert memesift.info(store=store, verify=True).damage == []


@pytest.fixture
def night(labels):
    rows = [{"id": f"n{n}", "img": f"night/{n}.png", "text": f"private words {n}."} for n in range(300)]
    for number, row in enumerate(rows):
        square(labels.parent / row["img"], RED, 1000 + number)
    rows[201]["img"] = rows[200]["img"]
    return jsonl(labels.with_name("night.jsonl"), rows)


def test_by_id_with_votes_and_banks(store, model, tmp_path):
    (tmp_path / "votes.csv").write_text("id,rater,label\nm41,somebody,1")
    memesift.label(tmp_path / "votes.csv", store=store), memesift.Banks(store).add("known", "m41", action="block")
    memesift.train(store=store, out=tmp_path / "linear", head="logreg")
    secrets = [*traces(store, "m41"), b"somebody"]
    assert all(trace in everything(store) for trace in secrets)
    assert memesift.forget("m50", store=store, models=model).retrain == []
    for _ in range(2):  # asked again, it still names the models
        report = memesift.forget("m41", store=store, models=[model, tmp_path / "linear"])
        assert [(stale.memes, stale.holds_vectors) for stale in report.retrain] == [(1, True), (1, False)]
    assert (report.forgotten, report.memes, report.problems[0].id) == (0, 58, "m41")
    assert_gone(store, "m41", secrets)


def test_by_age(store, night):
    with Store(store) as opened, opened.catalog.writing() as db:
        db.execute("UPDATE memes SET added = strftime('%Y-%m-%dT%H:%M:%SZ', 'now', '-49 hours') WHERE id != 'm0'")
    secrets = traces(store, "m41")
    assert [memesift.forget(store=store, older_than=age).forgotten for age in ("1w", "50 hours", "2d")] == [0, 0, 59]
    assert_gone(store, "m41", secrets)
    for call in ({"older_than": "2m"}, {}, {"ids": "m0", "older_than": "1d"}, {"older_than": "1d", "dataset": "typo"}):
        with pytest.raises(InputError):
            memesift.forget(store=store, **call)


def test_an_id_in_two_datasets_needs_a_choice(store, labels):
    memesift.embed(labels, store=store, dataset="copy")
    with pytest.raises(InputError, match="Nothing was forgotten"):
        memesift.forget("m1", store=store)
    assert "same image, whose values stay: m1 in squares" in memesift.forget("m1", store=store, dataset="copy").notes[0]
    assert memesift.embed(store=store).encoded == 0


@pytest.mark.parametrize("command_name", ["embed", "score"])
def test_while_a_job_runs(store, model, night, tmp_path, command_name):
    memesift.embed(night, store=tmp_path / "reference")
    secrets = {id: traces(tmp_path / "reference", id) for id in ("n3", "n40", "n290")}
    memesift.embed(
        jsonl(
            night.with_name("early.jsonl"),
            [
                {"id": "n40", "img": "night/40.png", "text": "private words 40."},
                {"id": "twin", "img": "night/50.png", "text": "t"},
            ],
        ),
        store=store,
    )
    pending = [*secrets, "twin"]  # done; stored and in the job's hands; not reached; sharing an image with one in hand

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
    assert (memesift.embed(store=store).encoded, memesift.info(store=store).memes) == (0, 357)
    assert memesift.embed(night, store=store).imported == 300  # a later job is a new wish


def test_before_a_job_has_opened_the_store(store, model, labels):
    results = memesift.score(labels, model=model, store=store)
    memesift.forget("m41", store=store)
    assert ([result.id for result in results if not result.kept_as], memesift.info(store=store).memes) == (["m41"], 59)
