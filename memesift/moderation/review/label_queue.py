"""Share the memes that are most worth labelling out among the raters."""

from collections.abc import Collection, Iterable

import numpy as np

from memesift._core.records import Meme
from memesift.heads import active_learning
from memesift.heads.model import Model
from memesift.moderation.review.leases import Leases
from memesift.pipeline.engine import stored
from memesift.store import Store

BATCH = 25
OVERLAP_EVERY = 5  # one meme in so many already has a colleague's vote, so that agreement can be measured
POOL = 1000  # unlabelled memes that each batch is chosen from
MAX_KNOWN = 400  # labelled memes that the pool is compared with
LEASE = 1800  # seconds


def next_to_label(store: Store, model: Model, leases: Leases, rater: str, skipped: Collection[str]) -> Meme | None:
    """Return the next meme for this rater to label, or None if none is left. `skipped` holds content keys.

    It is an unlabelled meme from the batch that is leased to the rater, except that every fifth is one that a single
    colleague has voted on.
    """
    with leases.lock:
        if (store.votes.count(rater) + 1) % OVERLAP_EVERY == 0:
            keys = store.votes.lone(rater, len(skipped) + 1)
            second_opinions = _without(store.memes.by_keys(keys).values(), skipped)
            if second_opinions:
                return second_opinions[0]
        batch = _without(store.labelling.still_open(leases.of(rater), rater), skipped)
        if not batch:
            batch = _new_batch(store, model, rater, skipped, leases.held_by_others(rater))
        leases.hand(batch, rater)
    return batch[0] if batch else None


def _without(memes: Iterable[Meme], content_keys: Collection[str]) -> list[Meme]:
    """Return the memes whose content key is not among `content_keys`."""
    return [meme for meme in memes if meme.content_key not in content_keys]


def _new_batch(store: Store, model: Model, rater: str, skipped: Collection[str], held: Collection[str]) -> list[Meme]:
    """Choose a rater's next unlabelled memes, leaving out the content keys that are `skipped` or `held` by colleagues.

    A batch takes at most a third of the free memes, so that the last ones are shared out. Once none is free, it takes
    memes that colleagues hold and have not labelled yet.
    """
    pool = _without(store.labelling.sample(POOL + len(skipped), rater), skipped)
    free = _without(pool, held)
    size = min(BATCH, max(1, len(free) // 3))
    pool = (free or pool)[:POOL]
    scorable = stored.with_features(store, model.features, pool)
    return _most_useful(store, model, scorable, size) if scorable else pool[:size]


def _most_useful(store: Store, model: Model, pool: list[Meme], count: int) -> list[Meme]:
    """Return the `count` memes of the pool whose labels would teach the model most, as active learning ranks them."""
    features = model.features
    known = stored.with_features(store, features, store.memes.some_labelled(MAX_KNOWN))
    inputs = stored.whole_inputs(store, features, pool + known)
    pool_inputs = {name: array[: len(pool)] for name, array in inputs.items()}
    scores = model.predict(pool_inputs)[0]
    vectors = {name: array for name, array in inputs.items() if features[name].kind == "vector"}
    image_vectors = [array for name, array in vectors.items() if features[name].reads == "image"]
    text_vectors = [array for name, array in vectors.items() if features[name].reads != "image"]
    priority = active_learning.priority(scores, calibrated=model.calibrated)
    chosen = active_learning.next_to_label(image_vectors, text_vectors, priority, count, np.random.default_rng())
    return [pool[row] for row, _ in chosen]
