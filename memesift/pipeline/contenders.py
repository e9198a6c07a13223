"""The rows of a comparison: which heads, on which features."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from memesift.errors import InputError
from memesift.heads.borrowed import Borrowed
from memesift.heads.head import About, Head
from memesift.heads.registry import HEADS, make_head, offer
from memesift.pipeline import arguments
from memesift.records import Identity

Heads = str | Iterable[str | tuple[str, Any]]


@dataclass(frozen=True)
class Contender:
    name: str
    head: Head
    features: list[str]


def choose_heads(requests: Heads) -> dict[str, Head]:
    """Names, and (name, scikit-learn classifier) pairs. Empty for the default."""
    heads: dict[str, Head] = {}
    for request in arguments.names(requests) if isinstance(requests, str) else requests:
        if isinstance(request, str):
            name, head = request, make_head(request)
        elif not (isinstance(request, tuple) and len(request) == 2) or isinstance(request[1], type):
            raise InputError(f"heads: expected a name, or a (name, estimator()) pair, and got {request!r}")
        elif hasattr(request[1], "predict_proba") or hasattr(request[1], "decision_function"):
            name, head = request[0], Borrowed(request[1])
        else:
            raise InputError(f"heads: {request[0]!r} has neither predict_proba nor decision_function")
        if name in heads:
            raise InputError(f"heads: {name!r} is there twice")
        heads[name] = head
    return heads


def line_up(chosen: Mapping[str, Head], features: Mapping[str, Identity], about: About) -> list[Contender]:
    """The heads on all features. Then `logreg`, which is quick, on the picture, the text, and all but one feature."""
    vectors = [name for name, identity in features.items() if identity.kind == "vector"]
    pictures, texts = [n for n in vectors if n in about.pictures], [n for n in vectors if n not in about.pictures]
    unfit = {"fusion": not (pictures and texts), "policy": not about.prompts}
    heads = chosen or {name: make_head(name) for name in HEADS if not unfit.get(name)}
    rows = [
        Contender(
            name, offer(head, about=about), [n for n, identity in features.items() if identity.kind in head.takes]
        )
        for name, head in heads.items()
    ]
    if bare := [row.name for row in rows if not row.features]:
        raise InputError(f"`{bare[0]}` takes none of the features {', '.join(features)}")
    subsets = {"picture only": pictures, "text only": texts}
    subsets |= {f"without {name}": [other for other in vectors if other != name] for name in vectors}
    tried = [[], vectors]
    for label, subset in subsets.items():
        if subset not in tried:
            tried.append(subset)
            rows.append(Contender(f"logreg, {label}", make_head("logreg"), subset))
    return rows
