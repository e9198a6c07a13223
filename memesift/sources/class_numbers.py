"""Refuse the labels 0 and 1 where they are places in a list of classes, in which `hateful` may well come first."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from memesift._core.errors import InputError
from memesift._core.text_files import read_lines
from memesift.sources import columns, labels, layout
from memesift.sources.label_column import LabelColumn
from memesift.sources.readers.document import Document
from memesift.sources.readers.table import Table
from memesift.sources.rows import JSON, Row

Classes = dict[str, str]  # each number's name

_CLASS_LIST = re.compile(
    r"classes|categories|(class|label|target) ?(names|map|mapping)"
    r"|(class|label) ?(to|2) ?idx?|idx? ?(to|2) ?(class|label)"
)
_MAY_BE_CLASS_LIST = ("labels", "names")
_NAME_OF_CLASS = re.compile(r"^(label|class|category|target)")
_MAX_BYTES = 100_000
_MAX_DEPTH = 3
_MAX_CLASSES = 100


def check_class_numbers(table: Table, column: LabelColumn, sample: Sequence[Row]) -> None:
    """Raise `InputError` if the source names the classes 0 and 1, and not plainly as negative and positive."""
    values = {labels.spelling(value) for row in sample for ballot in column.votes(row) for value in ballot}
    if column.positive or column.is_one_hot or values.isdisjoint(("0", "1")):
        return
    for place, classes in (*_listed_classes(table), *_named_beside(column, sample)):
        meanings = [labels.verdict(classes.get(number, "")) for number in ("0", "1")]
        if meanings in ([0, 1], [0, None], [None, 1]):
            continue
        shown = ", ".join(f"{number} is {classes[number][:40]!r}" for number in ("0", "1") if number in classes)
        raise InputError(
            f"{table.path}: `{column.name}` holds class numbers, and by {place}, {shown}. "
            f"Name the number of each positive class, as in --positive {int(meanings[0] != 1)}."
        )


def _listed_classes(table: Table) -> Iterator[tuple[str, Classes]]:
    """Yield the lists of classes in a document, and those in small files beside the label file."""
    if isinstance(table, Document):
        yield from _in_object(table.content, depth=1)
    if not table.is_file:
        return
    for folder in layout.search_roots(table.path.absolute().parent):
        for entry in layout.entries(folder):
            stem, _, suffix = entry.name.rpartition(".")
            if suffix in ("txt", "json") and _may_list_classes(stem) and entry.name != table.path.name:
                with suppress(InputError, OSError, ValueError, RecursionError):  # then it is no list of classes
                    yield from _if_any(entry.name, _classes_under(stem, _read_small(Path(entry))))


def _read_small(file: Path) -> object:
    if file.stat().st_size > _MAX_BYTES:
        return None
    text = "".join(read_lines(file, "latin-1"))  # which takes any bytes. The words that matter here are ASCII
    if file.suffix == ".json":
        return JSON.decode(text)
    return [line.strip() for line in text.splitlines() if line.strip()]


def _in_object(fields: dict[str, Any], depth: int) -> Iterator[tuple[str, Classes]]:
    for key, value in fields.items():
        classes = _classes_under(key, value)
        if classes:
            yield from _if_any(f"`{key}`", classes)
        elif isinstance(value, dict) and depth < _MAX_DEPTH:
            yield from _in_object(value, depth + 1)


def _may_list_classes(name: str) -> bool:
    return name in _MAY_BE_CLASS_LIST or bool(_CLASS_LIST.fullmatch(columns.plain(name)))


def _classes_under(name: str, value: object) -> Classes:
    """`labels` may also hold the rows' own labels, so it counts only with distinct names, of which one is a class's."""
    classes = _as_classes(value) if _may_list_classes(name) else {}
    if name not in _MAY_BE_CLASS_LIST:
        return classes
    names = list(classes.values())
    has_class_word = any(labels.class_of(word) is not None for word in names)
    return classes if has_class_word and len(set(names)) == len(names) else {}


def _if_any(place: str, classes: Classes) -> list[tuple[str, Classes]]:
    return [(place, classes)] if "0" in classes or "1" in classes else []


def _as_classes(value: object) -> Classes:
    """Take `["a", "b"]`, `[{"id": 0, "name": "a"}]`, `{"0": "a"}` or `{"a": 0}`."""
    classes = {}
    if isinstance(value, list) and len(value) <= _MAX_CLASSES:
        for place, item in enumerate(value):
            if isinstance(item, dict):
                classes[str(item.get("id", place))] = str(item.get("name", ""))
            else:
                classes[str(place)] = str(item)
    elif isinstance(value, dict) and len(value) <= _MAX_CLASSES:
        for key, item in value.items():
            if key.isdecimal() and isinstance(item, str):
                classes[key] = item
            elif isinstance(item, str):
                classes[item] = key
    return classes


def _named_beside(column: LabelColumn, sample: Sequence[Row]) -> Iterator[tuple[str, Classes]]:
    """Yield a column such as `label_name`, if its words for the classes always contradict the numbers."""
    names = {name for row in sample for name in row.cells if _NAME_OF_CLASS.search(name.casefold())}
    for name in sorted(names - column.members):
        words = {}
        agrees = False
        for row in sample:
            number = labels.spelling(row.cells.get(column.name, ""))
            named = labels.class_of(row.cells.get(name, ""))
            if number in ("0", "1") and named is not None:
                words[number] = row.cells[name]
                agrees = agrees or number == str(named)
        if words and not agrees and not columns.is_prediction(name):
            yield f"`{name}`", words
