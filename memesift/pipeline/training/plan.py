"""Decide what `train` fits: which head, on which memes, with which features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from memesift._core import arguments, splits
from memesift._core.arguments import PathLike
from memesift._core.errors import InputError
from memesift._core.records import Array, Identity, Meme, PolicyText
from memesift._core.spelling import argument
from memesift._core.wording import counted
from memesift.heads.head import FeatureContext, Head
from memesift.heads.registry import make_head
from memesift.heads.target import Target
from memesift.pipeline.training import examples, selection
from memesift.pipeline.training.context import feature_context, policy_notes
from memesift.pipeline.training.copies import counted_once
from memesift.pipeline.training.feature_selection import pick_features, with_each_side
from memesift.pipeline.training.initialisation import init_head, is_validation
from memesift.pipeline.training.taught import as_labelled, probabilities_of
from memesift.store import Store
from memesift.store.judge_labels import JudgeLabel
from memesift.store.traffic import DatasetCounts

_ENOUGH_LABELS = 20  # of each class, to tell whether a model beats the policy
_FOR_POLICY = 10_000  # memes that set its scale


@dataclass(frozen=True)
class Plan:
    """It holds all that `train` has decided before it fits anything."""

    head: Head  # ready to fit
    features: dict[str, Identity]
    context: FeatureContext
    targets: list[Target]
    policy: PolicyText | None
    counts: dict[str, DatasetCounts]  # of the memes that may be trained on, labelled or not
    traffic: list[str]  # those of their datasets that are not labelled sets
    learned: list[Meme]
    memes: list[Meme]  # those, and then any validation memes
    probabilities: Array | None  # (n,): the judge's for those memes, or NaN for a person's label. None without any
    classes: dict[str, int]  # by people's labels. Empty where the memes only set the policy's scale
    labelled: list[Meme]  # by people, whether or not they are enough to learn from
    notes: list[str]


def make_plan(store: Store, head: Head, asked: Mapping[str, Any], policy: PathLike | None) -> Plan:
    """Choose the memes, targets and features to train on. Without labels of both classes, the head is the policy.

    `asked` holds the arguments of `train`, as the model records them.
    """
    datasets = arguments.with_second_stage(asked["datasets"], asked["then"])
    predicts_label = asked["target"] is None
    members = selection.memes_of(store, datasets, labelled=predicts_label)
    counts = store.traffic.counts(datasets)
    if not counts:
        raise InputError(f"{store.folder}: has no memes outside the validation and test splits")
    trainable = [meme for meme in members if not splits.held_out(meme.splits)]
    targets = examples.choose_targets(trainable, asked["target"], asked["positive"])
    policy_text = examples.choose_policy(policy, targets[0]) if head.uses_policy else None

    labelled, notes = examples.labelled(trainable, targets)
    if predicts_label:
        traffic = [name for name, dataset in counts.items() if dataset.is_traffic]
        taught, taught_notes = _judge_labels(store, head, datasets, counts)
        notes += taught_notes
    else:
        traffic = sorted(counts.keys() - {meme.dataset for meme in labelled})
        taught = []
    learned, learned_notes = _usable_memes(store, labelled + as_labelled(taught), targets, asked)
    notes += learned_notes

    feature_names = asked["features"]
    classes, lacking = examples.class_counts(learned, targets)
    if lacking:
        if policy_text is None or (head.supervised and not predicts_label):
            raise InputError(
                f"{store.folder}: `{head.title}` needs positive and negative memes outside the validation and test "
                f"splits, and there are {lacking}. Without labels, use {argument('head', 'policy')}."
            )
        notes = [f"with {lacking}, the policy alone ranks the memes"]
        if taught:
            notes.append(f"{len(taught):,} of those labels {'is' if len(taught) == 1 else 'are'} the judge's")
        head = make_head("policy")
        feature_names = [name for name in feature_names if name != "words"]  # which only labels can give a meaning
        sample = store.traffic.sample(datasets, _FOR_POLICY) or labelled
        learned, _ = with_each_side(store, asked["features"], sample)
        classes = {}
        taught = []
    probabilities = probabilities_of(learned, taught)
    fewest = min(classes.values(), default=0)
    if probabilities is not None:
        labelled_by_people = [learned[row] for row in np.flatnonzero(np.isnan(probabilities))]
        classes, _ = examples.class_counts(labelled_by_people, targets)
    memes = list(learned)
    if head.fine_tuned:
        validation, _ = examples.labelled([meme for meme in members if is_validation(meme)], targets)
        memes += validation

    features, context, feature_notes = _choose_features(store, head, feature_names, memes, policy_text)
    notes += feature_notes
    if policy is not None and not context.policy_features:
        raise InputError(
            f"{argument('policy')} needs a feature with a text tower: a CLIP or SigLIP `image`, `text` or `sbert`."
        )
    if head.supervised and context.policy_features and len(targets) == 1 and fewest < _ENOUGH_LABELS:
        notes.append(
            f"a class has only {counted(fewest, 'label')}, which is too few to tell whether the model beats the policy "
            "that it starts from, by default the built-in one against hate"
        )
    head, features = init_head(head, store, features, context)
    return Plan(
        head=head,
        features=features,
        context=context,
        targets=targets,
        policy=policy_text,
        counts=counts,
        traffic=traffic,
        learned=learned,
        memes=memes,
        probabilities=probabilities,
        classes=classes,
        labelled=labelled,
        notes=notes,
    )


def _judge_labels(
    store: Store, head: Head, datasets: Sequence[str], counts: Mapping[str, DatasetCounts]
) -> tuple[list[JudgeLabel], list[str]]:
    """Return the judge's labels that this head can learn from, and notes on the memes that stay without a label."""
    notes = []
    taught = store.judge_labels.to_learn_from(datasets) if head.supervised else []
    if taught and head.fine_tuned:
        notes.append(f"`{head.title}` does without the judge's {counted(len(taught), 'label')}")
        taught = []
    unlabelled = sum(dataset.contents - dataset.labelled for dataset in counts.values()) - len(taught)
    if unlabelled > 0:
        notes.append(f"left out {counted(unlabelled, 'meme')} without a label")
    return taught, notes


def _usable_memes(
    store: Store, memes: Sequence[Meme], targets: Sequence[Target], asked: Mapping[str, Any]
) -> tuple[list[Meme], list[str]]:
    """Drop copies, and memes that lack every default feature of the image or of the text. Return the rest and notes."""
    notes = []
    distinct, reposts = counted_once(store, memes, targets, asked["then"])
    if reposts:  # never just one, since only large sets are thinned
        notes.append(
            f"{len(reposts):,} near-copies of other labelled memes, such as {reposts[0].id}, count for nothing"
        )
    usable, feature_notes = with_each_side(store, asked["features"], distinct)
    return usable, notes + feature_notes


def _choose_features(
    store: Store, head: Head, names: Sequence[str], memes: Sequence[Meme], policy: PolicyText | None
) -> tuple[dict[str, Identity], FeatureContext, list[str]]:
    """Return the features that the head will take, what it is told of them, and notes on those that go unused."""
    features, notes = pick_features(store, names, head.takes, memes)
    if not head.supervised:
        features = {name: feature for name, feature in features.items() if feature.reads != "post"}
    context = feature_context(store, features, policy)
    if policy:
        notes += policy_notes(features, context)
    if not head.supervised and context.policy_features:
        features = {name: feature for name, feature in features.items() if name in context.policy_features}
    return features, context, notes
