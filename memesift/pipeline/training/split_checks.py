"""Check whether figures on a split can be trusted: its labels may be no fair sample, or the model may have seen it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from memesift._core import splits
from memesift._core.records import Array, Meme
from memesift._core.wording import counted
from memesift.embedder.runner import Runner
from memesift.heads.evaluation.operating_points import HeldOut, Measurements
from memesift.heads.evaluation.sampling import look_alike
from memesift.heads.model import Model
from memesift.pipeline.engine.stored import with_features
from memesift.pipeline.training import grouping
from memesift.pipeline.training.traffic_scores import TrafficSample
from memesift.pipeline.views.stored_views import StoredViews
from memesift.store import Store

_FEW_UNLABELLED = 0.05  # of a split
_MAX_UNLABELLED = 3000  # that are scored, to see whether the labelled ones are a fair sample


def check_fairness(
    store: Store, runner: Runner, model: Model, members: Sequence[Meme], labels: HeldOut
) -> Measurements:
    """Return the labels as measurements that say whether they stand for all the split's `members`.

    They do, unless its unlabelled memes score otherwise or have been forgotten.
    """
    fair = Measurements(labels=labels, traffic=None, is_representative=True, prevalence=model.thresholds.prevalence)
    if model.targets[0].column is not None:
        return fair
    contents = list({meme.content_key: meme for meme in members}.values())
    trainable = sorted({meme.dataset for meme in contents if not splits.held_out(meme.splits)})
    is_thinned = bool(trainable) and any(counts.thinned for counts in store.traffic.counts(trainable).values())
    unlabelled = sum(meme.label is None and meme.verdict is None for meme in contents)
    if unlabelled <= _FEW_UNLABELLED * len(contents):
        return replace(fair, is_representative=not is_thinned)
    step = 1 + len(contents) // _MAX_UNLABELLED
    drawn = with_features(store, model.features, contents[::step])
    sample = TrafficSample.of(store, StoredViews(store, runner, is_rough=True), model, drawn, held_out={})
    unlabelled_scores = sample.scored.scores[[meme.label is None for meme in sample.memes]]
    if not len(unlabelled_scores) or look_alike(labels.scores, unlabelled_scores):
        return fair
    return replace(fair, traffic=sample.scored, is_representative=False)


def find_leaked(store: Store, model: Model, memes: Sequence[Meme]) -> tuple[Array, list[str]]:
    """Return which memes (n,) the model has seen a near-duplicate of, and notes."""
    trained_on = model.trained_on if model.training.classes else []
    training_images = [image for _, _, image in trained_on]
    images = [meme.image_hash or "" for meme in memes]
    duplicates = grouping.group_images(store, images + training_images)
    notes = list(duplicates.notes)
    absent = len(store.memes.unused(set(training_images)))
    if absent:
        verb = "is" if absent == 1 else "are"
        notes.append(
            f"{counted(absent, 'training image')} {verb} not in this store, so only exact copies count as leaked"
        )
    known = set(trained_on)
    tuned = sum((meme.dataset, meme.id, meme.image_hash) in known for meme in memes)
    if tuned:
        which = "this meme" if len(memes) == 1 else f"{tuned:,} of these {len(memes):,} memes"
        notes.append(f"the model was tuned on {which}, so the figures flatter it")
    groups, training_groups = np.split(duplicates.groups, [len(memes)])
    return np.isin(groups, training_groups), notes
