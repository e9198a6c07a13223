"""Read the rows of a JSON object that is a table: keyed by image, id, split, class or column."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from memesift._core import splits
from memesift.sources import columns
from memesift.sources.image_names import holds_image_name, looks_like_image
from memesift.sources.labels import class_of
from memesift.sources.rows import Fields

Item = tuple[int, Any]  # a row with its line, or else with its number

_ROW_NUMBER = re.compile(r"0|[1-9]\d{0,6}")
_ANY_DEPTH = 100


def as_table(table: Fields, chosen: Mapping[str, str]) -> list[list[Item]] | None:
    """Return a JSON object's rows, in one group for each split or class, or None if it is no table."""
    parts = list(table.values())
    if not parts:
        return None
    if all(map(looks_like_image, table)):
        rows = [part if isinstance(part, dict) else {"label": part} for part in parts]
        return [indexed(zip(table, rows, strict=True))]
    groups = _by_split_or_class(table)
    if groups:
        return groups
    if all(isinstance(part, list) for part in parts):
        return _from_lists(table, chosen)
    if not all(isinstance(part, dict) for part in parts):
        return None
    if _is_by_column(table, chosen):
        return [_transposed(table)]
    are_alike = all(scalar_keys(part) and part.keys() & parts[0].keys() for part in parts)
    return [indexed(table.items())] if are_alike else None


def scalar_keys(fields: Fields) -> list[str]:
    """Return the keys whose values are neither lists nor objects."""
    return [key for key, value in fields.items() if not isinstance(value, dict | list)]


def numbered(rows: Iterable[Any]) -> list[Item]:
    """Pair each row with its line if it knows it, and else with its number from 1."""
    return [(getattr(row, "line", number), row) for number, row in enumerate(rows, 1)]


def indexed(keyed_rows: Iterable[tuple[Any, Fields | None]]) -> list[Item]:
    """Put each key into its row: as the `id`, unless the rows have ids or the keys are row numbers."""
    pairs = [(str(key), row) for key, row in keyed_rows]
    first_row = pairs[0][1] if pairs else None
    has_ids = "id" in columns.assign_roles(list(first_row or ()), {})
    are_numbers = all(_ROW_NUMBER.fullmatch(key) for key, _ in pairs)
    name = "index" if has_ids or are_numbers else "id"
    items: list[Item] = []
    for number, (key, row) in enumerate(pairs, 1):
        fields = None if row is None else {name: key} | row
        items.append((getattr(row, "line", number), fields))
    return items


def _by_split_or_class(table: Fields) -> list[list[Item]] | None:
    """Return the rows of an object such as `{"train": [...], "test": [...]}`, or None for any other shape."""
    for role, meaning in (("split", splits.from_folder_name), ("label", class_of)):
        lists = {key: part for key, part in table.items() if isinstance(part, list) and meaning(key) is not None}
        rest = [part for key, part in table.items() if key not in lists]
        if not lists:
            continue
        if not rest or (holds_image_name(lists, _ANY_DEPTH) and not holds_image_name(rest, _ANY_DEPTH)):
            return [_with_field(role, key, rows) for key, rows in lists.items()]
    return None


def _with_field(name: str, cell: str, rows: list[Any]) -> list[Item]:
    """Return the numbered rows, each with the field `name` set to `cell` unless it has its own.

    A row that is just a string is an image's name.
    """
    items = []
    for line, row in numbered(rows):
        if isinstance(row, str):
            row = {"image": row}
        if isinstance(row, dict):
            row = {name: cell} | row
        items.append((line, row))
    return items


def _from_lists(table: dict[str, list[Any]], chosen: Mapping[str, str]) -> list[list[Item]] | None:
    """Return the rows of an object whose lists are columns of one length, or None if they are not."""
    lengths = {len(cells) for cells in table.values()}
    holds_objects = any(cells and isinstance(cells[0], dict) for cells in table.values())
    if len(lengths) > 1 or holds_objects:
        return None
    by_column = {}
    for name, cells in table.items():
        by_column[name] = {str(number): cell for number, cell in enumerate(cells)}
    return [_transposed(by_column)] if _is_by_column(by_column, chosen) else None


def _is_by_column(table: dict[str, Fields], chosen: Mapping[str, str]) -> bool:
    """Tell whether the outer keys are columns and the inner ones rows, and not the other way round."""
    longest = max(table.values(), key=len).keys()
    outer_has_key = any(columns.is_key(outer, chosen) for outer in table)
    inner_keys = {inner for part in table.values() for inner in part}
    has_gaps = any(part.keys() != longest for part in table.values())
    if has_gaps and not (outer_has_key and inner_keys <= longest):
        return False
    if any(columns.is_key(inner, chosen) for inner in inner_keys):
        return False
    if outer_has_key or all(map(looks_like_image, next(iter(table.values())))):
        return True
    outers_with_images = set()
    inners_with_images = set()
    for outer, part in table.items():
        for inner, cell in part.items():
            if isinstance(cell, str) and looks_like_image(cell):
                outers_with_images.add(outer)
                inners_with_images.add(inner)
    if len(outers_with_images) != len(inners_with_images):  # images lie in few columns, and in many rows
        return len(outers_with_images) < len(inners_with_images)
    return bool(columns.assign_roles(list(table), {})) or all(inner.isdecimal() for inner in inner_keys)


def _transposed(table: dict[str, Fields]) -> list[Item]:
    """Return the rows of a table that maps each column to its cells, which are keyed by row."""
    rows = {}
    for key in max(table.values(), key=len):
        rows[key] = {name: cells.get(key) for name, cells in table.items()}
    return indexed(rows.items())
