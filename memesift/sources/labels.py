"""Tell what one label value means, as people write it: positive, negative, not judged, or uncertain."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache

from memesift.sources.columns import plain

Ballot = tuple[str, ...]  # what one rater said of a meme: one value, or a list of tags or votes
Votes = tuple[Ballot, ...]  # one row's

_HARM = r"(hate|hateful|hate ?speech|harmful|offensive?|misogynous|misogynistic|toxic|abusive)"
_POSITIVE = re.compile(rf"1|true|yes|y|block|((somewhat|partially|slightly|very|hateful) )?{_HARM}")
_NEGATIVE = re.compile(rf"0|false|no|n|allow|harmless|benign|(not|non|no) ?{_HARM}")
_CLASS_WORD = re.compile(rf"{_HARM}|harmless|benign")
_MISSING = re.compile(r"na|n a|nan|nat|nil|null|missing|empty|blank")
_PROGRAMS_GAP = re.compile(r"\\N|#[A-Z][A-Z/0_]+[!?]|Err:\d+")  # a database's NULL, or a spreadsheet's error
_NOT_JUDGED = re.compile(
    r"-1|-9+|-100|\?+|-+|\.+|no ?labels?|unknown|unclear|uncertain|skip(ped)?|pending|to ?do|tbd|to (label|review)"
    r"|not a meme|(don ?t|do not) know|(can ?t|cannot) (tell|say|decide)"
    r"|(un|not )(labell?ed|judged|annotated|reviewed|rated|sorted|sure|decided|defined|checked|verified)( yet)?"
)
_NUMBER = re.compile(r"[-+]?\d{1,15}([.,]\d*)?([eE][-+]?\d{1,2})?")
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+")
_QUOTED = re.compile(r"""(?:"([^"]*)"|'([^']*)')(\s*:)?""")
_BETWEEN_ITEMS = re.compile(r"[,;]|(?<=[\d.])\s+(?=[-\d])")
_MAX_LIST = 2000  # characters


@lru_cache(4096)
def spelling(value: str) -> str:
    """Return the same text for `1` and `1.0`, and for `Not_Hateful` and `not hateful`."""
    value = value.strip()
    if _NUMBER.fullmatch(value):
        return f"{float(value.replace(',', '.')):.15g}"
    if _PROGRAMS_GAP.fullmatch(value):
        return "null"
    return plain(value) or value


def all_values(votes: Votes) -> list[str]:
    """Return the values of all of a row's ballots, in one list."""
    return [value for ballot in votes for value in ballot]


def is_number(value: str) -> bool:
    return bool(_NUMBER.fullmatch(value.strip()))


def is_fraction(value: str) -> bool:
    """Tell whether a value is a number strictly between 0 and 1."""
    return is_number(value) and 0 < float(spelling(value)) < 1


def is_missing(value: str) -> bool:
    """Tell whether a value is a word for an empty cell, such as `NA` or `null`."""
    return bool(_MISSING.fullmatch(spelling(value)))


def is_unjudged(value: str) -> bool:
    """Tell whether a value is missing, or says that nobody has judged the meme, as `-1` and `unknown` do."""
    return is_missing(value) or bool(_NOT_JUDGED.fullmatch(spelling(value)))


def unjudged_among(values: Collection[str], positive: Sequence[str]) -> set[str]:
    """Return those of a column's values that say that a meme was not judged, and so are no class."""
    candidates = [value for value in values if to_binary(value, positive) != 1]
    if {spelling(value) for value in values if not is_missing(value)} in ({"-1", "1"}, {"-", "+"}):
        return set(filter(is_missing, candidates))  # these are two classes, or a class and a mark: `positive` tells
    unjudged = set(filter(is_unjudged, candidates))
    nones = {value for value in candidates if spelling(value) == "none"}
    if nones:
        classes = [value for value in (*values, *positive) if value not in unjudged and value not in nones]
        unjudged.update(none for none in nones if _is_gap(none, classes))
    return unjudged


def _is_gap(none: str, classes: list[str]) -> bool:
    """Tell whether the value `none` stands for an empty cell, given the column's other classes.

    Beside `racist` and `sexist`, it is the negative class. Beside `0` and `1`, it is a program's empty cell.
    """
    if any(verdict(value) == 0 for value in classes):
        return True
    if all(is_number(value) or spelling(value) in ("true", "yes") for value in classes):
        return True
    return none == "None" and all(value.islower() for value in classes)


def verdict(value: str) -> int | None:
    """Return 1 or 0 for a value that plainly means one of them."""
    word = spelling(value)
    if _POSITIVE.fullmatch(word):
        return 1
    return 0 if _NEGATIVE.fullmatch(word) else None


def to_binary(value: str, positive: Sequence[str]) -> int | None:
    """Return 1 for a positive value and 0 for a negative one.

    With `positive`, every value that it does not list is 0. Without it, an uncertain value gives None.
    """
    if positive:
        return int(spelling(value) in map(spelling, positive))
    return verdict(value)


def class_of(name: str) -> int | None:
    """Return the class that a folder or a column is named after. `1` or `y` may well mean something else there."""
    return verdict(name) if _CLASS_WORD.search(spelling(name)) else None


@lru_cache(4096)
def items(cell: str, positive: tuple[str, ...] = ()) -> Ballot:
    """Return the values in a cell, which may hold a list: `a, b`, `['a', 'b']`, `[0 1 1]` or `{"all": ["a", "b"]}`."""
    if spelling(cell) in map(spelling, positive) or len(cell) > _MAX_LIST or _DECIMAL_COMMA.fullmatch(cell):
        return (cell,)
    if cell[0] in "[{(" and cell[-1] in "]})":
        quoted = [double or single for double, single, is_key in _QUOTED.findall(cell) if not is_key]
        bare = re.sub(r"[][{}]", "", _QUOTED.sub("", cell[1:-1]))
        parts = quoted or _BETWEEN_ITEMS.split(bare)
    else:
        parts = re.split(r"[,;|]", cell)
    return tuple(part.strip() for part in parts if part.strip())
