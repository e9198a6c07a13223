"""Take the forms in which a program names its sources: paths, data frames, or dicts."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeAlias

from memesift._core.arguments import PathLike
from memesift._core.errors import InputError
from memesift._core.tables import DataFrame
from memesift.sources.readers.data_frames import is_data_frame

Sources: TypeAlias = PathLike | Iterable[PathLike] | Iterable[Mapping[str, Any]] | DataFrame


@dataclass(frozen=True, eq=False)
class GivenRows:
    """These rows are a data frame, an Arrow table, or dicts that a program has passed."""

    rows: Any

    @property
    def is_stream(self) -> bool:
        """Tell whether the rows can be read only once."""
        return isinstance(self.rows, Iterator)


Input: TypeAlias = Path | GivenRows


def inputs_of(sources: Sources) -> list[Input]:
    """Return each source on its own. A path that is named twice counts once."""
    if isinstance(sources, str | os.PathLike) or is_data_frame(sources) or not isinstance(sources, Iterable):
        return [_one_input(sources)]
    if isinstance(sources, Mapping):
        raise InputError("Expected rows, and got one dict. Pass a list of dicts, or make a DataFrame of its columns.")
    rest = iter(sources)
    first = list(islice(rest, 1))
    items = chain(first, rest)
    if first and isinstance(first[0], Mapping):
        can_be_reread = hasattr(sources, "__getitem__") and isinstance(sources, Sized)
        return [GivenRows(sources if can_be_reread else items)]
    return list(dict.fromkeys(map(_one_input, items)))


def _one_input(source: object) -> Input:
    """Return a path or a data frame as an input. Anything else raises `InputError`."""
    if isinstance(source, str | os.PathLike):
        return Path(source)
    if is_data_frame(source):
        return GivenRows(source)
    raise InputError(f"Expected paths, a data frame or dicts as the sources, and got {repr(source)[:80]}.")
