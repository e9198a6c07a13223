"""Test the store as on other systems: with an old SQLite, Windows' rules for open files, and odd paths and disks."""

import errno
import os
import re
import sqlite3
import stat
import sys
from pathlib import Path
from types import SimpleNamespace

import faiss
import pytest

import memesift
from memesift._core import files
from memesift.store import Store, index
from memesift.store.search import search
from tests.store.test_store import IMAGE, add, meme, numbered_memes, value

# What SQLite's release notes list as new since 3.34.
NEWER_SQL = re.compile(
    r"\b(RETURNING|STRICT|MATERIALIZED|DROP COLUMN|(RIGHT|FULL)( OUTER)? JOIN|IS (NOT )?DISTINCT FROM|sqlite_schema"
    r"|ON CONFLICT DO UPDATE|unixepoch|octet_length|string_agg|concat_ws|jsonb)|->>"
)
MAPS = Path("/proc/self/maps")
ODD_NAMES = ["Zoë の 100%25 #1"]
if sys.platform == "linux":
    ODD_NAMES += ["file:a?mode=ro", os.fsdecode(b"\xff")]


def grow_search_and_forget(folder):
    with Store(folder, create=True) as store:
        for start in (0, 20):
            add(store, numbered_memes(start, start + 20))
            store.compact()
            ((nearest, _),) = search(store, [(IMAGE, value(IMAGE, meme(start)).array)], 1)
            assert nearest.id == str(start)
        store.delete([meme(20)])
        store.compact(erase=True)
        saved, _ = index.Index(store.catalog, store.features, IMAGE).saved()
        assert saved.ntotal == 39


def test_no_sql_needs_a_newer_sqlite():
    assert NEWER_SQL.search("DELETE FROM held RETURNING input")
    for file in Path(memesift.__file__).parent.rglob("*.py"):
        assert NEWER_SQL.search(file.read_text("utf-8")) is None, file


def test_an_older_sqlite_is_named(tmp_path, monkeypatch, cli, labels, fake_encoders):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 26, 0))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.26.0")
    run = cli("embed", labels, "--store", tmp_path / "store")
    assert run.code == 1
    assert not (tmp_path / "store").exists()
    assert "needs SQLite 3.34 or later, and this Python has 3.26.0" in run.err


@pytest.mark.skipif(not MAPS.exists(), reason="it reads Linux's list of mapped files")
def test_a_large_index_is_mapped_except_on_windows_which_could_not_replace_it(tmp_path, monkeypatch):
    monkeypatch.setattr(index, "MAX_UNMAPPED", 0)
    grow_search_and_forget(tmp_path / "here")
    assert str(tmp_path / "here") in MAPS.read_text()

    def replace(new, old, real=os.replace):
        if str(old) in MAPS.read_text():
            raise PermissionError(errno.EACCES, "Access is denied")
        real(new, old)

    monkeypatch.setattr(os, "replace", replace)
    monkeypatch.setattr(index, "sys", SimpleNamespace(platform="win32"))
    grow_search_and_forget(tmp_path / "windows")


def test_on_windows_a_writer_waits_for_a_files_readers(tmp_path, monkeypatch):
    file = tmp_path / "chunk"
    files.write(file, b"old")
    readers = [1, 2, 3]

    def replace(new, old, real=os.replace):
        if readers and readers.pop():
            raise PermissionError(errno.EACCES, "Access is denied")
        real(new, old)

    monkeypatch.setattr(os, "replace", replace)
    monkeypatch.setattr(files, "sys", SimpleNamespace(platform="win32"))
    files.write(file, b"new")
    assert file.read_bytes() == b"new"
    assert readers == []
    readers += [1] * 1000
    monkeypatch.setattr(files, "_PATIENCE", 0.1)
    with pytest.raises(PermissionError):
        files.write(file, b"never")
    assert list(tmp_path.iterdir()) == [file]
    assert file.read_bytes() == b"new"


@pytest.mark.parametrize("name", ODD_NAMES)
def test_neither_faiss_nor_a_uri_gets_the_path(tmp_path, monkeypatch, name):
    def read_index(source, real=faiss.read_index):
        assert not isinstance(source, str), "on Windows, FAISS opens paths in the ANSI code page"
        return real(source)

    def connect(address, real=sqlite3.connect, **options):
        assert not os.fspath(address).startswith("file:"), "SQLite refuses the host in file://host/share"
        return real(address, **options)

    monkeypatch.setattr(faiss, "read_index", read_index)
    monkeypatch.setattr(sqlite3, "connect", connect)
    monkeypatch.chdir(tmp_path)
    grow_search_and_forget(Path(name))


@pytest.mark.skipif(sys.platform == "win32", reason="no folder is synced there")
def test_a_file_system_that_cannot_sync_a_folder(tmp_path, monkeypatch):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "fsync", fsync)
    number = errno.EINVAL
    grow_search_and_forget(tmp_path / "store")
    number = errno.EIO
    with pytest.raises(OSError, match=os.strerror(errno.EIO)):
        files.write(tmp_path / "file", b"")
