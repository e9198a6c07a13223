"""Read and write hash lists as python-threatexchange does: `pdq HASH` or `pdq_ocr HASH,TEXT` on each line."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from memesift._core.records import BankEntry, Problem
from memesift._core.text_files import read_lines

_LINE = re.compile(r"(?:(?P<kind>pdq|pdq_ocr)[\s,]+)?(?P<hash>[0-9a-f]{64})(?:,(?P<text>.*))?", re.IGNORECASE)
_QUALITY = re.compile(r"\s*\d{1,3}\s*(,.*)?")


def read_hashes(path: Path) -> Iterator[BankEntry | Problem]:
    """Yield a bank entry or a problem for each line of a hash list. A line may leave out its `pdq` or `pdq_ocr`."""
    for number, raw in enumerate(read_lines(path), 1):
        line = raw.strip()
        if not line or line.startswith("#"):
            continue
        parts = _LINE.fullmatch(line)
        if parts and _is_clear(parts["kind"], parts["text"]):
            yield BankEntry(parts["hash"].lower(), parts["text"] or None)
        else:
            expected = "`pdq HASH` or `pdq_ocr HASH,TEXT`, with 64 hex digits"
            yield Problem(str(path), number, None, f"expected {expected}, and found {line[:80]!r}")


def _is_clear(kind: str | None, text: str | None) -> bool:
    """Tell whether it is certain that what follows a line's hash, if anything, is the meme's text.

    A number after a bare hash could be a text, or the quality that Meta's hasher prints before the file's name.
    """
    if text is None:
        return True
    if kind:
        return kind.lower() == "pdq_ocr"
    return not _QUALITY.fullmatch(text)


def hash_lines(entries: Iterable[BankEntry]) -> Iterator[str]:
    """Yield each bank entry as a line of a hash list, with its text if it has one."""
    for entry in entries:
        words = entry.text if entry.printed is None else entry.printed
        text = " ".join((words or "").split())
        yield f"pdq_ocr {entry.pdq},{text}\n" if text else f"pdq {entry.pdq}\n"
