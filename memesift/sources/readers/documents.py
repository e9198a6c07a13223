"""The rows inside one JSON object or XML document: a chat's messages, a pandas frame, a labelling tool's images."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.parsers import expat

from memesift._core import splits
from memesift._core.errors import InputError
from memesift.sources import columns
from memesift.sources.labels import class_of
from memesift.sources.names import looks_like_image
from memesift.sources.rows import AS_TYPED

MAX_DOCUMENT = 200_000_000  # bytes. It is held in memory as objects, at about ten times its size
MAX_DEPTH = 100
_BRACE = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?|[{}]')
_ROW_NUMBER = re.compile(r"0|[1-9]\d{0,6}")

Record = tuple[int, Any]  # with its line


class Located(dict[str, Any]):
    """An object, and the line where it begins."""

    __slots__ = ("line",)
    line: int


def _located(fields: Any, line: int) -> Located:
    (found := Located(fields)).line = line
    return found


def parse_json(text: str) -> Any:
    """Raises `JSONDecodeError` and `RecursionError`."""

    def lines() -> Iterator[int]:
        """Of each object, in the order of their ends, which is that of the decoder's calls."""
        line = 1
        counted = 0
        opened = []
        for token in _BRACE.finditer(text):
            if text[token.start()] == "{":
                line += text.count("\n", counted, token.start())
                counted = token.start()
                opened.append(line)
            elif text[token.start()] == "}":
                yield opened.pop()

    starts = lines()
    return json.loads(text, object_pairs_hook=lambda pairs: _located(pairs, next(starts)), **AS_TYPED)


def parse_xml(path: Path) -> Located:
    """In JSON's shape: attributes and bare texts are fields, and children of one name a list."""
    parser = expat.ParserCreate()
    opened = [_located({}, 1)]
    texts = list[str]()

    def start(_: str, attributes: dict[str, str]) -> None:
        if len(opened) > MAX_DEPTH:
            raise RecursionError
        opened.append(_located(attributes, parser.CurrentLineNumber))
        texts.clear()

    def end(name: str) -> None:
        element = opened.pop()
        text = "".join(texts).strip()
        texts.clear()
        if text and element:
            element["value"] = text
        if element.keys() == {"name", "value"} and str(element["name"]) not in opened[-1] and len(opened) > 1:
            opened[-1][str(element["name"])] = element["value"]  # as CVAT gives a tag's attributes
        elif not element and name not in opened[-1]:
            opened[-1][name] = text
        else:
            siblings = opened[-1].setdefault(name, [])
            if not isinstance(siblings, list):
                siblings = opened[-1][name] = [siblings]
            siblings.append(element or text)

    def refuse(*_: object) -> None:
        raise InputError(f"{path}:{parser.CurrentLineNumber}: XML that declares entities is not read")

    parser.StartElementHandler = start
    parser.EndElementHandler = end
    parser.CharacterDataHandler = texts.append
    parser.EntityDeclHandler = refuse
    try:
        parser.Parse(path.read_bytes(), True)
    except (expat.ExpatError, LookupError, ValueError) as error:
        raise InputError(f"{path}:{parser.CurrentLineNumber}: invalid XML: {error}") from error
    ((root, *_),) = (value if isinstance(value, list) else [None] for value in opened[0].values())
    return root or _located({}, 1)


@dataclass
class Section:
    """The records at one path, such as `chats.list.messages`, in one group for each list."""

    groups: list[list[Record]] = field(default_factory=list)

    def __iter__(self) -> Iterator[Record]:
        """Where ids start anew in each group, the group's number goes before them."""
        ids = [{str(one["id"]) for _, one in group if isinstance(one, dict) and "id" in one} for group in self.groups]
        repeat = len(set[str]().union(*ids)) < sum(map(len, ids))
        for number, group in enumerate(self.groups, 1):
            for line, one in group:
                is_renamed = repeat and isinstance(one, dict) and "id" in one and "split" not in one
                yield line, one | {"id": f"{number}/{one['id']}"} if is_renamed else one

    def records(self) -> Iterator[dict[str, Any]]:
        return (one for group in self.groups for _, one in group if isinstance(one, dict))


