"""Find an id that a spreadsheet or a data frame has turned into a number."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from decimal import Decimal
from operator import itemgetter
from typing import Generic, TypeVar

T = TypeVar("T")

_NUMBER = re.compile(r"\d{1,30}(?:[.,]0{1,2})?|\d{1,3}(?:,\d{3}){1,9}|\d(?:[.,]\d{1,25})?[eE]\+?[0-2]?\d", re.ASCII)
_THOUSANDS_COMMA = re.compile(r",(?=\d{3}(,|$))")
_MAX_DIGITS = 30
_KEPT_DIGITS = 15  # by a spreadsheet
_SHOWN_WHOLE = 11  # digits, above which a spreadsheet shows an exponent
_SHOWN_DIGITS = 6  # before that exponent
_MAX_FOUND = 5


def number_range(written: str) -> tuple[int, int] | None:
    """Return the least and the greatest whole number that may have become this: `8291.0`, `8,291` or `1.23457E+17`."""
    if not _NUMBER.fullmatch(written):
        return None
    number = Decimal(_THOUSANDS_COMMA.sub("", written).replace(",", "."))
    whole = int(number)
    if number != whole:
        return None
    _, digits, exponent = number.normalize().as_tuple()
    length = len(str(whole))
    slack = 0
    if not written.isdecimal() or len(digits) <= _KEPT_DIGITS:
        slack = 10 ** max(0, length - _KEPT_DIGITS) - 1
    if "e" in written.lower() and length > _SHOWN_WHOLE:
        hidden_digits = min(max(0, int(exponent)), length - _SHOWN_DIGITS)
        slack = max(slack, 10**hidden_digits // 2)
    return whole - slack, whole + slack


class NumberIndex(Generic[T]):
    """This finds things by their numeric ids, even after a spreadsheet has rounded or reformatted those."""

    def __init__(self, named: Iterable[tuple[str, T]]) -> None:
        self._pairs: list[tuple[int, T]] = []
        for id, thing in named:
            if id.isascii() and id.isdecimal() and len(id) <= _MAX_DIGITS:
                self._pairs.append((int(id), thing))
        self._pairs.sort(key=itemgetter(0))

    def find(self, written: str) -> list[T]:
        """Return the first few things whose id may have become `written`."""
        span = number_range(written)
        if not span:
            return []
        start = bisect_left(self._pairs, span[0], key=itemgetter(0))
        end = bisect_right(self._pairs, span[1], key=itemgetter(0))
        return [thing for _, thing in self._pairs[start : min(end, start + _MAX_FOUND)]]
