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
    """Its name in `get_params`. A wrapped estimator's `C` is also `estimator__C`, and `logreg`'s `c` is also `C`."""
    known = head.get_params().keys() - {"context", "estimator"}
    return next((name for name in (setting, f"estimator__{setting}", setting.lower()) if name in known), None)


def configure(head: Head, settings: Mapping[str, object]) -> Head:
    """A copy with these settings. One that is text, as on a command line, takes the type of its default."""
    copy: Head = clone(head)
    for setting, value in settings.items():
        name = parameter(copy, setting)
        if name is None:
            known = [name.removeprefix("estimator__") for name in copy.get_params() if parameter(copy, name)]
            raise InputError(f"`{head.title}` has no option {setting!r}. Its options are {', '.join(known) or 'none'}.")
        copy.set_params(**{name: _parsed(setting, value, copy.get_params()[name], head.minimums.get(name))})
    return copy


def grid_values(head: Head, setting: str, given: object) -> list[object]:
    """The values to try: those of a list, or of a text with commas. Anything else is one value."""
    default = head.get_params()[parameter(head, setting)]
    if isinstance(given, str):
        is_one = os.path.exists(given) or given.startswith("[")  # noqa: PTH110  # unlike Path's, never raises
        return [given] if is_one else [part.strip() for part in given.split(",")]
    if isinstance(given, list | range | np.ndarray) or (isinstance(given, tuple) and not isinstance(default, tuple)):
        return [
            value for one in given for value in (grid_values(head, setting, one) if isinstance(one, str) else [one])
        ]
    return [given]


def _parsed(setting: str, value: object, default: object, minimum: float | None) -> object:
    if minimum is not None and isinstance(default, int | float):
        return _number(setting, value, default, minimum)
    if isinstance(default, bool):
        answer = _BOOLEANS.get(str(value).lower())
        if answer is None:
            raise InputError(f"{setting}={value}: expected true or false")
        return answer
    if not isinstance(value, str | os.PathLike):
        return value.item() if isinstance(value, np.generic) else value
    if not isinstance(default, str):
        for parse in (float,) if isinstance(default, float) else (json.loads, float):
            with suppress(ValueError):
                parsed = parse(os.fspath(value))
                return tuple(parsed) if isinstance(parsed, list) and isinstance(default, tuple) else parsed
    if isinstance(default, int | float):
        raise InputError(f"{setting}={value}: expected a number")
    return os.fspath(value)


def _number(setting: str, value: object, default: float, minimum: float) -> float:
    try:
        number = type(default)(str(value))
    except ValueError:
        number = math.nan
    if not minimum <= number < 2**31:
        kind = "a whole number" if isinstance(default, int) else "a number"
        raise InputError(
            f"{setting}={value}: expected {kind} {'above 0' if minimum == POSITIVE else f'from {minimum}'}"
        )
    return number


def to_json(head: Head) -> dict[str, Any]:
    try:
        return dict(json.loads(json.dumps(head.settings, default=np.generic.item)))
    except TypeError as error:
        raise InputError(
            f"`{head.title}` can't be saved: its settings must be JSON, and are {head.settings}"
        ) from error


def from_json(cls: type[Head], settings: Mapping[str, Any]) -> Head:
    """JSON has no tuples, so a list is one again where the default is."""
    tuples = {name for name, one in inspect.signature(cls).parameters.items() if isinstance(one.default, tuple)}
    return cls(**{n: tuple(one) if n in tuples and isinstance(one, list) else one for n, one in settings.items()})
