"""What a head is told of its features: which show the image, and where a policy's lines lie in each one's space."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from memesift._core.errors import CheckpointError, ItemError, PluginError
from memesift._core.records import Array, Identity, PolicyText
from memesift.embedder.registry import encoder_of
from memesift.embedder.runner import Runner
from memesift.heads.head import FeatureContext, PolicyVectors
from memesift.heads.policy_file import BUILT_IN, read_policy
from memesift.pipeline import shipped
from memesift.store import Store

log = logging.getLogger(__name__)


def feature_context(
    store: Store | None, features: Mapping[str, Identity], policy: PolicyText | None, runner: Runner | None = None
) -> FeatureContext:
    images = frozenset(name for name, one in features.items() if one.reads == "image" and one.kind != "text")
    if policy is None:
        return FeatureContext(images)
    runner = runner or Runner()
    prompts = {}
    scores = {}
    for name, identity in features.items():
        if identity.reads == "post":  # most memes may have none
            continue
        encoder = encoder_of(identity)
        text_encoder = encoder.for_prompts()
        lines = None
        if text_encoder:
            vectors = _line_vectors(store, text_encoder, policy.lines, runner)
            lines = PolicyVectors(flag=vectors[: len(policy.flag)], allow=vectors[len(policy.flag) :])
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
    with_groups = {}
    for name, lines in prompts.items():
        text_encoder = encoder_of(features[name]).for_prompts()
        assert text_encoder
        with_groups[name] = replace(lines, groups=_line_vectors(store, text_encoder, policy.group_lines, runner))
    return with_groups


def _line_vectors(store: Store | None, encoder: Identity, lines: Sequence[str], runner: Runner) -> Array:
    """Return (lines, d), from the store where it has them. Writes nothing."""
    vectors = store.prompts.get(encoder) if store else {}
    missing = [line for line in lines if line not in vectors]
    for line, value in zip(missing, runner.encode(encoder, missing), strict=True):
        if isinstance(value, ItemError) or value.array is None:
            raise CheckpointError(f"{encoder.checkpoint} can't encode the policy's line {line!r}")
        vectors[line] = value.array
    return np.array([vectors[line] for line in lines])


def cache_built_in(store: Store, runner: Runner) -> list[str]:
    """Done by `embed`, so that a store can be trained on without torch or any checkpoint. Returns notes."""
    policy = read_policy(BUILT_IN)
    lines = [*policy.lines, *policy.group_lines]
    notes = []
    for name, identity in store.features.named().items():
        encoder = encoder_of(identity).for_prompts()
        needed = policy.lines if shipped.is_known(identity) else lines  # a built-in model has the groups already
        if encoder and not set(needed) <= set(store.prompts.get(encoder)):
            try:
                vectors = _line_vectors(store, encoder, lines, runner)
            except (CheckpointError, PluginError) as error:
                notes.append(f"`{name}` can't be compared with a policy, which `auto` and `policy` need: {error}")
            else:
                store.prompts.put(encoder, dict(zip(lines, vectors, strict=True)))
    return notes


def policy_notes(features: Mapping[str, Identity], context: FeatureContext) -> list[str]:
    """For a head that uses a policy."""
    unused = [name for name, one in features.items() if one.kind == "vector" and one.reads != "post"]
    unused = [name for name in unused if name not in context.policy_features]
    causes = {
        "there is no text tower to embed its lines": [name for name in unused if name not in context.scores],
        "it was made for another subject": [name for name in unused if name in context.scores],
    }
    return [
        f"the policy does without {', '.join(f'`{name}`' for name in names)}: {cause}"
        for cause, names in causes.items()
        if names
    ]
