"""Read cached features as the arrays that a head takes."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from memesift._core.errors import InputError
from memesift._core.records import Array, Identity, Meme, Problem, Reads, Value
from memesift._core.view import View
from memesift.embedder.encoders.ocr import Ocr
from memesift.embedder.registry import encoder_of
from memesift.embedder.runner import Runner
from memesift.pipeline.engine.extractor import extract, values_of
from memesift.store import Store


def other_path(identity: Identity) -> Identity | None:
    """The fast feature of an exact one, or the reverse. They lie in one space, so each can stand in for the other."""
    other = _other_path(identity)
    return other if other != identity and identity.kind == "vector" else None


def _other_path(identity: Identity) -> Identity:
    encoder = encoder_of(identity)
    exact = {name: value for name, value in identity.options.items() if name not in encoder.fast_options}
    return replace(identity, options=exact) if "fast" in identity.options else encoder.fast()


def of_post(identity: Identity) -> Identity:
    """The same text feature, of the words beside the image."""
    return replace(identity, reads="post")


def with_features(store: Store, features: Mapping[str, Identity], memes: list[Meme]) -> list[Meme]:
    """Those that have all these features, by either path. Those of a post can always be made."""
    for identity in (one for one in features.values() if one.reads != "post"):
        encoder, addresses = encoder_of(identity), [meme.address(identity.reads) or "" for meme in memes]
        present = store.features.present(encoder.source, addresses)
        if other := other_path(encoder.source):
            present |= store.features.present(other, set(addresses) - present)
        memes = [meme for meme, at in zip(memes, addresses, strict=True) if encoder.given(meme) or at in present]
    return memes


def stand_in_notes(store: Store, features: Mapping[str, Identity], memes: Sequence[Meme]) -> list[str]:
    return notes_on_stand_ins(count_stand_ins(store, features, memes))


def count_stand_ins(store: Store, features: Mapping[str, Identity], memes: Sequence[Meme]) -> Counter[str]:
    counts = Counter[str]()
    for name, identity in features.items():
        if other := other_path(identity):
            addresses = {meme.address(identity.reads) or "" for meme in memes}
            counts[name] = len(store.features.present(other, addresses - store.features.present(identity, addresses)))
    return counts


def notes_on_stand_ins(counts: Counter[str]) -> list[str]:
    return [
        f"{count:,} images have `{name}` only by the other path, --fast or exact, which stands in"
        for name, count in counts.items()
        if count
    ]


def as_input(identity: Identity, values: Sequence[Value]) -> Array:
    """Tokens stay in float16, since they are large."""
    if identity.kind == "text":
        return np.array([value.text for value in values], dtype=object)
    if identity.kind == "tokens":
        return np.array([value.array for value in values], dtype=np.float16)
    return encoder_of(identity).for_heads(np.array([value.array for value in values], dtype=np.float32))


def read_inputs(store: Store, features: Mapping[str, Identity], memes: Sequence[Meme]) -> dict[str, Array]:
    inputs = {}
    for name, identity in features.items():
        encoder = encoder_of(identity)
        found = stored_values(store, identity, memes) if encoder.stored else _encode_from_files(store, identity, memes)
        if identity.reads == "post":
            found = _completed(found, memes, partial(_encode_posts, store, identity))
        values = [value for value in found if value is not None]
        if missing := len(memes) - len(values):
            advice = encoder.advice(name, f"memesift embed --store {store.folder} --features", store.features.named())
            raise InputError(f"{missing} of {len(memes)} memes {advice}")
        inputs[name] = as_input(identity, values)
    return inputs


def stored_values(store: Store, identity: Identity, memes: Sequence[Meme]) -> list[Value | None]:
    """A value that a meme brings along, such as its caption, comes first."""
    encoder = encoder_of(identity)
    values = _completed(list(map(encoder.given, memes)), memes, partial(store.values, encoder.source))
    other = other_path(encoder.source)
    return _completed(values, memes, partial(store.values, other)) if other else values


def _completed(
    values: list[Value | None], memes: Sequence[Meme], source: Callable[[list[Meme]], Sequence[Value | None]]
) -> list[Value | None]:
    """`source` is asked for the memes that have no value yet."""
    lacking = [meme for meme, value in zip(memes, values, strict=True) if not value]
    found = iter(source(lacking) if lacking else ())
    return [value or next(found) for value in values]


def stored_readings(store: Store, ocr: Identity, memes: Sequence[Meme]) -> list[Value | None]:
    """What OCR has read of each, even if only plainly or by the other path."""
    found: list[Value | None] = [None] * len(memes)
    for identity in (one for path in (ocr, _other_path(ocr)) for one in (path, Ocr(path).plain())):
        found = _completed(found, memes, partial(store.values, identity))
    return found


def _encode_posts(store: Store, identity: Identity, memes: Sequence[Meme]) -> list[Value | None]:
    """Scoring a post as a text has left the same value."""

    def encode(lacking: list[Meme]) -> list[Value | None]:
        made, _ = values_of([meme.changed(view=View()) for meme in lacking], identity, store, _post_runner())
        return [value if isinstance(value, Value) else None for value in made]

    known = store.values(replace(identity, reads="text"), [meme.changed(text=meme.post or "") for meme in memes])
    return _completed(known, memes, encode)


@cache
def _post_runner() -> Runner:
    """One for the process, since a service asks again and again."""
    return Runner(remember=True)


def _encode_from_files(store: Store, identity: Identity, memes: Sequence[Meme]) -> list[Value | None]:
    """From the images' files: a store holds no images."""
    values = []
    for batch in extract(memes, [identity], store, Runner()):
        for item in batch.items:
            if isinstance(item, Problem):
                raise InputError(f"A model that works end to end needs every image. {item}")
        values += batch.values(identity)
    return values


def search_features(named: Mapping[str, Identity], side: Reads) -> list[str]:
    """The features that tell how alike two memes are on this side, the best first."""
    ranks = {
        name: encoder_of(identity).search_rank
        for name, identity in named.items()
        if (identity.reads, identity.kind) == (side, "vector")
    }
    return sorted((name for name, rank in ranks.items() if rank is not None), key=lambda name: ranks[name] or 0)


def image_feature(store: Store) -> Identity | None:
    """The store's CLIP or SigLIP image vectors, which the banks' cosines were chosen for."""
    named = store.features.named()
    ranked = (named[name] for name in search_features(named, "image"))
    return next((identity for identity in ranked if encoder_of(identity).search_rank == 0), None)


def search_feature(store: Store, side: Reads) -> Identity | None:
    named = store.features.named()
    return next((named[name] for name in search_features(named, side)), None)
