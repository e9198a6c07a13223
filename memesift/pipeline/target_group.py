"""Find the protected group that a text is about, from its words alone."""

import re
import unicodedata
from functools import cache
from pathlib import Path

_PEOPLE = (
    "(people|persons?|folks?|wom[ae]n|m[ae]n|guys?|girls?|boys?|lady|ladies|kids?|child|children|famil(y|ies)|couples?|"
    "americans?|community|lives|menschen?|leuten?|person(en)?|frau(en)?|mann|männern?|kindern?)"
)
MAX_CHARACTERS = 5000


@cache
def _lexicon() -> tuple[list[str], re.Pattern[str]]:
    """Return the protected groups' names, and a pattern whose capture `gN` matches the terms for the Nth of them."""
    lines = Path(__file__).with_name("groups.txt").read_text("utf-8").splitlines()
    terms_by_group = dict(line.split(": ") for line in lines if not line.startswith("#"))
    captures = []
    for number, terms in enumerate(terms_by_group.values()):
        alternatives = terms.replace(", ", "|").replace("PEOPLE", _PEOPLE)
        captures.append(f"(?P<g{number}>{alternatives})")
    return list(terms_by_group), re.compile(rf"\b(?:{'|'.join(captures)})\b")


def group_named_in(text: str | None) -> str | None:
    """Return the protected group that a text names, or None unless it names exactly one.

    An adjective takes its noun along, so "trans women" is one group.
    """
    if not text or len(text) > MAX_CHARACTERS:
        return None
    names, pattern = _lexicon()
    words = " ".join(re.findall(r"\w+", unicodedata.normalize("NFKC", text).lower()))
    captures = {match.lastgroup for match in pattern.finditer(words) if match.lastgroup}
    if len(captures) != 1:
        return None
    number = int(captures.pop().removeprefix("g"))
    return names[number]
