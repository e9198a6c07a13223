"""Build and save the predictions for each meme that `evaluate` and `compare` hand over."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from memesift._core.arguments import PathLike
from memesift._core.records import Array, Meme
from memesift.heads.evaluation.metrics import Predictions
from memesift.heads.target import Target
from memesift.pipeline.result_files import refuse_if_edited, replacing_results, writer_for


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """It is a model's prediction for one meme and one label."""

    dataset: str
    id: str
    target: str  # `label`, or the column that is predicted
    label: int  # the true class: 1 or 0, or else its place among `classes`
    predicted: int | None  # the likeliest class. None where scores only rank
    score: float
    classes: dict[str, float] | None  # each one's probability, for a target that is not 1 or 0
    group: int  # shared by near-duplicates
    text: str | None
    image: str  # its path
    columns: dict[str, str]  # the label file's other columns


def prediction_fields(
    memes: Sequence[Meme], target: Target, y: Array, groups: Array, run: Predictions
) -> Iterator[dict[str, Any]]:
    """Yield the fields of a `Prediction` for each meme, from which a subclass's records are built."""
    class_scores = run.class_scores
    scores = target.scores(class_scores).tolist()
    for row, meme in enumerate(memes):
        yield {
            "dataset": meme.dataset,
            "id": meme.id,
            "target": target.name,
            "label": int(y[row]),
            "predicted": None if run.predicted is None else int(run.predicted[row]),
            "score": scores[row],
            "classes": None if target.is_binary else dict(zip(target.classes, class_scores[row].tolist(), strict=True)),
            "group": int(groups[row]),
            "text": meme.text,
            "image": str(meme.image),
            "columns": dict(meme.columns),
        }


def saver(file: PathLike | None) -> Callable[[Sequence[Prediction]], None]:
    """Return a function that writes predictions to this file, or does nothing without one.

    A wrong name is refused now, before the work.
    """
    if file is None:
        return lambda _: None
    path = Path(file)
    write = writer_for(path, "predictions")
    refuse_if_edited(path, "predictions")

    def save(predictions: Sequence[Prediction]) -> None:
        with replacing_results(path, "predictions") as opened:
            write(opened, predictions, type(predictions[0]))

    return save
