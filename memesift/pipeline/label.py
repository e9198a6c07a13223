"""`label` imports raters' votes for stored memes. Nothing is encoded."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from memesift._core import arguments
from memesift._core.arguments import Names, PathLike, checked
from memesift._core.errors import InputError, ItemError
from memesift._core.records import Meme, Problem, Verdict, digest
from memesift._core.spelling import argument
from memesift._core.tables import DataFrame, Tabular
from memesift._core.text_files import UTF_8
from memesift._core.wording import counted
from memesift.pipeline.engine.meme_lookup import MemeLookup
from memesift.sources.inputs import GivenRows, Input, Sources, inputs_of
from memesift.sources.options import SourceOptions
from memesift.sources.rows import printable
from memesift.sources.vote_file import VoteRow, open_votes
from memesift.store import Store
from memesift.store.judge_labels import JudgeLabel
from memesift.store.votes import Ballot, RaterNames

_ROWS_PER_COMMIT = 1000


@dataclass(frozen=True)
class LabelReport(Tabular):
    """This says how many votes `label` imported, and what verdicts they came to."""

    read: int  # votes + judge_labels + blank + rejected
    votes: int
    blank: int  # rows without a verdict
    rejected: int
    raters: int
    memes: int  # that were voted on, with copies counted once. The next four share them out by their verdicts now
    positive: int
    negative: int
    ties: int
    not_memes: int
    problems: list[Problem]
    notes: list[str]
    judge_labels: int = 0  # rows with a probability in place of a vote


@checked
def label(
    file: PathLike | Iterable[Mapping[str, Any]] | DataFrame,
    *,
    store: PathLike,
    dataset: str | None = None,
    rater: str | None = None,
    columns: Mapping[str, str] | None = None,
    positive: Names = (),
    where: Mapping[str, str] | None = None,
    encoding: str = UTF_8,
) -> LabelReport:
    """Import raters' votes for memes that are already in the store.

    Each row is one rater's vote on one meme, and replaces that rater's earlier one. A row names its meme by id, by
    image or by both. `file` may also be a folder or an archive with labels, or a data frame or dicts as for `embed`.
    `rater` is for a file that names none. Without it, each file is a rater, and all data frames together are one.
    `where` keeps only the rows with these values in these columns.

    The votes' majority is then the label of the meme and its copies. A tie leaves it open, and one "not a meme" takes
    the item out.

    A file with the column `probability` holds a judge's labels, as `teach` makes them, and `rater` names that judge.
    """
    given = _one_input(file)
    options = SourceOptions(columns=columns or {}, positive=arguments.values(positive), encoding=encoding)
    opened = open_votes(given, options, where or {})
    if rater and opened.raters:
        raise InputError(
            f"{argument('rater')} is for a file that names no raters, and {opened.path} has {opened.raters}."
        )
    with Store(Path(store)) as target:
        default_rater = rater or _rater_named_after(given, target)
        job = _VoteImport(target, dataset, default_rater)
        while rows := list(islice(opened.rows, _ROWS_PER_COMMIT)):
            job.commit(rows)
    notes = list(opened.notes)
    if isinstance(given, GivenRows) and not (rater or opened.raters):
        notes.append(
            f"the votes are those of the rater `{default_rater}`. To keep two raters' frames apart, name a `rater`"
        )
    report = job.report(notes)
    if not report.read:
        cause = f"no row meets {argument('where')}" if where else "holds no images"
        raise InputError(f"{opened.path}: {cause}")
    if not (report.votes or report.problems) and opened.is_of_images:
        raise InputError(" ".join([f"{opened.path}: none of its images has a label.", *opened.notes]))
    return report


class _VoteImport:
    """This writes the rows of one call of `label` into the store, and keeps count of them."""

    def __init__(self, store: Store, dataset: str | None, default_rater: str) -> None:
        self._store = store
        self._dataset = dataset
        self._default_rater = default_rater
        self._raters = store.votes.raters()
        self._lookup = MemeLookup(store)
        self._first_rows: dict[tuple[str, str], VoteRow] = {}  # by the meme's content and the rater
        self._verdicts: dict[str, Verdict | None] = {}  # by the meme's content
        self._problems: list[Problem] = []
        self._votes = 0
        self._judge_labels = 0
        self._blank = 0

    def commit(self, rows: Iterable[VoteRow | Problem]) -> None:
        """Store these rows' votes and judges' labels in one transaction. A row that can't be used becomes a problem."""
        ballots: list[Ballot] = []
        judge_labels: list[JudgeLabel] = []
        with self._store.catalog.writing():
            for row in rows:
                if isinstance(row, Problem):
                    self._problems.append(row)
                    continue
                if row.vote is None and row.probability is None:
                    self._blank += 1
                    continue
                try:
                    meme, rater = self._meme_and_rater(row)
                except ItemError as error:
                    problem = Problem(file=row.file, line=row.line, id=row.id or row.image, cause=str(error))
                    self._problems.append(problem)
                    continue
                if row.vote:
                    ballots.append(Ballot(meme, rater, row.vote))
                elif row.probability is not None:
                    judge_labels.append(JudgeLabel(meme, row.probability, judge=rater, question=""))
            self._store.judge_labels.put(judge_labels)
            self._verdicts |= self._store.votes.cast_all(ballots, keeps_same=True)
        self._votes += len(ballots)
        self._judge_labels += len(judge_labels)

    def _meme_and_rater(self, row: VoteRow) -> tuple[Meme, str]:
        """Return a row's stored meme and its rater. Raise `ItemError` if it names none, or contradicts another row."""
        dataset = self._dataset or row.dataset
        meme = self._lookup.by_both(row.id, row.image, row.image_hash, dataset, is_task=row.is_task, split=row.split)
        rater = _stored_spelling(self._raters, row.rater or self._default_rater)
        voter = rater if row.vote else ""  # a meme has one probability, whoever gives it
        first_row = self._first_rows.setdefault((meme.content_key, voter), row)
        _refuse_contradiction(row, first_row)
        return meme, rater

    def report(self, notes: list[str]) -> LabelReport:
        """Sum up the rows that were committed so far. These notes come before its own."""
        if self._lookup.by_image == 1:
            notes = [*notes, "1 row has an id that is not in the store, so its image named the meme"]
        elif self._lookup.by_image:
            rows = counted(self._lookup.by_image, "row")
            notes = [*notes, f"{rows} have ids that are not in the store, so their images named the memes"]
        tally = Counter(self._verdicts.values())
        raters = {rater for (_, rater), row in self._first_rows.items() if row.vote}
        return LabelReport(
            read=self._votes + self._judge_labels + self._blank + len(self._problems),
            votes=self._votes,
            judge_labels=self._judge_labels,
            blank=self._blank,
            rejected=len(self._problems),
            raters=len(raters),
            memes=len(self._verdicts),
            positive=tally["positive"],
            negative=tally["negative"],
            ties=tally["tie"],
            not_memes=tally["not a meme"],
            problems=self._problems,
            notes=notes,
        )


