"""The protected group that a text's words are about. It never sees the image."""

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
    lines = Path(__file__).with_name("groups.txt").read_text("utf-8").splitlines()
    groups = dict(line.split(": ") for line in lines if not line.startswith("#"))
    each = [
        f"(?P<g{n}>{terms.replace(', ', '|').replace('PEOPLE', _PEOPLE)})" for n, terms in enumerate(groups.values())
    ]
    return list(groups), re.compile(rf"\b(?:{'|'.join(each)})\b")


def target_of(text: str | None) -> str | None:
    """None unless it names exactly one group. An adjective takes its noun along, so "trans women" is one."""
    if not text or len(text) > MAX_CHARACTERS:
        return None
    names, pattern = _lexicon()
    words = " ".join(re.findall(r"\w+", unicodedata.normalize("NFKC", text).lower()))
    found = {match.lastgroup for match in pattern.finditer(words) if match.lastgroup}
    return names[int(found.pop()[1:])] if len(found) == 1 else None
