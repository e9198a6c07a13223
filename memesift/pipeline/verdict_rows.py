"""List what the raters have decided, for the platform to act on."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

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


def verdict_rows(store: Store) -> Iterator[VerdictRow]:
    """The oldest first."""
    times = iter(store.votes.last_cast().items())
    while page := dict(islice(times, _PAGE)):
        memes = store.memes.by_keys(list(page))
        decisions = store.decisions.of(memes.values())
        for meme, time in ((memes[key], time) for key, time in page.items() if key in memes):
            decision = decisions.get((meme.dataset, meme.id))
            verdict = meme.verdict or ""
            own = dict[str, str](store.votes.on(meme)), decision.result.get("rule") if decision else None, meme.post
            yield VerdictRow(meme.dataset, meme.id, _ACTIONS.get(verdict), verdict, time, *own, dict(meme.columns))
