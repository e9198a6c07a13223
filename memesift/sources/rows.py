"""Records of any origin as rows of text cells."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from memesift._core.errors import InputError
from memesift._core.records import Problem
from memesift._core.text_files import MAX_LINE, TOO_LONG, Decoder

TITLE_LINES = 20  # that may stand above a header
MAX_COLUMNS = 5000
# Numbers stay as they were typed, and a raw tab inside a string is no reason to lose a row.
AS_TYPED: dict[str, Any] = {"parse_int": str, "parse_float": str, "parse_constant": lambda _: None, "strict": False}
JSON = json.JSONDecoder(**AS_TYPED)
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class EmbeddedImage:
    """An image inside the file that lists it."""

    name: str  # its id, where no column gives one
    place: Path
    content: bytes | None  # empty in a survey, and None if `place` is a file
    needs_copy: bool = False  # whether `place` does not lead back to it


class Row(NamedTuple):
    line: int
    cells: dict[str, str]  # empty cells are left out
    image: EmbeddedImage | None = None


class Table:
    """What label files, archives and standard input have in common."""

    embeds = False  # whether rows bring their images along
    is_xml = False
    needs_sidecars = True  # whether an image is rejected with its broken .json
    section: str | None = None  # where in a document the rows are

    def __init__(self, path: Path) -> None:
        self.path = path
        self.columns: dict[str, None] = {}  # an ordered set, complete once every row has been read
        self.decoder = Decoder(logs=False)
        self.remarks: list[str] = []

    @property
    def notes(self) -> list[str]:
        return [*self.decoder.notes.values(), *self.remarks]

    def __iter__(self) -> Iterator[Row | Problem]:
        raise NotImplementedError

    def survey(self) -> Iterator[Row | Problem]:
        """The same rows, without the images' bytes where that saves time."""
        return iter(self)

    def name_columns(self, names: list[str], line: int) -> None:
        repeated = [name for name, count in Counter(names).items() if name and count > 1]
        if repeated:
            raise InputError(f"{self.path}:{line}: the header repeats {', '.join(sorted(repeated))}")
        self.columns.update(dict.fromkeys(filter(None, names)))

    def problem(self, line: int, cause: str, id: str | None = None) -> Problem:
        return Problem(str(self.path), line, id, cause)

    def row(self, line: int, record: object, image: EmbeddedImage | None = None) -> Row | Problem:
        if not isinstance(record, dict):
            return self.problem(line, "expected an object with an image and a text", image.name if image else None)
        if record.keys() <= self.columns.keys() and all(type(value) is str for value in record.values()):
            # The usual row, three times as quickly: it has nothing nested, and no new column.
            return Row(line, {name: printable(value) for name, value in record.items() if value.strip()}, image)
        try:
            cells = dict(islice(_flatten(record), MAX_COLUMNS + 1))
        except RecursionError:
            return self.problem(line, "nested too deeply", image.name if image else None)
        if len(self.columns) + sum(name not in self.columns for name in cells) > MAX_COLUMNS:
            return self.problem(line, f"has more columns than the limit of {MAX_COLUMNS:,}. A list counts by its items")
        new = [name for name in cells if name not in self.columns]
        if new:  # `Label` in one row, `label` in the rest
            twins = {column.lower(): column for column in self.columns if column not in cells}
            for name in (name for name in new if name.lower() in twins):
                cells[twins.pop(name.lower())] = cells.pop(name)
        self.columns.update(dict.fromkeys(cells))
        return Row(line, {name: value for name, value in cells.items() if value.strip()}, image)

    def json_row(self, line: int, text: str, image: EmbeddedImage | None = None) -> Row | Problem:
        id = image.name if image else None
        if len(text) > MAX_LINE:
            return self.problem(line, TOO_LONG, id)
        try:
            return self.row(line, JSON.decode(text.rstrip()), image)
        except json.JSONDecodeError as error:
            return self.problem(line, f"invalid JSON at column {error.colno}: {error.msg}", id)
        except RecursionError:
            return self.problem(line, "JSON nested too deeply", id)


def printable(text: str) -> str:
    """Half an emoji, as in a clipped post, can't be hashed or stored."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def _flatten(record: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Every cell as text. `{"labels": ["a", "b"]}` gives the columns `labels.0` and `labels.1`."""
    for key, value in (_with_answers(record) if isinstance(record.get("result"), list) else record).items():
        name = printable(f"{prefix}{key}".strip())
        if isinstance(value, dict | list):
            yield from _flatten(value if isinstance(value, dict) else dict(enumerate(value)), f"{name}.")
        elif value is None or value != value:  # NaN is how pandas writes a gap
            yield name, ""
        elif name and not isinstance(value, bytes):
            yield name, str(value).lower() if isinstance(value, bool) else printable(str(value))


def _with_answers(annotation: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """Label Studio lists an annotation's answers in the order of the clicks. This puts each under its question."""
    if annotation.get("was_cancelled") is True:
        return {**annotation, "result": []}
    answers: dict[str, list[Any]] = {}
    for one in annotation["result"]:
        if isinstance(one, dict) and isinstance(value := one.get("value"), dict):
            value.pop("rle", None)  # a brush's mask, of thousands of numbers
            answer = value.get(str(one.get("type")), value.get("choices", value.get("text")))
            own = answers.setdefault(str(one.get("from_name") or "choice"), [])
            own += answer if isinstance(answer, list) else [answer] * (answer is not None)
    return {**answers, **annotation}
