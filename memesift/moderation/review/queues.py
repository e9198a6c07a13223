"""Share the memes to review and to label out among the raters."""

import random
from dataclasses import dataclass

import numpy as np

from memesift._core.records import Meme
from memesift.heads import active_learning
from memesift.heads.model import Model
from memesift.moderation.review.leases import Leases
from memesift.pipeline.engine import stored
from memesift.pipeline.training import spot_checks
from memesift.store import Store
from memesift.store.memes import Name

BATCH = 25
OVERLAP_EVERY = 5  # each such meme has one other rater's vote, so that agreement shows
SPOT_CHECK_EVERY = 5  # items in the review queue
MAX_EXTRA_CHECKS = 200  # in a round, beyond one for each open item
POOL = 1000  # unlabelled memes that each batch is chosen from
MAX_KNOWN = 400
REVIEW_LEASE, LABEL_LEASE = 300, 1800  # seconds


@dataclass(frozen=True)
class Suggestion:
    dataset: str
    id: str
    at_random: bool = False
    is_spot_check: bool = False


def to_review(store: Store, leases: Leases, rater: str, skipped: set[Name]) -> list[Suggestion]:
    """Return the worst flagged meme that no other rater has in view, or in its turn a spot check."""
    count = BATCH + len(skipped)
    flagged = store.decisions.queue(count, rater)
    drawn = store.spot_checks.waiting(count, rater)
    is_turn_of_spot_check = (store.votes.count(rater) + 1) % SPOT_CHECK_EVERY == 0
    ordered = drawn + flagged if is_turn_of_spot_check else flagged + drawn
    passed = {meme.content_key for meme in store.memes.get_many(skipped).values()}
    memes = [meme for meme in ordered if meme.content_key not in passed]
    first = (leases.free(memes, rater) or memes)[:1]
    leases.hand(first, rater)
    return [Suggestion(meme.dataset, meme.id, is_spot_check=meme not in flagged) for meme in first]


def spot_checks_due(store: Store) -> int:
    """Return how many spot checks to draw now: one for each four items that were flagged since the last round.

    A round that is not answered yet is given a day.
    """
    last = store.spot_checks.last_round()
    if not store.catalog.is_writable or (last and last.unanswered and last.days_ago < 1):
        return 0
    flagged = store.decisions.flagged_after(last.last if last else 0)
    return min(flagged // (SPOT_CHECK_EVERY - 1), store.decisions.open_items() + MAX_EXTRA_CHECKS)


def draw_spot_checks(store: Store) -> None:
    count = spot_checks_due(store)  # again, since another request may have drawn them
    if count:
        spot_checks.draw_round(store, count, [], np.random.default_rng(), only_new=True)


def to_label(store: Store, model: Model, leases: Leases, rater: str, skipped: set[Name]) -> list[Suggestion]:
    """Each image once, among those that have no label and that this rater has not voted on. Ties are among them."""
    pool = [meme for meme in store.memes.unlabelled(POOL) if meme.verdict is None or rater not in store.votes.on(meme)]
    done = store.memes.judged_images({meme.image_hash or "" for meme in pool})
    done |= {meme.image_hash for meme in store.memes.get_many(skipped).values()}
    pool = list({meme.image_hash: meme for meme in pool if meme.image_hash not in done}.values())
    free = leases.free(pool := stored.with_features(store, model.features, pool), rater)
    size = min(BATCH - BATCH // OVERLAP_EVERY, max(1, len(free) // 3))  # of the last memes, each rater takes a part
    chosen = _most_useful(store, model, free or pool, size) if pool else []
    leases.hand((meme for meme, _ in chosen), rater)
    found = [Suggestion(meme.dataset, meme.id, at_random) for meme, at_random in chosen]
    wanted = int(len(found) / (OVERLAP_EVERY - 1) + random.random())  # by chance, so that short batches keep the share
    again = {meme.image_hash: meme for meme in store.memes.by_keys(store.votes.lone(rater, wanted)).values()}
    for place, meme in enumerate(one for one in again.values() if (one.dataset, one.id) not in skipped):
        found.insert((place + 1) * OVERLAP_EVERY - 1, Suggestion(meme.dataset, meme.id))
    return found


def _most_useful(store: Store, model: Model, pool: list[Meme], count: int) -> list[tuple[Meme, bool]]:
    """Each with whether it was drawn at random."""
    features = model.features
    known = stored.with_features(store, features, store.memes.some_labelled(MAX_KNOWN))
    inputs = stored.whole_inputs(store, features, pool + known)
    scores = model.predict({name: array[: len(pool)] for name, array in inputs.items()})[0]
    vectors = {name: array for name, array in inputs.items() if features[name].kind == "vector"}
    chosen = active_learning.next_to_label(
        [array for name, array in vectors.items() if features[name].reads == "image"],
        [array for name, array in vectors.items() if features[name].reads != "image"],
        active_learning.priority(scores, calibrated=model.calibrated),
        count,
        np.random.default_rng(),
    )
    return [(pool[row], at_random) for row, at_random in chosen]
