"""Find a meme in the banks. The image and the text must both agree."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from memesift._core.records import Action, Array, BankEntry, Value, View, l2_normalise
from memesift.moderation.banks.text_similarity import agreement
from memesift.pipeline.decide import Match
from memesift.pipeline.text.plain import letters

PDQ_DISTANCE = 31  # of 256 bits, as its makers advise
MIN_COSINE = 0.8
MIN_TEXT = 0.7
_SAME_IMAGE = 0.95  # the cosine that is needed where the words are too few to tell
_FEW_LETTERS = 10


@dataclass(frozen=True)
class MatchKey:
    """What is compared of a meme: its hashes, texts and image vector."""

    entry: BankEntry
    vector: Array | None
    is_framed: bool = field(default=False, kw_only=True)  # whether it is a part of an image, with words around it
    may_allow: bool = field(default=True, kw_only=True)  # False if the image shows more than this

    @classmethod
    def of(cls, view: View, pdq: Value | None, image: Value | None, ocr: Value | None) -> "MatchKey":
        printed = None if ocr is None or is_unread(ocr) else ocr.text
        meme = view.meme
        given = meme.text if meme.text_source == "given" and not view.frame else None
        entry = BankEntry((pdq and pdq.text) or None, printed, given, meme.dataset, meme.id, view.address("image"))
        return cls(entry, None if image is None else image.array)


def is_unread(ocr: Value) -> bool:
    return bool(ocr.details and ocr.details.get("unread"))


@dataclass(frozen=True)
class Known(MatchKey):
    """An entry, and the bank that it is in."""

    bank: str
    action: Action


def best_match(candidates: Iterable[Known], seen: MatchKey) -> Match | None:
    """Words around a known meme may be counter-speech, and an entry to allow says nothing of what lies beside it."""
    matches = []
    for known in candidates:
        is_same_file = known.entry.image_hash == seen.entry.image_hash
        in_doubt = seen.is_framed or (known.action == "allow" and not (seen.may_allow or is_same_file))
        matches += [replace(one, certain=False) if in_doubt else one for one in _matches(known, seen) if one]
    return max(matches, key=lambda match: match.rank, default=None)


def _matches(known: Known, seen: MatchKey) -> Iterator[Match | None]:
    """A given text may be false. So it never hides a match to block, and never makes one to allow certain."""
    entry = known.entry
    ours = seen.entry
    distance = (int(entry.pdq, 16) ^ int(ours.pdq, 16)).bit_count() if entry.pdq and ours.pdq else None
    cosine = None
    if known.vector is not None and seen.vector is not None:
        cosine = min(1.0, float(l2_normalise(known.vector.astype(float)) @ l2_normalise(seen.vector.astype(float))))
    match = _compare(known, ours, distance, cosine)
    if ours.text is None:
        yield match
    elif known.action == "block":
        yield from (match, _compare(known, replace(ours, text=None), distance, cosine))
    elif match and entry.image_hash != ours.image_hash and not _is_same_text(entry.printed, ours.printed):
        yield replace(match, certain=False)
    else:
        yield match


def _is_same_text(one: str | None, other: str | None) -> bool:
    """One letter or one symbol can turn a harmless text, so only case and spaces are forgiven."""
    return one is not None and other is not None and len({"".join(t.casefold().split()) for t in (one, other)}) == 1


def _compare(known: Known, seen: BankEntry, distance: int | None, cosine: float | None) -> Match | None:
    entry = known.entry
    action = known.action

    def found(similarity: float | None, certain: bool) -> Match:
        return Match(known.bank, action, certain, entry.id, entry.dataset, entry.pdq, distance, cosine, similarity)

    same_file = entry.image_hash == seen.image_hash
    same_hash = same_file or (distance is not None and distance <= PDQ_DISTANCE)
    same_image = same_hash or (cosine is not None and cosine >= _SAME_IMAGE)
    if not same_hash and (action == "allow" or (cosine or 0) < MIN_COSINE):
        return None  # allowing needs the hash, since an embedding hardly moves when a small symbol is added
    has_text = bool(letters(entry.printed or ""))
    if same_file and seen.text is None and (has_text or entry.text is None):
        return found(1.0, True)
    # Like with like, where there is a choice: OCR also reads the signs and shirts that a given text leaves out.
    theirs = entry.printed if entry.text is None or (seen.text is None and has_text) else entry.text
    ours = seen.printed if seen.text is None else seen.text
    if theirs is None and ours is not None and entry.id is None and not letters(ours):
        return found(None, True)  # a bare hash, and an image without words
    if theirs is None or ours is None:
        return found(None, same_file and action == "block") if same_hash else None
    words = agreement(theirs, ours)
    if words.similarity < MIN_TEXT or not (same_image or len(letters(theirs)) >= _FEW_LETTERS):
        return None
    if action == "allow":
        return found(words.similarity, _is_same_text(theirs, ours))
    # Under the same hash, added words lie on the image, as a watermark does. Else they may be in a bar beside it.
    return found(words.similarity, not words.reworded and (same_hash or not words.has_remark))
