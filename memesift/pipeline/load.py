"""`load`: a store's memes as aligned arrays. It imports neither torch nor scikit-learn."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from memesift._core import arguments
from memesift._core.arguments import Names, PathLike, checked
from memesift._core.records import Array, Identity, Meme
from memesift._core.tables import DataFrame, table_html
from memesift.pipeline.training import selection
from memesift.store import Store


@dataclass(frozen=True, eq=False, repr=False)
class Collection:
    """Row i of every array is the same meme."""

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
        return f"Collection({len(self):,} memes, features={ {name: x.shape for name, x in self.features.items()} })"

    @cached_property
    def groups(self) -> Array:
        """(n,) int, shared by near-duplicates among these memes: pass it to a `GroupKFold`. Computed on first use."""
        return self._group()

    def count_lacking(self, feature: str) -> int:
        """Count the memes that have no value of this feature."""
        return _count_lacking(self.features[feature])

    def to_pandas(self) -> DataFrame:
        """One row for each meme, with its label file's other columns, and a column of arrays for each feature."""
        frame = self._frame(self._memes)
        frame["group"] = self.groups
        for name, values in self.features.items():
            frame[f"feature.{name}" if name in frame else name] = list(values)
        return frame

    def _frame(self, memes: list[Meme]) -> DataFrame:
        import pandas

        own = {"dataset": self.datasets, "id": self.ids, "split": self.splits, "label": self.labels, "text": self.texts}
        frame = pandas.DataFrame({name: values[: len(memes)] for name, values in own.items()})
        frame["path"] = [str(meme.image) for meme in memes]
        others = pandas.DataFrame([dict(meme.columns) for meme in memes], index=frame.index)
        taken = {*frame, "group", *self.features}
        return frame.join(others.rename(columns=lambda name: f"columns.{name}" if name in taken else name))

    def _repr_html_(self) -> str:
        return table_html(self._frame(self._memes[:10]), [f"the first rows of {self!r}", *self.notes])


@checked
def load(*, store: PathLike, features: Names = (), datasets: Names = (), split: str | None = None) -> Collection:
    """`features` defaults to every vector; `none` is none. Without `split`, all memes, the test split's too."""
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
        notes=[f"{count:,} memes lack `{name}`, which is empty for them" for name, count in lacking.items() if count],
        _memes=memes,
        _identities=dict(chosen),
        _group=partial(_groups, Path(store).absolute(), memes),
    )


def _values(store: Store, identity: Identity, memes: list[Meme]) -> Array:
    if identity.kind != "text":
        return store.array(identity, memes)
    from memesift.pipeline.engine.stored import stored_values

    return np.array([value and value.text for value in stored_values(store, identity, memes)], dtype=object)


def _count_lacking(values: Array) -> int:
    if values.dtype == object:
        return sum(value is None for value in values)
    return int(np.isnan(values[..., 0]).any(axis=tuple(range(1, values.ndim - 1))).sum())


def _groups(store: Path, memes: list[Meme]) -> Array:
    from memesift.pipeline.training.grouping import group_memes

    with Store(store) as source:
        return np.asarray(np.unique(group_memes(source, memes).groups, return_inverse=True)[1])
