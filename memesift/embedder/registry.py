"""Find the encoders, and get from a name or an identity to one of them."""

import importlib
import pkgutil
from functools import cache

from memesift.embedder import checkpoints, encoders
from memesift.embedder.encoder import Encoder
from memesift.records import Identity

DEFAULT_FEATURES = ("image", "sbert")


@cache
def classes() -> dict[str, type[Encoder]]:
    """By name."""
    names = [module.name for module in pkgutil.iter_modules(encoders.__path__, f"{encoders.__name__}.")]
    members = [member for name in names for member in vars(importlib.import_module(name)).values()]
    return {
        member.name: member
        for member in members
        if isinstance(member, type) and issubclass(member, Encoder) and hasattr(member, "name")
    }


def identify(encoder: str, checkpoint: str | None, decoder_version: int) -> Identity:
    return classes()[encoder].identify(checkpoint, decoder_version)


def encoder_of(identity: Identity) -> Encoder:
    """Not loaded. The stored values of an unknown encoder can be used, and only `load` refuses it."""
    return classes().get(identity.encoder, Encoder)(identity)


def load(identity: Identity, device: str) -> Encoder:
    encoder = encoder_of(identity)
    with checkpoints.loading_errors(identity, f"`{identity.encoder}`"):
        encoder.load(device)
    return encoder
