"""The one place where users' bytes become text."""

import io
import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path

from memesift._core.errors import InputError

log = logging.getLogger(__name__)

MAX_LINE = 140_000_000  # characters: room for the largest image as a data: address
TOO_LONG = f"the line is longer than the limit of {MAX_LINE // 10**6} million characters"


class Decoder:
    """For one file or stream. What is not Unicode is read by a guess, so `notes` gets a sample of it."""

    def __init__(self, *, logs: bool = True) -> None:
        self._logs = logs  # off where the caller reports the notes
        self._samples: dict[str, tuple[str, str]] = {}  # by encoding: where it first stands, and some words
        self.notes: dict[str, str] = {}

    def _report(self) -> None:
        """Beside a guess, UTF-8 is one too: in Windows-1252, `É®` happens to be valid UTF-8."""
        for encoding, (place, sample) in self._samples.items() if set(self._samples) != {"utf-8"} else ():
            how = "unlike other lines, read" if encoding == "utf-8" else "not UTF-8, so read"
            if encoding not in self.notes:
                self.notes[encoding] = f"{place}: {how} as {encoding.removeprefix('sloppy-')}: {sample!r}"
                if self._logs:
                    log.warning("%s", self.notes[encoding])

    def decode(self, content: bytes, place: str) -> str:
        """Raises `UnicodeError` for broken UTF-16."""
        import ftfy

        text, encoding = ftfy.guess_bytes(content)
        if not content.isascii() and not encoding.startswith("utf-16") and encoding not in self._samples:
            self._samples[encoding] = place, " ".join(re.findall(r"\S{0,20}[^\0-\x7f]\S{0,20}", text[:100_000])[:3])
            self._report()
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
                    rest = line
                    if len(rest) > max_length:
                        while rest and rest[-1] not in "\r\n":
                            rest = file.readline(1 << 20)
                    elif not line.isascii():
                        line = self.decode(line.encode(errors="surrogateescape"), f"{path}:{number}")
                    yield line.rstrip("\r\n") + "\n" if "\r" in line[-2:] else line
        except OSError as error:
            raise InputError(f"{path}: can't be read: {error.strerror}") from error
        except UnicodeError as error:
            raise InputError(f"{path}: no text file, or one that is cut short ({error})") from error
