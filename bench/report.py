"""What a command reports: tables of figures, their JSON file, and their Markdown."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "bench" / "results"


@dataclass(frozen=True)
class Figure:
    value: float
    form: str  # a format specification, such as ".1%"
    interval: tuple[float, float] | None = None

    def __str__(self) -> str:
        value = format(self.value, self.form)
        if self.interval is None:
            return value
        low, high = (format(end, self.form).removesuffix("%") for end in self.interval)
        return f"{value} ({low} to {high})"


Cell = Figure | str | int | None


@dataclass(frozen=True, kw_only=True)
class Table:
    split: str  # which memes were measured, as a sentence
    seeds: list[int]
    intervals: str | None = None  # what the brackets hold, such as "Wilson's 95% intervals"
    columns: list[str]
    rows: list[list[Cell]]

    def to_markdown(self) -> str:
        caption = self.split
        if len(self.seeds) > 1:
            caption += f" Seeds are {self.seeds[0]} to {self.seeds[-1]}."
        if self.intervals:
            caption += f" Brackets hold {self.intervals}."
        lines = [caption, "", _markdown_row(self.columns), "|---" * len(self.columns) + "|"]
        lines += [_markdown_row(row) for row in self.rows]
        return "\n".join(lines)


@dataclass(frozen=True, kw_only=True)
class Result:
    command: str
    commit: str
    machine: str
    date: str
    tiny: bool  # whether it ran on generated data, so that its figures mean nothing
    tables: list[Table]

    def to_markdown(self) -> str:
        origin = f"`{self.command}` ran on {self.date} at commit {self.commit}, on {self.machine}."
        return "\n\n".join([origin, *(table.to_markdown() for table in self.tables)])

    def save(self, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(asdict(self), indent=1, allow_nan=False) + "\n", "utf-8")

    @classmethod
    def load(cls, file: Path) -> "Result":
        fields = json.loads(file.read_text("utf-8"), object_hook=_record_of)
        return cls(**fields)


def _record_of(fields: dict[str, Any]) -> Figure | Table | dict[str, Any]:
    """Return the figure or table that a JSON object holds. Any other object stays a dict."""
    if "form" in fields:
        return Figure(**fields)
    if "rows" in fields:
        return Table(**fields)
    return fields


def _markdown_row(cells: list[Any]) -> str:
    texts = ["" if cell is None else str(cell) for cell in cells]
    return f"| {' | '.join(texts)} |"
