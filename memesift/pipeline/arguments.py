"""The forms that the verbs' arguments take."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]
Names: TypeAlias = str | Iterable[str]
Progress: TypeAlias = Callable[[int, int], None]  # called with (done, total)


def paths(sources: PathLike | Iterable[PathLike]) -> list[Path]:
    """One path or several. One that is named twice counts once."""
    return list(dict.fromkeys(map(Path, [sources] if isinstance(sources, str | os.PathLike) else sources)))


def names(given: Names) -> list[str]:
    """`"a,b"` or `["a", "b"]`."""
    return [name.strip() for name in (given.split(",") if isinstance(given, str) else given) if name.strip()]


def values(given: Names) -> list[str]:
    """One value or several, which may hold commas."""
    return [str(given)] if isinstance(given, str | int) else list(map(str, given))
