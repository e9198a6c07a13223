"""A policy file: what to flag and what to allow, in plain words."""

from dataclasses import dataclass
from pathlib import Path

import ftfy

from memesift.errors import InputError

BUILT_IN = Path(__file__).with_name("hate.txt")
MAX_LINES = 500


@dataclass(frozen=True)
class PolicyText:
    flag: list[str]
    allow: list[str]

    @property
    def lines(self) -> list[str]:
        return [*self.flag, *self.allow]

    def __str__(self) -> str:
        """As a policy file."""
        return "\n- ".join(["Flag:", *self.flag]) + "\n" + "\n- ".join(["Allow:", *self.allow])


def read_policy(path: Path) -> PolicyText:
    """One description a line, under the headings `Flag:` and `Allow:`. A line that starts with # is a remark."""
    try:
        text = ftfy.guess_bytes(path.read_bytes())[0].removeprefix("\ufeff")
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path}: can't read the policy: {getattr(error, 'strerror', error)}") from error
    sections: dict[str, list[str]] = {"flag": [], "allow": []}
    current = None
    for number, raw in enumerate(text.splitlines(), 1):
        line = " ".join(raw.split())
        heading, colon, rest = line.partition(":")
        if colon and heading.strip().lower() in sections:
            current, line = sections[heading.strip().lower()], rest
        if line.startswith("#") or not (line := line.lstrip("-*\u2022 ")):
            continue
        if current is None or line.endswith(":"):
            raise InputError(f"{path}:{number}: expected the heading `Flag:` or `Allow:`, and found {line[:60]!r}")
        current.append(line)
    for name, lines in sections.items():
        if not 0 < len(lines) <= MAX_LINES:
            raise InputError(f"{path}: needs 1 to {MAX_LINES} lines under `{name.title()}:`, and has {len(lines)}")
    if set(sections["flag"]) == set(sections["allow"]):
        raise InputError(f"{path}: flags and allows the same things")
    return PolicyText(**sections)
