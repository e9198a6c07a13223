"""The one place where users' bytes become text."""

import io
import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path

from memesift.errors import InputError

log = logging.getLogger(__name__)

MAX_LINE = 140_000_000  # characters: room for the largest image as a data: address
TOO_LONG = f"the line is longer than the limit of {MAX_LINE // 10**6} million characters"


class Decoder:
    """For one file or stream. What is not Unicode is read by a guess, so `notes` gets a sample of it."""

    def __init__(self, *, logs: bool = True) -> None:
        self._logs = logs  # off where the caller reports the notes
        self.notes: dict[str, str] = {}

    def decode(self, content: bytes, place: str) -> str:
        """Raises `UnicodeError` for broken UTF-16."""
        import ftfy

        text, encoding = ftfy.guess_bytes(content)
        if not encoding.startswith("utf") and encoding not in self.notes:
            sample = " ".join(re.findall(r"\S{0,20}[^\0-\x7f]\S{0,20}", text[:100_000])[:3])
            self.notes[encoding] = f"{place}: not UTF-8, so read as {encoding.removeprefix('sloppy-')}: {sample!r}"
            if self._logs:
                log.warning("%s", self.notes[encoding])
        return text.removeprefix("\ufeff")

    def lines(self, path: Path, max_length: int = MAX_LINE) -> Iterator[str]:
        """Each is decoded on its own, so that a bad byte touches no other, and no file is held in memory.

        Of a line past `max_length` it gives one character more, and passes over the rest.
        """
        try:
            with (
                path.open("rb") as raw,
                # This only finds the ends of lines, which are two bytes wide in UTF-16.
                io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)[:4]), "surrogateescape", newline="") as file,
            ):
                for number, line in enumerate(iter(lambda: file.readline(max_length + 1), ""), 1):
                    if len(rest := line) > max_length:
                        while rest and rest[-1] not in "\r\n":
                            rest = file.readline(1 << 20)
                    elif not line.isascii():
                        line = self.decode(line.encode(errors="surrogateescape"), f"{path}:{number}")
                    yield line.rstrip("\r\n") + "\n" if "\r" in line[-2:] else line
        except OSError as error:
            raise InputError(f"{path}: can't be read: {error.strerror}") from error
        except UnicodeError as error:
            raise InputError(f"{path}: no text file, or one that is cut short ({error})") from error
