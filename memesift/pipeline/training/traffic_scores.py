"""Score a sample of a store's traffic as new memes would be scored: each by a head that was not fitted to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from memesift._core.records import Array, Meme
from memesift.heads.evaluation.operating_points import ScoredTraffic
from memesift.heads.head import FeatureContext
from memesift.heads.model import Model
from memesift.heads.policy import fit_policy, policy_scores
from memesift.pipeline.engine.stored import whole_inputs
from memesift.pipeline.views.stored_views import StoredViews
from memesift.store import Store

_FOR_FAIRNESS = 3000  # unlabelled memes


@dataclass(frozen=True)
class TrafficSample:
    memes: list[Meme]
    scored: ScoredTraffic

    @classmethod
    def of(
        cls,
        store: Store,
        views: StoredViews,
        model: Model,
        memes: Sequence[Meme],
        held_out: Mapping[str, tuple[float, bool]],
    ) -> Self:
        """`held_out` has the score of each content that the model was fitted to, and whether it is unread."""
        scores = dict(held_out)
        for meme, evidence in views.evidence(model, [meme for meme in memes if meme.content_key not in held_out]):
            scores[meme.content_key] = max(view.score for view in evidence), any(view.unread for view in evidence)
        scored = [meme for meme in memes if meme.content_key in scores]
        values = np.array([scores[meme.content_key] for meme in scored]).reshape(-1, 2)
        doubtful = store.decisions.flagged_by_bank()
        in_doubt = np.array([meme.content_key in doubtful for meme in scored], dtype=bool)
        return cls(scored, ScoredTraffic(values[:, 0], is_forced=(values[:, 1] > 0) | in_doubt))

    def comparisons(
        self, store: Store, model: Model, context: FeatureContext, labelled: Sequence[Meme], scores: Array
    ) -> list[tuple[Array, Array]]:
        """Return what may have chosen the labelled memes, each as its scores of those and of the unlabelled ones.

        That is a model like this one, whose held-out `scores` these are, the policy, or the review queue.
        """
        known = {meme.content_key for meme in labelled}
        rows = [row for row, meme in enumerate(self.memes) if meme.label is None and meme.content_key not in known]
        pairs = [(scores, self.scored.scores[rows])]
        memes = [*labelled, *(self.memes[row] for row in rows[:: 1 + len(rows) // _FOR_FAIRNESS])]
        others = []
        features = {name: feature for name, feature in model.features.items() if name in context.policy_features}
        if features:
            inputs = whole_inputs(store, features, memes)
            others.append(policy_scores(fit_policy(context, inputs), inputs))
        flagged = store.decisions.flagged_contents()
        others.append(np.array([meme.content_key in flagged for meme in memes], dtype=float))
        return pairs + [(values[: len(labelled)], values[len(labelled) :]) for values in others]
