"""What the labelling page does: offer the next memes, and show one."""

import random
from dataclasses import dataclass

import numpy as np

from memesift.errors import ItemError
from memesift.explain import pages
from memesift.heads import active_learning
from memesift.pipeline.attribution.explainer import Explainer, Explanation
from memesift.pipeline.extraction import cached
from memesift.pipeline.extraction.decoding import reread
from memesift.records import Meme
from memesift.sources import decoder, frames
from memesift.store import Store
from memesift.store.find import by_id

BATCH = 25
POOL = 3000  # unlabelled memes that each batch is chosen from
_MOST_KNOWN = 1000


@dataclass(frozen=True)
class Offer:
    dataset: str
    id: str
    at_random: bool


@dataclass(frozen=True)
class Sheet:
    explanation: Explanation
    picture: str | None  # a data: address. None if the file has moved or changed
    neighbours: list[str | None]  # the pictures of the explanation's


class Desk:
    def __init__(self, store: Store, explainer: Explainer) -> None:
        self._store, self._explainer, self._model = store, explainer, explainer.trained

    def offers(self, rater: str, skipped: set[tuple[str, str]]) -> list[Offer]:
        """Among the memes without a label that this rater has not judged. Ties are among them."""
        pool = [meme for meme in self._store.memes.unlabelled(POOL) if (meme.dataset, meme.id) not in skipped]
        pool = self._whole([meme for meme in pool if meme.verdict is None or rater not in self._store.votes.on(meme)])
        if not pool:
            return []
        labelled = self._store.memes.labelled()
        known = self._whole(random.sample(labelled, min(len(labelled), _MOST_KNOWN)))
        features, model = self._model.features, self._model
        scores = model.target.scores(model.probabilities(cached.read_inputs(self._store, features, pool)))
        vectors = {name: identity for name, identity in features.items() if identity.kind == "vector"}
        inputs = cached.read_inputs(self._store, vectors, pool + known)
        chosen = active_learning.next_to_label(
            [block for name, block in inputs.items() if features[name].reads == "picture"],
            [block for name, block in inputs.items() if features[name].reads != "picture"],
            active_learning.interest(scores, calibrated=model.calibration is not None),
            BATCH,
            np.random.default_rng(),
        )
        return [Offer(pool[row].dataset, pool[row].id, at_random) for row, at_random in chosen]

    def _whole(self, memes: list[Meme]) -> list[Meme]:
        return cached.having(self._store, self._model.features, memes)

    def sheet(self, dataset: str, id: str) -> Sheet:
        found = self._explainer(meme := by_id(self._store, id, dataset), "cached")
        try:
            own = frames.side_by_side(reread(meme))
        except ItemError:
            own = None
        others = (decoder.if_unchanged(other.picture, other.picture_hash) for other in found.neighbours)
        return Sheet(found, pages.thumbnail(own, 1200), [pages.thumbnail(other, 320) for other in others])
