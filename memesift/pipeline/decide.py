"""Turn a meme's evidence into its decision. This is the only place that knows what overrules what.

docs/decisions.md has the same table, and a test holds the two together.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from memesift._core.records import Action, Role
from memesift.heads.evaluation.thresholds import Thresholds

Decision = Literal["allow", "review", "block", "error"]
Cause = Literal["score", "bank", "unread", "judge", "post"]

DECISIONS: tuple[Decision, ...] = ("allow", "review", "block", "error")  # by severity
ANY_RULE = "any rule"  # names the answer of a judge that was asked about the policy as a whole
_POSTS = {role.value for role in Role if role.is_post}


@dataclass(frozen=True)
class Match:
    """This is an entry of a bank that matches a view, with how closely it does."""

    bank: str
    action: Action
    certain: bool  # False unless it is the same image with the same words: a person should look
    id: str | None  # None for a hash from a list
    dataset: str | None
    pdq: str | None
    pdq_distance: int | None
    image_similarity: float | None
    text_similarity: float | None
    view: str | None = None  # the region of the image that matched, unless the whole did
    entry: int | None = None  # its key in the store

    @property
    def rank(self) -> tuple[bool, bool, float, float]:
        """Return a key by which the best match is the highest: `block` over `allow`, then certain over doubtful."""
        return self.action == "block", self.certain, self.text_similarity or 0, self.image_similarity or 0


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """This is all that is known of one view of a meme: its score, a bank's match and the judge's answer."""

    view: str  # such as `whole`, `panel 0,36,72,90, mirrored`, `given text` or `post`
    score: float  # the model's
    frame: int | None = None  # from 0, of an animation or of a file with several pages
    window: int | None = None  # from 1, for a part of a long text
    image: int | None = None  # from 1, where a request has several
    text: str | None = None  # what the encoders read, unless that is the meme's text or post as it stands
    unread: bool = False  # whether it has words that could not be read
    classes: dict[str, float] | None = None  # the probability of each class or label, where there are several
    match: Match | None = None  # the best entry of any bank that covers this view
    judge: dict[str, float] | None = None  # the judge's log-odds for each rule, if it was asked
    judge_cutoff: float | None = None  # the log-odds from which that is a yes, where labels have fitted them. Else 0
    cut_for_judge: bool = False  # whether the judge saw only the beginning of the text

    @property
    def is_post(self) -> bool:
        """Tell whether this view reads the words that were posted beside the image."""
        return self.view in _POSTS


class Ruling(NamedTuple):
    """This is a decision with its cause, and the view that led to it."""

    decision: Decision
    cause: Cause | None  # None for an error
    place: int  # the index of the evidence that decided


def decide(evidence: Sequence[Evidence], thresholds: Thresholds) -> Ruling:
    """Rule on each view. The most severe ruling counts, and among equals that of the highest score."""
    rulings = [Ruling(*_rule(view, thresholds), place) for place, view in enumerate(evidence)]
    return max(rulings, key=lambda ruling: (DECISIONS.index(ruling.decision), evidence[ruling.place].score))


def _rule(view: Evidence, thresholds: Thresholds) -> tuple[Decision, Cause | None]:
    """Return the decision on one view, and its cause. The first condition that applies decides."""
    by_score = thresholds.decide(view.score)
    score_cause: Cause = "post" if view.is_post else "score"
    judge_flags = view.judge is not None and max(view.judge.values()) >= (view.judge_cutoff or 0)
    judge_clears = view.judge is not None and not judge_flags and not view.cut_for_judge
    if not math.isfinite(view.score):
        return "error", None
    if view.match and view.match.certain:
        return view.match.action, "bank"
    if by_score == "block":
        return "block", score_cause
    if judge_flags:
        return "review", "judge"
    if by_score == "review" and not judge_clears:
        return "review", score_cause
    if view.match and view.match.action == "block":
        return "review", "bank"
    if view.unread:
        return "review", "unread"
    if judge_clears:
        return "allow", "judge"
    return "allow", "score"
