"""Open a store's parts, and make the changes that touch more than one of them."""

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
from memesift.store.meme_rows import RowConverter
from memesift.store.meme_writer import MemeWriter
from memesift.store.memes import MemeTable
from memesift.store.places import Places
from memesift.store.prompts import PromptCache
from memesift.store.spot_checks import SpotCheckTable
from memesift.store.traffic import Traffic
from memesift.store.votes import VoteTable

_PAGE = 5000
_SECONDS_BETWEEN_COMPACTIONS = 600


class Store:
    """A store is one folder with memes, their cached features, and all that people and models have said of them."""

    def __init__(self, folder: Path, *, create: bool = False, since: float | None = None) -> None:
        """Open the store in `folder`. With `create`, make it if there is none.

        `since` is the time when the job began, if that was earlier than now. `commit` refuses what was forgotten later.
        """
        self.folder = folder
        self.catalog = Catalog(folder, create=create)
        self.places = Places(self.catalog)
        converter = RowConverter(folder, self.places)
        self.memes = MemeTable(self.catalog, converter)
        self._meme_writer = MemeWriter(self.catalog, self.memes, converter)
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
        """Mark the store as served while this lasts, so that other processes see that someone waits for each read.

        It writes nothing.
        """
        # No writer locks this folder, since it holds only other folders.
        arrays = self.folder / "features"
        return files.locked(arrays, shared=True) if arrays.is_dir() else nullcontext()

    @property
    def is_served(self) -> bool:
        """Tell whether any process is inside `served`."""
        return files.is_locked(self.folder / "features")

    def values(self, identity: Identity, memes: Sequence[Meme]) -> list[Value | None]:
        """Return each meme's value of this feature, or None where the store has none."""
        addresses = [meme.address(identity.reads) for meme in memes]
        by_address = self.features.get(identity, [address for address in addresses if address])
        return [by_address.get(address or "") for address in addresses]

    def array(self, identity: Identity, memes: Sequence[Meme]) -> Array:
        """Return these memes' values of a feature as (n, ...) in float32, with NaN where a meme lacks the feature."""
        import numpy as np

        row_shape = self.features.shape(identity) or [1]
        array = np.full((len(memes), *row_shape), np.nan, dtype="<f4")
        for start in range(0, len(memes), _PAGE):
            values = self.values(identity, memes[start : start + _PAGE])
            rows = [row for row, value in enumerate(values, start) if value]
            if rows:
                array[rows] = np.array([value.array for value in values if value])
        return array

    def commit(
        self,
        memes: Sequence[Meme],
        values: Iterable[tuple[Identity, dict[str, Value]]],
        relisted: frozenset[str] = frozenset(),
    ) -> list[Meme]:
        """Add memes and their views' new values, all or nothing. No value outlives the last meme that has its input.

        `values` has each feature's values by the hash of their input. `relisted` names the sources that were read
        again, whose earlier splits give way. The result is the memes that were stored, which leaves out those that
        have been forgotten since this job began.
        """
        with self.catalog.writing() as db:
            self.places.record(db)
            forgotten = self.forgotten.since(self.since, memes)
            memes = [meme for meme in memes if (meme.dataset, meme.id) not in forgotten]
            image_copies.keep(self.catalog, memes)
            released = self._meme_writer.put(memes, self.places.with_former(relisted))
            self.memes.keep_view_values(meme for meme in memes if meme.has_further_inputs)
            images = {meme.image_hash for meme in memes}
            for identity, by_input in values:
                unused = set(self.memes.unused(by_input.keys() - images))
                needed = {address: value for address, value in by_input.items() if address not in unused}
                self.features.put(identity, needed)
            if released:
                self.features.drop(self.memes.unused(released))
        return memes

    def delete(self, memes: Sequence[Meme]) -> None:
        """Delete these memes, and the values that no other meme shares.

        Searches miss them at once, and the files lose them with `compact(erase=True)`.
        """
        with self.catalog.writing():
            self.forgotten.mark_memes(memes)
            released = self._meme_writer.remove(memes)
            self.features.drop(self.memes.unused(released))
            self.judge_labels.remove_orphans()
            self.banks.remove_empty_additions()

    def compact_if_due(self) -> None:
        """Compact every ten minutes of a long job, so that searches need not go through all that it has added."""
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
                index = Index(self.catalog, self.features, identity, device)
                index.update(erase=partial(self._erase_tombstones, identity))
            else:
                self._erase_tombstones(identity)
            if erase and identity.kind != "text":
                self._erase_uncommitted(identity)

    def _erase_tombstones(self, identity: Identity) -> None:
        """Take this feature's deleted rows out of its array's files."""
        with self.catalog.writing() as db:
            deleted = self.features.tombstones(identity)
            if deleted:
                committed = self.features.state(identity)["rows"]
                self.features.rows(identity).erase(committed, deleted)
                db.execute("DELETE FROM tombstones WHERE identity = ?", (identity.key,))

    def _erase_uncommitted(self, identity: Identity) -> None:
        """Take the rows that a killed writer left out of this feature's array."""
        with self.catalog.writing():
            committed = self.features.state(identity)["rows"]
            if committed:
                self.features.rows(identity).erase(committed, [])

    def _remove_orphans(self) -> None:
        """Remove half-written files, and arrays whose first commit never came."""
        with self.catalog.writing() as db:
            for pattern in ("features/*/*", "indexes/*"):
                files.remove_partials(self.folder, pattern)
            known = {key for (key,) in db.execute("SELECT key FROM identities WHERE rows > 0")}
            for array in self.folder.glob(f"features/{'[0-9a-f]' * 32}"):
                if array.name not in known:
                    shutil.rmtree(array)
