"""Find the encoders, and get from a name or an identity to one of them."""

import importlib
import pkgutil
from dataclasses import replace
from typing import TypeVar

from memesift._core.errors import PluginError
from memesift._core.plugins import Registry
from memesift._core.records import Identity
from memesift._core.spelling import argument
from memesift.embedder import checkpoints
from memesift.embedder.encoder import Encoder, Traits, is_outdated

E = TypeVar("E", bound=type[Encoder])

DEFAULT_FEATURES = ("image", "sbert", "stance")
_PACKAGES = ("memesift.embedder.encoders", "memesift.papers.encoders")


def _built_in() -> dict[str, type[Encoder]]:
    """Import every module of the packages of encoders, and return their named subclasses of `Encoder` by name."""
    encoders = {}
    for package_name in _PACKAGES:
        package = importlib.import_module(package_name)
        for module in pkgutil.iter_modules(package.__path__, f"{package_name}."):
            for member in vars(importlib.import_module(module.name)).values():
                if isinstance(member, type) and issubclass(member, Encoder) and hasattr(member, "name"):
                    encoders[member.name] = member
    return encoders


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
    """Stands for an encoder that is not installed, so that its stored values can still be used."""

    def load(self, device: str) -> None:
        """Load a feature's encoder onto a device. Refuse a plug-in that has changed since it made the feature."""
        raise ENCODERS.absent(self.identity.encoder, self.identity.plugin)


def with_origin(identity: Identity) -> Identity:
    """Record in an identity which plug-in its encoder comes from. A built-in encoder's identity is unchanged."""
    origin = ENCODERS.origin(identity.encoder)
    return replace(identity, plugin=origin) if origin else identity


def identify(encoder: str, checkpoint: str | None, decoder_version: int) -> Identity:
    """Make a new identity for the encoder of this name, with this checkpoint or its default one."""
    cls = ENCODERS.get(encoder)
    if cls is None:
        raise ENCODERS.absent(encoder, "")
    return with_origin(cls.identify(checkpoint, decoder_version))


def encoder_of(identity: Identity) -> Encoder:
    """Return a feature's encoder without loading it. That of an absent plug-in fails only once it is loaded."""
    return (ENCODERS.get(identity.encoder) or _Absent)(identity)


def traits_of(identity: Identity) -> Traits:
    """Return the traits of a feature's encoder, without loading it."""
    return encoder_of(identity).traits


def load(identity: Identity, device: str) -> Encoder:
    encoder = encoder_of(identity)
    if not isinstance(encoder, _Absent) and is_outdated(type(encoder), identity):
        request = argument("features", f"{identity.encoder}.new")
        raise PluginError(
            f"The encoder `{identity.encoder}` of {identity.plugin} has another version or other options than this "
            f"feature was made with. Go back to that one, or embed under a new name: {request}"
        )
    with checkpoints.loading_errors(identity, f"`{identity.encoder}`"):
        encoder.load(device)
    return encoder
