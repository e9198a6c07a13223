"""`forget`: take memes out of a store's files, and out of its models, for good."""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

from memesift._core import arguments
from memesift._core.arguments import Names, PathLike, checked
from memesift._core.errors import InputError
from memesift._core.records import Meme, Problem
from memesift._core.tables import Tabular
from memesift.sources import columns
from memesift.store import Store
from memesift.store.memes import Name

if TYPE_CHECKING:
    from memesift.pipeline.training.erasure import SavedModel

MAX_LISTED = 1000
_EXAMPLES = 5


@dataclass(frozen=True)
class StaleModel:
    """Its thresholds were set with the forgotten memes, so it should be trained again."""

    folder: str
    memes: int  # forgotten ones that it was trained on
    holds_vectors: bool  # whether it still does: after a dry run, or if it could not be fitted without them


@dataclass(frozen=True)
class ForgottenMeme:
    dataset: str
    id: str
    label: int | None


@dataclass(frozen=True)
class ForgetReport(Tabular):
    forgotten: int  # or, after a dry run, how many would be
    memes: int  # in the store now
    retrain: list[StaleModel]
    problems: list[Problem]
    notes: list[str]
    labelled: int = 0  # of the forgotten
    dry_run: bool = False
    listed: list[ForgottenMeme] = field(default_factory=list)  # after a dry run: the first 1,000


@checked
def forget(
    ids: Names = (),
    *,
    store: PathLike,
    older_than: str | timedelta | None = None,
    where: Mapping[str, str] | None = None,
    dataset: str | None = None,
    models: PathLike | Iterable[PathLike] = (),
    labelled: bool = False,
    dry_run: bool = False,
) -> ForgetReport:
    """By id, or all with these values in these columns, such as `where={"user": "u17"}`.

    Or all that came into the store longer ago than `"30d"`, `"12h"` or `"4w"`. Those in a bank then stay, and so do the
    labelled ones, unless `labelled`. Values and verdicts that another meme shares stay.

    The memes are also erased from `models`, with their candidates and predecessors. A `dry_run` changes nothing.
    """
    wanted = list(dict.fromkeys(arguments.values(ids)))
    if bool(wanted) + (older_than is not None) + bool(where) != 1:
        raise InputError("Name ids to forget, or give --older-than or --where, and not both.")
    before = None if older_than is None else arguments.moment("older_than", older_than)
    folders = arguments.paths(models)
    unloadable: list[Problem] = []
    saved = _saved_models(folders, unloadable)
    with Store(Path(store)) as target:
        target.memes.check_datasets([dataset] if dataset and before else [])
        job = _Forgetting(target, dataset, saved, dry_run=dry_run)
        if before:
            for memes in job.aged(before, with_labelled=labelled):
                job.take(memes)
        else:
            with target.catalog.reading() if dry_run else target.catalog.writing():  # so that no job adds one meanwhile
                memes = job.with_cells(where) if where else job.named(wanted)
                job.note_what_stays(memes)
                job.take(memes)
        if not dry_run:
            target.forgotten.prune()
            target.compact(erase=True)  # also when nothing was found: an earlier `forget` may have been killed
        retrain = job.erase_from_models(folders) if folders else []
        if job.count and not folders:
            job.notes.append("a model that was trained on them still holds them. To erase them there, add --model")
        return ForgetReport(
            forgotten=job.count,
            memes=len(target.memes),
            retrain=retrain,
            problems=job.problems + unloadable,
            notes=job.notes,
            labelled=job.labelled,
            dry_run=dry_run,
            listed=job.listed,
        )


def _saved_models(folders: list[Path], problems: list[Problem]) -> list["SavedModel"]:
    if not folders:
        return []
    from memesift.pipeline.training.erasure import saved_models  # scikit-learn is slow to import

    found = (saved for folder in folders for saved in saved_models(folder, problems))
    return list({saved.folder.resolve(): saved for saved in found}.values())


