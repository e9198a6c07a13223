"""`train`: fit a head on a store's cached features, calibrate it, set its thresholds, and save the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from memesift._core import arguments, files, splits
from memesift._core.arguments import Names, PathLike, Progress, checked
from memesift._core.errors import InputError
from memesift._core.records import Identity, Meme, PolicyText
from memesift._core.tables import Tabular
from memesift.embedder.runner import Runner
from memesift.heads import settings as head_settings
from memesift.heads.classifier import any_flagged
from memesift.heads.evaluation.metrics import Metrics
from memesift.heads.evaluation.thresholds import Goals, OperatingPoint, Thresholds
from memesift.heads.head import Head
from memesift.heads.model import Model, Training, check_destination
from memesift.heads.registry import make_head
from memesift.heads.target import Target
from memesift.pipeline.engine.feature_specs import other_ocr
from memesift.pipeline.engine.stored import whole_inputs, with_features
from memesift.pipeline.evidence import PostReading
from memesift.pipeline.training import examples, selection
from memesift.pipeline.training.calibrated_fit import CalibratedFit, ScoredSample
from memesift.pipeline.training.examples import Examples
from memesift.pipeline.training.feature_selection import pick_features, with_each_side
from memesift.pipeline.training.grouping import Grouping
from memesift.pipeline.training.initialisation import check_stages, fit_options, init_head, is_validation
from memesift.pipeline.training.view_table import ViewReader
from memesift.pipeline.views.stored_views import StoredViews
from memesift.store import Store

MAX_UNLABELLED = 20_000  # enough to set a policy's scale and a review budget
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
    review: str | None = None,
    block: str | None = None,
    whole_images: bool = False,
    device: str = "auto",
    progress: Progress | None = None,
) -> TrainReport:
    """Train on the memes that are in no validation or test split, and save the model in `out`.

    `head` is a name, an instance of `Head`, or any scikit-learn classifier. `target` is a column to predict in place of
    the label, or several yes-or-no columns, which each get a head.

    `review` is `"recall=0.8"`, `"precision=0.5"` or `"budget=0.02"`, and `block` is `"precision=0.99"`. They are
    met at `prevalence`, the share of positives among the memes that the model will score.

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
        "whole_images": whole_images,
    }
    _check_options(estimator, policy, then, balance)
    check_destination(Path(out))
    with Store(Path(store)) as source:
        runner = Runner(device, remember=True)
        plan = _plan(source, estimator, asked, policy)
        options = replace(
            fit_options(plan.memes, [plan.head], then, balance, device),
            validation=np.arange(len(plan.memes)) >= len(plan.learned),
            checkpoint=Path(out, _CHECKPOINTS.replace("*", "")),
            progress=progress,
        )
        posts = PostReading(plan.head, plan.features, plan.targets[0], plan.policy)
        reader = ViewReader(source, runner, [posts], whole_images=whole_images)
        data = _examples(plan, reader, runner)
        fit = CalibratedFit.of(plan.head, data, plan.targets, options, posts)
        model = _model(source, plan, data, fit, asked)
        # A budget is a share of all the memes. It needs no labels, and those that were chosen for one would mislead.
        is_budget = goals.review and goals.review.measure == "budget" and goals.prevalence is None
        sampled = StoredViews(source, runner, is_rough=True)
        sample = None
        if not fit.held_out or (is_budget and plan.size > len(plan.learned) and not plan.head.fine_tuned):
            drawn = with_features(source, model.features, _sample(source, plan.datasets)) or plan.memes
            sample = ScoredSample.of([evidence for _, evidence in sampled.evidence(model, drawn)])
    thresholds, points, remarks = fit.thresholds(goals, sample)
    model = replace(model, thresholds=thresholds, quantiles=fit.quantiles(goals, sample))
    model.save(out)
    if plan.head.fine_tuned:
        for file in Path(out).glob(_CHECKPOINTS):
            file.unlink()
        files.remove_partials(Path(out), _CHECKPOINTS)
    notes = plan.notes + _notes(model, len(fit.groups)) + reader.stored.notes + sampled.notes
    return TrainReport(
        out=str(out),
        fingerprint=model.fingerprint,
        head=model.head.title,
        features=list(model.features),
        calibrated=model.calibrated,
        training=model.training,
        held_out=fit.metrics(),
        operating_points=points,
        notes=list(dict.fromkeys(notes + data.grouping.notes + remarks)),
    )


@dataclass(frozen=True)
class _Plan:
    """What is trained, and on which memes."""

    head: Head  # ready to fit
    features: dict[str, Identity]
    targets: list[Target]
    policy: PolicyText | None
    datasets: list[str]
    size: int  # of the memes that may be trained on, labelled or not
    learned: list[Meme]
    memes: list[Meme]  # those, and then any validation memes
    classes: dict[str, int]  # empty where labels are lacking, and the memes only set the policy's scale
    notes: list[str]


