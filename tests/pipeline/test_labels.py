"""`label` and `export`, and the order of labelling."""

import csv

import numpy as np
import pyarrow.parquet
import pytest

import memesift
from memesift._core.errors import InputError
from memesift.heads.active_learning import next_to_label
from memesift.store import Store
from tests import fakes
from tests.fakes import BLUE, square


def labels_of(store, *ids):
    with Store(store) as opened:
        return [opened.memes.named(id)[0].label for id in ids]


@pytest.fixture
def vote(store, tmp_path):
    """Return a function that imports votes from the text of a CSV file, in which " / " ends a line."""

    def run(text, **options):
        (tmp_path / "votes.csv").write_text(text.replace(" / ", "\n"))
        return memesift.label(tmp_path / "votes.csv", store=store, **options)

    return run


def test_votes_combine_by_majority(vote, store, labels, tmp_path, monkeypatch):
    fakes.forbid_networks(monkeypatch.setattr)
    report = vote(
        "id,rater,verdict / m0,a,hateful / m0,b,1 / m0,c,no / "
        "m1,a,1 / m1,b,0 / m2,a,0 / m2,b,0 / m2,c,Not a meme / m3,a,"
    )
    assert report.votes == 8
    assert report.blank == 1
    assert report.raters == 3
    assert report.positive == 1
    assert report.ties == 1
    assert report.not_memes == 1
    # Neither of these undoes a vote.
    memesift.embed(labels, store=store)
    memesift.embed(store=store)
    assert labels_of(store, "m0", "m1", "m2", "m3") == [1, None, None, 1]
    assert memesift.info(store=store).memes == 59
    assert memesift.train(store=store, out=tmp_path / "m").training.n == 43
    assert "m2" not in [neighbour.id for neighbour in memesift.similar("m0", store=store, k=100).neighbours]
    vote("id,label / m1,1 / m2,0", rater="c")
    assert labels_of(store, "m1", "m2") == [1, 0]
    assert memesift.info(store=store).memes == 60
    with Store(store) as opened:
        for rater in "abc":
            opened.votes.cast(opened.memes.named("m0")[0], rater, None)
    assert labels_of(store, "m0") == [0]


def test_bad_rows_are_listed(vote):
    report = vote("id,label / m0,1 / m0,1 / m0,0 / typo,1 / ,1")
    assert [(problem.line, problem.cause[:14]) for problem in report.problems] == [
        (4, "the same rater"),
        (5, "no meme in the"),
        (6, "names no meme:"),
    ]
    with pytest.raises(InputError, match=r"votes\.csv:3: can't tell"):
        vote("id,label / m0,1 / m1,perhaps")
    with pytest.raises(InputError, match="no label column"):
        vote("id,decision / m0,review")


def test_a_jobs_csv_comes_back_with_verdicts(model, store, labels, vote, tmp_path):
    (labels.parent / "x.csv").write_text("id,img\nm0,img/1.png\n-7,img/3.png\n")
    memesift.write_scores(labels.parent / "x.csv", model=model, store=store, out=tmp_path / "r.csv")
    head, *rows = (tmp_path / "r.csv").read_text("utf-8-sig").replace("\r", "").splitlines()
    lines = [f"{head},verdict"] + [f"{row},block" for row in rows]
    assert vote(" / ".join(lines)).positive == 2
    assert labels_of(store, "m0", "-7") == [0, 1]


def test_multi3hates_votes_give_its_published_labels(fake_encoders, shared, tmp_path):
    folder = shared / "multi3hate"
    store = tmp_path / "s"
    memesift.embed(folder / "captions/en.csv", store=store, features="sbert")
    report = memesift.label(folder / "votes.csv", store=store, where={"dataset_language": "en"})
    assert report.votes == 1388
    assert report.rejected == 0
    assert report.memes == 300
    with (folder / "final_annotations.csv").open() as file:
        published = {row["Meme ID"]: int(row["US"]) for row in csv.DictReader(file)}
    ours = dict(zip(published, labels_of(store, *published), strict=True))
    assert {id: label for id, label in ours.items() if label not in (None, published[id])} == {}


def test_export(store, labels, vote, tmp_path):
    vote("id,rater,label / m0,a,1 / m0,b,0")
    memesift.embed(labels.parent / "img/1.png", store=store, features="ocr,text")
    report = memesift.export(store=store, out=tmp_path / "all.npz")
    assert report.memes == 61
    assert report.features == ["image", "sbert", "stance", "text"]
    assert len(report.notes) == 3
    assert report.notes[0] == "1 meme lacks `sbert`, which is empty for it"
    memesift.export(store=store, out=tmp_path / "all.parquet", features="image,ocr,text")
    rows = pyarrow.parquet.read_table(tmp_path / "all.parquet").to_pylist(maps_as_pydicts="strict")
    assert rows[0]["label"] is None
    assert rows[0]["verdict"] == "tie"
    assert rows[0]["votes"] == {"a": "positive", "b": "negative"}
    assert rows[1]["ocr"] == "printed red"
    assert rows[1]["text"] == "warm square 1"
    assert rows[2]["ocr"] is None
    with np.load(tmp_path / "all.npz") as arrays, Store(store) as opened:
        vectors = [value.array for value in opened.values(opened.features.named()["image"], list(opened.memes))]
        assert np.array_equal(arrays["image"], vectors)
        assert np.array_equal([row["image"] for row in rows], vectors)
        assert arrays["label"][:3].tolist() == [-1, 1, 0]
        assert arrays["id"][1] == "m1"
        assert np.isnan(arrays["sbert"][60]).all()
    assert memesift.export(store=store, out=tmp_path / "t.parquet", split="test", features="none").memes == 15


def test_the_order_seeks_doubt_crowds_and_what_is_unknown():
    rng = np.random.default_rng(0)
    crowd = np.repeat([0, 1, 2, 3, 1], [60, 60, 60, 3, 40])  # the last 40 are labelled
    vectors = rng.normal(size=(4, 32))[crowd] + 0.3 * rng.normal(size=(len(crowd), 32))
    chosen = next_to_label([vectors], [], np.where(crowd[:183] == 2, 0.001, 1.0), 20, rng)
    assert [place for place, (_, at_random) in enumerate(chosen) if at_random] == [9, 19]
    assert len({row for row, _ in chosen}) == 20
    assert {crowd[row] for row, _ in chosen[:5]} == {0}


def test_a_budget_is_a_share_of_the_traffic_and_not_of_a_labelled_set(store, labels, tmp_path):
    for number in range(255):
        square(tmp_path / "traffic" / f"{number}.png", BLUE, 1000 + number)
    memesift.embed(tmp_path / "traffic", store=store)
    memesift.train(store=store, out=tmp_path / "m", review="budget=20%")
    results = list(memesift.score(tmp_path / "traffic", model=tmp_path / "m", store=store))
    assert sum(result.decision == "review" for result in results) == pytest.approx(0.2 * 255, abs=1)


@pytest.mark.parametrize("column", ["dataset", "Data Set"])
def test_a_vote_for_another_datasets_meme_is_not_cast(vote, store, column):
    report = vote(f"id,verdict,{column} / m0,1,elsewhere / m2,1,squares")
    assert report.votes == 1
    assert labels_of(store, "m0", "m2") == [0, 1]
