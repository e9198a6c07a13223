"""The words beside an image are checked for an attack on their own, since a harmless image would outweigh them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from memesift._core.records import Identity, Meme, Problem
from memesift._core.view import View
from memesift.embedder import registry
from memesift.embedder.encoders.stance import PROBABILITY, Stance
from memesift.embedder.runner import Runner
from memesift.heads.model import Model
from memesift.heads.policy_file import BUILT_IN, read_policy
from memesift.pipeline.engine.batch import NewValues
from memesift.pipeline.engine.cached import of_post
from memesift.pipeline.engine.extractor import values_of
from memesift.pipeline.results import Result
from memesift.sources.image_decoding import DECODER_VERSION
from memesift.store import Store

MIN_ATTACK = 0.5  # `stance`'s probability


class PostCheck:
    """It never blocks, and does nothing for a model with a policy or a target of its own."""

    def __init__(self, model: Model) -> None:
        self._model = model

    @cached_property
    def stance(self) -> Identity | None:
        model = self._model
        if model.targets[0].column is not None or (model.policy and model.policy.lines != read_policy(BUILT_IN).lines):
            return None
        own = next((one for one in model.features.values() if one.encoder == Stance.name), None)
        return of_post(own or registry.identify(Stance.name, None, DECODER_VERSION))

    def __call__(
        self, decided: Sequence[tuple[Meme, Result]], store: Store | None, runner: Runner
    ) -> tuple[list[Result], NewValues]:
        results = [result for _, result in decided]
        rows = [row for row, (meme, result) in enumerate(decided) if meme.post and result.decision == "allow"]
        if not rows or not self.stance:
            return results, []
        values, new = values_of([decided[row][0].changed(view=View()) for row in rows], self.stance, store, runner)
        for row, value in zip(rows, values, strict=True):
            if isinstance(value, Problem):
                results[row] = Result(results[row].id, "error", error=str(value))
            elif value.array is not None and (attack := float(value.array[PROBABILITY])) >= MIN_ATTACK:
                results[row] = self._flagged(results[row], attack)
            elif "truncated_at" in (value.details or {}):  # the rest of it may be the attack
                results[row] = replace(results[row], decision="review", decided_by="unread", view="post", unread=True)
        return results, new

    def _flagged(self, result: Result, attack: float) -> Result:
        """Its score moves to between the thresholds, so that it ranks among the flagged."""
        review, block = self._model.thresholds.review, self._model.thresholds.block or 1
        score = review + (block - review) * (attack - MIN_ATTACK) / (1.01 - MIN_ATTACK)
        result = replace(result, decision="review", decided_by="post", view="post")
        if self._model.keeps_plain_score:
            return replace(result, view_score=score)
        return replace(result, score=score, head_score=result.score, calibrated=False)
