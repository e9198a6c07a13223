"""Heads by name, with the settings that a user gives."""

import math
from collections.abc import Mapping

from sklearn.base import clone

from memesift.errors import InputError
from memesift.heads.auto.head import Auto
from memesift.heads.fine_tuned.bilstm import BiLstm
from memesift.heads.fine_tuned.git import Git
from memesift.heads.fusion.head import Fusion
from memesift.heads.head import Head
from memesift.heads.knn import Knn
from memesift.heads.lightgbm import LightGbm
from memesift.heads.logreg import LogReg
from memesift.heads.mlp import Mlp
from memesift.heads.policy import Policy

HEADS: dict[str, type[Head]] = {
    "auto": Auto,
    "logreg": LogReg,
    "lightgbm": LightGbm,
    "mlp": Mlp,
    "fusion": Fusion,
    "knn": Knn,
    "policy": Policy,
    "git": Git,
    "bilstm": BiLstm,
}
_MAY_BE_ZERO = ("seed", "retrieval", "dropout", "decay", "sharpness")
_ANSWERS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def make_head(name: str, settings: Mapping[str, object] | None = None) -> Head:
    """Settings may be text, as on a command line. Each takes the type of its default."""
    if name not in HEADS:
        raise InputError(f"No head is called {name!r}. The heads are {', '.join(HEADS)}.")
    head = HEADS[name]()
    defaults = head.settings
    for option, value in (settings or {}).items():
        if option not in defaults:
            raise InputError(f"`{name}` has no option {option!r}. Its options are {', '.join(defaults) or 'none'}.")
        head.set_params(**{option: _typed(option, value, defaults[option])})
    return head


def clone_with(head: Head, **arguments: object) -> Head:
    """A copy of the head, with those of these arguments that it takes."""
    taken = {name: value for name, value in arguments.items() if name in head.get_params(deep=False)}
    copy: Head = clone(head).set_params(**taken)
    return copy


def _typed(option: str, value: object, default: object) -> object:
    if isinstance(default, bool):
        if (answer := _ANSWERS.get(str(value).lower())) is None:
            raise InputError(f"{option}={value}: expected true or false")
        return answer
    return _number(option, value, default) if isinstance(default, int | float) else str(value)


def _number(option: str, value: object, default: float) -> float:
    least = 2 if option in ("leaves", "block") else 0 if option in _MAY_BE_ZERO else math.ulp(0)
    try:
        number = type(default)(str(value))
    except ValueError:
        number = math.nan
    if not least <= number < 2**31:
        kind = "a whole number" if isinstance(default, int) else "a number"
        raise InputError(f"{option}={value}: expected {kind} {f'from {least}' if least in (0, 2) else 'above 0'}")
    return number
