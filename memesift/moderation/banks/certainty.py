"""Tell whether a frame that resembles an entry is the same meme. Only then does a bank decide without a person."""

from dataclasses import dataclass, replace
from functools import cached_property

from memesift._core.records import BankEntry, View
from memesift._core.regions import Box
from memesift.embedder.boxes import area
from memesift.embedder.encoders.miniature import Crop
from memesift.moderation.banks import pixels, words
from memesift.moderation.banks.matching import PDQ_DISTANCE, given_text
from memesift.pipeline.decide import Match
from memesift.pipeline.text.plain import letters
from memesift.pipeline.views.parts import Reading

_MAX_WATERMARKS = 0.05  # of the image's area


@dataclass(frozen=True)
class Original:
    """This is what the store has of an entry's own image."""

    crops: list[Crop]  # of its miniature
    text: str | None  # what OCR could read, where the entry holds nothing since some of it is unread


@dataclass(frozen=True)
class FrameEvidence:
    """This is what is known of the frame that resembles an entry: its pixels and its words."""

    whole: View
    reading: Reading
    crops: list[Crop]  # of its miniature. Empty for a stored meme whose file is gone
    is_transparent: bool  # then a dark background may show what the miniature does not

    @cached_property
    def texts(self) -> list[str]:
        """Return the readings to compare with an entry's words, or none if some of the text is unread.

        The second, if there is one, has rows that cross panels, as the entries of format 1 do.
        """
        text = self.reading.text(None)
        if text is None or self.reading.is_unread:
            return []
        plain = self.reading.details.get("plain", text)
        return [text, plain] if sorted(letters(plain)) == sorted(letters(text)) else [text]

    def added_watermarks(self, known: str) -> list[tuple[str, Box]]:
        """Return the watermarks that a known text lacks, each with its box. There are none if they are too large."""
        lines = [(text, line["box"]) for text, line in self.reading.lines(None) if words.is_watermark(text)]
        added = [(text, box) for text, box in lines if letters(text) not in letters(known)]
        if self.crops and sum(area(box) for _, box in added) > _MAX_WATERMARKS * area(self.crops[0].box):
            return []
        return added


def confirmed(
    match: Match, entry: BankEntry, original: Original | None, frame: FrameEvidence, *, is_whole: bool
) -> Match:
    """Return the match, as a certain one if the frame has the entry's image and the entry's words.

    `original` is None where only the entry's hash is known. `is_whole` says that the match's PDQ
    distance is that of all the frame.
    """
    if not _given_text_agrees(match, entry, given_text(frame.whole)):
        return match
    if entry.image_hash == frame.whole.address("image"):
        return replace(match, certain=True)
    whole_distance = match.pdq_distance if is_whole else None
    if match.action == "allow":
        distance = _distance_to_allow(match, entry, original, frame, whole_distance)
    else:
        distance = _distance_to_block(entry, original, frame, whole_distance)
    if distance is None or distance > PDQ_DISTANCE:
        return match
    if whole_distance is not None and whole_distance <= PDQ_DISTANCE:
        distance = whole_distance
    return replace(match, certain=True, pdq_distance=distance)


def _given_text_agrees(match: Match, entry: BankEntry, given: str | None) -> bool:
    """Tell whether the text that came with a meme lets its match be certain.

    An entry to allow clears no text that it has not seen. One to block needs its given text, if its image has none.
    """
    if match.action == "allow":
        return given is None or words.are_identical(given, entry.text) or words.are_identical(given, entry.printed)
    if entry.text is None or entry.printed is None or letters(entry.printed):
        return True
    return words.are_same(entry.text, given or "")


def _known_text(entry: BankEntry) -> str | None:
    """Return the words in an entry's image, or None if they are unknown. A bare hash stands for no words."""
    return "" if entry.id is None and entry.printed is None else entry.printed


def _distance_to_allow(
    match: Match, entry: BankEntry, original: Original | None, frame: FrameEvidence, whole_distance: int | None
) -> int | None:
    """Return the PDQ distance to an entry to allow, or None unless the frame is that meme unchanged.

    Nothing may be added, not even a border or a watermark, and nothing rotated or mirrored. Without the original's
    pixels, no bit of the hash may differ.
    """
    if match.view or frame.is_transparent:
        return None
    if not any(words.are_identical(_known_text(entry), text) for text in frame.texts):
        return None
    if original:
        return pixels.distance_if_unchanged(original.crops[:1], frame.crops[:1], (), may_be_turned=False)
    return 0 if whole_distance == 0 else None


def _distance_to_block(
    entry: BankEntry, original: Original | None, frame: FrameEvidence, whole_distance: int | None
) -> int | None:
    """Return the PDQ distance to an entry to block, or None if the frame's words or pixels differ from it.

    The frame may be rotated or mirrored, lie in a plain border, or have a watermark.
    """
    known = _known_text(entry)
    added = frame.added_watermarks(known or "")
    marks = {text for text, _ in added}
    unmarked = [_without_lines(text, marks) for text in frame.texts]
    if known is None or not any(words.are_same(known, text) for text in unmarked):
        return _distance_despite_slips(entry, original, frame) if original else None
    if original:
        return pixels.distance_if_unchanged(original.crops, frame.crops, [box for _, box in added], may_be_turned=True)
    distances = [whole_distance]
    if entry.pdq:
        distances.append(pixels.distance_from_hash(entry.pdq, frame.crops))
    return min((distance for distance in distances if distance is not None), default=None)


def _without_lines(text: str, unwanted: set[str]) -> str:
    return "\n".join(line for line in text.splitlines() if line not in unwanted)


def _distance_despite_slips(entry: BankEntry, original: Original, frame: FrameEvidence) -> int | None:
    """Return the PDQ distance to an entry whose words differ only by OCR's slips, or else None.

    A watermark could cover a word, so slips are forgiven only where no spot at all has changed.

    Unread text beside an entry's words may be a faint remark. Else it is the entry's own, or a pattern in the image.
    """
    known = original.text if entry.printed is None else entry.printed
    seen = frame.reading.text(None)
    if known is None or seen is None or (frame.reading.is_unread and letters(entry.printed or "")):
        return None
    distance = pixels.distance_if_unchanged(original.crops, frame.crops, (), may_be_turned=True)
    if distance is not None and any(words.differ_by_slips(known, text) for text in frame.texts or [seen]):
        return distance
    return None
