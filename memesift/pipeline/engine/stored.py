"""Read what a store has of its memes' whole images, for the commands that only read it."""

from collections.abc import Mapping, Sequence

from memesift._core.errors import InputError
from memesift._core.records import Array, Identity, Meme, Reads, Value
from memesift.embedder.protocols import Advises, advice_to_embed, given_values, search_rank, stored_form
from memesift.embedder.registry import encoder_of, traits_of
from memesift.embedder.runner import Runner
from memesift.pipeline.engine import stand_ins
from memesift.pipeline.engine.engine import Engine
from memesift.store import Store


def with_features(store: Store, features: Mapping[str, Identity], memes: Sequence[Meme]) -> list[Meme]:
    """Return the memes that have all these features in the store, or stand-ins for them.

    A feature of the post, or one that is never stored, can always be made, and so excludes no meme.
    """
    kept = list(memes)
    for feature in features.values():
        if feature.reads == "post" or not traits_of(feature).stored:
            continue
        views = [meme.whole() for meme in kept]
        addresses = [view.address(feature.reads) or "" for view in views]
        present: set[str] = set()
        for identity in _with_stand_ins(stored_form(feature)):
            present |= store.features.present(identity, set(addresses) - present)
        given = given_values(feature, views)
        kept = [
            meme for meme, address, value in zip(kept, addresses, given, strict=True) if address in present or value
        ]
    return kept


def require_features(store: Store, features: Mapping[str, Identity], memes: Sequence[Meme]) -> None:
    """Refuse to go on where whole images lack a feature. To make those is the long job that `embed` does."""
    for name, feature in features.items():
        missing = len(memes) - len(with_features(store, {name: feature}, memes))
        if missing:
            command = f"memesift embed --store {store.folder} --features"
            encoder = encoder_of(feature)
            if isinstance(encoder, Advises):
                advice = encoder.advice(name, command, store.features.named())
            else:
                advice = advice_to_embed(feature, name, command, store.features.named())
            raise InputError(f"{missing} of {len(memes)} memes {advice}")


def whole_inputs(
    store: Store, features: Mapping[str, Identity], memes: Sequence[Meme], runner: Runner | None = None
) -> dict[str, Array]:
    """Return a head's inputs for the whole images, with whatever the store has. It is for figures that may be rough."""
    require_features(store, features, memes)
    views = [meme.whole() for meme in memes]
    with Engine(store, runner or Runner(), is_rough=True) as engine:
        cache = engine.cache()
        cache.fill((views, list(features.values())))
    for view in views:
        error = cache.failure([view]) or cache.file_error(view.meme)
        if error:
            raise InputError(str(view.meme.problem(error)))
    return cache.inputs(views, features)


def stored_values(store: Store, feature: Identity, memes: Sequence[Meme]) -> list[Value | None]:
    """Return each meme's stored value for its whole image, or None. A value that a meme brings along comes first."""
    values = given_values(feature, [meme.whole() for meme in memes])
    for identity in _with_stand_ins(stored_form(feature)):
        lacking = [row for row, value in enumerate(values) if value is None]
        stored = store.values(identity, [memes[row] for row in lacking])
        for row, value in zip(lacking, stored, strict=True):
            values[row] = value
    return values


def _with_stand_ins(identity: Identity) -> list[Identity]:
    """Return the feature, and then all those whose values may stand in for its own, the best first."""
    return [identity, *stand_ins.equivalents(identity), *stand_ins.approximations(identity)]


def search_features(named: Mapping[str, Identity], side: Reads) -> list[str]:
    """Return the names of the features by which memes can be compared on their image or text, the best first."""
    ranks = {}
    for name, identity in named.items():
        if identity.reads == side and identity.kind == "vector":
            rank = search_rank(identity)
            if rank is not None:
                ranks[name] = rank
    return sorted(ranks, key=lambda name: ranks[name])


def image_feature(store: Store) -> Identity | None:
    """Return the store's CLIP or SigLIP image feature, which the banks' cosines were chosen for, if it has one."""
    named = store.features.named()
    ranked = (named[name] for name in search_features(named, "image"))
    return next((identity for identity in ranked if search_rank(identity) == 0), None)


def search_feature(store: Store, side: Reads) -> Identity | None:
    """Return the store's best feature for comparing memes on their image or text, if it has one."""
    named = store.features.named()
    return next((named[name] for name in search_features(named, side)), None)
