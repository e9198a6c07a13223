"""The stored memes nearest to a meme: for `similar`, results and explanations."""

from dataclasses import dataclass

from memesift.embedder import registry
from memesift.embedder.runner import Runner
from memesift.errors import InputError
from memesift.pipeline.extraction.cached import search_features
from memesift.pipeline.extraction.extractor import features_of
from memesift.records import Identity, Meme, NamesAnImage, Reads
from memesift.sources.labels import to_binary
from memesift.store import Store
from memesift.store.memes import EVERY, LABELLED, MemeFilter
from memesift.store.search import search

_SIDES: dict[str, tuple[Reads, ...]] = {"image": ("image",), "text": ("text",), "meme": ("image", "text")}


@dataclass(frozen=True)
class Neighbour(NamesAnImage):
    id: str
    similarity: float  # a cosine, or the mean of the image's and the text's
    label: int | None
    dataset: str
    splits: list[str]
    text: str | None
    picture: str
    picture_hash: str | None


@dataclass(frozen=True)
class Neighbours:
    by: str
    features: list[str]
    neighbours: list[Neighbour]


def near(store: Store, meme: Meme, k: int, runner: Runner, by: str | None, label: str | int | None) -> Neighbours:
    by, features = _features(store, by)
    found = _near(store, meme, list(features.values()), k, runner, _label_filter(store, label))
    return Neighbours(by, list(features), found)


def labelled_near(store: Store, meme: Meme, k: int, runner: Runner) -> list[Neighbour]:
    """The nearest labelled memes. Empty where the store has no labels, or no feature to search by."""
    if not k or not store.memes.any(LABELLED):
        return []
    try:
        identities = list(_features(store, None)[1].values())
    except InputError:
        return []
    return _near(store, meme, identities, k, runner, LABELLED)


def _near(
    store: Store, meme: Meme, identities: list[Identity], k: int, runner: Runner, among: MemeFilter
) -> list[Neighbour]:
    values = features_of(meme, identities, store, runner)[1]
    queries = [(identity, v.array) for identity, v in zip(identities, values, strict=True) if v.array is not None]
    found = search(store, queries, k, among=among, without=meme)
    return [Neighbour(m.id, s, m.label, m.dataset, m.splits, m.text, str(m.image), m.image_hash) for m, s in found]


def _features(store: Store, by: str | None) -> tuple[str, dict[str, Identity]]:
    if by is not None and by not in _SIDES:
        raise InputError(f"--by {by}: expected {', '.join(_SIDES)}")
    named = store.features.named()
    for way in [by] if by else ["meme", "image", "text"]:
        options = [search_features(named, side) for side in _SIDES[way]]
        if all(options):
            return way, {names[0]: named[names[0]] for names in options}
    kinds = registry.classes().values()
    needed = ",".join(one.name for one in kinds if one.search_rank == 0 and one.reads in _SIDES[by or "meme"])
    raise InputError(f"This search needs more features: memesift embed --store {store.folder} --features {needed}")


def _label_filter(store: Store, label: str | int | None) -> MemeFilter:
    """A value as the label file wrote it, such as `very harmful`, or else one that means 1 or 0."""
    if label is None:
        return EVERY
    value = str(label)
    if value not in ("0", "1") and store.memes.any(MemeFilter.with_cell(value)):
        return MemeFilter.with_cell(value)
    if (binary := to_binary([value]).get(value)) is None:
        raise InputError(f"--label {value}: expected 1, 0, or a value from one of the label columns")
    return MemeFilter.with_label(binary)
