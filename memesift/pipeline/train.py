"""`train`: fit a head on a store's cached features, calibrate it, set its thresholds, and save the model."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from memesift._core import arguments, files, splits
from memesift._core.arguments import Names, PathLike, Progress, checked
from memesift._core.errors import InputError
from memesift._core.records import Array
from memesift._core.spelling import argument
from memesift._core.tables import Tabular
from memesift._core.wording import counted
from memesift.embedder.runner import Runner
from memesift.heads import settings as head_settings
from memesift.heads.classifier import any_flagged
from memesift.heads.evaluation.goals import Choice, Goals, choose_thresholds, review_everything, with_daily_budget
from memesift.heads.evaluation.metrics import Metrics
from memesift.heads.evaluation.operating_points import OperatingPoint
from memesift.heads.evaluation.thresholds import Thresholds
from memesift.heads.head import Head
from memesift.heads.model import Model, Training, check_destination
from memesift.heads.model_folder import CANDIDATE, PREVIOUS, copy_model, finish_swap, loadable_model_in
from memesift.heads.registry import make_head
from memesift.pipeline.engine.feature_specs import other_ocr
from memesift.pipeline.engine.stored import whole_inputs
from memesift.pipeline.evidence import PostReading
from memesift.pipeline.rollback import ModelSummary
from memesift.pipeline.training import examples, measuring
from memesift.pipeline.training.calibrated_fit import CalibratedFit
from memesift.pipeline.training.examples import Examples
from memesift.pipeline.training.gating import ScoredMemes, fit_gate
from memesift.pipeline.training.grouping import Grouping
from memesift.pipeline.training.initialisation import check_stages, fit_options
from memesift.pipeline.training.judge_answers import fit_cutoffs
from memesift.pipeline.training.plan import Plan, make_plan
from memesift.pipeline.training.population import Basis, Population
from memesift.pipeline.training.view_table import ViewReader
from memesift.pipeline.views.stored_views import StoredViews
from memesift.store import Store

_CHECKPOINTS = "training*.safetensors"


@dataclass(frozen=True)
class TrainReport(Tabular):
    """It says which model `train` saved, what the model learned from, and how it did on held-out memes."""

    out: str
    fingerprint: str  # as each of its results gives it
    head: str
    features: list[str]
    calibrated: bool
    training: Training
    held_out: Metrics | None  # cross-validated on the training memes; for `git` and `bilstm`, on the validation memes
    operating_points: list[OperatingPoint]  # what each threshold does
    notes: list[str]
    alternatives: list[OperatingPoint] = field(default_factory=list)  # what some other review thresholds would do
    protocol: str | None = None  # how `held_out` was measured
    replaced: ModelSummary | None = None  # the model that was in `out`, to which `rollback` goes back

    def _rows(self) -> list[dict[str, object]]:
        columns: dict[str, object] = {"model": self.out, "head": self.head, "features": self.features}
        return self.held_out.table_rows(**columns) if self.held_out else [columns]


@checked
def train(
    *,
    store: PathLike,
    out: PathLike,
    head: Any = "auto",
    features: Names = (),
    datasets: Names = (),
    then: str | None = None,
    balance: bool = False,
    target: Names | None = None,
    positive: Names = (),
    policy: PathLike | None = None,
    settings: Mapping[str, object] | None = None,
    prevalence: float | str | None = None,
    review: str | float | None = None,
    block: str | None = None,
    group: str | None = None,
    whole_images: bool = False,
    device: str = "auto",
    progress: Progress | None = None,
) -> TrainReport:
    """Train on the memes that are in no validation or test split, and save the model in `out`.

    It also learns from the judge's labels of memes that no person has judged, but measures nothing on those.
    Copies count once. A model that was there is kept as `out/previous`.

    `head` is a name, an instance of `Head`, or any scikit-learn classifier. `target` is a column to predict in place of
    the label, or several yes-or-no columns, which each get a head.

    `review` is `"recall=0.8"`, `"precision=0.5"`, `"budget=0.02"`, `"200/day"` or a score, and `block` is
    `"precision=0.99"`. They are met at `prevalence`, the share of positives among the memes that the model will score,
    unless spot checks have measured that. `group` is a column whose memes stay in one fold, as near-duplicates do.

    The head trains on whole images. Held-out scores and thresholds are those of each meme's worst view, as in `score`.
    With `whole_images`, the model looks at no other frame, panel or window of a text, here and wherever it is used.

    `then` names a dataset for a second stage, after all of `datasets`. `balance` undersamples to the rarest class.
    `git` and `bilstm` report `progress`, stop early on the validation split and resume from `out`. They train on
    `device`, which also encodes any view that the store lacks.
    """
    estimator = make_head(head, settings)
    goals = Goals.parse(prevalence, review, block)
    if not isinstance(target, str | None):
        target = arguments.values(target) or None
    asked: dict[str, Any] = {
        "head": estimator.name,
        "settings": head_settings.to_json(estimator),
        "features": arguments.features(features),
        "datasets": arguments.values(datasets),
        "positive": arguments.values(positive),
        "target": target,
        "then": then,
        "balance": balance,
        "prevalence": goals.prevalence,
        "review": review,
        "block": block,
        "group": group,
        "whole_images": whole_images,
    }
    _check_options(estimator, policy, then, balance)
    check_destination(Path(out))
    with Store(Path(store)) as source:
        runner = Runner(device, remember=True)
        plan = make_plan(source, estimator, asked, policy)
        goals, goal_notes = _resolve_goals(source, plan, goals)
        options = replace(
            fit_options(plan.memes, [plan.head], then, balance, device),
            validation=np.arange(len(plan.memes)) >= len(plan.learned),
            checkpoint=Path(out, _CHECKPOINTS.replace("*", "")),
            progress=progress,
            probabilities=plan.probabilities,
        )
        posts = PostReading(plan.head, plan.features, plan.targets[0], plan.policy)
        reader = ViewReader(source, runner, [posts], whole_images=whole_images)
        data = _read_examples(plan, reader, runner)
        if group and plan.classes:
            data = examples.regrouped(data, group)
        fit = CalibratedFit.of(plan.head, data, plan.targets, options, posts)
        population = measuring.population_of(source, plan, fit)
        fit = fit.recalibrated(population.weights)
        model = _assemble_model(source, plan, data, fit, asked, options.taught(len(plan.memes)))
        traffic_views = StoredViews(source, runner, is_rough=True)
        measurer = measuring.Measurer(store=source, views=traffic_views, plan=plan, fit=fit, goals=goals)
        finished = _finish_model(model, measurer, population)
    model = finished.model
    population = finished.population
    replaced = _save(model, Path(out))
    notes = [
        *plan.notes,
        *goal_notes,
        *finished.notes,
        *_model_notes(model, held_out=len(fit.groups)),
        *reader.stored.notes,
        *traffic_views.notes,
        *data.grouping.notes,
        *population.notes,
        *finished.choice.notes,
    ]
    return TrainReport(
        out=str(out),
        fingerprint=model.fingerprint,
        head=model.head.title,
        features=list(model.features),
        calibrated=model.calibrated,
        training=model.training,
        held_out=fit.metrics(population.weights, calibrated=model.calibrated),
        operating_points=finished.choice.points,
        notes=list(dict.fromkeys(notes)),
        alternatives=finished.choice.alternatives,
        protocol=_describe_protocol(plan, data, population) if fit.held_out else None,
        replaced=replaced,
    )


@dataclass(frozen=True)
class _FinishedModel:
    """A model that is ready to save, with what was learned in measuring it."""

    model: Model
    choice: Choice  # of its thresholds
    population: Population  # what its labels turned out to stand for
    notes: list[str]


def _finish_model(model: Model, measurer: measuring.Measurer, population: Population) -> _FinishedModel:
    """Measure a fitted model, and give it its thresholds, its scores' quantiles, and a gate and cut-offs for judges."""
    plan = measurer.plan
    target = plan.targets[0]
    if not target.allowed:
        choice = review_everything(measurer.goals)
        model = replace(model, thresholds=choice.thresholds)
        return _FinishedModel(model=model, choice=choice, population=population, notes=[])

    measured, population, memes = measurer.measure(model, population)
    model = replace(model, only_ranks=not population.calibrates(measurer.fit.positive), quantiles=measured.quantiles())
    scores, counts = measured.in_use()
    sample = ScoredMemes(memes=memes, scores=scores, counts=counts)
    gate, gate_notes = fit_gate(measurer.store, model, plan.context, sample)
    labelled = plan.labelled if target.column is None else []
    cutoffs, cutoff_notes = fit_cutoffs(measurer.store, labelled, memes)
    choice = choose_thresholds(measurer.goals, measured, calibrated=model.calibrated)
    model = replace(model, gate=gate, judge_cutoffs=cutoffs, thresholds=choice.thresholds)
    return _FinishedModel(model=model, choice=choice, population=population, notes=gate_notes + cutoff_notes)


