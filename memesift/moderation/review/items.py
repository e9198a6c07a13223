"""Gather all that a moderator needs to judge one stored meme."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from memesift._core.errors import ItemError
from memesift._core.records import Meme
from memesift.embedder.encoders.miniature import MINIATURE, crops_of
from memesift.explain import pages
from memesift.moderation.review.standing import bank_sentence, verdict_sentence
from memesift.moderation.review.summaries import RaterVote, Summary, summary_of
from memesift.moderation.review.voting import why_not_bankable
from memesift.moderation.scoring.session import ScoringSession
from memesift.pipeline.decide import Cause
from memesift.pipeline.engine.image_tasks import reread
from memesift.sources import frames, image_decoding
from memesift.store import Store
from memesift.store.decisions import Decision

MAX_COPIES = 20  # that are listed
_IMAGE_SIDE = 1200
_THUMBNAIL_SIDE = 320


@dataclass(frozen=True)
class Copy:
    id: str
    columns: Mapping[str, str]


@dataclass(frozen=True)
class StoredDecision:
    """What the machine decided when the meme was last scored. The fields are those of a result."""

    decision: Literal["allow", "review", "block"]
    score: float
    decided_by: Cause | None
    threshold: float | None
    calibrated: bool | None
    rule: str | None
    target: str | None
    frame: int | None
    view: str | None
    bank: str | None  # that it matched
    fingerprint: str | None

    @classmethod
    def of(cls, stored: Decision) -> "StoredDecision":
        """Copy the fields that moderators see out of a decision in the store."""
        result = stored.result
        return cls(
            decision=result["decision"],
            score=stored.score,
            decided_by=result.get("decided_by"),
            threshold=result.get("threshold"),
            calibrated=result.get("calibrated"),
            rule=result.get("rule"),
            target=result.get("target"),
            frame=result.get("frame"),
            view=result.get("view"),
            bank=result.get("match", {}).get("bank"),
            fingerprint=result.get("fingerprint"),
        )


@dataclass(frozen=True)
class Item(Summary):
    """All that a moderator needs to judge a meme."""

    image: str | None  # a JPEG as a data: address, with an animation's frames side by side. None if there is none
    columns: Mapping[str, str]
    decision: StoredDecision | None
    standing: str  # in sentences: its verdict and why, and what the banks do to its reposts
    matched_entry: int | None  # the key of the bank's entry that a repost would match now
    not_bankable: str | None  # why a vote can't put it into a bank, if that is so
    some_copies: list[Copy]
    history: list[RaterVote]  # every vote that was cast on it or taken back, the oldest first


def item_of(store: Store, scoring: ScoringSession, meme: Meme) -> Item:
    """Return the meme with its image, verdict, votes, copies and stored decision, and what the banks do to it now."""
    (current,) = scoring.preview([meme])
    image = image_of(meme)
    with store.catalog.reading():
        summary = summary_of(store, store.memes.get(meme.dataset, meme.id) or meme)
        stored = store.decisions.of([meme]).get((meme.dataset, meme.id))
        _, copies = store.memes.copies(meme, MAX_COPIES)
        entries = store.banks.with_image_of(meme)
        return Item(
            **vars(summary),
            image=image,
            columns=meme.columns,
            decision=StoredDecision.of(stored) if stored else None,
            standing=f"{verdict_sentence(summary)} {bank_sentence(current.match, entries)}",
            matched_entry=current.match.entry if current.match else None,
            not_bankable=why_not_bankable(store, meme, scoring.ocr),
            some_copies=[Copy(id=copy.id, columns=copy.columns) for copy in copies],
            history=[RaterVote.of(cast) for cast in store.votes.history(meme.content_key)],
        )


def image_of(meme: Meme) -> str | None:
    """Return the meme's frames side by side as a JPEG `data:` address, or None if it has no readable image."""
    if not meme.has_image:
        return None
    try:
        return pages.thumbnail(frames.side_by_side(reread(meme)), _IMAGE_SIDE)
    except ItemError:
        return None


def thumbnail_of(store: Store, meme: Meme) -> str | None:
    """Return a small image of the meme as a `data:` address, or None if there is no image.

    If its file is gone or has changed, the miniature that a bank keeps of it stands in.
    """
    if not meme.has_image:
        return None
    image = image_decoding.decode_if_unchanged(meme.image, meme.image_hash, _THUMBNAIL_SIDE)
    if image is None:
        (miniature,) = store.values(MINIATURE, [meme])
        image = crops_of(miniature)[0].pixels if miniature else None
    return pages.thumbnail(image, _THUMBNAIL_SIDE)
