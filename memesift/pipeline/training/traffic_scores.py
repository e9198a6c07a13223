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
    """It holds memes that were drawn regardless of their labels, with their scores."""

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
        """Score the memes with the model, and drop those that can't be scored.

        `held_out` has the score to use for each content that the model was fitted to, and whether it is unread.
        """
        scores = dict(held_out)
        unseen = [meme for meme in memes if meme.content_key not in held_out]
        for meme, evidence in views.evidence(model, unseen):
            worst_score = max(view.score for view in evidence)
            scores[meme.content_key] = (worst_score, any(view.unread for view in evidence))
        scored = [meme for meme in memes if meme.content_key in scores]
        values, unread = np.array([scores[meme.content_key] for meme in scored]).reshape(-1, 2).T
        doubtful = store.decisions.flagged_by_bank()
        in_doubt = np.array([meme.content_key in doubtful for meme in scored], dtype=bool)
        return cls(memes=scored, scored=ScoredTraffic(scores=values, is_forced=(unread > 0) | in_doubt))

    def comparisons(
        self, store: Store, model: Model, context: FeatureContext, labelled: Sequence[Meme], scores: Array
    ) -> list[tuple[Array, Array]]:
        """Return pairs of scores, of the labelled and of the unlabelled memes, that differ if the labels are biased.

        There is a pair for each thing that may have chosen what was labelled: a model like this one, whose held-out
        `scores` these are, the policy, and the review queue.
        """
        known = {meme.content_key for meme in labelled}
        rows = [row for row, meme in enumerate(self.memes) if meme.label is None and meme.content_key not in known]
        pairs = [(scores, self.scored.scores[rows])]
        step = 1 + len(rows) // _FOR_FAIRNESS
        unlabelled = [self.memes[row] for row in rows[::step]]
        memes = [*labelled, *unlabelled]
        others = []
        features = {name: feature for name, feature in model.features.items() if name in context.policy_features}
        if features:
            inputs = whole_inputs(store, features, memes)
            others.append(policy_scores(fit_policy(context, inputs), inputs))
        flagged = store.decisions.flagged_contents()
        others.append(np.array([meme.content_key in flagged for meme in memes], dtype=float))
        return pairs + [(values[: len(labelled)], values[len(labelled) :]) for values in others]