class _Forgetting:
    """One call of `forget`: what it selects, and what it has taken so far."""

    def __init__(self, store: Store, dataset: str | None, saved: list["SavedModel"], *, dry_run: bool) -> None:
        self._store = store
        self._dataset = dataset
        self._saved = saved
        self._dry_run = dry_run
        self._trained_names = {(name, id) for one in saved for name, id, _ in one.model.trained_on}
        self._trained_images = {image for one in saved for *_, image in one.model.trained_on}
        self._names: set[Name] = set()  # of those two, what has been taken
        self._images: set[str] = set()
        self.count = 0
        self.labelled = 0
        self.listed: list[ForgottenMeme] = []
        self.problems: list[Problem] = []
        self.notes: list[str] = []

    def _in_dataset(self, memes: Iterable[Meme]) -> list[Meme]:
        return [meme for meme in memes if self._dataset in (None, meme.dataset)]

    def aged(self, before: datetime, *, with_labelled: bool) -> Iterator[list[Meme]]:
        store = self._store
        judged: set[Name] = set()
        if not with_labelled:
            judged = store.memes.judged_names()
            judged.update((label.meme.dataset, label.meme.id) for label in store.judge_labels.to_learn_from())
            for saved in self._saved:
                if saved.model.targets[0].column is not None:  # to the store, its labels are a column like any other
                    judged.update((dataset, id) for dataset, id, _ in saved.model.trained_on)
        traffic = {name for name, counts in store.traffic.counts([]).items() if counts.is_traffic}
        in_banks = 0
        spared = 0
        for page in map(self._in_dataset, store.memes.added_before(before)):
            free = [meme for meme in page if not store.banks.holding(meme)]
            taken = [meme for meme in free if (meme.dataset, meme.id) not in judged]
            in_banks += len(page) - len(free)
            spared += len(free) - len(taken)
            if not self._dry_run:
                store.traffic.mark_thinned([meme for meme in taken if meme.dataset in traffic])
            yield taken
        if in_banks:
            self.notes.append(f"{in_banks:,} old memes stay, because they are in a bank. Forget those by id")
        if spared:
            self.notes.append(
                f"{spared:,} old memes stay, because a person or a judge labelled them. --labelled takes those too"
            )

    def with_cells(self, where: Mapping[str, str]) -> list[Meme]:
        """The same request again is no mistake, though its column or its dataset may be gone: it finishes the first."""
        store = self._store
        asked = {name: value.strip() for name, value in where.items()}
        is_repeated = store.forgotten.has_cells(self._dataset, asked)
        known = store.memes.column_names()
        unknown = [name for name in asked if not columns.find(name, known)]
        if not is_repeated:
            store.memes.check_datasets([self._dataset] if self._dataset else [])
            if unknown:
                has = ", ".join(known) or "none"
                raise InputError(f"--where: no meme has the column {unknown[0]!r}. They have {has}.")
        # Files may spell one column in several ways.
        spellings = [[(one, value) for one in known if columns.find(name, [one])] for name, value in asked.items()]
        spelled = list(map(dict, product(*spellings)))
        found = {(meme.dataset, meme.id): meme for cells in spelled for meme in store.memes.with_cells(cells)}
        memes = self._in_dataset(found.values())
        if not (memes or is_repeated):
            cells = " and ".join(f"{name}={value}" for name, value in asked.items())
            self.problems.append(Problem(str(store.folder), None, None, f"no meme has {cells}"))
        if not self._dry_run:
            store.forgotten.mark_memes(
                meme.changed(image_hash=None) for meme in memes
            )  # a job may find their files gone
            for marked in (asked, *spelled):
                store.forgotten.mark_cells(self._dataset, marked)
        return memes

    def named(self, ids: list[str]) -> list[Meme]:
        store = self._store
        chosen = []
        for id in ids:
            found = self._in_dataset(store.memes.named(id))
            if len(found) > 1:
                datasets = " and ".join(sorted(meme.dataset for meme in found))
                raise InputError(f"{id}: an id in {datasets}. Choose with --dataset. Nothing was forgotten.")
            if not found:
                self.problems.append(Problem(str(store.folder), None, id, f"no meme has the id {id!r}"))
            chosen += found
            others = [meme.id for meme in self._in_dataset(store.memes.variants(id)) if meme.id not in ids]
            if others:
                self.notes.append(
                    f"{len(others):,} other posts that came as {id} stay: {', '.join(others[:_EXAMPLES])}"
                )
        if not self._dry_run:
            store.forgotten.mark((self._dataset, id) for id in ids)
        return chosen

    def note_what_stays(self, memes: list[Meme]) -> None:
        store = self._store
        banks = sorted({bank for meme in memes for bank in store.banks.holding(meme)})
        if banks:
            self.notes.append(f"their entries in these banks go too, so those no longer match: {', '.join(banks)}")
        names = {(meme.dataset, meme.id) for meme in memes}
        for reads in ("image", "text"):
            having = [meme for meme in memes if (meme.text if reads == "text" else meme.has_image)]
            sharing = store.memes.reading(reads, {meme.address(reads) or "" for meme in having})
            others = [meme for meme in sharing if (meme.dataset, meme.id) not in names]
            if others:
                examples = ", ".join(f"{meme.id} in {meme.dataset}" for meme in others[:_EXAMPLES])
                self.notes.append(f"{len(others):,} other memes have the same {reads}, whose values stay: {examples}")

    def take(self, memes: list[Meme]) -> None:
        self.notes += _imported_copies(self._store, memes)
        self.count += len(memes)
        self.labelled += sum(meme.label is not None for meme in memes)
        self._names |= self._trained_names & {(meme.dataset, meme.id) for meme in memes}
        self._images |= self._trained_images & {meme.image_hash for meme in memes}
        if self._dry_run:
            room = MAX_LISTED - len(self.listed)
            self.listed += [ForgottenMeme(meme.dataset, meme.id, meme.label) for meme in memes[:room]]
        else:
            self._store.delete(memes)

    def erase_from_models(self, folders: list[Path]) -> list[StaleModel]:
        from memesift.pipeline.training import erasure

        images = set(self._store.memes.unused(self._images))  # a model may know an image under another id
        stale = []
        for saved in self._saved:
            rows = erasure.forgotten_rows(self._store, saved.model, self._names, images)
            if not rows:
                continue
            holds_vectors = saved.model.head.stores_vectors
            if not self._dry_run:
                try:
                    self.notes += filter(None, [erasure.erase(self._store, saved, rows)])
                    holds_vectors = False
                except InputError as error:
                    self.problems.append(Problem(str(self._store.folder), None, None, str(error)))
            stale.append(StaleModel(str(saved.folder), memes=len(rows), holds_vectors=holds_vectors))
        if not self._dry_run:
            for folder in filter(Path.is_dir, folders):
                erasure.remove_leftovers(folder)
        return stale


def _imported_copies(store: Store, memes: list[Meme]) -> list[str]:
    """An entry from a hash list is tied to no meme, and may be someone else's. So it is named, and stays."""
    if not store.banks.newest():
        return []
    from memesift.pipeline.engine.feature_specs import pdq_identity

    hashes = {value.text for value in store.values(pdq_identity(), memes) if value and value.text}
    return [
        f"a hash list has put the same image, and any text of it, into the bank {listed.bank}, where it still matches. "
        f"To remove it: memesift bank remove {shlex.quote(listed.bank)} {listed.entry.pdq} "
        f"--store {shlex.quote(str(store.folder))}"
        for listed in store.banks.imported(hashes)
    ]
