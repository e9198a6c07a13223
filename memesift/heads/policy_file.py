"""Read a policy file: what to flag and what to allow, in plain words."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from memesift._core.errors import InputError
from memesift._core.records import PolicyText
from memesift._core.spelling import argument
from memesift._core.text_files import read_lines

BUILT_IN = Path(__file__).with_name("hate.txt")
MAX_LINES = 500

# A line may follow a plain heading. A rule's heading stands alone, so that "flag burning: photos" is a line.
_HEADING = re.compile(r"(?P<section>flag|allow|groups) ?:(?P<line>.*)|(flag|rule) (?P<rule>.+?) ?:", re.IGNORECASE)


@dataclass
class _Sections:
    """What a policy file holds, before it is checked."""

    lines: dict[str, list[str]] = field(default_factory=lambda: {"flag": [], "allow": [], "groups": []})
    rules: list[str] = field(default_factory=list)  # the rule of each line to flag, or "" under a plain heading
    rule_headings: dict[str, int] = field(default_factory=dict)  # the line number of each rule's first heading


def read_policy(path: Path) -> PolicyText:
    """Read and check a policy file.

    It has one entry a line, under `Flag:`, `Flag RULE:`, `Allow:` and `Groups:`. A line that starts with # is a remark.
    """
    sections = _read_sections(path)
    _check_sections(sections, path)
    names = sections.rules if any(sections.rules) else []
    return PolicyText(**sections.lines, names=names)


def _read_sections(path: Path) -> _Sections:
    """Sort the file's entries under their headings, and raise at a line that is under none or is an unknown heading."""
    sections = _Sections()
    section = None
    rule = ""
    for number, raw in enumerate(read_lines(path), 1):
        line = " ".join(raw.split())
        heading = _HEADING.fullmatch(line)
        if heading:
            section = (heading["section"] or "flag").lower()
            rule = heading["rule"] or ""
            line = heading["line"] or ""
            if rule:
                sections.rule_headings.setdefault(rule, number)
        entry = line.lstrip("-*\u2022 ")
        if not entry or line.startswith("#"):
            continue
        if section is None or entry.endswith(":"):
            raise InputError(
                f"{path}:{number}: expected the heading `Flag:`, `Flag RULE:`, `Allow:` or `Groups:`, and found "
                f"{entry[:60]!r}. A policy in prose is for a judge, as {argument('judge_policy')}"
            )
        sections.lines[section].append(entry)
        if section == "flag":
            sections.rules.append(rule)
    return sections


def _check_sections(sections: _Sections, path: Path) -> None:
    """Raise if a rule is empty, a section has too few or too many lines, or the same lines are flagged and allowed."""
    for rule, number in sections.rule_headings.items():
        if rule not in sections.rules:
            raise InputError(f"{path}:{number}: the rule {rule!r} has no lines. Describe it below its name")
    for name, lines in sections.lines.items():
        fewest = 0 if name == "groups" else 1
        if not fewest <= len(lines) <= MAX_LINES:
            raise InputError(
                f"{path}: needs {fewest} to {MAX_LINES} lines under `{name.title()}:`, and has {len(lines)}"
            )
    if set(sections.lines["flag"]) == set(sections.lines["allow"]):
        raise InputError(f"{path}: flags and allows the same things")


def is_built_in(policy: PolicyText) -> bool:
    """Tell whether this is the built-in policy.

    Models of earlier formats hold it without its groups, or without its rules' names too, and those count as well.
    """
    built_in = read_policy(BUILT_IN)
    return policy in (built_in, replace(built_in, groups=[]), replace(built_in, groups=[], names=[]))
