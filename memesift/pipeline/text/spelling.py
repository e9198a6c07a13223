"""Undo spaced, dotted and leet spelling."""

import re
from collections import Counter

from memesift.pipeline.text.lexicon import is_word, likeliest, split_into_words, zipf

# The letters that each sign may stand for. A star hides any vowel.
_LEET = {"0": "o", "1": "il", "2": "z", "3": "e", "4": "a", "5": "s", "6": "gb", "7": "t", "8": "b", "9": "g"}
_LEET |= {"@": "a", "$": "s", "!": "i", "|": "li", "+": "t", "€": "e", "£": "le", "*": "aeiou"}
_MAY_BE_LEET = re.compile(r"[0-9@$!|+€£*](?:(?<=[A-Za-z][0-9@$€£])|[A-Za-z])")
_TOKEN = re.compile(
    r"(?:https?://|www\.)\S+|[A-Za-z0-9@$€£|](?:[A-Za-z0-9@$!|+€£*']*[A-Za-z0-9@$€£|+])?|![A-Za-z0-9@$]+"
)
_QUANTITY_OR_NAME = re.compile(r"[$€£]?\d+[a-z]{0,3}|[a-z]+\d{2,}|[a-z]{1,2}\d|@\w+", re.IGNORECASE)
_ORDINAL_OR_DECADE = re.compile(r"\d*(1st|2nd|3rd|\dth|0s)|\d+[ap]m", re.IGNORECASE)
_MAX_LEET_LENGTH = 20
_VERY_COMMON = 5.0  # on Zipf's scale

_SINGLE = r"(?:[^\W_]|[@$])"  # a letter, or a sign that stands for one
_GAP = r"(?:[^\w@$]|_)"
_THREE_SINGLES = re.compile(rf"{_GAP}{_SINGLE}{_GAP}{{1,4}}{_SINGLE}{_GAP}{{1,4}}{_SINGLE}(?![^\W_])")
_RUN = re.compile(rf"(?<![^\W_])(?<!\w['’]){_SINGLE}(?!['’]\w(?: |$))(?:{_GAP}{{1,8}}{_SINGLE}(?![^\W_]))+")
_ASCII_SHAPES = {code: "x" if re.fullmatch(_SINGLE, chr(code)) else " " for code in range(128)}
_APOSTROPHES = ("'", "’")
_SEPARATORS = " ._-*·•~/|\\+"
_SHORT_RUN = 4  # letters, which may be a list, a formula or an abbreviation
_MANY_LOST_LETTERS = 40
_LONGEST_UNKNOWN_WORD = 12


def undo_leet(text: str) -> str:
    """Turn signs into letters where that spells a word. Numbers and names change only in a text full of leet."""
    if not _MAY_BE_LEET.search(text):
        return text
    tokens = _TOKEN.findall(text)
    decoded = {token: _decoded(token) for token in tokens if _has_signs(token)}
    sure = [token for token in tokens if token in decoded and _is_surely_leet(token, decoded[token])]
    replaced = set(sure)
    if len(sure) >= max(1, len(tokens) / 5):
        replaced.update(token for token in decoded if _may_be_leet(token, decoded[token]))
    return _TOKEN.sub(lambda token: decoded[token[0]] if token[0] in replaced else token[0], text)


def _has_signs(token: str) -> bool:
    """Tell whether a token is short enough to be a word, and holds a sign that may stand for a letter."""
    return len(token) <= _MAX_LEET_LENGTH and not _LEET.keys().isdisjoint(token)


def _decoded(token: str) -> str:
    """Return the commonest word that a token spells when its signs are read as letters."""
    word = likeliest([_LEET.get(sign, sign) for sign in token])
    return word.upper() if token.isupper() and sum(map(str.isalpha, token)) > 1 else word


def _is_surely_leet(token: str, word: str) -> bool:
    """Tell whether a token must be leet for `word`, whatever the rest of its text is like."""
    if not any(map(str.isalpha, token)) or _ORDINAL_OR_DECADE.fullmatch(token):
        return False
    if _QUANTITY_OR_NAME.fullmatch(token):
        return len(word) > 2 and zipf(word) >= _VERY_COMMON
    return len(word) > 2 and is_word(word)


