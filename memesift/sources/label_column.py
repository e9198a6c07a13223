"""Find where a row's labels stand: in one column, a list, one-hot columns, or raters' annotations."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from memesift.sources import columns, labels
from memesift.sources.labels import Ballot, Votes
from memesift.sources.rows import Row

# Such a column is the label only where no other has a label's values.
WEAK_NAMES = {"choice", "choices", "tag", "tags", "tag label", "class", "category", "verdict", "annotations label"}

_ANNOTATION = re.compile(r"(.+?\.\d+)\.")
_CLASS_PREFIX = re.compile(r"(label|class|category)[_= ]", re.IGNORECASE)  # of a one-hot column
_RATER_KEYS = [name.replace(" ", "_") for name in (*columns.RATERS, "user", "user id")]
_RATER_FIELDS = [key + part for key in _RATER_KEYS for part in ("", ".email", ".id")]
_MAX_VALUE = 100  # characters


@dataclass(frozen=True)
class LabelColumn:
    """A label column names the cells that hold a row's labels, which are its `members`, and reads them."""

    name: str
    members: frozenset[str]
    positive: tuple[str, ...] = ()
    is_one_hot: bool = False  # whether the members' names are the labels
    judged_by: frozenset[str] = frozenset()  # one-hot columns, of which a row with a label has one set
    unjudged_by: frozenset[str] = frozenset()  # columns such as `Unlabeled`
    are_tags: bool = False  # whether a repeated word is no second vote
    is_guess: bool = False  # whether it was taken for its values, and not for its name

    @cached_property
    def is_plain(self) -> bool:
        """Tell whether a row's votes are just its one cell."""
        is_special = self.is_one_hot or self.judged_by or self.unjudged_by or self.are_tags
        return self.members == {self.name} and not is_special

    def votes(self, row: Row) -> Votes:
        """Return a row's ballots, one for each annotation."""
        if not self.is_plain:
            return tuple(self.ballots(row).values())
        cell = row.cells.get(self.name)
        return (labels.items(cell.strip(), self.positive),) if cell else ()

    def values_in(self, rows: Sequence[Row]) -> set[str]:
        """Return every label value that these rows hold."""
        return {value for row in rows for value in labels.all_values(self.votes(row))}

    def ballots(self, row: Row) -> dict[str, Ballot]:
        """Return the ballot of each annotation, such as `annotations.0`. A row without any has only the key ""."""
        if any(_is_set(row, name) for name in self.unjudged_by):
            return {"": ("not judged",)}
        if self.judged_by and not any(_is_set(row, name) for name in self.judged_by):
            return {"": ("no label",)}
        if self.is_one_hot:
            classes = tuple(_class_name(name) for name in sorted(self.members) if _is_set(row, name))
            return {"": classes or ("0",)}
        ballots: dict[str, Ballot] = {}
        for column, cell in row.cells.items():
            if column in self.members:
                annotation = _annotation_of(column, row)
                ballots[annotation] = ballots.get(annotation, ()) + labels.items(cell.strip(), self.positive)
        if self.are_tags:
            return {annotation: _without_repeats(ballot) for annotation, ballot in ballots.items()}
        return ballots


def rater_of(annotation: str, row: Row) -> str | None:
    """Return who made one of a row's annotations, such as `annotations.0`, or None if it does not say."""
    for field in _RATER_FIELDS:
        rater = row.cells.get(f"{annotation}.{field}")
        if rater:
            return rater
    return None


def _annotation_of(column: str, row: Row) -> str:
    """Return the list item that a column lies in, if that item is one rater's: it has a rater, or its own list."""
    item = _ANNOTATION.match(column)
    if not item:
        return ""
    has_own_list = re.search(r"\.\d+\b", column[item.end() - 1 :])
    return item[1] if has_own_list or rater_of(item[1], row) else ""


def _without_repeats(tags: Ballot) -> Ballot:
    """Return the tags with each only once. If any ends in a digit, they may be votes, and all are kept."""
    if any(tag[-1].isdigit() for tag in tags):
        return tags
    return tuple(dict.fromkeys(tags))


def _is_set(row: Row, column: str) -> bool:
    """Tell whether a row's cell in this column says yes, as `1` or `true` does."""
    return labels.verdict(row.cells.get(column, "")) == 1


def _class_name(column: str) -> str:
    """Return the class that a one-hot column is named after: `hateful` for `label_hateful`."""
    prefix = _CLASS_PREFIX.match(column)
    return column[prefix.end() :] if prefix else column


