"""Explain a scored meme by the view that decided, and say so where something else than the score decided."""

from dataclasses import replace

from memesift._core.errors import InputError
from memesift._core.records import View
from memesift.moderation.scoring.batch_evidence import Scored
from memesift.moderation.scoring.loaded_model import LoadedModel
from memesift.pipeline.attribution.explainer import Explanation
from memesift.pipeline.results import CachedExplanation, Result, reason_for

_OTHER_CAUSES = {"bank": "a bank", "unread": "unread text", "judge": "the judge"}


def full_explanation(loaded: LoadedModel, scored: Scored, method: str, *, zero: bool, steps: int) -> Explanation:
    """Explain the deciding view's score by `method`, or raise `InputError` if the meme could not be scored.

    `zero` and `steps` are the baseline and the most steps of Integrated Gradients.
    """
    result = scored.result
    if scored.meme is None or scored.view is None:
        raise InputError(result.error)
    explainer = loaded.explainer(scored.view)
    explanation = explainer(scored.view._replace(meme=scored.meme), method, zero=zero, steps=steps)
    notes = list(explanation.notes)
    if result.decided_by in _OTHER_CAUSES:
        notes.append(f"{_OTHER_CAUSES[result.decided_by]} decided, and not the score that is explained here")
    return replace(
        explanation,
        head=loaded.model.head.title,
        fingerprint=loaded.model.fingerprint,
        decision=explanation.decision if result.decision == "error" else result.decision,
        decided_by=result.decided_by or "score",
        reason=reason_for(vars(result), explanation.reason),
        frame=result.frame,
        view=result.view,
        notes=notes,
    )


def cached_explanation(loaded: LoadedModel, result: Result, view: View) -> CachedExplanation:
    """Split the deciding view's score among the modalities, from cached features alone."""
    explanation = loaded.explainer(view)(view, "cached", neighbours=0)
    reason = reason_for(vars(result), explanation.reason)
    return CachedExplanation(reason=reason, base=explanation.base, modalities=explanation.modalities)