def find_rows(
    path: Path, document: dict[str, Any], is_key: Callable[[str], bool], chosen: str | None
) -> tuple[str, list[Record], list[str]] | None:
    """Where the rows are, the rows, and notes. None if the object is itself one row."""
    sections: defaultdict[str, Section] = defaultdict(Section)
    _collect(document, "", sections, is_key, 0)
    if chosen is not None:
        if chosen not in sections:
            known = ", ".join(filter(None, sections))[:300] or "none"
            raise InputError(f"{path}: --column rows={chosen}: no such list. Its lists are {known}.")
        return chosen, list(sections[chosen]), []
    if _has_image(document, 0) or ("annotations" in document and _has_image(document.get("data"), 0)):  # or one task
        return None
    fields = {name: list({key: 0 for one in own.records() for key in one}) for name, own in sections.items()}
    says = {name: bool({"text", "label"} & columns.assign_roles(keys, {}).keys()) for name, keys in fields.items()}
    counts = {name: sum(_has_image(one, MAX_DEPTH) for one in own.records()) for name, own in sections.items()}
    if not any(counts.values()):  # ids must name them
        if {"text", "label"} & columns.assign_roles(_scalars(document), {}).keys() and any(map(is_key, document)):
            return None
        keyed = [name for name, keys in fields.items() if "index" in keys or any(map(is_key, keys))]
        counts = {name: sum(map(len, sections[name].groups)) for name in keyed if not name.endswith("schema.fields")}
    # A list inside the rows is their attachments, unless its items have words or verdicts of their own.
    found = [name for name, count in counts.items() if count]
    whole = [name for name in found if says[name] and any(_has_image(one, 0) for one in sections[name].records())]
    found = [name for name in found if not any(_is_inside(name, other) for other in (whole if says[name] else found))]
    found = [name for name in found if not any(_is_inside(other, name) for other in found)]
    if not found:
        return None
    best = max(found, key=lambda name: (says[name], counts[name]))
    notes = [
        f"{path}: read the rows of `{best}`, and not {counts[name]:,} of `{name}`. For those: --column rows={name}"
        for name in found[:5]
        if name != best
    ]
    beside = [
        name for name in sections if name and "." not in name and name not in found and not _is_inside(best, name)
    ]
    if beside and best and not says[best]:
        notes.append(f"{path}: read the rows of `{best}`, and no labels from {', '.join(beside[:5])}. Join them first.")
    return best, list(sections[best]), notes


def _is_inside(name: str, outer: str) -> bool:
    return name != outer and name.startswith(f"{outer}." if outer else "")


def _scalars(record: dict[str, Any]) -> list[str]:
    return [key for key, value in record.items() if not isinstance(value, dict | list)]


def _has_image(value: object, depth: int) -> bool:
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return depth >= 0 and any(_has_image(part, depth - 1) for part in parts)
    return isinstance(value, str) and looks_like_image(value)


def _collect(value: Any, name: str, sections: dict[str, Section], is_key: Callable[[str], bool], depth: int) -> None:
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, list):
        if any(isinstance(one, dict) for one in value):
            sections[name].groups.append([(getattr(one, "line", number), one) for number, one in enumerate(value, 1)])
        children = [(key, part) for one in value if isinstance(one, dict) for key, part in one.items()]
    elif depth < 3 and not sections.get(name.rpartition(".")[0]) and (groups := _as_frame(value, is_key)):
        sections[name].groups += groups
        return
    else:
        children = list(value.items())
    for key, part in children:
        if isinstance(part, dict | list):
            _collect(part, f"{name}.{key}" if name else key, sections, is_key, depth + 1)