def _one_input(file: Sources) -> Input:
    """Return the one input that `file` stands for, in a form that can be read twice. Refuse several."""
    inputs = inputs_of(file)
    if len(inputs) != 1:
        raise InputError(f"file: expected one path, a data frame or some dicts, and got {len(inputs)} sources")
    (given,) = inputs
    if isinstance(given, GivenRows) and given.is_stream:  # votes are read twice
        return GivenRows(list(given.rows))
    return given


def _rater_named_after(file: Input, store: Store) -> str:
    """Make up a rater's name for a file that names none, from the file's name and its path from the store.

    So files of one name in two folders are two raters, and the name stays the same when a whole project moves.
    """
    if isinstance(file, GivenRows):
        return "data frame"
    place = os.path.relpath(file.resolve(), store.folder.resolve())
    return f"{printable(file.resolve().name)} ({digest(os.fsencode(place))[:6]})"


def _stored_spelling(raters: RaterNames, name: str) -> str:
    """Return a rater's name as the store spells it. pandas writes the rater 7 as `7.0` where the column has a gap."""
    without_decimal = name.removesuffix(".0")
    if without_decimal.isdecimal() and name not in raters.known:
        return raters(without_decimal)
    return raters(name)


def _refuse_contradiction(row: VoteRow, first: VoteRow) -> None:
    """Raise `ItemError` if a row gives another vote or probability than the first row for the same meme and rater."""
    if first.vote == row.vote and first.probability == row.probability:
        return
    meme = row.id or row.image
    location = f"line {first.line}" if first.line and first.file == row.file else first.file
    if row.vote is None:
        raise ItemError(f"{meme!r} or a copy of it has another probability at {location}")
    message = f"the same rater votes otherwise on {meme!r} or a copy of it at {location}."
    if not row.rater:
        message += f" If the rows are from several raters, use {argument('columns', {'rater': 'NAME'})}."
    raise ItemError(message)
