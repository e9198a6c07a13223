"""Write results, and other records with a row for each meme, as JSON Lines, CSV or Parquet."""

import csv
import dataclasses
import io
import json
import os
import re
import tempfile
import types
import typing
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from memesift._core import files
from memesift._core.errors import InputError
from memesift._core.spelling import argument
from memesift.pipeline.decide import Match
from memesift.pipeline.results import Result, filled_fields

FileWriter = Callable[[BinaryIO, Iterable[Any], Any], None]  # takes a file, the records and their dataclass

_FORMULA = tuple("=+-@\t\r\n\uff1d\uff0b\uff0d\uff20")
# Where a spreadsheet splits at semicolons, a cell begins after each, and after each line break.
_AFTER_SEMICOLON = re.compile(r'[;\r\n](?=[\s"]*[-=+@\uff1d\uff0b\uff0d\uff20])')
_ROW_GROUP = 5000


def writer_for(out: Path, name: str = "out") -> FileWriter:
    """Return the function that writes the format of this file's suffix. `name` is the argument's, for errors."""
    writers = {
        ".jsonl": _write_json_lines,
        ".ndjson": _write_json_lines,
        ".csv": _write_csv,
        ".parquet": _write_parquet,
    }
    if out.suffix.lower() not in writers or out.is_dir():
        raise InputError(f"{argument(name, out)}: expected a file whose name ends in .jsonl, .csv or .parquet")
    return writers[out.suffix.lower()]


def refuse_if_edited(out: Path, name: str = "out") -> None:
    """Refuse to replace a file that `replacing_results` has not written, or that has changed since."""
    if out.is_file():
        status = out.stat()
        if status.st_size and status.st_mtime_ns != _marked_time(status):
            raise InputError(
                f"{argument(name, out)}: exists, and has been edited or copied since memesift wrote it, so it may hold "
                "someone's work. Move or delete it, or name another file."
            )


@contextmanager
def replacing_results(out: Path, name: str = "out") -> Iterator[BinaryIO]:
    """Open a file that takes the place of `out` when it is complete, unless that has been edited meanwhile."""
    with files.replacing(out) as file:
        yield file
        refuse_if_edited(out, name)
        file.flush()
        _mark(Path(file.name))  # before it takes that place, so that no kill leaves it there without its mark
    _mark(out)  # some systems set a file's time when it is closed


def _mark(file: Path) -> None:
    """Set a file's modification time so that `refuse_if_edited` can tell that it has not been changed since."""
    status = file.stat()
    with suppress(OSError):  # some file systems keep their own times
        os.utime(file, ns=(status.st_atime_ns, _marked_time(status)))


def _marked_time(status: os.stat_result) -> int:
    """Return a file's time with microseconds that follow from its size. Any later write gives it others."""
    seconds = status.st_mtime_ns // 10**9
    microseconds = 1 + (seconds + status.st_size) % 999
    return seconds * 10**9 + microseconds * 1000


def _write_json_lines(file: BinaryIO, records: Iterable[Any], kind: Any) -> None:
    """Write each record as one line of JSON. A `Result` leaves out its empty fields."""
    fields_of = filled_fields if kind is Result else vars
    for record in records:
        line = json.dumps(record, default=fields_of, allow_nan=False)
        file.write(line.encode() + b"\n")


def _write_csv(file: BinaryIO, records: Iterable[Any], kind: Any) -> None:
    """Write records of the dataclass `kind` as CSV. Each field of a result's match gets a column `match_NAME`."""
    # Without a byte-order mark, spreadsheets misread UTF-8.
    text = io.TextIOWrapper(file, "utf-8-sig", errors="replace", newline="")
    names = [field.name for field in dataclasses.fields(kind) if field.name != "match"]
    match_names = [field.name for field in dataclasses.fields(Match)] if kind is Result else []
    try:
        writer = csv.writer(text)
        writer.writerow(names + [f"match_{name}" for name in match_names])
        for record in records:
            fields = asdict(record)
            if kind is Result:
                fields["evidence"] = json.dumps(record.evidence, default=filled_fields, ensure_ascii=False)
            match = fields.get("match") or {}
            values = [fields.get(name) for name in names]
            values += [match.get(name) for name in match_names]
            writer.writerow([_cell(value) for value in values])
    finally:
        text.detach()


def _cell(value: object) -> object:
    """Return a value as a CSV cell that no spreadsheet runs as a formula.

    An apostrophe marks what begins like a formula as text. Dicts, lists and bools become JSON.
    """
    if isinstance(value, dict | list | bool):
        return json.dumps(value, ensure_ascii=False).replace(";", "\\u003b")
    if not isinstance(value, str):
        return value
    marked = _AFTER_SEMICOLON.sub(r"\g<0>'", value)
    return f"'{marked}" if marked.lstrip(" ").startswith(_FORMULA) else marked


def _write_parquet(file: BinaryIO, records: Iterable[Any], kind: Any) -> None:
    """Write records of the dataclass `kind` as Parquet. Each of the user's columns becomes `columns.NAME`.

    Those columns' names are known only at the end, so the rows wait in a temporary file.
    """
    import pyarrow.parquet

    schema = pyarrow.schema(_arrow_type(kind))
    rows = (asdict(record) for record in records)
    user_columns: dict[str, None] = {}  # a set that keeps its order
    with tempfile.TemporaryFile() as waiting:
        with pyarrow.parquet.ParquetWriter(waiting, schema) as writer:
            while group := list(islice(rows, _ROW_GROUP)):
                writer.write_table(pyarrow.Table.from_pylist(group, schema))
                for row in group:
                    user_columns |= dict.fromkeys(row.get("columns") or ())
        written = pyarrow.parquet.ParquetFile(waiting)
        final_schema = _expand_user_columns(schema.empty_table(), user_columns).schema
        with pyarrow.parquet.ParquetWriter(file, final_schema) as writer:
            for number in range(written.num_row_groups):
                table = written.read_row_group(number).cast(schema)
                writer.write_table(_expand_user_columns(table, user_columns))


def _expand_user_columns(table: Any, names: Iterable[str]) -> Any:
    """Replace an Arrow table's map `columns`, if it has one, by a column `columns.NAME` for each of these names."""
    import pyarrow

    if "columns" not in table.column_names:
        return table
    rows = [dict(pairs or ()) for pairs in table["columns"].to_pylist()]
    table = table.drop_columns("columns")
    for name in names:
        column = pyarrow.array([row.get(name) for row in rows], pyarrow.string())
        table = table.append_column(f"columns.{name}", column)
    return table


def _arrow_type(kind: Any) -> Any:
    """Return the Arrow type for a type annotation, so that a column that is empty at first still has its type."""
    import pyarrow

    origin = typing.get_origin(kind)
    parts = typing.get_args(kind)
    if dataclasses.is_dataclass(kind):
        return pyarrow.struct({name: _arrow_type(part) for name, part in typing.get_type_hints(kind).items()})
    if origin in (typing.Union, types.UnionType):
        return _arrow_type(parts[0])
    if origin is list:
        return pyarrow.list_(_arrow_type(parts[0]))
    if origin is dict:
        return pyarrow.map_(_arrow_type(parts[0]), _arrow_type(parts[1]))
    scalars = {float: pyarrow.float64(), int: pyarrow.int64(), bool: pyarrow.bool_()}
    return scalars.get(kind, pyarrow.string())
