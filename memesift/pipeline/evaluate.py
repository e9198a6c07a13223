"""`evaluate`: measure a model on one split of a store."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from memesift import arguments
from memesift.arguments import Names, PathLike
from memesift.errors import InputError
from memesift.heads.evaluation import cross_validation
from memesift.heads.evaluation.metrics import Metrics, measure
from memesift.heads.evaluation.thresholds import OperatingPoint, ThresholdCurve
from memesift.heads.model import Model
from memesift.pipeline.training import examples, grouping, selection
from memesift.records import Array, Meme
from memesift.store import Store

MAX_SLICES = 100


@dataclass(frozen=True, kw_only=True)
class Slice(Metrics):
    value: str | None  # None for the memes that lack the column
    positive: int | None  # these three are None where a model flags no class in particular
    recall: float | None  # at the review threshold
    false_positive_rate: float | None


@dataclass(frozen=True, kw_only=True)
class Evaluation(Metrics):
    """The measures are the official ones, over every labelled meme of the split."""

    datasets: list[str]
    split: str
    leaked: int  # memes whose image, or a near-duplicate of it, the model was trained on
    without_leaked: Metrics | None
    outlooks: list[OperatingPoint]  # what each threshold does
    by: str | None
    slices: list[Slice]
    notes: list[str]


def evaluate(
    *, store: PathLike, model: PathLike, split: str | None = None, datasets: Names = (), by: str | None = None
) -> Evaluation:
    """By default on the test split, or the validation split where there is none. `all` is every labelled meme.

    Unless `datasets` are named, they are the model's own where the store holds out memes of those, and else all.
    `by` slices by a label column, or by `dataset`, `split` or `text_source`.
    """
    trained = Model.load(model)
    target, seen = trained.target, trained.trained_on if trained.training.classes else []
    with Store(Path(store)) as source:
        split, members = selection.evaluation_split(source, trained.training, arguments.values(datasets), split)
        memes, notes = examples.labelled(members, target)
        if not memes:
            raise InputError(f"None of the {len(members)} memes in `{split}` has a label that this model knows.")
        data = examples.read_examples(source, memes, target, trained.features)
        linked = grouping.image_groups(source, [meme.image_hash or "" for meme in memes] + [m[2] for m in seen])
        if unseen := len(source.memes.unused({image for *_, image in seen})):
            notes.append(
                f"{unseen:,} training images are not in this store, so only exact copies of them count as leaked"
            )
    leaked = np.isin(linked[: len(memes)], linked[len(memes) :])
    known = set(seen)
    if tuned := sum((meme.dataset, meme.id, meme.image_hash) in known for meme in memes):
        notes.append(f"the model was tuned on {tuned:,} of these {len(memes):,} memes, so the figures flatter it")
    if len(set(data.y)) < 2:
        notes.append("all these memes have the same label, so there is no AUROC")

    run = cross_validation.predictions(trained.head.logits(data.inputs), trained.calibration)
    scores, positive = target.scores(run.class_scores), target.flagged(data.y)
    flagged = scores >= trained.thresholds.review
    if run.predicted is None:  # 0.5 means nothing to an uncalibrated score
        run = replace(run, predicted=flagged.astype(int) if target.is_binary else run.logits.argmax(axis=1))

    def measured(rows: Array) -> Metrics:
        return measure(run.take(rows), data.y[rows], data.groups[rows])

    def sliced(value: str | None, rows: Array) -> Slice:
        rates = [
            flagged[side].mean() if target.allowed and side.any() else None
            for side in (rows & positive, rows & ~positive)
        ]
        count = int(positive[rows].sum()) if target.allowed else None
        return Slice(value=value, positive=count, recall=rates[0], false_positive_rate=rates[1], **vars(measured(rows)))

    has_both_classes = positive.any() and not positive.all()
    return Evaluation(
        **vars(measured(np.arange(len(memes)))),
        datasets=sorted({meme.dataset for meme in memes}),
        split=split,
        leaked=int(leaked.sum()),
        without_leaked=None if leaked.all() else measured(~leaked),
        outlooks=ThresholdCurve(scores, positive, trained.thresholds.prevalence).operating_points(trained.thresholds)
        if has_both_classes
        else [],
        by=by,
        slices=[sliced(value, rows) for value, rows in _slices(memes, by).items()] if by else [],
        notes=notes,
    )


def _slices(memes: Sequence[Meme], by: str) -> dict[str | None, Array]:
    """Each value, and which memes (n,) have it."""
    built_in: dict[str, Callable[[Meme], str | None]] = {
        "dataset": lambda meme: meme.dataset,
        "split": lambda meme: ", ".join(meme.splits) or None,
        "text_source": lambda meme: meme.text_source,
    }
    if by in built_in and not any(by in meme.columns for meme in memes):
        values = list(map(built_in[by], memes))
    else:
        column = examples.find_column(memes, by)
        values = [meme.columns.get(column) for meme in memes]
    if len(distinct := sorted(set(values), key=lambda value: (value is None, value))) > MAX_SLICES:
        raise InputError(f"--by {by}: has {len(distinct)} values, and the limit is {MAX_SLICES}")
    return {value: np.array([other == value for other in values]) for value in distinct}
