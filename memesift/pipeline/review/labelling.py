"""Share the memes to label out among the raters."""

import random
import threading
import time
from dataclasses import dataclass

import numpy as np

from memesift.heads import active_learning
from memesift.heads.model import Model
from memesift.pipeline.extraction import cached
from memesift.records import Meme
from memesift.store import Store
from memesift.store.memes import Name

BATCH = 25
OVERLAP_EVERY = 5  # each such meme has one other rater's vote, so that agreement shows
POOL = 1000  # unlabelled memes that each batch is chosen from
MAX_KNOWN = 400
_LEASE = 1800  # seconds for which an image that was handed to one rater goes to no other


@dataclass(frozen=True)
class Suggestion:
    dataset: str
    id: str
    at_random: bool = False


class LabelQueue:
    """Leases are not stored, so after a restart two raters may get one meme."""

    def __init__(self) -> None:
        self._leases: dict[str | None, tuple[str, float]] = {}  # by the image's hash: a rater, and until when
        self._lock = threading.Lock()

    def suggest(self, store: Store, model: Model, rater: str, skipped: set[Name]) -> list[Suggestion]:
        """Each image once, among those that have no label and that this rater has not voted on. Ties are among them."""
        with self._lock:
            now = time.monotonic()
            self._leases = {
                image: lease for image, lease in self._leases.items() if lease[0] != rater and lease[1] > now
            }
            pool = [meme for meme in store.memes.unlabelled(POOL) if (meme.dataset, meme.id) not in skipped]
            pool = [meme for meme in pool if meme.verdict is None or rater not in store.votes.on(meme)]
            judged = store.memes.judged_images({meme.image_hash or "" for meme in pool})
            judged |= {meme.image_hash for name in skipped if (meme := store.memes.get(*name))}
            pool = list({meme.image_hash: meme for meme in pool if meme.image_hash not in judged}.values())
            pool = cached.with_features(store, model.features, pool)
            free = [meme for meme in pool if meme.image_hash not in self._leases]
            # Of the last memes, each rater takes a part.
            size = min(BATCH - BATCH // OVERLAP_EVERY, max(1, len(free) // 3))
            chosen = _most_useful(store, model, free or pool, size) if pool else []
            self._leases |= {meme.image_hash: (rater, now + _LEASE) for meme, _ in chosen}
        found = [Suggestion(meme.dataset, meme.id, at_random) for meme, at_random in chosen]
        # By chance, so that short batches keep the share too.
        wanted = int(len(found) / (OVERLAP_EVERY - 1) + random.random())
        for place, meme in enumerate(store.memes.by_keys(store.votes.lone(rater, wanted)).values()):
            if (meme.dataset, meme.id) not in skipped:
                found.insert((place + 1) * OVERLAP_EVERY - 1, Suggestion(meme.dataset, meme.id))
        return found


def _most_useful(store: Store, model: Model, pool: list[Meme], count: int) -> list[tuple[Meme, bool]]:
    """Each with whether it was drawn at random."""
    features = model.features
    known = cached.with_features(store, features, store.memes.some_labelled(MAX_KNOWN))
    inputs = cached.read_inputs(store, features, pool + known)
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
