"""One stored meme, with all that a moderator needs to judge it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from memesift._core.errors import InputError, ItemError
from memesift._core.records import Meme, Vote
from memesift.explain import pages
from memesift.explain.attributions import sentence
from memesift.moderation.scoring.session import ScoringSession
from memesift.pipeline.attribution.explainer import Explanation
from memesift.pipeline.engine.image_tasks import reread
from memesift.pipeline.results import reason_for
from memesift.sources import frames, image_decoding
from memesift.store import Store

MAX_COPIES = 20  # that are listed


@dataclass(frozen=True)
class Copy:
    id: str
    columns: Mapping[str, str]


@dataclass(frozen=True)
class Item:
    image: str | None  # a data: address. None if the file has moved or changed
    text: str | None
    post: str | None
    columns: Mapping[str, str]
    votes: dict[str, Vote]
    result: Mapping[str, Any] | None  # its latest stored decision, with the score and the reason
    copies: int  # other memes with the same content, which share its verdict
    some_copies: list[Copy]
    explanation: Explanation | None  # by the model in use. None if the meme lacks its features, and its file


def item_of(store: Store, scoring: ScoringSession, meme: Meme) -> Item:
    try:
        why = scoring.explain(meme, "cached", asks_judge=False)
    except InputError:
        why = None
    result = None
    count, copies = store.memes.copies(meme, MAX_COPIES)
    stored = store.decisions.of([meme]).get((meme.dataset, meme.id))
    if stored:
        decision = stored.result["decision"]
        agrees = why and (why.decision, why.fingerprint) == (decision, stored.result["fingerprint"])
        of_score = why.reason if why and agrees else sentence(decision, "by its score at the time")
        result = {**stored.result, "score": stored.score, "reason": reason_for(stored.result, of_score)}
    listed = [Copy(other.id, other.columns) for other in copies]
    votes = store.votes.on(meme)
    return Item(_all_frames(meme), meme.text, meme.post, meme.columns, votes, result, count, listed, why)


def _all_frames(meme: Meme) -> str | None:
    try:
        return pages.thumbnail(frames.side_by_side(reread(meme)), 1200)
    except ItemError:
        return None


def thumbnail_of(meme: Meme) -> str | None:
    return pages.thumbnail(image_decoding.decode_if_unchanged(meme.image, meme.image_hash, 320), 320)
