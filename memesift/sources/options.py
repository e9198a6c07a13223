"""Hold what a user says about a job's sources."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from memesift._core.text_files import UTF_8


@dataclass(frozen=True)
class SourceOptions:
    """These options say how to read a job's sources. Whatever is left out is recognised from their content."""

    images: Path | None = None
    dataset: str | None = None
    split: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # a column's name for each role
    positive: Sequence[str] = ()
    encoding: str = UTF_8
    labelled: bool = True  # scoring ignores labels, so it must not stumble over them
    allow_empty: bool = False
    needs_captions: bool = False  # whether a model has nothing else to take them from
