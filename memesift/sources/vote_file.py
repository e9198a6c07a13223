"""Read votes from a label file, a data frame or any other source with labels: who said what of which meme."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from memesift._core.errors import InputError, ItemError
from memesift._core.records import Meme, Problem, Vote, digest
from memesift._core.spelling import argument
from memesift.sources import columns, image_decoding, labels
from memesift.sources.image_names import is_inline
from memesift.sources.image_search import with_file_names
from memesift.sources.inputs import Input
from memesift.sources.label_column import LabelColumn, rater_of
from memesift.sources.label_file import LabelFile
from memesift.sources.label_map import LabelMap
from memesift.sources.labels import Votes
from memesift.sources.opening import open_job, open_sources
from memesift.sources.options import SourceOptions
from memesift.sources.readers.archive_members import is_archive
from memesift.sources.row_mapper import inline_image
from memesift.sources.rows import Row

_ROLES = ("id", "image", "label", "probability", "rater", "dataset", "rows")
_NAMES = {
    "rater": (*columns.RATERS, "worker", "user id", "user"),
    "dataset": ("dataset", "data set"),
    "probability": ("probability", "prob", "judge probability", "soft label"),
    "kept_as": ("kept as",),  # a result's id in the store, which goes before its `id`
}
_VOTE_COLUMNS = ("verdict", "vote")
_NOT_A_MEME = ("not a meme", "non meme", "nonmeme", "not meme")
_VERDICT_WORDS = {"positive": "yes", "negative": "no", "tie": "undecided"}  # as `export` writes them
_VOTES: dict[int | None, Vote] = {1: "positive", 0: "negative"}


@dataclass(frozen=True)
class VoteRow:
    """This is one rater's vote or one judge's probability, with all that its source says to name the meme."""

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
    """This holds one source's votes, which are read lazily, and what is known of them beforehand."""

    path: Path
    rows: Iterator[VoteRow | Problem]
    raters: str | None  # the column that names them
    notes: list[str]
    is_of_images: bool = False  # whether the source is a folder or an archive


def open_votes(given: Input, options: SourceOptions, where: Mapping[str, str]) -> OpenedVotes:
    """Open one source of votes. `where` keeps only the rows that have these values in these columns."""
    columns.check_roles(options.columns, _ROLES)
    if str(given) == "-":
        raise InputError("-: votes are read twice, so they can't come from standard input. Name a file.")
    options = replace(options, allow_empty=True)
    job = open_job([given], options)
    if not isinstance(given, Path) or (job.files and not given.is_dir() and not is_archive(given)):
        return VoteFile(job.files[0], options.positive, where).opened()
    if len(job.discovered) == 1 and not job.sources[0].size:  # an export without its images
        return VoteFile(next(iter(job.discovered)), options.positive, where).opened()
    if where or "rater" in options.columns or "dataset" in options.columns:
        raise InputError(
            f"{given}: {argument('where')} and the roles rater and dataset need a label file. Name that itself."
        )
    sources, notes = open_sources([given], options)
    rows = (_vote_of(meme) for source in sources for meme in source)
    return OpenedVotes(given, rows, raters=None, notes=notes, is_of_images=True)


def _vote_of(meme: Meme | Problem) -> VoteRow | Problem:
    """Return the label of a folder's or an archive's meme as a vote, which names the meme by its image's hash."""
    if isinstance(meme, Problem):
        return meme
    row = VoteRow(file=meme.file or str(meme.image), line=meme.line, id=meme.id, image=str(meme.image), is_task=True)
    if meme.label is None:
        return row
    try:
        content = image_decoding.read(meme.image) if meme.content is None else meme.content
    except ItemError as error:
        return meme.problem(error)
    return replace(row, image_hash=digest(content), vote=_VOTES[meme.label])


