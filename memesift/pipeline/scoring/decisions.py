"""Turn memes with their features into decisions: by the model's score, the banks, and whether OCR could read them."""

from collections.abc import Sequence
from dataclasses import replace

from memesift.banks.matching import Match, Matcher, MatchKey, is_unread
from memesift.embedder import registry
from memesift.embedder.encoders.words import WORDS
from memesift.heads.model import Model
from memesift.pipeline.extraction.cached import as_input, image_feature
from memesift.pipeline.extraction.feature_specs import pdq_identity
from memesift.pipeline.scoring.results import DECISIONS, Result
from memesift.records import Identity, Meme, Value
from memesift.store import Store

Values = dict[str, Value]  # by the identity's key


class DecisionRule:
    """With the banks as they are when it is made."""

    def __init__(self, model: Model, store: Store | None, ocr: Identity, *, fast: bool) -> None:
        self.model, self._ocr = model, ocr
        self.banks_version = entries, _ = store.banks.version() if store else (0, None)
        self._matcher = load_matcher(store) if store and entries else None
        image = image_feature(store) if store else None
        self._pdq, self._image = pdq_identity(), registry.encoder_of(image).fast() if image and fast else image
        for_banks = [self._pdq, WORDS, *([self._image] if self._image else [])] if self._matcher else []
        self.needs = [*model.features.values(), *for_banks]

    def __call__(self, memes: Sequence[tuple[Meme, Values]]) -> list[Result]:
        """Each has the values of all that it `needs`, and of the OCR where that gave its text."""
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
            result = replace(result, decision="review", decided_by="unread")
        if self._matcher is None:
            return result
        image = values[self._image.key] if self._image else None
        return _with_match(result, self._matcher.match(MatchKey.of(meme, values[self._pdq.key], image, ocr)))


def load_matcher(store: Store) -> Matcher:
    entries = [(bank, entry) for bank in store.banks.all().values() for entry in store.banks.entries(bank.name)]
    image, hashes = image_feature(store), {entry.image_hash for _, entry in entries if entry.image_hash}
    vectors = {key: value.array for key, value in store.features.get(image, hashes).items()} if image else {}
    return Matcher([(bank, MatchKey(entry, vectors.get(entry.image_hash or ""))) for bank, entry in entries])


def _with_match(result: Result, match: Match | None) -> Result:
    if match and match.certain:
        return replace(result, match=match, decision=match.action, decided_by="bank")
    if match and match.action == "block" and result.decision == "allow":
        return replace(result, match=match, decision="review", decided_by="bank")
    return replace(result, match=match)


def worst(results: Sequence[Result]) -> int:
    """Which of an animation's frames speaks for it."""
    if (match := results[0].match) and match.certain and match.pdq is None:
        return 0  # the whole file is in a bank
    return max(range(len(results)), key=lambda n: (DECISIONS.index(results[n].decision), results[n].score or 0))
