"""Find the stored meme that a row of votes or vectors means, by its id, its image, or both."""

from functools import cached_property

from memesift._core import splits
from memesift._core.errors import ItemError
from memesift._core.records import Meme
from memesift.sources.image_decoding import has_image_suffix
from memesift.sources.image_names import looks_like_image, parts_of
from memesift.sources.retyped_ids import NumberIndex, number_range
from memesift.sources.suffix_index import SuffixIndex, is_same_file_name
from memesift.store import Store

Name = tuple[str, str]  # a dataset and an id
_BY_TASK = "If the task's number is the meme's id, use --column id=id"


class MemeLookup:
    """Exact ids need only the catalog's index. Anything else goes through all the memes, once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.by_image = 0  # rows whose own id was not their meme's

    @cached_property
    def _all(self) -> list[tuple[Name, str]]:
        return [((meme.dataset, meme.id), meme.image.as_posix()) for meme in self._store.memes.every()]

    @cached_property
    def _numbers(self) -> NumberIndex[Name]:
        return NumberIndex((name[1], name) for name, _ in self._all)

    @cached_property
    def _endings(self) -> dict[str | None, SuffixIndex[Name]]:
        return {}

    def _with_id(self, id: str, dataset: str | None) -> list[Meme]:
        guarded = id.startswith("'") and not self._store.memes.named(id)  # as `score` writes some ids in CSV
        exact = [meme for meme in self._store.memes.named(id[guarded:]) if dataset in (None, meme.dataset)]
        if exact or not number_range(id):
            return exact
        return self._memes([name for name in self._numbers.find(id) if dataset in (None, name[0])])

    def _with_image(
        self, image: str, image_hash: str | None, dataset: str | None, split: str | None = None
    ) -> list[Meme]:
        same = self._store.memes.reading("image", [image_hash]) if image_hash else []
        same = [meme for meme in same if dataset in (None, meme.dataset)]
        if len(same) == 1:
            return same
        if dataset not in self._endings:
            own = [(name, path) for name, path in self._all if dataset in (None, name[0])]
            # A store's own copy of an image has no name, but its id has.
            self._endings[dataset] = SuffixIndex(
                (path if has_image_suffix(path) else name[1], name) for name, path in own
            )
        named = self._memes(self._endings[dataset].find(image, split)[0])
        return [meme for meme in named if meme in same] or same or named

    def _memes(self, names: list[Name]) -> list[Meme]:
        return list(self._store.memes.get_many(names[:100]).values())

    def by_id(self, id: str, dataset: str | None) -> Meme:
        """An id that is a file's name may also be its image's."""
        found = self._with_id(id, dataset) or (self._with_image(id, None, dataset) if looks_like_image(id) else [])
        return _only(found, f"the id {id!r}", dataset)

    def by_both(
        self,
        id: str | None,
        image: str | None,
        image_hash: str | None,
        dataset: str | None,
        *,
        is_task: bool,
        split: str | None = None,
    ) -> Meme:
        """The two must agree, unless the id is a labelling tool's own number for the task."""
        if id and split and self._with_id(in_split := f"{splits.canonical(split)}/{id}", dataset):
            id = in_split  # as `embed` names it where another split has the id
        if id and not (image_hash or looks_like_image(image or "")):
            if is_task and image:
                return _only(self._with_id(image, dataset), f"the image {image!r}. {_BY_TASK}", dataset)
            return self.by_id(id, dataset)
        image = image or ""
        if id:
            with_id = self._with_id(id, dataset)
        elif image_hash:
            with_id = []
        else:
            with_id = self._with_id(image, dataset)
        if split and not id and not image_hash:
            with_id = self._with_id(f"{splits.canonical(split)}/{image}", dataset) or with_id
        agreeing = [meme for meme in with_id if not id or _is_image_of(meme, image, image_hash)]
        with_image = agreeing or self._with_image(image, image_hash, dataset, split)
        found = [meme for meme in with_id if meme in with_image] or with_image
        if with_id and not is_task and not any(meme in with_id for meme in found):
            meme = _only(with_id, f"the id {id!r}", dataset)
            is_nameless = "://" in image or not has_image_suffix(meme.image.name) or image_hash
            if not found and (is_nameless or is_same_file_name(parts_of(image)[-1], meme.image.name)):
                return meme
            raise ItemError(
                f"the meme with the id {id!r} has the image {meme.image}, and this row names {image}. "
                "Say which of the two counts, with --column id=NAME or --column image=NAME."
            )
        meme = _only(found, f"the image {image!r}", dataset)
        self.by_image += bool(id and not is_task and meme not in with_id)
        return meme


def _is_image_of(meme: Meme, image: str, image_hash: str | None) -> bool:
    if image_hash:
        return meme.image_hash == image_hash
    return meme.image.as_posix().endswith("/" + "/".join(parts_of(image)))


def _only(found: list[Meme], named: str, dataset: str | None) -> Meme:
    if not found:
        raise ItemError(f"no meme in {dataset or 'the store'} has {named}")
    datasets = sorted({meme.dataset for meme in found})
    if len(datasets) > 1:
        raise ItemError(f"{named} is in {' and '.join(datasets)}. Choose with --dataset.")
    if len(found) > 1:
        ids = ", ".join(repr(meme.id) for meme in found[:5])
        raise ItemError(f"{named} fits several memes, such as {ids}. Give the whole id, as text.")
    return found[0]
