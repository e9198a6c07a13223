"""`load` gives a store's memes as aligned arrays. It imports neither torch nor scikit-learn."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from memesift._core import arguments
from memesift._core.arguments import Names, PathLike, checked
from memesift._core.records import Array, Identity, Meme
from memesift._core.tables import DataFrame, table_html
from memesift._core.wording import counted
from memesift.pipeline.training import selection
from memesift.store import Store


@dataclass(frozen=True, eq=False, repr=False)
class Collection:
    """This holds a store's memes as arrays. Row i of every array is the same meme."""

    features: dict[str, Array]  # (n, d) float32, with NaN where a meme lacks the feature. Texts are objects
    labels: Array  # (n,) int: 1, 0, or -1 for none
    ids: Array  # (n,) str. Two datasets may share an id
    datasets: Array  # (n,) str
    splits: Array  # (n,) str: empty for none, and joined by commas for several
    texts: Array  # (n,) objects: str, or None where none was given or read
    notes: list[str]
    _memes: list[Meme] = field(repr=False)
    _identities: dict[str, Identity] = field(repr=False)
    _group: Callable[[], Array] = field(repr=False)

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        shapes = {name: values.shape for name, values in self.features.items()}
        return f"Collection({counted(len(self), 'meme')}, features={shapes})"

    @cached_property
    def groups(self) -> Array:
        """Return (n,) ints, which near-duplicates share, for a `GroupKFold`. They are computed on first use."""
        return self._group()

    def count_lacking(self, feature: str) -> int:
        """Count the memes that have no value of this feature."""
        return _count_lacking(self.features[feature])

    def to_pandas(self) -> DataFrame:
        """Return a row for each meme, with its label file's other columns and a column for each feature."""
        frame = self._frame(self._memes)
        frame["group"] = self.groups
        for name, values in self.features.items():
            frame[f"feature.{name}" if name in frame else name] = list(values)
        return frame

    def _frame(self, memes: list[Meme]) -> DataFrame:
        """Return a data frame of these memes, without their features. They must be the collection's first ones."""
        import pandas

        arrays = {
            "dataset": self.datasets,
            "id": self.ids,
            "split": self.splits,
            "label": self.labels,
            "text": self.texts,
        }
        frame = pandas.DataFrame({name: values[: len(memes)] for name, values in arrays.items()})
        frame["path"] = [str(meme.image) for meme in memes]
        other_columns = pandas.DataFrame([dict(meme.columns) for meme in memes], index=frame.index)
        taken = {*frame, "group", *self.features}
        new_names = {name: f"columns.{name}" for name in other_columns if name in taken}
        return frame.join(other_columns.rename(columns=new_names))

    def _repr_html_(self) -> str:
        return table_html(self._frame(self._memes[:10]), [f"the first rows of {self!r}", *self.notes])


@checked
def load(*, store: PathLike, features: Names = (), datasets: Names = (), split: str | None = None) -> Collection:
    """Read a store's features and labels into arrays.

    `features` defaults to every vector feature, and `"none"` leaves them all out. Without `split`, it reads all memes,
    those of the test split too.
    """
    with Store(Path(store)) as source:
        chosen = selection.stored_features(source, arguments.features(features))
        memes = selection.memes_in(source, arguments.values(datasets), split)
        arrays = {name: _values(source, identity, memes) for name, identity in chosen.items()}
    lacking = {name: _count_lacking(values) for name, values in arrays.items()}
    return Collection(
        features=arrays,
        labels=np.array([-1 if meme.label is None else meme.label for meme in memes], dtype=int),
        ids=np.array([meme.id for meme in memes], dtype=str),
        datasets=np.array([meme.dataset for meme in memes], dtype=str),
        splits=np.array([",".join(meme.splits) for meme in memes], dtype=str),
        texts=np.array([meme.text for meme in memes], dtype=object),
        notes=notes_on_missing_values(lacking),
        _memes=memes,
        _identities=dict(chosen),
        _group=partial(_groups, Path(store).absolute(), memes),
    )


def notes_on_missing_values(lacking: Mapping[str, int]) -> list[str]:
    """Return a note for each feature that some memes lack. `lacking` counts those memes by the feature's name."""
    notes = []
    for name, count in lacking.items():
        if count:
            them = "it" if count == 1 else "them"
            notes.append(f"{counted(count, 'meme lacks', 'memes lack')} `{name}`, which is empty for {them}")
    return notes


def _values(store: Store, identity: Identity, memes: list[Meme]) -> Array:
    """Return a feature's value for each meme: float32 rows with NaN for none, or texts with None."""
    if identity.kind != "text":
        return store.array(identity, memes)
    from memesift.pipeline.engine.stored import stored_values

    return np.array([value and value.text for value in stored_values(store, identity, memes)], dtype=object)


def _count_lacking(values: Array) -> int:
    """Count the rows of a feature's array that hold None or NaN in place of a value."""
    if values.dtype == object:
        return sum(value is None for value in values)
    is_nan = np.isnan(values[..., 0])  # a missing value is NaN throughout, so one column tells
    return int(is_nan.any(axis=tuple(range(1, is_nan.ndim))).sum())


def _groups(store: Path, memes: list[Meme]) -> Array:
    """Number the memes' groups of near-duplicates from 0, and return each meme's number."""
    from memesift.pipeline.training.grouping import group_memes

    with Store(store) as source:
        groups = group_memes(source, memes).groups
    _, numbers = np.unique(groups, return_inverse=True)
    return np.asarray(numbers)
