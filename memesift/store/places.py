"""The places where a store has been, from which follows where its images and sources are now.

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

_SAMPLE = 32  # memes
_COMPARED = 1 << 20  # bytes of two archives


class Places:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._here = list(dict.fromkeys([paths.absolute(catalog.folder), catalog.folder.resolve()]))
        self._folders, self._came_along = lru_cache(4096)(self._find_folders), cache(self._check_dataset)
        self.with_former = lru_cache(8)(self._with_former)

    @cached_property
    def _earlier(self) -> list[PurePath]:
        """The latest first. Empty for a store that has never moved, whose paths then cost no look at the disk."""
        with self._catalog.reading() as db:
            places = _recorded(db) or self._guessed(db)
        return [place for place in places if place not in self._here]

    def _guessed(self, db: sqlite3.Connection) -> list[PurePath]:
        """For a store from before places were recorded: by the endings of some of its paths that are gone."""
        (last,) = db.execute("SELECT coalesce(max(key), 0) FROM memes").fetchone()
        query = "SELECT picture, listings FROM memes WHERE key >= ? ORDER BY key LIMIT 1"
        written = set()
        for key in {last * step // _SAMPLE for step in range(_SAMPLE + 1)}:
            for image, listings in db.execute(query, (key,)):
                written |= {image, *(source for _, source in json.loads(listings))}
        moves = filter(None, (paths.find_move(path, self._here[0]) for path in sorted(written)))
        return list(dict.fromkeys(old.joinpath(*self._here[0].relative_to(new).parts) for old, new in moves))

    def record(self, db: sqlite3.Connection) -> None:
        """In a commit of this store, or of a copy of its catalog."""
        if not set(self._here) <= set(_recorded(db)):
            places = [(os.fsencode(place),) for place in reversed([*self._here, *self._earlier])]
            db.execute(schema.PLACES)
            db.executemany("INSERT OR IGNORE INTO places VALUES (?)", places)

    def _moved(self, path: str, places: Sequence[PurePath]) -> list[str]:
        """What it becomes when its project moves to one of these places, from an earlier one."""
        written = paths.pure(path)
        moved = (paths.rebased(written, old, new) for new, old in product(places, self._earlier))
        return [str(one) for one in moved if one and one != written]

    def _spellings(self, path: str) -> list[str]:
        """The likeliest first."""
        return [*self._moved(path, self._here), path, str(paths.pure(path)), *self._moved(path, self._earlier)]

    def _with_former(self, sources: frozenset[str]) -> frozenset[str]:
        """These, and the paths that they had before the project moved."""
        moves = list(product([*self._here, *self._earlier], self._earlier))
        earlier = (paths.rebased(paths.pure(source), now, then) for now, then in moves for source in sources)
        return sources | {str(source) for source in earlier if source}

    def _find_folders(self, folder: str) -> list[str]:
        """Its spellings that exist, with one for each folder on the disk."""
        found: dict[str, str] = {}
        for spelling in filter(paths.on_disk, self._spellings(folder)):
            found.setdefault(os.path.realpath(spelling), spelling)
        return list(found.values())

    def image(self, path: str, dataset: str) -> str:
        """Where the image is that was stored with this path."""
        if not self._earlier or not (written := paths.pure(path)).is_absolute():
            return path
        folders = self._folders(folder := str(written.parent))
        if folders != [folder] and self._came_along(dataset) is False:
            folders = [one for one in folders if one not in self._moved(folder, self._here)]
        files = [os.path.join(one, written.name) for one in folders] or [path]  # noqa: PTH118
        return next(filter(paths.on_disk, files), files[0]) if len(files) > 1 else files[0]

    def checkpoint(self, name: str) -> str:
        """Its files are checked against its revision when they are loaded."""
        if not paths.pure(name).is_absolute() or paths.on_disk(name):
            return name
        return next(iter(self._folders(name)), None) or paths.found_near(name, self._here[0])

    def _sample(self, dataset: str) -> list[sqlite3.Row]:
        some = f"SELECT key FROM memes WHERE dataset = ? LIMIT {_SAMPLE}"
        with self._catalog.reading() as db:
            return db.execute(f"SELECT picture, picture_hash FROM memes WHERE key IN ({some})", (dataset,)).fetchall()

    def _check_dataset(self, dataset: str) -> bool | None:
        """Whether its images have moved with the store. False if others have their names here, and None if none do."""
        verdict = None
        for path, image_hash in self._sample(dataset):
            for moved in self._moved(path, self._here):
                file = paths.on_disk(moved)
                if file:
                    if _is_same(file, image_hash) if file == Path(moved) else _is_same_archive(file, path):
                        return True
                    verdict = False
        return verdict

    def dataset(self, name: str) -> str:
        """The stored name of a dataset that is named after a folder around the store, which may have had another."""
        for old, new in product(self._earlier, self._here):
            for was, now in zip((old, *old.parents), (new, *new.parents), strict=False):
                if now.name == name != was.name and not self._sample(name) and self._has_followed(was, now):
                    return was.name
        return name

    def _has_followed(self, was: PurePath, now: PurePath) -> bool:
        """Whether the dataset that is named after `was` lies in `now`. If its images lie in neither, `was` is gone."""
        images = [paths.pure(path) for path, _ in self._sample(was.name)]
        homes = {next((folder for folder in image.parents if folder in (was, now)), None) for image in images}
        if now in homes or was in homes:
            return now in homes or bool(self._came_along(was.name))
        return bool(images) and not paths.on_disk(was)


def _recorded(db: sqlite3.Connection) -> list[PurePath]:
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'places'").fetchone():
        return []
    return [paths.pure(os.fsdecode(path)) for (path,) in db.execute("SELECT path FROM places ORDER BY rowid DESC")]


def _start(file: Path, size: int = -1) -> bytes | None:
    try:
        with file.open("rb") as opened:
            return opened.read(size)
    except OSError:
        return None


def _is_same(file: Path, image_hash: str) -> bool:
    return digest(_start(file) or b"") == image_hash


def _is_same_archive(file: Path, written: str) -> bool:
    """Its members' hashes are checked when they are read."""
    original = paths.on_disk(written)
    return original is None or _start(file, _COMPARED) == _start(original, _COMPARED)
