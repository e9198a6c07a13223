"""`evaluate`: measure a model on one split of a store."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from memesift._core import arguments, splits
from memesift._core.arguments import Names, PathLike, checked
from memesift._core.errors import InputError
from memesift._core.records import Array, Meme
from memesift._core.tables import Records
from memesift.embedder.runner import Runner
from memesift.heads.evaluation.metrics import Metrics, summarise
from memesift.heads.evaluation.operating_points import Measurements, OperatingPoint
from memesift.heads.model import Model
from memesift.heads.target import Target
from memesift.pipeline.built_in import choose_model, folder_of
from memesift.pipeline.training import examples, grouping, selection
from memesift.pipeline.training.copies import counted_once
from memesift.pipeline.training.model_comparison import ModelComparison, compare_models
from memesift.pipeline.training.predictions import Prediction, prediction_fields, saver
from memesift.pipeline.training.scored_split import ScoredSplit
from memesift.pipeline.training.slices import Slice, measure_slices
from memesift.pipeline.training.split_checks import check_fairness, find_leaked
from memesift.pipeline.views.stored_views import StoredViews
from memesift.store import Store


@dataclass(frozen=True, kw_only=True)
class EvaluatedPrediction(Prediction):
    """It is the model's prediction for one meme and label, with its decision."""

    decision: str  # as `score` gives it, without banks or a judge
    leaked: bool


@dataclass(frozen=True, kw_only=True)
class Evaluation(Metrics):
    """It holds the result of `evaluate`.

    The metrics are the official ones, over every labelled meme of the split. A shared verdict counts once.
    """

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
    against: ModelComparison | None = None

    def _rows(self) -> list[dict[str, object]]:
        rows = self.table_rows(memes=self.split)
        if self.leaked and self.without_leaked:
            rows += self.without_leaked.table_rows(memes=f"without {self.leaked} leaked")
        for part in self.slices:
            overall, *by_label = part.table_rows(memes=f"{self.by}={part.value}")
            rates = {"positive": part.positive, "recall": part.recall, "false_positive_rate": part.false_positive_rate}
            rows += [overall | rates, *by_label]
        return rows


@checked
def evaluate(
    *,
    store: PathLike,
    model: PathLike | None = None,
    policy: PathLike | None = None,
    split: str | None = None,
    datasets: Names = (),
    by: str | None = None,
    predictions: PathLike | None = None,
    against: PathLike | None = None,
    device: str = "auto",
) -> Evaluation:
    """Measure a model on the labelled memes of one split.

    By default that is the test split, or the validation split where there is none. `all` is every labelled meme.

    Unless `datasets` are named, they are the model's own where the store holds out memes of those, and else all.
    `by` slices by a column, or by `dataset`, `split` or `text_source`. `predictions` is a `.csv`, `.jsonl` or
    `.parquet` file to write, with a row for each meme and label.

    Each meme counts by its worst view, as in `score`. `device` encodes any view that the store lacks.

    `against` is an older model to compare with: on the labelled memes of `split`, or else of the whole store, that
    neither was trained on or that have a score out of fold. It also counts the stored memes whose decision changes,
    which needs no labels. Without a `model`, it is the built-in one, under `policy` if that is given. `against` may
    also be `default` or `multilingual` for a built-in model, or a policy file for the built-in model under that.
    """
    save = saver(predictions)
    trained = choose_model(model, policy, store, device)
    name = "the built-in model" if model is None else str(model)
    targets = trained.targets
    with Store(Path(store)) as source:
        runner = Runner(device, remember=True)
        dataset_names = arguments.values(datasets)
        compared = None
        if against is not None:
            members = selection.memes_of(source, dataset_names, labelled=targets[0].column is None)
            if split is None:
                compared_memes = members
            else:
                _, compared_memes = selection.in_split(members, split)
            old = _choose_old_model(against, model, store, device)
            compared = compare_models(source, trained, old, compared_memes, dataset_names, runner)
            if not split and not any(splits.held_out(meme.splits) for meme in members):
                split = "all"

        split, members = selection.evaluation_split(source, trained.training, dataset_names, split)
        memes, notes = examples.labelled(members, targets)
        if compared and not memes:
            return _without_labels(compared, split, name, trained)
        if not memes:
            if len(members) == 1:
                raise InputError(f"The only meme in `{split}` has no label that this model knows.")
            raise InputError(f"None of the {len(members)} memes in `{split}` has a label that this model knows.")
        memes, is_first_copy = _without_shared_verdicts(source, memes, targets)
        stored = StoredViews(source, runner)
        evidence = [views for _, views in stored.evidence(trained, memes)]
        groups = grouping.group_memes(source, memes).groups
        is_leaked, leak_notes = find_leaked(source, trained, memes)
        scored = ScoredSplit.of(trained, memes, evidence, groups)
        labels = scored.labels().take(is_first_copy)
        measured = check_fairness(source, runner, trained, members, labels)

    notes += leak_notes + stored.notes
    if compared:
        notes += compared.notes
    notes += _notes_on_missing_figures(scored, measured)
    has_both_classes = labels.positive.any() and not labels.positive.all()
    points = measured.points(trained.thresholds) if has_both_classes else []
    if measured.is_representative and any(point.recall is None for point in points):
        notes.append("recall is unknown, since this split has too few labelled positives to say anything. Label more")
    evaluation = Evaluation(
        **vars(scored.metrics(np.ones(len(memes), dtype=bool))),
        datasets=sorted({meme.dataset for meme in memes}),
        split=split,
        leaked=int(is_leaked.sum()),
        without_leaked=None if is_leaked.all() else scored.metrics(~is_leaked),
        operating_points=points,
        by=by,
        slices=measure_slices(scored, by, is_fair=measured.is_representative) if by else [],
        notes=list(dict.fromkeys(notes)),
        model=name,
        against=compared,
        fingerprint=trained.fingerprint,
        predictions=Records(_evaluated_predictions(scored, is_leaked)),
    )
    save(evaluation.predictions)
    return evaluation


