"""The one place where users' bytes become text."""

import io
import json
import logging
from collections.abc import Callable, Iterator
from pathlib import Path

from memesift.errors import InputError

log = logging.getLogger(__name__)

MAX_LINE = 140_000_000  # characters: room for the largest image as a data: address
TOO_LONG = f"the line is longer than the limit of {MAX_LINE // 10**6} million characters"

Notify = Callable[[str], object]


def decode(content: bytes, place: str, notify: Notify = log.warning) -> str:
    """What is not Unicode is read as a guess, so `notify` gets a sample. Raises `UnicodeError` for broken UTF-16."""
    import ftfy

    text, encoding = ftfy.guess_bytes(content)
    if not encoding.startswith("utf"):
        start = max(0, next((index for index, byte in enumerate(content) if byte > 127), 0) - 20)
        sample = text[start : start + 50].strip()
        notify(f"{place}: not UTF-8, so read as {encoding.removeprefix('sloppy-')}, as in {sample!r}")
    return text.removeprefix("\ufeff")


def read_lines(path: Path, notify: Notify = log.warning, max_length: int = MAX_LINE) -> Iterator[str]:
    """Each is decoded on its own, so that a bad byte touches no other. `notify` hears of the first such line.

    Of a longer line than `max_length` it gives one character more, and passes over the rest without holding it.
    """
    notes: list[str] = []
    number = 0
    try:
        with path.open("rb") as raw:
            # This only finds the lines' ends, which are two bytes wide in UTF-16.
            file = io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)[:4]), "surrogateescape", newline="")
            while rest := (line := file.readline(max_length + 1)):
                number += 1
                if len(line) > max_length:
                    while rest and rest[-1] not in "\r\n":
                        rest = file.readline(1 << 20)
                elif not line.isascii():
                    line = decode(line.encode(errors="surrogateescape"), f"{path}:{number}", notes.append)
                    if notes:
                        notify(notes.pop())
                        notify = len
                yield f"{line.rstrip(chr(13) + chr(10))}\n" if "\r" in line[-2:] else line
    except OSError as error:
        raise InputError(f"{path}: can't be read: {error.strerror}") from error
    except UnicodeError as error:
        raise InputError(f"{path}: no text file, or one that is cut short ({error})") from error