class VoteFile:
    """This reads a label file as votes, one for each rater and meme.

    A file whose columns or values are unclear raises `InputError` when it is opened.
    """

    def __init__(self, file: LabelFile, positive: Sequence[str], where: Mapping[str, str]) -> None:
        if not file.size:
            raise InputError(f"{file.path}: holds no rows")
        self._file = file
        self._positive = positive
        for role, name in file.chosen.items():
            if role != "rows" and role not in file.schema.roles:
                self._column_called(name)
        self._where = {self._column_called(name): value for name, value in where.items()}
        self._roles = _roles(file)
        file.schema = file.schema.with_roles(self._roles, file.reader.columns)
        self._mapper = file.mapper()
        self._is_task = file.reader.is_labelling_tool and "id" not in file.chosen and self._roles.get("id") == "id"
        self._column = self._label_column()
        self._check_roles()
        self._raters = self._roles.get("rater")
        self._labels = LabelMap(self._places_of_votes(), positive)
        self._labels.check_positive()

    def _column_called(self, name: str) -> str:
        """Return the column that the user means by `name`, or raise `InputError`."""
        column = columns.find(name, self._file.reader.columns)
        if column is None:
            known = columns.listed(self._file.reader.columns)
            raise InputError(f"{self._file.path}: no column is called {name!r}. The columns are {known}.")
        return column

    def _label_column(self) -> LabelColumn | None:
        """Return the column of votes, or None if the file has none or holds a judge's probabilities.

        Raise `InputError` if it is unclear which of the two the file holds.
        """
        file = self._file
        roles = self._roles
        if "probability" in file.chosen:
            return None
        if "probability" in roles and "label" not in file.chosen:
            if "label" not in roles:
                return None
            raise InputError(
                f"{file.path}: has both labels and probabilities. "
                f"For people's votes, add {columns.argument_for('label', roles['label'])}. "
                f"For a judge's labels, add {columns.argument_for('probability', roles['probability'])}."
            )
        is_chosen = "label" in file.chosen or columns.plain(roles.get("label", "")) in _VOTE_COLUMNS
        column = file.label_column(self._positive, is_chosen=is_chosen)
        if column is None or self._positive:
            return column
        if any(labels.is_fraction(row.cells.get(column.name, "")) for row in file.survey.sample):
            raise InputError(
                f"{file.path}: `{column.name}` holds fractions, which are no votes. "
                f"If they are a judge's probabilities, add {columns.argument_for('probability', column.name)}."
            )
        return column

    def _check_roles(self) -> None:
        """Raise `InputError` unless one column gives votes or probabilities, and one names the memes."""
        if self._column is None and "probability" not in self._roles:
            lacking = "label"
        elif not ("id" in self._roles or "image" in self._roles or self._file.table.embeds):
            lacking = "id"
        else:
            return
        known = columns.listed(self._file.reader.columns)
        advice = f"Choose with {columns.argument_for(lacking)}."
        raise InputError(f"{self._file.path}: no {lacking} column among {known}. {advice}")

    def _places_of_votes(self) -> dict[Votes, str]:
        """Return where each rater's votes first stand. It also notes whether annotations name their raters."""
        places: dict[Votes, str] = {}
        if self._column is None:
            return places
        for row in filter(self._is_wanted, self._file.rows()):
            for rater, votes in self._by_rater(row).items():
                if rater and not self._raters:
                    self._raters = f"{self._column.name.partition('.')[0]}'s own"
                if votes not in places and not _is_no_meme(votes):
                    places[votes] = f"{self._file.path}:{row.line}"
        return places

    def opened(self) -> OpenedVotes:
        """Return the file's votes, which are read lazily, with notes on how its columns were taken."""
        notes = []
        if "rater" in self._roles:
            notes.append(f"raters are named by the column {self._roles['rater']}")
        if self._column is None:
            notes.append(f"`{self._roles['probability']}` is taken for a judge's labels, which are no votes")
        elif self._column.is_guess:
            notes.append(f"the verdicts are taken from `{self._column.name}`")
        notes += self._file.table.notes + self._labels.notes()
        return OpenedVotes(self._file.path, iter(self), self._raters, notes)

    def _is_wanted(self, row: Row) -> bool:
        """Tell whether a row has all the values that `where` asks for."""
        return all(row.cells.get(column, "").strip() == value for column, value in self._where.items())

    def _by_rater(self, row: Row) -> dict[str | None, Votes]:
        """Return a row's ballots by their rater's name, which is None where the row does not say."""
        named = self._mapper.cell(row, "rater")
        if self._column is None:
            return {named: ()}
        by_rater: dict[str | None, Votes] = {}
        for annotation, ballot in self._column.ballots(row).items():
            rater = named or (rater_of(annotation, row) if annotation else None)
            if not self._positive:
                ballot = tuple(_VERDICT_WORDS.get(word.casefold(), word) for word in ballot)
            by_rater[rater] = (*by_rater.get(rater, ()), ballot)
        return by_rater

    def __iter__(self) -> Iterator[VoteRow | Problem]:
        for row in self._file.all_rows():
            if isinstance(row, Problem):
                yield row
            elif self._is_wanted(row):
                try:
                    yield from self._votes(row)
                except ItemError as error:
                    yield self._file.table.problem(row.line, error, self._mapper.cell(row, "id"))

    def _votes(self, row: Row) -> Iterator[VoteRow]:
        """Yield a vote for each of a row's memes and raters, or raise `ItemError`."""
        by_rater = self._by_rater(row)
        memes = self._memes(row)
        if self._roles.get("rater") in self._file.reader.columns and None in by_rater:
            raise ItemError(f"names no rater: {self._roles['rater']} is empty")
        probability = None if self._column else _probability(self._mapper.cell(row, "probability"))
        if not by_rater:  # a row without any vote still counts, as a blank one
            by_rater = {None: ()}
        for meme in memes:
            for rater, votes in by_rater.items():
                vote = "not a meme" if _is_no_meme(votes) else _VOTES.get(self._labels[votes])
                yield replace(meme, rater=rater, vote=vote, probability=probability)

    def _memes(self, row: Row) -> list[VoteRow]:
        """Return how the row names each of its memes, as rows without a vote."""
        mapper = self._mapper
        kept_as = mapper.cell(row, "kept_as")
        names = mapper.image_names(row) if "image" in self._roles and not kept_as else []
        meme = VoteRow(
            file=str(self._file.path),
            line=row.line,
            id=kept_as or mapper.cell(row, "id"),
            image=None,
            dataset=mapper.cell(row, "dataset"),
            is_task=self._is_task or len(names) > 1,
            split=mapper.split_of(row),
        )
        if row.image:
            return [replace(meme, image=row.image.name, image_hash=_hash(row.image.content))]
        if not (meme.id or names):
            raise ItemError(f"names no meme: {self._roles.get('id') or self._roles.get('image')} is empty")
        return [_with_image(meme, name) for name in names] or [meme]


