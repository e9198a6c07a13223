"""The cascade: a judge is asked about the views whose scores lie in a band around the review threshold."""

from collections.abc import Sequence
from dataclasses import replace

from memesift._core.arguments import PathLike
from memesift._core.errors import InputError, MemesiftError
from memesift._core.records import Meme, Problem, Role, Value, View
from memesift.embedder.encoders.judge import Judge
from memesift.heads.evaluation.goals import parse_share
from memesift.heads.evaluation.thresholds import band_around_review
from memesift.heads.model import Model
from memesift.heads.policy_file import BUILT_IN, read_policy
from memesift.pipeline.decide import Evidence, decide
from memesift.pipeline.engine.cache import FeatureCache
from memesift.sources.image_decoding import DECODER_VERSION

DEFAULT_SHARE = 0.05


class Cascade:
    """The band is fixed by the model, so a meme's result does not depend on the others of its job."""

    def __init__(self, model: Model, checkpoint: PathLike, share: float | str | None) -> None:
        share = DEFAULT_SHARE if share is None else parse_share("--judge-share ", share, may_be_zero=True)
        if model.quantiles is None and 0 < share < 1:
            raise InputError("--judge-share: this model holds no held-out scores to place the band by. Train it again.")
        if model.policy is None and model.targets[0].column is not None:
            raise InputError(f"--judge: this model predicts {model.targets[0].name}, and has no policy to judge it by.")
        policy = model.policy or read_policy(BUILT_IN)
        self._thresholds = model.thresholds
        self.identity = Judge(Judge.identify(str(checkpoint), DECODER_VERSION)).with_policy(policy, default=False)
        self.band = band_around_review(model.thresholds, model.quantiles or [0, 1], share) if share else (0.0, 0.0)
        self._rules = list(policy.rules)

    def __call__(
        self, memes: Sequence[Meme], evidence: Sequence[Sequence[Evidence]], cache: FeatureCache
    ) -> list[list[Evidence] | Problem]:
        """Return each meme's evidence with the judge's answers, or a problem where it was needed and gave none."""
        asked = [
            [place for place, view in enumerate(meme.views) if self._takes(view, own[place])]
            for meme, own in zip(memes, evidence, strict=True)
        ]
        views = [meme.views[place] for meme, places in zip(memes, asked, strict=True) for place in places]
        failure = None
        try:
            cache.fill((views, [self.identity]))
        except MemesiftError as error:  # the memes outside the band don't need it, so the job goes on
            failure = f"the judge failed: {error}"
        judged: list[list[Evidence] | Problem] = []
        for meme, own, places in zip(memes, evidence, asked, strict=True):
            answers = {place: cache.value(meme.views[place], self.identity) for place in places}
            if all(answers.values()):
                judged.append([self._with_answer(view, answers.get(place)) for place, view in enumerate(own)])
            else:
                judged.append(meme.problem(failure or cache.failure(meme.views) or cache.file_error(meme)))
        return judged

    def _takes(self, view: View, evidence: Evidence) -> bool:
        """Ask only where the score decides, and a block is out of the question."""
        low, high = self.band
        if low == high or not low <= evidence.score <= high:
            return False
        ruling = decide([evidence], self._thresholds)
        if ruling.cause not in ("score", "post") or ruling.decision == "block":
            return False
        if view.role is Role.POST_WITH_MEME:  # a judge reads no post there, so it can't speak for that view
            return False
        return self.identity.reads != "text" or bool((view.text or "").strip())

    def _with_answer(self, evidence: Evidence, answer: Value | None) -> Evidence:
        if answer is None or answer.array is None:
            return evidence
        log_odds = dict(zip(self._rules, answer.array.tolist(), strict=True))
        return replace(evidence, judge=log_odds, cut_for_judge="truncated_at" in (answer.details or {}))
