"""Named rules, a result's `rule` and `target`, the policy's use of `stance`, and the note on languages."""

import numpy as np
import pytest
from scipy.special import logit

import memesift
from memesift._core.errors import InputError
from memesift._core.records import Meme
from memesift.heads.model import Model
from memesift.heads.policy_file import read_policy
from memesift.pipeline.engine.languages import MAX_SAMPLE, TextSample
from memesift.pipeline.target_group import group_named_in
from tests.fakes import BLUE, RED, jsonl, square


@pytest.fixture
def policy(tmp_path):
    def write(text):
        (tmp_path / "policy.txt").write_text(text.replace(" / ", "\n"), "utf-8")
        return tmp_path / "policy.txt"

    return write


def memes(folder, texts, colours=(RED,)):
    rows = [
        {"img": str(square(folder / f"{n}.png", colours[n % len(colours)], n)), "text": text}
        for n, text in enumerate(texts)
    ]
    return jsonl(folder / "rows.jsonl", rows)


def test_rules_have_names_and_other_lines_name_themselves(policy):
    read = read_policy(
        policy("Flag heat: / - red / fire / RULE Cold 2 : / ice / Flag: flag burning: photos / Allow: green")
    )
    assert read.rules == {"heat": ["red", "fire"], "Cold 2": ["ice"], "flag burning: photos": ["flag burning: photos"]}
    assert read_policy(policy(str(read))) == read
    assert read_policy(policy("Flag: / flag burning: photos / Allow: / green")).flag == ["flag burning: photos"]
    with pytest.raises(InputError, match=r"policy\.txt:1: the rule 'heat' has no lines"):
        read_policy(policy("Flag heat: / Flag cold: / ice / Allow: green"))


@pytest.mark.parametrize("head", ["auto", "logreg", "policy"])
def test_a_head_that_tests_no_rule_names_none(store, labels, tmp_path, head):
    memesift.train(store=store, out=tmp_path / "m", head=head)
    results = memesift.score(labels, model=tmp_path / "m")
    assert {result.rule for result in results if result.decision == "review"} == {None}


def test_a_model_of_classes_names_the_likeliest(store, labels, tmp_path):
    memesift.train(store=store, out=tmp_path / "m", target="third")
    for result in memesift.score(labels, model=tmp_path / "m"):
        assert result.classes[result.rule] == max(result.classes.values())


@pytest.mark.parametrize(
    ("text", "target"),
    [
        ("MUSLIMS bake great bread", "Muslims"),
        ("trans women run the book club", "trans people"),
        ("my gay friend's dog", "gay people"),
        ("Black\npeople invented this dance", "black people"),
        ("Flüchtlinge eröffnen ein Café", "immigrants"),
        ("Jews and Christians share a holiday", None),
        ("black coffee and white bread", None),
        ("jewellery, a transfer and the menu", None),
        ("", None),
    ],
)
def test_the_target_is_the_one_group_that_the_words_name(text, target):
    assert group_named_in(text) == target


def test_only_a_flagged_result_has_a_target(model, tmp_path):
    source = memes(tmp_path / "new", ["warm square for women", "cool square for women"], (RED, BLUE))
    assert [result.target for result in memesift.score(source, model=model)] == ["women", None]


def test_stance_counts_only_under_a_policy_about_hate(fake_encoders, policy, tmp_path):
    source = memes(tmp_path, [f"{n} {'rude' if n % 2 else ''}" for n in range(40)])
    store = tmp_path / "store"
    memesift.embed(source, store=store)

    def scores(**options):
        report = memesift.train(store=store, out=tmp_path / "m", head="policy", **options)
        return np.array([result.score for result in memesift.score(source, model=tmp_path / "m")]), report

    about_hate, _ = scores()
    assert logit(about_hate[1::2]).mean() > logit(about_hate[::2]).mean() + 1.25
    about_colour, report = scores(policy=policy("Flag: red / Allow: blue"))
    assert "the policy does without `stance`: it was made for another subject" in report.notes
    assert "stance" not in Model.load(tmp_path / "m").features
    assert about_colour == pytest.approx(scores(policy=tmp_path / "policy.txt", features="image,sbert")[0])


def test_one_command_adds_stance_to_a_store_without_it(fake_encoders, labels, tmp_path):
    store = tmp_path / "store"
    memesift.embed(labels, store=store, features="image,sbert")
    assert memesift.embed(labels, store=store).features == ["image", "sbert"]
    memesift.embed(store=store, features="stance")
    assert "stance" in memesift.train(store=store, out=tmp_path / "m").features


GERMAN = ["Wenn der Bus schon wieder zu spät kommt", "Ich wollte heute eigentlich früh schlafen gehen"]
ENGLISH = ["when the bus is late again and it rains", "I really wanted to go to bed early tonight"]


def test_a_job_in_another_language_gets_a_note(model, tmp_path, caplog):
    german = memes(tmp_path / "de", GERMAN * 2 + ENGLISH)
    english = memes(tmp_path / "en", ENGLISH * 5 + GERMAN[:1])
    (note,) = memesift.embed(german, store=tmp_path / "s").notes
    assert "`sbert` and `stance` did not learn (de)" in note
    assert memesift.write_scores(german, model=model, out=tmp_path / "out.csv").notes == [note]
    assert len(list(memesift.score(german, model=model))) == 6
    assert note in caplog.text
    assert memesift.embed(english, store=tmp_path / "s").notes == []
    report = memesift.embed(german, store=tmp_path / "other", features="multilingual")
    assert report.features == ["image", "sbert.multilingual", "stance.multilingual"]
    assert report.notes == []


def test_the_sample_of_texts_is_bounded_and_even():
    sample = TextSample()
    for start in range(0, 50_000, 500):
        sample.add([Meme("", "", None, text=str(number)) for number in range(start, start + 500)])
    numbers = list(map(int, sample._texts))
    assert len(numbers) <= MAX_SAMPLE
    assert np.mean(numbers) == pytest.approx(25_000, rel=0.02)
