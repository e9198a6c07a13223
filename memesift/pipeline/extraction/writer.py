"""The write stage of `embed`: commit batches of memes with their new values."""

import time
from collections.abc import Callable, Iterable, Mapping

from memesift.embedder import registry
from memesift.pipeline.extraction.batch import Batch, NewValues
from memesift.pipeline.extraction.timing import Stopwatch
from memesift.records import Identity, Meme, Problem, Value
from memesift.store import Store
from memesift.store.memes import Name

# Batches that come quickly share a commit, since each costs a dozen fsyncs. And hashes fall on the indexes' pages at
# random, so a commit writes several pages for each of its memes, unless it grows with the store.
_USUAL_COMMIT = 2048  # memes. A job's first commits are smaller
_COMMIT_SHARE = 1 / 24  # of a larger store's memes
_MAX_SECONDS = 2.0  # since the last commit
_MAX_BYTES = 100_000_000  # of images and new values


class Writer:
    """`on_commit` is told the memes of each commit, and `progress` how many inputs are done."""

    def __init__(
        self,
        store: Store,
        features: Mapping[str, Identity],
        relisted: frozenset[str],
        stopwatch: Stopwatch,
        on_commit: Callable[[list[Meme]], object],
        progress: Callable[[int], object],
    ) -> None:
        self._store, self._features, self._relisted = store, features, relisted
        self._stopwatch, self._on_commit, self._progress = stopwatch, on_commit, progress
        self._size, self._committed = store.memes.ever_added(), time.monotonic()
        self._is_named = False
        self.read = 0
        self.problems: list[Problem] = []
        self.incomplete: list[Name] = []  # memes that lack a value which the store had when they were looked up

    def write(self, batches: Iterable[Batch]) -> None:
        waiting: list[tuple[Batch, NewValues]] = []
        count = held = 0
        for batch in batches:
            waiting.append((batch, values := batch.new_values()))
            count, held = count + len(batch.items), held + _bytes(batch, values)
            is_due = time.monotonic() - self._committed > _MAX_SECONDS
            enough = max(min(self.read, _USUAL_COMMIT), _COMMIT_SHARE * max(self._size, self.read))
            if is_due or count >= enough or held > _MAX_BYTES:
                self._commit(waiting)
                waiting, count, held = [], 0, 0
        if waiting:
            self._commit(waiting)

    def _commit(self, waiting: list[tuple[Batch, NewValues]]) -> None:
        store, memes = self._store, [meme for batch, _ in waiting for meme in batch.memes]
        with self._stopwatch("write"):
            with store.catalog.writing():
                # Named only with their first values: a checkpoint that won't load must not take a name.
                for name, identity in self._features.items() if memes and not self._is_named else ():
                    store.features.name(name, identity, replace=registry.encoder_of(identity).replaceable)
                stored = store.commit(memes, _joined(values for _, values in waiting), self._relisted)
                for batch, _ in waiting:
                    self._note_incomplete(batch)
            self._is_named |= bool(memes)
            self._on_commit(stored)
            forgotten = (
                {(m.dataset, m.id) for m in memes} - {(m.dataset, m.id) for m in stored}
                if len(stored) < len(memes)
                else set()
            )
            for item in (item for batch, _ in waiting for item in batch.items):
                if isinstance(item, Problem):
                    self.problems.append(item)
                elif forgotten and (item.dataset, item.id) in forgotten:
                    self.problems.append(item.problem("it was forgotten while this job ran"))
        with self._stopwatch("index"):
            store.tidy_if_due()
        self.read += sum(len(batch.items) for batch, _ in waiting)
        self._committed = time.monotonic()
        self._progress(self.read)

    def _note_incomplete(self, batch: Batch) -> None:
        for identity in self._features.values():
            if cached := batch.cached[identity.key]:
                addresses = {meme.address(identity.reads) or "" for meme in batch.memes} & cached.keys()
                if gone := addresses - self._store.features.present(identity, addresses):
                    self.incomplete += [(m.dataset, m.id) for m in batch.memes if m.address(identity.reads) in gone]


def _bytes(batch: Batch, values: NewValues) -> int:
    arrays = [(next(iter(some.values())).array, len(some)) for _, some in values]
    images = sum(len(meme.content) for meme in batch.memes if meme.content)
    return images + sum(array.nbytes * count for array, count in arrays if array is not None)


def _joined(all_values: Iterable[NewValues]) -> NewValues:
    joined: dict[str, tuple[Identity, dict[str, Value]]] = {}
    for values in all_values:
        for identity, some in values:
            joined.setdefault(identity.key, (identity, {}))[1].update(some)
    return list(joined.values())
