"""Record the places where a store has been, and work out from them where its images and sources are now.

The catalog's paths are absolute, so they still hold when the store moves alone. When the project moves around it, a
path lies as it did relative to the store. Image hashes tell the two cases apart.
"""

import json
import os
import sqlite3
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from itertools import product
from pathlib import Path, PurePath

from memesift._core import paths
from memesift._core.records import digest
from memesift.store import schema
from memesift.store.catalog import Catalog

_SAMPLE = 32  # memes whose paths are checked
_COMPARED_BYTES = 1 << 20  # at the start of two archives


class Places:
    """A place is an absolute path of the store's folder."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._here = list(dict.fromkeys([paths.absolute(catalog.folder), catalog.folder.resolve()]))
        # The caches belong to this store, and go with it.
        self._existing_spellings = lru_cache(4096)(self._find_existing_spellings)
        self._images_came_along = cache(self._check_images_came_along)
        self.with_former = lru_cache(8)(self._with_former)

    @cached_property
    def _earlier(self) -> list[PurePath]:
        """Return the store's earlier places, the latest first.

        A store that has never moved has none, and its paths then cost no look at the disk.
        """
        with self._catalog.reading() as db:
            places = _recorded_places(db) or self._guess_places(db)
        return [place for place in places if place not in self._here]

    def _guess_places(self, db: sqlite3.Connection) -> list[PurePath]:
        """Guess where a store has been that recorded no places, by the endings of some of its paths that are gone."""
        here = self._here[0]
        places = []
        for path in sorted(_sample_paths(db)):
            move = paths.find_move(path, here)
            if move:
                old, new = move
                places.append(old.joinpath(*here.relative_to(new).parts))
        return list(dict.fromkeys(places))

    def record(self, db: sqlite3.Connection) -> None:
        """Record the present place and the earlier ones, in a commit of this store or of a copy of its catalog."""
        if not set(self._here) <= set(_recorded_places(db)):
            places = [(os.fsencode(place),) for place in reversed([*self._here, *self._earlier])]
            db.execute(schema.PLACES)
            db.executemany("INSERT OR IGNORE INTO places VALUES (?)", places)

    def _moved(self, path: str, places: Sequence[PurePath]) -> list[str]:
        """Return what a path becomes if its project moves with the store, from an earlier place to one of these."""
        written = paths.pure(path)
        candidates = (paths.rebased(written, old, new) for new, old in product(places, self._earlier))
        return [str(candidate) for candidate in candidates if candidate and candidate != written]

    def _spellings(self, path: str) -> list[str]:
        """Return every path that a stored path may have become, the likeliest first."""
        return [*self._moved(path, self._here), path, str(paths.pure(path)), *self._moved(path, self._earlier)]

    def _with_former(self, sources: frozenset[str]) -> frozenset[str]:
        """Return these sources' paths, together with those that they had before the project moved."""
        former = set()
        for now, then, source in product([*self._here, *self._earlier], self._earlier, sources):
            path = paths.rebased(paths.pure(source), now, then)
            if path:
                former.add(str(path))
        return sources | former

    def _find_existing_spellings(self, folder: str) -> list[str]:
        """Return the paths on the disk that a stored folder may have become, with one for each real folder."""
        by_real_path: dict[str, str] = {}
        for spelling in self._spellings(folder):
            if paths.on_disk(spelling):
                by_real_path.setdefault(os.path.realpath(spelling), spelling)
        return list(by_real_path.values())

    def image(self, path: str, dataset: str) -> str:
        """Return where the image is now that was stored with this path."""
        if not self._earlier:
            return path
        written = paths.pure(path)
        if not written.is_absolute():
            return path

        stored_folder = str(written.parent)
        folders = self._existing_spellings(stored_folder)
        if folders != [stored_folder] and self._images_came_along(dataset) is False:
            unrelated = self._moved(stored_folder, self._here)  # these have other images under the same names
            folders = [folder for folder in folders if folder not in unrelated]
        if not folders:
            return path

        files = [os.path.join(folder, written.name) for folder in folders]  # noqa: PTH118
        if len(files) > 1:
            for file in files:
                if paths.on_disk(file):
                    return file
        return files[0]

    def checkpoint(self, name: str) -> str:
        """Return where a local checkpoint is now. Any other name comes back as it is.

        A wrong guess does no harm, since its files are checked against its revision when they are loaded.
        """
        if not paths.pure(name).is_absolute() or paths.on_disk(name):
            return name
        folders = self._existing_spellings(name)
        return folders[0] if folders else paths.found_near(name, self._here[0])

    def _sample_images(self, dataset: str) -> list[sqlite3.Row]:
        """Return the stored path and the hash of a few of this dataset's images."""
        keys = f"SELECT key FROM memes WHERE dataset = ? LIMIT {_SAMPLE}"
        with self._catalog.reading() as db:
            return db.execute(f"SELECT picture, picture_hash FROM memes WHERE key IN ({keys})", (dataset,)).fetchall()

    def _check_images_came_along(self, dataset: str) -> bool | None:
        """Tell whether a dataset's images have moved with the store.

        The answer is False if other files lie where they would have moved to, and None if nothing lies there.
        """
        answer = None
        for path, image_hash in self._sample_images(dataset):
            for moved in self._moved(path, self._here):
                file = paths.on_disk(moved)
                if file is None:
                    continue
                is_in_archive = file != Path(moved)
                is_same = _is_same_archive(file, path) if is_in_archive else _has_hash(file, image_hash)
                if is_same:
                    return True
                answer = False
        return answer

    def dataset(self, name: str) -> str:
        """Return the name that the store knows a dataset by.

        That differs for a dataset that is named after a folder around the store, once the folder has been renamed.
        """
        for old, new in product(self._earlier, self._here):
            for was, now in zip((old, *old.parents), (new, *new.parents), strict=False):
                is_renamed = now.name == name and was.name != name
                if is_renamed and not self._sample_images(name) and self._dataset_has_followed(was, now):
                    return was.name
        return name

    def _dataset_has_followed(self, was: PurePath, now: PurePath) -> bool:
        """Tell whether the dataset that is named after the folder `was` lies in the folder `now`.

        If its images lie in neither folder, it does so when `was` is gone.
        """
        images = [paths.pure(path) for path, _ in self._sample_images(was.name)]
        homes = {_nearest_parent(image, among=(was, now)) for image in images}
        if now in homes:
            return True
        if was in homes:
            return bool(self._images_came_along(was.name))
        return bool(images) and not paths.on_disk(was)