def _as_frame(value: dict[str, Any], is_key: Callable[[str], bool]) -> list[list[Record]] | None:
    """The rows of an object that is a table: by column, by index, by split or class, or as `columns` and `data`."""
    parts = list(value.values())
    names = value.get("columns")
    if isinstance(names, list) and isinstance(data := value.get("data"), list):
        index = value["index"] if isinstance(value.get("index"), list) and len(value["index"]) == len(data) else None
        fits = [isinstance(cells, list) and len(cells) == len(names) for cells in data]
        rows = [
            dict(zip(map(str, names), cells, strict=True)) if fit else None
            for cells, fit in zip(data, fits, strict=True)
        ]
        return [_indexed(zip(index or range(len(rows)), rows, strict=True))]
    if parts and all(map(looks_like_image, value)):
        return [_indexed((key, part if isinstance(part, dict) else {"label": part}) for key, part in value.items())]
    for role, meaning in (("split", splits.from_folder_name), ("label", class_of)):
        lists = {key: part for key, part in value.items() if isinstance(part, list) and meaning(key) is not None}
        rest = [part for key, part in value.items() if key not in lists]
        if lists and (not rest or (_has_image(lists, MAX_DEPTH) and not _has_image(rest, MAX_DEPTH))):
            return [_with_field(role, key, part) for key, part in lists.items()]
    if parts and all(isinstance(part, list) for part in parts):
        if len(set(map(len, parts))) > 1 or any(isinstance(cell, dict) for part in parts for cell in part[:1]):
            return None
        value = {key: {str(row): cell for row, cell in enumerate(part)} for key, part in value.items()}
        return [_transposed(value)] if _is_by_column(value, is_key) else None
    if not parts or not all(isinstance(part, dict) for part in parts):
        return None
    if _is_by_column(value, is_key):
        return [_transposed(value)]
    is_alike = all(_scalars(part) and part.keys() & parts[0].keys() for part in parts)
    return [_indexed(value.items())] if is_alike else None


def _with_field(name: str, cell: str, records: list[Any]) -> list[Record]:
    rows = ({"image": one} if isinstance(one, str) else one for one in records)
    return [
        (getattr(one, "line", number), {name: cell} | one if isinstance(one, dict) else one)
        for number, one in enumerate(rows, 1)
    ]


def _is_by_column(value: dict[str, dict[Any, Any]], is_key: Callable[[str], bool]) -> bool:
    """pandas' default, against its `index` orientation. Columns have known names, or the images are all in few."""
    longest = max(value.values(), key=len).keys()
    has_gaps = any(part.keys() != longest for part in value.values())
    if has_gaps and not (any(map(is_key, value)) and all(part.keys() <= longest for part in value.values())):
        return False
    cells = [(outer, inner, cell) for outer, part in value.items() for inner, cell in part.items()]
    if any(is_key(inner) for _, inner, _ in cells):
        return False
    if any(map(is_key, value)) or all(map(looks_like_image, next(iter(value.values())))):
        return True
    images = [(outer, inner) for outer, inner, cell in cells if _has_image(cell, -1)]
    outers = {outer for outer, _ in images}
    if len(outers) != len(inners := {inner for _, inner in images}):
        return len(outers) < len(inners)
    return bool(columns.assign_roles(list(value), {})) or all(inner.isdecimal() for _, inner, _ in cells)


def _transposed(value: dict[str, dict[Any, Any]]) -> list[Record]:
    keys = max(value.values(), key=len)
    return _indexed((key, {name: part.get(key) for name, part in value.items()}) for key in keys)


def _indexed(rows: Any) -> list[Record]:
    """A frame's index is its ids, unless it is row numbers. A row that has no line of its own gets its number."""
    pairs = [(str(key), row) for key, row in rows]
    has_ids = any(columns.assign_roles(list(row), {}).get("id") for _, row in pairs[:1] if row)
    name = "index" if has_ids or all(_ROW_NUMBER.fullmatch(key) for key, _ in pairs) else "id"
    return [
        (getattr(row, "line", number), row if row is None else {name: key} | row)
        for number, (key, row) in enumerate(pairs, 1)
    ]
