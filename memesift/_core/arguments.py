"""Check the commands' arguments, and bring the several forms that each may take into one."""

import functools
import inspect
import numbers
import os
import re
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from itertools import chain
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

_TIME_UNITS = {"s": "seconds", "h": "hours", "d": "days", "w": "weeks"}

P = ParamSpec("P")
R = TypeVar("R")


def checked(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a function so that an argument of the wrong type raises an `InputError` that names it.

    A list in the place of one value is refused at once. Other types are blamed only once they have caused an error,
    since some that the annotations lack work well.
    """
    signature = inspect.signature(function)

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        call = signature.bind(*args, **kwargs)
        _refuse_wrong_types(call, suspects=(list, tuple, set, dict))
        try:
            return function(*args, **kwargs)
        except (TypeError, AttributeError) as error:
            _refuse_wrong_types(call, suspects=(object,), cause=error)
            raise

    return wrapper


def _refuse_wrong_types(
    call: inspect.BoundArguments, suspects: tuple[type, ...], cause: Exception | None = None
) -> None:
    """Raise `InputError` for the first argument that is of a class in `suspects` and does not fit its annotation."""
    for name, value in call.arguments.items():
        classes = _accepted_classes(call.signature.parameters[name].annotation)
        if classes and isinstance(value, suspects) and not _fits(value, classes):
            descriptions = [_TYPE_NAMES[cls] for cls in classes if cls in _TYPE_NAMES]
            expected = " or ".join(dict.fromkeys(descriptions))
            raise InputError(f"{name}: expected {expected}, and got {repr(value)[:80]}") from cause


_NUMBER_CLASSES = {int: numbers.Integral, float: numbers.Real}  # these take in NumPy's numbers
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


def _accepted_classes(annotation: Any) -> tuple[Any, ...]:
    """Return the classes whose instances an annotation accepts, or an empty tuple if it accepts anything."""
    origin = typing.get_origin(annotation)
    if origin in (typing.Union, types.UnionType):
        alternatives = [_accepted_classes(member) for member in typing.get_args(annotation)]
        if not all(alternatives):
            return ()
        return tuple(chain.from_iterable(alternatives))
    if origin is typing.Literal:
        return (str,)
    cls = origin or annotation
    if cls in (Any, inspect.Parameter.empty) or not isinstance(cls, type):
        return ()
    return (_NUMBER_CLASSES.get(cls, cls),)


def _fits(value: object, classes: tuple[Any, ...]) -> bool:
    """Tell whether a value is of one of these classes. An empty list or dict also fits where there is a choice."""
    is_empty = isinstance(value, list | tuple | dict) and not value
    return isinstance(value, classes) or (is_empty and len(classes) > 1)


def paths(sources: PathLike | Iterable[PathLike]) -> list[Path]:
    """Turn one path or several into a list. A path that is named twice counts once."""
    return list(dict.fromkeys(map(Path, paths_or_ids(sources))))


def paths_or_ids(sources: PathLike | Iterable[PathLike]) -> list[str]:
    """Turn one path or id, or several, into a list of distinct strings. A `Path` would lose a slash of `https://`."""
    items = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    if not all(isinstance(item, str | os.PathLike) for item in items):
        raise InputError(f"Expected paths or ids as text, and got {repr(items)[:80]}.")
    return list(dict.fromkeys(os.fspath(item) for item in items))


def names(given: Names) -> list[str]:
    """Turn `"a,b"` or `["a", "b"]` into a list of names."""
    items = given.split(",") if isinstance(given, str) else list(given)
    if not all(isinstance(item, str) for item in items):
        raise InputError(f"Expected names, and got {repr(items)[:80]}.")
    return [name.strip() for name in items if name.strip()]


def features(given: Names) -> list[str]:
    """Turn `"a,b"` or `["a", "b"]` into a list of feature requests, with each preset replaced by its parts.

    A request that names one of a preset's parts takes that part's place.
    """
    requests = names(given)
    named = {re.split(r"[\s=+]", request)[0] for request in requests}
    expanded = []
    for request in requests:
        if request in PRESETS:
            expanded += [part for part in PRESETS[request] if part not in named]
        else:
            expanded.append(request)
    return expanded


def feature_sets(given: str | Iterable[Names]) -> list[list[str]]:
    """Return the distinct sets of features that an argument asks for.

    `["a", "b"]` is one set. If any item is itself a list or has a comma, as in `["a,b", "c"]`, each item is a set.
    """
    items = [given] if isinstance(given, str) else list(given)
    if all(isinstance(item, str) and "," not in item for item in items):
        return [features(map(str, items))]
    requested = [features(item) for item in items]
    distinct = {frozenset(feature_set): feature_set for feature_set in requested}
    return list(distinct.values())


def values(given: Names) -> list[str]:
    """Turn one value or several into a list of strings. Unlike `names`, it does not split at commas."""
    return [str(given)] if isinstance(given, str | int) else list(map(str, given))


def with_second_stage(datasets: Names, then: str | None) -> list[str]:
    """Return the datasets to train on, with `then`, that of a second stage, among them. An empty list means all."""
    named = values(datasets)
    return [*named, then] if named and then else named


def page(name: str, file: PathLike | None) -> Path | None:
    """Return the path of an HTML file to write, after checking its suffix. `name` is the argument's, for errors."""
    if file is None:
        return None
    if Path(file).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{argument(name, file)}: expected a name that ends in .html")
    return Path(file)


def moment(name: str, age: str | timedelta) -> datetime:
    """Return the time that lies `age` in the past. `name` is the argument's, for errors."""
    if isinstance(age, str):
        parts = re.fullmatch(r"(\d{1,4}) ?(s|h|d|w)(econds?|ours?|ays?|eeks?)?", age.strip())
        if not parts:
            raise InputError(f"{argument(name, age)}: expected a number with its unit, such as 12h, 30d or 4w")
        unit = _TIME_UNITS[parts[2]]
        age = timedelta(**{unit: int(parts[1])})
    if age < timedelta(0):
        raise InputError(f"{argument(name)}: expected an age, which is never negative")
    return datetime.now(UTC) - age
