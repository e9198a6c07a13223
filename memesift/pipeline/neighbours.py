"""The stored memes nearest to a meme: for `similar`, results and explanations."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from memesift._core.errors import InputError, ItemError
from memesift._core.records import Array, Identity, Meme, Reads
from memesift._core.tables import Tabular, flat
from memesift.embedder.protocols import prompt_encoder
from memesift.embedder.runner import Runner
from memesift.pipeline.engine.stored import search_features
from memesift.pipeline.text.plain import make_plain
from memesift.pipeline.views.whole import values_of_meme
from memesift.sources.labels import verdict
from memesift.sources.row_mapper import with_text
from memesift.store import Store
from memesift.store.memes import EVERY, LABELLED, MemeFilter
from memesift.store.search import search

_SIDES: dict[str, tuple[Reads, ...]] = {"image": ("image",), "text": ("text",), "meme": ("image", "text")}


@dataclass(frozen=True)
class Neighbour:
    id: str
    similarity: float  # a cosine, or the mean of the image's and the text's
    label: int | None
    dataset: str
    splits: list[str]
    text: str | None
    image: str
    image_hash: str | None

    @property
    def remark(self) -> str:
        label = "no label" if self.label is None else f"labelled {'positive' if self.label else 'negative'}"
        return f"{label}, similarity {self.similarity:.2f}"


@dataclass(frozen=True)
class NeighbourOf(Neighbour):
    """A neighbour in a search for several memes or vectors at once."""

    query: str | int  # the id or file that it is near to, or the vector's row

    @property
    def remark(self) -> str:
        return f"near {self.query}: {super().remark}"


@dataclass(frozen=True)
class Neighbours(Tabular):
    by: str
    features: list[str]
    neighbours: list[Neighbour]

    def _rows(self) -> list[dict[str, object]]:
        return [flat(neighbour, without=["image_hash"]) for neighbour in self.neighbours]

    def html(self) -> str:
        """One self-contained page of the memes, blurred until clicked."""
        return page_of(self, None)


def page_of(found: Neighbours, query: Meme | None) -> str:
    from memesift.explain import pages
    from memesift.pipeline.attribution.cards import card_of

    asked = [card_of(query, "the query")] if query and query.image.name else []
    cards = [card_of(one, one.remark) for one in found.neighbours]
    return pages.similar_page(found.features, query.text if query and not asked else None, asked, cards)


def near(store: Store, meme: Meme, k: int, runner: Runner, by: str | None, label: str | int | None) -> Neighbours:
    by, features = _features(store, by)
    found = _near(store, meme, list(features.values()), k, runner, _label_filter(store, label))
    return Neighbours(by, list(features), found)


def near_words(store: Store, text: str, k: int, runner: Runner, by: str | None, label: str | int | None) -> Neighbours:
    """For a text alone. An image feature is searched through its checkpoint's text tower."""
    named = store.features.named()
    by = by or "text"
    if by == "image":
        names = [name for name in search_features(named, "image") if prompt_encoder(named[name])]
        features = {name: named[name] for name in names[:1]} or _features(store, by)[1]
    else:
        features = _features(store, by)[1]
    queries = []
    for name, identity in features.items():
        if identity.reads == "text":
            queries += _queries(store, with_text(Meme("", "", Path()), text), [identity], runner)
            continue
        tower = prompt_encoder(identity)
        if tower is None:
            raise InputError(f"Words can't search `{name}`, which has no text tower. A CLIP or SigLIP `image` has.")
        (value,) = runner.encode(tower, [make_plain(text).text])
        if isinstance(value, ItemError):
            raise value
        queries.append((identity, np.asarray(value.array)))
    return Neighbours(by, list(features), _search(store, queries, k, _label_filter(store, label), None))


def near_vector(store: Store, vector: Array, k: int, by: str | None, label: str | int | None) -> Neighbours:
    """Search one feature. Without `by`, that is the only one whose vectors have this length."""
    named = store.features.named()
    shapes = {name: tuple(store.features.shape(named[name]) or ()) for name in named if named[name].kind == "vector"}
    if by is None:
        names = [name for name, shape in shapes.items() if shape == vector.shape]
    else:
        names = [by] if by in shapes else list(_features(store, by)[1])
    if len(names) != 1 or shapes[names[0]] != vector.shape:
        lengths = ", ".join(f"`{name}` has {shape[0]}" for name, shape in shapes.items() if shape)
        raise InputError(f"by: name the one feature of this vector, which has {len(vector)} values. {lengths}")
    if not (np.isfinite(vector).all() and vector.any()):
        raise InputError("query: a vector needs finite values that are not all 0")
    found = _search(store, [(named[names[0]], vector)], k, _label_filter(store, label), None)
    return Neighbours(by or names[0], names, found)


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
    return _search(store, _queries(store, meme, identities, runner), k, among, meme)


def _queries(store: Store, meme: Meme, identities: list[Identity], runner: Runner) -> list[tuple[Identity, Array]]:
    values = values_of_meme(meme, identities, store, runner)
    return [(identity, np.asarray(value.array)) for identity, value in zip(identities, values, strict=True)]


def _search(
    store: Store, queries: list[tuple[Identity, Array]], k: int, among: MemeFilter, without: Meme | None
) -> list[Neighbour]:
    found = search(store, queries, k, among=among, without=without)
    return [Neighbour(m.id, s, m.label, m.dataset, m.splits, m.text, str(m.image), m.image_hash) for m, s in found]


def _features(store: Store, by: str | None) -> tuple[str, dict[str, Identity]]:
    named = store.features.named()
    if by is not None and by not in _SIDES:
        vectors = [name for name, identity in named.items() if identity.kind == "vector"]
        if by not in vectors:
            raise InputError(f"--by {by}: expected {', '.join(dict.fromkeys([*_SIDES, *vectors]))}")
        return by, {by: named[by]}
    for way in [by] if by else ["meme", "image", "text"]:
        options = [search_features(named, side) for side in _SIDES[way]]
        if all(options):
            return way, {names[0]: named[names[0]] for names in options}
    needed = ",".join({"image": "image", "text": "sbert"}[side] for side in _SIDES[by or "meme"])
    raise InputError(f"This search needs more features: memesift embed --store {store.folder} --features {needed}")


def _label_filter(store: Store, label: str | int | None) -> MemeFilter:
    """A value as the label file wrote it, such as `very harmful`, or else one that means 1 or 0."""
    if label is None:
        return EVERY
    value = str(label)
    if value not in ("0", "1") and store.memes.any(MemeFilter.with_cell(value)):
        return MemeFilter.with_cell(value)
    binary = verdict(value)
    if binary is None:
        raise InputError(f"--label {value}: expected 1, 0, or a value from one of the label columns")
    return MemeFilter.with_label(binary)