def _resolve_goals(store: Store, plan: Plan, goals: Goals) -> tuple[Goals, list[str]]:
    """Return the goals with any count a day turned into a share, and notes. Raise if they need labels that lack."""
    if goals.need_labels and not plan.labelled:
        budget = argument("review", "budget=SHARE")
        raise InputError(f"Recall and precision need labels. Until there are some, use {budget}.")
    if goals.review is None or goals.review.measure != "per day":
        return goals, []
    memes_per_day = store.traffic.per_day(measuring.budget_datasets(plan))
    goals, note = with_daily_budget(goals, memes_per_day)
    return goals, [note]


def _describe_protocol(plan: Plan, data: Examples, population: Population) -> str:
    """Say in words on which memes the held-out figures were measured."""
    if plan.head.fine_tuned:
        protocol = "the validation memes"
    elif plan.head.supervised:
        protocol = f"cross-validation, with {data.grouping.description} kept in one fold"
    else:
        protocol = "the labelled memes, none of which it learned from"
    if population.basis in (Basis.SPOT_CHECKS, Basis.UNKNOWN):
        return f"{protocol}. These memes were chosen for review, so the traffic's AUROC differs"
    return protocol


def _save(model: Model, folder: Path) -> ModelSummary | None:
    """Save the model, and keep the one that it replaces as the previous model. Return a summary of that one."""
    is_candidate = folder.name == CANDIDATE and (folder.parent / "model.json").is_file()
    finish_swap(folder)
    earlier = loadable_model_in(folder)
    is_same = earlier is not None and earlier.fingerprint == model.fingerprint
    # One that does not load here may only lack a plug-in, but it must not take the place of one that does.
    is_worth_keeping = earlier or not (folder / PREVIOUS).exists()
    is_replaced = (folder / "model.json").is_file() and not (is_candidate or is_same)
    if is_replaced and is_worth_keeping:
        copy_model(folder, folder / PREVIOUS)
    model.save(folder)
    if model.head.fine_tuned:
        for file in folder.glob(_CHECKPOINTS):
            file.unlink()
        files.remove_partials(folder, _CHECKPOINTS)
    return ModelSummary.of(earlier) if earlier and is_replaced else None


