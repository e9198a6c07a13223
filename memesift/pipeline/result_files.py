"""Results, and per-meme predictions, as JSON Lines, CSV or Parquet."""

import csv
import dataclasses
import io
import json
import re
import types
import typing
from collections.abc import Callable, Iterable
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from memesift._core.errors import InputError
from memesift.pipeline.decide import Match
from memesift.pipeline.results import Result, filled_fields

FileWriter = Callable[[BinaryIO, Iterable[Any], Any], None]  # the records, and their dataclass

_FORMULA = tuple("=+-@\t\r\n\uff1d\uff0b\uff0d\uff20")
# Where a spreadsheet splits at semicolons, a cell begins after each.
_AFTER_SEMICOLON = re.compile(r';(?=[\s"]*[-=+@\uff1d\uff0b\uff0d\uff20])')
_ROW_GROUP = 5000


def writer_for(out: Path, flag: str = "--out") -> FileWriter:
    writers = {".jsonl": _json_lines, ".ndjson": _json_lines, ".csv": _csv, ".parquet": _parquet}
    if out.suffix.lower() not in writers or out.is_dir():
        raise InputError(f"{flag} {out}: expected a file whose name ends in .jsonl, .csv or .parquet")
    return writers[out.suffix.lower()]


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
    marked = _AFTER_SEMICOLON.sub(";'", value)
    return f"'{marked}" if marked.lstrip(" ").startswith(_FORMULA) else marked


def _parquet(file: BinaryIO, results: Iterable[Any], kind: Any) -> None:
    import pyarrow.parquet

    schema = pyarrow.schema(_arrow_type(kind))
    rows = map(asdict, results)
    with pyarrow.parquet.ParquetWriter(file, schema) as table:
        while group := list(islice(rows, _ROW_GROUP)):
            table.write_table(pyarrow.Table.from_pylist(group, schema))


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
