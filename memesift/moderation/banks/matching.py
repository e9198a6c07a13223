"""Tell which entries of the banks a view resembles. The image and the text must both be alike."""

from dataclasses import dataclass, replace

from memesift._core.records import Array, BankEntry, Value, View, l2_normalise
from memesift.moderation.banks import words
from memesift.pipeline.decide import Match
from memesift.pipeline.text.plain import letters
from memesift.store.banks import ListedEntry

PDQ_DISTANCE = 31  # of 256 bits, as its makers advise
MIN_COSINE = 0.8
MIN_TEXT = 0.7
_SAME_IMAGE = 0.95  # the cosine that is needed where the words are too few to tell
_FEW_LETTERS = 10


@dataclass(frozen=True)
class MatchKey:
    """This holds what is compared of a view: its hashes, texts and image vector."""

    entry: BankEntry
    vector: Array | None
    is_whole: bool = False  # whether its hash is the exact one of all the frame, in some orientation

    @classmethod
    def of(cls, view: View, pdq: Value | None, image: Value | None, ocr: Value | None) -> "MatchKey":
        """Make a view's key from its values of the features PDQ, image and OCR, any of which may be missing."""
        entry = BankEntry(
            pdq=(pdq and pdq.text) or None,
            printed=None if ocr is None or is_unread(ocr) else ocr.text,
            text=given_text(view),
            dataset=view.meme.dataset,
            id=view.meme.id,
            image_hash=view.address("image"),
        )
        vector = None if image is None else image.array
        return cls(entry=entry, vector=vector, is_whole=pdq is not None and not view.region.box)


@dataclass(frozen=True)
class Candidate:
    """This is an entry that the index has proposed, with its image vector."""

    listed: ListedEntry
    vector: Array | None


def is_unread(ocr: Value) -> bool:
    """Tell whether OCR saw text in an image that it could not read."""
    return bool(ocr.details and ocr.details.get("unread"))


def given_text(view: View) -> str | None:
    """Return the text that came with the view's meme, unless there is none or the view is of a later frame."""
    return view.meme.text if view.meme.text_source == "given" and not view.frame else None


def hash_distance(first: str, second: str) -> int:
    """Count the bits in which two PDQ hashes, given as hex digits, differ."""
    return (int(first, 16) ^ int(second, 16)).bit_count()


def resemblance(candidate: Candidate, seen: MatchKey) -> Match | None:
    """Return an uncertain match if a view's image and text are both like an entry's, or else None.

    A given text may be false, so it never hides a match to block.
    """
    listed = candidate.listed
    distance = hash_distance(listed.entry.pdq, seen.entry.pdq) if listed.entry.pdq and seen.entry.pdq else None
    cosine = None
    if candidate.vector is not None and seen.vector is not None:
        entry_vector = l2_normalise(candidate.vector.astype(float))
        seen_vector = l2_normalise(seen.vector.astype(float))
        cosine = min(1.0, float(entry_vector @ seen_vector))
    by_image = Match(
        bank=listed.bank,
        action=listed.action,
        certain=False,
        id=listed.entry.id,
        dataset=listed.entry.dataset,
        pdq=listed.entry.pdq,
        pdq_distance=distance,
        image_similarity=cosine,
        text_similarity=None,
        entry=listed.key,
    )
    matches = [_with_text_similarity(by_image, listed.entry, seen.entry)]
    if seen.entry.text is not None and listed.action == "block":
        matches.append(_with_text_similarity(by_image, listed.entry, replace(seen.entry, text=None)))
    return max((match for match in matches if match), key=lambda match: match.rank, default=None)


def _with_text_similarity(match: Match, entry: BankEntry, seen: BankEntry) -> Match | None:
    """Add the texts' similarity, or return None unless the images and the texts are alike enough."""
    cosine = match.image_similarity or 0
    is_same_file = entry.image_hash == seen.image_hash
    is_same_hash = is_same_file or (match.pdq_distance is not None and match.pdq_distance <= PDQ_DISTANCE)
    if not is_same_hash and (match.action == "allow" or cosine < MIN_COSINE):
        return None
    has_printed_text = bool(letters(entry.printed or ""))
    # Like with like, where there is a choice: OCR also reads the signs and shirts that a given text leaves out.
    compares_printed = entry.text is None or (seen.text is None and has_printed_text)
    if is_same_file and seen.text is None and compares_printed:
        return replace(match, text_similarity=1.0)
    entry_text = entry.printed if compares_printed else entry.text
    seen_text = seen.printed if seen.text is None else seen.text
    if entry_text is None or seen_text is None:
        is_still_image = entry.pdq is not None  # an animation's vector is only that of its first frame
        return match if is_same_hash or (is_still_image and cosine >= _SAME_IMAGE) else None
    similarity = words.similarity(entry_text, seen_text)
    is_telling = is_same_hash or cosine >= _SAME_IMAGE or len(letters(entry_text)) >= _FEW_LETTERS
    return replace(match, text_similarity=similarity) if similarity >= MIN_TEXT and is_telling else None
