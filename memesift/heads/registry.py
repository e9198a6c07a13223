"""Register heads by name, and make a head from a name, an instance or a scikit-learn classifier."""

import pkgutil
from collections.abc import Mapping
from typing import Any, TypeVar

from sklearn.base import clone

from memesift._core.errors import InputError, PluginError
from memesift._core.plugins import Registry
from memesift.heads.auto.head import Auto
from memesift.heads.fusion.head import Fusion
from memesift.heads.head import Head
from memesift.heads.knn import Knn
from memesift.heads.lightgbm import LightGbm
from memesift.heads.logreg import LogReg
from memesift.heads.mlp import Mlp
from memesift.heads.policy import Policy
from memesift.heads.settings import configure
from memesift.heads.sklearn_head import SklearnHead

H = TypeVar("H", bound=type[Head])

_BUILT_IN = (Auto, LogReg, LightGbm, Mlp, Fusion, Knn, Policy, SklearnHead)
_OF_PAPERS = ("memesift.papers.heads.git:Git", "memesift.papers.heads.bilstm:BiLstm")


def _built_in() -> dict[str, type[Head]]:
    """Return the heads that come with memesift, by name."""
    of_papers = [pkgutil.resolve_name(path) for path in _OF_PAPERS]
    classes: list[type[Head]] = [*_BUILT_IN, *of_papers]
    return {cls.name: cls for cls in classes}


HEADS = Registry("head", Head, _built_in)


def register_head(cls: H) -> H:
    """Make a subclass of `Head` available by its name in this process. It also works as a decorator.

    For the command line, install it with an entry point in the group `memesift.heads`.
    """
    HEADS.register(cls)
    return cls


def named_heads() -> dict[str, type[Head]]:
    """Return the registered heads that can be made from their name alone, which is all but `sklearn`."""
    return {name: cls for name, cls in HEADS.all().items() if cls is not SklearnHead}


def make_head(head: Any, settings: Mapping[str, object] | None = None) -> Head:
    """Return a new head with these settings, from a name, an instance of `Head` or a scikit-learn classifier."""
    settings = settings or {}
    if isinstance(head, Head):
        name = str(getattr(head, "name", ""))
        if HEADS.get(name) is not type(head):
            HEADS.register(type(head))
        return configure(head, settings)
    if not isinstance(head, str):
        return configure(SklearnHead.wrapping(head), settings)
    cls = HEADS.get(head)
    if cls is None or cls is SklearnHead:
        raise InputError(f"No head is called {head!r}. The heads are {', '.join(named_heads())}.")
    try:
        return configure(cls(), settings)
    except TypeError as error:
        raise PluginError(f"The head `{head}` can't be made from its name alone: {error}") from error


def clone_with(head: Head, **arguments: object) -> Head:
    """Return an unfitted copy of the head, with those of these arguments that its constructor takes."""
    taken = {name: value for name, value in arguments.items() if name in head.get_params(deep=False)}
    copy: Head = clone(head).set_params(**taken)
    return copy
