"""`label`: import raters' votes for stored memes. Nothing is encoded."""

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
from memesift._core.records import Problem, Verdict, digest
from memesift._core.tables import DataFrame, Tabular
from memesift._core.text_files import UTF_8
from memesift.pipeline.engine.meme_lookup import MemeLookup
from memesift.sources.inputs import GivenRows, Input, Sources, inputs_of
from memesift.sources.options import SourceOptions
from memesift.sources.rows import printable
from memesift.sources.vote_file import VoteRow, open_votes
from memesift.store import Store
from memesift.store.judge_labels import JudgeLabel
from memesift.store.votes import Ballot, RaterNames

_COMMIT = 1000


@dataclass(frozen=True)
class LabelReport(Tabular):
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
    """Each row is one rater's vote on one meme, and replaces that rater's earlier one. A row names its meme by id, by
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
        raise InputError(f"--rater is for a file that names no raters, and {opened.path} has {opened.raters}.")
    problems: list[Problem] = []
    cast: dict[tuple[str, str], VoteRow] = {}
    verdicts: dict[str, Verdict | None] = {}
    rows = opened.rows
    votes = 0
    blank = 0
    probabilities = 0
    with Store(Path(store)) as target:
        raters = target.votes.raters()
        unnamed = rater or _named_after(given, target)
        lookup = MemeLookup(target)
        while some := list(islice(rows, _COMMIT)):
            accepted: list[Ballot] = []
            of_judges: list[JudgeLabel] = []
            with target.catalog.writing():
                for row in some:
                    if isinstance(row, Problem):
                        problems.append(row)
                    elif row.vote is None and row.probability is None:
                        blank += 1
                    else:
                        try:
                            named = row.id, row.image, row.image_hash, dataset or row.dataset
                            meme = lookup.by_both(*named, is_task=row.is_task, split=row.split)
                            name = _spelled(raters, row.rater or unnamed)
                            voter = name if row.vote else ""  # a meme has one probability, whoever gives it
                            _check(row, cast.setdefault((meme.content_key, voter), row))
                        except ItemError as error:
                            problems.append(Problem(row.file, row.line, row.id or row.image, str(error)))
                            continue
                        if row.vote:
                            accepted.append(Ballot(meme, name, row.vote))
                        elif row.probability is not None:
                            of_judges.append(JudgeLabel(meme, row.probability, judge=name, question=""))
                target.judge_labels.put(of_judges)
                verdicts |= target.votes.cast_all(accepted, keeps_same=True)
            votes += len(accepted)
            probabilities += len(of_judges)
    if not (votes or probabilities or blank or problems):
        cause = "no row meets --where" if where else "holds no images"
        raise InputError(f"{opened.path}: {cause}")
    if not (votes or problems) and opened.is_of_images:
        raise InputError(" ".join([f"{opened.path}: none of its images has a label.", *opened.notes]))
    tally = Counter(verdicts.values())
    notes = list(opened.notes)
    if isinstance(given, GivenRows) and not (rater or opened.raters):
        notes.append(f"the votes are those of the rater `{unnamed}`. To keep two raters' frames apart, name a `rater`")
    if lookup.by_image:
        notes.append(f"{lookup.by_image:,} rows have ids that are not in the store, so their images named the memes")
    return LabelReport(
        read=votes + probabilities + blank + len(problems),
        votes=votes,
        judge_labels=probabilities,
        blank=blank,
        rejected=len(problems),
        raters=len({name for (_, name), row in cast.items() if row.vote}),
        memes=len(verdicts),
        positive=tally["positive"],
        negative=tally["negative"],
        ties=tally["tie"],
        not_memes=tally["not a meme"],
        problems=problems,
        notes=notes,
    )


def _one_input(file: Sources) -> Input:
    inputs = inputs_of(file)
    if len(inputs) != 1:
        raise InputError(f"file: expected one path, a data frame or some dicts, and got {len(inputs)} sources")
    (given,) = inputs
    if isinstance(given, GivenRows) and given.is_stream:  # votes are read twice
        return GivenRows(list(given.rows))
    return given


def _named_after(file: Input, store: Store) -> str:
    """Files of one name in two folders are two raters. The name stays the same when a whole project moves."""
    if isinstance(file, GivenRows):
        return "data frame"
    place = os.path.relpath(file.resolve(), store.folder.resolve())
    return f"{printable(file.resolve().name)} ({digest(os.fsencode(place))[:6]})"


def _spelled(raters: RaterNames, name: str) -> str:
    """pandas writes the rater 7 as `7.0` where the column has a gap."""
    is_retyped = name.removesuffix(".0").isdecimal() and name not in raters.known
    return raters(name.removesuffix(".0") if is_retyped else name)


def _check(row: VoteRow, first: VoteRow) -> None:
    if (first.vote, first.probability) != (row.vote, row.probability):
        where = f"line {first.line}" if first.line and first.file == row.file else first.file
        if row.vote is None:
            raise ItemError(f"{row.id or row.image!r} or a copy of it has another probability at {where}")
        hint = "" if row.rater else " If the rows are from several raters, use --column rater=NAME."
        raise ItemError(f"the same rater votes otherwise on {row.id or row.image!r} or a copy of it at {where}.{hint}")
