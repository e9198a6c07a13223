"""Text similarity that tolerates OCR errors, a watermark, and more text around."""

import re
from dataclasses import dataclass

import numpy as np
from rapidfuzz import fuzz
from rapidfuzz.distance import LCSseq

from memesift.pipeline.text.plain import letters

_WATERMARK = 24  # letters on lines of their own
_FOREIGN_LINE = 70  # below this similarity, of 100, a line is not from the known text
_CONTAINED = 85, 10  # the similarity, of 100, and the letters from which a text is found in a longer one
_ADDRESS = re.compile(r"@|\w\.\w")
_LONGEST = 5000  # letters that are compared


@dataclass(frozen=True)
class Agreement:
    similarity: float  # the share of letters in common, beside a watermark, or with the part of a longer text
    reworded: bool  # whether a word was changed, added or taken away, beside a watermark
    has_remark: bool = False  # whether a line was added that is no user's name or web address


def agreement(known: str, seen: str) -> Agreement:
    whole = letters(known)
    lines = [line for line in seen.splitlines() if letters(line)]
    if not whole or len(whole) > _LONGEST:
        same = whole == letters(seen)
        return Agreement(float(same), not same)
    is_own = [fuzz.partial_ratio(letters(line), whole) >= _FOREIGN_LINE for line in lines]
    own = " ".join(line for line, known in zip(lines, is_own, strict=True) if known)
    contained = 0.0
    if len(letters(seen)) > len(whole) >= _CONTAINED[1]:
        texts = (text for text in map(letters, (own, seen)) if len(text) >= 0.9 * len(whole))
        contained = max(fuzz.partial_ratio(whole, text, score_cutoff=_CONTAINED[0]) for text in texts) / 100
    if len(letters(own)) > _LONGEST:
        return Agreement(contained, True)
    added = len(letters(seen)) - len(letters(own))
    shared = np.zeros(len(whole), dtype=bool), np.zeros(len(letters(own)), dtype=bool)
    for block in LCSseq.opcodes(whole, letters(own)).as_matching_blocks():
        shared[0][block.a : block.a + block.size] = shared[1][block.b : block.b + block.size] = True
    excused = min(added, _WATERMARK, 2 * len(whole))
    reworded = added > excused or _has_strange_word(known, shared[0]) or _has_strange_word(own, shared[1])
    similarity = float(shared[0].sum() / max(len(whole), len(letters(seen)) - excused))
    others = (line for line, known in zip(lines, is_own, strict=True) if not known and len(letters(line)) > 2)
    has_remark = any(len(line.split()) > 1 or not _ADDRESS.search(line) for line in others)
    return Agreement(max(similarity, contained * reworded), reworded, has_remark)


def _has_strange_word(text: str, shared: np.ndarray) -> bool:
    """One wrong letter in a word is an OCR error, and more are an edit."""
    ends = np.cumsum([len(letters(word)) for word in text.split()], dtype=int)
    return any((~word).sum() >= 2 for word in np.split(shared, ends))
