"""A store's parts, and the changes that touch more than one of them."""

import shutil
import time
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, Self

from memesift._core import files
from memesift._core.records import Array, Identity, Meme, Value
from memesift.store import image_copies
from memesift.store.banks import BankTable
from memesift.store.catalog import Catalog
from memesift.store.decisions import DecisionTable
from memesift.store.features import FeatureTable
from memesift.store.forgotten import ForgottenIds
from memesift.store.judge_labels import JudgeLabelTable
from memesift.store.labelling import Labelling
from memesift.store.memes import MemeTable
from memesift.store.places import Places
from memesift.store.prompts import PromptCache
from memesift.store.spot_checks import SpotCheckTable
from memesift.store.traffic import Traffic
from memesift.store.votes import VoteTable

_PAGE = 5000
_SECONDS_BETWEEN_COMPACTIONS = 600


class Store:
    def __init__(self, folder: Path, *, create: bool = False, since: float | None = None) -> None:
        """`since` is when the job began, if that was earlier. What is forgotten after that stays out."""
        self.folder = folder
        self.catalog = Catalog(folder, create=create)
        self.places = Places(self.catalog)
        self.memes = MemeTable(self.catalog, self.places)
        self.features = FeatureTable(self.catalog, self.places)
        self.prompts = PromptCache(self.catalog)
        self.banks = BankTable(self.catalog)
        self.votes = VoteTable(self.catalog, self.banks)
        self.judge_labels = JudgeLabelTable(self.catalog, self.memes)
        self.decisions = DecisionTable(self.catalog, self.memes)
        self.traffic = Traffic(self.catalog, self.memes)
        self.labelling = Labelling(self.catalog, self.memes)
        self.spot_checks = SpotCheckTable(self.catalog, self.memes)
        self.forgotten = ForgottenIds(self.catalog)
        self.scopes: dict[object, Any] = {}  # what searches have worked out, each for one version of the catalog
        self._compacted = time.monotonic()
        self.since = since or time.time()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.catalog.close()

    def served(self) -> AbstractContextManager[None]:
        """Let other processes see, while this lasts, that someone waits for each read. It writes nothing."""
        # No writer locks this folder, since it holds only other folders.
        arrays = self.folder / "features"
        return files.locked(arrays, shared=True) if arrays.is_dir() else nullcontext()

    @property
    def is_served(self) -> bool:
        return files.is_locked(self.folder / "features")

    def values(self, identity: Identity, memes: Sequence[Meme]) -> list[Value | None]:
        addresses = [meme.address(identity.reads) for meme in memes]
        found = self.features.get(identity, filter(None, addresses))
        return [found.get(address or "") for address in addresses]

    def array(self, identity: Identity, memes: Sequence[Meme]) -> Array:
        """(n, ...) in float32, with NaN where a meme lacks the feature."""
        import numpy as np

        array = np.full((len(memes), *(self.features.shape(identity) or [1])), np.nan, dtype="<f4")
        for start in range(0, len(memes), _PAGE):
            found = dict(enumerate(self.values(identity, memes[start : start + _PAGE]), start))
            rows = [row for row, value in found.items() if value]
            if rows:
                array[rows] = np.array([value.array for value in found.values() if value])
        return array

    def commit(
        self,
        memes: Sequence[Meme],
        values: Iterable[tuple[Identity, dict[str, Value]]],
        relisted: frozenset[str] = frozenset(),
    ) -> list[Meme]:
        """Add memes and their views' new values, all or nothing. No value outlives the last meme that has its input.

        Returns the memes that were stored: not those that have been forgotten since this job began.
        """
        with self.catalog.writing() as db:
            self.places.record(db)
            forgotten = self.forgotten.since(self.since, memes)
            memes = [meme for meme in memes if (meme.dataset, meme.id) not in forgotten]
            image_copies.keep(self.catalog, memes)
            loose = self.memes.put(memes, self.places.with_former(relisted))
            self.memes.hold_views(meme for meme in memes if meme.has_further_inputs)
            images = {meme.image_hash for meme in memes}
            for identity, by_input in values:
                unused = set(self.memes.unused(by_input.keys() - images))
                self.features.put(identity, {a: value for a, value in by_input.items() if a not in unused})
            if loose:
                self.features.drop(self.memes.unused(loose))
        return memes

    def delete(self, memes: Sequence[Meme]) -> None:
        """Gone from searches on return, and from the files after `compact(erase=True)`. Shared values stay."""
        with self.catalog.writing():
            self.forgotten.mark_memes(memes)
            self.features.drop(self.memes.unused(self.memes.remove(memes)))
            self.judge_labels.remove_orphans()
            self.banks.remove_empty_additions()

    def compact_if_due(self) -> None:
        """For a long job, so that searches need not go through all that it has added."""
        if time.monotonic() - self._compacted > _SECONDS_BETWEEN_COMPACTIONS:
            self.compact()
            self._compacted = time.monotonic()

    def compact(self, *, erase: bool = False, device: str = "cpu") -> None:
        """Finish what killed writers left, erase the tombstones' rows, and bring the indexes up to date.

        `erase` also rewrites arrays without tombstones, for rows that were written and never committed.
        """
        from memesift.store.index import Index

        with self.catalog.writing() as db:
            self.places.record(db)
            self._remove_orphans()
        self.catalog.release_memory()  # an index that is built needs it
        image_copies.remove_orphans(self.catalog, self.memes.unused)
        for identity in self.features.identities():
            if identity.kind == "vector":
                Index(self.catalog, self.features, identity, device).update(partial(self._erase, identity))
            else:
                self._erase(identity)
            if erase and identity.kind != "text":
                with self.catalog.writing():
                    committed = self.features.state(identity)["rows"]
                    if committed:
                        self.features.rows(identity).erase(committed, [])

    def _erase(self, identity: Identity) -> None:
        with self.catalog.writing() as db:
            dead = [row for (row,) in db.execute("SELECT row FROM tombstones WHERE identity = ?", (identity.key,))]
            if dead:
                self.features.rows(identity).erase(self.features.state(identity)["rows"], dead)
                db.execute("DELETE FROM tombstones WHERE identity = ?", (identity.key,))

    def _remove_orphans(self) -> None:
        """Remove half-written files, and arrays whose first commit never came."""
        with self.catalog.writing() as db:
            for pattern in ("features/*/*", "indexes/*"):
                files.remove_partials(self.folder, pattern)
            known = {key for (key,) in db.execute("SELECT key FROM identities WHERE rows > 0")}
            for array in self.folder.glob(f"features/{'[0-9a-f]' * 32}"):
                if array.name not in known:
                    shutil.rmtree(array)
