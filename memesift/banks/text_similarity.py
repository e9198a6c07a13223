"""Text similarity that tolerates OCR errors and a watermark."""

import unicodedata
from dataclasses import dataclass

import numpy as np
from rapidfuzz import fuzz
from rapidfuzz.distance import LCSseq

_WATERMARK = 24  # letters on lines of their own
_FOREIGN_LINE = 70  # below this similarity, of 100, a line is not from the known text
_LONGEST = 5000  # letters that are compared


@dataclass(frozen=True)
class Agreement:
    similarity: float  # the share of letters in common, beside a watermark
    reworded: bool  # whether a word was changed, added or taken away, beside a watermark


def letters(text: str) -> str:
    """OCR can't be trusted with spaces, case and punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))


def agreement(known: str, seen: str) -> Agreement:
    whole, lines = letters(known), [line for line in seen.splitlines() if letters(line)]
    if not whole or max(len(whole), len(letters(seen))) > _LONGEST:
        same = whole == letters(seen)
        return Agreement(float(same), not same)
    own = " ".join(line for line in lines if fuzz.partial_ratio(letters(line), whole) >= _FOREIGN_LINE)
    added = len(letters(seen)) - len(letters(own))
    shared = np.zeros(len(whole), dtype=bool), np.zeros(len(letters(own)), dtype=bool)
    for block in LCSseq.opcodes(whole, letters(own)).as_matching_blocks():
        shared[0][block.a : block.a + block.size] = shared[1][block.b : block.b + block.size] = True
    excused = min(added, _WATERMARK, 2 * len(whole))
    reworded = added > excused or _has_strange_word(known, shared[0]) or _has_strange_word(own, shared[1])
    return Agreement(float(shared[0].sum() / max(len(whole), len(letters(seen)) - excused)), reworded)


def _has_strange_word(text: str, shared: np.ndarray) -> bool:
    """One wrong letter in a word is an OCR error, and more are an edit."""
    ends = np.cumsum([len(letters(word)) for word in text.split()], dtype=int)
    return any((~word).sum() >= 2 for word in np.split(shared, ends))
