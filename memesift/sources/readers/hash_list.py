"""Hash lists as python-threatexchange keeps them in a file: `pdq HASH` or `pdq_ocr HASH,TEXT` on each line."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from memesift._core.records import BankEntry, Problem
from memesift._core.text_files import read_lines

_LINE = re.compile(r"(?:(?P<kind>pdq|pdq_ocr)[\s,]+)?(?P<hash>[0-9a-f]{64})(?:,(?P<text>.*))?", re.IGNORECASE)
_QUALITY = re.compile(r"\s*\d{1,3}\s*(,.*)?")


def read_hashes(path: Path) -> Iterator[BankEntry | Problem]:
    """The kind may be left out."""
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
    """A number after a bare hash could be a text, or the quality that Meta's hasher prints before the file's name."""
    if text is None:
        return True
    if kind:
        return kind.lower() == "pdq_ocr"
    return not _QUALITY.fullmatch(text)


def hash_lines(entries: Iterable[BankEntry]) -> Iterator[str]:
    for entry in entries:
        text = " ".join(((entry.text if entry.printed is None else entry.printed) or "").split())
        yield f"pdq_ocr {entry.pdq},{text}\n" if text else f"pdq {entry.pdq}\n"