def _may_be_leet(token: str, word: str) -> bool:
    """Tell whether to read a token as leet for `word`, in a text that is full of leet."""
    if "/" in token or "." in token or _ORDINAL_OR_DECADE.fullmatch(token):
        return False
    if token.isdecimal():
        return is_word(word) and zipf(word) >= _VERY_COMMON - len(word) / 2 + 1
    return is_word(word) or not _QUANTITY_OR_NAME.fullmatch(token)


def join_letters(text: str) -> tuple[str, bool]:
    """Join runs of single letters into words.

    Letters that make no words are left out, since encoders take them for an attack. The second value says so.
    """
    if not _has_three_singles(text):
        return text, False
    runs = _RUN.findall(text)
    gaps = Counter(gap for run in runs for gap in re.findall(f"{_GAP}+", run))
    separators = [gap for gap, count in gaps.most_common() if count > 1 and gap not in _APOSTROPHES]
    if not separators:
        return text, False
    separator = separators[0]
    joined = {}
    for run in runs:
        words = _joined(run, separator)
        if _is_spelled_out(run, words, separator):
            joined[run] = words
    spelled = [word for words in joined.values() for word in re.findall(r"[^\W\d_]+(?:'\w+)?", words)]
    lost = sum(len(word) for word in spelled if not is_word(word))
    if lost > max(_SHORT_RUN, sum(map(str.isalpha, text)) / 2):
        without_runs = _RUN.sub(lambda run: "" if run[0] in joined else run[0], text)
        return without_runs.strip(), True
    with_words = _RUN.sub(lambda run: joined.get(run[0], run[0]), text)
    return with_words, lost >= _MANY_LOST_LETTERS


def _has_three_singles(text: str) -> bool:
    """Tell whether three lone letters stand in a row. Counting them first spares most texts the slower search."""
    if text.isascii() and text.translate(_ASCII_SHAPES).split().count("x") < 2:
        return False
    return bool(_THREE_SINGLES.search(f" {text}"))


def _is_spelled_out(run: str, words: str, separator: str) -> bool:
    """Tell whether a run of single signs really spells these words.

    Numbers in a row are no word, and single signs of Chinese or Korean are words already.
    """
    latin = sum(sign.isalpha() and sign < "\u0250" for sign in run)
    singles = len(re.findall(_SINGLE, run))
    if singles < 3 or separator not in run or latin < singles / 3:
        return False
    return singles > _SHORT_RUN or (is_word(words) and "," not in run)


def _joined(run: str, separator: str) -> str:
    """Join a run of single letters into words.

    Any other gap than the usual `separator` ends a word, and keeps its punctuation.
    """
    pieces = re.split(f"({_GAP}+)", run)
    words = [pieces[0]]
    punctuation = []
    for gap, letter in zip(pieces[1::2], pieces[2::2], strict=True):
        marks = gap.replace(separator, "").strip(_SEPARATORS + "\n")
        if gap == separator:
            words[-1] += letter
        elif marks in _APOSTROPHES:
            words[-1] += f"'{letter}"
        else:
            punctuation.append(f"{marks} ")
            words.append(letter)
    has_word_gaps = len(words) > 1
    spelled = [_as_words(word, has_word_gaps=has_word_gaps) for word in words]
    return "".join(word + marks for word, marks in zip(spelled, [*punctuation, ""], strict=True))


def _as_words(letters: str, *, has_word_gaps: bool) -> str:
    """Undo leet in letters that were joined, and put spaces among them if they are likely to be several words.

    Between gaps that mark words, an unknown word is more likely a name or a slip than several words.
    """
    if any(map(str.isalpha, letters)):
        letters = _decoded(letters)
    is_short = len(letters) <= _LONGEST_UNKNOWN_WORD
    if zipf(letters) or (is_short and has_word_gaps):
        return letters
    words = split_into_words(letters)
    if is_short and not all(zipf(word) >= _VERY_COMMON or len(word) > 3 for word in words):
        return letters
    return " ".join(words)
