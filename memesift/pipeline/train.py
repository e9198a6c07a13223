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
from memesift._core.tables import Tabular
from memesift.embedder.runner import Runner
from memesift.heads import settings as head_settings
from memesift.heads.classifier import any_flagged
from memesift.heads.evaluation.goals import Goals, choose_thresholds, review_everything, with_daily_budget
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
        first: dict[str, object] = {"model": self.out, "head": self.head, "features": self.features}
        return self.held_out.table_rows(**first) if self.held_out else [first]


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
        goals, notes = _goals_for(source, plan, goals)
        options = replace(
            fit_options(plan.memes, [plan.head], then, balance, device),
            validation=np.arange(len(plan.memes)) >= len(plan.learned),
            checkpoint=Path(out, _CHECKPOINTS.replace("*", "")),
            progress=progress,
            probabilities=plan.probabilities,
        )
        posts = PostReading(plan.head, plan.features, plan.targets[0], plan.policy)
        reader = ViewReader(source, runner, [posts], whole_images=whole_images)
        data = _examples(plan, reader, runner)
        if group and plan.classes:
            data = examples.regrouped(data, group)
        fit = CalibratedFit.of(plan.head, data, plan.targets, options, posts)
        population = measuring.population_of(source, plan, fit)
        fit = fit.recalibrated(population.weights)
        model = _model(source, plan, data, fit, asked, options.taught(len(plan.memes)))
        sampled = StoredViews(source, runner, is_rough=True)
        if plan.targets[0].allowed:
            measured, population, memes = measuring.measure(source, sampled, plan, fit, model, population, goals)
            model = replace(model, only_ranks=not population.calibrates(fit.positive), quantiles=measured.quantiles())
            gate, of_gate = fit_gate(source, model, plan.context, ScoredMemes(memes, *measured.in_use()))
            cutoffs, of_judges = fit_cutoffs(source, plan.labelled if plan.targets[0].column is None else [], memes)
            model = replace(model, gate=gate, judge_cutoffs=cutoffs)
            notes += of_gate + of_judges
            choice = choose_thresholds(goals, measured, calibrated=model.calibrated)
        else:
            choice = review_everything(goals)
    model = replace(model, thresholds=choice.thresholds)
    replaced = _save(model, Path(out))
    notes += _notes(model, len(fit.groups)) + reader.stored.notes + sampled.notes + data.grouping.notes
    return TrainReport(
        out=str(out),
        fingerprint=model.fingerprint,
        head=model.head.title,
        features=list(model.features),
        calibrated=model.calibrated,
        training=model.training,
        held_out=fit.metrics(population.weights, calibrated=model.calibrated),
        operating_points=choice.points,
        notes=list(dict.fromkeys(plan.notes + notes + population.notes + choice.notes)),
        alternatives=choice.alternatives,
        protocol=_protocol(plan, data, population) if fit.held_out else None,
        replaced=replaced,
    )


def _goals_for(store: Store, plan: Plan, goals: Goals) -> tuple[Goals, list[str]]:
    if goals.need_labels and not plan.labelled:
        raise InputError("Recall and precision need labels. Until there are some, use --review budget=SHARE.")
    if goals.review is None or goals.review.measure != "per day":
        return goals, []
    goals, note = with_daily_budget(goals, store.traffic.per_day(measuring.budget_datasets(plan)))
    return goals, [note]


def _protocol(plan: Plan, data: Examples, population: Population) -> str:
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
    """Return what it has replaced, which is kept as the previous model."""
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


def _examples(plan: Plan, reader: ViewReader, runner: Runner) -> Examples:
    if plan.classes:
        return examples.read_examples_with_views(reader, plan.memes, plan.targets, plan.features)
    count = len(plan.memes)
    return Examples(
        memes=plan.memes,
        inputs=whole_inputs(reader.store, plan.features, plan.memes, runner),
        ys=[np.zeros(count, dtype=int)] * len(plan.targets),
        grouping=Grouping(np.arange(count), None, []),
    )


def _model(store: Store, plan: Plan, data: Examples, fit: CalibratedFit, asked: dict[str, Any], taught: Array) -> Model:
    """Return it without its thresholds, which are set on its scores. `taught` (n,) marks the judge's labels."""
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
    if policy is not None and not head.uses_policy:
        raise InputError(f"`{head.title}` makes no use of --policy. `auto` and `policy` do.")
    if (then or balance) and not head.supervised:
        raise InputError(f"`{head.title}` learns from no labels, so --then and --balance mean nothing to it.")
    check_stages(head.title, head, then)


def _notes(model: Model, held_out: int) -> list[str]:
    notes = model.head.notes()
    if model.training.balanced:
        notes.append("--balance undersampled to the rarest class. Scores and thresholds are still for all the memes")
    if model.head.fine_tuned:
        notes.append(f"{held_out} validation memes chose the epoch and set the thresholds, so their figures run high")
    if model.training.taught:
        notes.append("no figure rests on the judge's labels: recall, precision and AUROC come from people's alone")
    odd = [split for split in model.training.splits if splits.role(split) is None]
    if odd:
        notes.append(f"trained on the split {', '.join(odd)}. Only names such as val, dev and test are held out")
    return notes
