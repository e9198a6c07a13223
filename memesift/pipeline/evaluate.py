"""`evaluate`: measure a model on one split of a store."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from memesift._core import arguments, splits
from memesift._core.arguments import Names, PathLike, checked
from memesift._core.errors import InputError
from memesift._core.records import Array, Meme
from memesift._core.tables import Records
from memesift.heads.classifier import any_flagged, joint_scores
from memesift.heads.evaluation.metrics import Metrics, Predictions, bootstrap, summarise_labels
from memesift.heads.evaluation.thresholds import OperatingPoint, ThresholdCurve
from memesift.heads.model import Model
from memesift.heads.target import Target
from memesift.pipeline.engine import cached
from memesift.pipeline.training import examples, grouping, selection
from memesift.pipeline.training.predictions import Prediction, prediction_fields, saver
from memesift.pipeline.training.versus import Versus, versus
from memesift.store import Store

MAX_SLICES = 100


@dataclass(frozen=True, kw_only=True)
class Slice(Metrics):
    value: str | None  # None for the memes that lack the column
    positive: int | None  # these three are None where a model flags no class in particular
    recall: float | None  # at the review threshold
    false_positive_rate: float | None


@dataclass(frozen=True, kw_only=True)
class EvaluatedPrediction(Prediction):
    decision: str  # by the meme's score alone, without banks
    leaked: bool


@dataclass(frozen=True, kw_only=True)
class Evaluation(Metrics):
    """The metrics are the official ones, over every labelled meme of the split."""

    datasets: list[str]
    split: str
    leaked: int  # memes whose image, or a near-duplicate of it, the model was trained on
    without_leaked: Metrics | None
    operating_points: list[OperatingPoint]  # what each threshold does
    by: str | None
    slices: list[Slice]
    notes: list[str]
    model: str
    fingerprint: str
    predictions: Records[EvaluatedPrediction] = field(repr=False)
    against: Versus | None = None

    def _rows(self) -> list[dict[str, object]]:
        rows = self.table_rows(memes=self.split)
        if self.leaked and self.without_leaked:
            rows += self.without_leaked.table_rows(memes=f"without {self.leaked} leaked")
        for part in self.slices:
            own, *labels = part.table_rows(memes=f"{self.by}={part.value}")
            rows += [
                own | {name: getattr(part, name) for name in ("positive", "recall", "false_positive_rate")},
                *labels,
            ]
        return rows


@checked
def evaluate(
    *,
    store: PathLike,
    model: PathLike,
    split: str | None = None,
    datasets: Names = (),
    by: str | None = None,
    predictions: PathLike | None = None,
    against: PathLike | None = None,
) -> Evaluation:
    """By default on the test split, or the validation split where there is none. `all` is every labelled meme.

    Unless `datasets` are named, they are the model's own where the store holds out memes of those, and else all.
    `by` slices by a column, or by `dataset`, `split` or `text_source`. `predictions` is a `.csv`, `.jsonl` or
    `.parquet` file to write, with a row for each meme and label.

    `against` is an older model to compare with: on the labelled memes of `split`, or else of the whole store, that
    neither was trained on or that have a score out of fold. It also counts the stored memes whose decision changes.
    """
    save, trained = saver(predictions), Model.load(model)
    targets, thresholds = trained.targets, trained.thresholds
    seen = trained.trained_on if trained.training.classes else []
    with Store(Path(store)) as source:
        named, compared = arguments.values(datasets), None
        if against is not None:
            members = selection.memes_of(source, named, labelled=targets[0].column is None)
            chosen = members if split is None else selection.in_split(members, split)[1]
            compared = versus(source, trained, Model.load(against), chosen, named)
            split = split or (None if any(splits.held_out(meme.splits) for meme in members) else "all")
        split, members = selection.evaluation_split(source, trained.training, named, split)
        memes, notes = examples.labelled(members, targets)
        if not memes:
            raise InputError(f"None of the {len(members)} memes in `{split}` has a label that this model knows.")
        data = examples.read_examples(source, memes, targets, trained.features)
        linked = grouping.group_images(source, [meme.image_hash or "" for meme in memes] + [one[2] for one in seen])
        notes += (
            linked.notes + cached.stand_in_notes(source, trained.features, memes) + (compared.notes if compared else [])
        )
        if unseen := len(source.memes.unused({image for *_, image in seen})):
            notes.append(f"{unseen:,} training images are not in this store, so only exact copies count as leaked")
    leaked, known = np.isin(linked.groups[: len(memes)], linked.groups[len(memes) :]), set(seen)
    if tuned := sum((meme.dataset, meme.id, meme.image_hash) in known for meme in memes):
        notes.append(f"the model was tuned on {tuned:,} of these {len(memes):,} memes, so the figures flatter it")
    for target, y in zip(targets, data.ys, strict=True):
        if len(set(y)) < 2:
            notes.append(f"all these memes have the same {target.name}, so there is no AUROC of it")
    runs = [_with_classes(one.predictions(data.inputs), one.target, thresholds.review) for one in trained.classifiers]
    scores, positive = joint_scores(targets, runs), any_flagged(targets, data.ys)
    by_label, flags_some = list(zip(targets, data.ys, runs, strict=True)), bool(targets[0].allowed)

    def measured(rows: Array) -> Metrics:
        draws = {target.name: bootstrap([run.take(rows)], y[rows], data.groups[rows]) for target, y, run in by_label}
        return summarise_labels(draws, len(scores[rows]))

    def sliced(value: str | None, rows: Array) -> Slice:
        recall, false_rate = (
            float(np.mean(scores[side] >= thresholds.review)) if flags_some and side.any() else None
            for side in (rows & positive, rows & ~positive)
        )
        count = int(positive[rows].sum()) if flags_some else None
        return Slice(value=value, positive=count, recall=recall, false_positive_rate=false_rate, **vars(measured(rows)))

    curve = ThresholdCurve(scores, positive, thresholds.prevalence)
    evaluation = Evaluation(
        **vars(measured(np.arange(len(memes)))),
        datasets=sorted({meme.dataset for meme in memes}),
        split=split,
        leaked=int(leaked.sum()),
        without_leaked=None if leaked.all() else measured(~leaked),
        operating_points=curve.operating_points(thresholds) if positive.any() and not positive.all() else [],
        by=by,
        slices=[sliced(value, rows) for value, rows in _slices(memes, by).items()] if by else [],
        notes=notes,
        model=str(model),
        against=compared,
        fingerprint=trained.fingerprint,
        predictions=Records(
            EvaluatedPrediction(**fields, decision=thresholds.decide(scores[row]), leaked=bool(leaked[row]))
            for target, y, run in by_label
            for row, fields in enumerate(prediction_fields(memes, target, y, data.groups, run))
        ),
    )
    save(evaluation.predictions)
    return evaluation


def _with_classes(run: Predictions, target: Target, review: float) -> Predictions:
    """0.5 means nothing to an uncalibrated score, so there the review threshold decides."""
    if run.predicted is not None:
        return run
    flagged = target.scores(run.class_scores) >= review
    return replace(run, predicted=flagged.astype(int) if target.is_binary else run.logits.argmax(axis=1))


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
