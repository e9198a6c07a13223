"""The engine moves batches of memes through the stages, and gives them back in order, with their views and values.

The caller's thread lists memes and takes the finished batches. Workers read and decode ahead of it. Each batch in
flight has a thread that finds its views, and waits while the executor encodes what the cache lacks.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import chain
from typing import TYPE_CHECKING, Self

from memesift._core.errors import InputError, ItemError
from memesift._core.records import Identity, Meme
from memesift._core.spelling import argument
from memesift.embedder.runner import Runner
from memesift.pipeline.engine.batch import BATCH_SIZE, Batch, Item, batched, memes_among
from memesift.pipeline.engine.cache import FeatureCache, Job
from memesift.pipeline.engine.garbage import rare_collections
from memesift.pipeline.engine.languages import TextSample
from memesift.pipeline.engine.local import LocalExecutor
from memesift.pipeline.engine.tasks import ImageFile
from memesift.pipeline.engine.timing import Stopwatch
from memesift.store import Store

if TYPE_CHECKING:
    from memesift.pipeline.engine.on_ray import RayExecutor
    from memesift.pipeline.views.viewer import Viewer

# It sees each batch once its images are hashed. Whatever it returns that is no meme passes through in its place.
Admit = Callable[[list[Item]], Iterable[object]]

LONG_JOB = 500  # memes, which repay the start of worker processes
_READ_AHEAD = 2  # batches
_FIRST_SIZE = 32  # memes to encode, and then twice as many each time, so that the device starts soon


def executor_named(name: str) -> type[LocalExecutor | RayExecutor]:
    """Return the class of the executor `local` or `ray`. Refuse any other name, and Ray where it is not installed."""
    if name == "local":
        return LocalExecutor
    if name != "ray":
        raise InputError(f"{argument('engine', name)}: expected local or ray")
    try:
        from memesift.pipeline.engine.on_ray import RayExecutor
    except ModuleNotFoundError as error:
        raise InputError(
            f"{argument('engine', 'ray')} needs {error.name}. In memesift's folder, run: pip install '.[ray]'"
        ) from error
    return RayExecutor


class Engine:
    """An engine runs one job, of about `total` memes if that is known.

    `embeds` are the features that the job is to store. `is_rough` lets fast values stand in for exact ones.
    """

    def __init__(
        self,
        store: Store | None,
        runner: Runner,
        *,
        executor: str = "local",
        total: int = 0,
        embeds: Sequence[Identity] = (),
        is_rough: bool = False,
        stopwatch: Stopwatch | None = None,
    ) -> None:
        self.stopwatch = stopwatch or Stopwatch()
        self.executor = executor_named(executor)(runner, self.stopwatch)
        self.texts = TextSample()
        parents = {parent.key for feature in embeds for parent in feature.parents}
        self.job = Job(
            store=store,
            memory=runner.memory_cache,
            encode=self.executor.encode,
            stopwatch=self.stopwatch,
            embedded=frozenset(feature.key for feature in embeds),
            unread=frozenset(feature.key for feature in embeds if feature.kind != "text") - parents,
            is_rough=is_rough,
        )
        self._threads = ThreadPoolExecutor(self.executor.batches_ahead + 1, "memesift-batch")
        self._total = total
        self._done = 0
        self._next_size = _FIRST_SIZE
        self._is_long = False
        self._to_restore = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self.executor.close()
        self._threads.shutdown()
        self._to_restore.close()

    @property
    def encoded(self) -> int:
        """Return how many inputs the job has run through a network."""
        return self.job.encoded

    def cache(self) -> FeatureCache:
        """Return an empty cache, for views that the caller has made itself."""
        return FeatureCache(self.job)

    def run(self, items: Iterable[Item], viewer: Viewer, admit: Admit | None = None) -> Iterator[Batch]:
        """Yield the items in batches, in order, with the views that `viewer` gives each meme and their values.

        It reads `items` in the caller's thread, and some batches ahead. For a trickle, call it for each burst.
        """
        hashed = self._hashed(items)
        admitted: Iterable[object] = chain.from_iterable(map(admit, hashed) if admit else hashed)
        queue: deque[Future[Batch]] = deque()
        for batch in batched(admitted):
            for future in self._start(batch, viewer):
                queue.append(future)
                while queue and (queue[0].done() or len(queue) > self.executor.batches_ahead):
                    yield self._finish(queue.popleft())
        while queue:
            yield self._finish(queue.popleft())

    def _hashed(self, items: Iterable[Item]) -> Iterator[list[Item]]:
        """Yield the items in batches, after hashing each image whose hash is not yet known."""
        queue: deque[tuple[list[Item], Callable[[], list[str | ItemError]]]] = deque()
        if self._total >= LONG_JOB:
            self._expect_many()
        for batch in self.stopwatch.each("list", batched(items)):
            if len(batch) == BATCH_SIZE or queue:
                self._expect_many()
            files = [ImageFile.of(meme) for meme in memes_among(batch) if meme.image_hash is None]
            queue.append((batch, self.executor.hash(files)))
            if len(queue) > _READ_AHEAD:
                yield _with_hashes(*queue.popleft())
        while queue:
            yield _with_hashes(*queue.popleft())

    def _expect_many(self) -> None:
        """Prepare for a long job, once: start worker processes, and make garbage collections rare."""
        if not self._is_long:
            self._is_long = True
            self.executor.expect_many()
            self._to_restore.enter_context(rare_collections())

    def _start(self, items: list[object], viewer: Viewer) -> Iterator[Future[Batch]]:
        """Start to find and encode the views of these items, and yield a future for each part of them, in order.

        A part is what the encoders take at once, so that a slow job still commits and answers often.
        """
        items = [viewer.with_whole(item) if isinstance(item, Meme) else item for item in items]
        cache = self.cache()
        needs = cache.needs(*viewer.first_requests(memes_among(items)))
        if not needs:
            cached: Future[Batch] = Future()
            cached.set_result(_viewed(viewer, items, cache))
            yield cached
            return

        features = {need.feature.key: need.feature for need in needs}
        max_size = self.executor.load(viewer.with_followers(features.values()))
        views_to_encode = {id(need.view) for need in needs}
        rows_to_encode = [
            row for row, item in enumerate(items) if isinstance(item, Meme) and id(item.views[0]) in views_to_encode
        ]
        start = 0
        while rows_to_encode:
            size = min(self._next_size, max_size, len(rows_to_encode))
            self._next_size = min(BATCH_SIZE, self._next_size + size)
            rows_to_encode = rows_to_encode[size:]
            stop = rows_to_encode[0] if rows_to_encode else len(items)
            part_cache = cache if stop - start == len(items) else FeatureCache(self.job, cache)
            yield self._threads.submit(_viewed, viewer, items[start:stop], part_cache)
            start = stop

    def _finish(self, future: Future[Batch]) -> Batch:
        """Wait for a batch and return it. Sample its texts, and tell the executor how much of the job is left."""
        batch = future.result()
        self._done += len(batch.items)
        self.texts.add(batch.memes)
        # Where the end is unknown, a job is taken to be half done.
        total = self._total or 2 * self._done
        self.executor.work_left = total / self._done - 1
        return batch


def _viewed(viewer: Viewer, items: list[object], cache: FeatureCache) -> Batch:
    """Return a batch of these items, after finding and encoding their views."""
    return Batch(viewer(items, cache), cache)


def _with_hashes(items: list[Item], wait_for_hashes: Callable[[], list[str | ItemError]]) -> list[Item]:
    """Give each unhashed meme its image's hash, in place. A meme whose image can't be read becomes a problem."""
    hashes = iter(wait_for_hashes())
    for row, item in enumerate(items):
        if isinstance(item, Meme) and item.image_hash is None:
            image_hash = next(hashes)
            if isinstance(image_hash, ItemError):
                items[row] = item.problem(image_hash)
            else:
                items[row] = item.changed(image_hash=image_hash)
    return items
