"""`train`: fit a head on a store's cached features, calibrate it, set its thresholds, and save the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from memesift._core import arguments, files, splits
from memesift._core.arguments import Names, PathLike, Progress, checked
from memesift._core.errors import InputError
from memesift._core.records import Meme
from memesift._core.tables import Tabular
from memesift.heads import settings as head_settings
from memesift.heads.classifier import any_flagged
from memesift.heads.evaluation.metrics import Metrics
from memesift.heads.evaluation.thresholds import Goals, OperatingPoint
from memesift.heads.head import Head
from memesift.heads.model import Model, Training, check_destination
from memesift.heads.registry import make_head
from memesift.heads.target import Target
from memesift.pipeline.engine import cached
from memesift.pipeline.engine.feature_specs import other_ocr
from memesift.pipeline.training import examples, selection
from memesift.pipeline.training.calibrated_fit import CalibratedFit
from memesift.pipeline.training.examples import Examples
from memesift.pipeline.training.feature_selection import pick_features, with_each_side
from memesift.pipeline.training.grouping import Grouping
from memesift.pipeline.training.initialisation import check_stages, fit_options, init_head, is_validation
from memesift.pipeline.training.rule_matching import rule_matcher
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
    device: str = "auto",
    progress: Progress | None = None,
) -> TrainReport:
    """Train on the memes that are in no validation or test split, and save the model in `out`.

    `head` is a name, an instance of `Head`, or any scikit-learn classifier. `target` is a column to predict in place of
    the label, or several yes-or-no columns, which each get a head.

    `review` is `"recall=0.8"`, `"precision=0.5"` or `"budget=0.02"`, and `block` is `"precision=0.99"`. They are
    met at `prevalence`, the share of positives among the memes that the model will score.

    `then` names a dataset for a second stage, after all of `datasets`. `balance` undersamples to the rarest class.
    `device` and `progress` are for `git` and `bilstm`, which stop early on the validation split and resume from `out`.
    """
    estimator, goals = make_head(head, settings), Goals.parse(prevalence, review, block)
    asked = {
        "head": estimator.name,
        "settings": head_settings.to_json(estimator),
        "features": (features := arguments.features(features)),
        "datasets": (datasets := arguments.values(datasets)),
        "positive": (positive := arguments.values(positive)),
        "target": (target := target if isinstance(target, str | None) else arguments.values(target) or None),
        **{"then": then, "balance": balance, "prevalence": goals.prevalence, "review": review, "block": block},
    }
    _check_options(estimator, policy, then, balance)
    check_destination(Path(out))
    with Store(Path(store)) as source:
        named = arguments.with_second_stage(datasets, then)
        members = selection.memes_of(source, named, labelled=target is None)
        if not (size := _count_trainable(source, named)):
            raise InputError(f"{store}: has no memes outside the validation and test splits")

        def sample() -> list[Meme]:
            return _trainable(source.memes.sample(named, MAX_UNLABELLED))

        targets = examples.choose_targets(_trainable(members), target, positive)
        policy_text = examples.choose_policy(policy, targets[0]) if estimator.uses_policy else None
        memes, notes = examples.labelled(_trainable(members), targets, size)
        memes, lack_features = with_each_side(source, features, memes)
        notes += lack_features
        may_lack = policy_text is not None and not (estimator.supervised and target is not None)
        classes, lacking = _class_counts(memes, targets)
        if lacking and not may_lack:
            raise InputError(
                f"{store}: `{estimator.title}` needs positive and negative memes outside the validation and test "
                f"splits, and there are {lacking}. Without labels, use --head policy."
            )
        if lacking:
            notes, estimator, memes = (
                [f"with {lacking}, the policy alone ranks the memes"],
                make_head("policy"),
                with_each_side(source, features, sample())[0],
            )
        learned = memes
        if estimator.fine_tuned:
            memes = memes + examples.labelled(list(filter(is_validation, members)), targets)[0]
        identities, left_out = pick_features(source, features, estimator.takes, memes)
        identities = {name: one for name, one in identities.items() if estimator.supervised or one.reads != "post"}
        context = examples.feature_context(source, identities, policy_text)
        if policy is not None and not context.policy_features:
            raise InputError("--policy needs a feature with a text tower: a CLIP or SigLIP `image`, `text` or `sbert`.")
        left_out += examples.policy_notes(identities, context) if policy_text else []
        options = replace(
            fit_options(memes, [estimator], then, balance, device),
            validation=np.arange(len(memes)) >= len(learned),
            checkpoint=Path(out, _CHECKPOINTS.replace("*", "")),
            progress=progress,
        )
        estimator, identities = init_head(estimator, source, identities, context)
        if lacking:
            ys, alone = [np.zeros(len(memes), dtype=int)] * len(targets), Grouping(np.arange(len(memes)), None, [])
            data = Examples(memes, cached.read_inputs(source, identities, memes), ys, alone)
        else:
            data = examples.read_examples(source, memes, targets, identities)
        fit = CalibratedFit.of(estimator, data, targets, options)
        identities = {name: identities[name] for name in fit.classifiers[0].head.shapes_}
        rules = rule_matcher(source, policy_text, targets[0], identities, context, data.inputs)
        # A budget is a share of all the memes. It needs no labels, and those that were chosen for one would mislead.
        is_budget = goals.review and goals.review.measure == "budget" and goals.prevalence is None
        sample_scores = None
        if not fit.held_out or (is_budget and size > len(learned) and not estimator.fine_tuned):
            drawn = cached.with_features(source, identities, sample()) or memes
            sample_scores = fit.scores(cached.read_inputs(source, identities, drawn))
        ocr = other_ocr(source.features.named())
    thresholds, points, remarks = fit.thresholds(goals, sample_scores)
    in_datasets = sorted({meme.dataset for meme in learned})
    in_splits = sorted({split for meme in learned for split in meme.splits})
    training = Training(len(learned), {} if lacking else classes, in_datasets, in_splits, then, balance and not lacking)
    trained_on = [(meme.dataset, meme.id, meme.image_hash or "") for meme in memes]
    quantiles = fit.quantiles(goals, sample_scores)
    model = Model(fit.classifiers, identities, thresholds, policy_text, training, trained_on, asked, rules, quantiles)
    labels = None if lacking else any_flagged(targets, data.ys).astype(int).tolist()
    model = replace(model, ocr=ocr, labels=labels, held_out=fit.held_out_scores(len(memes)))
    model.save(out)
    if estimator.fine_tuned:
        for file in Path(out).glob(_CHECKPOINTS):
            file.unlink()
        files.remove_partials(Path(out), _CHECKPOINTS)
    notes += _notes(model, len(fit.groups)) + left_out + data.grouping.notes + remarks
    title, calibrated = model.head.title, model.calibrated
    return TrainReport(
        str(out), model.fingerprint, title, list(identities), calibrated, training, fit.metrics(), points, notes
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
    if odd := [split for split in model.training.splits if splits.role(split) is None]:
        notes.append(f"trained on the split {', '.join(odd)}. Only names such as val, dev and test are held out")
    return notes
