"""Read a policy file: what to flag and what to allow, in plain words."""

import re
from pathlib import Path

from memesift._core.errors import InputError
from memesift._core.records import PolicyText
from memesift._core.text_files import Decoder

BUILT_IN = Path(__file__).with_name("hate.txt")
MAX_LINES = 500

# A line may follow a plain heading. A rule's heading stands alone, so that "flag burning: photos" is a line.
_HEADING = re.compile(r"(?P<side>flag|allow) ?:(?P<line>.*)|(flag|rule) (?P<rule>.+?) ?:", re.IGNORECASE)


def read_policy(path: Path) -> PolicyText:
    """One description a line, under `Flag:`, `Flag RULE:` and `Allow:`. A line that starts with # is a remark."""
    sections: dict[str, list[str]] = {"flag": [], "allow": []}
    side = None
    rule = ""
    names = []
    headings = dict[str, int]()
    for number, raw in enumerate(Decoder().lines(path), 1):
        line = " ".join(raw.split())
        heading = _HEADING.fullmatch(line)
        if heading:
            side = (heading["side"] or "flag").lower()
            rule = heading["rule"] or ""
            line = heading["line"] or ""
            headings.setdefault(rule, number)
        if line.startswith("#") or not (line := line.lstrip("-*\u2022 ")):
            continue
        if side is None or line.endswith(":"):
            raise InputError(
                f"{path}:{number}: expected the heading `Flag:`, `Flag RULE:` or `Allow:`, and found {line[:60]!r}"
            )
        sections[side].append(line)
        names += [rule] * (side == "flag")
    empty = [name for name in headings if name and name not in names]
    if empty:
        raise InputError(f"{path}:{headings[empty[0]]}: the rule {empty[0]!r} has no lines. Describe it below its name")
    for name, lines in sections.items():
        if not 0 < len(lines) <= MAX_LINES:
            raise InputError(f"{path}: needs 1 to {MAX_LINES} lines under `{name.title()}:`, and has {len(lines)}")
    if set(sections["flag"]) == set(sections["allow"]):
        raise InputError(f"{path}: flags and allows the same things")
    return PolicyText(sections["flag"], sections["allow"], names if any(names) else [])
