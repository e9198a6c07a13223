"""Print results to standard output, and messages to standard error. Users' text is never read as markup."""

import io
import json
import logging
import re
import sys
import warnings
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

# A user's text must not drive the terminal, nor forge a line.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def _safe(value: object) -> str:
    """Return the value as text, with a space in place of each control character."""
    return _CONTROL.sub(" ", str(value))


def show(line: object = "", style: str = "") -> None:
    """Print one line to standard output.

    A newline at its start or end gives a blank line, and one inside it becomes a space.
    """
    text = str(line)
    before = "\n" if text.startswith("\n") else ""
    after = "\n" if text.endswith("\n") else ""
    out.print(before + _safe(text.strip("\n")) + after, style=style, soft_wrap=True)


def show_tinted(pieces: Iterable[tuple[str, str | None]]) -> None:
    """Print one line that is made of (text, background colour) pieces. A colour of None leaves the text plain."""
    line = Text()
    for text, tint in pieces:
        style = f"#000000 on {tint}" if tint else ""
        line.append(_safe(text), style)
    out.print(line)


def say(message: object, style: str = "") -> None:
    """Print one line to standard error."""
    err.print(_safe(message), style=style, soft_wrap=True)


def say_error(error: Exception) -> None:
    """Print an error. Its further lines are indented, since they may come from a name that a user chose."""
    first, *others = str(error).split("\n")
    say(f"error: {first}", "red")
    for line in others:
        say(f"  | {line}", "red")


def as_json(record: Any, fields: Callable[[Any], Any] = json_fields) -> str:
    """Return the record as one line of JSON. `fields` converts the objects that JSON has no type for."""
    return json.dumps(record, default=fields, allow_nan=False)


def report(record: Any, render: Callable[[Any], None], wants_json: bool) -> None:
    """Print a command's result, as JSON or through `render`, and its problems and notes to standard error.

    If the record lists problems, the program then exits with `SOME_ITEMS_FAILED`.
    """
    problems = getattr(record, "problems", ())
    for problem in problems:
        say(problem, "red")
    if wants_json:
        sys.stdout.write(as_json(record) + "\n")
    else:
        render(record)
    for note in getattr(record, "notes", ()):
        say(f"note: {note}", "yellow")
    if problems:
        sys.exit(SOME_ITEMS_FAILED)


def table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Print a table to standard output. Floats get three decimals, and None is shown as a dash."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for heading in headings:
        grid.add_column(Text(_safe(heading)), overflow="fold")
    for row in rows:
        grid.add_row(*(Text(_cell(value)) for value in row))
    out.print(grid)


def _cell(value: object) -> str:
    """Format a value for a table's cell."""
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.3f}"
    if isinstance(value, int):
        return f"{value:,}"
    return _safe(value)


def clipped(text: str | None, width: int = 60) -> str:
    """Return the text on one line, cut off with an ellipsis if it is longer than `width`."""
    line = " ".join((text or "").split())
    return line if len(line) <= width else line[: width - 3] + "..."


class _MessageHandler(logging.Handler):
    """This handler prints the library's log to standard error, with its warnings as notes."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.ERROR:
            say(self.format(record), "red")
        elif record.levelno >= logging.WARNING:
            say(f"note: {record.getMessage()}", "yellow")
        else:
            say(record.getMessage(), "dim")


def set_up() -> None:
    """Send the library's log to the terminal, and replace the characters that standard output can't encode."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    warnings.filterwarnings("ignore", module=r"(PIL|openpyxl)\.")  # they warn of odd metadata, and cope with it
    logger = logging.getLogger("memesift")
    logger.handlers = [_MessageHandler()]
    logger.propagate = False
    logger.setLevel(logging.INFO)
