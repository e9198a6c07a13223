"""Move inputs through the engine, and give each back once all its frames and views are decided."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import NamedTuple

from memesift._core.records import Identity, Meme, Problem
from memesift.moderation.scoring.decider import Decider
from memesift.moderation.scoring.inputs import Input, Recall, failed, inputs_of
from memesift.moderation.scoring.stills import Seen, Still, seen_in
from memesift.moderation.scoring.views import MAX_VIEWS
from memesift.pipeline.engine.batch import Batch, Item, NewValues
from memesift.pipeline.engine.extractor import Extractor

_PLACEHOLDER = Problem("", None, None, "")  # keeps a finished input's place in the stream


class _Started(NamedTuple):
    """A batch whose stills' further views are on their way."""

    batch: Batch
    stills: list[Still]
    views: list[Future[Batch]]


class Stream:
    """A batch's views are encoded among the batches that follow it. With `keeps`, it gathers the values for a store."""

    def __init__(
        self, job: Extractor, decider: Decider, needs: Sequence[Identity], ocr: Identity, *, keeps: bool
    ) -> None:
        self._job, self._decider, self._needs, self._ocr, self._keeps = job, decider, needs, ocr, keeps
        self._waiting, self._rooms, self._started = deque[Input](), deque[int](), deque[_Started]()
        self._unclaimed = NewValues()  # of the batch before, where an animation's frames began in it

    def __call__(self, burst: Iterable[Item], recall: Recall | None) -> Iterator[tuple[list[Input], NewValues]]:
        job, model = self._job, self._decider.model

        def admit(items: list[Item], animated: list[int]) -> Iterator[Item]:
            for one in inputs_of(items, animated, recall, job.executor.workers):
                self._waiting.append(one)
                self._rooms.extend([MAX_VIEWS // len(one.items) - 1 for _ in one.items] or [0])
                yield from one.items or (_PLACEHOLDER,)

        for batch in job.run(map(_to_be_read, burst), admit, find_animations=True):
            with job.stopwatch("score"):
                found = [(one, self._rooms.popleft()) for one in seen_in([batch], [*self._needs, self._ocr])]
                stills = [Still.of(one, self._ocr, model, room) for one, room in found if isinstance(one, Seen)]
            self._started.append(_Started(batch, stills, job.start(one for still in stills for one in still.wanted)))
            yield from self._finish(job.executor.batches_ahead)
        yield from self._finish(0)

    def _finish(self, ahead: int) -> Iterator[tuple[list[Input], NewValues]]:
        while self._started and (len(self._started) > ahead or all(one.done() for one in self._started[0].views)):
            batch, stills, futures = self._started.popleft()
            views = [future.result() for future in futures]
            encoded = seen_in(views, self._needs)
            for still in stills:
                still.take(encoded)
            decided, values = self._decider(stills)
            for one in (batch, *views) if self._keeps else ():
                values += one.all_values([*self._needs, self._ocr])
            in_order, done = zip(stills, decided, strict=True), []
            for item in batch.items:
                own = (None, (failed(item), None)) if isinstance(item, Problem) else next(in_order)
                self._waiting[0].stills.append(own[0])
                self._waiting[0].decided.append(own[1])
                if len(self._waiting[0].decided) >= len(self._waiting[0].items):
                    done.append(self._waiting.popleft())
            values = self._unclaimed + values
            self._unclaimed = values[len(self._unclaimed) * bool(done) :] if self._is_midway else []
            yield done, values

    @property
    def _is_midway(self) -> bool:
        return bool(self._waiting and self._waiting[0].decided)


def _to_be_read(item: Item) -> Item:
    """A stored meme's text is looked up again if OCR gave it, since only that value says whether it is `unread`."""
    return item.changed(text=None, text_source=None) if isinstance(item, Meme) and item.text_source == "ocr" else item
