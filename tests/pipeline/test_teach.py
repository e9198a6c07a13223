"""`teach`, and the judge's labels: `train` learns from them, and nothing takes them for a person's."""

import csv

import numpy as np
import pytest

import memesift
from memesift._core.errors import InputError
from memesift.heads.evaluation.judge_cutoff import fit_cutoff
from memesift.heads.model import Model
from memesift.moderation.retraining import train_candidate
from memesift.store import Store
from tests.fakes import BLUE, RED, jsonl, square
from tests.model_server import Reply, words_of, yes_with


@pytest.fixture
def unlabelled(fake_encoders, tmp_path):
    """Return a store whose red squares are to be flagged. Only the last 20, the test split, have a label."""
    rows = []
    for number in range(80):
        image = square(tmp_path / f"feed/{number}.png", RED if number % 2 else BLUE, seed=number)
        row = {"id": f"m{number}", "img": str(image), "text": f"{'guilty' if number % 2 else 'calm'} {number}"}
        if number >= 60:
            row |= {"label": number % 2, "split": "test"}
        rows.append(row)
    memesift.embed(jsonl(tmp_path / "feed/rows.jsonl", rows), store=tmp_path / "store")
    return tmp_path / "store"


def write_csv(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def vote(store, tmp_path, votes):
    memesift.label(write_csv(tmp_path / "votes.csv", ["id", "label"], votes), store=store)


def test_train_learns_from_the_judge_and_prints_no_figure_from_it(unlabelled, server, tmp_path):
    report = memesift.teach(store=unlabelled, judge=server.address, count=40)
    assert report.taught == 40
    assert report.judge.requests == 40
    assert report.agreement is None
    trained = memesift.train(store=unlabelled, out=tmp_path / "m")
    assert trained.head == "auto"
    assert trained.training.taught == 40
    assert trained.training.labels == 0
    assert trained.held_out is None
    assert trained.calibrated is False
    assert [(point.recall, point.precision) for point in trained.operating_points] == [(None, None)]
    assert memesift.evaluate(store=unlabelled, model=tmp_path / "m").auroc == 1


def test_it_goes_on_where_it_stopped_and_leaves_the_test_split_alone(unlabelled, server):
    counts = [memesift.teach(store=unlabelled, judge=server.address, count=45).taught for _ in range(3)]
    assert counts == [45, 15, 0]
    assert len({words_of(request) for request in server.requests}) == len(server.requests) == 60
    with Store(unlabelled) as opened:
        assert {label.meme.id for label in opened.judge_labels.all()} == {f"m{n}" for n in range(60)}


def test_its_labels_are_no_verdicts(unlabelled, server, tmp_path):
    memesift.teach(store=unlabelled, judge=server.address, count=60)
    assert (memesift.load(store=unlabelled).labels[:60] == -1).all()
    with Store(unlabelled) as opened:
        assert [meme.verdict for meme in opened.memes] == [None] * 80
        assert opened.judge_labels.counts() == {"stand-in": 60}


def test_a_persons_vote_outranks_it_and_measures_it(unlabelled, server, tmp_path):
    memesift.teach(store=unlabelled, judge=server.address, count=60)
    vote(unlabelled, tmp_path, [(f"m{n}", n % 2 if n > 1 else 1 - n) for n in range(10)])
    agreement = memesift.teach(store=unlabelled, judge=server.address, count=1).agreement
    assert agreement.memes == 10
    assert agreement.agrees == 0.8
    assert agreement.flags_positives == 0.8
    trained = memesift.train(store=unlabelled, out=tmp_path / "m")
    assert trained.training.taught == 50
    assert trained.training.classes == {"0": 5, "1": 5}
    model = Model.load(tmp_path / "m")
    labels = {id: label for (_, id, _), label in zip(model.trained_on, model.labels, strict=True)}
    assert labels["m0"] == 1
    assert labels["m1"] == 0
    assert labels["m30"] is None
    assert trained.held_out is None or trained.held_out.n == 10


def test_a_failed_answer_is_no_label(unlabelled, server):
    server.answer = lambda request: Reply({}) if "guilty" in words_of(request) else yes_with(0.1)
    report = memesift.teach(store=unlabelled, judge=server.address, count=60)
    assert report.taught == 30
    assert report.positive == 0
    assert len(report.problems) == 30


def test_labels_fit_the_cut_off_of_a_judge_that_says_yes_to_everything(store, labels, server, tmp_path):
    server.answer = lambda request: yes_with(0.99 if "warm" in words_of(request) else 0.8)
    job = {"model": tmp_path / "m", "store": store, "judge": server.address, "judge_share": 1, "trust_text": True}
    memesift.train(store=store, out=tmp_path / "m")
    assert {result.decision for result in memesift.score(labels, **job)} == {"review"}
    notes = memesift.train(store=store, out=tmp_path / "m").notes
    assert any("flags from log-odds of +2.99" in note for note in notes)
    assert [result.decision for result in memesift.score(labels, **job)] == ["allow", "review"] * 30


def test_labels_of_flagged_memes_alone_do_not_raise_the_cut_off():
    generator = np.random.default_rng(0)
    positive = generator.random(4000) < 0.2
    answers = generator.normal(np.where(positive, 2, -4), 2)
    flagged = answers >= 0
    assert fit_cutoff(answers[flagged], positive[flagged], answers[~flagged]) is None
    checked = flagged | (generator.random(4000) < 0.2)
    assert fit_cutoff(answers[checked], positive[checked], answers[~checked]) == pytest.approx(-1.5, abs=1)


def test_retraining_notices_when_its_labels_change(unlabelled, server, tmp_path):
    memesift.teach(store=unlabelled, judge=server.address, count=60)
    memesift.train(store=unlabelled, out=tmp_path / "m")
    with Store(unlabelled) as opened:
        assert train_candidate(opened, tmp_path / "m") is None
        vote(unlabelled, tmp_path, [("m1", "not a meme")])
        assert train_candidate(opened, tmp_path / "m").training.taught == 59


def test_age_spares_what_it_has_labelled(unlabelled, server):
    memesift.teach(store=unlabelled, judge=server.address, count=25)
    with Store(unlabelled) as opened, opened.catalog.writing() as db:
        db.execute("UPDATE memes SET added = '2020-01-01T00:00:00Z'")
    assert memesift.forget(store=unlabelled, older_than="30d").memes == 20 + 25


def test_a_file_must_say_whose_labels_it_holds(unlabelled, tmp_path):
    for column in ("label", "verdict"):
        with pytest.raises(InputError, match="both labels and probabilities"):
            memesift.label(
                write_csv(tmp_path / "f.csv", ["id", column, "probability"], [("m1", 1, 0.9)]), store=unlabelled
            )
    file = write_csv(tmp_path / "f.csv", ["id", "rater", "probability"], [("m1", "a", 0.9), ("m1", "b", 0.1)])
    (problem,) = memesift.label(file, store=unlabelled).problems
    assert "another probability at line 2" in str(problem)


def test_forget_reaches_its_labels_and_the_model(unlabelled, server, tmp_path):
    memesift.teach(store=unlabelled, judge=server.address, count=60)
    memesift.train(store=unlabelled, out=tmp_path / "m")
    memesift.forget(["m1"], store=unlabelled, models=[tmp_path / "m"])
    with Store(unlabelled) as opened:
        assert opened.judge_labels.counts() == {"stand-in": 59}
    training = Model.load(tmp_path / "m").training
    assert training.taught == 59
    assert training.labels == 0


@pytest.mark.parametrize("head", ["auto", "logreg"])
def test_label_takes_probabilities_from_a_file(unlabelled, tmp_path, head):
    rows = [(f"m{n}", 0.8 if n % 2 else "0,2") for n in range(40)] + [("m40", ""), ("m41", 7), ("m42", "nan")]
    file = write_csv(tmp_path / "big-model.csv", ["id", "probability"], rows)
    report = memesift.label(file, store=unlabelled)
    assert report.judge_labels == 40
    assert report.votes == 0
    assert report.memes == 0
    assert report.blank + report.rejected == 3
    assert 43 in [problem.line for problem in report.problems]
    assert memesift.train(store=unlabelled, out=tmp_path / "m", head=head).training.taught == 40
    assert memesift.evaluate(store=unlabelled, model=tmp_path / "m").auroc == 1


def test_the_command_calls_the_labels_the_judges(unlabelled, server, tmp_path, cli):
    taught = cli("teach", "--store", unlabelled, "--judge", server.address, "--count", 30)
    trained = cli("train", "--store", unlabelled, "--out", tmp_path / "m")
    for run in (taught, trained, cli("info", "--store", unlabelled)):
        assert run.code == 0, run.err
        assert "judge" in run.out
