"""Embed a policy's lines in each feature's space, and cache those of the built-in policy."""

from collections.abc import Sequence

import numpy as np

from memesift._core.errors import CheckpointError, ItemError, PluginError
from memesift._core.records import Array, Identity
from memesift.embedder.protocols import prompt_encoder
from memesift.embedder.registry import encoder_of
from memesift.embedder.runner import Runner
from memesift.heads.policy_file import BUILT_IN, read_policy
from memesift.store import Store


def line_vectors(store: Store | None, encoder: Identity, lines: Sequence[str], runner: Runner) -> Array:
    """Return the vectors (lines, d) of a policy's lines, from the store or else newly encoded. It writes nothing."""
    vectors = store.prompts.get(encoder) if store else {}
    missing = [line for line in lines if line not in vectors]
    for line, value in zip(missing, runner.encode(encoder, missing), strict=True):
        if isinstance(value, ItemError) or value.array is None:
            raise CheckpointError(f"{encoder.checkpoint} can't encode the policy's line {line!r}")
        vectors[line] = value.array
    return np.array([vectors[line] for line in lines])


def cache_built_in(store: Store, runner: Runner) -> list[str]:
    """Store the vectors of the built-in policy's lines for each feature, and return notes on those that fail.

    `embed` does this, so that a store can be trained on without torch or any checkpoint.
    """
    policy = read_policy(BUILT_IN)
    lines = [*policy.lines, *policy.group_lines]
    notes = []
    for name, identity in store.features.named().items():
        feature_encoder = encoder_of(identity)
        encoder = prompt_encoder(identity)
        is_usual = identity.checkpoint in (feature_encoder.checkpoint, *feature_encoder.traits.variants.values())
        needed = policy.lines if is_usual else lines  # a built-in model has the groups for the usual checkpoints
        if encoder and not set(needed) <= set(store.prompts.get(encoder)):
            try:
                vectors = line_vectors(store, encoder, lines, runner)
            except (CheckpointError, PluginError) as error:
                notes.append(f"`{name}` can't be compared with a policy, which `auto` and `policy` need: {error}")
            else:
                store.prompts.put(encoder, dict(zip(lines, vectors, strict=True)))
    return notes
