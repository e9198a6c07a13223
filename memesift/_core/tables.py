"""Show records as pandas frames, as tables in a notebook, and as JSON."""

from __future__ import annotations

import dataclasses
import html
from collections.abc import Generator, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from pandas import DataFrame as DataFrame
else:
    DataFrame = Any

T = TypeVar("T")

MAX_SHOWN_ROWS = 60
_LINE_WIDTH = 120
_CELL_WIDTH = 48
# With NaN for a gap, `label != predicted` would hold for a row that predicts nothing.
_WHOLE_NUMBERS = frozenset({"predicted", "fold"})


def json_fields(record: Any) -> dict[str, Any]:
    """Return a dataclass's fields by name, as a `default` for `json.dumps`.

    Bulk fields, such as the predictions for each meme, have no repr and stay out.
    """
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record) if field.repr}


def flat(record: Any, *, without: Iterable[str] = (), prefix: str = "") -> dict[str, Any]:
    """Flatten a dataclass or a dict into one row of a table.

    Nested records and mappings become `outer.inner`, and intervals become `auroc_low` and `auroc_high`.
    """
    row: dict[str, Any] = {}
    fields = record if isinstance(record, dict) else json_fields(record)
    intervals = fields.get("intervals") or {}
    for name, value in fields.items():
        if name == "intervals" or name in without:
            continue
        if isinstance(value, dict) or dataclasses.is_dataclass(value):
            row |= flat(value, prefix=f"{prefix}{name}.")
        else:
            row[f"{prefix}{name}"] = value
        if name in intervals:
            low, high = intervals[name]
            row[f"{prefix}{name}_low"] = low
            row[f"{prefix}{name}_high"] = high
    return row


def _frame(rows: Iterable[Any]) -> DataFrame:
    """Build a pandas frame with one flattened row for each record."""
    import pandas

    records = list(map(flat, rows))
    frame = pandas.DataFrame(records)
    for name in _WHOLE_NUMBERS.intersection(frame.columns):
        frame[name] = pandas.array([record.get(name) for record in records], dtype="Int64")
    return frame


def _as_text(table: Tabular) -> str:
    """Format a result as a table with its notes, for a Python prompt. A single row gets a line for each field."""
    frame = table.to_pandas()
    lines = [type(table).__name__]
    protocol = getattr(table, "protocol", None)
    if protocol and "protocol" not in frame:
        lines.append(str(protocol))
    if len(frame) == 1:
        (row,) = frame.to_dict("records")
        fields = {name: value for name, value in row.items() if value not in (None, [], "")}
        width = max(map(len, fields), default=0)
        lines += [f"{name:<{width}}  {_cell_text(value)}" for name, value in fields.items()]
    elif len(frame):
        cells = frame.dropna(axis="columns", how="all").map(_cell_text, na_action="ignore").fillna("")
        lines.append(cells.to_string(max_rows=MAX_SHOWN_ROWS, line_width=_LINE_WIDTH, max_colwidth=_CELL_WIDTH))
    lines += [f"Note: {note}" for note in getattr(table, "notes", ())]
    return "\n".join(lines)


def _cell_text(value: object) -> str:
    """Format a value as one printable line of limited length."""
    text = f"{value:.3f}" if isinstance(value, float) else " ".join(str(value).split())
    text = "".join(letter if letter.isprintable() else " " for letter in text[: _LINE_WIDTH + 1])
    return text if len(text) <= _LINE_WIDTH else f"{text[: _LINE_WIDTH - 3]}..."


def table_html(frame: DataFrame, notes: Iterable[str]) -> str:
    """Return a frame as an HTML table of limited size, with a paragraph for each note."""
    table: str = frame.to_html(max_rows=MAX_SHOWN_ROWS, max_cols=40, float_format="{:.3f}".format, na_rep="")
    return table + "".join(f"<p>Note: {html.escape(note)}</p>" for note in notes)


class Tabular:
    """A result that derives from this is also a table. By default, the result itself is the only row."""

    def __init_subclass__(cls, *, prints_as_table: bool = True) -> None:
        """Make a subclass print as a table. This comes before `dataclass`, which leaves such a `__repr__` alone."""
        super().__init_subclass__()
        if prints_as_table:
            cls.__repr__ = _as_text  # type: ignore[assignment, method-assign]

    def _rows(self) -> Iterable[Any]:
        """Return the records or dicts that are the table's rows."""
        return [flat(self, without=["notes"])]

    def to_pandas(self) -> DataFrame:
        """Return the result as a pandas frame. A notebook and a Python prompt show this table, with any notes."""
        return _frame(self._rows())

    def _repr_html_(self) -> str:
        return table_html(self.to_pandas(), getattr(self, "notes", ()))


class Records(list[T], Tabular):
    """This is a list of records that also has `to_pandas()`."""

    def _rows(self) -> Iterable[Any]:
        return self


class RecordStream(Generator[T, None, None]):
    """This is a generator of records that also has `to_pandas()`."""

    def __init__(self, records: Generator[T, None, None], kind: Any) -> None:
        """Wrap a generator. `kind` is its records' dataclass, which gives an empty table its columns."""
        self._records = records
        self._kind = kind

    def send(self, value: None) -> T:
        return self._records.send(value)

    def throw(self, *error: Any) -> T:
        return self._records.throw(*error)

    def to_pandas(self) -> DataFrame:
        """Take the records that are left, and return them as a pandas frame."""
        frame = _frame(self)
        if len(frame):
            return frame
        return frame.reindex(columns=[field.name for field in dataclasses.fields(self._kind)])
