"""`bank`: keep lists of known memes, to block or to allow."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from memesift._core import arguments, files
from memesift._core.arguments import PathLike, checked
from memesift._core.errors import InputError
from memesift._core.records import Action, Bank, BankEntry, Meme, Problem
from memesift._core.tables import Tabular
from memesift.embedder.runner import Runner
from memesift.moderation.banks.entries import entries_of
from memesift.pipeline.engine.feature_specs import ocr_identity
from memesift.pipeline.engine.ids import keep_dataset_names
from memesift.sources.opening import Source, SourceOptions, open_sources
from memesift.sources.readers.hash_list import hash_lines, read_hashes
from memesift.sources.rows import printable
from memesift.store import Store
from memesift.store.find import stored_meme


@dataclass(frozen=True)
class BankReport(Tabular):
    banks: list[Bank]  # all of the store's, as they are now
    added: int = 0
    removed: int = 0
    exported: int = 0
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def _rows(self) -> Iterable[Bank]:
        return self.banks


class Banks:
    """The banks of a store. `score` and `serve` match memes against all of them."""

    @checked
    def __init__(self, store: PathLike) -> None:
        self._folder = Path(store)

    def list(self) -> BankReport:
        with Store(self._folder) as store:
            return BankReport(_all(store))

    @checked
    def add(
        self,
        name: str,
        memes: PathLike | Iterable[PathLike] = (),
        *,
        hashes: PathLike | None = None,
        action: Action | None = None,
        dataset: str | None = None,
        rater: str | None = None,
        reason: str | None = None,
        ocr: PathLike | None = None,
        device: str = "auto",
    ) -> BankReport:
        """`memes` are stored ids, or sources as for `embed`, whose memes are stored. `hashes` is a hash list.

        A new bank needs its `action`. The page shows `rater` and `reason` as who added them, and why.
        """
        named = arguments.paths_or_ids(memes)
        notes = list[str]()
        if not name.strip() or not (named or hashes) or action not in (None, "block", "allow"):
            raise InputError("Name a bank to block or to allow, and some memes or a list of --hashes.")
        with Store(self._folder) as store:
            if action is None and name not in store.banks.all():
                raise InputError(f"The bank {name!r} is new. Say whether to --block or --allow its memes.")
            action = action or store.banks.named(name).action
            reader = ocr_identity(store.features.named(), ocr)
            found = [*read_hashes(Path(hashes))] if hashes else []
            found += entries_of(store, _named(store, named, dataset), Runner(device, ocr=reader), notes)
            if not found:
                raise InputError(f"{hashes}: holds no hashes")
            entries = [one for one in found if isinstance(one, BankEntry)]
            if hashes and not reason:
                reason = f"from the list {Path(hashes).name}"
            rater = printable(rater or "") or None
            reason = printable(reason or "") or None
            added = store.banks.add(name, action, entries, rater=rater, reason=reason) if entries else 0
            store.compact()
            bare = sum(bool(one.pdq) and one.printed is None and one.text is None for one in entries)
            if bare:
                notes.append(f"{bare:,} entries have no text to compare, so a meme with words is an uncertain match")
            if hashes and action == "allow":
                notes.append("a hash clears only images with that very hash. Add the images to clear their reposts too")
            unhashed = sum(entry.pdq is None for entry in entries)
            if unhashed:
                notes.append(f"{unhashed:,} images are animated or have no hash, so edited copies may not match")
            problems = [one for one in found if isinstance(one, Problem)]
            return BankReport(_all(store), added=added, problems=problems, notes=notes)

    @checked
    def remove(self, name: str, entries: str | Iterable[str]) -> BankReport:
        """Each is a meme's id or a PDQ hash. The memes stay in the store."""
        wanted = set(arguments.values(entries))
        with Store(self._folder) as store, store.catalog.writing():
            found = store.banks.entries(store.banks.named(name).name, wanted)
            absent = wanted - {part for one in found for part in (one.entry.id, one.entry.pdq)}
            if absent:
                raise InputError(f"The bank {name!r} has no id or hash {min(absent)!r}. Nothing was removed.")
            removed = store.banks.remove(one.key for one in found)
            return BankReport(_all(store), removed=removed)

    @checked
    def drop(self, name: str) -> BankReport:
        with Store(self._folder) as store:
            removed = store.banks.named(name).entries
            store.banks.drop(name)
            return BankReport(_all(store), removed=removed)

    @checked
    def export(self, name: str, out: PathLike) -> BankReport:
        """As a hash list, which holds the memes' texts."""
        with Store(self._folder) as store:
            entries = [listed.entry for listed in store.banks.entries(store.banks.named(name).name)]
            hashed = [entry for entry in entries if entry.pdq]
            files.write(Path(out), "".join(hash_lines(hashed)).encode())
            notes = [
                f"left out {entry.id}, which is animated or too plain to hash" for entry in entries if not entry.pdq
            ]
            return BankReport(_all(store), exported=len(hashed), notes=notes)


def _all(store: Store) -> list[Bank]:
    return list(store.banks.all().values())


def _named(store: Store, named: list[str], dataset: str | None) -> Iterator[Meme | Source]:
    for one in named:
        if os.path.isdir(one) or not (stored := stored_meme(store, one, dataset)):  # noqa: PTH112  # never raises
            sources = open_sources([Path(one)], SourceOptions(dataset=dataset, labelled=False))[0]
            yield from sources if dataset else keep_dataset_names(sources, store)
        else:
            yield stored
