"""Make a model's gate for a judge, and order stored memes as such a gate would."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from memesift._core.errors import CheckpointError, PluginError
from memesift._core.records import Array, Identity, Meme, PolicyText
from memesift.embedder.protocols import prompt_encoder
from memesift.heads.gate import Gate, share_above
from memesift.heads.head import FeatureContext
from memesift.heads.model import Model
from memesift.heads.policy import fit_policy, fit_topics, policy_scores
from memesift.heads.policy_file import BUILT_IN, read_policy
from memesift.pipeline.engine.stored import whole_inputs, with_features
from memesift.pipeline.training.context import feature_context
from memesift.store import Store

_SAMPLE = 5000  # memes that place a gate


@dataclass(frozen=True)
class ScoredMemes:
    """Memes like those that a model will score, each with a score from a head that was not fitted to it."""

    memes: Sequence[Meme]
    scores: Array  # (n,)
    counts: Array | None = None  # (n,): how many each stands for, unless all count alike


def fit_gate(store: Store, model: Model, context: FeatureContext, sample: ScoredMemes) -> tuple[Gate | None, list[str]]:
    """Fit the gate that picks which memes a judge sees, and return it with notes.

    Without a policy, or a feature to compare with one, the gate is None, and the score alone picks them.
    """
    if model.policy is None and model.targets[0].column is None:
        try:
            context = feature_context(store, model.features, read_policy(BUILT_IN))
        except (CheckpointError, PluginError) as error:
            return None, [f"a judge would get the highest scores alone, and no memes for their topic: {error}"]
    features = {name: feature for name, feature in model.features.items() if name in context.prompts}
    if not features or not sample.memes or model.quantiles is None:
        return None, []
    rows = slice(None, None, 1 + len(sample.memes) // _SAMPLE)
    inputs = whole_inputs(store, features, sample.memes[rows])
    ranks = share_above(sample.scores[rows], np.array(model.quantiles))
    counts = None if sample.counts is None else sample.counts[rows]
    return Gate.fit(fit_topics(context, inputs), inputs, ranks, counts), []


def by_relevance(store: Store, policy: PolicyText, memes: Sequence[Meme]) -> list[Meme]:
    """Return the memes in the order in which the policy's gate would let them pass, without any that lack features."""
    features = _comparable(store.features.named())
    memes = with_features(store, features, memes)
    context = feature_context(store, features, policy)
    if not (context.prompts and memes):
        return []
    inputs = whole_inputs(store, features, memes)
    scores = policy_scores(fit_policy(context, inputs), inputs)
    ranks = share_above(scores, np.sort(scores))
    gate = Gate.fit(fit_topics(context, inputs), inputs, ranks)
    gate_ranks = gate.ranks(gate.topics(inputs), ranks)
    return [memes[row] for row in np.argsort(gate_ranks, kind="stable")]


def _comparable(features: Mapping[str, Identity]) -> dict[str, Identity]:
    """Return the features in whose space a policy's lines can be embedded."""
    return {name: feature for name, feature in features.items() if prompt_encoder(feature)}
