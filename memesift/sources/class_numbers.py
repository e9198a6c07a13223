"""Refuse the labels 0 and 1 where they are places in a list of classes, in which `hateful` may well come first."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from memesift._core.errors import InputError
from memesift._core.spelling import argument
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
_NUMBERS = ("0", "1")
_MAX_BYTES = 100_000
_MAX_DEPTH = 3
_MAX_CLASSES = 100


def check_class_numbers(table: Table, column: LabelColumn, sample: Sequence[Row]) -> None:
    """Raise `InputError` if the source names the classes 0 and 1, and not plainly as negative and positive."""
    if column.positive or column.is_one_hot:
        return
    if not any(labels.spelling(value) in _NUMBERS for value in column.values_in(sample)):
        return
    for place, classes in (*_listed_classes(table), *_contradicting_columns(column, sample)):
        numbers = [number for number in _NUMBERS if number in classes]
        meanings = [labels.verdict(classes.get(number, "")) for number in _NUMBERS]
        if not numbers or meanings in ([0, 1], [0, None], [None, 1]):
            continue
        shown = ", ".join(f"{number} is {classes[number][:40]!r}" for number in numbers)
        likely_positive = "0" if meanings[0] == 1 else "1"
        raise InputError(
            f"{table.path}: `{column.name}` holds class numbers, and by {place}, {shown}. "
            f"Name the number of each positive class, as in {argument('positive', [likely_positive])}."
        )


def _listed_classes(table: Table) -> Iterator[tuple[str, Classes]]:
    """Yield the lists of classes in a document and in small files beside it, each after the name of its place."""
    if isinstance(table, Document):
        yield from _classes_in_object(table.content, depth=1)
    if not table.is_file:
        return
    for folder in layout.search_roots(table.path.absolute().parent):
        for entry in layout.entries(folder):
            stem, _, suffix = entry.name.rpartition(".")
            if suffix in ("txt", "json") and _may_list_classes(stem) and entry.name != table.path.name:
                with suppress(InputError, OSError, ValueError, RecursionError):  # then it is no list of classes
                    yield entry.name, _classes_under(stem, _read_small(Path(entry)))


def _read_small(file: Path) -> object:
    """Return a JSON file's value, or a text file's filled lines. Return None if the file is too large."""
    if file.stat().st_size > _MAX_BYTES:
        return None
    text = "".join(read_lines(file, "latin-1"))  # which takes any bytes. The words that matter here are ASCII
    if file.suffix == ".json":
        return JSON.decode(text)
    return [line.strip() for line in text.splitlines() if line.strip()]


def _classes_in_object(fields: dict[str, Any], depth: int) -> Iterator[tuple[str, Classes]]:
    """Yield each list of classes in a JSON object, after its key. `depth` is the object's own, from 1."""
    for key, value in fields.items():
        classes = _classes_under(key, value)
        if classes:
            yield f"`{key}`", classes
        elif isinstance(value, dict) and depth < _MAX_DEPTH:
            yield from _classes_in_object(value, depth + 1)


def _may_list_classes(name: str) -> bool:
    """Tell whether a key or a file's stem is a usual name for a list of classes, such as `id2label`."""
    return name in _MAY_BE_CLASS_LIST or bool(_CLASS_LIST.fullmatch(columns.plain(name)))


def _classes_under(name: str, value: object) -> Classes:
    """Return the classes that a key or file called `name` lists in `value`, or none if it is no list of classes.

    `labels` may also hold the rows' own labels, so it counts only with distinct names, of which one is a class's.
    """
    classes = _as_classes(value) if _may_list_classes(name) else {}
    if name not in _MAY_BE_CLASS_LIST:
        return classes
    names = list(classes.values())
    has_class_word = any(labels.class_of(word) is not None for word in names)
    return classes if has_class_word and len(set(names)) == len(names) else {}


def _as_classes(value: object) -> Classes:
    """Return each number's class, from `["a", "b"]`, `[{"id": 0, "name": "a"}]`, `{"0": "a"}` or `{"a": 0}`."""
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


def _contradicting_columns(column: LabelColumn, sample: Sequence[Row]) -> Iterator[tuple[str, Classes]]:
    """Yield each column such as `label_name` whose words always contradict the labels 0 and 1, with its words."""
    names = {name for row in sample for name in row.cells if _NAME_OF_CLASS.search(name.casefold())}
    for name in sorted(names - column.members):
        words = {}
        agrees = False
        for row in sample:
            number = labels.spelling(row.cells.get(column.name, ""))
            named = labels.class_of(row.cells.get(name, ""))
            if number in _NUMBERS and named is not None:
                words[number] = row.cells[name]
                agrees = agrees or number == str(named)
        if words and not agrees and not columns.is_prediction(name):
            yield f"`{name}`", words
