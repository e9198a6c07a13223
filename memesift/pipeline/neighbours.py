"""Find the stored memes that are nearest to a meme, for `similar`, results and explanations."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from memesift._core.errors import InputError, ItemError
from memesift._core.records import Array, Identity, Meme, Reads
from memesift._core.spelling import argument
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
_USUAL_FEATURES = {"image": "image", "text": "sbert"}  # for each side


@dataclass(frozen=True)
class Neighbour:
    """This is a stored meme that a search found, with its similarity to the query."""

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
        """Return the caption that a page shows with this meme: its label and its similarity."""
        label = "no label" if self.label is None else f"labelled {'positive' if self.label else 'negative'}"
        return f"{label}, similarity {self.similarity:.2f}"


@dataclass(frozen=True)
class NeighbourOf(Neighbour):
    """This is a neighbour in a search for several memes or vectors at once."""

    query: str | int  # the id or file that it is near to, or the vector's row

    @property
    def remark(self) -> str:
        return f"near {self.query}: {super().remark}"


@dataclass(frozen=True)
class Neighbours(Tabular):
    """These are the memes that a search found, the nearest first, and the features that it compared."""

    by: str
    features: list[str]
    neighbours: list[Neighbour]

    def _rows(self) -> list[dict[str, object]]:
        return [flat(neighbour, without=["image_hash"]) for neighbour in self.neighbours]

    def html(self) -> str:
        """Return a self-contained page of the memes, which are blurred until clicked."""
        return page_of(self, None)


def page_of(result: Neighbours, query: Meme | None) -> str:
    """Return an HTML page of a search's result. It shows the query's image, or else its words, if there is a query."""
    from memesift.explain import pages
    from memesift.pipeline.attribution.cards import card_of

    query_cards = []
    query_text = None
    if query and query.image.name:
        query_cards.append(card_of(query, "the query"))
    elif query:
        query_text = query.text
    cards = [card_of(neighbour, neighbour.remark) for neighbour in result.neighbours]
    return pages.similar_page(result.features, query_text, query_cards, cards)


def near(store: Store, meme: Meme, k: int, runner: Runner, by: str | None, label: str | int | None) -> Neighbours:
    """Find the `k` stored memes nearest to a meme, other than itself. `by` and `label` are as for `similar`."""
    by, features = _features_to_search(store, by)
    among = _label_filter(store, label)
    queries = _query_vectors(store, meme, list(features.values()), runner)
    neighbours = _search(store, queries, k, among=among, without=meme)
    return Neighbours(by=by, features=list(features), neighbours=neighbours)


def near_words(store: Store, text: str, k: int, runner: Runner, by: str | None, label: str | int | None) -> Neighbours:
    """Find the `k` stored memes nearest to a text. An image feature is searched through its checkpoint's text tower."""
    by = by or "text"
    features = _features_for_words(store, by)
    queries = []
    for name, identity in features.items():
        if identity.reads == "text":
            queries += _query_vectors(store, meme_of_words(text), [identity], runner)
            continue
        tower = prompt_encoder(identity)
        if tower is None:
            raise InputError(f"Words can't search `{name}`, which has no text tower. A CLIP or SigLIP `image` has.")
        (value,) = runner.encode(tower, [make_plain(text).text])
        if isinstance(value, ItemError):
            raise value
        queries.append((identity, np.asarray(value.array)))
    neighbours = _search(store, queries, k, among=_label_filter(store, label))
    return Neighbours(by=by, features=list(features), neighbours=neighbours)


def meme_of_words(text: str | None) -> Meme:
    """Return a meme that has this text and no image, to stand for a search by words."""
    return with_text(Meme(dataset="", id="", image=Path()), text)


def _features_for_words(store: Store, by: str) -> dict[str, Identity]:
    """Return the stored features, by name, that a text query is compared with.

    `by` is "image", "text", "meme" for both, or a feature's name.
    For "image", it prefers one that encodes texts too.
    """
    if by == "image":
        stored = store.features.named()
        for name in search_features(stored, "image"):
            if prompt_encoder(stored[name]):
                return {name: stored[name]}
    _, features = _features_to_search(store, by)
    return features


