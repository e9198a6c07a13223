"""`decide` does what the manual's table says."""

import itertools
import math
import re
from pathlib import Path

import pytest

from memesift.heads.evaluation.thresholds import Thresholds
from memesift.pipeline.decide import Evidence, Match, decide

MANUAL = (Path(__file__).parents[2] / "docs/decisions.md").read_text("utf-8")
TABLE = re.findall(r"^\| ([^|]+) \| `(\w+)` \| ?`?(\w*)`? \|$", MANUAL, re.MULTILINE)
THRESHOLDS = Thresholds(review=0.5, block=0.9, prevalence=None)
YES = {"rain": -1.0, "wind": 0.0}
NO = {"rain": -1.0, "wind": -0.1}


def match(action, certain):
    unknown = dict.fromkeys(("id", "dataset", "pdq", "pdq_distance", "image_similarity", "text_similarity"))
    return Match(bank="known", action=action, certain=certain, **unknown)


def is_cleared(view):
    """Tell whether the judge said no to a view of which it saw all the text."""
    return view.judge == NO and not view.cut_for_judge


CONDITIONS = {
    "no finite score": lambda view: not math.isfinite(view.score),
    "a certain match with an entry to block": lambda view: view.match == match("block", certain=True),
    "a certain match with an entry to allow": lambda view: view.match == match("allow", certain=True),
    "a score from the `block` threshold": lambda view: view.score >= 0.9,
    "a judge's yes": lambda view: view.judge == YES,
    "a score from the `review` threshold, and no judge's no": lambda view: view.score >= 0.5 and not is_cleared(view),
    "a doubtful match with an entry to block": lambda view: view.match == match("block", certain=False),
    "unread words": lambda view: view.unread,
    "a judge's no": is_cleared,
    "none of these": lambda view: True,
}
CHOICES = {
    "score": [math.nan, 0.1, 0.5, 0.9],
    "match": [
        None,
        match("block", certain=True),
        match("block", certain=False),
        match("allow", certain=True),
        match("allow", certain=False),
    ],
    "judge": [None, YES, NO],
    "cut_for_judge": [False, True],
    "unread": [False, True],
}
VIEWS = [Evidence(view="whole", **dict(zip(CHOICES, row, strict=True))) for row in itertools.product(*CHOICES.values())]


def first_line(view):
    """Return the first line of the manual's table whose condition holds for this view."""
    return next(line for line, _, _ in TABLE if CONDITIONS[line](view))


def test_the_manual_has_a_line_for_each_condition():
    assert sorted(line for line, _, _ in TABLE) == sorted(CONDITIONS)


@pytest.mark.parametrize(("line", "decision", "cause"), TABLE)
def test_the_first_line_that_applies_decides(line, decision, cause):
    rulings = {decide([view], THRESHOLDS)[:2] for view in VIEWS if first_line(view) == line}
    assert rulings == {(decision, cause or None)}


def test_the_most_severe_view_decides_wherever_it_stands():
    severity = ["allow", "review", "block", "error"]
    for pair in itertools.product(VIEWS[::3], repeat=2):
        alone = [decide([view], THRESHOLDS).decision for view in pair]
        assert decide(pair, THRESHOLDS).decision == max(alone, key=severity.index)


def test_among_equals_the_highest_score_is_named():
    views = [Evidence(view="whole", score=score) for score in (0.6, 0.8, 0.7)]
    assert decide(views, THRESHOLDS).place == 1


@pytest.mark.parametrize(("score", "ruling"), [(0.5, ("review", "post")), (0.9, ("block", "post"))])
def test_a_post_is_under_the_same_thresholds(score, ruling):
    assert decide([Evidence(view="post", score=score)], THRESHOLDS)[:2] == ruling
