"""Turn memes with their features into decisions: by the model's score, and whether OCR could read them."""

from collections.abc import Sequence
from dataclasses import replace

from memesift._core.records import Meme
from memesift.heads.model import Model
from memesift.moderation.banks.matching import is_unread
from memesift.moderation.scoring.stills import Still
from memesift.pipeline.engine.cached import as_input
from memesift.pipeline.results import Result


class DecisionRule:
    def __init__(self, model: Model) -> None:
        self.model = model

    def __call__(self, stills: Sequence[Still]) -> list[Result]:
        """One for each view of each."""
        views = [(seen, still.reading.value) for still in stills for seen in still.views]
        if not views:
            return []
        features = self.model.features
        inputs = {name: as_input(one, [seen.values[one.key] for seen, _ in views]) for name, one in features.items()}
        scores, classes = self.model.predict(inputs)
        rules = self.model.rules.nearest(inputs) if self.model.rules else [None] * len(views)
        results = []
        for row, ((seen, ocr), rule) in enumerate(zip(views, rules, strict=True)):
            own = {name: float(each[row]) for name, each in classes.items()}
            results.append(self._result(seen.meme, bool(ocr and is_unread(ocr)), float(scores[row]), own, rule))
        return results

    def _result(self, meme: Meme, unread: bool, score: float, classes: dict[str, float], rule: str | None) -> Result:
        thresholds = self.model.thresholds
        if not 0 <= score <= 1:
            return Result(meme.id, "error", error=str(meme.problem("the model gave no finite score")))
        decision = thresholds.decide(score)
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
            unread=unread,
            image=str(meme.image) if meme.image.name else None,
            rule=None if decision == "allow" else rule,
        )
        if result.unread and decision == "allow":
            return replace(result, decision="review", decided_by="unread")
        return result
