"""The forms that the commands' arguments take."""

import functools
import inspect
import numbers
import os
import re
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, ParamSpec, TypeAlias, TypeVar

from memesift._core.errors import InputError
from memesift._core.spelling import argument

PathLike: TypeAlias = str | os.PathLike[str]
Names: TypeAlias = str | Iterable[str]
Progress: TypeAlias = Callable[[int, int], None]  # called with (done, total)

PRESETS = {
    "paper": ("git", "sbert", "segments"),
    "multilingual": ("image", "sbert.multilingual", "stance.multilingual"),
}

P = ParamSpec("P")
R = TypeVar("R")


def checked(function: Callable[P, R]) -> Callable[P, R]:
    """Turn an argument of the wrong type into an `InputError` that names it.

    A list in the place of one value is refused at once. Other types are blamed only once they have caused an error,
    since some that the annotations lack work well.
    """
    signature = inspect.signature(function)

    def refuse(args: Any, kwargs: Any, among: Any, cause: Exception | None) -> None:
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            kinds = _classes(signature.parameters[name].annotation)
            if kinds and isinstance(value, among) and not _fits(value, kinds):
                expected = " or ".join(dict.fromkeys(_TYPE_NAMES[kind] for kind in kinds if kind in _TYPE_NAMES))
                raise InputError(f"{name}: expected {expected}, and got {repr(value)[:80]}") from cause

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        refuse(args, kwargs, list | tuple | set | dict, None)
        try:
            return function(*args, **kwargs)
        except (TypeError, AttributeError) as error:
            refuse(args, kwargs, object, error)
            raise

    return wrapper


_TYPE_NAMES = {
    str: "one text",
    os.PathLike: "a path",
    numbers.Integral: "a whole number",
    numbers.Real: "a number",
    bool: "True or False",
    Iterable: "a list",
    Mapping: "a dict",
    Callable: "a function",
}


def _classes(annotation: Any) -> tuple[Any, ...]:
    """Empty where anything goes."""
    origin = typing.get_origin(annotation)
    if origin in (typing.Union, types.UnionType):
        each = list(map(_classes, typing.get_args(annotation)))
        return sum(each, ()) if all(each) else ()
    kind = str if origin is typing.Literal else origin or annotation
    if kind in (Any, inspect.Parameter.empty) or not isinstance(kind, type):
        return ()
    return ({int: numbers.Integral, float: numbers.Real}.get(kind, kind),)


def _fits(value: object, kinds: tuple[Any, ...]) -> bool:
    return isinstance(value, kinds) or (isinstance(value, list | tuple | dict) and not value and len(kinds) > 1)


def paths(sources: PathLike | Iterable[PathLike]) -> list[Path]:
    """One path or several. One that is named twice counts once."""
    return list(dict.fromkeys(map(Path, paths_or_ids(sources))))


def paths_or_ids(sources: PathLike | Iterable[PathLike]) -> list[str]:
    """As they are spelled, since a path would lose a slash of `https://`."""
    items = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    if not all(isinstance(item, str | os.PathLike) for item in items):
        raise InputError(f"Expected paths or ids as text, and got {repr(items)[:80]}.")
    return list(dict.fromkeys(os.fspath(item) for item in items))


def names(given: Names) -> list[str]:
    """`"a,b"` or `["a", "b"]`."""
    items = given.split(",") if isinstance(given, str) else list(given)
    if not all(isinstance(item, str) for item in items):
        raise InputError(f"Expected names, and got {repr(items)[:80]}.")
    return [name.strip() for name in items if name.strip()]


def features(given: Names) -> list[str]:
    """As `names`, with the presets spelled out. A request that names one of their parts takes that part's place."""
    requests = names(given)
    named = {re.split(r"[\s=+]", request)[0] for request in requests}
    rest = {preset: [part for part in parts if part not in named] for preset, parts in PRESETS.items()}
    return [name for request in requests for name in rest.get(request, [request])]


def feature_sets(given: str | Iterable[Names]) -> list[list[str]]:
    """One set as for `features`. Several where any item is itself a list, or has a comma."""
    items = [given] if isinstance(given, str) else list(given)
    if all(isinstance(item, str) and "," not in item for item in items):
        return [features(map(str, items))]
    return list({frozenset(one): one for one in map(features, items)}.values())


def values(given: Names) -> list[str]:
    """One value or several, which may hold commas."""
    return [str(given)] if isinstance(given, str | int) else list(map(str, given))


def with_second_stage(datasets: Names, then: str | None) -> list[str]:
    """The datasets to train on. That of a second stage is among them, named or not. None stands for all."""
    named = values(datasets)
    return [*named, then] if named and then else named


def page(name: str, file: PathLike | None) -> Path | None:
    """Check the argument `name`, which names an HTML file to write."""
    if file is not None and Path(file).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{argument(name, file)}: expected a name that ends in .html")
    return None if file is None else Path(file)


def moment(name: str, age: str | timedelta) -> datetime:
    """Return the time that lies `age` in the past. `name` is the argument's, for errors."""
    if isinstance(age, str):
        parts = re.fullmatch(r"(\d{1,4}) ?(s|h|d|w)(econds?|ours?|ays?|eeks?)?", age.strip())
        if not parts:
            raise InputError(f"{argument(name, age)}: expected a number with its unit, such as 12h, 30d or 4w")
        age = timedelta(**{{"s": "seconds", "h": "hours", "d": "days", "w": "weeks"}[parts[2]]: int(parts[1])})
    if age < timedelta(0):
        raise InputError(f"{argument(name)}: expected an age, which is never negative")
    return datetime.now(UTC) - age
