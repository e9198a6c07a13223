"""Record results as a store's decisions, which make its review queue.

A judge's flag stays on a meme until a judge answers about it again, so a run without a judge takes none back.
"""

from collections.abc import Sequence

from memesift._core.records import Meme
from memesift.heads.model import Model
from memesift.pipeline.decide import DECISIONS, decide
from memesift.pipeline.results import Result
from memesift.store import Store
from memesift.store.decisions import Decision

_RECORDED = (
    "decision",
    "decided_by",
    "threshold",
    "calibrated",
    "unread",
    "frame",
    "view",
    "rule",
    "target",
    "fingerprint",
)
# This field holds a judge's flag apart from the decision, so that the flag outlasts a block or another cause.
_JUDGE_FLAG = "judge_flag"
_FLAG_DETAILS = ("frame", "view", "rule", "target")


def record_decisions(store: Store, decided: Sequence[tuple[Meme, Result]], model: Model, *, overwrite: bool) -> int:
    """Store each stored meme's result as its decision. Without `overwrite`, a meme that has a decision keeps it.

    Return how many memes without a verdict are flagged only because a judge flagged them earlier.
    """
    earlier_decisions = store.decisions.of(meme for meme, _ in decided)
    decisions = []
    kept_flags = 0
    for meme, result in decided:
        earlier = earlier_decisions.get((meme.dataset, meme.id))
        if earlier and not overwrite:
            continue
        flag = _judge_flag_in(result, model) if result.judge else _stored_judge_flag(earlier)
        decision = _decision_of(result, flag)
        decisions.append((meme, decision))
        if decision.result["decision"] != result.decision and meme.label is None and meme.verdict in (None, "tie"):
            kept_flags += 1
    store.decisions.put(decisions)
    return kept_flags


def _judge_flag_in(result: Result, model: Model) -> dict[str, object] | None:
    """Return the details to store of a judge's flag, or None if the judge flagged no view of this result."""
    for view in result.evidence:
        ruling = decide([view], model.thresholds)
        if ruling.cause == "judge" and ruling.decision == "review":
            return {name: getattr(result, name) for name in _FLAG_DETAILS}
    return None


def _stored_judge_flag(decision: Decision | None) -> dict[str, object] | None:
    """Return the details of the judge's flag that a stored decision holds, or None if it holds none."""
    if decision is None:
        return None
    fields = decision.result
    if _JUDGE_FLAG in fields:
        return dict(fields[_JUDGE_FLAG])
    if fields.get("decided_by") == "judge" and decision.severity > 0:  # as earlier releases stored a flag
        return {name: fields.get(name) for name in _FLAG_DETAILS}
    return None


def _decision_of(result: Result, judge_flag: dict[str, object] | None) -> Decision:
    """Return what a store records of a result. A judge's flag turns `allow` into `review`, unless a bank overrules it.

    The record names no other meme, and holds nothing that the meme's own row does.
    """
    fields = {name: getattr(result, name) for name in _RECORDED}
    if judge_flag is not None:
        fields[_JUDGE_FLAG] = judge_flag
        if result.decision == "allow" and not _banks_cover_all_views(result):
            fields |= {"decision": "review", "decided_by": "judge", **judge_flag}
    if result.match:
        fields["match"] = {"bank": result.match.bank, "action": result.match.action, "certain": result.match.certain}
    return Decision(
        severity=DECISIONS.index(fields["decision"]),
        score=result.score or 0,
        result={name: value for name, value in fields.items() if value is not None},
        entry=result.match.entry if result.match else None,
    )


def _banks_cover_all_views(result: Result) -> bool:
    """Tell whether every view is a certain match with a bank's entry, so that no judge would be asked about any."""
    return all(view.match and view.match.certain for view in result.evidence)
