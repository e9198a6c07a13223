"""Heads by name, with the settings that a user gives."""

import math
from collections.abc import Mapping

from memesift.errors import InputError
from memesift.heads.head import Head
from memesift.heads.lightgbm import LightGbm
from memesift.heads.logreg import LogReg
from memesift.heads.mlp import Mlp

HEADS: dict[str, type[Head]] = {"logreg": LogReg, "lightgbm": LightGbm, "mlp": Mlp}


def make_head(name: str, settings: Mapping[str, object] | None = None) -> Head:
    """Settings may be text, as on a command line. Each takes the type of its default."""
    if name not in HEADS:
        raise InputError(f"No head is called {name!r}. The heads are {', '.join(HEADS)}.")
    head = HEADS[name]()
    defaults = head.get_params()
    for option, value in (settings or {}).items():
        if option not in defaults:
            raise InputError(f"`{name}` has no option {option!r}. Its options are {', '.join(defaults)}.")
        head.set_params(**{option: _number(option, value, defaults[option])})
    return head


def _number(option: str, value: object, default: float) -> float:
    may_be_zero = default == 0
    try:
        number = type(default)(str(value))
    except ValueError:
        number = math.nan
    if not math.isfinite(number) or number < 0 or (number == 0 and not may_be_zero):
        kind = "a whole number" if isinstance(default, int) else "a number"
        raise InputError(f"{option}={value}: expected {kind} {'from' if may_be_zero else 'above'} 0")
    return number
