"""Find the encoders, and get from a name or an identity to one of them."""

import importlib
import pkgutil
from dataclasses import replace
from typing import TypeVar

from memesift._core.errors import PluginError
from memesift._core.plugins import Registry
from memesift._core.records import Identity
from memesift.embedder import checkpoints
from memesift.embedder.encoder import Encoder, Traits, is_outdated

E = TypeVar("E", bound=type[Encoder])

DEFAULT_FEATURES = ("image", "sbert", "stance")
_PACKAGES = ("memesift.embedder.encoders", "memesift.papers.encoders")


def _built_in() -> dict[str, type[Encoder]]:
    names = []
    for package in map(importlib.import_module, _PACKAGES):
        names += [module.name for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")]
    members = [member for name in names for member in vars(importlib.import_module(name)).values()]
    return {
        member.name: member
        for member in members
        if isinstance(member, type) and issubclass(member, Encoder) and hasattr(member, "name")
    }


ENCODERS = Registry("encoder", Encoder, _built_in)


def register_encoder(cls: E) -> E:
    """Make a subclass of `Encoder` available by its name in this process and its workers. It also works as a decorator.

    For the command line, install it with an entry point in the group `memesift.encoders`.
    """
    if isinstance(cls, type) and issubclass(cls, Encoder):
        for field, known in (("reads", ("image", "text", "both")), ("kind", ("vector", "tokens", "text"))):
            if getattr(cls, field) not in known:
                raise PluginError(f"{cls.__name__}.{field} is {getattr(cls, field)!r}. Expected {', '.join(known)}.")
    ENCODERS.register(cls)
    return cls


class _Absent(Encoder):
    """Its stored values can still be used."""

    def load(self, device: str) -> None:
        raise ENCODERS.absent(self.identity.encoder, self.identity.plugin)


def with_origin(identity: Identity) -> Identity:
    return replace(identity, plugin=origin) if (origin := ENCODERS.origin(identity.encoder)) else identity


def identify(encoder: str, checkpoint: str | None, decoder_version: int) -> Identity:
    cls = ENCODERS.get(encoder)
    if cls is None:
        raise ENCODERS.absent(encoder, "")
    return with_origin(cls.identify(checkpoint, decoder_version))


def encoder_of(identity: Identity) -> Encoder:
    """Return a feature's encoder without loading it. That of an absent plug-in fails only once it is loaded."""
    return (ENCODERS.get(identity.encoder) or _Absent)(identity)


def traits_of(identity: Identity) -> Traits:
    return encoder_of(identity).traits


def load(identity: Identity, device: str) -> Encoder:
    encoder = encoder_of(identity)
    if not isinstance(encoder, _Absent) and is_outdated(type(encoder), identity):
        raise PluginError(
            f"The encoder `{identity.encoder}` of {identity.plugin} has another version or other options than this "
            f"feature was made with. Go back to that one, or embed under a new name: --features {identity.encoder}.new"
        )
    with checkpoints.loading_errors(identity, f"`{identity.encoder}`"):
        encoder.load(device)
    return encoder
