"""Find the stored meme that a row of votes or vectors means, by its id, its image, or both."""

from functools import cached_property

from memesift._core import splits
from memesift._core.errors import ItemError
from memesift._core.records import Meme
from memesift._core.spelling import argument
from memesift.sources.image_decoding import has_image_suffix
from memesift.sources.image_names import looks_like_image, parts_of
from memesift.sources.retyped_ids import NumberIndex, number_range
from memesift.sources.suffix_index import SuffixIndex, is_same_file_name
from memesift.store import Store

Name = tuple[str, str]  # a dataset and an id
_MAX_CANDIDATES = 100


class MemeLookup:
    """It finds stored memes. Exact ids need only the catalog's index, and anything else reads all the memes, once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._suffix_indexes: dict[str | None, SuffixIndex[Name]] = {}  # by dataset
        self.by_image = 0  # rows whose id was not their meme's

    @cached_property
    def _paths(self) -> list[tuple[Name, str]]:
        """Return the dataset and id of every stored meme, with the path of its image."""
        return [((meme.dataset, meme.id), meme.image.as_posix()) for meme in self._store.memes.every()]

    @cached_property
    def _numbers(self) -> NumberIndex[Name]:
        """Return an index of the memes by the numbers that their ids spell."""
        return NumberIndex((name[1], name) for name, _ in self._paths)

    def _with_id(self, id: str, dataset: str | None) -> list[Meme]:
        """Return the memes that have this id, or else a numeric id that a spreadsheet may have retyped as this one."""
        memes = self._store.memes.named(id)
        if not memes and id.startswith("'"):  # as `score` writes some ids in CSV
            memes = self._store.memes.named(id[1:])
        exact = [meme for meme in memes if dataset in (None, meme.dataset)]
        if exact or not number_range(id):
            return exact
        return self._memes([name for name in self._numbers.find(id) if dataset in (None, name[0])])

    def _with_image(
        self, image: str, image_hash: str | None, dataset: str | None, split: str | None = None
    ) -> list[Meme]:
        """Return the memes whose image has this hash, or else whose path ends as `image` does.

        Where several have the hash, the path chooses among them.
        """
        by_hash = self._store.memes.reading("image", [image_hash]) if image_hash else []
        by_hash = [meme for meme in by_hash if dataset in (None, meme.dataset)]
        if len(by_hash) == 1:
            return by_hash
        names = self._suffix_index(dataset).find(image, split)[0]
        by_path = self._memes(names)
        by_both = [meme for meme in by_path if meme in by_hash]
        return by_both or by_hash or by_path

    def _suffix_index(self, dataset: str | None) -> SuffixIndex[Name]:
        """Return an index of the paths of a dataset's images, or of all. It is built on first use."""
        if dataset not in self._suffix_indexes:
            paths = [(name, path) for name, path in self._paths if dataset in (None, name[0])]
            # A store's own copy of an image has no name, but its id has.
            self._suffix_indexes[dataset] = SuffixIndex(
                (path if has_image_suffix(path) else name[1], name) for name, path in paths
            )
        return self._suffix_indexes[dataset]

    def _memes(self, names: list[Name]) -> list[Meme]:
        """Fetch the memes with these datasets and ids, up to `_MAX_CANDIDATES` of them."""
        return list(self._store.memes.get_many(names[:_MAX_CANDIDATES]).values())

    def by_id(self, id: str, dataset: str | None) -> Meme:
        """Return the one meme with this id, or raise `ItemError`. An id that is a file's name may name its image."""
        memes = self._with_id(id, dataset)
        if not memes and looks_like_image(id):
            memes = self._with_image(id, None, dataset)
        return _only(memes, f"the id {id!r}", dataset)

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
        """Return the one meme that a row names by its id, its image or both, or raise `ItemError`.

        The two must agree, unless `is_task` says that the id is a labelling tool's own number for the task.
        """
        image = image or ""
        if id and split:
            longer_id = f"{splits.canonical(split)}/{id}"  # as `embed` names it where another split has the id
            if self._with_id(longer_id, dataset):
                id = longer_id
        if id and not (image_hash or looks_like_image(image)):
            if is_task and image:
                advice = f"If the task's number is the meme's id, use {argument('columns', {'id': 'id'})}"
                return _only(self._with_id(image, dataset), f"the image {image!r}. {advice}", dataset)
            return self.by_id(id, dataset)

        if id:
            with_id = self._with_id(id, dataset)
            agreeing = [meme for meme in with_id if _is_image_of(meme, image, image_hash)]
        else:
            with_id = [] if image_hash else self._with_image_as_id(image, dataset, split)
            agreeing = with_id
        with_image = agreeing or self._with_image(image, image_hash, dataset, split)
        with_both = [meme for meme in with_id if meme in with_image]
        if with_id and not with_both and not is_task:
            meme = _only(with_id, f"the id {id!r}", dataset)
            if not with_image and _may_be_image_of(meme, image, image_hash):
                return meme
            raise ItemError(
                f"the meme with the id {id!r} has the image {meme.image}, and this row names {image}. "
                f"Say which of the two counts, with {argument('columns', {'id': 'NAME'})} "
                f"or {argument('columns', {'image': 'NAME'})}."
            )
        meme = _only(with_both or with_image, f"the image {image!r}", dataset)
        if id and not is_task and meme not in with_id:
            self.by_image += 1
        return meme

    def _with_image_as_id(self, image: str, dataset: str | None, split: str | None) -> list[Meme]:
        """Return the memes whose id is `SPLIT/IMAGE`, or else the image's name alone."""
        in_split = self._with_id(f"{splits.canonical(split)}/{image}", dataset) if split else []
        return in_split or self._with_id(image, dataset)


def _is_image_of(meme: Meme, image: str, image_hash: str | None) -> bool:
    """Tell whether the meme's image has this hash or, without a hash, whether its path ends in `image`."""
    if image_hash:
        return meme.image_hash == image_hash
    return meme.image.as_posix().endswith("/" + "/".join(parts_of(image)))


def _may_be_image_of(meme: Meme, image: str, image_hash: str | None) -> bool:
    """Tell whether an image that no meme has could be this meme's: their file names match, or can't be compared."""
    if image_hash or "://" in image or not has_image_suffix(meme.image.name):
        return True
    return is_same_file_name(parts_of(image)[-1], meme.image.name)


def _only(memes: list[Meme], description: str, dataset: str | None) -> Meme:
    """Return the only meme in the list, or raise an `ItemError` that says that none or several fit the description."""
    if not memes:
        raise ItemError(f"no meme in {dataset or 'the store'} has {description}")
    datasets = sorted({meme.dataset for meme in memes})
    if len(datasets) > 1:
        raise ItemError(f"{description} is in {' and '.join(datasets)}. Choose with {argument('dataset')}.")
    if len(memes) > 1:
        ids = ", ".join(repr(meme.id) for meme in memes[:5])
        raise ItemError(f"{description} fits several memes, such as {ids}. Give the whole id, as text.")
    return memes[0]
