"""Training without labels, on another column, and to thresholds."""

import json

import pytest

import memesift
from memesift._core.errors import InputError
from tests.fakes import jsonl


def relabelled(labels, tmp_path, change):
    """Embed the collection into a new store, with each row passed through `change`, and return the store."""
    rows = [change(number, json.loads(line)) for number, line in enumerate(labels.read_text().splitlines())]
    memesift.embed(jsonl(labels.with_name("changed.jsonl"), rows), store=tmp_path / "changed")
    return tmp_path / "changed"


@pytest.fixture
def policy(tmp_path):
    (tmp_path / "policy.txt").write_text("Flag:\nred\nAllow:\nblue\n")
    return tmp_path / "policy.txt"


@pytest.mark.parametrize("head", ["auto", "policy"])
def test_day_one_needs_no_labels(store, labels, policy, tmp_path, head):
    bare = relabelled(labels, tmp_path, lambda number, row: row | {"label": None})
    report = memesift.train(store=bare, out=tmp_path / "m", head=head, policy=policy, review="budget=0.2")
    assert report.head == "policy"
    assert report.calibrated is False
    assert report.operating_points[0].flagged == pytest.approx(0.2)
    policy.unlink()
    results = list(memesift.score(labels, model=tmp_path / "m"))
    assert {result.calibrated for result in results} == {False}
    assert {int(result.id[1:]) % 2 for result in results if result.decision == "review"} == {1}
    result = memesift.evaluate(store=store, model=tmp_path / "m", split="all")
    assert result.auroc == 1
    assert result.calibration_error is None
    assert result.leaked == 0
    assert result.notes == []
    for options in ({"review": "recall=0.9"}, {"block": "precision=0.9"}, {"head": "logreg"}):
        with pytest.raises(InputError, match="labels"):
            memesift.train(store=bare, out=tmp_path / "m", **options)


@pytest.mark.parametrize("positives", [1, 2, 3])
def test_the_first_positive_labels_do_not_silence_the_model(fake_encoders, labels, tmp_path, positives):
    def forget(number, row):
        return row | {"label": None} if row["label"] and number > 2 * positives else row

    report = memesift.train(store=relabelled(labels, tmp_path, forget), out=tmp_path / "m")
    assert report.head == "auto"
    assert report.training.classes["1"] == positives
    assert report.calibrated is False
    flagged = [int(r.id[1:]) for r in memesift.score(labels, model=tmp_path / "m") if r.decision == "review"]
    assert sum(number % 2 for number in flagged) >= 3


def test_zero_among_several_classes_is_not_taken_for_harmless(fake_encoders, labels, tmp_path):
    store = relabelled(labels, tmp_path, lambda number, row: row | {"kind": number % 3})
    memesift.train(store=store, out=tmp_path / "m", target="kind")
    assert {result.decision for result in memesift.score(labels, model=tmp_path / "m")} == {"review"}


def test_graded_labels(fake_encoders, labels, tmp_path):
    def grade(number, row):
        value = ["not harmful", "somewhat harmful", "Not_Harmful", "very harmful"][number % 4]
        return row | {"grade": value, "text": f"{value.lower().replace('_', ' ')} {number}"}

    store = relabelled(labels, tmp_path, grade)
    report = memesift.train(store=store, out=tmp_path / "m", target="Grade")
    assert report.training.classes == {"not harmful": 23, "somewhat harmful": 11, "very harmful": 11}
    assert memesift.evaluate(store=store, model=tmp_path / "m").macro_f1 == 1
    results = list(memesift.score(labels.with_name("changed.jsonl"), model=tmp_path / "m"))[:4]
    assert [result.decision for result in results] == ["allow", "review"] * 2
    assert results[3].score == pytest.approx(1 - results[3].classes["not harmful"])
    report = memesift.train(store=store, out=tmp_path / "m", target="grade", positive="very harmful")
    assert report.training.classes == {"0": 34, "1": 11}


def test_classes_of_unknown_meaning_allow_nothing(store, labels, tmp_path):
    memesift.train(store=store, out=tmp_path / "m", target="third", head="logreg")
    assert {result.decision for result in memesift.score(labels, model=tmp_path / "m")} == {"review"}
    assert memesift.evaluate(store=store, model=tmp_path / "m", by="label").slices[0].recall is None
    with pytest.raises(InputError, match="Their columns are label, third"):
        memesift.train(store=store, out=tmp_path / "m", target="fourth")


def test_block_is_off_until_asked_for(store, model, labels, tmp_path):
    assert {result.decision for result in memesift.score(labels, model=model)} == {"allow", "review"}
    memesift.train(store=store, out=model, block="precision=0.8")
    assert [result.decision for result in memesift.score(labels, model=model)][1::2] == ["block"] * 30


def test_words_alone_still_get_their_ocr(store, labels, tmp_path):
    memesift.train(store=store, out=tmp_path / "m", features="words")
    assert next(memesift.score(labels.parent / "img/1.png", model=tmp_path / "m")).text == "printed red"


def test_errors_name_arguments_in_python_and_flags_in_a_shell(store, tmp_path, cli):
    with pytest.raises(InputError, match="`positive` names values of a column: choose it with `target`"):
        memesift.train(store=store, out=tmp_path / "m", positive="a")
    run = cli("train", "--store", store, "--out", tmp_path / "m", "--positive", "a")
    assert "--positive names values of a column: choose it with --target" in run.err


def test_one_meme_is_singular(fake_encoders, labels, tmp_path):
    store = relabelled(labels, tmp_path, lambda number, row: row | {"label": None} if number == 0 else row)
    assert "left out 1 meme without a label" in memesift.train(store=store, out=tmp_path / "m").notes
