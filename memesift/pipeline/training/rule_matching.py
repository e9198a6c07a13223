"""Fit what names a flagged meme's rule, for any head."""

from collections.abc import Mapping

import numpy as np

from memesift._core.records import Array, Identity, PolicyText
from memesift.embedder.registry import encoder_of
from memesift.heads.head import FeatureContext, Inputs
from memesift.heads.policy_file import BUILT_IN, read_policy
from memesift.heads.rules import RuleMatcher
from memesift.heads.target import Target
from memesift.store import Store


def rule_matcher(
    store: Store,
    policy: PolicyText | None,
    target: Target,
    features: Mapping[str, Identity],
    context: FeatureContext,
    inputs: Inputs,
) -> RuleMatcher | None:
    """A head that predicts the label without a policy names the built-in one's rules, from the store's cache."""
    if policy:
        return RuleMatcher.fit(policy, {n: one.flag for n, one in context.prompts.items() if n in features}, inputs)
    built_in, flagged = read_policy(BUILT_IN), dict[str, Array]()
    for name, encoder in zip(features, map(encoder_of, features.values()), strict=True):
        cached = store.prompts.get(own) if target.column is None and (own := encoder.for_prompts()) else {}
        if cached.keys() >= set(built_in.flag):
            lines = np.array([cached[line] for line in built_in.flag])
            flagged |= {} if encoder.policy_score(built_in, lines) else {name: lines}
    return RuleMatcher.fit(built_in, flagged, inputs)
