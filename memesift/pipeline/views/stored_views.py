"""Look at stored memes as `score` does, for the commands that train and measure. They write nothing."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

from memesift._core.errors import InputError
from memesift._core.records import Identity, Meme, Problem
from memesift.embedder.runner import Runner
from memesift.heads.model import Model
from memesift.pipeline.decide import Evidence
from memesift.pipeline.engine.batch import Batch
from memesift.pipeline.engine.engine import Engine
from memesift.pipeline.engine.feature_specs import is_fast, ocr_identity
from memesift.pipeline.engine.stored import require_features
from memesift.pipeline.evidence import ViewScorer
from memesift.pipeline.views.viewer import Viewer
from memesift.store import Store


def ocr_for(features: Mapping[str, Identity], store: Store | None, models: str | None) -> Callable[[], Identity]:
    """Return a function that chooses the OCR for a model of these features, once. The OCR is fast if they are."""

    @functools.cache
    def choose() -> Identity:
        named = dict(features)
        if store:
            named.update(store.features.named())
        return ocr_identity(named, models, fast=any(map(is_fast, features.values())))

    return choose


class StoredViews:
    """It gives stored memes their views, and encodes those that the store lacks.

    With `is_rough`, fast values stand in for exact ones, and memes that fail are left out.
    """

    def __init__(self, store: Store, runner: Runner, *, is_rough: bool = False) -> None:
        self._store = store
        self._runner = runner
        self._is_rough = is_rough
        self._encoded = 0
        self._notes: list[str] = []

    @property
    def notes(self) -> list[str]:
        """Return notes on the stand-ins and missing files so far, and on the values that were encoded but not kept."""
        notes = list(dict.fromkeys(self._notes))
        if self._encoded:
            notes.append(
                f"{self._encoded:,} values of views were encoded for this run alone. "
                f"To keep them: memesift embed --store {self._store.folder}"
            )
        return notes

    def batches(self, memes: Sequence[Meme], features: Mapping[str, Identity], viewer: Viewer) -> Iterator[Batch]:
        """Yield the memes in batches with their views and values. Refuse memes whose whole images lack a feature."""
        require_features(self._store, features, memes)
        with Engine(self._store, self._runner, is_rough=self._is_rough) as engine:
            for batch in engine.run(memes, viewer):
                problems = [item for item in batch.items if isinstance(item, Problem)]
                if problems and not self._is_rough:
                    raise InputError(f"The store lacks a view of this meme, so its file is needed. {problems[0]}")
                yield batch
        self._encoded += engine.encoded
        self._notes += viewer.notes(engine.job)

    def evidence(self, model: Model, memes: Sequence[Meme]) -> Iterator[tuple[Meme, list[Evidence]]]:
        """Yield each meme with the model's evidence from each of its views."""
        scorer = ViewScorer(model)
        viewer = scorer.viewer(self._store, ocr_for(model.features, self._store, model.ocr))
        for batch in self.batches(memes, model.features, viewer):
            yield from zip(batch.memes, scorer(batch.memes, batch.cache), strict=True)
