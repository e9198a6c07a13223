"""Tell a label file's format by its content: JSON, JSON Lines, XML, CSV, TSV, Parquet or Excel."""

import codecs
import re
from itertools import islice, pairwise
from pathlib import Path

from memesift._core.errors import InputError
from memesift._core.text_files import read_lines
from memesift.sources.options import SourceOptions
from memesift.sources.readers import delimited, document
from memesift.sources.readers.json_rows import JsonArray, JsonLines
from memesift.sources.readers.table import TITLE_LINES, Table

_PEEK = 100_000  # characters of each of the first lines
_XML = re.compile(r"<(\?xml|[A-Za-z][\w:.-]*[\s>]|!)")
_GZIP = b"\x1f\x8b"


def open_table(path: Path, options: SourceOptions) -> Table:
    """Open a label file with the reader of its format, or raise `InputError`."""
    start = _first_bytes(path)
    if start == b"PAR1":
        from memesift.sources.readers.parquet import Parquet

        return Parquet(path)
    if start == b"PK\3\4":
        from memesift.sources.readers.workbook import Workbook

        return Workbook(path, options)
    if start == b"\xd0\xcf\x11\xe0":
        raise InputError(f"{path}: an old .xls workbook, or one with a password. Save it as .xlsx or CSV, without one.")
    is_binary = b"\0\0" in start and start not in (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)
    if is_binary or start.startswith(_GZIP):
        raise _unknown(path)
    if start == b"<?xm":  # it may declare its own encoding
        return document.read_xml(path, options)
    return _open_text(path, options)


def _first_bytes(path: Path) -> bytes:
    """Return a plain file's first four bytes, or raise `InputError`."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: not a plain file. For JSON Lines from a pipe, name the source -")
    try:
        with path.open("rb", buffering=0) as file:
            return file.read(4)
    except OSError as error:
        raise InputError(f"{path}: can't be read: {error.strerror}") from error


def _unknown(path: Path) -> InputError:
    """Return the error for a file in no known format."""
    return InputError(
        f"{path}: neither an image, an archive nor a label file. "
        "Label files are JSON, JSON Lines, XML, CSV, TSV, Parquet or .xlsx, and not compressed."
    )


def _open_text(path: Path, options: SourceOptions) -> Table:
    """Open a text file as JSON, JSON Lines, XML, CSV or TSV, judging by its first lines."""
    first_lines = _first_lines(path, options)
    start = "".join(first_lines).lstrip()
    if "\0" in start[:16]:
        raise _unknown(path)
    if re.match(r"\[\s*[{\]]", start):
        return JsonArray(path, options)
    if re.match(r'\[\s*[\["]', start):
        raise InputError(f"{path}: a JSON array whose items have no column names. Save each row as an object.")
    if path.suffix == ".json" and re.match(r"(```|//|/\*).*\n\s*[\[{]", start):
        raise InputError(f"{path}:1: invalid JSON: it begins with a comment or a code fence. Delete that.")
    if _XML.match(start):
        return document.read_xml(path, options)
    if start.startswith("{"):
        whole = None if _are_json_lines(first_lines) else document.read_json(path, options)
        return whole or JsonLines(path, options)
    # The first line of JSON Lines may be a broken one, and a CSV cell may hold JSON.
    has_objects = any(re.match(r'\s*\{\s*"', line) for line in first_lines)
    if not start or (has_objects and not delimited.find_header(first_lines, options)):
        return JsonLines(path, options)
    return delimited.Delimited(path, first_lines, options)


def _first_lines(path: Path, options: SourceOptions) -> list[str]:
    """Return the beginnings of as many lines as may hold a title and a header."""
    lines = []
    for line in islice(read_lines(path, options.encoding, _PEEK), TITLE_LINES):
        lines.append(line)
        if len(lines) == 1 and line.lstrip().startswith("[{"):  # the rest of an array tells no more
            break
    return lines


def _are_json_lines(first_lines: list[str]) -> bool:
    """Tell whether a later line begins an object that is neither a list's item nor a field's value."""
    filled = [line.strip() for line in first_lines if line.strip()]
    if filled[0] == "{":
        return False
    for before, line in pairwise(filled):
        if line.startswith("{"):
            is_value = before.endswith(":") and before != filled[0]
            return not (is_value or before.endswith(("[", "},")))
    return False