def _recorded_places(db: sqlite3.Connection) -> list[PurePath]:
    """Return the places that the catalog has recorded, the latest first."""
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'places'").fetchone():
        return []
    return [paths.pure(os.fsdecode(path)) for (path,) in db.execute("SELECT path FROM places ORDER BY rowid DESC")]


def _sample_paths(db: sqlite3.Connection) -> set[str]:
    """Return the stored paths of the images and sources of a few memes, spread evenly over the catalog."""
    (last,) = db.execute("SELECT coalesce(max(key), 0) FROM memes").fetchone()
    query = "SELECT picture, listings FROM memes WHERE key >= ? ORDER BY key LIMIT 1"
    written = set()
    for key in {last * step // _SAMPLE for step in range(_SAMPLE + 1)}:
        for image, listings in db.execute(query, (key,)):
            written.add(image)
            written.update(source for _, source in json.loads(listings))
    return written


def _nearest_parent(path: PurePath, among: Sequence[PurePath]) -> PurePath | None:
    """Return the innermost of these folders that holds the path, or None if none does."""
    return next((folder for folder in path.parents if folder in among), None)


def _read_start(file: Path, size: int = -1) -> bytes | None:
    """Return a file's first `size` bytes, or by default all. The result is None if it can't be read."""
    try:
        with file.open("rb") as opened:
            return opened.read(size)
    except OSError:
        return None


def _has_hash(file: Path, image_hash: str) -> bool:
    return digest(_read_start(file) or b"") == image_hash


def _is_same_archive(file: Path, written: str) -> bool:
    """Tell whether an archive starts as the one does that holds the stored path `written`, or that one is gone.

    The start is enough, since its members' hashes are checked when they are read.
    """
    original = paths.on_disk(written)
    return original is None or _read_start(file, _COMPARED_BYTES) == _read_start(original, _COMPARED_BYTES)