@dataclass(frozen=True)
class LabelSearch:
    """A search judges the candidates for one table's label column on a sample of its rows."""

    names: Collection[str]
    sample: Sequence[Row]
    roles: Mapping[str, str]
    positive: tuple[str, ...]
    are_tags: bool = False

    def named(self) -> LabelColumn | None:
        """Return the column that has the role `label` by its name, if there is one."""
        name = self.roles.get("label")
        return None if name is None else self._column(name, self.names, is_guess=False)

    def _column(self, name: str, among: Collection[str], *, is_guess: bool) -> LabelColumn:
        """Make a label column of the column or list `name`, whose members are `among` these columns."""
        members = columns.members(name, among)
        return LabelColumn(
            name=name, members=members, positive=self.positive, are_tags=self.are_tags, is_guess=is_guess
        )

    @cached_property
    def _free_columns(self) -> list[str]:
        """Return the columns that may hold labels: those that have no other role, and are no predictions."""
        taken = [name for role, name in self.roles.items() if role != "label"]
        return [name for name in columns.without(self.names, taken) if not columns.is_prediction(name)]

    @cached_property
    def _yes_no_columns(self) -> list[str]:
        """Return the free columns that hold only yes or no."""
        flags = []
        for name in self._free_columns:
            cells = {labels.spelling(row.cells[name]) for row in self.sample if name in row.cells}
            if "." not in name and cells and cells <= {"0", "1", "true", "false"}:
                flags.append(name)
        return flags

    @cached_property
    def _unjudged_marks(self) -> frozenset[str]:
        """Return the yes-or-no columns, such as `Unlabeled`, that mark a row as not judged."""
        return frozenset(name for name in self._yes_no_columns if labels.is_unjudged(_class_name(name)))

    def guesses(self) -> list[LabelColumn]:
        """Return every free column or list as a candidate."""
        families = columns.families(self._free_columns)
        return [self._column(name, members, is_guess=True) for name, members in families.items()]

    def by_names(self, *, all_are_classes: bool = False) -> LabelColumn | None:
        """Return the named column, or else the yes-or-no columns together as one-hot classes.

        They are classes if one is named as a negative class or by `positive`, or if `all_are_classes` says so.
        """
        named = self.named()
        if named and columns.plain(named.name) not in columns.VERDICTS:
            return named
        one_hot = [name for name in self._yes_no_columns if name not in self._unjudged_marks]
        classes = [labels.class_of(_class_name(name)) for name in one_hot]
        has_both_classes = 0 in classes and len(one_hot) > 1
        is_complete = bool(one_hot) and (all_are_classes or has_both_classes)  # so every judged row has one set
        wanted = set(map(labels.spelling, self.positive))
        is_asked_for = any(labels.spelling(_class_name(name)) in wanted for name in one_hot)
        if not (is_complete or is_asked_for):
            return named
        judged_by = frozenset(one_hot if is_complete else ())
        if named and not is_asked_for and (self.positive or None in classes):
            return replace(named, judged_by=judged_by) if named.name in one_hot else named
        return LabelColumn(
            name=", ".join(one_hot),
            members=frozenset(one_hot),
            is_one_hot=True,
            judged_by=judged_by,
            is_guess=not is_asked_for,
        )

    def by_values(self, candidates: list[LabelColumn], *, weak_names_count: bool = True) -> LabelColumn | None:
        """Return the only candidate that holds a negative class or a word of `positive`, or else has a likely name."""
        wanted = {word for word in map(labels.spelling, self.positive) if not word[-1:].isdigit()}
        telling = []
        all_positive = []  # they may be other raters' columns
        for column in candidates:
            values = {value for value in column.values_in(self.sample) if len(value) < _MAX_VALUE}
            classes = set(map(labels.class_of, values))
            if 0 in classes or not wanted.isdisjoint(map(labels.spelling, values)):
                telling.append(column)
            elif classes == {1}:
                all_positive.append(column)
        if telling:
            telling += all_positive
        if len(telling) == 1:
            return telling[0]
        if not telling and not weak_names_count:
            return None
        remaining = telling or candidates
        likely = [column for column in remaining if columns.plain(column.name) in WEAK_NAMES]
        return likely[0] if len(likely) == 1 else None

    def with_marks(self, column: LabelColumn | None) -> LabelColumn | None:
        """Let columns such as `Unlabeled` take a row's label away, unless its column is plainly called `label`."""
        if column is None or columns.plain(column.name) in ("label", "labels"):
            return column
        return replace(column, unjudged_by=self._unjudged_marks)
