"""Where a row's labels stand: in one column, a list, one-hot columns, or raters' annotations."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from memesift._core.errors import InputError
from memesift.sources import columns, labels
from memesift.sources.labels import Ballot, Votes
from memesift.sources.rows import Row

_WEAK_NAMES = {"choice", "choices", "tag", "tags", "tag label", "class", "category", "verdict", "annotations label"}
_ANNOTATION = re.compile(r"(.+?\.\d+)\.")
_DUMMY = re.compile(r"(label|class|category)[_= ]", re.IGNORECASE)  # as `pandas.get_dummies` names its columns


@dataclass(frozen=True)
class LabelColumn:
    name: str
    members: frozenset[str]
    positive: tuple[str, ...] = ()
    is_one_hot: bool = False  # the members' names are the labels
    judged_by: frozenset[str] = frozenset()  # one-hot columns, of which a row with a label has one set
    unjudged_by: frozenset[str] = frozenset()  # columns such as `Unlabeled`
    are_tags: bool = False  # a labelling tool's, where a repeated word is no second vote
    is_guess: bool = False  # taken for its values, and not for a name that says so

    @property
    def is_plain(self) -> bool:
        return self.members == {self.name} and not (
            self.is_one_hot or self.judged_by or self.unjudged_by or self.are_tags
        )

    def ballots(self, row: Row) -> dict[str, Ballot]:
        """By annotation, such as `annotations.0`. A row that is not divided into annotations has only the key ""."""
        if any(_is_set(row, name) for name in self.unjudged_by):
            return {"": ("not judged",)}
        if self.judged_by and not any(_is_set(row, name) for name in self.judged_by):
            return {"": ("no label",)}
        if self.is_one_hot:
            return {"": tuple(_class_name(name) for name in sorted(self.members) if _is_set(row, name)) or ("0",)}
        found: dict[str, Ballot] = {}
        for column in self.members if len(self.members) == 1 else filter(self.members.__contains__, row.cells):
            cell = row.cells.get(column, "").strip()
            if cell:
                annotation = _annotation_of(column, row) if "." in column else ""
                found[annotation] = (*found.get(annotation, ()), *labels.items(cell, self.positive))
        return {key: _once(ballot) for key, ballot in found.items()} if self.are_tags else found

    def votes(self, row: Row) -> Votes:
        return tuple(self.ballots(row).values())


def _once(ballot: Ballot) -> Ballot:
    return ballot if any(value[-1].isdigit() for value in ballot) else tuple(dict.fromkeys(ballot))


def _is_set(row: Row, column: str) -> bool:
    return labels.verdict(row.cells.get(column, "")) == 1


def _class_name(column: str) -> str:
    return column[dummy.end() :] if (dummy := _DUMMY.match(column)) else column


def _annotation_of(column: str, row: Row) -> str:
    item = _ANNOTATION.match(column)
    if not item:
        return ""
    return item[1] if re.search(r"\.\d+\b", column[item.end() - 1 :]) or rater_of(item[1], row) else ""


def rater_of(annotation: str, row: Row) -> str | None:
    """As the tool's CSV names them, so that both of its exports give the same votes."""
    names = [f"{annotation}.{name.replace(' ', '_')}" for name in (*columns.RATERS, "user", "user id")]
    return next(filter(None, (row.cells.get(name + part) for name in names for part in ("", ".email", ".id"))), None)


def find_label_column(
    file: Path,
    names: Collection[str],
    rows: Sequence[Row],
    roles: Mapping[str, str],
    positive: Sequence[str],
    *,
    is_chosen: bool,
) -> LabelColumn | None:
    """`rows` are a sample."""

    is_export = columns.is_tool_export(names)

    def column(name: str, *, is_guess: bool = False) -> LabelColumn:
        return LabelColumn(name, columns.members(name, names), tuple(positive), are_tags=is_export, is_guess=is_guess)

    named = column(roles["label"]) if "label" in roles else None
    if is_chosen or "decided_by" in names:  # a job's results hold a model's words, and their rows' old labels
        return named
    taken = {name for role, name in roles.items() if role != "label"}
    free = [name for name in names if not {name, columns.family(name)} & taken and not columns.is_prediction(name)]
    flags = [name for name in free if "." not in name and _is_yes_or_no(name, rows)]
    marks = frozenset(name for name in flags if labels.is_unjudged(_class_name(name)))
    if not named or columns.plain(named.name) in columns.VERDICTS:
        lists_classes = file.name == "_classes.csv"  # Roboflow's
        named = _one_hot([name for name in flags if name not in marks], named, positive, lists_classes) or named
    families = [name for name in dict.fromkeys(map(columns.family, free)) if not columns.BOOKKEEPING.fullmatch(name)]
    guesses = [column(name, is_guess=True) for name in families]
    if is_export and not (named and (named.is_one_hot or named.judged_by)):
        named = _answer(file, [one for one in guesses if not named or one.name != named.name], named, rows, positive)
    found = named or _by_values(guesses, rows, positive)
    if found is None or columns.plain(found.name) in ("label", "labels"):
        return found
    return replace(found, unjudged_by=marks)