def _plan(store: Store, head: Head, asked: Mapping[str, Any], policy: PathLike | None) -> _Plan:
    datasets = arguments.with_second_stage(asked["datasets"], asked["then"])
    members = selection.memes_of(store, datasets, labelled=asked["target"] is None)
    size = _count_trainable(store, datasets)
    if not size:
        raise InputError(f"{store.folder}: has no memes outside the validation and test splits")
    targets = examples.choose_targets(_trainable(members), asked["target"], asked["positive"])
    policy_text = examples.choose_policy(policy, targets[0]) if head.uses_policy else None
    learned, notes = examples.labelled(_trainable(members), targets, size)
    learned, lack_features = with_each_side(store, asked["features"], learned)
    notes += lack_features
    classes, lacking = _class_counts(learned, targets)
    if lacking:
        if policy_text is None or (head.supervised and asked["target"] is not None):
            raise InputError(
                f"{store.folder}: `{head.title}` needs positive and negative memes outside the validation and test "
                f"splits, and there are {lacking}. Without labels, use --head policy."
            )
        notes = [f"with {lacking}, the policy alone ranks the memes"]
        head = make_head("policy")
        learned, _ = with_each_side(store, asked["features"], _sample(store, datasets))
        classes = {}
    memes = list(learned)
    if head.fine_tuned:
        memes += examples.labelled(list(filter(is_validation, members)), targets)[0]
    features, left_out = pick_features(store, asked["features"], head.takes, memes)
    features = {name: feature for name, feature in features.items() if head.supervised or feature.reads != "post"}
    context = examples.feature_context(store, features, policy_text)
    if policy is not None and not context.policy_features:
        raise InputError("--policy needs a feature with a text tower: a CLIP or SigLIP `image`, `text` or `sbert`.")
    notes += left_out
    if policy_text:
        notes += examples.policy_notes(features, context)
    if not head.supervised and context.policy_features:
        features = {name: feature for name, feature in features.items() if name in context.policy_features}
    head, features = init_head(head, store, features, context)
    return _Plan(
        head=head,
        features=features,
        targets=targets,
        policy=policy_text,
        datasets=datasets,
        size=size,
        learned=learned,
        memes=memes,
        classes=classes,
        notes=notes,
    )


def _sample(store: Store, datasets: Sequence[str]) -> list[Meme]:
    return _trainable(store.memes.sample(datasets, MAX_UNLABELLED))


def _examples(plan: _Plan, reader: ViewReader, runner: Runner) -> Examples:
    if plan.classes:
        return examples.read_examples_with_views(reader, plan.memes, plan.targets, plan.features)
    count = len(plan.memes)
    return Examples(
        memes=plan.memes,
        inputs=whole_inputs(reader.store, plan.features, plan.memes, runner),
        ys=[np.zeros(count, dtype=int)] * len(plan.targets),
        grouping=Grouping(np.arange(count), None, []),
    )


def _model(store: Store, plan: _Plan, data: Examples, fit: CalibratedFit, asked: dict[str, Any]) -> Model:
    """Return it without its thresholds, which are set on its scores."""
    training = Training(
        n=len(plan.learned),
        classes=plan.classes,
        datasets=sorted({meme.dataset for meme in plan.learned}),
        splits=sorted({split for meme in plan.learned for split in meme.splits}),
        then=asked["then"],
        balanced=asked["balance"] and bool(plan.classes),
    )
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
        labels=any_flagged(plan.targets, data.ys).astype(int).tolist() if plan.classes else None,
        held_out=fit.held_out_scores(len(plan.memes)),
    )


def _check_options(head: Head, policy: PathLike | None, then: str | None, balance: bool) -> None:
    if policy is not None and not head.uses_policy:
        raise InputError(f"`{head.title}` makes no use of --policy. `auto` and `policy` do.")
    if (then or balance) and not head.supervised:
        raise InputError(f"`{head.title}` learns from no labels, so --then and --balance mean nothing to it.")
    check_stages(head.title, head, then)


def _trainable(memes: Sequence[Meme]) -> list[Meme]:
    return [meme for meme in memes if not splits.held_out(meme.splits)]


def _count_trainable(store: Store, datasets: Sequence[str]) -> int:
    tally = store.memes.tally()
    return sum(n for name, own, *_, n in tally if name in (datasets or [name]) and not splits.held_out(own))


def _class_counts(memes: Sequence[Meme], targets: Sequence[Target]) -> tuple[dict[str, int], str | None]:
    """The memes of each class, or each label's positives. And the counts in words, if some class has none."""
    counts = [np.bincount(examples.encode_labels(memes, one), minlength=len(one.classes)).tolist() for one in targets]
    lacking = [
        f"{own[1]} positive and {own[0]} negative labels" + f" of {target.name}" * (len(targets) > 1)
        for target, own in zip(targets, counts, strict=True)
        if not all(own)
    ]
    positives = {target.name: own[1] for target, own in zip(targets, counts, strict=True)}
    classes = positives if len(targets) > 1 else dict(zip(targets[0].classes, counts[0], strict=True))
    return classes, next(iter(lacking), None)


def _notes(model: Model, held_out: int) -> list[str]:
    notes = model.head.notes()
    if model.training.balanced:
        notes.append("--balance undersampled to the rarest class. Scores and thresholds are still for all the memes")
    if model.head.fine_tuned:
        notes.append(f"{held_out} validation memes chose the epoch and set the thresholds, so their figures run high")
    odd = [split for split in model.training.splits if splits.role(split) is None]
    if odd:
        notes.append(f"trained on the split {', '.join(odd)}. Only names such as val, dev and test are held out")
    return notes
