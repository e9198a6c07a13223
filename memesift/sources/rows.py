"""Define records, which are as a format has them, and rows, whose cells are all text."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from memesift._core.errors import ItemError
from memesift._core.text_files import MAX_LINE, TOO_LONG

MAX_CELLS = 5000  # in one row
# Numbers stay as they were typed, and a raw tab inside a string is no reason to lose a row.
AS_TYPED: dict[str, Any] = {"parse_int": str, "parse_float": str, "parse_constant": lambda _: None, "strict": False}
JSON = json.JSONDecoder(**AS_TYPED)
_SURROGATE = re.compile("[\ud800-\udfff]")

Fields = dict[str, Any]


@dataclass(frozen=True)
class EmbeddedImage:
    """This image lies inside the source that lists it, or beside its sidecars."""

    name: str  # its id, where no column gives one
    place: Path
    content: bytes | None  # empty in a survey, and None if `place` is a file
    needs_copy: bool = False  # whether `place` does not lead back to it


class Record(NamedTuple):
    """A record is one row as its format has it, with the line where it begins."""

    line: int
    fields: Fields  # they may be nested, and of any type
    image: EmbeddedImage | None = None


class Row(NamedTuple):
    """A row is a flattened record, whose cells are all text."""

    line: int
    cells: dict[str, str]  # empty cells are left out
    image: EmbeddedImage | None = None


def printable(text: str) -> str:
    """Replace half an emoji, as a clipped post has it, since that can't be hashed or stored."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def parse_object(text: str) -> Fields:
    """Return the fields of one JSON object, or raise `ItemError`."""
    if len(text) > MAX_LINE:
        raise ItemError(TOO_LONG)
    text = text.strip()
    try:
        fields, end = JSON.raw_decode(text)
    except json.JSONDecodeError as error:
        raise ItemError(f"invalid JSON at column {error.colno}: {error.msg}") from error
    except RecursionError as error:
        raise ItemError("JSON nested too deeply") from error
    if end < len(text):
        raise ItemError(f"invalid JSON at column {end + 1}: more follows the object")
    if not isinstance(fields, dict):
        raise ItemError("expected a JSON object")
    return fields


def flatten(fields: Mapping[Any, Any]) -> dict[str, str]:
    """Return every value as text, or raise `ItemError`. The list `labels` gives the columns `labels.0` and so on."""
    cells: dict[str, str] = {}
    try:
        for name, cell in _cells(fields, prefix=""):
            cells[name] = cell
            if len(cells) > MAX_CELLS:
                raise ItemError(f"has more columns than the limit of {MAX_CELLS:,}. A list counts by its items")
    except RecursionError as error:
        raise ItemError("nested too deeply") from error
    return cells


def _cells(fields: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, str]]:
    """Yield the name and the text of each value in nested fields. Every name starts with `prefix`."""
    for key, value in fields.items():
        name = printable(f"{prefix}{key}".strip())
        if isinstance(value, dict):
            yield from _cells(value, f"{name}.")
        elif isinstance(value, list):
            yield from _cells(dict(enumerate(value[: MAX_CELLS + 1])), f"{name}.")
        elif value is None or value != value:  # NaN stands for a gap
            yield name, ""
        elif isinstance(value, bool):
            yield name, str(value).lower()
        elif name and not isinstance(value, bytes):
            yield name, printable(str(value))
