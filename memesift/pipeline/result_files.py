"""Results, and per-meme predictions, as JSON Lines, CSV or Parquet."""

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

FileWriter = Callable[[BinaryIO, Iterable[Any], Any], None]  # the records, and their dataclass

_FORMULA = tuple("=+-@\t\r\n\uff1d\uff0b\uff0d\uff20")
# Where a spreadsheet splits at semicolons, a cell begins after each, and after each line break.
_AFTER_SEMICOLON = re.compile(r'[;\r\n](?=[\s"]*[-=+@\uff1d\uff0b\uff0d\uff20])')
_ROW_GROUP = 5000


def writer_for(out: Path, name: str = "out") -> FileWriter:
    writers = {".jsonl": _json_lines, ".ndjson": _json_lines, ".csv": _csv, ".parquet": _parquet}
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
    status = file.stat()
    with suppress(OSError):  # some file systems keep their own times
        os.utime(file, ns=(status.st_atime_ns, _marked_time(status)))


def _marked_time(status: os.stat_result) -> int:
    """Return a file's time with microseconds that follow from its size. Any later write gives it others."""
    seconds = status.st_mtime_ns // 10**9
    microseconds = 1 + (seconds + status.st_size) % 999
    return seconds * 10**9 + microseconds * 1000


def _json_lines(file: BinaryIO, results: Iterable[Any], kind: Any) -> None:
    for result in results:
        file.write(
            json.dumps(result, default=filled_fields if kind is Result else vars, allow_nan=False).encode() + b"\n"
        )


def _csv(file: BinaryIO, results: Iterable[Any], kind: Any) -> None:
    """With a byte-order mark, without which spreadsheets misread UTF-8."""
    text = io.TextIOWrapper(file, "utf-8-sig", errors="replace", newline="")
    own = [field.name for field in dataclasses.fields(kind) if field.name != "match"]
    matched = [field.name for field in dataclasses.fields(Match) if kind is Result]
    try:
        (table := csv.writer(text)).writerow([*own, *(f"match_{name}" for name in matched)])
        for result in results:
            fields = asdict(result)
            if kind is Result:
                fields["evidence"] = json.dumps(result.evidence, default=filled_fields, ensure_ascii=False)
            table.writerow(map(_cell, [*map(fields.get, own), *map((fields.get("match") or {}).get, matched)]))
    finally:
        text.detach()


def _cell(value: object) -> object:
    """A spreadsheet would run what begins like a formula. An apostrophe marks it as text."""
    if isinstance(value, dict | list | bool):
        return json.dumps(value, ensure_ascii=False).replace(";", "\\u003b")
    if not isinstance(value, str):
        return value
    marked = _AFTER_SEMICOLON.sub(r"\g<0>'", value)
    return f"'{marked}" if marked.lstrip(" ").startswith(_FORMULA) else marked


def _parquet(file: BinaryIO, results: Iterable[Any], kind: Any) -> None:
    """Each of the user's columns becomes `columns.NAME`. Their names are known only at the end, so rows wait."""
    import pyarrow.parquet

    schema = pyarrow.schema(_arrow_type(kind))
    rows = map(asdict, results)
    names: dict[str, None] = {}
    with tempfile.TemporaryFile() as waiting:
        with pyarrow.parquet.ParquetWriter(waiting, schema) as writer:
            while group := list(islice(rows, _ROW_GROUP)):
                writer.write_table(pyarrow.Table.from_pylist(group, schema))
                names |= dict.fromkeys(name for row in group for name in row.get("columns") or ())
        written = pyarrow.parquet.ParquetFile(waiting)
        with pyarrow.parquet.ParquetWriter(file, _spread(schema.empty_table(), names).schema) as writer:
            for number in range(written.num_row_groups):
                writer.write_table(_spread(written.read_row_group(number).cast(schema), names))


def _spread(table: Any, names: Iterable[str]) -> Any:
    import pyarrow

    if "columns" not in table.column_names:
        return table
    cells = [dict(pairs or ()) for pairs in table["columns"].to_pylist()]
    table = table.drop_columns("columns")
    for name in names:
        table = table.append_column(
            f"columns.{name}", pyarrow.array([row.get(name) for row in cells], pyarrow.string())
        )
    return table


def _arrow_type(kind: Any) -> Any:
    """From the records' annotations, so that a column that is empty at first still has its type."""
    import pyarrow

    origin = typing.get_origin(kind)
    parts = typing.get_args(kind)
    if dataclasses.is_dataclass(kind):
        return pyarrow.struct({name: _arrow_type(part) for name, part in typing.get_type_hints(kind).items()})
    if origin in (typing.Union, types.UnionType):
        return _arrow_type(parts[0])
    if origin in (list, dict):
        return (pyarrow.list_ if origin is list else pyarrow.map_)(*map(_arrow_type, parts))
    return {float: pyarrow.float64(), int: pyarrow.int64(), bool: pyarrow.bool_()}.get(kind, pyarrow.string())
