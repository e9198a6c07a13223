"""Read one JSON object or XML document, which is held in memory."""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any
from xml.parsers import expat

from memesift._core.errors import InputError
from memesift._core.records import Problem
from memesift._core.spelling import argument
from memesift._core.text_files import UTF_8, read_chunks
from memesift.sources.options import SourceOptions
from memesift.sources.readers.sections import MAX_DEPTH, FoundRows, find_rows
from memesift.sources.readers.table import Table
from memesift.sources.rows import AS_TYPED, Fields, Record

MAX_DOCUMENT = 200_000_000  # bytes. As objects, it takes about ten times its size
_DECLARES_OTHER_ENCODING = re.compile(rb"<\?xml[^>]*encoding=.(?!(?i:utf))")
_BRACE = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?|[{}]')


class Located(dict[str, Any]):
    """This is a JSON object or an XML element that knows the line where it begins."""

    __slots__ = ("line",)

    def __init__(self, fields: Any, line: int) -> None:
        super().__init__(fields)
        self.line = line


class Document(Table):
    """This table's records are those of the list or table in a document that names images.

    Without one, the document is the only record.
    """

    is_in_memory = True

    def __init__(self, path: Path, content: Fields, options: SourceOptions, xml_root: str | None = None) -> None:
        super().__init__(path)
        self.content = content
        self.xml_root = xml_root  # the name of the outermost element
        self._options = options

    @cached_property
    def _rows(self) -> FoundRows | None:
        """Return the document's rows, or None if it is itself one row. The first call adds to the notes."""
        try:
            rows = find_rows(self.path, self.content, self._options.columns)
        except RecursionError as error:
            raise _too_deep(self.path) from error
        if rows:
            self.notes += rows.notes
        return rows

    @property
    def section(self) -> str | None:
        """Return where in the document the records are, such as `chats.list.messages`."""
        return self._rows.section if self._rows else None

    def records(self, *, with_images: bool = True) -> Iterator[Record | Problem]:
        """Yield a record for each of the document's rows, or the whole document as one record."""
        if self._rows is None:
            yield Record(getattr(self.content, "line", 1), self.content)
            return
        for line, fields in self._rows.items:
            yield self.record(line, fields)


def _too_deep(path: Path) -> InputError:
    """Return the error for a document that is nested too deeply."""
    return InputError(f"{path}: nested deeper than the limit of {MAX_DEPTH} levels")


def _check_size(path: Path, kind: str) -> None:
    """Raise `InputError` if a document is too large to hold in memory. `kind` is what the message calls it."""
    if path.stat().st_size > MAX_DOCUMENT:
        raise InputError(f"{path}: {kind} past the limit of {MAX_DOCUMENT // 10**6} MB. Use JSON Lines.")


def read_json(path: Path, options: SourceOptions) -> Document | None:
    """Read a file that is one JSON object. Return None if it turns out to be JSON Lines."""
    _check_size(path, "a JSON object")
    text = "".join(read_chunks(path, options.encoding))
    lines = _lines_of_objects(text)
    try:
        content = json.loads(text, object_pairs_hook=lambda pairs: Located(pairs, next(lines)), **AS_TYPED)
    except json.JSONDecodeError as error:
        first_line = text.lstrip().partition("\n")[0]
        if error.msg == "Extra data" and first_line.rstrip().endswith("}"):
            return None
        raise InputError(f"{path}:{error.lineno}: invalid JSON: {error.msg}") from error
    except RecursionError as error:
        raise _too_deep(path) from error
    return Document(path, content, options)


def _lines_of_objects(text: str) -> Iterator[int]:
    """Yield each object's first line, in the order of the objects' ends, in which the decoder builds them."""
    line = 1
    counted = 0
    opened = []
    for token in _BRACE.finditer(text):
        start = token.start()
        if text[start] == "{":
            line += text.count("\n", counted, start)
            counted = start
            opened.append(line)
        elif text[start] == "}":
            yield opened.pop()


def read_xml(path: Path, options: SourceOptions) -> Document:
    """Read XML into JSON's shape: attributes and bare texts are fields, and children of one name are a list."""
    _check_size(path, "an XML document")
    tree = _XmlTree(path)
    with path.open("rb") as file:
        declares_encoding = options.encoding == UTF_8 and _DECLARES_OTHER_ENCODING.match(file.read(99))
    content = path.read_bytes() if declares_encoding else "".join(read_chunks(path, options.encoding))
    try:
        tree.parser.Parse(content, True)
    except (LookupError, ValueError) as error:
        advice = f"Name it with {argument('encoding')}"
        raise InputError(f"{path}:1: can't use the encoding that it declares. {advice}") from error
    except expat.ExpatError as error:
        raise InputError(f"{path}:{tree.parser.CurrentLineNumber}: invalid XML: {error}") from error
    ((name, elements),) = tree.opened[0].items()
    root = elements[0] if isinstance(elements, list) else {}
    return Document(path, root, options, xml_root=name)


class _XmlTree:
    """This builds nested dicts from what its `parser` reads. At the end, `opened[0]` holds the root element."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._texts: list[str] = []
        self.opened = [Located({}, 1)]
        self.parser = expat.ParserCreate()
        self.parser.StartElementHandler = self._start
        self.parser.EndElementHandler = self._end
        self.parser.CharacterDataHandler = self._texts.append
        self.parser.EntityDeclHandler = self._refuse_entity

    def _start(self, _: str, attributes: dict[str, str]) -> None:
        """Open an element, whose attributes are its first fields."""
        if len(self.opened) > MAX_DEPTH:
            raise _too_deep(self._path)
        self.opened.append(Located(attributes, self.parser.CurrentLineNumber))
        self._texts.clear()

    def _end(self, name: str) -> None:
        """Close an element, and put it into its parent as a field, or as an item of the list of its name."""
        element = self.opened.pop()
        parent = self.opened[-1]
        text = "".join(self._texts).strip()
        self._texts.clear()
        if text and element:
            element["value"] = text
        is_named_value = element.keys() == {"name", "value"} and len(self.opened) > 1  # <field name="a">1</field>
        if is_named_value and str(element["name"]) not in parent:
            parent[str(element["name"])] = element["value"]
        elif not element and name not in parent:
            parent[name] = text
        else:
            if not isinstance(parent.setdefault(name, []), list):
                parent[name] = [parent[name]]
            parent[name].append(element or text)

    def _refuse_entity(self, *_: object) -> None:
        """Raise `InputError` at an entity's declaration, since entities can expand without bound."""
        raise InputError(f"{self._path}:{self.parser.CurrentLineNumber}: XML that declares entities is not read")
