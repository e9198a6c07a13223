"""Summarise a stored meme and its verdict in the words that moderators use."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from memesift._core.records import Meme, Vote, digest
from memesift.store import Store
from memesift.store.votes import CastVote

Answer = Literal["remove", "clear", "not a meme"]
VOTES: dict[Answer, Vote] = {"remove": "positive", "clear": "negative", "not a meme": "not a meme"}
ANSWERS: dict[str, Answer] = {vote: answer for answer, vote in VOTES.items()}


@dataclass(frozen=True)
class RaterVote:
    rater: str
    vote: Answer | None  # None took the rater's vote back
    settles: bool  # whether it was cast to overrule the other votes
    bank: str | None  # that it put the meme into
    time: str  # in UTC

    @classmethod
    def of(cls, cast: CastVote) -> "RaterVote":
        """Translate a stored vote into the words that moderators use, such as `remove` for `positive`."""
        vote = ANSWERS[cast.vote] if cast.vote else None
        return cls(rater=cast.rater, vote=vote, settles=cast.settles, bank=cast.bank, time=cast.time)


@dataclass(frozen=True)
class Summary:
    """A meme and its verdict. Send `content` and `step` back with a vote, so that it counts only for what was seen."""

    dataset: str
    id: str
    text: str | None
    post: str | None
    verdict: Answer | Literal["disputed"] | None
    label: Answer | None  # from a label file, where it has no verdict
    votes: list[RaterVote]  # each rater's, the oldest first
    copies: int  # other memes with the same image, given text and post, which share its verdict
    content: str  # changes with its image, given text or post
    step: int  # grows with each vote on it


def content_of(meme: Meme) -> str:
    """Return a digest of the meme's image, given text and post, by which a vote names what its rater saw."""
    return digest(meme.content_key)


def summary_of(store: Store, meme: Meme) -> Summary:
    """Return the meme with its verdict, each rater's vote and the number of its copies."""
    with store.catalog.reading():
        verdict = None
        is_disputed = False
        if meme.verdict:
            verdict, is_disputed = store.votes.outcome(meme.content_key)
        casts = store.votes.standing(meme.content_key)
        copies, _ = store.memes.copies(meme, 0)
    label: Answer | None = None
    if verdict is None and meme.label is not None:
        label = "remove" if meme.label else "clear"
    return Summary(
        dataset=meme.dataset,
        id=meme.id,
        text=meme.text,
        post=meme.post,
        verdict="disputed" if is_disputed else ANSWERS.get(verdict or ""),
        label=label,
        votes=[RaterVote.of(cast) for cast in casts],
        copies=copies,
        content=content_of(meme),
        step=max((cast.step for cast in casts), default=0),
    )


def summaries_of(store: Store, memes: Sequence[Meme]) -> list[Summary]:
    """Summarise these memes as the store has them now, and leave out those that are gone.

    They are read again in one transaction, so that each verdict agrees with its votes.
    """
    names = [(meme.dataset, meme.id) for meme in memes]
    with store.catalog.reading():
        stored = store.memes.get_many(names)
        return [summary_of(store, stored[name]) for name in names if name in stored]
