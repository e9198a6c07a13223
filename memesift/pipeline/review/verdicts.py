"""Moderators' verdicts: cast on a meme and its copies, and listed for the platform to act on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from memesift.records import Meme, Verdict, Vote
from memesift.store import Store

_ACTIONS = {"positive": "remove", "negative": "clear"}
_PAGE = 1000


@dataclass(frozen=True)
class VerdictRow:
    dataset: str
    id: str
    action: str | None  # remove or clear. None for a tie, or for what is not a meme
    verdict: str
    time: str  # of the last vote, in UTC
    votes: dict[str, str]  # by rater
    rule: str | None
    post: str | None
    columns: dict[str, str]


def like_copies(store: Store, meme: Meme) -> list[Meme]:
    """Those that stand as it does. One that came later, or was judged on its own, is another case."""
    return [other for other in store.decisions.copies(meme) if other.verdict == meme.verdict]


def cast(store: Store, memes: Sequence[Meme], rater: str, vote: Vote | None) -> Verdict | None:
    """All or none. Returns the first one's verdict."""
    with store.catalog.writing():
        return [store.votes.cast(meme, rater, vote) for meme in reversed(memes)][-1]


def verdict_rows(store: Store) -> Iterator[VerdictRow]:
    """The oldest first."""
    times = iter(store.votes.last_cast().items())
    while page := dict(islice(times, _PAGE)):
        memes = store.memes.by_keys(list(page))
        decisions = store.decisions.of(memes.values())
        for meme, time in ((memes[key], time) for key, time in page.items() if key in memes):
            decision, verdict = decisions.get((meme.dataset, meme.id)), meme.verdict or ""
            own = dict[str, str](store.votes.on(meme)), decision.result.get("rule") if decision else None, meme.post
            yield VerdictRow(meme.dataset, meme.id, _ACTIONS.get(verdict), verdict, time, *own, dict(meme.columns))
