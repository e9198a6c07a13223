"""The cascade: a judge is asked about the memes that pass the model's gate."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from memesift._core.errors import InputError
from memesift._core.records import Array, Meme, Problem, Role, View
from memesift._core.spelling import argument
from memesift.heads.evaluation.goals import parse_share
from memesift.heads.gate import share_above
from memesift.heads.model import Model
from memesift.heads.policy_file import BUILT_IN, is_built_in, read_policy
from memesift.moderation.judges.judge import Answer, Judge, JudgeSource
from memesift.pipeline.decide import Evidence, decide
from memesift.pipeline.engine.cache import FeatureCache

log = logging.getLogger(__name__)

DEFAULT_SHARE = 0.1


class Cascade:
    """A cascade asks a judge about the memes that pass a gate.

    The gate is fixed by the model, so a meme's result does not depend on the others of its job.
    """

    def __init__(self, model: Model, source: JudgeSource) -> None:
        self.share = DEFAULT_SHARE
        if source.options.share is not None:
            spelled = argument("judge_share", source.options.share)
            self.share = parse_share(source.options.share, spelled=spelled, may_be_zero=True)
        if model.quantiles is None and 0 < self.share < 1:
            cause = "this model holds no held-out scores to place the gate by"
            raise InputError(f"{argument('judge_share')}: {cause}. Train it again.")
        target = model.targets[0]
        if model.policy is None and target.column is not None and source.own_prompt is None:
            raise InputError(
                f"{argument('judge')}: this model predicts {target.name}, and has no policy to judge it by."
            )
        if source.own_prompt and self.share < 1 and model.policy and is_built_in(model.policy):
            advice = f"If its policy has another subject, add a {argument('policy')}"
            log.warning("the gate sends the judge what may be hate. %s", advice)
        self._model = model
        self.judge = Judge(source, model.policy or read_policy(BUILT_IN))
        self._cutoff = model.judge_cutoffs.get(self.judge.identity.key)

    def __call__(
        self, memes: Sequence[Meme], evidence: Sequence[Sequence[Evidence]], cache: FeatureCache
    ) -> list[list[Evidence] | Problem]:
        """Return each meme's evidence with the judge's answers, or a problem where it was needed and gave none."""
        asked = []
        for row in np.flatnonzero(self._passes_gate(memes, evidence, cache)).tolist():
            for index, view in enumerate(memes[row].views):
                if self._should_ask(view, evidence[row][index]):
                    asked.append((row, index))
        answers = self.judge.answers([memes[row].views[index] for row, index in asked], cache)
        judged = [list(views) for views in evidence]
        problems = {}
        for (row, index), answer in zip(asked, answers, strict=True):
            if isinstance(answer, Answer):
                judged[row][index] = replace(
                    judged[row][index], judge=answer.log_odds, judge_cutoff=self._cutoff, cut_for_judge=answer.is_cut
                )
            else:
                problems[row] = memes[row].problem(answer)
        return [problems.get(row, views) for row, views in enumerate(judged)]

    def _passes_gate(self, memes: Sequence[Meme], evidence: Sequence[Sequence[Evidence]], cache: FeatureCache) -> Array:
        """Return which memes (n,) are within the share. One that is blocked needs no judge."""
        model = self._model
        if not self.share or not memes:
            return np.zeros(len(memes), dtype=bool)
        scores = np.array([max(view.score for view in views) for views in evidence])
        ranks = share_above(scores, np.array(model.quantiles or [0, 1]))
        if model.gate:
            ranks = model.gate.ranks(self._topic_scores(memes, cache), ranks)
        is_open = [decide(views, model.thresholds).decision in ("allow", "review") for views in evidence]
        passes: Array = (ranks <= self.share) & is_open
        return passes

    def _topic_scores(self, memes: Sequence[Meme], cache: FeatureCache) -> Array:
        """Return the highest topic score (n,) among each meme's frames and texts."""
        assert self._model.gate
        topics = np.full(len(memes), -np.inf)
        rows = []
        views = []
        for row, meme in enumerate(memes):
            for view in meme.views:
                if _has_topic(view):
                    rows.append(row)
                    views.append(view)
        if views:
            features = {name: self._model.features[name] for name in self._model.gate.features}
            np.maximum.at(topics, rows, self._model.gate.topics(cache.inputs(views, features)))
        return topics

    def _should_ask(self, view: View, evidence: Evidence) -> bool:
        """Tell whether the judge is to be asked about this view of a meme that has passed the gate.

        The judge sees a panel in its frame, so it is asked about a panel only to clear it.
        """
        ruling = decide([evidence], self._model.thresholds)
        if ruling.cause not in ("score", "post") or (view.region.box and ruling.decision == "allow"):
            return False
        if view.role is Role.POST_WITH_MEME:  # a judge reads no post there, so it can't speak for that view
            return False
        return self.judge.can_read(view)


def _has_topic(view: View) -> bool:
    """Tell whether the gate can score this view's topic.

    The gate was placed on whole images. A post's words alone lack the features that it needs.
    """
    return not view.region.box and view.role is not Role.POST
