"""Turn memes with their features into decisions: by the model's score, and whether OCR could read them."""

from collections.abc import Sequence
from dataclasses import replace

from memesift.banks.matching import is_unread
from memesift.heads.model import Model
from memesift.pipeline.extraction.cached import as_input
from memesift.pipeline.scoring.results import DECISIONS, Result
from memesift.records import Identity, Meme, Value

Values = dict[str, Value]  # by the identity's key


class DecisionRule:
    def __init__(self, model: Model, ocr: Identity) -> None:
        self.model, self._ocr = model, ocr

    def __call__(self, memes: Sequence[tuple[Meme, Values]]) -> list[Result]:
        """Each has the values of the model's features, and of the OCR where that gave its text."""
        if not memes:
            return []
        features = self.model.features
        inputs = {name: as_input(one, [values[one.key] for _, values in memes]) for name, one in features.items()}
        scores, classes = self.model.predict(inputs)
        rules = self.model.rules.nearest(inputs) if self.model.rules else [None] * len(memes)
        return [
            self._result(*meme, float(scores[row]), {name: float(each[row]) for name, each in classes.items()}, rule)
            for row, (meme, rule) in enumerate(zip(memes, rules, strict=True))
        ]

    def _result(self, meme: Meme, values: Values, score: float, classes: dict[str, float], rule: str | None) -> Result:
        thresholds = self.model.thresholds
        if not 0 <= score <= 1:
            return Result(meme.id, "error", error=str(meme.problem("the model gave no finite score")))
        ocr, decision = values.get(self._ocr.key), thresholds.decide(score)
        if classes and decision != "allow":
            rule = max(self.model.flagged_classes, key=classes.__getitem__)
        result = Result(
            id=meme.id,
            decision=decision,
            score=score,
            decided_by="score",
            threshold=thresholds.block if decision == "block" else thresholds.review,
            calibrated=self.model.calibrated,
            classes=classes or None,
            text=meme.text,
            text_source=meme.text_source,
            unread=meme.text_source == "ocr" and ocr is not None and is_unread(ocr),
            picture=str(meme.image) if meme.image.name else None,
            rule=None if decision == "allow" else rule,
        )
        if result.unread and decision == "allow":
            return replace(result, decision="review", decided_by="unread")
        return result


def worst(results: Sequence[Result]) -> int:
    """Which of an animation's frames speaks for it."""
    if (match := results[0].match) and match.certain and match.pdq is None:
        return 0  # the whole file is in a bank
    return max(range(len(results)), key=lambda n: (DECISIONS.index(results[n].decision), results[n].score or 0))
