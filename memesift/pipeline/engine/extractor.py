"""Move batches of memes through the stages, and give them back in order with their features.

The caller's thread lists, looks up, and takes the finished batches. Workers read and decode ahead of it, and another
thread encodes. Each stage holds a few batches at the most.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack
from functools import cache, partial
from itertools import chain
from typing import TYPE_CHECKING, Self

from memesift._core.errors import InputError, ItemError
from memesift._core.records import Identity, Meme, Problem, Value
from memesift.embedder import registry
from memesift.embedder.runner import Runner
from memesift.pipeline.engine.batch import BATCH_SIZE, Batch, Item, NewValues, Task, batched
from memesift.pipeline.engine.feature_specs import ocr_identity
from memesift.pipeline.engine.garbage import rare_collections
from memesift.pipeline.engine.languages import TextSample
from memesift.pipeline.engine.local import LocalExecutor, Outcome, Read
from memesift.pipeline.engine.lookup import Lookup
from memesift.pipeline.engine.timing import Stopwatch
from memesift.sources.image_decoding import DECODER_VERSION
from memesift.store import Store

if TYPE_CHECKING:
    from memesift.pipeline.engine.on_ray import RayExecutor

# Between reading and looking up: from a batch's items, and the rows of its animations, to the items that go on.
Admit = Callable[[list[Item], list[int]], Iterable[Item]]

LONG_JOB = 500  # memes, which repay the start of worker processes
_READ_AHEAD = 2  # batches
_FIRST_TASKS = 32  # and then twice as many each time, so that the device starts soon


def executor_named(engine: str) -> "type[LocalExecutor | RayExecutor]":
    if engine == "local":
        return LocalExecutor
    if engine != "ray":
        raise InputError(f"--engine {engine}: expected local or ray")
    try:
        from memesift.pipeline.engine.on_ray import RayExecutor
    except ModuleNotFoundError as error:
        raise InputError(f"--engine ray needs {error.name}. In memesift's folder, run: pip install '.[ray]'") from error
    return RayExecutor


class Extractor:
    """One job, of about `total` memes if that is known. Without `fetch`, values that the store has are not read."""

    def __init__(
        self,
        identities: Iterable[Identity],
        store: Store | None,
        runner: Runner,
        *,
        engine: str = "local",
        total: int = 0,
        fetch: bool = True,
        stopwatch: Stopwatch | None = None,
    ) -> None:
        sources = {(source := registry.encoder_of(identity).source).key: source for identity in identities}
        if any(identity.decoder_version not in (None, DECODER_VERSION) for identity in sources.values()):
            raise InputError("These features are of images as a newer memesift decodes them. Upgrade it.")
        self._lookup = Lookup(
            [*sources.values()], cache(partial(ocr_of, store, runner)), store, runner.memory_cache, fetch=fetch
        )
        self._memory_cache, self.stopwatch = runner.memory_cache, stopwatch or Stopwatch()
        self.executor = executor_named(engine)(runner, self.stopwatch)
        self._total, self._done, self._max_tasks = total, 0, _FIRST_TASKS
        self._limit = BATCH_SIZE
        self._running: set[Future[Batch]] = set()
        self._is_long, self._to_restore = False, ExitStack()
        self._counting = threading.Lock()
        self.encoded = 0  # inputs run through an encoder
        self.texts = TextSample()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        running = [future for future in list(self._running) if not future.cancel()]
        self.executor.close()
        wait(running)
        self._to_restore.close()

    def go_one_by_one(self) -> None:
        """So that another job's batch waits for one input at the most."""
        self._limit, self.executor.batches_ahead = 1, 0

    def _expect_many(self) -> None:
        self.executor.expect_many()
        if not self._is_long:
            self._to_restore.enter_context(rare_collections())
        self._is_long = True

    def run(
        self, items: Iterable[Item], admit: Admit | None = None, *, find_animations: bool = False
    ) -> Iterator[Batch]:
        """It reads `items` in the caller's thread, and some batches ahead. For a trickle, call it for each burst."""
        read = self._read(items, find_animations)
        admitted = chain.from_iterable(admit(*batch) if admit else batch[0] for batch in read)
        queue: deque[Future[Batch]] = deque()
        for some in batched(admitted):
            for future in self._start(Batch(some)):
                queue.append(future)
                while queue and (queue[0].done() or len(queue) > self.executor.batches_ahead):
                    yield self._finish(queue.popleft())
        while queue:
            yield self._finish(queue.popleft())

    def start(self, memes: Iterable[Meme]) -> list[Future[Batch]]:
        """Further memes whose images are known, such as views of a finished batch. They queue among those of `run`."""
        return [future for some in batched(memes) for future in self._start(Batch(some))]

    def _read(self, items: Iterable[Item], find_animations: bool) -> Iterator[tuple[list[Item], list[int]]]:
        """Hash each image whose hash is not yet known."""
        queue: deque[tuple[list[Item], list[int], Callable[[], list[Read]]]] = deque()
        if self._total >= LONG_JOB:
            self._expect_many()
        for batch in self.stopwatch.each("list", batched(items)):
            if len(batch) == BATCH_SIZE or queue:
                self._expect_many()
            unread = {row: item for row, item in enumerate(batch) if isinstance(item, Meme) and item.image_hash is None}
            queue.append((batch, [*unread], self.executor.read([*unread.values()], find_animations=find_animations)))
            if len(queue) > _READ_AHEAD:
                yield _with_hashes(*queue.popleft())
        while queue:
            yield _with_hashes(*queue.popleft())

    def _start(self, batch: Batch) -> Iterator[Future[Batch]]:
        """A batch is cut to what its encoders take at once, so that a slow job still commits and answers often."""
        with self.stopwatch("look up"):
            tasks, unfinished = self._lookup(batch, range(len(batch.items)), first=True)
        wanted = [
            identity for identity in list(batch.identities.values()) if identity.revision
        ]  # the others have no network
        limit, start = self.executor.tasks_at_once(wanted) if tasks else BATCH_SIZE, 0
        while start < len(batch.items):
            size = min(self._max_tasks, self._limit, limit)
            own, tasks = tasks[:size], tasks[size:]
            stop = tasks[0].row if tasks else len(batch.items)
            self._max_tasks = min(BATCH_SIZE, self._max_tasks + len(own))
            yield self._submit(batch, start, stop, own, [row for row in range(start, stop) if row in unfinished])
            start = stop

    def _submit(self, batch: Batch, start: int, stop: int, tasks: list[Task], rows: list[int]) -> Future[Batch]:
        if not rows and not tasks:
            done: Future[Batch] = Future()
            done.set_result(batch.part(start, stop))
            return done
        outcomes = self.executor.start(tasks)

        def complete() -> Batch:
            self._complete(batch, rows, tasks, outcomes)
            return batch.part(start, stop)

        self._running.add(future := self.executor.threads.submit(complete))
        future.add_done_callback(self._running.discard)
        return future

    def _complete(
        self, batch: Batch, rows: list[int], tasks: list[Task], outcomes: Callable[[], list[Outcome]]
    ) -> None:
        """Encode the tasks, and then what had to wait for their values."""
        while True:
            _drop_finished(batch, tasks)
            self._record(batch, tasks, outcomes())
            prepared = {task.row: task.prepared for task in tasks if task.prepared}
            tasks, unfinished = self._lookup(batch, rows, first=False)
            rows = sorted(unfinished)
            if not tasks:
                return
            for task in tasks:
                task.prepared = prepared.get(task.row, {})
            outcomes = self.executor.start(tasks)

    def _record(self, batch: Batch, tasks: list[Task], outcomes: list[Outcome]) -> None:
        made: dict[str, dict[str, Value]] = {}
        for task, outcome in zip(tasks, outcomes, strict=True):
            if isinstance(outcome, ItemError):
                batch.items[task.row] = task.meme.problem(outcome)
            for identity in task.identities:
                slot = batch.slots[identity.key][address := task.meme.address(identity.reads) or ""]
                if isinstance(outcome, ItemError):
                    slot.failed = True
                elif slot.value is None:
                    slot.value = made.setdefault(identity.key, {})[address] = outcome[identity.key]
        with self._counting:
            self.encoded += sum(len(values) for key, values in made.items() if batch.identities[key].revision)
        for key, values in made.items() if self._memory_cache else ():
            self._memory_cache.put(batch.identities[key], values)  # type: ignore[union-attr]

    def _finish(self, future: Future[Batch]) -> Batch:
        batch = future.result()
        self._done += len(batch.items)
        self.texts.add(batch.memes)
        # Where the end is unknown, a job is taken to be half done.
        self.executor.left = (self._total or 2 * self._done) / self._done - 1
        return batch


