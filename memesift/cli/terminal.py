"""Results to standard output; progress and messages to standard error. Users' text is never markup."""

import io
import json
import logging
import re
import sys
from collections.abc import Callable, Iterable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from memesift._core.tables import json_fields

FAILED = 1
WRONG_CALL = 2
SOME_ITEMS_FAILED = 3

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")  # a meme's text must not drive the terminal


def _safe(value: object) -> str:
    return _CONTROL.sub(" ", str(value))


def show(line: object = "", style: str = "") -> None:
    out.print(_safe(line), style=style, soft_wrap=True)


def show_tinted(pieces: Iterable[tuple[str, str | None]]) -> None:
    """One line of (text, background colour) pieces."""
    out.print(Text.assemble(*((_safe(text), f"#000000 on {tint}" if tint else "") for text, tint in pieces)))


def say(message: object, style: str = "") -> None:
    err.print(_safe(message), style=style, soft_wrap=True)


def as_json(record: Any, fields: Callable[[Any], Any] = json_fields) -> str:
    return json.dumps(record, default=fields, allow_nan=False)


def report(record: Any, render: Callable[[Any], None], json_wanted: bool) -> None:
    """Ends the command with its exit code if the record lists problems."""
    for problem in (problems := getattr(record, "problems", ())):
        say(problem, "red")
    if json_wanted:
        sys.stdout.write(as_json(record) + "\n")
    else:
        render(record)
    for note in getattr(record, "notes", ()):
        say(f"note: {note}", "yellow")
    if problems:
        sys.exit(SOME_ITEMS_FAILED)


def table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for heading in headings:
        grid.add_column(Text(_safe(heading)), overflow="fold")
    for row in rows:
        grid.add_row(*(Text(_cell(value)) for value in row))
    out.print(grid)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3f}"
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else _safe(value)


def clipped(text: str | None, width: int = 60) -> str:
    line = " ".join((text or "").split())
    return line if len(line) <= width else line[: width - 3] + "..."


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.ERROR:
            say(self.format(record), "red")
        elif record.levelno >= logging.WARNING:
            say(f"note: {record.getMessage()}", "yellow")
        else:
            say(record.getMessage(), "dim")


def set_up() -> None:
    """Show the library's messages, and let no meme's text be too foreign for the terminal's encoding."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    logger = logging.getLogger("memesift")
    logger.handlers = [_Messages()]
    logger.propagate = False
    logger.setLevel(logging.INFO)
