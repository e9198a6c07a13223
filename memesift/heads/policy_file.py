"""Read a policy file: what to flag and what to allow, in plain words."""

import re
from dataclasses import replace
from pathlib import Path

from memesift._core.errors import InputError
from memesift._core.records import PolicyText
from memesift._core.text_files import read_lines

BUILT_IN = Path(__file__).with_name("hate.txt")
MAX_LINES = 500

# A line may follow a plain heading. A rule's heading stands alone, so that "flag burning: photos" is a line.
_HEADING = re.compile(
    r"(?P<side>flag|allow) ?:(?P<line>.*)|(flag|rule) (?P<rule>.+?) ?:|(?P<groups>groups) ?:", re.IGNORECASE
)


def read_policy(path: Path) -> PolicyText:
    """One entry a line, under `Flag:`, `Flag RULE:`, `Allow:` and `Groups:`. A line that starts with # is a remark."""
    sections: dict[str, list[str]] = {"flag": [], "allow": [], "groups": []}
    side = None
    rule = ""
    names = []
    headings = dict[str, int]()
    for number, raw in enumerate(read_lines(path), 1):
        line = " ".join(raw.split())
        heading = _HEADING.fullmatch(line)
        if heading:
            side = (heading["side"] or heading["groups"] or "flag").lower()
            rule = heading["rule"] or ""
            line = heading["line"] or ""
            headings.setdefault(rule, number)
        line = "" if line.startswith("#") else line.lstrip("-*\u2022 ")
        if not line:
            continue
        if side is None or line.endswith(":"):
            raise InputError(
                f"{path}:{number}: expected the heading `Flag:`, `Flag RULE:`, `Allow:` or `Groups:`, and found "
                f"{line[:60]!r}. A policy in prose is for a judge, as --judge-policy"
            )
        sections[side].append(line)
        if side == "flag":
            names.append(rule)
    empty = [name for name in headings if name and name not in names]
    if empty:
        raise InputError(f"{path}:{headings[empty[0]]}: the rule {empty[0]!r} has no lines. Describe it below its name")
    for name, lines in sections.items():
        fewest = 0 if name == "groups" else 1
        if not fewest <= len(lines) <= MAX_LINES:
            raise InputError(
                f"{path}: needs {fewest} to {MAX_LINES} lines under `{name.title()}:`, and has {len(lines)}"
            )
    if set(sections["flag"]) == set(sections["allow"]):
        raise InputError(f"{path}: flags and allows the same things")
    return PolicyText(**sections, names=names if any(names) else [])


def is_built_in(policy: PolicyText) -> bool:
    """Models of earlier formats hold it without its groups, or without its rules' names too."""
    built_in = read_policy(BUILT_IN)
    return policy in (built_in, replace(built_in, groups=[]), replace(built_in, groups=[], names=[]))
