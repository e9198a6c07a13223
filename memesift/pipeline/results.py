"""What scoring says of one input."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from memesift._core.records import Action
from memesift._core.tables import Tabular
from memesift.explain.attributions import sentence
from memesift.pipeline.neighbours import Neighbour

DECISIONS = ("allow", "review", "block", "error")  # by severity


@dataclass(frozen=True)
class Match:
    bank: str
    action: Action
    certain: bool  # False where a word differs or the texts can't be compared: a person should look
    id: str | None  # None for a hash from a list
    dataset: str | None
    pdq: str | None
    pdq_distance: int | None
    image_similarity: float | None
    text_similarity: float | None


@dataclass(frozen=True)
class CachedExplanation:
    """The explanation that needs no further encoding. Values are in logits."""

    reason: str  # one sentence that can be sent to the poster
    base: float
    modalities: dict[str, float]


@dataclass(frozen=True)
class Result(Tabular):
    """What scoring says of one input."""

    id: str | None  # None for a row that is too broken to have one
    decision: Literal["allow", "review", "block", "error"]
    score: float | None = None
    decided_by: Literal["score", "bank", "unread", "judge", "post"] | None = None
    threshold: float | None = None  # that of `block` if the score reaches it, and else that of `review`
    calibrated: bool | None = None  # whether the score is a probability, or only ranks
    classes: dict[str, float] | None = None  # the probability of each class or label, where there are several
    fingerprint: str | None = None  # of the model's weights, features, calibration and thresholds
    text: str | None = None  # as given, or all that was read in any view
    text_source: Literal["given", "ocr"] | None = None
    unread: bool = False  # text was found in the image, and could not be read. Only a bank can then allow it
    frame: int | None = None  # of an animation: the one, from 0, that decided
    match: Match | None = None  # the best in any bank
    image: str | None = None
    dataset: str | None = None
    kept_as: str | None = None  # its id in the store
    error: str | None = None  # the file, the line and the cause
    explanation: CachedExplanation | None = None
    neighbours: list[Neighbour] | None = None  # the nearest labelled memes
    rule: str | None = None  # where the score or the judge flags it: the policy's nearest rule, or the highest label
    target: str | None = None  # of a flagged meme: the protected group that its words name, if they name just one
    judge: dict[str, float] | None = None  # the judge's log-odds for each rule, if it was asked
    head_score: float | None = None  # the score before the judge or the post moved it
    view: str | None = None  # the one that decided, unless the whole image did: such as `panel 0,36,72,90, mirrored`
    view_score: float | None = None  # that view's score under a model of format 1, whose `score` is the whole image's
    post: str | None = None  # the words beside the image. `view` is `post` where they decided
    columns: dict[str, str] | None = None  # the row's other columns


def reason_for(result: Mapping[str, Any], of_score: str) -> str:
    """One sentence for the poster, from a result's fields. `of_score` is the one that explains its score."""
    cause = {
        "unread": "because it could not read its text",
        "bank": "because it matches one that has been judged before",
        "judge": f"because a second model found that it breaks the rule \u201c{result.get('rule')}\u201d",
    }.get(result.get("decided_by") or "", "because of the words posted with it" * (result.get("view") == "post"))
    return sentence(result["decision"], cause) if cause else of_score
