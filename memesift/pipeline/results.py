"""Turn the evidence on a meme into the result that scoring reports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from memesift._core.records import Meme, Problem, Role
from memesift._core.tables import Tabular
from memesift.explain.attributions import sentence
from memesift.heads.model import Model
from memesift.pipeline.decide import ANY_RULE, DECISIONS, Cause, Decision, Evidence, Match, decide
from memesift.pipeline.neighbours import Neighbour
from memesift.pipeline.target_group import group_named_in


@dataclass(frozen=True)
class CachedExplanation:
    """This is the explanation that needs no further encoding. Its values are in logits."""

    reason: str  # one sentence that can be sent to the poster
    base: float
    modalities: dict[str, float]


@dataclass(frozen=True)
class Result(Tabular, prints_as_table=False):
    """This is what scoring says of one input. In JSON, the fields that are empty are left out."""

    id: str | None  # None for a row that is too broken to have one
    decision: Decision
    score: float | None = None  # the highest that the model gave any view, whatever decided
    decided_by: Cause | None = None
    threshold: float | None = None  # that of `block` if the score reaches it, and else that of `review`
    calibrated: bool | None = None  # whether the score is a probability, or only ranks
    classes: dict[str, float] | None = None  # the probability of each class or label, where there are several
    fingerprint: str | None = None  # of the model's weights, features, calibration and thresholds
    text: str | None = None  # as it was given, or else all that OCR read
    text_source: Literal["given", "ocr"] | None = None
    unread: bool = False  # whether some view has words that could not be read
    frame: int | None = None  # of an animation or a file with pages: the one, from 0, that decided
    match: Match | None = None  # the best in any bank
    image: str | None = None  # its path
    dataset: str | None = None
    kept_as: str | None = None  # its id in the store
    error: str | None = None  # the file, the line and the cause
    explanation: CachedExplanation | None = None
    neighbours: list[Neighbour] | None = None  # the nearest labelled memes
    rule: str | None = None  # of a flagged meme: the rule that a judge found broken, or the likeliest of several labels
    target: str | None = None  # of a flagged meme: the protected group that its words name, if they name just one
    judge: dict[str, float] | None = None  # the judge's log-odds for each rule or for `any rule`, if it was asked
    view: str | None = None  # the one that decided, unless the whole image did: such as `panel 0,36,72,90, mirrored`
    post: str | None = None  # the words beside the image, as they were typed. `view` is `post` where they decided
    columns: dict[str, str] | None = None  # the row's other columns
    printed: str | None = None  # what OCR read, beside a given text
    evidence: list[Evidence] = field(default_factory=list)  # each view, with its score


def failed(problem: Problem) -> Result:
    """Return the result for an input that could not be scored."""
    return Result(id=problem.id, decision="error", error=str(problem))


def result_of(meme: Meme, evidence: Sequence[Evidence], model: Model) -> Result:
    """Report what `decide` makes of the evidence, which has an entry for each of the meme's views."""
    ruling = decide(evidence, model.thresholds)
    if ruling.decision == "error":
        return failed(meme.problem("the model gave no finite score"))
    deciding = evidence[ruling.place]
    highest = max(evidence, key=lambda view: view.score)
    by_score = model.thresholds.decide(highest.score)
    is_flagged = ruling.decision != "allow"
    is_given = meme.text_source == "given"
    matches = [view.match for view in evidence if view.match]
    first_judge_answer = next((view.judge for view in evidence if view.judge), None)
    rule = None
    protected_group = None
    if is_flagged:
        rule = _broken_rule(deciding, ruling.cause, model)
        typed = meme.post if deciding.is_post else meme.text
        protected_group = group_named_in(deciding.text or typed)
    return Result(
        id=meme.id,
        decision=ruling.decision,
        score=highest.score,
        decided_by=ruling.cause,
        threshold=model.thresholds.block if by_score == "block" else model.thresholds.review,
        calibrated=model.calibrated,
        classes=highest.classes,
        text=meme.text if is_given or meme.printed is None else meme.printed,
        text_source=meme.text_source,
        unread=any(view.unread for view in evidence),
        frame=deciding.frame,
        match=max(matches, key=lambda match: match.rank, default=None),
        image=str(meme.image) if meme.image.name else None,
        rule=None if rule == ANY_RULE else rule,
        target=protected_group,
        judge=deciding.judge or first_judge_answer,
        view=_view_name(deciding, ruling.cause),
        printed=meme.printed if is_given else None,
        evidence=list(evidence),
    )


def _broken_rule(deciding: Evidence, cause: Cause | None, model: Model) -> str | None:
    """Name the rule that a flagged meme most likely breaks, by the judge's answer or by the model's classes."""
    answers = deciding.judge
    if answers and cause == "judge":
        return max(answers, key=lambda rule: answers[rule])
    probabilities = deciding.classes
    if probabilities and model.thresholds.decide(deciding.score) != "allow":
        return max(model.flagged_classes, key=lambda name: probabilities[name])
    return None


def _view_name(deciding: Evidence, cause: Cause | None) -> str | None:
    """Name the view that decided, as `Result.view` does. It is None for the whole image."""
    if deciding.match and cause == "bank":
        return deciding.match.view
    if deciding.is_post:
        return Role.POST.value
    return None if deciding.view == Role.IMAGE.value else deciding.view


def worst_of(results: Sequence[Result]) -> Result:
    """Return the result of a post with several images: that of the worst, with the evidence of them all."""
    if len(results) == 1:
        return results[0]
    worst = max(results, key=lambda result: (DECISIONS.index(result.decision), result.score or 0))
    evidence = []
    for number, result in enumerate(results, 1):
        evidence += [replace(view, image=number) for view in result.evidence]
    if worst.error:
        return replace(worst, evidence=evidence)
    highest = max(view.score for view in evidence)
    return replace(worst, score=highest, unread=any(result.unread for result in results), evidence=evidence)


def filled_fields(record: Any) -> dict[str, Any]:
    """Return a record's fields without the empty ones. It serves as `default` for `json.dumps`.

    0 and False are not empty, but the flags of `Evidence` are left out while they are False.
    """
    unset = False if isinstance(record, Evidence) else None
    fields = vars(record).items()
    return {name: value for name, value in fields if value or (value is not unset and value == 0)}


def reason_for(result: Mapping[str, Any], of_score: str) -> str:
    """Return one sentence that tells the poster why, from a result's fields.

    `of_score` is the sentence that explains the model's score. It is returned unless something else decided.
    """
    broken = f"the rule \u201c{result['rule']}\u201d" if result.get("rule") else "the policy"
    reasons = {
        "unread": "because it could not read its text",
        "bank": "because it matches one that has been judged before",
        "judge": f"because a second model found that it breaks {broken}",
        "post": "because of the words posted with it",
    }
    cause = result.get("decided_by")
    if cause not in reasons:
        return of_score
    return sentence(result["decision"], reasons[cause])
