"""Tell a head about its features: which show the image, and where a policy's lines lie in each one's space."""

import logging
from collections.abc import Mapping
from dataclasses import replace

from memesift._core.errors import CheckpointError
from memesift._core.records import Identity, PolicyText
from memesift.embedder.protocols import ScoresPolicy, prompt_encoder
from memesift.embedder.registry import encoder_of
from memesift.embedder.runner import Runner
from memesift.heads.head import FeatureContext, PolicyVectors
from memesift.heads.policy_file import BUILT_IN, read_policy
from memesift.pipeline import shipped
from memesift.pipeline.training.policy_vectors import line_vectors
from memesift.store import Store

log = logging.getLogger(__name__)


def feature_context(
    store: Store | None, features: Mapping[str, Identity], policy: PolicyText | None, runner: Runner | None = None
) -> FeatureContext:
    """Return what a head needs to know of these features, with the policy's lines embedded for each that can be.

    The lines' vectors come from the store where it has them, and else from `runner`.
    """
    images = frozenset(
        name for name, feature in features.items() if feature.reads == "image" and feature.kind != "text"
    )
    if policy is None:
        return FeatureContext(images)
    runner = runner or Runner()
    prompts = {}
    scores = {}
    for name, identity in features.items():
        if identity.reads == "post":  # most memes may have none
            continue
        encoder = encoder_of(identity)
        text_encoder = prompt_encoder(identity)
        lines = None
        if text_encoder:
            vectors = line_vectors(store, text_encoder, policy.lines, runner)
            lines = PolicyVectors(flag=vectors[: len(policy.flag)], allow=vectors[len(policy.flag) :])
        score = None
        if isinstance(encoder, ScoresPolicy):
            score = encoder.policy_score(policy, lines.flag if lines else None)
        if score:
            scores[name] = score
        elif lines:
            prompts[name] = lines
    start = shipped.weights_for(features, prompts) if policy == read_policy(BUILT_IN) else {}
    if policy.groups and not start:
        try:
            prompts = _with_groups(store, features, prompts, policy, runner)
        except CheckpointError as error:  # an older store has the other lines alone, and may be far from its encoders
            log.warning("the policy does without its groups: %s", error)
    return FeatureContext(images, prompts, scores, start=start)


def _with_groups(
    store: Store | None,
    features: Mapping[str, Identity],
    prompts: Mapping[str, PolicyVectors],
    policy: PolicyText,
    runner: Runner,
) -> dict[str, PolicyVectors]:
    """Return each feature's policy vectors with those of the policy's groups added."""
    with_groups = {}
    for name, lines in prompts.items():
        text_encoder = prompt_encoder(features[name])
        assert text_encoder
        with_groups[name] = replace(lines, groups=line_vectors(store, text_encoder, policy.group_lines, runner))
    return with_groups


def policy_notes(features: Mapping[str, Identity], context: FeatureContext) -> list[str]:
    """Return notes that name the features which the policy can't be compared with, and say why."""
    vectors = [name for name, feature in features.items() if feature.kind == "vector" and feature.reads != "post"]
    unused = [name for name in vectors if name not in context.policy_features]
    causes = {
        "there is no text tower to embed its lines": [name for name in unused if name not in context.scores],
        "it was made for another subject": [name for name in unused if name in context.scores],
    }
    notes = []
    for cause, names in causes.items():
        if names:
            listed = ", ".join(f"`{name}`" for name in names)
            notes.append(f"the policy does without {listed}: {cause}")
    return notes
