"""Share the flagged memes and the spot checks out among the moderators."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from memesift._core.records import Meme
from memesift.moderation.review.leases import Leases
from memesift.pipeline.training import spot_checks
from memesift.store import Store

SPOT_CHECK_EVERY = 5  # items in the review queue
MAX_EXTRA_CHECKS = 200  # in a round, beyond one for each open item
MORE_CHECKS = 40
LEASE = 300  # seconds


class Turn(NamedTuple):
    meme: Meme | None
    held: list[tuple[Meme, str]]  # where no meme is free: those that colleagues have open, with their names


def next_to_review(store: Store, leases: Leases, rater: str, skipped: Collection[str]) -> Turn:
    """Hand out the worst flagged meme that no colleague holds, or in its turn a spot check. `skipped` are contents."""
    with leases.lock:
        holders = leases.held_by_others(rater)
        count = len(skipped) + len(holders) + 1
        flagged = store.decisions.queue(count, rater)
        drawn = store.spot_checks.waiting(count, rater)
        is_turn_of_spot_check = (store.votes.count(rater) + len(skipped) + 1) % SPOT_CHECK_EVERY == 0
        ordered = drawn + flagged if is_turn_of_spot_check else flagged + drawn
        waiting = [meme for meme in ordered if meme.content_key not in skipped]
        free = [meme for meme in waiting if meme.content_key not in holders]
        leases.hand(free[:1], rater)
    if free:
        return Turn(free[0], [])
    return Turn(None, [(meme, holders[meme.content_key]) for meme in waiting])


def spot_checks_due(store: Store) -> int:
    """Return how many spot checks to draw now: one for each four items that were flagged since the last round.

    A round that is not answered yet is given a day.
    """
    last = store.spot_checks.last_round()
    if not store.catalog.is_writable or (last and last.unanswered and last.days_ago < 1):
        return 0
    flagged = store.decisions.flagged_after(last.last if last else 0)
    return min(flagged // (SPOT_CHECK_EVERY - 1), store.decisions.open_items() + MAX_EXTRA_CHECKS)


def draw_more_spot_checks(store: Store) -> int:
    """Draw a round that nothing has made due, unless some are still waiting. Return how many are waiting then."""
    last = store.spot_checks.last_round()
    if last and last.unanswered:
        return last.unanswered
    return len(spot_checks.draw_round(store, MORE_CHECKS, [], np.random.default_rng()))


def draw_spot_checks(store: Store) -> None:
    count = spot_checks_due(store)  # again, since another request may have drawn them
    if count:
        spot_checks.draw_round(store, count, [], np.random.default_rng(), only_new=True)
