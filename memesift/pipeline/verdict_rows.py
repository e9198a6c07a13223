"""List what the raters have decided, for the platform to act on."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from memesift.store import Store

_ACTIONS = {"positive": "remove", "negative": "clear"}
_PAGE = 1000


@dataclass(frozen=True)
class VerdictRow:
    """This is the raters' verdict on one meme, with the action that it asks of the platform."""

    dataset: str
    id: str
    action: str | None  # remove or clear. None for a tie, or for what is not a meme
    verdict: str
    time: str  # in UTC: of the last vote, or of this copy's arrival if that was later
    votes: dict[str, str]  # by rater
    rule: str | None
    post: str | None
    columns: dict[str, str]


def verdict_rows(store: Store) -> Iterator[VerdictRow]:
    """Yield a row for each meme with a verdict, copies included. The oldest come first."""
    times = iter(store.votes.verdict_times().items())
    while page := dict(islice(times, _PAGE)):
        memes = store.memes.by_keys(list(page))
        decisions = store.decisions.of(memes.values())
        votes = store.votes.on_contents(meme.content_key for meme in memes.values())
        for key, time in page.items():
            if key not in memes:
                continue
            meme = memes[key]
            decision = decisions.get((meme.dataset, meme.id))
            verdict = meme.verdict or ""
            yield VerdictRow(
                dataset=meme.dataset,
                id=meme.id,
                action=_ACTIONS.get(verdict),
                verdict=verdict,
                time=time,
                votes=dict(votes[meme.content_key]),
                rule=decision.result.get("rule") if decision else None,
                post=meme.post,
                columns=dict(meme.columns),
            )
