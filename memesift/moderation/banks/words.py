"""Compare a known meme's words with those that were read: whether they are alike, and whether they are the same."""

import re
import unicodedata
from difflib import SequenceMatcher

from rapidfuzz import fuzz
from rapidfuzz.distance import LCSseq

from memesift.pipeline.text.lexicon import is_word
from memesift.pipeline.text.plain import letters

_STRAY_LETTERS = 24  # on lines of their own, that don't count against a likeness
_FOREIGN_LINE = 70  # below this similarity, of 100, a line is not from the known text
_CONTAINED = 85  # the similarity, of 100, from which a text is found in a longer one
_SHORTEST_CONTAINED = 10
_LONGEST = 5000  # letters that are compared
_MISREAD = 60  # the least similarity, of 100, between some words and a misreading of them
_LOOK_ALIKES = str.maketrans("01i5", "olls")
# Endings that are also words, as in `fake.it`, are left out.
_ENDINGS = "com|net|org|info|biz|io|tv|app|xyz|example|uk|de|fr|ru|br|pl|nl"
_SITE = rf"(?:https?://|www\.)\S+|[\w.-]+\.(?:{_ENDINGS})(?:/\S*)?"
_HANDLE = r"(?:@|/?[ur]/)[\w.-]{2,30}"
_WATERMARK = re.compile(rf"(?:{_SITE}|{_HANDLE})", re.IGNORECASE)


def similarity(known: str, seen: str) -> float:
    """Return how much of a known text is in one that was read, from 0 to 1.

    That is the share of letters in common, beside a few stray ones, or else the likeness to a part of a longer text.
    """
    known_letters = letters(known)
    seen_letters = letters(seen)
    if not known_letters or len(known_letters) > _LONGEST:
        return float(known_letters == seen_letters)
    lines = [letters(line) for line in seen.splitlines()]
    from_known = "".join(line for line in lines if line and fuzz.partial_ratio(line, known_letters) >= _FOREIGN_LINE)
    contained = 0.0
    if len(seen_letters) > len(known_letters) >= _SHORTEST_CONTAINED:
        texts = (text for text in (from_known, seen_letters) if len(text) >= 0.9 * len(known_letters))
        contained = max(fuzz.partial_ratio(known_letters, text, score_cutoff=_CONTAINED) for text in texts) / 100
    if len(from_known) > _LONGEST:
        return contained
    excused = min(len(seen_letters) - len(from_known), _STRAY_LETTERS, 2 * len(known_letters))
    shared = LCSseq.similarity(known_letters, from_known) / max(len(known_letters), len(seen_letters) - excused)
    return max(shared, contained)


def is_watermark(line: str) -> bool:
    """Tell whether a line is only a site's address or a user's handle."""
    return bool(_WATERMARK.fullmatch(line.strip()))


def are_identical(first: str | None, second: str | None) -> bool:
    """Tell whether two texts differ only in case and spaces. One letter or symbol can turn a harmless text."""
    if first is None or second is None:
        return False
    return "".join(first.casefold().split()) == "".join(second.casefold().split())


def are_same(known: str, seen: str) -> bool:
    """Tell whether two texts differ only in what OCR confuses anywhere.

    That is case, spaces, punctuation, accents, and letters that look alike.
    """
    return _folded(known) == _folded(seen)


def differ_by_slips(known: str, seen: str) -> bool:
    """Tell whether OCR may have made these two readings of one image. Ask it only of images whose pixels agree.

    OCR misses small print, and turns words into nonsense. It seldom finds a new word, or turns one into another.
    """
    if are_same(known, seen):
        return True
    if max(len(known), len(seen)) > _LONGEST:
        return False
    before = [word for word in known.split() if letters(word)]
    after = [word for word in seen.split() if letters(word)]
    folded_before = [_folded(word) for word in before]
    folded_after = [_folded(word) for word in after]
    matcher = SequenceMatcher(None, folded_before, folded_after, autojunk=False)
    for change, start, end, new_start, new_end in matcher.get_opcodes():
        if change != "equal" and not _is_slip(before[start:end], after[new_start:new_end]):
            return False
    return True


def _is_slip(before: list[str], after: list[str]) -> bool:
    """Tell whether OCR may have misread the words `before` as those `after`. Either list may be empty."""
    old = _folded("".join(before))
    new = _folded("".join(after))
    if old == new or all(map(is_watermark, after)):
        return True
    if not new.isascii():  # the word lists have no other scripts
        return False
    if not before:
        return len(new) == 1 or not any(map(_is_word_or_number, after))
    if all(map(_is_word_or_number, before + after)):
        return False
    return fuzz.ratio(old, new) >= _MISREAD


def _is_word_or_number(word: str) -> bool:
    plain = letters(word)
    return plain.isdecimal() or is_word(plain)


def _folded(text: str) -> str:
    """Reduce a text to its letters, with look-alikes such as 0 and o made the same.

    Latin letters lose their accents. In other scripts, such marks make another letter.
    """
    plain = []
    for letter in letters(text):
        base = unicodedata.normalize("NFD", letter)[0]
        plain.append(base if base.isascii() else letter)
    return "".join(plain).translate(_LOOK_ALIKES)
