"""Decide what `train` fits: which head, on which memes, with which features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from memesift._core import arguments, splits
from memesift._core.arguments import PathLike
from memesift._core.errors import InputError
from memesift._core.records import Array, Identity, Meme, PolicyText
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
from memesift.store.traffic import DatasetCounts

_TO_BEAT_POLICY = 20  # labels of each class
_FOR_POLICY = 10_000  # memes that set its scale


@dataclass(frozen=True)
class Plan:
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
    datasets = arguments.with_second_stage(asked["datasets"], asked["then"])
    members = selection.memes_of(store, datasets, labelled=asked["target"] is None)
    counts = store.traffic.counts(datasets)
    if not counts:
        raise InputError(f"{store.folder}: has no memes outside the validation and test splits")
    trainable = [meme for meme in members if not splits.held_out(meme.splits)]
    targets = examples.choose_targets(trainable, asked["target"], asked["positive"])
    policy_text = examples.choose_policy(policy, targets[0]) if head.uses_policy else None
    labelled, notes = examples.labelled(trainable, targets)
    traffic = [name for name, own in counts.items() if own.is_traffic]
    if asked["target"] is not None:
        traffic = sorted(counts.keys() - {meme.dataset for meme in labelled})
    taught = store.judge_labels.to_learn_from(datasets) if asked["target"] is None and head.supervised else []
    if taught and head.fine_tuned:
        notes.append(f"`{head.title}` does without the judge's {len(taught):,} labels")
        taught = []
    unlabelled = sum(own.contents - own.labelled for own in counts.values()) - len(taught)
    if unlabelled > 0 and asked["target"] is None:
        notes.append(f"left out {unlabelled:,} memes without a label")
    learned, reposts = counted_once(store, labelled + as_labelled(taught), targets, asked["then"])
    if reposts:
        notes.append(
            f"{len(reposts):,} near-copies of other labelled memes, such as {reposts[0].id}, count for nothing"
        )
    learned, lack_features = with_each_side(store, asked["features"], learned)
    notes += lack_features
    classes, lacking = examples.class_counts(learned, targets)
    if lacking:
        if policy_text is None or (head.supervised and asked["target"] is not None):
            raise InputError(
                f"{store.folder}: `{head.title}` needs positive and negative memes outside the validation and test "
                f"splits, and there are {lacking}. Without labels, use --head policy."
            )
        notes = [f"with {lacking}, the policy alone ranks the memes"]
        if taught:
            notes.append(f"{len(taught):,} of those labels are the judge's")
        head = make_head("policy")
        learned, _ = with_each_side(store, asked["features"], store.traffic.sample(datasets, _FOR_POLICY) or labelled)
        classes = {}
        taught = []
    probabilities = probabilities_of(learned, taught)
    fewest = min(classes.values(), default=0)
    if probabilities is not None:
        of_people = [meme for meme, probability in zip(learned, probabilities, strict=True) if np.isnan(probability)]
        classes, _ = examples.class_counts(of_people, targets)
    memes = list(learned)
    if head.fine_tuned:
        memes += examples.labelled(list(filter(is_validation, members)), targets)[0]
    features, left_out = _features(store, head, asked["features"], memes)
    context = feature_context(store, features, policy_text)
    if policy is not None and not context.policy_features:
        raise InputError("--policy needs a feature with a text tower: a CLIP or SigLIP `image`, `text` or `sbert`.")
    notes += left_out
    if policy_text:
        notes += policy_notes(features, context)
    if head.supervised and context.policy_features and len(targets) == 1 and fewest < _TO_BEAT_POLICY:
        notes.append(f"{fewest} labels of a class are too few to beat the policy, so the model stays near it")
    if not head.supervised and context.policy_features:
        features = {name: feature for name, feature in features.items() if name in context.policy_features}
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


def _features(
    store: Store, head: Head, names: Sequence[str], memes: Sequence[Meme]
) -> tuple[dict[str, Identity], list[str]]:
    features, notes = pick_features(store, names, head.takes, memes)
    return {name: feature for name, feature in features.items() if head.supervised or feature.reads != "post"}, notes
