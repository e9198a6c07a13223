"""`train`: fit a head on a store's cached features, calibrate it, set its thresholds, and save the model."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np

from memesift import arguments, files, splits
from memesift.arguments import Names, PathLike, Progress
from memesift.errors import InputError
from memesift.heads.evaluation import cross_validation
from memesift.heads.evaluation.metrics import Metrics, measure
from memesift.heads.evaluation.thresholds import Goals, OperatingPoint, choose_thresholds
from memesift.heads.model import Model, Training, check_destination
from memesift.heads.policy_file import BUILT_IN, read_policy
from memesift.heads.registry import make_head
from memesift.pipeline.extraction import cached
from memesift.pipeline.training import examples, feature_selection, grouping, selection
from memesift.pipeline.training.initialisation import check_stages, fit_options, init_head, is_validation
from memesift.records import Array, Meme
from memesift.store import Store

MAX_UNLABELLED = 20_000  # enough to set a policy's scale and a review budget
_CHECKPOINT = "training.safetensors"


@dataclass(frozen=True)
class TrainReport:
    out: str
    fingerprint: str  # as each of its results gives it
    head: str
    features: list[str]
    calibrated: bool
    training: Training
    held_out: Metrics | None  # cross-validated on the training memes; for `git` and `bilstm`, on the validation memes
    outlooks: list[OperatingPoint]  # what each threshold does
    notes: list[str]


def train(
    *,
    store: PathLike,
    out: PathLike,
    head: str = "auto",
    features: Names = (),
    datasets: Names = (),
    then: str | None = None,
    balance: bool = False,
    target: str | None = None,
    positive: Names = (),
    policy: PathLike | None = None,
    settings: Mapping[str, object] | None = None,
    prevalence: float | str | None = None,
    review: str | None = None,
    block: str | None = None,
    device: str = "auto",
    progress: Progress | None = None,
) -> TrainReport:
    """Train on the memes that are in no validation or test split, and save the model in `out`.

    `review` is `"recall=0.8"`, `"precision=0.5"` or `"budget=0.02"`, and `block` is `"precision=0.99"`. They are
    met at `prevalence`, the share of positives among the memes that the model will score.

    `then` names a dataset for a second stage, after all of `datasets`. `balance` cuts every class down to the rarest.
    `device` and `progress` are for `git` and `bilstm`, which stop early on the validation split and resume from `out`.
    """
    estimator, goals = make_head(head, settings), Goals.parse(prevalence, review, block)
    asked = {
        "head": head,
        "settings": estimator.settings,
        "features": (features := arguments.features(features)),
        "datasets": (datasets := arguments.values(datasets)),
        "positive": (positive := arguments.values(positive)),
        **{"then": then, "balance": balance, "target": target},
        **{"prevalence": goals.prevalence, "review": review, "block": block},
    }
    if policy is not None and not estimator.uses_policy:
        raise InputError(f"`{head}` makes no use of --policy. `auto` and `policy` do.")
    if (then or balance) and not estimator.supervised:
        raise InputError(f"`{head}` learns from no labels, so --then and --balance mean nothing to it.")
    check_stages(head, estimator, then)
    check_destination(Path(out))
    with Store(Path(store)) as source:
        named = arguments.with_second_stage(datasets, then)
        members = selection.memes_of(source, named, labelled=target is None)
        pool = [meme for meme in members if not splits.held_out(meme.splits)]
        size = sum(
            n for name, held, *_, n in source.memes.tally() if name in (named or [name]) and not splits.held_out(held)
        )
        if not size:
            raise InputError(f"{store}: has no memes outside the validation and test splits")

        def sample() -> list[Meme]:
            return [meme for meme in source.memes.sample(named, MAX_UNLABELLED) if not splits.held_out(meme.splits)]

        task = examples.choose_target(pool, target, positive)
        policy_text = examples.choose_policy(policy, task) if estimator.uses_policy else None
        memes, notes = examples.labelled(pool, task, size)
        y = examples.encode_labels(memes, task)
        counts = np.bincount(y, minlength=len(task.classes))
        if not (has_labels := bool(counts.all())):
            if policy_text is None or (estimator.supervised and target is not None):
                raise InputError(
                    f"{store}: `{head}` needs positive and negative memes outside the validation and test splits, "
                    f"and there are {counts[1]} and {counts[0]}. Without labels, use --head policy."
                )
            notes = [f"with {counts[1]} positive and {counts[0]} negative labels, the policy alone ranks the memes"]
            head, estimator, memes = "policy", make_head("policy"), sample()
            y = np.zeros(len(memes))
        learned = len(memes)
        if estimator.fine_tuned:
            memes = memes + examples.labelled(list(filter(is_validation, members)), task)[0]
            y = examples.encode_labels(memes, task)
        identities, left_out = feature_selection.pick_features(source, features, estimator.takes, memes)
        context = examples.feature_context(source, identities, policy_text)
        if policy is not None and not context.prompts:
            raise InputError("--policy needs a feature that words can be compared with: image, text or sbert.")
        groups = grouping.groups_of(source, memes) if has_labels else np.arange(len(memes))
        options = replace(
            fit_options(memes, [estimator], then, balance, device),
            validation=np.arange(len(memes)) >= learned,
            checkpoint=Path(out, _CHECKPOINT),
            progress=progress,
        )
        estimator, identities = init_head(estimator, source, identities, context)
        fitted = cross_validation.fit(estimator, cached.read_inputs(source, identities, memes), y, groups, options)
        identities = {name: identities[name] for name in fitted.head.shapes_}
        held_out, calibrated = fitted.held_out if has_labels else None, fitted.calibration is not None
        y, groups = y[fitted.rows], groups[fitted.rows]
        # A budget is a share of all the memes. It needs no labels, and those that were chosen for one would mislead.
        by_budget = goals.review and goals.review.measure == "budget" and goals.prevalence is None and size > learned
        traffic = None
        if not held_out or (by_budget and not estimator.fine_tuned):
            inputs = cached.read_inputs(source, identities, cached.with_features(source, identities, sample()) or memes)
            traffic = task.scores(
                cross_validation.predictions(fitted.head.logits(inputs), fitted.calibration).class_scores
            )

    scores = task.scores(held_out.class_scores) if held_out else cast(Array, traffic)
    thresholds, outlooks, remarks = choose_thresholds(
        goals, task, scores, y if held_out else None, calibrated=calibrated, traffic=traffic
    )
    classes = dict(zip(task.classes, counts.tolist(), strict=True)) if has_labels else {}
    dataset_names = sorted({meme.dataset for meme in memes[:learned]})
    in_splits = sorted({split for meme in memes[:learned] for split in meme.splits})
    training = Training(learned, classes, dataset_names, in_splits, then, balance and has_labels)
    if balance and has_labels:
        notes.append("--balance cut every class down to the rarest. Scores and thresholds are still for all the memes")
    if estimator.fine_tuned:
        notes.append(f"{len(y)} validation memes chose the epoch and set the thresholds, so their figures run high")
    if odd := [split for split in training.splits if splits.role(split) is None]:
        notes.append(f"trained on the split {', '.join(odd)}. Only names such as val, dev and test are held out")
    trained_on = [(meme.dataset, meme.id, meme.image_hash or "") for meme in memes]
    model = Model(
        head, fitted.head, identities, task, fitted.calibration, thresholds, policy_text, training, trained_on, asked
    )
    model.save(out)
    if estimator.fine_tuned:
        Path(out, _CHECKPOINT).unlink(missing_ok=True)
        files.remove_partials(Path(out), _CHECKPOINT)
    metrics = measure(held_out, y, groups) if held_out else None
    notes += left_out + remarks
    return TrainReport(
        str(out), model.fingerprint, head, list(identities), calibrated, training, metrics, outlooks, notes
    )


def retrain(*, store: Path, model: Path) -> TrainReport:
    """`policy` goes on as `auto`."""
    old = Model.load(model)
    if old.head.fine_tuned or old.target.column is not None:
        raise InputError("This model is slow to train, or predicts another column than the label. Use `train`.")
    asked = dict(old.asked)
    if asked["head"] == "policy":
        asked |= {"head": "auto", "settings": {}}
    with tempfile.TemporaryDirectory() as scratch:
        if old.policy not in (None, read_policy(BUILT_IN)):
            asked["policy"] = Path(scratch, "policy.txt")
            asked["policy"].write_text(str(old.policy), "utf-8")
        return train(store=store, out=model, **asked)
