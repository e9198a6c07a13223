"""Open and migrate the SQLite catalog, and run the transactions that everything else in a store uses."""

import errno
import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from memesift._core import files
from memesift._core.errors import InputError, StoreError
from memesift.store.schema import STAND_INS, STEPS

FORMAT = len(STEPS)
CATALOG = "catalog.sqlite"
MIN_SQLITE = (3, 34)  # 3.32 runs our SQL, and mixes up the columns of an upsert that follow a generated one
_APPLICATION = int.from_bytes(b"meme")
_PATIENCE = 600  # seconds to wait for another process's commit
LONGEST_PAUSE = 0.02  # seconds between two attempts at the lock
_BEGIN_READING = ("BEGIN", "SELECT 1 FROM sqlite_master LIMIT 1")  # only a read takes the lock
_BEGIN_WRITING = ("BEGIN IMMEDIATE",)
_SETTINGS = (
    "PRAGMA secure_delete = ON",
    "PRAGMA synchronous = EXTRA",
    "PRAGMA fullfsync = ON",
    "PRAGMA temp_store = MEMORY",
    "PRAGMA cache_size = -128000",  # KB: a commit that outgrows it must sync several times
)

_CAUSES = {
    "SQLITE_READONLY_ROLLBACK": "a writer was killed. Open the store once with write access, as by `memesift info`",
    "SQLITE_READONLY": "the store is read-only, and this must write to it",
    "SQLITE_FULL": "the disk is full. Make room, and run this again",
    "SQLITE_IOERR": "the disk failed to read or write. If it is full, make room, and run this again",
}

# For `WHERE x IN {LIST}` with one JSON array as the parameter, which has no limit on its length.
LIST = "(SELECT value FROM json_each(?))"
MEME_KEY = "(SELECT key FROM memes WHERE id = ? AND dataset = ?)"
# One statement takes at most 32,766 values. Fewer statements are quicker, since each waits for a job's other threads.
_MAX_ROWS = 1536


def for_rows(db: sqlite3.Connection, statement: str, rows: Sequence[Sequence[object]], *after: object) -> list[Any]:
    """Run a statement whose `{rows}` stands for `VALUES (?, ...), ...` on many rows at a time, and return its results.

    Unlike `LIST`, it keeps a text whole that holds a NUL. `after` are the parameters that follow the rows.
    """
    results = []
    start = 0
    while start < len(rows):
        left = len(rows) - start
        # Compiling a statement costs as much as running it, so a few sizes are reused.
        size = _MAX_ROWS if left >= _MAX_ROWS else 2 ** (left.bit_length() - 1)
        batch = rows[start : start + size]
        start += size
        placeholders = ",".join("?" * len(batch[0]))
        values = "VALUES " + ",".join([f"({placeholders})"] * len(batch))
        parameters = [*chain.from_iterable(batch), *after]
        results += db.execute(statement.format(rows=values), parameters).fetchall()
    return results


def connect(folder: Path) -> sqlite3.Connection:
    """Connect to the catalog in this folder. It is opened by its path, since SQLite refuses the URI of a UNC path."""
    path = folder.absolute() / CATALOG
    return sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)


def _run_unless_locked(db: sqlite3.Connection, statements: Sequence[str]) -> bool:
    """Run these statements, and tell whether they all ran: False means that another connection holds the lock."""
    try:
        for statement in statements:
            db.execute(statement).fetchall()
    except sqlite3.OperationalError as error:
        if not getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
            raise
        return False
    return True


def _check_sqlite_version() -> None:
    if sqlite3.sqlite_version_info < MIN_SQLITE:
        raise StoreError(
            f"A store needs SQLite {'.'.join(map(str, MIN_SQLITE))} or later, and this Python has "
            f"{sqlite3.sqlite_version}. Use a Python that brings its own, such as conda's or uv's."
        )