def near_vector(store: Store, vector: Array, k: int, by: str | None, label: str | int | None) -> Neighbours:
    """Find the `k` stored memes nearest to a vector of one feature. `by` may be None if only one has its length."""
    stored = store.features.named()
    shapes = {}
    for name, identity in stored.items():
        if identity.kind == "vector":
            shapes[name] = tuple(store.features.shape(identity) or ())
    if by is None:
        names = [name for name, shape in shapes.items() if shape == vector.shape]
    elif by in shapes:
        names = [by]
    else:
        _, features = _features_to_search(store, by)
        names = list(features)
    if len(names) != 1 or shapes[names[0]] != vector.shape:
        lengths = ", ".join(f"`{name}` has {shape[0]}" for name, shape in shapes.items() if shape)
        raise InputError(f"by: name the one feature of this vector, which has {len(vector)} values. {lengths}")
    if not (np.isfinite(vector).all() and vector.any()):
        raise InputError("query: a vector needs finite values that are not all 0")
    (name,) = names
    neighbours = _search(store, [(stored[name], vector)], k, among=_label_filter(store, label))
    return Neighbours(by=by or name, features=names, neighbours=neighbours)


def labelled_near(store: Store, meme: Meme, k: int, runner: Runner) -> list[Neighbour]:
    """Return the `k` labelled memes nearest to a meme, or none if the store has no labels or no feature to search."""
    if not k or not store.memes.any(LABELLED):
        return []
    try:
        _, features = _features_to_search(store, None)
    except InputError:
        return []
    queries = _query_vectors(store, meme, list(features.values()), runner)
    return _search(store, queries, k, among=LABELLED, without=meme)


def _query_vectors(
    store: Store, meme: Meme, identities: list[Identity], runner: Runner
) -> list[tuple[Identity, Array]]:
    """Pair each of these features with the meme's vector, which is encoded unless the store has it."""
    values = values_of_meme(meme, identities, store, runner)
    return [(identity, np.asarray(value.array)) for identity, value in zip(identities, values, strict=True)]


def _search(
    store: Store, queries: list[tuple[Identity, Array]], k: int, *, among: MemeFilter, without: Meme | None = None
) -> list[Neighbour]:
    """Return the `k` memes whose mean cosine with the queries' vectors is the highest, and never `without`."""
    return [
        Neighbour(
            id=meme.id,
            similarity=similarity,
            label=meme.label,
            dataset=meme.dataset,
            splits=meme.splits,
            text=meme.text,
            image=str(meme.image),
            image_hash=meme.image_hash,
        )
        for meme, similarity in search(store, queries, k, among=among, without=without)
    ]


def _features_to_search(store: Store, by: str | None) -> tuple[str, dict[str, Identity]]:
    """Return the kind of search, and the store's features that it compares, by name.

    `by` is `image`, `text`, `meme` or a feature's name. None takes the first of `meme`, `image` and `text` that the
    store has features for.
    """
    stored = store.features.named()
    if by is not None and by not in _SIDES:
        vectors = [name for name, identity in stored.items() if identity.kind == "vector"]
        if by not in vectors:
            choices = ", ".join(dict.fromkeys([*_SIDES, *vectors]))
            raise InputError(f"{argument('by', by)}: expected {choices}")
        return by, {by: stored[by]}
    kinds = [by] if by else ["meme", "image", "text"]
    for kind in kinds:
        names_by_side = [search_features(stored, side) for side in _SIDES[kind]]
        if all(names_by_side):
            return kind, {names[0]: stored[names[0]] for names in names_by_side}
    needed = ",".join(_USUAL_FEATURES[side] for side in _SIDES[by or "meme"])
    raise InputError(f"This search needs more features: memesift embed --store {store.folder} --features {needed}")


def _label_filter(store: Store, label: str | int | None) -> MemeFilter:
    """Return the filter for the memes with this label, or for all memes if it is None.

    A label is a value as the label file wrote it, such as `very harmful`, or else one that means 1 or 0.
    """
    if label is None:
        return EVERY
    value = str(label)
    if value not in ("0", "1") and store.memes.any(MemeFilter.with_cell(value)):
        return MemeFilter.with_cell(value)
    binary = verdict(value)
    if binary is None:
        raise InputError(f"{argument('label', label)}: expected 1, 0, or a value from one of the label columns")
    return MemeFilter.with_label(binary)