def _with_hashes(items: list[Item], rows: list[int], results: Callable[[], list[Read]]) -> tuple[list[Item], list[int]]:
    animated = []
    for row, result in zip(rows, results(), strict=True):
        if not isinstance(result, ItemError):
            items[row] = result[0]
            animated += [row] * result[1]
        elif isinstance(meme := items[row], Meme):
            items[row] = meme.problem(result)
    return items, animated


def _drop_finished(batch: Batch, tasks: list[Task]) -> None:
    """An earlier batch may have needed the same value, and made it since these tasks were planned."""
    for task in tasks:
        for identity in [one for one in task.identities if batch.value(one, task.meme)]:
            task.identities.remove(identity)
            del task.parents[identity.key]


def ocr_of(store: Store | None, runner: Runner) -> Identity:
    """What reads the memes that come without text."""
    return runner.ocr or ocr_identity(store.features.named() if store else None)


def extract(
    memes: Iterable[Item], identities: Sequence[Identity], store: Store | None, runner: Runner
) -> Iterator[Batch]:
    with Extractor(identities, store, runner) as extractor:
        yield from extractor.run(memes)


def values_of(
    memes: Sequence[Meme], identity: Identity, store: Store | None, runner: Runner
) -> tuple[list[Value | Problem], NewValues]:
    """One more feature for a few of a batch's memes: each one's value or problem, and the values for the store."""
    answers, new = list[Value | Problem](), NewValues()
    for batch in extract(memes, [identity], store, runner) if memes else ():
        found = filter(None, batch.values(identity))
        answers += [item if isinstance(item, Problem) else next(found) for item in batch.items]
        new += batch.all_values([identity])
    return answers, new


def features_of(
    meme: Meme, identities: Sequence[Identity], store: Store | None, runner: Runner
) -> tuple[Meme, list[Value]]:
    """One meme, with its image's hash and any text that had to be read, and its values."""
    if meme.text is not None and not meme.image.name and meme.content is None:
        if any(identity.reads != "text" for identity in identities):
            raise InputError(str(meme.problem("names no image")))
        meme = meme.changed(image_hash="")  # a text alone, with nothing to read
    (batch,) = extract([meme], identities, store, runner)
    if isinstance(result := batch.items[0], Problem):
        raise InputError(str(result))
    return result, [value for identity in identities for value in batch.values(identity) if value]