def _answer(
    file: Path, others: list[LabelColumn], named: LabelColumn | None, rows: Sequence[Row], positive: Sequence[str]
) -> LabelColumn | None:
    """Of a labelling tool's columns. The raters' answer outdates a label that was imported with the task."""
    cells = ((name, cell, row) for row in rows for name, cell in row.cells.items())
    typed = {row.cells.get(name.removesuffix("type") + "from_name") for name, cell, row in cells if cell == "textarea"}
    others = [one for one in others if _last(one) not in typed]
    answers = [one for one in others if one.name.startswith(("annotations.", "tag."))]
    if answers:
        by_name = [one for one in answers if columns.plain(_last(one)) in columns.VERDICTS]
        found = by_name[0] if len(by_name) == 1 else _by_values(answers, rows, positive)
        is_sole = len(answers) == 1 and (not named or columns.plain(_last(answers[0])) in {*_WEAK_NAMES, "label"})
        return found or (answers[0] if is_sole else named)
    rival = named and _by_values(others, rows, positive, by_name=False)  # a CSV doesn't say which is the answer
    if named and rival and columns.plain(rival.name) not in _WEAK_NAMES:
        raise InputError(
            f"{file}: both `{named.name}` and `{rival.name}` hold labels. Choose, as in --column label={rival.name}."
        )
    return rival or named


def _last(column: LabelColumn) -> str:
    return column.name.rpartition(".")[2]


def _is_yes_or_no(column: str, rows: Sequence[Row]) -> bool:
    cells = {labels.spelling(row.cells[column]) for row in rows if column in row.cells}
    return bool(cells) and cells <= {"0", "1", "true", "false"}


def _one_hot(
    flags: list[str], named: LabelColumn | None, positive: Sequence[str], lists_classes: bool
) -> LabelColumn | None:
    """Yes-or-no columns are classes where one is named as a negative class, or by `positive`."""
    classes = {name: labels.class_of(_class_name(name)) for name in flags}
    is_complete = bool(flags) and (lists_classes or (0 in classes.values() and len(flags) > 1))
    is_named = bool({labels.spelling(_class_name(name)) for name in flags} & set(map(labels.spelling, positive)))
    if not (is_complete or is_named):
        return None
    judged_by = frozenset(flags if is_complete else ())
    if named and not is_named and (positive or None in classes.values()):
        return replace(named, judged_by=judged_by) if named.name in flags else None
    return LabelColumn(", ".join(flags), frozenset(flags), is_one_hot=True, judged_by=judged_by, is_guess=not is_named)


def _by_values(
    candidates: list[LabelColumn], rows: Sequence[Row], positive: Sequence[str], *, by_name: bool = True
) -> LabelColumn | None:
    """The only column that holds a word of `positive` or for the negative class. Else the only one of a likely name."""
    wanted = {word for word in map(labels.spelling, positive) if not word[-1:].isdigit()}
    values = {one: {v for row in rows for cast in one.votes(row) for v in cast if len(v) < 100} for one in candidates}
    classes = {one: set(map(labels.class_of, own)) for one, own in values.items()}
    telling = [one for one in candidates if 0 in classes[one] or wanted & set(map(labels.spelling, values[one]))]
    telling += [one for one in candidates if telling and one not in telling and classes[one] == {1}]  # another rater's
    likely = [one for one in telling or candidates * by_name if columns.plain(one.name) in _WEAK_NAMES]
    return next((found[0] for found in (telling, likely) if len(found) == 1), None)
