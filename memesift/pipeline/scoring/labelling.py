"""The labelling page's session: suggest the next memes, and show one."""

import random
from dataclasses import dataclass

import numpy as np

from memesift.errors import ItemError
from memesift.explain import pages
from memesift.heads import active_learning
from memesift.pipeline.attribution.explainer import Explainer, Explanation
from memesift.pipeline.extraction import cached
from memesift.pipeline.extraction.image_tasks import reread
from memesift.records import Meme
from memesift.sources import frames, image_decoding
from memesift.store import Store
from memesift.store.find import by_id

BATCH = 25
POOL = 3000  # unlabelled memes that each batch is chosen from
MAX_KNOWN = 1000


@dataclass(frozen=True)
class Suggestion:
    dataset: str
    id: str
    at_random: bool


@dataclass(frozen=True)
class ReviewItem:
    explanation: Explanation
    image: str | None  # a data: address. None if the file has moved or changed
    neighbours: list[str | None]  # the images of the explanation's


class ReviewSession:
    def __init__(self, store: Store, explainer: Explainer) -> None:
        self._store, self._explainer, self._model = store, explainer, explainer.trained

    def suggest(self, rater: str, skipped: set[tuple[str, str]]) -> list[Suggestion]:
        """Among the memes without a label that this rater has not voted on. Ties are among them."""
        pool = [meme for meme in self._store.memes.unlabelled(POOL) if (meme.dataset, meme.id) not in skipped]
        pool = self._with_features(
            [meme for meme in pool if meme.verdict is None or rater not in self._store.votes.on(meme)]
        )
        if not pool:
            return []
        labelled = self._store.memes.labelled()
        known = self._with_features(random.sample(labelled, min(len(labelled), MAX_KNOWN)))
        features, model = self._model.features, self._model
        scores = model.predict(cached.read_inputs(self._store, features, pool))[0]
        vectors = {name: identity for name, identity in features.items() if identity.kind == "vector"}
        inputs = cached.read_inputs(self._store, vectors, pool + known)
        chosen = active_learning.next_to_label(
            [array for name, array in inputs.items() if features[name].reads == "image"],
            [array for name, array in inputs.items() if features[name].reads != "image"],
            active_learning.priority(scores, calibrated=model.calibrated),
            BATCH,
            np.random.default_rng(),
        )
        return [Suggestion(pool[row].dataset, pool[row].id, at_random) for row, at_random in chosen]

    def _with_features(self, memes: list[Meme]) -> list[Meme]:
        return cached.with_features(self._store, self._model.features, memes)

    def item(self, dataset: str, id: str) -> ReviewItem:
        found = self._explainer(meme := by_id(self._store, id, dataset), "cached")
        try:
            own = frames.side_by_side(reread(meme))
        except ItemError:
            own = None
        others = (image_decoding.decode_if_unchanged(other.image, other.image_hash) for other in found.neighbours)
        return ReviewItem(found, pages.thumbnail(own, 1200), [pages.thumbnail(other, 320) for other in others])
