"""`label`: import raters' votes for stored memes. Nothing is encoded."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path

from memesift import arguments
from memesift.arguments import Names, PathLike, checked
from memesift.errors import InputError, ItemError
from memesift.records import Meme, Problem, Verdict
from memesift.sources.vote_file import VoteFile, VoteRow
from memesift.store import Store
from memesift.store.find import by_id
from memesift.tables import Tabular

UNNAMED = "unnamed"
_COMMIT = 1000


@dataclass(frozen=True)
class LabelReport(Tabular):
    read: int  # votes + blank + rejected
    votes: int
    blank: int  # rows without a verdict
    rejected: int
    raters: int
    memes: int  # that were voted on; the next four share them out by their verdicts now
    positive: int
    negative: int
    ties: int
    not_memes: int
    problems: list[Problem]
    notes: list[str]


@checked
def label(
    file: PathLike,
    *,
    store: PathLike,
    dataset: str | None = None,
    rater: str | None = None,
    columns: Mapping[str, str] | None = None,
    positive: Names = (),
    where: Mapping[str, str] | None = None,
) -> LabelReport:
    """Each row is one rater's vote on one id, and replaces that rater's earlier one. `rater` is for a file without
    such a column. `where` keeps only the rows with these values in these columns.

    A meme's label is then its votes' majority. A tie leaves it open, and one "not a meme" takes the item out.
    """
    vote_file = VoteFile(Path(file), columns or {}, arguments.values(positive), where or {})
    if rater and "rater" in vote_file.roles:
        raise InputError(f"--rater is for a file that names no raters, and {file} has {vote_file.roles['rater']}.")
    problems: list[Problem] = []
    cast: dict[tuple[str, str, str], VoteRow] = {}
    verdicts: dict[tuple[str, str], Verdict | None] = {}
    rows, votes, blank = iter(vote_file), 0, 0
    with Store(Path(store)) as target:
        spelled = cache(target.votes.rater_named)
        while some := list(islice(rows, _COMMIT)):
            with target.catalog.writing():
                for row in some:
                    if isinstance(row, Problem):
                        problems.append(row)
                    elif row.vote is None:
                        blank += 1
                    else:
                        try:
                            meme, name = _meme(target, row, dataset), spelled(row.rater or rater or UNNAMED)
                            _check(row, cast.setdefault((meme.dataset, meme.id, name), row))
                        except ItemError as error:
                            problems.append(Problem(str(file), row.line, row.id, str(error)))
                            continue
                        verdicts[meme.dataset, meme.id] = target.votes.cast(meme, name, row.vote)
                        votes += 1
    if not (votes or blank or problems):
        raise InputError(f"{file}: no row meets --where")
    tally = Counter(verdicts.values())
    counts = tally["positive"], tally["negative"], tally["tie"], tally["not a meme"]
    notes = [f"raters are named by the column {vote_file.roles['rater']}"] if "rater" in vote_file.roles else []
    read, raters = votes + blank + len(problems), len({name for *_, name in cast})
    return LabelReport(read, votes, blank, len(problems), raters, len(verdicts), *counts, problems, notes)


def _check(row: VoteRow, first: VoteRow) -> None:
    if first.vote != row.vote:
        hint = "" if row.rater else " If the rows are from several raters, use --column rater=NAME."
        raise ItemError(f"the same rater votes otherwise on {row.id!r} at line {first.line}.{hint}")


def _meme(store: Store, row: VoteRow, dataset: str | None) -> Meme:
    guarded = row.id.startswith("'") and not store.memes.named(row.id)  # as `score` writes some ids in CSV
    return by_id(store, row.id[guarded:], dataset or row.dataset)
