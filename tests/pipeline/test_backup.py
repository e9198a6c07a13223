"""Backups of a store that is in use."""

import errno
import itertools
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

import memesift
from memesift._core.errors import StoreError
from memesift.pipeline.engine.image_tasks import reread
from memesift.store import Store, snapshot
from tests import fakes
from tests.store.test_store import flip


def content(folder):
    """Verify a store, and return each meme's image and feature values as bytes, by its dataset and id."""
    assert memesift.info(store=folder, verify=True).damage == []
    with Store(folder) as store:
        memes = list(store.memes)
        values_by_feature = [store.values(identity, memes) for identity in store.features.named().values()]
    contents = {}
    for meme, *values in zip(memes, *values_by_feature, strict=True):
        contents[meme.dataset, meme.id] = [reread(meme), *(value.array.tobytes() for value in values)]
    return contents


def with_copies(labels):
    """Pack a collection's images into a compressed tar, so that a store keeps copies of them."""
    return shutil.make_archive(labels.parent / "packed", "gztar", labels.parent / "img")


def test_backups_during_an_embed_and_a_forget_restore(store, tmp_path):
    sources = [fakes.collection(tmp_path / "more", 400), with_copies(fakes.collection(tmp_path / "kept", 20))]
    may_go_on = threading.Semaphore(0)
    backups = []

    def write():
        memesift.embed(sources, store=store, dataset="more", progress=lambda *_: may_go_on.acquire(timeout=60))
        for number in range(5):
            may_go_on.acquire(timeout=60)
            memesift.forget([f"m{100 + number}", f"{number}.png"], store=store)

    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(write)
        while not job.done():
            may_go_on.release()  # so that backups fall beside each commit
            backups.append(memesift.backup(store=store, out=tmp_path / f"backups/{len(backups)}"))
        job.result()
    backups_by_size = {backup.memes: backup for backup in backups}
    assert len(backups_by_size) >= 4
    folder_names = {folder.name for folder in (tmp_path / "backups").iterdir()}
    assert folder_names == {str(number) for number in range(len(backups))}
    for size, backup in backups_by_size.items():
        restored = Path(backup.out).rename(tmp_path / f"restored-{size}")
        assert len(content(restored)) == size
        assert memesift.embed(sources, store=restored, dataset="more").memes == 60 + 400 + 20


@pytest.mark.parametrize("after_pass", [1, 2])
def test_what_changes_between_the_passes_is_caught_up(store, tmp_path, monkeypatch, after_pass):
    memesift.embed(with_copies(fakes.collection(tmp_path / "kept", 63)), store=store)
    traces = content(store)["kept", "62.png"][:2]
    passes = itertools.count(1)
    update = snapshot._Mirror.update
    assert all(trace in fakes.everything(store) for trace in traces)

    def then_write(mirror):
        update(mirror)
        if next(passes) == after_pass:  # which would wait for ever if the backup held the lock
            memesift.forget("62.png", store=store)
            memesift.embed(fakes.square(tmp_path / "new.png", seed=99), store=store)

    monkeypatch.setattr(snapshot, "_COARSEST_CLOCK", 0)
    monkeypatch.setattr(snapshot._Mirror, "update", then_write)
    memesift.backup(store=store, out=tmp_path / "copy")
    assert content(tmp_path / "copy") == content(store)
    assert not any(trace in fakes.everything(tmp_path / "copy") for trace in traces)


def test_under_the_lock_writers_wait_readers_go_on_and_no_settled_file_is_copied(store, tmp_path, monkeypatch):
    update = snapshot._Mirror.update
    copyfile = shutil.copyfile
    copied = []
    seen = []  # for each pass: whether it copied files, whether a writer could begin, and the memes that a reader saw

    def watched(mirror):
        copied.clear()
        update(mirror)
        with closing(sqlite3.connect(store / "catalog.sqlite", timeout=0)) as db:
            try:
                may_write = bool(db.execute("BEGIN IMMEDIATE"))
            except sqlite3.OperationalError:
                may_write = False
        seen.append((bool(copied), may_write, memesift.info(store=store).memes))

    monkeypatch.setattr(snapshot, "_COARSEST_CLOCK", 0)
    monkeypatch.setattr(snapshot._Mirror, "update", watched)
    monkeypatch.setattr(shutil, "copyfile", lambda *both: copied.append(copyfile(*both)))
    memesift.backup(store=store, out=tmp_path / "copy")
    assert seen == [(True, True, 60), (False, True, 60), (False, False, 60)]


def test_a_failed_backup_leaves_nothing_and_a_killed_one_is_cleared(store, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    fakes.square(tmp_path / "backups/today.0123abcd.partial/left.png")
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfile", full)
        with pytest.raises(StoreError, match=r"today: no backup was made.*No space"):
            memesift.backup(store=store, out=tmp_path / "backups/today")
    flip(next(store.glob("features/*/c.0.0")))
    with pytest.raises(StoreError, match=r"is damaged, so no backup was made.*--repair"):
        memesift.backup(store=store, out=tmp_path / "backups/today")
    assert list((tmp_path / "backups").iterdir()) == []


def test_the_command_takes_only_the_store_and_replaces_nothing(store, tmp_path, cli):
    (store / "notes.txt").write_text("not the store's")
    out = tmp_path / "copy"
    out.mkdir()
    store.chmod(0o750)
    assert cli("backup", "--store", store, "--out", out, "--json").json["memes"] == 60
    assert {path.name for path in out.iterdir()} == {"catalog.sqlite", "features", "indexes"}
    assert out.stat().st_mode == store.stat().st_mode
    for taken in (out, store, store / "notes.txt"):
        run = cli("backup", "--store", store, "--out", taken)
        assert run.code == 2
        assert "is taken" in run.err
    assert cli("backup", "--store", tmp_path / "typo", "--out", tmp_path / "other").code == 2


def test_a_backup_of_a_moved_project_finds_its_images_from_anywhere(fake_encoders, tmp_path):
    memesift.embed(fakes.collection(tmp_path / "old/squares", 6), store=tmp_path / "old/store")
    store = (tmp_path / "old").rename(tmp_path / "new") / "store"
    backup = memesift.backup(store=store, out=tmp_path / "a/b/c")
    assert content(Path(backup.out)) == content(store)


def test_an_old_store_is_neither_changed_nor_migrated(tmp_path):
    store = shutil.copytree(Path(__file__).parents[1] / "released/format-1/store", tmp_path / "store")
    before = fakes.everything(store)
    memesift.backup(store=store, out=tmp_path / "copy")
    assert fakes.everything(store) == before
    assert memesift.info(store=tmp_path / "copy", verify=True) == memesift.info(store=store, verify=True)
