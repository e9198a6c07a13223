"""Find a meme in the banks. The image and the text must both agree."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from memesift.banks.text_similarity import agreement, letters
from memesift.records import Action, Array, Bank, BankEntry, Meme, Value, l2_normalise

PDQ_DISTANCE = 31  # of 256 bits, as its makers advise
MIN_COSINE = 0.8
MIN_TEXT = 0.7
_SAME_IMAGE = 0.95  # the cosine that is needed where the words are too few to tell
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

    @property
    def image_similarity(self) -> float | None:
        return self.picture_similarity


@dataclass(frozen=True)
class MatchKey:
    """What is compared of a meme: its hashes, texts and image vector."""

    entry: BankEntry
    vector: Array | None

    @classmethod
    def of(cls, meme: Meme, pdq: Value | None, image: Value | None, ocr: Value | None) -> "MatchKey":
        printed = None if ocr is None or is_unread(ocr) else ocr.text
        given = meme.text if meme.text_source == "given" else None
        entry = BankEntry((pdq and pdq.text) or None, printed, given, meme.dataset, meme.id, meme.image_hash)
        return cls(entry, None if image is None else image.array)


def is_unread(ocr: Value) -> bool:
    return bool(ocr.details and ocr.details.get("unread"))


class Matcher:
    """Holds the entries in memory: 3 KB for a stored meme, and a tenth of that for a hash."""

    def __init__(self, entries: Sequence[tuple[Bank, MatchKey]]) -> None:
        self._entries = entries
        self._files: dict[str | None, list[int]] = {}
        for row, (_, key) in enumerate(entries):
            self._files.setdefault(key.entry.image_hash, []).append(row)
        self._hashed = np.flatnonzero([key.entry.pdq is not None for _, key in entries])
        self._hashes = np.array([_bits(entries[row][1].entry.pdq or "") for row in self._hashed.tolist()]).reshape(
            -1, 4
        )
        self._embedded = np.flatnonzero([key.vector is not None for _, key in entries])
        self._vectors = l2_normalise(np.array([entries[row][1].vector for row in self._embedded.tolist()]))

    def match(self, seen: MatchKey) -> Match | None:
        """The best. One to block comes before one to allow, and a certain one before an uncertain one."""

        def rank(match: Match) -> tuple[bool, bool, float, float]:
            return match.action == "block", match.certain, match.text_similarity or 0, match.image_similarity or 0

        return max(self._matches(seen), key=rank, default=None)

    def _matches(self, seen: MatchKey) -> Iterator[Match]:
        distances, cosines = np.full(len(self._entries), 256), np.full(len(self._entries), -1.0)
        if seen.entry.pdq and len(self._hashed):
            distances[self._hashed] = np.bitwise_count(self._hashes ^ _bits(seen.entry.pdq)).sum(axis=1)
        if seen.vector is not None and len(self._embedded):
            cosines[self._embedded] = self._vectors @ l2_normalise(seen.vector)
        alike = np.flatnonzero(cosines >= MIN_COSINE)
        rows = {*np.flatnonzero(distances <= PDQ_DISTANCE), *alike[np.argsort(-cosines[alike])[:_CANDIDATES]]}
        for row in sorted(rows.union(self._files.get(seen.entry.image_hash, ()))):
            bank, key = self._entries[row]
            distance = int(distances[row]) if seen.entry.pdq and key.entry.pdq else None
            cosine = None if seen.vector is None or key.vector is None else min(1.0, float(cosines[row]))
            if match := _compare(bank, key.entry, seen.entry, distance, cosine):
                yield match


def _bits(pdq: str) -> Array:
    return np.frombuffer(bytes.fromhex(pdq), dtype=np.uint64)


def _compare(bank: Bank, entry: BankEntry, seen: BankEntry, distance: int | None, cosine: float | None) -> Match | None:
    def found(similarity: float | None, certain: bool) -> Match:
        return Match(bank.name, bank.action, certain, entry.id, entry.dataset, entry.pdq, distance, cosine, similarity)

    same_file = entry.image_hash == seen.image_hash
    same_hash = same_file or (distance is not None and distance <= PDQ_DISTANCE)
    same_image = same_hash or (cosine is not None and cosine >= _SAME_IMAGE)
    if bank.action == "allow" and not same_hash:  # an embedding hardly moves when a small symbol is added
        return None
    has_text = bool(letters(entry.printed or ""))
    if same_file and seen.text is None and (has_text or entry.text is None):
        return found(1.0, True)
    # Like with like, where there is a choice: OCR also reads the signs and shirts that a given text leaves out.
    theirs = entry.printed if entry.text is None or (seen.text is None and has_text) else entry.text
    ours = seen.printed if seen.text is None else seen.text
    if theirs is None and ours is not None and entry.id is None and not letters(ours):
        return found(None, True)  # a bare hash, and an image without words
    if theirs is None or ours is None:
        return found(None, same_file and bank.action == "block") if same_hash else None
    words = agreement(theirs, ours)
    if words.similarity < MIN_TEXT or not (same_image or len(letters(theirs)) >= _FEW_LETTERS):
        # The very file still shows its own text, whatever text comes with it.
        return found(words.similarity, False) if same_file and has_text and bank.action == "block" else None
    if bank.action == "block":
        return found(words.similarity, not words.reworded)
    # One letter or one symbol can turn a harmless text, so nothing is forgiven.
    return found(words.similarity, "".join(theirs.casefold().split()) == "".join(ours.casefold().split()))
