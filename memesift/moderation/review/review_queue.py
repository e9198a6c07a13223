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
MORE_CHECKS = 40  # in a round that a moderator asks for
LEASE = 300  # seconds


class Assignment(NamedTuple):
    """This is the meme that a rater is to review next, or None if no meme is free."""

    meme: Meme | None
    held: list[tuple[Meme, str]]  # where no meme is free: those that colleagues have open, with their names


def next_to_review(store: Store, leases: Leases, rater: str, skipped: Collection[str]) -> Assignment:
    """Lease the worst flagged meme that no colleague holds to this rater. Every fifth meme is a spot check instead.

    `skipped` holds the content keys of memes to leave out.
    """
    with leases.lock:
        holders = leases.held_by_others(rater)
        count = len(skipped) + len(holders) + 1
        flagged = store.decisions.queue(count, rater)
        drawn = store.spot_checks.waiting(count, rater)
        is_spot_check_next = (store.votes.count(rater) + len(skipped) + 1) % SPOT_CHECK_EVERY == 0
        ordered = drawn + flagged if is_spot_check_next else flagged + drawn
        waiting = [meme for meme in ordered if meme.content_key not in skipped]
        free = [meme for meme in waiting if meme.content_key not in holders]
        leases.hand(free[:1], rater)
    if free:
        return Assignment(meme=free[0], held=[])
    return Assignment(meme=None, held=[(meme, holders[meme.content_key]) for meme in waiting])


def spot_checks_due(store: Store) -> int:
    """Return how many spot checks to draw now: one for each four items that were flagged since the last round.

    None is due while the last round is unanswered and less than a day old.
    """
    last_round = store.spot_checks.last_round()
    if not store.catalog.is_writable:
        return 0
    if last_round and last_round.unanswered and last_round.days_ago < 1:
        return 0
    flagged = store.decisions.flagged_after(last_round.last if last_round else 0)
    return min(flagged // (SPOT_CHECK_EVERY - 1), store.decisions.open_items() + MAX_EXTRA_CHECKS)


def draw_more_spot_checks(store: Store) -> int:
    """Draw a round of spot checks on request, unless some are still unanswered. Return how many then wait."""
    last_round = store.spot_checks.last_round()
    if last_round and last_round.unanswered:
        return last_round.unanswered
    return len(spot_checks.draw_round(store, MORE_CHECKS, [], np.random.default_rng()))


def draw_spot_checks(store: Store) -> None:
    """Draw the spot checks that are due, if any, from the memes that came since the last round."""
    count = spot_checks_due(store)  # again, since another request may have drawn them
    if count:
        spot_checks.draw_round(store, count, [], np.random.default_rng(), only_new=True)