def _choose_old_model(against: PathLike, model: PathLike | None, store: PathLike, device: str) -> Model:
    """Load the model that `against` names. A policy file means a built-in model under it: `model`, if that is one."""
    if not Path(against).is_file():
        return choose_model(against, None, store, device)
    built_in = None if folder_of(model) else model
    return choose_model(built_in, against, store, device)


def _without_shared_verdicts(
    store: Store, memes: Sequence[Meme], targets: Sequence[Target]
) -> tuple[list[Meme], Array]:
    """Drop the copies whose label is a verdict that another meme has too, and keep those that a label file lists.

    Returns the n memes that are left, and which (n,) are no copy of an earlier one.
    """
    distinct, _ = counted_once(store, memes, targets)
    first_copies = {id(meme) for meme in distinct}
    kept = [meme for meme in memes if meme.verdict is None or id(meme) in first_copies]
    return kept, np.array([id(meme) in first_copies for meme in kept])


def _notes_on_missing_figures(scored: ScoredSplit, measured: Measurements) -> list[str]:
    """Return notes that say why recall, precision or an AUROC can't be given."""
    notes = []
    if not measured.is_representative:
        notes.append("recall and precision are unknown, since the labelled memes are no fair sample of this split")
    for target, y in zip(scored.model.targets, scored.ys, strict=True):
        if len(set(y)) < 2:
            notes.append(f"all these memes have the same {target.name}, so there is no AUROC of it")
    return notes


def _evaluated_predictions(scored: ScoredSplit, is_leaked: Array) -> Iterator[EvaluatedPrediction]:
    """Yield a prediction for each label and meme."""
    for target, y, run in zip(scored.model.targets, scored.ys, scored.runs, strict=True):
        for row, fields in enumerate(prediction_fields(scored.memes, target, y, scored.groups, run)):
            yield EvaluatedPrediction(**fields, decision=scored.decisions[row], leaked=bool(is_leaked[row]))


def _without_labels(compared: ModelComparison, split: str, name: str, model: Model) -> Evaluation:
    """Return an evaluation that has no metrics, and only says how two models' decisions differ."""
    return Evaluation(
        **vars(summarise({}, n=0)),
        datasets=[],
        split=split,
        leaked=0,
        without_leaked=None,
        operating_points=[],
        by=None,
        slices=[],
        notes=[*compared.notes, "none of these memes has a person's label, so nothing says which model is right"],
        model=name,
        fingerprint=model.fingerprint,
        predictions=Records(),
        against=compared,
    )
