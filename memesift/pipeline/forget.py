"""`forget` takes memes out of a store's files, and out of its models, for good."""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from memesift._core import arguments
from memesift._core.arguments import Names, PathLike, checked
from memesift._core.errors import InputError
from memesift._core.records import Meme, Problem
from memesift._core.spelling import argument
from memesift._core.tables import Tabular
from memesift._core.wording import counted
from memesift.sources import columns
from memesift.store import Store
from memesift.store.memes import Name

if TYPE_CHECKING:
    from memesift.pipeline.training.erasure import SavedModel

MAX_LISTED = 1000
_EXAMPLES = 5


@dataclass(frozen=True)
class StaleModel:
    """This model was trained on forgotten memes. Its thresholds were set with them, so train it again."""

    folder: str
    memes: int  # forgotten ones that it was trained on
    holds_vectors: bool  # whether it still does: after a dry run, or if it could not be fitted without them


@dataclass(frozen=True)
class ForgottenMeme:
    """This names a meme that a dry run would forget."""

    dataset: str
    id: str
    label: int | None


@dataclass(frozen=True)
class ForgetReport(Tabular):
    """This says how many memes `forget` took out, and which models they had trained."""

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
    """Delete memes from a store for good. Choose them by exactly one of `ids`, `where` and `older_than`.

    `where` takes all memes with these values in these columns, such as `where={"user": "u17"}`. `older_than` takes all
    that came into the store longer ago than `"30d"`, `"12h"` or `"4w"`. Those in a bank then stay, and so do the
    labelled ones, unless `labelled`. Values and verdicts that another meme shares stay.

    The memes are also erased from `models`, with their candidates and predecessors. A `dry_run` changes nothing.
    """
    wanted = list(dict.fromkeys(arguments.values(ids)))
    selectors = [bool(wanted), older_than is not None, bool(where)]
    if selectors.count(True) != 1:
        raise InputError(f"Name ids to forget, or give {argument('older_than')} or {argument('where')}, and not both.")
    before = None if older_than is None else arguments.moment("older_than", older_than)
    folders = arguments.paths(models)
    unloadable: list[Problem] = []
    saved = _saved_models(folders, unloadable)
    with Store(Path(store)) as target:
        if dataset and before:
            target.memes.check_datasets([dataset])
        job = _Forgetting(target, dataset, saved, dry_run=dry_run)
        if before:
            for memes in job.select_by_age(before, with_labelled=labelled):
                job.delete(memes)
        else:
            # One transaction selects and deletes them, so that no job adds another meanwhile.
            transaction = target.catalog.reading() if dry_run else target.catalog.writing()
            with transaction:
                memes = job.select_by_cells(where) if where else job.select_by_ids(wanted)
                job.note_side_effects(memes)
                job.delete(memes)
        if not dry_run:
            target.forgotten.prune()
            target.compact(erase=True)  # also when nothing was found: an earlier `forget` may have been killed
        retrain = job.erase_from_models(folders) if folders else []
        if job.count and not folders:
            job.notes.append(
                f"a model that was trained on them still holds them. To erase them there, add {argument('models')}"
            )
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
    """Load each model in these folders once, with candidates and predecessors. Add those that fail to `problems`."""
    if not folders:
        return []
    from memesift.pipeline.training.erasure import saved_models  # scikit-learn is slow to import

    by_folder = {}
    for folder in folders:
        for saved in saved_models(folder, problems):
            by_folder[saved.folder.resolve()] = saved
    return list(by_folder.values())


