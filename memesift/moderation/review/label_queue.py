"""Share the memes that are most worth labelling out among the raters."""

from collections.abc import Collection

import numpy as np

from memesift._core.records import Meme
from memesift.heads import active_learning
from memesift.heads.model import Model
from memesift.moderation.review.leases import Leases
from memesift.pipeline.engine import stored
from memesift.store import Store

BATCH = 25
OVERLAP_EVERY = 5  # each such meme has one other rater's vote, so that agreement shows
POOL = 1000  # unlabelled memes that each batch is chosen from
MAX_KNOWN = 400
LEASE = 1800  # seconds


def next_to_label(store: Store, model: Model, leases: Leases, rater: str, skipped: Collection[str]) -> Meme | None:
    """Hand out a meme without a label, or in its turn one that a colleague has voted on. `skipped` are contents."""
    with leases.lock:
        if (store.votes.count(rater) + 1) % OVERLAP_EVERY == 0:
            voted_once = store.memes.by_keys(store.votes.lone(rater, len(skipped) + 1)).values()
            second_opinions = [meme for meme in voted_once if meme.content_key not in skipped]
            if second_opinions:
                return second_opinions[0]
        batch = [
            meme for meme in store.labelling.still_open(leases.of(rater), rater) if meme.content_key not in skipped
        ]
        batch = batch or _new_batch(store, model, rater, skipped, leases.held_by_others(rater))
        leases.hand(batch, rater)
    return batch[0] if batch else None


def _new_batch(store: Store, model: Model, rater: str, skipped: Collection[str], held: Collection[str]) -> list[Meme]:
    """Of the last memes each rater takes a part, and then those that colleagues have not come to."""
    pool = [meme for meme in store.labelling.sample(POOL + len(skipped), rater) if meme.content_key not in skipped]
    free = [meme for meme in pool if meme.content_key not in held]
    size = min(BATCH, max(1, len(free) // 3))
    pool = (free or pool)[:POOL]
    scorable = stored.with_features(store, model.features, pool)
    return _most_useful(store, model, scorable, size) if scorable else pool[:size]


def _most_useful(store: Store, model: Model, pool: list[Meme], count: int) -> list[Meme]:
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
    return [pool[row] for row, _ in chosen]
