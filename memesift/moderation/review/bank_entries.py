"""Describe a bank's entry for moderators: who added it and why, and what it has matched."""

from dataclasses import dataclass

from memesift._core.records import Action
from memesift.moderation.review.summaries import Summary, summaries_of, summary_of
from memesift.store import Store
from memesift.store.banks import ListedEntry


@dataclass(frozen=True)
class EntryReport:
    """This is one entry of a bank, as the page shows it."""

    key: int
    bank: str
    action: Action
    is_live: bool
    follows_verdict: bool
    added: str  # in UTC
    raters: list[str]  # who added it. Empty where that is unknown
    reason: str | None
    pdq: str | None
    text: str | None
    meme: Summary | None  # None for a hash from a list, and where its meme has got another image
    matched: int  # stored memes that matched it when they were last scored
    some_matched: list[Summary]  # the newest


def describe_entry(store: Store, listed: ListedEntry, max_matched: int) -> EntryReport:
    """Return a bank's entry with its meme, who added it, and the newest `max_matched` memes that it has matched."""
    entry = listed.entry
    with store.catalog.reading():
        meme = store.memes.get(entry.dataset or "", entry.id) if entry.id is not None else None
        count, matched = store.decisions.matches_of(listed.key, max_matched)
        return EntryReport(
            key=listed.key,
            bank=listed.bank,
            action=listed.action,
            is_live=listed.is_live,
            follows_verdict=listed.follows is not None,
            added=listed.added,
            raters=_added_by(store, listed),
            reason=listed.reason,
            pdq=entry.pdq,
            text=entry.printed or entry.text,
            meme=summary_of(store, meme) if meme and meme.image_hash == entry.image_hash else None,
            matched=count,
            some_matched=summaries_of(store, matched),
        )


def _added_by(store: Store, listed: ListedEntry) -> list[str]:
    """Return the raters whose votes keep the entry in its bank, or else whoever added it directly, if that is known."""
    if listed.follows:
        return [cast.rater for cast in store.votes.standing(listed.follows) if cast.bank == listed.bank]
    return [listed.rater] if listed.rater else []
