"""Disguised spelling is made plain, ordinary text is left alone, and windows cover a long text."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memesift.pipeline.text.plain import make_plain
from memesift.pipeline.text.windows import LONG_TEXT, windows_of
from tests.generated.disguises import DISGUISES

SENTENCE = "the snails have eaten all the lettuce in my garden"


@pytest.mark.parametrize("name", DISGUISES)
def test_a_disguise_is_undone(name):
    plain = make_plain(DISGUISES[name](SENTENCE))
    assert plain.text.lower() == SENTENCE
    assert not plain.unread


@pytest.mark.parametrize(
    "text",
    [
        SENTENCE,
        "Сегодня хорошая погода, а вчера шёл снег",
        "а он с ней",
        "Σήμερα ο καιρός είναι καλός",
        "Grüße aus Köln, à bientôt, mañana será otro día",
        "今天天气很好 OK",
        "covid19 cost $5 on the 3rd, at 4pm in room B2",
        "see https://example.org/a1b2c3 or ask @user42",
        "plan A, B or C in the U.S.",
        "1 2 3 4 5",
        "🇩🇪 🇫🇷 👩‍👩‍👧",
    ],
)
def test_an_ordinary_text_keeps_its_cache_key(text):
    assert make_plain(text) == (text, False)


def test_letters_that_make_no_words_are_unread_and_left_out():
    assert make_plain("q x z v k w j q z x") == ("", True)


@given(st.text(max_size=60))
def test_any_text_has_a_plain_form(text):
    assert isinstance(make_plain(text).text, str)


def test_a_short_text_has_no_windows():
    assert windows_of(" ".join(["word"] * LONG_TEXT)) == []


def test_each_run_of_seven_words_lies_whole_in_a_window():
    words = [f"w{number}" for number in range(203)]
    windows = [f" {window} " for window in windows_of(" ".join(words))]
    for start in range(len(words) - 6):
        run = " ".join(words[start : start + 7])
        assert any(f" {run} " in window for window in windows)


def test_each_sentence_of_a_long_text_is_a_window():
    assert SENTENCE in windows_of("It is a fine day. " * 20 + SENTENCE)


@pytest.mark.parametrize("sign", ["!", "天", "a", "я"])
def test_a_text_without_spaces_is_cut_up_too(sign):
    windows = windows_of(sign * 5000 + " the end")
    assert max(map(len, windows)) <= 200
    assert windows[-1].endswith("the end")
