"""Records as pandas frames, as tables in a notebook, and as JSON."""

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


def json_fields(record: Any) -> dict[str, Any]:
    """A `default` for `json.dumps`. Bulk fields, such as per-meme predictions, have no repr and stay out."""
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record) if field.repr}


def flat(record: Any, *, without: Iterable[str] = (), prefix: str = "") -> dict[str, Any]:
    """One row. Nested records and mappings become `outer.inner`, and intervals `auroc_low` and `auroc_high`."""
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
            row |= dict(zip((f"{prefix}{name}_low", f"{prefix}{name}_high"), intervals[name], strict=True))
    return row


def _frame(rows: Iterable[Any]) -> DataFrame:
    import pandas

    return pandas.DataFrame(list(map(flat, rows)))


def table_html(frame: DataFrame, notes: Iterable[str]) -> str:
    table: str = frame.to_html(max_rows=MAX_SHOWN_ROWS, max_cols=40, float_format="{:.3f}".format, na_rep="")
    return table + "".join(f"<p>Note: {html.escape(note)}</p>" for note in notes)


class Tabular:
    """A result that is also a table. By default, it is the only row."""

    def _rows(self) -> Iterable[Any]:
        return [flat(self, without=["notes"])]

    def to_pandas(self) -> DataFrame:
        """The result as a pandas frame. A notebook shows this table, with any notes."""
        return _frame(self._rows())

    def _repr_html_(self) -> str:
        return table_html(self.to_pandas(), getattr(self, "notes", ()))


class Records(list[T], Tabular):
    """A list with `to_pandas()`."""

    def _rows(self) -> Iterable[Any]:
        return self


class RecordStream(Generator[T, None, None]):
    """A generator with `to_pandas()`, which takes the records that are left."""

    def __init__(self, records: Generator[T, None, None]) -> None:
        self._records = records

    def send(self, value: None) -> T:
        return self._records.send(value)

    def throw(self, *error: Any) -> T:
        return self._records.throw(*error)

    def to_pandas(self) -> DataFrame:
        return _frame(self)
