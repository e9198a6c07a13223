"""The write stage of `embed`: commit batches of memes with their new values."""

import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain

from memesift._core.records import Identity, Meme, Problem, Value
from memesift.embedder import registry
from memesift.pipeline.engine.batch import Batch
from memesift.pipeline.engine.cache import NewValues
from memesift.pipeline.engine.timing import Stopwatch
from memesift.store import Store
from memesift.store.memes import Name

# Batches that come quickly share a commit, since each costs a dozen fsyncs. And hashes fall on the indexes' pages at
# random, so a commit writes several pages for each of its memes, unless it grows with the store.
_USUAL_COMMIT = 2048  # memes. A job's first commits are smaller
_COMMIT_SHARE = 1 / 24  # of a larger store's memes
_MAX_SECONDS = 3.0  # since the last commit
_MAX_BYTES = 100_000_000  # of images and new values


class Writer:
    """A writer commits a job's batches to the store.

    It has a thread and a connection of its own, so that the next batches are looked up during a large commit.
    In the caller's thread, `on_commit` is told the memes of each commit, and `progress` how many inputs are done.
    """

    def __init__(
        self,
        store: Store,
        features: Mapping[str, Identity],
        relisted: frozenset[str],
        stopwatch: Stopwatch,
        on_commit: Callable[[list[Meme]], object],
        progress: Callable[[int], object],
    ) -> None:
        self._store = Store(store.folder, since=store.since)
        self._thread = ThreadPoolExecutor(1, "memesift-write")
        self._features = features
        self._relisted = relisted
        self._stopwatch = stopwatch
        self._on_commit = on_commit
        self._progress = progress
        self._size = store.memes.ever_added()
        self._last_commit = time.monotonic()
        # With its batches, whose caches must live until the store has their values.
        self._running: tuple[Future[list[Meme]], list[Batch]] | None = None
        self._is_named = False
        self.read = 0
        self.problems: list[Problem] = []
        self.incomplete: list[Name] = []  # memes that lack a value which the store had when they were looked up

    def close(self) -> None:
        self._thread.shutdown()
        self._store.catalog.close()

    def write(self, batches: Iterable[Batch]) -> None:
        """Commit the batches as they come, several at a time. Finished ones are kept even if the job then stops."""
        waiting: list[tuple[Batch, NewValues]] = []
        count = 0
        held_bytes = 0
        try:
            for batch in batches:
                values = batch.cache.to_commit()
                waiting.append((batch, values))
                count += len(batch.items)
                held_bytes += _bytes(batch, values)
                is_overdue = time.monotonic() - self._last_commit > _MAX_SECONDS
                if count >= self._commit_size() or held_bytes > _MAX_BYTES or is_overdue:
                    due = waiting
                    is_small = count < _USUAL_COMMIT / 2
                    waiting = []
                    count = 0
                    held_bytes = 0
                    self._start(due)
                    del due
                    if is_small:  # so that a slow job's progress does not lag
                        self._finish()
        finally:
            if waiting:
                self._start(waiting)
            self._finish()

    def _commit_size(self) -> float:
        """Return how many inputs to gather before the next commit.

        A commit holds up readers while it writes. So beside a service, each batch is one, which is slower.
        """
        if self._store.is_served:
            return 0
        return max(min(self.read, _USUAL_COMMIT), _COMMIT_SHARE * max(self._size, self.read))

    def _start(self, due: list[tuple[Batch, NewValues]]) -> None:
        """Wait for the last commit, and start to commit these batches in the writer's thread."""
        self._finish()
        batches = [batch for batch, _ in due]
        values = _joined(values for _, values in due)
        self._running = (self._thread.submit(self._commit, batches, values), batches)
        self._last_commit = time.monotonic()

    def _commit(self, batches: list[Batch], values: NewValues) -> list[Meme]:
        """Write the batches' memes and new values in one transaction, and return the memes that were stored."""
        store = self._store
        memes = [meme for batch in batches for meme in batch.memes]
        with self._stopwatch("write"), store.catalog.writing():
            # Named only with their first values: a checkpoint that won't load must not take a name.
            if memes and not self._is_named:
                for name, identity in self._features.items():
                    store.features.name(name, identity, replace=registry.traits_of(identity).replaceable)
                self._is_named = True
            stored = store.commit(memes, values, self._relisted)
            for batch in batches:
                self._note_incomplete(batch)
        with self._stopwatch("index"):
            store.compact_if_due()
        return stored

    def _note_incomplete(self, batch: Batch) -> None:
        """Add to `incomplete` the batch's memes whose stored values another job has deleted since the look-up."""
        for identity in self._features.values():
            looked_up = batch.cache.found_in_store(identity)
            if not looked_up:
                continue
            gone = looked_up - self._store.features.present(identity, looked_up)
            if not gone:
                continue
            for meme in batch.memes:
                if any(view.address(identity.reads) in gone for view in (meme.whole(), *meme.views)):
                    self.incomplete.append((meme.dataset, meme.id))

    def _finish(self) -> None:
        """Wait for the commit that is running, if one is, and report it."""
        if self._running is None:
            return
        commit, batches = self._running
        self._running = None
        stored = commit.result()
        self._on_commit(stored)
        kept = set(map(id, stored))
        for item in chain.from_iterable(batch.items for batch in batches):
            if isinstance(item, Problem):
                self.problems.append(item)
            elif isinstance(item, Meme) and id(item) not in kept:
                self.problems.append(item.problem("it was forgotten while this job ran"))
        self.read += sum(len(batch.items) for batch in batches)
        self._progress(self.read)


def _bytes(batch: Batch, values: NewValues) -> int:
    """Estimate the memory that a batch's images and new values take."""
    total = sum(len(meme.content) for meme in batch.memes if meme.content)
    for _, by_address in values:
        first = next(iter(by_address.values()))
        if first.array is not None:
            total += first.array.nbytes * len(by_address)
    return total


def _joined(all_values: Iterable[NewValues]) -> NewValues:
    """Merge the new values of several batches, so that each feature occurs once."""
    joined: dict[str, tuple[Identity, dict[str, Value]]] = {}
    for identity, by_address in chain.from_iterable(all_values):
        _, merged = joined.setdefault(identity.key, (identity, {}))
        merged.update(by_address)
    return list(joined.values())
