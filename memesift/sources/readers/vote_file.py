"""Votes from a label file, or from any other source with labels: who said what of which meme."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from memesift._core.errors import InputError, ItemError
from memesift._core.records import Meme, Problem, Vote, digest
from memesift.sources import columns, image_decoding
from memesift.sources.image_column import with_file_names
from memesift.sources.label_column import find_label_column, rater_of
from memesift.sources.label_file import LabelFile
from memesift.sources.labels import LabelMap, Votes, is_missing
from memesift.sources.names import is_inline
from memesift.sources.opening import Opener, SourceOptions, open_sources
from memesift.sources.readers.archive_members import is_archive
from memesift.sources.row_mapper import inline_image
from memesift.sources.rows import Row

_ROLES = ("id", "image", "label", "probability", "rater", "dataset", "rows")
_OWN_ROLES = {
    "rater": (*columns.RATERS, "worker", "user id", "user"),
    "dataset": ("dataset", "data set"),
    "probability": ("probability", "prob", "judge probability", "soft label"),
    "kept_as": ("kept as",),  # a result's id in the store, which goes before its `id`
}
_VOTE_COLUMNS = ("verdict", "vote")
_NOT_A_MEME = ("not a meme", "non meme", "nonmeme", "not meme")
_OWN_WORDS = {"positive": "yes", "negative": "no", "tie": "undecided"}  # as `export` writes verdicts
_FRACTION = re.compile(r"\s*0?[.,]0*[1-9]\d*\s*")
_VOTES: dict[int | None, Vote] = {1: "positive", 0: "negative"}


@dataclass(frozen=True)
class VoteRow:
    file: str
    line: int | None
    id: str | None
    image: str | None  # as the row names it
    image_hash: str | None = None  # where the source holds the image
    dataset: str | None = None
    rater: str | None = None
    vote: Vote | None = None  # None where the cell is empty
    is_task: bool = False  # whether `id` is a labelling tool's own number
    split: str | None = None
    probability: float | None = None  # a judge's, in place of a vote


@dataclass(frozen=True)
class OpenedVotes:
    rows: Iterator[VoteRow | Problem]
    raters: str | None  # the column that names them
    notes: list[str]
    is_of_images: bool = False  # whether the source is a folder or an archive


def open_votes(path: Path, chosen: Mapping[str, str], positive: Sequence[str], where: Mapping[str, str]) -> OpenedVotes:
    """`where` keeps only the rows that have these values in these columns."""
    columns.check_roles(chosen, _ROLES)
    if str(path) == "-":
        raise InputError("-: votes are read twice, so they can't come from standard input. Name a file.")
    options = SourceOptions(columns=chosen, positive=positive, allow_empty=True)
    (opener := Opener(options)).open([path])
    if not (path.is_dir() or is_archive(path)) and opener.files:
        return VoteFile(opener.files[0], positive, where).opened()
    if len(opener.found) == 1 and not opener.sources[0].size:  # an export without its images
        return VoteFile(next(iter(opener.found)), positive, where).opened()
    if where or {"rater", "dataset"} & set(chosen):
        raise InputError(f"{path}: --where and the roles rater and dataset need a label file. Name that itself.")
    sources, notes = open_sources([path], options)
    memes = (meme for source in sources for meme in source)
    return OpenedVotes((meme if isinstance(meme, Problem) else _of_meme(meme) for meme in memes), None, notes, True)


def _of_meme(meme: Meme) -> VoteRow | Problem:
    row = VoteRow(meme.file or str(meme.image), meme.line, meme.id, str(meme.image), is_task=True)
    if meme.label is None:
        return row
    try:
        content = image_decoding.read(meme.image) if meme.content is None else meme.content
    except ItemError as error:
        return meme.problem(error)
    return replace(row, image_hash=digest(content), vote=_VOTES[meme.label])


class VoteFile:
    def __init__(self, file: LabelFile, positive: Sequence[str], where: Mapping[str, str]) -> None:
        self._file = file
        self._positive = positive
        path = file.path
        names = file.table.columns
        if not file.size:
            raise InputError(f"{path}: holds no rows")
        for name in (*(name for role, name in file.chosen.items() if role != "rows"), *where):
            if columns.find(name, names) is None:
                raise InputError(f"{path}: no column is called {name!r}. The columns are {columns.listed(names)}.")
        self._where = {columns.find(name, names) or "": value for name, value in where.items()}
        file.assign(names, roles := _roles(file))
        self._is_task = file.is_tool_export and "id" not in file.chosen and roles.get("id") == "id"
        is_chosen = "label" in file.chosen or columns.plain(roles.get("label", "")) in _VOTE_COLUMNS
        column = None
        if "probability" not in roles or ("label" in file.chosen and "probability" not in file.chosen):
            column = find_label_column(path, names, file.sample, roles, positive, is_chosen=is_chosen)
        elif "label" in roles and "probability" not in file.chosen:
            raise InputError(
                f"{path}: has both labels and probabilities. For people's votes, add --column label={roles['label']}. "
                f"For a judge's labels, add --column probability={roles['probability']}."
            )
        has_answers = column is not None or "probability" in roles
        if not has_answers or not ({"id", "image"} & roles.keys() or file.table.embeds):
            role = "id" if has_answers else "label"
            raise InputError(
                f"{path}: no {role} column among {columns.listed(names)}. Choose with --column {role}=NAME."
            )
        if column and not positive and any(_FRACTION.fullmatch(row.cells.get(column.name, "")) for row in file.sample):
            raise InputError(
                f"{path}: `{column.name}` holds fractions, which are no votes. "
                f"If they are a judge's probabilities, add --column probability={column.name}."
            )
        self._column = column
        places = dict[Votes, str]()
        self._raters = roles.get("rater")
        if column is not None:
            for row in filter(self._is_wanted, file.rows()):
                for rater, votes in self._by_rater(row).items():
                    self._raters = self._raters or (rater and f"{column.name.partition('.')[0]}'s own")
                    if not _is_no_meme(votes):
                        places.setdefault(votes, f"{path}:{row.line}")
        self._labels = LabelMap(places, positive)
        self._labels.check_positive()

    def opened(self) -> OpenedVotes:
        notes = [f"raters are named by the column {self._file.roles['rater']}"] if "rater" in self._file.roles else []
        if self._column is None:
            notes.append(f"`{self._file.roles['probability']}` is taken for a judge's labels, which are no votes")
        elif self._column.is_guess:
            notes.append(f"the verdicts are taken from `{self._column.name}`")
        return OpenedVotes(iter(self), self._raters, notes + self._file.table.notes + self._labels.notes())

    def _is_wanted(self, row: Row) -> bool:
        return all(row.cells.get(column, "").strip() == value for column, value in self._where.items())

    def _by_rater(self, row: Row) -> dict[str | None, Votes]:
        if self._column is None:
            return {self._file.cell(row, "rater"): ()}
        found: dict[str | None, Votes] = {}
        for annotation, ballot in self._column.ballots(row).items():
            rater = self._file.cell(row, "rater") or (rater_of(annotation, row) if annotation else None)
            words = ballot if self._positive else tuple(_OWN_WORDS.get(word.casefold(), word) for word in ballot)
            found[rater] = (*found.get(rater, ()), words)
        return found

    def __iter__(self) -> Iterator[VoteRow | Problem]:
        for row in self._file.table:
            if isinstance(row, Problem):
                yield row
            elif self._is_wanted(row):
                try:
                    yield from self._votes(row)
                except ItemError as error:
                    yield self._file.table.problem(row.line, str(error), self._file.cell(row, "id"))

    def _votes(self, row: Row) -> Iterator[VoteRow]:
        file = self._file
        by_rater = self._by_rater(row)
        kept_as = file.cell(row, "kept_as")
        id = kept_as or file.cell(row, "id")
        names = [] if kept_as or "image" not in file.roles else file.image_names(row)
        if not (id or names or row.image):
            raise ItemError(f"names no meme: {file.roles.get('id') or file.roles.get('image')} is empty")
        if file.roles.get("rater") in file.table.columns and None in by_rater:
            raise ItemError(f"names no rater: {file.roles['rater']} is empty")
        probability = None if self._column else _probability(file.cell(row, "probability"))
        for name in names or [""]:
            inside = row.image or (inline_image(name) if is_inline(name) else None)
            image, content = (inside.name, inside.content) if inside else (name, None)
            named = str(file.path), row.line, id, image or None, digest(content) if content else None
            for rater, votes in (by_rater or {None: ()}).items():
                vote = "not a meme" if _is_no_meme(votes) else _VOTES.get(self._labels[votes])
                is_task = self._is_task or len(names) > 1
                yield VoteRow(*named, file.cell(row, "dataset"), rater, vote, is_task, file.split_of(row), probability)


def _probability(cell: str | None) -> float | None:
    """Take `0.83`, `0,83` or `83%`. None for an empty cell."""
    if cell is None or is_missing(cell):
        return None
    try:
        probability = float(cell.replace(",", ".").removesuffix("%")) / (100 if cell.endswith("%") else 1)
    except ValueError:
        probability = math.nan
    if not 0 <= probability <= 1:
        raise ItemError(f"expected a probability from 0 to 1, and found {cell[:40]!r}")
    return probability


def _is_no_meme(votes: Votes) -> bool:
    return any(columns.plain(value) in _NOT_A_MEME for ballot in votes for value in ballot)


def _roles(file: LabelFile) -> dict[str, str]:
    """A role that is chosen alone, `id` or `image`, names the memes alone."""
    roles = dict(file.roles)
    chosen = file.chosen
    names = file.table.columns
    free = {columns.plain(name): name for name in names if name not in roles.values()}
    for role, known in _OWN_ROLES.items():
        if role not in roles and (found := next((name for name in known if name in free), None)):
            roles[role] = free[found]
    if "label" not in chosen and (found := next((name for name in _VOTE_COLUMNS if name in free), None)):
        roles["label"] = free[found]
    files = with_file_names(file.sample, roles)
    if "image" not in chosen and roles.get("image") not in files:
        whole = [name for name in files if name != "file_upload"] or files  # Label Studio names an upload twice
        if len(whole) == 1 and whole != [roles.get("id")]:
            roles["image"] = whole[0]
        elif "id" not in roles and "image" not in roles and "key" in free:  # img2dataset's name for the file
            roles["image"] = free["key"]
    for role, other in (("id", "image"), ("image", "id")):
        if role in chosen and other not in chosen:
            roles.pop(other, None)
    return roles
