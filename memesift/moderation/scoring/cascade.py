"""The cascade: a judge decides the memes whose scores lie in a band around the review threshold."""

from collections.abc import Sequence
from dataclasses import replace

from scipy.special import expit

from memesift._core.arguments import PathLike
from memesift._core.errors import InputError, MemesiftError
from memesift._core.records import Meme, Value
from memesift.embedder.encoders.judge import Judge
from memesift.embedder.runner import Runner
from memesift.heads.evaluation.thresholds import band_around_review, parse_share
from memesift.heads.model import Model
from memesift.heads.policy_file import BUILT_IN, read_policy
from memesift.pipeline.engine.batch import NewValues
from memesift.pipeline.engine.extractor import values_of
from memesift.pipeline.results import Result
from memesift.sources.image_decoding import DECODER_VERSION
from memesift.store import Store

DEFAULT_SHARE = 0.05


class Cascade:
    """The band is fixed by the model, so a meme's result does not depend on the others of its job.

    A judge never blocks, and never overrules a block, a bank or unread text.
    """

    def __init__(self, model: Model, checkpoint: PathLike, share: float | str | None) -> None:
        share = DEFAULT_SHARE if share is None else parse_share("--judge-share ", share, may_be_zero=True)
        if model.quantiles is None and 0 < share < 1:
            raise InputError("--judge-share: this model holds no held-out scores to place the band by. Train it again.")
        if model.policy is None and model.targets[0].column is not None:
            raise InputError(f"--judge: this model predicts {model.targets[0].name}, and has no policy to judge it by.")
        policy, self._review = model.policy or read_policy(BUILT_IN), model.thresholds.review
        self.identity = Judge(Judge.identify(str(checkpoint), DECODER_VERSION)).with_policy(policy, default=False)
        self.band = band_around_review(model.thresholds, model.quantiles or [0, 1], share) if share else (0.0, 0.0)
        self._rules = list(policy.rules)

    def takes(self, result: Result) -> bool:
        low, high = self.band
        if result.decided_by != "score" or result.decision == "block" or result.score is None or low == high:
            return False
        return low <= result.score <= high and (self.identity.reads != "text" or bool((result.text or "").strip()))

    def __call__(
        self, memes: Sequence[Meme], results: Sequence[Result], store: Store | None, runner: Runner
    ) -> tuple[list[Result], NewValues]:
        """The results after the judge, and its answers for the store."""
        rows, results = [row for row, result in enumerate(results) if self.takes(result)], list(results)
        try:
            answers, values = values_of([memes[row] for row in rows], self.identity, store, runner)
        except MemesiftError as error:  # the memes outside the band don't need it, so the job goes on
            answers, values = [memes[row].problem(f"the judge failed: {error}") for row in rows], []
        for row, answer in zip(rows, answers, strict=True):
            if isinstance(answer, Value):
                results[row] = self.judged(results[row], answer)
            else:
                results[row] = Result(results[row].id, "error", error=str(answer))
        return results, values

    def judged(self, result: Result, answer: Value) -> Result:
        """Its score moves within the band, to the side of the threshold that the judge chose."""
        log_odds = dict(zip(self._rules, [] if answer.array is None else answer.array.tolist(), strict=True))
        rule = max(log_odds, key=log_odds.__getitem__)
        is_flagged, is_known = log_odds[rule] >= 0, result.match and result.match.action == "block"
        if not is_flagged and (result.unread or is_known or "truncated_at" in (answer.details or {})):
            return replace(result, judge=log_odds)  # it has not seen all that speaks against this meme
        low, high = self.band
        sureness = 2 * float(expit(log_odds[rule] / 4)) - 1  # from -1 to 1, and slow to saturate
        return replace(
            result,
            decision="review" if is_flagged else "allow",
            decided_by="judge",
            score=self._review + sureness * (high - self._review if is_flagged else self._review - low),
            head_score=result.score,
            calibrated=False,
            rule=rule if is_flagged else None,
            judge=log_odds,
        )
