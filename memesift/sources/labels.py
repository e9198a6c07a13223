"""Label values as people write them, mapped to 1 and 0 only where that is certain."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence

from memesift.errors import InputError
from memesift.sources.columns import plain

_BAD = r"(hate|hateful|hate ?speech|harmful|offensive?|misogynous|misogynistic|toxic|abusive)"
_POSITIVE = re.compile(rf"1|true|yes|y|block|((somewhat|partially|slightly|very|hateful) )?{_BAD}")
_NEGATIVE = re.compile(rf"0|false|no|n|allow|harmless|benign|(not|non|no) ?{_BAD}")
_MISSING = {"na", "n a", "nan", "null"}


def spelling(value: str) -> str:
    """The same for `1` and `1.0`, and for `Not_Hateful` and `not hateful`."""
    if re.fullmatch(r"[-+]?\d{1,15}([.,]\d*)?([eE][-+]?\d{1,2})?", value.strip()):
        return f"{float(value.replace(',', '.')):.15g}"
    return plain(value) or value.strip()


def is_missing(value: str) -> bool:
    return spelling(value) in _MISSING


def _verdict(value: str) -> int | None:
    word = spelling(value)
    return 1 if _POSITIVE.fullmatch(word) else 0 if _NEGATIVE.fullmatch(word) else None


def class_of(folder: str) -> int | None:
    """`hateful` and `not_hateful` name one. `1` or `y` may well be one folder of many that share out the files."""
    return _verdict(folder) if re.search(rf"{_BAD}|harmless|benign", spelling(folder)) else None


def to_binary(values: Iterable[str], positive: Sequence[str] = ()) -> dict[str, int | None]:
    """Value -> 1, 0, or None where it is uncertain. With `positive`, every other value is 0."""
    values = [value for value in values if not is_missing(value)]
    if not positive:
        return {value: _verdict(value) for value in values}
    wanted = set(map(spelling, positive))
    return {value: int(spelling(value) in wanted) for value in values}


def map_labels(places: Mapping[str, str], positive: Sequence[str]) -> dict[str, int | None]:
    """As `to_binary`, but refuses to guess. `places` says where each value first stands."""
    mapping = to_binary(places, positive)
    listed = ", ".join(map(repr, list(mapping)[:20])) + (", ..." if len(mapping) > 20 else "")
    if unsure := [value for value, label in mapping.items() if label is None]:
        flags = [value for value, label in mapping.items() if label == 1] or unsure[:1]
        raise InputError(
            f"{places[unsure[0]]}: can't tell whether the label {unsure[0]!r} is positive. "
            f"The values are {listed}. Name each positive one, as in "
            f"{' '.join(f'--positive {shlex.quote(value)}' for value in flags)} (the others become negative), "
            "or choose another column with --column label=NAME."
        )
    spellings = set(map(spelling, mapping))
    if absent := [value for value in positive if spelling(value) not in spellings]:
        raise InputError(f"--positive {absent[0]!r} matches no label. The values are {listed or 'none'}.")
    return mapping
