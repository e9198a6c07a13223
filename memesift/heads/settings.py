"""A head's settings: as a user gives them, and as a model saves them."""

import inspect
import json
import math
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.base import clone

from memesift._core.errors import InputError
from memesift.heads.head import POSITIVE, Head

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def parameter(head: Head, setting: str) -> str | None:
    """Return the name that a user's setting has in the head's `get_params`, or None if the head lacks it.

    A wrapped estimator's `estimator__C` may be given as `C`, and so may `logreg`'s `c`.
    """
    known = head.get_params().keys() - {"context", "estimator"}
    for name in (setting, f"estimator__{setting}", setting.lower()):
        if name in known:
            return name
    return None


def configure(head: Head, settings: Mapping[str, object]) -> Head:
    """Return an unfitted copy of the head with these settings. A value given as text takes its default's type."""
    copy: Head = clone(head)
    for setting, value in settings.items():
        name = parameter(copy, setting)
        if name is None:
            known = [name.removeprefix("estimator__") for name in copy.get_params() if parameter(copy, name)]
            raise InputError(f"`{head.title}` has no option {setting!r}. Its options are {', '.join(known) or 'none'}.")
        parsed = _parse_value(setting, value, default=copy.get_params()[name], minimum=head.minimums.get(name))
        copy.set_params(**{name: parsed})
    return copy


def grid_values(head: Head, setting: str, given: object) -> list[object]:
    """Return the values that a grid search tries for a setting: the items of a list, or of a text with commas.

    Anything else is a single value, and so is a tuple where the setting's default is a tuple.
    """
    default = head.get_params()[parameter(head, setting)]
    if isinstance(given, str):
        is_path = os.path.exists(given)  # noqa: PTH110  # unlike Path's, it never raises
        if is_path or given.startswith("["):
            return [given]
        return [part.strip() for part in given.split(",")]
    if not isinstance(given, list | range | np.ndarray | tuple):
        return [given]
    if isinstance(given, tuple) and isinstance(default, tuple):
        return [given]
    values: list[object] = []
    for item in given:
        if isinstance(item, str):
            values += grid_values(head, setting, item)
        else:
            values.append(item)
    return values


def _parse_value(setting: str, value: object, default: object, minimum: float | None) -> object:
    """Convert a setting's value to the type that its default suggests, and raise if it is not allowed."""
    if minimum is not None and isinstance(default, int | float):
        return _parse_number(setting, value, default, minimum)
    if isinstance(default, bool):
        answer = _BOOLEANS.get(str(value).lower())
        if answer is None:
            raise InputError(f"{setting}={value}: expected true or false")
        return answer
    if isinstance(value, str | os.PathLike):
        return _parse_text(setting, os.fspath(value), default)
    return value.item() if isinstance(value, np.generic) else value


def _parse_text(setting: str, text: str, default: object) -> object:
    """Read a setting's text as JSON or as a float, unless its default is text. What is neither stays text."""
    if isinstance(default, str):
        return text
    if not isinstance(default, float):
        with suppress(ValueError):
            return _with_tuple_restored(json.loads(text), default)
    with suppress(ValueError):
        return float(text)
    if isinstance(default, int | float):
        raise InputError(f"{setting}={text}: expected a number")
    return text


def _with_tuple_restored(value: object, default: object) -> object:
    """Turn a list into a tuple where the setting's default is one, since JSON has no tuples."""
    if isinstance(value, list) and isinstance(default, tuple):
        return tuple(value)
    return value


def _parse_number(setting: str, value: object, default: float, minimum: float) -> float:
    """Convert a value to the default's type, int or float, and raise unless it lies from `minimum` to 2**31."""
    try:
        number = type(default)(str(value))
    except ValueError:
        number = math.nan
    if not minimum <= number < 2**31:
        kind = "a whole number" if isinstance(default, int) else "a number"
        bound = "above 0" if minimum == POSITIVE else f"from {minimum}"
        raise InputError(f"{setting}={value}: expected {kind} {bound}")
    return number


def to_json(head: Head) -> dict[str, Any]:
    """Return the head's settings as plain JSON values, and raise if one can't be saved that way."""
    try:
        return dict(json.loads(json.dumps(head.settings, default=np.generic.item)))
    except TypeError as error:
        raise InputError(
            f"`{head.title}` can't be saved: its settings must be JSON, and are {head.settings}"
        ) from error


def from_json(cls: type[Head], settings: Mapping[str, Any]) -> Head:
    """Make an unfitted head of this class from the settings that `to_json` gave."""
    defaults = {name: declared.default for name, declared in inspect.signature(cls).parameters.items()}
    arguments = {name: _with_tuple_restored(value, defaults.get(name)) for name, value in settings.items()}
    return cls(**arguments)
