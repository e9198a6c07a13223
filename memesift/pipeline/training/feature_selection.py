"""Choose the stored features that a head is trained on."""

from collections.abc import Mapping, Sequence

from memesift._core.errors import InputError
from memesift._core.records import Identity, Kind, Meme
from memesift._core.wording import counted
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
    """Return the named features, or else the default ones of these kinds that all the memes have. Also return notes."""
    stored = store.features.named()
    known = _stand_in_captions(stored, memes) | _post_features(stored, memes, kinds) | stored | {"words": WORDS}
    usable = {name: identity for name, identity in sorted(known.items()) if identity.kind in kinds}
    unknown = [name for name in names if name not in usable]
    if unknown:
        raise InputError(
            f"{store.folder}: has no feature `{unknown[0]}` that this head takes. It has "
            f"{', '.join(usable) or 'none'}. Add one with: memesift embed --store {store.folder} --features NAME"
        )
    if names:
        picked = {name: usable[name] for name in names}
        notes: list[str] = []
    else:
        available = usable
        if "vector" in kinds:
            # A head of vectors does without stand-in captions, which would tie its model to a label file's column.
            available = {name: usable[name] for name in usable if name in stored or usable[name].reads == "post"}
        picked, notes = _default_features(store, available, kinds, memes)
        for name, identity in stored.items():
            is_mentioned = any(f"`{name}`" in note for note in notes)
            if identity.kind == "tokens" and name not in picked and not is_mentioned:
                notes.append(f"left out `{name}`, which is a token sequence. Only a head such as `git` takes one")
    wholes = [meme.whole() for meme in memes]
    for name, identity in picked.items():
        encoder = encoder_of(identity)
        note = encoder.training_note(name, wholes) if isinstance(encoder, Advises) else None
        if note:
            notes.append(note)
    return picked, notes


def _post_features(stored: Mapping[str, Identity], memes: Sequence[Meme], kinds: Sequence[Kind]) -> dict[str, Identity]:
    """Return the sentence encoders' features of the posts, if enough labelled memes have a post to learn from."""
    labelled_posts = sum(bool(meme.post) and meme.label is not None for meme in memes)
    if "tokens" in kinds or labelled_posts < MIN_POSTS:
        return {}
    return {f"post.{name}": identity.of_post for name, identity in stored.items() if encoder_of(identity).embeds_policy}


def with_each_side(store: Store, names: Sequence[str], memes: list[Meme]) -> tuple[list[Meme], list[str]]:
    """Drop the memes that would cost a model all its default features of the image, or of the text.

    Returns the other memes, and notes. If the user has chosen features by their `names`, no meme is dropped.
    """
    if names:
        return memes, []
    notes = []
    for side in ("image", "text"):
        covered = {}
        for name, identity in store.features.named().items():
            if identity.reads == side and identity.kind == "vector" and traits_of(identity).trains_by_default:
                covered[name] = with_features(store, {name: identity}, memes)
        widest = max(covered, key=lambda name: len(covered[name]), default=None)
        if widest and 0 < len(covered[widest]) < len(memes):
            left_out = len(memes) - len(covered[widest])
            notes.append(
                f"left out {counted(left_out, 'meme')} that {_lack(left_out)} `{widest}`. "
                f"Add it with: memesift embed --store {store.folder}"
            )
            memes = covered[widest]
    return memes, notes


def _lack(count: int) -> str:
    """Return the form of the verb "lack" that goes with this many memes."""
    return "lacks" if count == 1 else "lack"


def _stand_in_captions(stored: Mapping[str, Identity], memes: Sequence[Meme]) -> dict[str, Identity]:
    """Return the captions to use where no captioner has run: the caption column, or else the top tags.

    If there are tags, the column is used only if every meme has a value in it.
    """
    from_tags = tags_as_captions(stored)
    cells = given_values(GIVEN_CAPTION, [meme.whole() for meme in memes])
    uses_column = all(cells) if "caption" in from_tags else any(cells)
    if uses_column:
        return from_tags | {"caption": GIVEN_CAPTION}
    return from_tags


def _default_features(
    store: Store, available: Mapping[str, Identity], kinds: Sequence[Kind], memes: Sequence[Meme]
) -> tuple[dict[str, Identity], list[str]]:
    """Return every vector, one token sequence, one caption, and the meme's words, as far as all the memes have them.

    Also returns a note for each feature that some of the memes lack.
    """
    picked: dict[str, Identity] = {}
    notes = []
    for name, identity in available.items():
        if not traits_of(identity).trains_by_default:
            continue
        lacking = len(memes) - len(with_features(store, {name: identity}, list(memes)))
        is_first_of_kind = all(other.kind != identity.kind for other in picked.values())
        if lacking:
            notes.append(f"left out `{name}`, which {lacking} of the memes {_lack(lacking)}")
        elif identity.kind == "vector" or is_first_of_kind:
            picked[name] = identity
    for kind, features in (("vector", "image,sbert"), ("tokens", "tokens")):
        if kind in kinds and not any(identity.kind == kind for identity in picked.values()):
            raise InputError(
                "No feature that this head takes covers all these memes. "
                f"Add some: memesift embed --store {store.folder} --features {features}"
            )
    reads_text = any(identity.reads != "image" for identity in picked.values())
    if "text" in kinds and ("vector" not in kinds or reads_text):
        picked["words"] = WORDS
    return picked, notes
