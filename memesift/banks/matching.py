"""Find a meme in the banks. The picture and the text must both agree."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from memesift.banks.text_similarity import agreement, letters
from memesift.records import Action, Array, Bank, Known, Meme, Value, unit

PDQ_DISTANCE = 31  # of 256 bits, as its makers advise
LEAST_COSINE = 0.8
LEAST_TEXT = 0.7
_SAME_PICTURE = 0.95  # the cosine that is needed where the words are too few to tell
_FEW_LETTERS = 10
_CANDIDATES = 200


@dataclass(frozen=True)
class Match:
    bank: str
    action: Action
    certain: bool  # False where a word differs or the texts can't be compared: a person should look
    id: str | None  # None for a hash from a list
    dataset: str | None
    pdq: str | None
    pdq_distance: int | None
    picture_similarity: float | None
    text_similarity: float | None


@dataclass(frozen=True)
class Traits:
    """What is compared of a meme."""

    known: Known
    vector: Array | None

    @classmethod
    def of(cls, meme: Meme, pdq: Value | None, image: Value | None, ocr: Value | None) -> "Traits":
        printed = None if ocr is None or is_unread(ocr) else ocr.text
        given = meme.text if meme.text_source == "given" else None
        known = Known((pdq and pdq.text) or None, printed, given, meme.dataset, meme.id, meme.picture_hash)
        return cls(known, None if image is None else image.array)


def is_unread(ocr: Value) -> bool:
    return bool(ocr.details and ocr.details.get("unread"))


class Matcher:
    """Holds the entries in memory: 3 KB for a stored meme, and a tenth of that for a hash."""

    def __init__(self, entries: Sequence[tuple[Bank, Traits]]) -> None:
        self._entries = entries
        self._files: dict[str | None, list[int]] = {}
        for row, (_, traits) in enumerate(entries):
            self._files.setdefault(traits.known.picture_hash, []).append(row)
        self._hashed = np.flatnonzero([traits.known.pdq is not None for _, traits in entries])
        self._hashes = np.array([_bits(entries[row][1].known.pdq or "") for row in self._hashed.tolist()]).reshape(
            -1, 4
        )
        self._embedded = np.flatnonzero([traits.vector is not None for _, traits in entries])
        self._vectors = unit(np.array([entries[row][1].vector for row in self._embedded.tolist()]))

    def match(self, seen: Traits) -> Match | None:
        """The best. One to block comes before one to allow, and a certain one before a doubtful one."""

        def rank(match: Match) -> tuple[bool, bool, float, float]:
            return match.action == "block", match.certain, match.text_similarity or 0, match.picture_similarity or 0

        return max(self._matches(seen), key=rank, default=None)

    def _matches(self, seen: Traits) -> Iterator[Match]:
        distances, cosines = np.full(len(self._entries), 256), np.full(len(self._entries), -1.0)
        if seen.known.pdq and len(self._hashed):
            distances[self._hashed] = np.bitwise_count(self._hashes ^ _bits(seen.known.pdq)).sum(axis=1)
        if seen.vector is not None and len(self._embedded):
            cosines[self._embedded] = self._vectors @ unit(seen.vector)
        alike = np.flatnonzero(cosines >= LEAST_COSINE)
        rows = {*np.flatnonzero(distances <= PDQ_DISTANCE), *alike[np.argsort(-cosines[alike])[:_CANDIDATES]]}
        for row in sorted(rows.union(self._files.get(seen.known.picture_hash, ()))):
            bank, traits = self._entries[row]
            distance = int(distances[row]) if seen.known.pdq and traits.known.pdq else None
            cosine = None if seen.vector is None or traits.vector is None else min(1.0, float(cosines[row]))
            if match := _compare(bank, traits.known, seen.known, distance, cosine):
                yield match


def _bits(pdq: str) -> Array:
    return np.frombuffer(bytes.fromhex(pdq), dtype=np.uint64)


def _compare(bank: Bank, known: Known, seen: Known, distance: int | None, cosine: float | None) -> Match | None:
    def found(similarity: float | None, certain: bool) -> Match:
        return Match(bank.name, bank.action, certain, known.id, known.dataset, known.pdq, distance, cosine, similarity)

    same_file = known.picture_hash == seen.picture_hash
    same_hash = same_file or (distance is not None and distance <= PDQ_DISTANCE)
    same_picture = same_hash or (cosine is not None and cosine >= _SAME_PICTURE)
    if bank.action == "allow" and not same_hash:  # an embedding hardly moves when a small symbol is added
        return None
    has_print = bool(letters(known.printed or ""))
    if same_file and seen.text is None and (has_print or known.text is None):
        return found(1.0, True)
    # Like with like, where there is a choice: OCR also reads the signs and shirts that a given text leaves out.
    theirs = known.printed if known.text is None or (seen.text is None and has_print) else known.text
    ours = seen.printed if seen.text is None else seen.text
    if theirs is None and ours is not None and known.id is None and not letters(ours):
        return found(None, True)  # a bare hash, and a picture without words
    if theirs is None or ours is None:
        return found(None, same_file and bank.action == "block") if same_hash else None
    words = agreement(theirs, ours)
    if words.similarity < LEAST_TEXT or not (same_picture or len(letters(theirs)) >= _FEW_LETTERS):
        # The very file still shows its print, whatever text comes with it.
        return found(words.similarity, False) if same_file and has_print and bank.action == "block" else None
    if bank.action == "block":
        return found(words.similarity, not words.reworded)
    # One letter or one symbol can turn a harmless text, so nothing is forgiven.
    return found(words.similarity, "".join(theirs.casefold().split()) == "".join(ours.casefold().split()))
