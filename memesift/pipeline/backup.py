"""`backup` makes a consistent copy of a store that is in use."""

import sqlite3
from dataclasses import dataclass
from pathlib import Path

from memesift._core import files
from memesift._core.arguments import PathLike, checked
from memesift._core.errors import InputError, StoreError
from memesift._core.spelling import argument
from memesift._core.tables import Tabular
from memesift.store import Store
from memesift.store.snapshot import snapshot
from memesift.store.verify import how_to_repair, verify


@dataclass(frozen=True)
class BackupReport(Tabular):
    """This says where a backup lies and how large it is."""

    out: str
    memes: int
    bytes: int
    locked_seconds: float  # for which the store's writers had to wait


@checked
def backup(*, store: PathLike, out: PathLike) -> BackupReport:
    """Copy a store as it is at one commit, while other jobs and the service go on using it.

    `out` is a new or empty folder. It appears once the copy is whole and verified, and is then a store like any other.
    """
    folder = Path(out).resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{argument('out', out)}: is taken. Name a new folder, since a backup replaces nothing.")
    with Store(Path(store)) as source:
        try:
            with files.new_folder(folder) as partial:
                locked_seconds = snapshot(source, partial)
                with Store(partial) as copy:
                    damage = verify(copy)
                    memes = len(copy.memes)
                if damage:
                    listing = "; ".join(damage[:5])
                    raise StoreError(f"{store} is damaged, so no backup was made: {listing}. {how_to_repair(store)}")
        except (OSError, sqlite3.Error) as error:
            raise StoreError(f"{out}: no backup was made: {error}") from error
    size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    return BackupReport(out=str(out), memes=memes, bytes=size, locked_seconds=locked_seconds)
