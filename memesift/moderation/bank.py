"""`bank`: keep lists of known memes, to block or to allow."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from memesift._core import arguments, files
from memesift._core.arguments import PathLike, checked
from memesift._core.errors import InputError
from memesift._core.records import Action, Bank, BankEntry, Meme, Problem
from memesift._core.spelling import argument
from memesift._core.tables import Tabular
from memesift._core.wording import counted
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
    """This lists a store's banks, and says what a call changed."""

    banks: list[Bank]  # all of the store's, as they are now
    added: int = 0
    removed: int = 0
    exported: int = 0
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def _rows(self) -> Iterable[Bank]:
        return self.banks


class Banks:
    """This manages the banks of a store. `score` and `serve` match memes against all of them."""

    @checked
    def __init__(self, store: PathLike) -> None:
        self._folder = Path(store)

    def list(self) -> BankReport:
        """Report the store's banks, with the action and size of each."""
        with Store(self._folder) as store:
            return BankReport(banks=_banks_of(store))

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
        """Add memes or hashes to the bank with this name, which is made if it is new.

        `memes` are stored ids, or sources as for `embed`, whose memes are stored. `hashes` is a hash list.
        A new bank needs its `action`. The page shows `rater` and `reason` as who added them, and why.
        """
        ids_or_paths = arguments.paths_or_ids(memes)
        notes: list[str] = []
        if not name.strip() or not (ids_or_paths or hashes) or action not in (None, "block", "allow"):
            raise InputError(f"Name a bank to block or to allow, and some memes or a list of {argument('hashes')}.")
        with Store(self._folder) as store:
            if action is None and name not in store.banks.all():
                raise InputError(f"The bank {name!r} is new. Say whether to {_action_choice()} its memes.")
            action = action or store.banks.named(name).action
            runner = Runner(device, ocr=ocr_identity(store.features.named(), ocr))
            items = list(read_hashes(Path(hashes))) if hashes else []
            items += entries_of(store, _memes_and_sources(store, ids_or_paths, dataset), runner, notes)
            if not items:
                raise InputError(f"{hashes}: holds no hashes")
            entries = [item for item in items if isinstance(item, BankEntry)]
            problems = [item for item in items if isinstance(item, Problem)]
            if hashes and not reason:
                reason = f"from the list {Path(hashes).name}"
            rater = printable(rater or "") or None
            reason = printable(reason or "") or None
            added = store.banks.add(name, action, entries, rater=rater, reason=reason) if entries else 0
            store.compact()
            notes += _notes_on(entries, allows_hashes=bool(hashes) and action == "allow")
            return BankReport(banks=_banks_of(store), added=added, problems=problems, notes=notes)

    @checked
    def remove(self, name: str, entries: str | Iterable[str]) -> BankReport:
        """Take entries out of a bank, each named by a meme's id or a PDQ hash. The memes stay in the store."""
        wanted = set(arguments.values(entries))
        with Store(self._folder) as store, store.catalog.writing():
            matching = store.banks.entries(store.banks.named(name).name, wanted)
            absent = wanted - {listed.entry.id for listed in matching} - {listed.entry.pdq for listed in matching}
            if absent:
                raise InputError(f"The bank {name!r} has no id or hash {min(absent)!r}. Nothing was removed.")
            removed = store.banks.remove(listed.key for listed in matching)
            return BankReport(banks=_banks_of(store), removed=removed)

    @checked
    def drop(self, name: str) -> BankReport:
        """Delete a bank with all its entries. The memes stay in the store."""
        with Store(self._folder) as store:
            removed = store.banks.named(name).entries
            store.banks.drop(name)
            return BankReport(banks=_banks_of(store), removed=removed)

    @checked
    def export(self, name: str, out: PathLike) -> BankReport:
        """Write a bank to `out` as a hash list, which holds the memes' texts."""
        with Store(self._folder) as store:
            entries = [listed.entry for listed in store.banks.entries(store.banks.named(name).name)]
            hashed = [entry for entry in entries if entry.pdq]
            files.write(Path(out), "".join(hash_lines(hashed)).encode())
            notes = [
                f"left out {entry.id}, which is animated or too plain to hash" for entry in entries if not entry.pdq
            ]
            return BankReport(banks=_banks_of(store), exported=len(hashed), notes=notes)


def _banks_of(store: Store) -> list[Bank]:
    return list(store.banks.all().values())


def _action_choice() -> str:
    """Spell the choice between a bank's two actions."""
    return f"{argument('action', 'block')} or {argument('action', 'allow')}"


def _memes_and_sources(store: Store, ids_or_paths: list[str], dataset: str | None) -> Iterator[Meme | Source]:
    """Yield the stored meme for each id, and the opened sources for each path. A folder is never taken for an id."""
    for name in ids_or_paths:
        is_folder = os.path.isdir(name)  # noqa: PTH112  # never raises
        stored = None if is_folder else stored_meme(store, name, dataset)
        if stored:
            yield stored
            continue
        sources, _ = open_sources([Path(name)], SourceOptions(dataset=dataset, labelled=False))
        yield from sources if dataset else keep_dataset_names(sources, store)


def _notes_on(entries: list[BankEntry], *, allows_hashes: bool) -> list[str]:
    """Return notes on the new entries that will match less than a user would expect."""
    notes = []
    textless = sum(bool(entry.pdq) and entry.printed is None and entry.text is None for entry in entries)
    if textless:
        subject = counted(textless, "entry has", "entries have")
        notes.append(f"{subject} no text to compare, so a meme with words is an uncertain match")
    if allows_hashes:
        notes.append("a hash clears only images with that very hash. Add the images to clear their reposts too")
    unhashed = sum(entry.pdq is None for entry in entries)
    if unhashed:
        subject = counted(unhashed, "image is animated or has", "images are animated or have")
        notes.append(f"{subject} no hash, so edited copies may not match")
    return notes