class _Forgetting:
    """This selects and deletes the memes of one call of `forget`, and keeps count of them."""

    def __init__(self, store: Store, dataset: str | None, saved: list["SavedModel"], *, dry_run: bool) -> None:
        self._store = store
        self._dataset = dataset
        self._saved = saved
        self._dry_run = dry_run
        training_rows = [row for saved_model in saved for row in saved_model.model.trained_on]
        self._trained_names = {(name, id) for name, id, _ in training_rows}
        self._trained_images = {image_hash for _, _, image_hash in training_rows}
        # These are the parts of the two sets above that have been forgotten so far.
        self._forgotten_names: set[Name] = set()
        self._forgotten_images: set[str] = set()
        self.count = 0
        self.labelled = 0
        self.listed: list[ForgottenMeme] = []
        self.problems: list[Problem] = []
        self.notes: list[str] = []

    def _in_dataset(self, memes: Iterable[Meme]) -> list[Meme]:
        """Keep the memes of the chosen dataset, or all of them if none was chosen."""
        return [meme for meme in memes if self._dataset in (None, meme.dataset)]

    def select_by_age(self, before: datetime, *, with_labelled: bool) -> Iterator[list[Meme]]:
        """Yield pages of the memes that came before this time. Those in a bank stay, as do labelled ones by default.

        Unless this is a dry run, it records in the store that their traffic has been thinned.
        """
        store = self._store
        labelled_names = set() if with_labelled else self._labelled_names()
        traffic = {name for name, counts in store.traffic.counts([]).items() if counts.is_traffic}
        in_banks = 0
        spared = 0
        for page in store.memes.added_before(before):
            old = self._in_dataset(page)
            outside_banks = [meme for meme in old if not store.banks.holding(meme)]
            selected = [meme for meme in outside_banks if (meme.dataset, meme.id) not in labelled_names]
            in_banks += len(old) - len(outside_banks)
            spared += len(outside_banks) - len(selected)
            if not self._dry_run:
                store.traffic.mark_thinned([meme for meme in selected if meme.dataset in traffic])
            yield selected
        if in_banks == 1:
            self.notes.append("1 old meme stays, because it is in a bank. Forget it by id")
        elif in_banks:
            self.notes.append(f"{in_banks:,} old memes stay, because they are in a bank. Forget those by id")
        flag = argument("labelled", True)
        if spared == 1:
            self.notes.append(f"1 old meme stays, because a person or a judge labelled it. {flag} takes it too")
        elif spared:
            self.notes.append(
                f"{spared:,} old memes stay, because a person or a judge labelled them. {flag} takes those too"
            )

    def _labelled_names(self) -> set[Name]:
        """Return the dataset and id of each meme that a person or a judge has labelled."""
        names = self._store.memes.judged_names()
        names.update((label.meme.dataset, label.meme.id) for label in self._store.judge_labels.to_learn_from())
        for saved in self._saved:
            if saved.model.targets[0].column is not None:  # to the store, its labels are a column like any other
                names.update((dataset, id) for dataset, id, _ in saved.model.trained_on)
        return names

    def select_by_cells(self, where: Mapping[str, str]) -> list[Meme]:
        """Return the memes with these values in these columns, and mark them so that no running job stores them again.

        A repeated request is no mistake, though its column or its dataset may be gone: it finishes the first one.
        """
        store = self._store
        asked = {name: value.strip() for name, value in where.items()}
        is_repeated = store.forgotten.has_cells(self._dataset, asked)
        known_columns = store.memes.column_names()
        if not is_repeated:
            store.memes.check_datasets([self._dataset] if self._dataset else [])
            _check_columns(asked, known_columns)
        spellings = _spellings(asked, known_columns)
        by_name = {}
        for cells in spellings:
            for meme in store.memes.with_cells(cells):
                by_name[meme.dataset, meme.id] = meme
        memes = self._in_dataset(by_name.values())
        if not (memes or is_repeated):
            condition = " and ".join(f"{name}={value}" for name, value in asked.items())
            self._add_problem(f"no meme has {condition}")
        if not self._dry_run:
            # They are marked without their images' hashes, since a job may find their files gone.
            store.forgotten.mark_memes(meme.changed(image_hash=None) for meme in memes)
            for cells in (asked, *spellings):
                store.forgotten.mark_cells(self._dataset, cells)
        return memes

    def select_by_ids(self, ids: list[str]) -> list[Meme]:
        """Return the memes with these ids, and mark the ids so that no running job stores them again."""
        store = self._store
        selected = []
        for id in ids:
            matches = self._in_dataset(store.memes.named(id))
            if len(matches) > 1:
                datasets = " and ".join(sorted(meme.dataset for meme in matches))
                raise InputError(
                    f"{id}: an id in {datasets}. Choose with {argument('dataset')}. Nothing was forgotten."
                )
            if not matches:
                self._add_problem(f"no meme has the id {id!r}", id)
            selected += matches
            variants = [meme.id for meme in self._in_dataset(store.memes.variants(id)) if meme.id not in ids]
            if variants:
                posts_stay = counted(
                    len(variants), f"other post that came as {id} stays", f"other posts that came as {id} stay"
                )
                self.notes.append(f"{posts_stay}: {', '.join(variants[:_EXAMPLES])}")
        if not self._dry_run:
            store.forgotten.mark((self._dataset, id) for id in ids)
        return selected

    def _add_problem(self, cause: str, id: str | None = None) -> None:
        self.problems.append(Problem(file=str(self._store.folder), line=None, id=id, cause=cause))

    def note_side_effects(self, memes: list[Meme]) -> None:
        """Note the banks that lose an entry with these memes, and the other memes that keep their image or text."""
        store = self._store
        banks = sorted({bank for meme in memes for bank in store.banks.holding(meme)})
        if banks:
            self.notes.append(f"their entries in these banks go too, so those no longer match: {', '.join(banks)}")
        self._note_sharing("image", [meme for meme in memes if meme.has_image])
        self._note_sharing("text", [meme for meme in memes if meme.text])

    def _note_sharing(self, reads: Literal["image", "text"], memes: list[Meme]) -> None:
        """Note the other memes that have the same image, or the same text, as one of these. Their values stay."""
        names = {(meme.dataset, meme.id) for meme in memes}
        sharing = self._store.memes.reading(reads, {meme.address(reads) or "" for meme in memes})
        others = [meme for meme in sharing if (meme.dataset, meme.id) not in names]
        if others:
            memes_have = counted(len(others), "other meme has", "other memes have")
            examples = ", ".join(f"{meme.id} in {meme.dataset}" for meme in others[:_EXAMPLES])
            self.notes.append(f"{memes_have} the same {reads}, whose values stay: {examples}")

    def delete(self, memes: list[Meme]) -> None:
        """Count these memes and delete them from the store. A dry run lists them instead."""
        self.notes += _notes_on_hash_lists(self._store, memes)
        self.count += len(memes)
        self.labelled += sum(meme.label is not None for meme in memes)
        self._forgotten_names |= self._trained_names & {(meme.dataset, meme.id) for meme in memes}
        self._forgotten_images |= self._trained_images & {meme.image_hash for meme in memes}
        if self._dry_run:
            for meme in memes[: MAX_LISTED - len(self.listed)]:
                self.listed.append(ForgottenMeme(dataset=meme.dataset, id=meme.id, label=meme.label))
        else:
            self._store.delete(memes)

    def erase_from_models(self, folders: list[Path]) -> list[StaleModel]:
        """Erase the forgotten memes from the models in these folders, and list the models that had them."""
        from memesift.pipeline.training import erasure

        images = set(self._store.memes.unused(self._forgotten_images))  # a model may know an image under another id
        stale = []
        for saved in self._saved:
            rows = erasure.forgotten_rows(self._store, saved.model, self._forgotten_names, images)
            if not rows:
                continue
            holds_vectors = saved.model.head.stores_vectors
            if not self._dry_run:
                try:
                    note = erasure.erase(self._store, saved, rows)
                except InputError as error:
                    self._add_problem(str(error))
                else:
                    holds_vectors = False
                    if note:
                        self.notes.append(note)
            stale.append(StaleModel(folder=str(saved.folder), memes=len(rows), holds_vectors=holds_vectors))
        if not self._dry_run:
            for folder in folders:
                if folder.is_dir():
                    erasure.remove_leftovers(folder)
        return stale


def _check_columns(names: Iterable[str], known_columns: list[str]) -> None:
    """Raise `InputError` if a name matches none of the store's columns, however those are spelled."""
    for name in names:
        if not columns.find(name, known_columns):
            listing = ", ".join(known_columns) or "none"
            raise InputError(f"{argument('where')}: no meme has the column {name!r}. They have {listing}.")


def _spellings(cells: Mapping[str, str], known_columns: list[str]) -> list[dict[str, str]]:
    """Return these cells under every spelling of their columns that the store has. Files may spell one differently."""
    choices = []
    for name, value in cells.items():
        choices.append([(column, value) for column in known_columns if columns.find(name, [column])])
    return [dict(choice) for choice in product(*choices)]


def _notes_on_hash_lists(store: Store, memes: list[Meme]) -> list[str]:
    """Return a note for each bank entry that came from a hash list and has the image of one of these memes.

    Such an entry is tied to no meme, and may be someone else's, so it stays.
    """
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
