"""Choose the stored features that a head is trained on."""

from collections.abc import Mapping, Sequence

from memesift._core.errors import InputError
from memesift._core.records import Identity, Kind, Meme
from memesift.embedder.encoders.tags import tags_as_captions
from memesift.embedder.encoders.words import GIVEN_CAPTION, WORDS
from memesift.embedder.protocols import Advises, given_values
from memesift.embedder.registry import encoder_of, traits_of
from memesift.pipeline.engine.stored import with_features
from memesift.store import Store

MIN_POSTS = 20


def pick_features(
    store: Store, names: Sequence[str], kinds: Sequence[Kind], memes: Sequence[Meme]
) -> tuple[dict[str, Identity], list[str]]:
    """The features named, or else a head's default ones among those that all the memes have. Also notes."""
    stored = store.features.named()
    known = _stand_ins(stored, memes) | _of_posts(stored, memes, kinds) | stored | {"words": WORDS}
    usable = {name: identity for name, identity in sorted(known.items()) if identity.kind in kinds}
    unknown = [name for name in names if name not in usable]
    if unknown:
        raise InputError(
            f"{store.folder}: has no feature `{unknown[0]}` that this head takes. It has "
            f"{', '.join(usable) or 'none'}. Add one with: memesift embed --store {store.folder} --features NAME"
        )
    if names:
        picked = {name: usable[name] for name in names}
        notes = list[str]()
    else:
        # A head of vectors does without stand-in captions, which would tie its model to a label file's column.
        available = {n: i for n, i in usable.items() if n in stored or i.reads == "post" or "vector" not in kinds}
        picked, notes = _defaults(store, available, kinds, memes)
        notes += [
            f"left out `{name}`, which is a token sequence. Only a head such as `git` takes one"
            for name, identity in stored.items()
            if name not in picked and identity.kind == "tokens" and not any(f"`{name}`" in note for note in notes)
        ]
    wholes = [meme.whole() for meme in memes]
    for name, identity in picked.items():
        encoder = encoder_of(identity)
        note = encoder.training_note(name, wholes) if isinstance(encoder, Advises) else None
        if note:
            notes.append(note)
    return picked, notes


def _of_posts(stored: Mapping[str, Identity], memes: Sequence[Meme], kinds: Sequence[Kind]) -> dict[str, Identity]:
    """The sentence encoders' features of the posts, if enough labelled memes have one to learn from."""
    if "tokens" in kinds or sum(bool(meme.post) and meme.label is not None for meme in memes) < MIN_POSTS:
        return {}
    return {f"post.{name}": one.of_post for name, one in stored.items() if encoder_of(one).embeds_policy}


def with_each_side(store: Store, names: Sequence[str], memes: list[Meme]) -> tuple[list[Meme], list[str]]:
    """Without the memes that would cost a model all its default features of the image, or of the text. Also notes."""
    notes = []
    for side in () if names else ("image", "text"):
        vectors = {n: one for n, one in store.features.named().items() if (one.reads, one.kind) == (side, "vector")}
        having = {
            n: with_features(store, {n: one}, memes) for n, one in vectors.items() if traits_of(one).trains_by_default
        }
        name = max(having, key=lambda name: len(having[name]), default=None)
        if name and 0 < len(having[name]) < len(memes):
            notes.append(
                f"left out {len(memes) - len(having[name]):,} memes that lack `{name}`. "
                f"Add it with: memesift embed --store {store.folder}"
            )
            memes = having[name]
    return memes, notes


def _stand_ins(stored: Mapping[str, Identity], memes: Sequence[Meme]) -> dict[str, Identity]:
    """Where no captioner has run: the caption column, or else what another feature offers, such as the top tags."""
    available = tags_as_captions(stored)
    cells = given_values(GIVEN_CAPTION, [meme.whole() for meme in memes])
    return available | ({"caption": GIVEN_CAPTION} if (all if "caption" in available else any)(cells) else {})


def _defaults(
    store: Store, available: Mapping[str, Identity], kinds: Sequence[Kind], memes: Sequence[Meme]
) -> tuple[dict[str, Identity], list[str]]:
    """Every vector, one token sequence, one caption, and the meme's words."""
    lacking = {
        n: len(memes) - len(with_features(store, {n: i}, list(memes)))
        for n, i in available.items()
        if traits_of(i).trains_by_default
    }
    picked: dict[str, Identity] = {}
    for name, count in lacking.items():
        if not count and (
            available[name].kind == "vector" or available[name].kind not in {i.kind for i in picked.values()}
        ):
            picked[name] = available[name]
    for kind, features in (("vector", "image,sbert"), ("tokens", "tokens")):
        if kind in kinds and not any(identity.kind == kind for identity in picked.values()):
            raise InputError(
                "No feature that this head takes covers all these memes. "
                f"Add some: memesift embed --store {store.folder} --features {features}"
            )
    if "text" in kinds and ("vector" not in kinds or any(identity.reads != "image" for identity in picked.values())):
        picked["words"] = WORDS
    return picked, [f"left out `{name}`, which {count} of the memes lack" for name, count in lacking.items() if count]
