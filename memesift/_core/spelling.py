"""Spell an argument in a message as its reader would type it: by its name in Python, and as a flag in a shell."""

import json
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

# The arguments whose flag is not their name with dashes.
_FLAGS = {"columns": "--column", "settings": "--set", "datasets": "--dataset", "models": "--model", "k": "-k"}

_is_on_command_line = False


@contextmanager
def spelled_as_flags() -> Iterator[None]:
    """Have all threads spell arguments as flags, for as long as a command runs."""
    global _is_on_command_line
    _is_on_command_line = True
    try:
        yield
    finally:
        _is_on_command_line = False


def argument(name: str, value: object = None) -> str:
    """Spell an argument, with its value if there is one. Call it when the message is made, and not on import.

    | Call                                     | In Python                   | On the command line         |
    | `argument("judge_share")`                | `judge_share` in backticks  | `--judge-share`             |
    | `argument("method", "ig")`               | `method="ig"`               | `--method ig`               |
    | `argument("keep", False)`                | `keep=False`                | `--no-keep`                 |
    | `argument("positive", ["a", "b"])`       | `positive=["a", "b"]`       | `--positive a --positive b` |
    | `argument("columns", {"image": "NAME"})` | `columns={"image": "NAME"}` | `--column image=NAME`       |
    """
    if _is_on_command_line:
        return _as_flag(name, value)
    if value is None:
        return f"`{name}`"
    if isinstance(value, bool):
        return f"{name}={value}"
    return f"{name}={json.dumps(value, ensure_ascii=False, default=str)}"


def _as_flag(name: str, value: object) -> str:
    """Spell an argument and its value as they are typed in a shell."""
    if name == "action" and value:  # each of a bank's actions has a flag of its own
        return f"--{value}"
    flag = _FLAGS.get(name, f"--{name.replace('_', '-')}")
    if value is None or value is True:
        return flag
    if value is False:
        return flag.replace("--", "--no-")
    if isinstance(value, Mapping):
        return " ".join(f"{flag} {key}={item}" for key, item in value.items())
    if isinstance(value, list):
        return " ".join(f"{flag} {shlex.quote(item)}" for item in value)
    return f"{flag} {value}"
