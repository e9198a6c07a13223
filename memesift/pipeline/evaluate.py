"""`evaluate`: measure a model on one split of a store."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from memesift._core import arguments, splits
from memesift._core.arguments import Names, PathLike, checked
from memesift._core.errors import InputError, MemesiftError
from memesift._core.records import Array, Meme
from memesift._core.tables import Records
from memesift.embedder.runner import Runner
from memesift.heads.classifier import any_flagged, joint_scores
from memesift.heads.evaluation.metrics import Metrics, Predictions, bootstrap, summarise, summarise_labels
from memesift.heads.evaluation.operating_points import HeldOut, Measurements, OperatingPoint
from memesift.heads.evaluation.sampling import look_alike
from memesift.heads.model import Model
from memesift.heads.target import Target
from memesift.pipeline.built_in import choose_model, folder_of
from memesift.pipeline.decide import Evidence, decide
from memesift.pipeline.engine.stored import with_features
from memesift.pipeline.training import examples, grouping, selection
from memesift.pipeline.training.copies import counted_once
from memesift.pipeline.training.predictions import Prediction, prediction_fields, saver
from memesift.pipeline.training.traffic_scores import TrafficSample
from memesift.pipeline.training.versus import Versus, versus
from memesift.pipeline.views.stored_views import StoredViews
from memesift.store import Store

MAX_SLICES = 100
_FEW_UNLABELLED = 0.05  # of a split
_MAX_UNLABELLED = 3000  # that are scored, to see whether the labelled ones are a fair sample


@dataclass(frozen=True, kw_only=True)
class Slice(Metrics):
    value: str | None  # None for the memes that lack the column
    positive: int | None  # these three are None where a model flags no class in particular
    recall: float | None  # at the review threshold
    false_positive_rate: float | None


@dataclass(frozen=True, kw_only=True)
class EvaluatedPrediction(Prediction):
    decision: str  # as `score` gives it, without banks or a judge
    leaked: bool


@dataclass(frozen=True, kw_only=True)
class Evaluation(Metrics):
    """The metrics are the official ones, over every labelled meme of the split. A shared verdict counts once."""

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
    model: PathLike | None = None,
    policy: PathLike | None = None,
    split: str | None = None,
    datasets: Names = (),
    by: str | None = None,
    predictions: PathLike | None = None,
    against: PathLike | None = None,
    device: str = "auto",
) -> Evaluation:
    """By default on the test split, or the validation split where there is none. `all` is every labelled meme.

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
        named = arguments.values(datasets)
        compared = None
        if against is not None:
            members = selection.memes_of(source, named, labelled=targets[0].column is None)
            chosen = members if split is None else selection.in_split(members, split)[1]
            if Path(against).is_file():
                old = choose_model(None if folder_of(model) else model, against, store, device)
            else:
                old = choose_model(against, None, store, device)
            compared = versus(source, trained, old, chosen, named, runner)
            split = split or (None if any(splits.held_out(meme.splits) for meme in members) else "all")
        split, members = selection.evaluation_split(source, trained.training, named, split)
        memes, notes = examples.labelled(members, targets)
        if compared and not memes:
            return _without_labels(compared, split, name, trained)
        if not memes:
            raise InputError(f"None of the {len(members)} memes in `{split}` has a label that this model knows.")
        counted = {id(meme) for meme in counted_once(source, memes, targets)[0]}
        memes = [meme for meme in memes if meme.verdict is None or id(meme) in counted]
        stored = StoredViews(source, runner)
        evidence = [views for _, views in stored.evidence(trained, memes)]
        groups = grouping.group_memes(source, memes).groups
        leaked, of_leaks = _leaked(source, trained, memes)
        scored = _Scored.of(trained, memes, evidence, groups)
        labels = scored.labels().take(np.array([id(meme) in counted for meme in memes]))
        measured = _measured(source, runner, trained, members, labels)
    notes += of_leaks + stored.notes + (compared.notes if compared else [])
    if not measured.is_representative:
        notes.append("recall and precision are unknown, since the labelled memes are no fair sample of this split")
    for target, y in zip(targets, scored.ys, strict=True):
        if len(set(y)) < 2:
            notes.append(f"all these memes have the same {target.name}, so there is no AUROC of it")
    has_both_classes = labels.positive.any() and not labels.positive.all()
    slices = _slices(memes, by) if by else {}
    evaluation = Evaluation(
        **vars(scored.metrics(np.ones(len(memes), dtype=bool))),
        datasets=sorted({meme.dataset for meme in memes}),
        split=split,
        leaked=int(leaked.sum()),
        without_leaked=None if leaked.all() else scored.metrics(~leaked),
        operating_points=measured.points(trained.thresholds) if has_both_classes else [],
        by=by,
        slices=[scored.slice(value, rows, is_fair=measured.is_representative) for value, rows in slices.items()],
        notes=list(dict.fromkeys(notes)),
        model=name,
        against=compared,
        fingerprint=trained.fingerprint,
        predictions=Records(
            EvaluatedPrediction(**fields, decision=scored.decisions[row], leaked=bool(leaked[row]))
            for target, y, run in zip(targets, scored.ys, scored.runs, strict=True)
            for row, fields in enumerate(prediction_fields(memes, target, y, groups, run))
        ),
    )
    save(evaluation.predictions)
    return evaluation


def _without_labels(compared: Versus, split: str, name: str, model: Model) -> Evaluation:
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


