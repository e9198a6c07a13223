"""Make a text plain, so that the encoders read what a person reads."""

import unicodedata
from typing import NamedTuple

from memesift._core.markup import without_markup
from memesift.pipeline.text.spelling import join_letters, undo_leet


class PlainText(NamedTuple):
    text: str
    unread: bool  # whether some of it is disguised in a way that could not be undone


def make_plain(typed: str) -> PlainText:
    """Remove markup, and undo look-alike letters, spaced letters and leet.

    An ordinary text comes back as it is, and so keeps its cache key.
    """
    text = without_markup(typed)
    has_obscure_words = False
    if not text.isascii():
        from memesift.pipeline.text.letters import plain_letters

        text, has_obscure_words = plain_letters(text)
    text, has_lost_letters = join_letters(text)
    return PlainText(undo_leet(text), has_obscure_words or has_lost_letters)


def letters(text: str) -> str:
    """Return a text's letters and digits in lower case, for comparing texts.

    OCR can't be trusted with spaces, case and punctuation.
    """
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))
