"""Turn users' bytes into text. They are UTF-8, unless a byte-order mark or the user names another encoding."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from memesift._core.errors import InputError
from memesift._core.spelling import argument

UTF_8 = "utf-8"
MAX_LINE = 140_000_000  # characters: room for the largest image as a data: address
TOO_LONG = f"the line is longer than the limit of {MAX_LINE // 10**6} million characters"

_BYTE_ORDER_MARK = "\ufeff"
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")
_CHUNK = 1 << 20  # characters


def check_encoding(name: str) -> None:
    """Raise `InputError` unless Python knows a text encoding of this name."""
    try:
        " ".encode(name)
    except (LookupError, ValueError) as error:
        raise InputError(
            f"{argument('encoding', name)}: no such encoding. Expected a name such as cp1252 or shift_jis"
        ) from error


def undecodable(encoding: str | None) -> str:
    """Say why some bytes are no text. `encoding` is None for a kind of file whose encoding the user can't name."""
    if encoding is None:
        return "not UTF-8. Save the file as UTF-8"
    if encoding != UTF_8:
        return f"not in the encoding {encoding}. Name another with {argument('encoding')}, or save the file as UTF-8"
    return (
        f"not UTF-8, and older encodings can't be told apart. Name this one, such as {argument('encoding', 'cp1252')} "
        "for Excel's CSV in Western Europe and the Americas, or save the file as UTF-8"
    )


def decode(content: bytes, encoding: str | None = None) -> str:
    """Return the text of a small file or of one line, or raise `UnicodeError`."""
    return content.decode(_encoding_of(content, encoding))


def read_lines(path: Path, encoding: str | None = None, max_length: int = MAX_LINE) -> Iterator[str]:
    """Yield a file's lines, whose endings become newlines. A line that is not in the encoding raises `InputError`.

    A line that is longer than `max_length` is cut one character after that.
    """
    with _opened(path, encoding) as file:
        number = 0
        while line := file.readline(max_length + 1):
            number += 1
            if len(line) > max_length:
                _skip_rest(file, line)
            elif not line.isascii():
                _check_decoded(line, path, number, encoding)
                line = line.removeprefix(_BYTE_ORDER_MARK)  # files that were joined have one each
            yield line


def read_chunks(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Yield a file's text in pieces, for a format whose lines may have any length."""
    with _opened(path, encoding) as file:
        number = 1
        while chunk := file.read(_CHUNK):
            _check_decoded(chunk, path, number, encoding)
            number += chunk.count("\n")
            yield chunk


def _encoding_of(start: bytes, encoding: str | None) -> str:
    """Return the encoding that a file's first bytes show, as by a byte-order mark, or else `encoding` or UTF-8."""
    detected = json.detect_encoding(start[:4])
    if detected != UTF_8:
        return detected
    return encoding or UTF_8


@contextmanager
def _opened(path: Path, encoding: str | None) -> Iterator[TextIO]:
    """Open a file so that bad bytes are escaped, since the decoder's own error does not tell their line."""
    try:
        with path.open("rb") as raw:
            chosen = _encoding_of(raw.peek(4), encoding)
            with io.TextIOWrapper(raw, chosen, errors="surrogateescape") as file:
                yield file
    except OSError as error:
        raise InputError(f"{path}: can't be read: {error.strerror}") from error
    except UnicodeError as error:
        raise InputError(f"{path}: no text file, or one that is cut short ({error})") from error


def _check_decoded(text: str, path: Path, first_line: int, encoding: str | None) -> None:
    """Raise `InputError` with the line's number if this text, which starts at `first_line`, holds a bad byte."""
    escaped = _ESCAPED_BYTE.search(text)
    if escaped:
        number = first_line + text.count("\n", 0, escaped.start())
        raise InputError(f"{path}:{number}: {undecodable(encoding)}")


def _skip_rest(file: TextIO, start: str) -> None:
    """Read past the end of the line whose `start` has just been read."""
    piece = start
    while piece and not piece.endswith("\n"):
        piece = file.readline(_CHUNK)
