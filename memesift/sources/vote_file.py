"""Votes from a file: who said what of which meme."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from memesift.errors import InputError
from memesift.records import Problem, Vote
from memesift.sources import columns, labels
from memesift.sources.rows import Row
from memesift.sources.tables import open_table

_NOT_A_MEME = ("not a meme", "non meme", "nonmeme", "not meme")
_OWN_ROLES = {
    "rater": "rater, rater id, annotator, annotator id, reviewer, moderator, worker id, worker, user id, user",
    "dataset": "dataset, data set",
    "kept_as": "kept as",  # a result's id in the store, which goes before its `id`
}
_VOTE_COLUMNS = ("verdict", "vote")


@dataclass(frozen=True)
class VoteRow:
    line: int
    id: str
    dataset: str | None
    rater: str | None
    vote: Vote | None  # None where the cell is empty


class VoteFile:
    """`where` keeps only the rows that have these values in these columns."""

    def __init__(
        self, path: Path, chosen: Mapping[str, str], positive: Sequence[str], where: Mapping[str, str]
    ) -> None:
        if unknown := sorted(set(chosen) - {"id", "label", "rater", "dataset"}):
            raise InputError(f"--column: unknown role {unknown[0]!r}. The roles are id, label, rater and dataset.")
        self._table = open_table(path, lambda column: columns.is_key(column, chosen))
        if not sum(isinstance(row, Row) for row in self._table):
            raise InputError(str(next(iter(self._table), f"{path}: holds no rows")))
        names = list(self._table.columns)
        for name in (*chosen.values(), *where):
            if columns.find(name, names) is None:
                raise InputError(f"{path}: no column is called {name!r}. The columns are {', '.join(names)}.")
        self._where = {columns.find(name, names) or "": value for name, value in where.items()}
        self.roles = _roles(path, names, chosen)
        places: dict[str, str] = {}
        for row in self._rows():
            if isinstance(row, Row) and (value := self._cell(row, "label")) and not _is_no_meme(value):
                places.setdefault(value, f"{path}:{row.line}")
        self._labels = labels.map_labels(places, positive)

    def _rows(self) -> Iterator[Row | Problem]:
        for row in self._table:
            if isinstance(row, Problem) or all(row.cells.get(c, "").strip() == v for c, v in self._where.items()):
                yield row

    def _cell(self, row: Row, role: str) -> str | None:
        return row.cells.get(self.roles.get(role, ""), "").strip() or None

    def __iter__(self) -> Iterator[VoteRow | Problem]:
        votes: dict[int | None, Vote] = {1: "positive", 0: "negative"}
        for row in self._rows():
            if isinstance(row, Problem):
                yield row
            elif not (id := self._cell(row, "kept_as") or self._cell(row, "id")):
                yield self._table.problem(row.line, f"names no meme: {self.roles['id']} is empty")
            elif "rater" in self.roles and self._cell(row, "label") and not self._cell(row, "rater"):
                yield self._table.problem(row.line, f"names no rater: {self.roles['rater']} is empty", id)
            else:
                value = self._cell(row, "label") or ""
                vote = "not a meme" if _is_no_meme(value) else votes.get(self._labels.get(value))
                yield VoteRow(row.line, id, self._cell(row, "dataset"), self._cell(row, "rater"), vote)


def _is_no_meme(value: str) -> bool:
    return columns.plain(value) in _NOT_A_MEME


def _roles(path: Path, names: list[str], chosen: Mapping[str, str]) -> dict[str, str]:
    roles = columns.assign_roles(path, names, chosen, required=False)
    free = {columns.plain(name): name for name in names if name not in roles.values()}
    for role, known in _OWN_ROLES.items():
        if role not in roles and (found := next((n for n in known.split(", ") if n in free), None)):
            roles[role] = free[found]
    if "label" not in chosen and (found := next((name for name in _VOTE_COLUMNS if name in free), None)):
        roles["label"] = free[found]
    if "image" in roles:
        roles.setdefault("id", roles["image"])
    for role in ("id", "label"):
        if role not in roles:
            raise InputError(f"{path}: no {role} column among {', '.join(names)}. Choose with --column {role}=NAME.")
    return roles
