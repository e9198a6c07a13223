"""The forms that the commands' arguments take."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeAlias

from memesift.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]
Names: TypeAlias = str | Iterable[str]
Progress: TypeAlias = Callable[[int, int], None]  # called with (done, total)


def paths(sources: PathLike | Iterable[PathLike]) -> list[Path]:
    """One path or several. One that is named twice counts once."""
    return list(dict.fromkeys(map(Path, [sources] if isinstance(sources, str | os.PathLike) else sources)))


def names(given: Names) -> list[str]:
    """`"a,b"` or `["a", "b"]`."""
    return [name.strip() for name in (given.split(",") if isinstance(given, str) else given) if name.strip()]


def features(given: Names) -> list[str]:
    """As `names`, with `paper` spelled out. A request that names one of its parts takes that part's place."""
    requests = names(given)
    named = {re.split(r"[\s=+]", request)[0] for request in requests}
    rest = [part for part in ("git", "sbert", "segments") if part not in named]
    return [name for request in requests for name in (rest if request == "paper" else [request])]


def values(given: Names) -> list[str]:
    """One value or several, which may hold commas."""
    return [str(given)] if isinstance(given, str | int) else list(map(str, given))


def with_second_stage(datasets: Names, then: str | None) -> list[str]:
    """The datasets to train on. That of a second stage is among them, named or not. None stands for all."""
    named = values(datasets)
    return [*named, then] if named and then else named


def page(flag: str, file: PathLike | None) -> Path | None:
    if file is not None and Path(file).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{flag} {file}: expected a name that ends in .html")
    return None if file is None else Path(file)