def _check_folder(folder: Path, *, create: bool) -> None:
    """Raise an error unless the folder has a catalog or, with `create`, can safely be given one."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: a store is a folder, and this is a file")
    catalog = folder / CATALOG
    # Another process may be making the store. Its catalog comes first, so that is looked for last.
    taken = [name for name in ("features", "pictures", "indexes") if (folder / name).exists()]
    if catalog.exists():
        return
    if "features" in taken:
        raise StoreError(f"{folder}: {CATALOG} is gone. Restore it, or embed into a new store.")
    if not create:
        raise _no_store_error(folder)
    if taken:
        raise InputError(f"{folder}: a store needs the name `{taken[0]}` in it for itself. Name a new folder.")


def _no_store_error(folder: Path) -> InputError:
    return InputError(f"{folder}: no store here. Make one with: memesift embed SOURCE --store DIR")


def _plain_cause(error: Exception) -> str:
    """Say in plain words why SQLite or the disk failed. An unknown failure keeps its own message."""
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        return _CAUSES["SQLITE_FULL"]
    code = getattr(error, "sqlite_errorname", "")
    for prefix, cause in _CAUSES.items():
        if code.startswith(prefix):
            return cause
    return str(error)


class Catalog:
    """The catalog is one SQLite connection, which all threads share.

    It has a rollback journal, not WAL: readers then need no write access, and no log keeps deleted text.
    SQLite's own lock is the store's. Arrays and indexes change only inside `writing()`.
    """

    def __init__(self, folder: Path, *, create: bool) -> None:
        self.folder = folder
        self.format = FORMAT  # until the file says otherwise
        self._lock = threading.RLock()
        self._is_closed = False
        _check_sqlite_version()
        _check_folder(folder, create=create)
        with self._translating_errors():
            if create:
                files.make_folder(folder)
            self._db = connect(folder)
        try:
            self._configure()
            self._create_or_check(create)
        except BaseException:
            self.close()
            raise

    def _configure(self) -> None:
        """Give the connection its settings, and the SQL function `fold`."""
        with self._translating_errors():
            self._db.row_factory = sqlite3.Row
            self._db.create_function("fold", 1, str.casefold, deterministic=True)  # SQLite's `lower` knows only ASCII
            self._run_when_free(self._db, _SETTINGS)

    def _create_or_check(self, create: bool) -> None:
        """Give an empty catalog its tables if `create` is set, and refuse one that this memesift can't read."""
        transaction = self.writing() if create else self.reading()
        with transaction as db:
            if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
                if not create:
                    raise _no_store_error(self.folder)
                self._migrate(0)
                db.execute(f"PRAGMA application_id = {_APPLICATION}")
            if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION:
                raise InputError(f"{self.folder}: its catalog.sqlite is not memesift's")
            self.format = db.execute("PRAGMA user_version").fetchone()[0]
            if self.format > FORMAT:
                raise InputError(
                    f"{self.folder}: has format {self.format}, and this memesift reads up to {FORMAT}. Upgrade it."
                )

    def _migrate(self, start: int) -> None:
        """Bring the tables from format `start` to the newest. An empty catalog has format 0."""
        for statement in ";".join(STEPS[start:]).split(";"):
            self._db.execute(statement)
        self._db.execute(f"PRAGMA user_version = {FORMAT}")

    def _adapt_old_format(self, *, writing: bool) -> None:
        """Make an older catalog look like the newest: by a migration for a writer, and by views for a reader.

        The format is read each time, since the migration may be another process's, or may have been rolled back.
        """
        self.format = self._db.execute("PRAGMA user_version").fetchone()[0]
        needed = {} if writing else STAND_INS.get(self.format, {})
        present = dict(self._db.execute("SELECT name, sql FROM sqlite_temp_master WHERE type = 'view'").fetchall())
        if present != {name: f"CREATE VIEW {name} AS {query}" for name, query in needed.items()}:
            for name in present:
                self._db.execute(f"DROP VIEW temp.{name}")
            for name, query in needed.items():
                self._db.execute(f"CREATE TEMP VIEW {name} AS {query}")
        if writing and self.format < FORMAT:
            self._migrate(self.format)

    @property
    def is_writable(self) -> bool:
        return all(os.access(path, os.W_OK) for path in (self.folder, self.folder / CATALOG))

    def version(self) -> tuple[int, int]:
        """Return a value that changes with every commit, whoever makes it."""
        with self.reading() as db:
            return db.execute("PRAGMA data_version").fetchone()[0], db.total_changes

    def number(self, query: str, *parameters: object) -> int:
        """Run a query whose result is a single whole number, such as a count, and return that."""
        with self.reading() as db:
            return int(db.execute(query, parameters).fetchone()[0])

    def release_memory(self) -> None:
        """Have SQLite free its cache of pages."""
        with self._lock, self._translating_errors():
            self._db.execute("PRAGMA shrink_memory")

    def close(self) -> None:
        with self._lock:
            self._db.close()
            self._is_closed = True

    def reading(self) -> AbstractContextManager[sqlite3.Connection]:
        """Open a transaction that sees one consistent state. Commits wait for it, so keep it short."""
        return self._transaction(_BEGIN_READING)

    def writing(self) -> AbstractContextManager[sqlite3.Connection]:
        """Open a transaction that ends in one commit. Other writers wait until then."""
        return self._transaction(_BEGIN_WRITING)

    @contextmanager
    def frozen(self) -> Iterator[sqlite3.Connection]:
        """Open a reading transaction during which no writer can begin.

        With `reading` alone, a writer could begin and then wait to commit, which would hold up all readers.
        """
        with closing(connect(self.folder)) as holder:
            if self.is_writable:
                with self._translating_errors():
                    self._run_when_free(holder, _BEGIN_WRITING)
            with self.reading() as db:
                yield db

    @contextmanager
    def _transaction(self, begin: Sequence[str]) -> Iterator[sqlite3.Connection]:
        """Begin a transaction with these statements, or join the one that this thread has open.

        It commits at the end, and rolls back after an error. While it waits for another process, this one's other
        threads have the connection.
        """
        with self._translating_errors():
            for _ in self._attempts():
                with self._lock:
                    if self._db.in_transaction:
                        yield self._db
                        return
                    try:
                        if not _run_unless_locked(self._db, begin):
                            continue
                        if self.format < FORMAT:
                            self._adapt_old_format(writing=begin == _BEGIN_WRITING)
                        yield self._db
                        if self._db.in_transaction:
                            self._run_when_free(self._db, ["COMMIT"])
                        return
                    finally:
                        self._db.rollback()

    def _run_when_free(self, db: sqlite3.Connection, statements: Sequence[str]) -> None:
        """Run these statements, and try again for as long as another connection holds the lock."""
        for _ in self._attempts():
            if _run_unless_locked(db, statements):
                return

    def _attempts(self) -> Iterator[None]:
        """Yield at once and then after each pause, until patience runs out and `StoreError` is raised.

        SQLite's own waiting would be deaf to Ctrl-C.
        """
        deadline = time.monotonic() + _PATIENCE
        pause = 0.001
        yield
        while time.monotonic() < deadline:
            time.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE)
            yield
        raise StoreError(
            f"{self.folder}: another program has kept the store locked for {_PATIENCE // 60} minutes. "
            "What was committed before is safe."
        )

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        """Turn the errors of SQLite and of the disk into a `StoreError` that says what to do."""
        try:
            yield
        except (sqlite3.OperationalError, OSError) as error:
            raise StoreError(f"{self.folder}: {_plain_cause(error)}. What was committed before is safe.") from error
        except sqlite3.Error as error:
            if self._is_closed:
                raise StoreError(
                    f"{self.folder}: the store has been closed. Read a Scorer's results before its `with` block ends."
                ) from error
            if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                raise StoreError(f"{self.folder}: the catalog is damaged ({error}). Restore it from a copy.") from error
            raise StoreError(f"{self.folder}: SQLite refused: {error}. What was committed before is safe.") from error
