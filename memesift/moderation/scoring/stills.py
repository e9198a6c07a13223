"""A still is an image, or one frame of an animation, with the views of it that are scored."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from memesift._core.records import Identity, Meme, Problem, Value
from memesift._core.view import View
from memesift.embedder.encoders.layout import LAYOUT
from memesift.embedder.registry import encoder_of
from memesift.heads.model import Model
from memesift.moderation.scoring.views import Reading, choose_views, seen_as
from memesift.pipeline.engine.batch import Batch
from memesift.pipeline.results import DECISIONS, Result

Values = dict[str, Value]  # by the identity's key


class Seen(NamedTuple):
    """A meme in one view, with its features."""

    meme: Meme
    values: Values

    @property
    def view(self) -> str | None:
        return (self.meme.view and self.meme.view.name) or None


def seen_in(batches: Iterable[Batch], features: Sequence[Identity]) -> Iterator[Seen | Problem]:
    for batch in batches:
        columns = {identity.key: batch.values(identity) for identity in features}
        rows = zip(*columns.values(), strict=True)
        for item in batch.items:
            if isinstance(item, Problem):
                yield item
            else:
                yield Seen(item, {key: value for key, value in zip(columns, next(rows), strict=True) if value})


@dataclass
class Still:
    whole: Seen
    reading: Reading
    wanted: list[Meme] = field(default_factory=list)  # the views that have yet to be encoded
    views: list[Seen] = field(default_factory=list)  # all that are scored
    problem: Problem | None = None

    @classmethod
    def of(cls, whole: Seen, ocr: Identity, model: Model, room: int) -> "Still":
        """With at most `room` more views. Under a model of format 1, the first of all is the whole, read plainly."""
        meme = whole.meme
        reading = Reading(whole.values.get(ocr.key) if meme.text_source == "ocr" else None)
        views, is_turned = choose_views(whole.values.get(LAYOUT.key), reading) if room else ([], False)
        wanted = [seen_as(meme, view, reading) for view in views]
        still = cls(whole, reading, views=[whole] * (not is_turned))
        own = still.texts_of_its_own(model, is_turned=is_turned)
        still.wanted = own + wanted[: room + is_turned - sum(one.view == View() for one in own)]
        return still

    def texts_of_its_own(self, model: Model, *, is_turned: bool) -> list[Meme]:
        """The whole with the plain reading for a model of format 1, and with the post for a model that takes none."""
        meme, details, found = self.whole.meme, self.reading.details, []
        if model.keeps_plain_score and (is_turned or "plain" in details):
            found.append(meme.changed(view=View(), text=details.get("plain", meme.text)))
        if meme.post and _takes_posts_as_text(model):
            found.append(meme.as_post())
        return found

    def add(self, seen: Seen) -> None:
        self.views.insert(len(self.views) if seen.view else 0, seen)

    def take(self, encoded: Iterator[Seen | Problem]) -> None:
        """Its own views, which come next."""
        for one in (next(encoded) for _ in self.wanted):
            if isinstance(one, Problem):
                self.problem = one
            else:
                self.add(one)

    def conclude(self, results: Sequence[Result], model: Model) -> tuple[Result, Meme]:
        """The worst of its views' results, and the meme as that view shows it."""
        place, plain = worst(results), results[0]
        if len(results) == 1 and not self.views[0].meme.view and not plain.view:
            return plain, self.views[0].meme
        if model.keeps_plain_score and results[place].decision == plain.decision:
            place = 0
        result, meme = results[place], self.views[place].meme
        if result.error:
            return result, meme
        if result.decided_by == "bank":  # which has named its own view
            meme = seen_as(self.whole.meme, View.named(result.view or ""), self.reading)
        result = replace(result, text=self.whole.meme.text, view=(meme.view and meme.view.name) or None)
        if model.keeps_plain_score and place:
            result = replace(result, view=result.view or "whole", view_score=result.score)
            result = replace(result, score=plain.score, classes=plain.classes, calibrated=plain.calibrated)
        return result, meme


def _takes_posts_as_text(model: Model) -> bool:
    """Unless it has features of posts, reads no text, or has imported vectors, which a new text lacks."""
    of_words = [identity for identity in model.features.values() if identity.reads != "image"]
    return bool(of_words) and all(one.reads != "post" and encoder_of(one).computed for one in of_words)


def worst(results: Sequence[Result]) -> int:
    return max(range(len(results)), key=lambda n: (DECISIONS.index(results[n].decision), results[n].score or 0))