def _measured(store: Store, runner: Runner, model: Model, members: Sequence[Meme], labels: HeldOut) -> Measurements:
    """The labels stand for the whole split unless its other memes score otherwise, or have been forgotten."""
    fair = Measurements(labels, None, is_representative=True, prevalence=model.thresholds.prevalence)
    if model.targets[0].column is not None:
        return fair
    contents = list({meme.content_key: meme for meme in members}.values())
    trainable = sorted({meme.dataset for meme in contents if not splits.held_out(meme.splits)})
    is_thinned = bool(trainable) and any(counts.thinned for counts in store.traffic.counts(trainable).values())
    unlabelled = sum(meme.label is None and meme.verdict is None for meme in contents)
    if unlabelled <= _FEW_UNLABELLED * len(contents):
        return replace(fair, is_representative=not is_thinned)
    some = with_features(store, model.features, contents[:: 1 + len(contents) // _MAX_UNLABELLED])
    sample = TrafficSample.of(store, StoredViews(store, runner, is_rough=True), model, some, {})
    others = sample.scored.scores[[meme.label is None for meme in sample.memes]]
    if not len(others) or look_alike(labels.scores, others):
        return fair
    return replace(fair, traffic=sample.scored, is_representative=False)


def _leaked(store: Store, model: Model, memes: Sequence[Meme]) -> tuple[Array, list[str]]:
    """Return which memes (n,) the model has seen a near-duplicate of, and notes."""
    seen = model.trained_on if model.training.classes else []
    images = [image for _, _, image in seen]
    linked = grouping.group_images(store, [meme.image_hash or "" for meme in memes] + images)
    notes = list(linked.notes)
    unseen = len(store.memes.unused(set(images)))
    if unseen:
        notes.append(f"{unseen:,} training images are not in this store, so only exact copies count as leaked")
    known = set(seen)
    tuned = sum((meme.dataset, meme.id, meme.image_hash) in known for meme in memes)
    if tuned:
        notes.append(f"the model was tuned on {tuned:,} of these {len(memes):,} memes, so the figures flatter it")
    return np.isin(linked.groups[: len(memes)], linked.groups[len(memes) :]), notes


@dataclass(frozen=True)
class _Scored:
    """Labelled memes with what `score` would make of them, without banks or a judge."""

    model: Model
    ys: list[Array]  # (n,) for each label
    runs: list[Predictions]  # for each label, of each meme's worst view
    decisions: list[str]
    unread: Array  # (n,) booleans
    groups: Array

    @classmethod
    def of(cls, model: Model, memes: Sequence[Meme], evidence: Sequence[Sequence[Evidence]], groups: Array) -> Self:
        for meme, views in zip(memes, evidence, strict=True):
            if decide(views, model.thresholds).decision == "error":
                raise MemesiftError(str(meme.problem("the model gave no finite score")))
        return cls(
            model=model,
            ys=[examples.encode_labels(memes, target) for target in model.targets],
            runs=[_predictions(model, target, evidence) for target in model.targets],
            decisions=[decide(views, model.thresholds).decision for views in evidence],
            unread=np.array([any(view.unread for view in views) for views in evidence]),
            groups=groups,
        )

    @property
    def positive(self) -> Array:
        return any_flagged(self.model.targets, self.ys)

    def metrics(self, rows: Array) -> Metrics:
        draws = {}
        for target, y, run in zip(self.model.targets, self.ys, self.runs, strict=True):
            draws[target.name] = bootstrap([run.take(rows)], y[rows], self.groups[rows])
        return summarise_labels(draws, int(rows.sum()))

    def slice(self, value: str | None, rows: Array, *, is_fair: bool) -> Slice:
        metrics = vars(self.metrics(rows))
        if not self.model.targets[0].allowed:
            return Slice(value=value, positive=None, recall=None, false_positive_rate=None, **metrics)
        flagged = np.array(self.decisions) != "allow"
        positives = flagged[rows & self.positive]
        negatives = flagged[rows & ~self.positive]
        return Slice(
            value=value,
            positive=len(positives),
            recall=float(positives.mean()) if is_fair and len(positives) else None,
            false_positive_rate=float(negatives.mean()) if is_fair and len(negatives) else None,
            **metrics,
        )

    def labels(self) -> HeldOut:
        return HeldOut(joint_scores(self.model.targets, self.runs), self.positive, self.unread)


def _predictions(model: Model, target: Target, evidence: Sequence[Sequence[Evidence]]) -> Predictions:
    """Return one label's predictions, each from the view that is worst by that label."""
    if target.is_binary:
        scores = [max((view.classes or {}).get(target.name, view.score) for view in views) for views in evidence]
        probabilities = np.column_stack([1 - np.array(scores), scores])
    else:
        worst = [max(views, key=lambda view: view.score) for views in evidence]
        probabilities = np.array([list((view.classes or {}).values()) for view in worst])
    logits = np.log(probabilities.clip(min=1e-300))
    if model.calibrated:
        return Predictions(logits, probabilities.argmax(axis=1), probabilities)
    return _with_classes(Predictions(logits), target, model.thresholds.review)


def _with_classes(run: Predictions, target: Target, review: float) -> Predictions:
    """0.5 means nothing to an uncalibrated score, so there the review threshold decides."""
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
    distinct = sorted(set(values), key=lambda value: (value is None, value))
    if len(distinct) > MAX_SLICES:
        raise InputError(f"--by {by}: has {len(distinct)} values, and the limit is {MAX_SLICES}")
    return {value: np.array([other == value for other in values]) for value in distinct}
