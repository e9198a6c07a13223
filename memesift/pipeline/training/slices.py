"""Measure a model on each slice of a split: the memes that share one value of a column."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from memesift._core.errors import InputError
from memesift._core.records import Array, Meme
from memesift._core.spelling import argument
from memesift.heads.evaluation.metrics import Metrics
from memesift.pipeline.training import examples
from memesift.pipeline.training.scored_split import ScoredSplit

MAX_SLICES = 100

_BUILT_IN_COLUMNS: dict[str, Callable[[Meme], str | None]] = {
    "dataset": lambda meme: meme.dataset,
    "split": lambda meme: ", ".join(meme.splits) or None,
    "text_source": lambda meme: meme.text_source,
}


@dataclass(frozen=True, kw_only=True)
class Slice(Metrics):
    """It holds the metrics on the memes that share one value of a column."""

    value: str | None  # None for the memes that lack the column
    positive: int | None  # these three are None where a model flags no class in particular
    recall: float | None  # at the review threshold
    false_positive_rate: float | None


def measure_slices(scored: ScoredSplit, by: str, *, is_fair: bool) -> list[Slice]:
    """Return a slice for each value of the column `by`. Its rates are None unless the labels are a fair sample."""
    values = _column_values(scored.memes, by)
    distinct = sorted(set(values), key=lambda value: (value is None, value))
    if len(distinct) > MAX_SLICES:
        raise InputError(f"{argument('by', by)}: has {len(distinct)} values, and the limit is {MAX_SLICES}")
    slices = []
    for value in distinct:
        rows = np.array([other == value for other in values])
        slices.append(_measure_slice(scored, value, rows, is_fair=is_fair))
    return slices


def _column_values(memes: Sequence[Meme], name: str) -> list[str | None]:
    """Return each meme's value of this column. A label file's column goes before a built-in one of the same name."""
    if name in _BUILT_IN_COLUMNS and not any(name in meme.columns for meme in memes):
        return [_BUILT_IN_COLUMNS[name](meme) for meme in memes]
    column = examples.find_column(memes, name)
    return [meme.columns.get(column) for meme in memes]


def _measure_slice(scored: ScoredSplit, value: str | None, rows: Array, *, is_fair: bool) -> Slice:
    """Measure the model on the memes that have this value, which the booleans `rows` (n,) select."""
    metrics = vars(scored.metrics(rows))
    if not scored.model.targets[0].allowed:
        return Slice(value=value, positive=None, recall=None, false_positive_rate=None, **metrics)
    is_flagged = np.array(scored.decisions) != "allow"
    positives = is_flagged[rows & scored.positive]
    negatives = is_flagged[rows & ~scored.positive]
    return Slice(
        value=value,
        positive=len(positives),
        recall=float(positives.mean()) if is_fair and len(positives) else None,
        false_positive_rate=float(negatives.mean()) if is_fair and len(negatives) else None,
        **metrics,
    )
