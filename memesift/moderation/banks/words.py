"""Compare a known meme's words with those that were read: whether they are alike, and whether they are the same."""

import re
import unicodedata
from collections.abc import Collection

from rapidfuzz import fuzz
from rapidfuzz.distance import Indel, LCSseq

from memesift.pipeline.text.plain import letters

_STRAY_LETTERS = 24  # on lines of their own, that don't count against a likeness
_FOREIGN_LINE = 70  # below this similarity, of 100, a line is not from the known text
_CONTAINED = 85  # the similarity, of 100, from which a text is found in a longer one
_SHORTEST_CONTAINED = 10
_LONGEST = 5000  # letters that are compared
_MAX_SLIPS = 2
_LOOK_ALIKES = str.maketrans("01i5", "olls")
# Endings that are also words, as in `fake.it`, are left out.
_ENDINGS = "com|net|org|info|biz|io|tv|app|xyz|example|uk|de|fr|ru|br|pl|nl"
_SITE = rf"(?:https?://|www\.)\S+|[\w.-]+\.(?:{_ENDINGS})(?:/\S*)?"
_HANDLE = r"(?:@|/?[ur]/)[\w.-]{2,30}"
_WATERMARK = re.compile(rf"(?:{_SITE}|{_HANDLE})", re.IGNORECASE)


def similarity(known: str, seen: str) -> float:
    """Return the share of letters in common, beside a few stray ones, or with a part of a longer text."""
    whole = letters(known)
    everything = letters(seen)
    if not whole or len(whole) > _LONGEST:
        return float(whole == everything)
    lines = filter(None, map(letters, seen.splitlines()))
    from_known = "".join(line for line in lines if fuzz.partial_ratio(line, whole) >= _FOREIGN_LINE)
    contained = 0.0
    if len(everything) > len(whole) >= _SHORTEST_CONTAINED:
        texts = (text for text in (from_known, everything) if len(text) >= 0.9 * len(whole))
        contained = max(fuzz.partial_ratio(whole, text, score_cutoff=_CONTAINED) for text in texts) / 100
    if len(from_known) > _LONGEST:
        return contained
    excused = min(len(everything) - len(from_known), _STRAY_LETTERS, 2 * len(whole))
    shared = LCSseq.similarity(whole, from_known) / max(len(whole), len(everything) - excused)
    return max(shared, contained)


def is_watermark(line: str) -> bool:
    """Tell whether a line is only a site's address or a user's handle."""
    return bool(_WATERMARK.fullmatch(line.strip()))


def without_watermarks(text: str) -> str:
    return "\n".join(line for line in text.splitlines() if not is_watermark(line))


def are_identical(one: str | None, other: str | None) -> bool:
    """One letter or one symbol can turn a harmless text, so only case and spaces are forgiven."""
    if one is None or other is None:
        return False
    return "".join(one.casefold().split()) == "".join(other.casefold().split())


def are_same(known: str, seen: str, checked: Collection[str] = ()) -> bool:
    """Forgive what OCR confuses: case, spaces, punctuation, accents, and letters that look alike.

    `checked` are the words of `seen` whose pixels are known to be unchanged. In those, OCR may also have lost or
    invented a single letter. Anywhere else that could be `CAN` against `CAN'T`.
    """
    expected = _folded(known)
    words = [(_folded(word), word in checked) for word in seen.split()]
    found = "".join(word for word, _ in words)
    if expected == found:
        return True
    if not found or Indel.distance(expected, found, score_cutoff=_MAX_SLIPS) > _MAX_SLIPS:
        return False
    is_checked = [is_word_checked for word, is_word_checked in words for _ in word]
    places = [slip.dest_pos for slip in Indel.editops(expected, found)]
    if len(places) > 1 and places[1] - places[0] <= 1:  # another letter, or a word of two
        return False
    return all(is_checked[min(place, len(found) - 1)] for place in places)


def _folded(text: str) -> str:
    """Latin letters lose their accents. In other scripts, such marks make another letter."""
    plain = []
    for letter in letters(text):
        base = unicodedata.normalize("NFD", letter)[0]
        plain.append(base if base.isascii() else letter)
    return "".join(plain).translate(_LOOK_ALIKES)
