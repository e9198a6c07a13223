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
    """Each meme's image and values, all checked."""
    assert memesift.info(store=folder, verify=True).damage == []
    with Store(folder) as store:
        memes = list(store.memes)
        values = [store.values(identity, memes) for identity in store.features.named().values()]
    return {
        (meme.dataset, meme.id): [reread(meme), *(one.array.tobytes() for one in own)]
        for meme, *own in zip(memes, *values, strict=True)
    }


def with_copies(labels):
    """A compressed tar, whose images the store keeps."""
    return shutil.make_archive(labels.parent / "packed", "gztar", labels.parent / "img")


def test_backups_during_an_embed_and_a_forget_restore(store, tmp_path):
    labels, backups = fakes.collection(tmp_path / "more", 400), []
    sources, may_go_on = [labels, with_copies(fakes.collection(tmp_path / "kept", 20))], threading.Semaphore(0)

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
    assert len({one.memes for one in backups}) >= 4
    assert sorted(one.name for one in (tmp_path / "backups").iterdir()) == sorted(map(str, range(len(backups))))
    for one in {one.memes: one for one in backups}.values():
        restored = Path(one.out).rename(tmp_path / f"restored-{one.memes}")
        assert len(content(restored)) == one.memes
        assert memesift.embed(sources, store=restored, dataset="more").memes == 60 + 400 + 20


@pytest.mark.parametrize("after_pass", [1, 2])
def test_what_changes_between_the_passes_is_caught_up(store, tmp_path, monkeypatch, after_pass):
    memesift.embed(with_copies(fakes.collection(tmp_path / "kept", 63)), store=store)
    traces, passes, update = content(store)["kept", "62.png"][:2], itertools.count(1), snapshot._Mirror.update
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
    seen, update, copyfile, copied = [], snapshot._Mirror.update, shutil.copyfile, []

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
    (out := tmp_path / "copy").mkdir()
    store.chmod(0o750)
    assert cli("backup", "--store", store, "--out", out, "--json").json["memes"] == 60
    assert {one.name for one in out.iterdir()} == {"catalog.sqlite", "features", "indexes"}
    assert out.stat().st_mode == store.stat().st_mode
    for taken in (out, store, store / "notes.txt"):
        run = cli("backup", "--store", store, "--out", taken)
        assert (run.code, "is taken" in run.err) == (2, True)
    assert cli("backup", "--store", tmp_path / "typo", "--out", tmp_path / "other").code == 2


def test_a_backup_of_a_moved_project_finds_its_images_from_anywhere(fake_encoders, tmp_path):
    memesift.embed(fakes.collection(tmp_path / "old/squares", 6), store=tmp_path / "old/store")
    store = (tmp_path / "old").rename(tmp_path / "new") / "store"
    assert content(Path(memesift.backup(store=store, out=tmp_path / "a/b/c").out)) == content(store)


def test_an_old_store_is_neither_changed_nor_migrated(tmp_path):
    store = shutil.copytree(Path(__file__).parents[1] / "released/format-1/store", tmp_path / "store")
    before = fakes.everything(store)
    memesift.backup(store=store, out=tmp_path / "copy")
    assert fakes.everything(store) == before
    assert memesift.info(store=tmp_path / "copy", verify=True) == memesift.info(store=store, verify=True)