def _with_image(meme: VoteRow, name: str) -> VoteRow:
    """Return the vote with its image's name, or with its hash if the name is a `data:` address."""
    if is_inline(name):
        return replace(meme, image_hash=_hash(inline_image(name).content))
    return replace(meme, image=name)


def _hash(content: bytes | None) -> str | None:
    """Return the hash of an image's bytes, or None if there are none."""
    return digest(content) if content else None


def _probability(cell: str | None) -> float | None:
    """Parse a cell such as `0.83`, `0,83` or `83%`. An empty cell gives None, and a wrong one `ItemError`."""
    if cell is None or labels.is_missing(cell) or cell == "None":
        return None
    try:
        probability = float(cell.replace(",", ".").removesuffix("%"))
    except ValueError:
        probability = math.nan
    if cell.endswith("%"):
        probability /= 100
    if not 0 <= probability <= 1:
        raise ItemError(f"expected a probability from 0 to 1, and found {cell[:40]!r}")
    return probability


def _is_no_meme(votes: Votes) -> bool:
    """Tell whether a rater has said that the image is not a meme."""
    return any(columns.plain(value) in _NOT_A_MEME for value in labels.all_values(votes))


def _roles(file: LabelFile) -> dict[str, str]:
    """Return a file's roles, with those that only votes have, such as `rater`.

    If the user has chosen just `id` or `image`, that alone names the memes.
    """
    roles = dict(file.schema.roles)
    chosen = file.chosen
    free = {columns.plain(name): name for name in file.reader.columns if name not in roles.values()}
    for role, names in (*_NAMES.items(), ("label", _VOTE_COLUMNS)):
        present = [free[name] for name in names if name in free]
        is_open = role not in chosen if role == "label" else role not in roles
        if present and is_open:
            roles[role] = present[0]
    files = with_file_names(file.survey.sample, roles)
    is_settled = "image" in chosen or file.reader.knows_images or file.table.embeds or roles.get("image") in files
    if not is_settled:
        files = [name for name in files if not file.reader.is_bookkeeping(name)] or files
        if len(files) == 1 and files[0] != roles.get("id"):
            roles["image"] = files[0]
        elif "id" not in roles and "image" not in roles and "key" in free:
            roles["image"] = free["key"]
    if "id" in chosen and "image" not in chosen:
        roles.pop("image", None)
    if "image" in chosen and "id" not in chosen:
        roles.pop("id", None)
    return roles
