"""The feature cache's one rule: which values may stand in for which.

Nothing stands in for the values of a new upload. For a stored meme:

| The store has | It stands in |
|---|---|
| the exact value, for a fast one | at once |
| an earlier version of the feature | at once, until `embed` is asked for the new one |
| the fast value, for an exact one | only if the image's file is gone, or the job asks for a rough figure |
"""

from memesift._core.records import Identity
from memesift.embedder.protocols import earlier_versions, exact_form, fast_form


def equivalents(identity: Identity) -> list[Identity]:
    """Return the features whose values serve as well as this one's, the best first."""
    exact = exact_form(identity)
    candidates = [*earlier_versions(identity), exact, *earlier_versions(exact)]
    return _others(candidates, identity)


def approximations(identity: Identity) -> list[Identity]:
    """Return the features whose values lie in this one's space, and are less exact."""
    fast = fast_form(identity)
    if fast == identity:
        return []
    return _others([fast, *earlier_versions(fast)], identity)


def _others(identities: list[Identity], identity: Identity) -> list[Identity]:
    """Return the identities in order, without repeats and without `identity` itself."""
    return list({other.key: other for other in identities if other != identity}.values())