def _read_examples(plan: Plan, reader: ViewReader, runner: Runner) -> Examples:
    """Read the features and labels of the plan's memes. Memes that only set a policy's scale get dummy labels."""
    if plan.classes:
        return examples.read_examples_with_views(reader, plan.memes, plan.targets, plan.features)
    count = len(plan.memes)
    return Examples(
        memes=plan.memes,
        inputs=whole_inputs(reader.store, plan.features, plan.memes, runner),
        ys=[np.zeros(count, dtype=int)] * len(plan.targets),
        grouping=Grouping(groups=np.arange(count), by=None, notes=[]),
    )


def _assemble_model(
    store: Store, plan: Plan, data: Examples, fit: CalibratedFit, asked: dict[str, Any], taught: Array
) -> Model:
    """Put the fitted heads and the record of their training into a model, which has no thresholds yet.

    `taught` (n,) marks the memes whose label is the judge's.
    """
    training = Training(
        n=len(plan.learned),
        classes=plan.classes,
        datasets=sorted({meme.dataset for meme in plan.learned}),
        splits=sorted({split for meme in plan.learned for split in meme.splits}),
        then=asked["then"],
        balanced=asked["balance"] and bool(plan.classes),
        taught=int(taught.sum()),
    )
    flagged = any_flagged(plan.targets, data.ys).tolist()
    labels = [None if is_taught else int(label) for label, is_taught in zip(flagged, taught, strict=True)]
    return Model(
        classifiers=fit.classifiers,
        features={name: plan.features[name] for name in fit.classifiers[0].head.shapes_},
        thresholds=Thresholds(review=0),
        policy=plan.policy,
        training=training,
        trained_on=[(meme.dataset, meme.id, meme.image_hash or "") for meme in plan.memes],
        asked=asked,
        spread=fit.spread,
        whole_images=asked["whole_images"],
        ocr=other_ocr(store.features.named()),
        labels=labels if plan.classes else None,
        held_out=fit.held_out_scores(len(plan.memes)),
        taught_version=store.judge_labels.version() if plan.head.supervised else None,
    )


def _check_options(head: Head, policy: PathLike | None, then: str | None, balance: bool) -> None:
    """Raise `InputError` if a policy, a second stage or balancing is asked of a head that can't use it."""
    if policy is not None and not head.uses_policy:
        raise InputError(f"`{head.title}` makes no use of {argument('policy')}. `auto` and `policy` do.")
    if (then or balance) and not head.supervised:
        raise InputError(
            f"`{head.title}` learns from no labels, so {argument('then')} and {argument('balance')} mean nothing to it."
        )
    check_stages(head.title, head, then)


def _model_notes(model: Model, held_out: int) -> list[str]:
    """Return the caveats that follow from how the model was trained. `held_out` counts the memes that measured it."""
    notes = model.head.notes()
    if model.training.balanced:
        notes.append(
            f"{argument('balance', True)} undersampled to the rarest class. "
            "Scores and thresholds are still for all the memes"
        )
    if model.head.fine_tuned:
        validation = counted(held_out, "validation meme")
        notes.append(f"{validation} chose the epoch and set the thresholds, so their figures run high")
    if model.training.taught:
        notes.append("no figure rests on the judge's labels: recall, precision and AUROC come from people's alone")
    unknown_splits = ", ".join(split for split in model.training.splits if splits.role(split) is None)
    if unknown_splits:
        notes.append(f"trained on the split {unknown_splits}. Only names such as val, dev and test are held out")
    return notes
