"""Refuse the labels 0 and 1 where they are places in a list of classes, in which `hateful` may well come first."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from memesift._core.errors import InputError
from memesift._core.text_files import read_lines
from memesift.sources import columns, labels
from memesift.sources.label_column import LabelColumn
from memesift.sources.readers.document import Document
from memesift.sources.readers.table import Table
from memesift.sources.rows import Row

Classes = dict[str, str]  # each number's name

_CLASS_LIST = re.compile(r"classes|categories|(class|label|target) ?(names|map|mapping|to (id|idx))|id2label|label2id")
_NAME_OF_CLASS = re.compile(r"label|class|category")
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
    """Yield the lists of classes in a document, and that of a `classes.txt` beside the file."""
    if isinstance(table, Document):
        yield from _in_object(table.content, depth=1)
    if table.is_file:
        with suppress(InputError):  # there is none
            lines = islice(read_lines(table.path.with_name("classes.txt")), _MAX_CLASSES)
            names = [line.strip() for line in lines if line.strip()]
            yield from _if_any("classes.txt", _as_classes(names))


def _in_object(fields: dict[str, Any], depth: int) -> Iterator[tuple[str, Classes]]:
    for key, value in fields.items():
        classes = _as_classes(value)
        has_class_word = any(labels.class_of(name) is not None for name in classes.values())
        is_list_of_names = isinstance(value, list) and all(isinstance(name, str) for name in value)
        is_distinct = len(set(classes.values())) == len(classes)
        if _CLASS_LIST.fullmatch(columns.plain(key)):
            yield from _if_any(f"`{key}`", classes)
        elif key in ("labels", "names") and is_list_of_names and is_distinct and has_class_word:
            yield f"`{key}`", classes
        elif isinstance(value, dict) and depth < _MAX_DEPTH:
            yield from _in_object(value, depth + 1)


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
            if key.isdecimal():
                classes[key] = str(item)
            elif isinstance(item, str):
                classes[item] = key
    return classes


def _named_beside(column: LabelColumn, sample: Sequence[Row]) -> Iterator[tuple[str, Classes]]:
    """Yield a column such as `label_name` that has one class word for each number."""
    names = {name for row in sample for name in row.cells if _NAME_OF_CLASS.search(name.casefold())}
    for name in sorted(names - column.members):
        rows = [row for row in sample if name in row.cells and column.name in row.cells]
        pairs = {(labels.spelling(row.cells[column.name]), row.cells[name]) for row in rows}
        classes = dict(pairs)
        are_class_words = all(labels.class_of(word) is not None for word in classes.values())
        is_one_to_one = len(pairs) == len(classes) == len(set(classes.values()))
        if len(classes) > 1 and are_class_words and is_one_to_one and not columns.is_prediction(name):
            yield from _if_any(f"`{name}`", classes)
