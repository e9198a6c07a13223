"""`forget`: take memes out of a store's files for good."""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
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

if TYPE_CHECKING:
    from memesift.heads.model import Model

_EXAMPLES = 5


@dataclass(frozen=True)
class StaleModel:
    folder: str
    memes: int  # forgotten ones that it was trained on
    holds_vectors: bool


@dataclass(frozen=True)
class ForgetReport(Tabular):
    forgotten: int
    memes: int  # in the store now
    retrain: list[StaleModel]
    problems: list[Problem]
    notes: list[str]


@checked
def forget(
    ids: Names = (),
    *,
    store: PathLike,
    older_than: str | timedelta | None = None,
    where: Mapping[str, str] | None = None,
    dataset: str | None = None,
    models: PathLike | Iterable[PathLike] = (),
) -> ForgetReport:
    """By id, or all that came into the store longer ago than `"30d"`, `"12h"` or `"4w"`, but for those in a bank.

    Or all with these values in these columns, such as `where={"user": "u17"}`.
    Values that another meme shares stay. Of `models`, the report names those that were trained on these memes.
    """
    wanted = list(dict.fromkeys(arguments.values(ids)))
    if bool(wanted) + (older_than is not None) + bool(where) != 1:
        raise InputError("Name ids to forget, or give --older-than or --where, and not both.")
    before = None if older_than is None else arguments.moment("--older-than", older_than)
    folders = [
        one for named in arguments.paths(models) for one in (named, *(f.parent for f in named.glob("*/model.json")))
    ]
    trained = {str(folder): _load(folder) for folder in folders}
    traces = {part for model in trained.values() for name, id, hash in model.trained_on for part in ((name, id), hash)}
    count = 0
    problems = list[Problem]()
    notes = list[str]()
    gone = set[object]()
    with Store(Path(store)) as target:
        if before:
            batches = _aged(target, before, dataset, notes)
        else:
            chosen = _selected(target, where, dataset, problems) if where else _named(target, wanted, dataset, problems)
            batches = _with_notes(target, chosen, notes)
        for memes in batches:
            notes += _imported_copies(target, memes)
            target.delete(memes)
            count += len(memes)
            gone |= traces & {part for meme in memes for part in ((meme.dataset, meme.id), meme.image_hash)}
        target.forgotten.prune()
        target.compact(erase=True)  # also when nothing was found: an earlier `forget` may have been killed
        left = len(target.memes)
    absent = {problem.id for problem in problems}
    retrain = []
    for folder, model in trained.items():
        used = [
            id
            for name, id, hash in model.trained_on
            if (name, id) in gone or hash in gone or (id in absent and dataset in (None, name))
        ]
        retrain += [StaleModel(folder, len(used), model.head.stores_vectors)] * bool(used)
    return ForgetReport(count, left, retrain, problems, notes)


def _imported_copies(store: Store, memes: list[Meme]) -> list[str]:
    """An entry from a hash list is tied to no meme, and may be someone else's. So it is named, and stays."""
    if not store.banks.newest():
        return []
    from memesift.pipeline.engine.feature_specs import pdq_identity

    hashes = {value.text for value in store.values(pdq_identity(), memes) if value and value.text}
    return [
        f"a hash list has put the same image, and any text of it, into the bank {bank}, where it still matches. "
        f"To remove it: memesift bank remove {shlex.quote(bank)} {entry.pdq} --store {shlex.quote(str(store.folder))}"
        for bank, _, entry in store.banks.imported(hashes)
    ]


def _load(folder: Path) -> "Model":
    from memesift.heads.model import Model  # scikit-learn is slow to import

    return Model.load(folder)


def _aged(store: Store, before: datetime, dataset: str | None, notes: list[str]) -> Iterator[list[Meme]]:
    store.memes.check_datasets([] if dataset is None else [dataset])
    spared = 0
    for page in store.memes.added_before(before):
        own = [meme for meme in page if dataset in (None, meme.dataset)]
        free = [meme for meme in own if not store.banks.holding(meme)]
        spared += len(own) - len(free)
        yield free
    if spared:
        notes.append(f"{spared:,} old memes stay, because they are in a bank. Forget those by id")


def _selected(store: Store, where: Mapping[str, str], dataset: str | None, problems: list[Problem]) -> list[Meme]:
    store.memes.check_datasets([] if dataset is None else [dataset])
    known = store.memes.column_names()
    unknown = [name for name in where if not columns.find(name, known)]
    if unknown:
        raise InputError(f"--where: no meme has the column {unknown[0]!r}. They have {', '.join(known) or 'none'}.")
    # Files may spell one column in several ways.
    spellings = [[(one, value.strip()) for one in known if columns.find(name, [one])] for name, value in where.items()]
    found = {(m.dataset, m.id): m for cells in product(*spellings) for m in store.memes.with_cells(dict(cells))}
    memes = [meme for meme in found.values() if dataset in (None, meme.dataset)]
    if not memes:
        cells = " and ".join(f"{name}={value}" for name, value in where.items())
        problems.append(Problem(str(store.folder), None, None, f"no meme has {cells}"))
    return memes


def _named(store: Store, ids: list[str], dataset: str | None, problems: list[Problem]) -> list[Meme]:
    chosen: dict[tuple[str, str], Meme] = {}
    with store.catalog.writing():  # so that no running job adds one between the search and the mark
        for id in ids:
            found = [m for m in (*store.memes.named(id), *store.memes.variants(id)) if dataset in (None, m.dataset)]
            dataset_names = sorted({meme.dataset for meme in found})
            if len(dataset_names) > 1:
                raise InputError(
                    f"{id}: an id in {' and '.join(dataset_names)}. Choose with --dataset. Nothing was forgotten."
                )
            if not found:
                problems.append(Problem(str(store.folder), None, id, f"no meme has the id {id!r}"))
            chosen |= {(meme.dataset, meme.id): meme for meme in found}
        store.forgotten.mark((dataset, id) for id in ids)
    return list(chosen.values())


def _with_notes(store: Store, memes: list[Meme], notes: list[str]) -> Iterator[list[Meme]]:
    banks = sorted({bank for meme in memes for bank in store.banks.holding(meme)})
    if banks:
        notes.append(f"their entries in these banks are gone too, so those no longer match: {', '.join(banks)}")
    yield memes
    for reads in ("image", "text"):
        addresses = {address for meme in memes if (address := meme.address(reads)) and (meme.text or reads != "text")}
        others = store.memes.reading(reads, addresses)
        if others:
            examples = ", ".join(f"{meme.id} in {meme.dataset}" for meme in others[:_EXAMPLES])
            notes.append(f"{len(others):,} other memes have the same {reads}, whose values stay: {examples}")
