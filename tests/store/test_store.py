"""Test that a store gives back what it was given, notices damage, erases for good, and can be shared."""

import signal
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import zarr

from memesift._core.errors import InputError, StoreError
from memesift._core.records import Identity, Meme, Value, digest, l2_normalise
from memesift._core.spelling import spelled_as_flags
from memesift.store import Store
from memesift.store.find import by_id
from memesift.store.image_copies import copy_of
from memesift.store.memes import EVERY, MemeFilter
from memesift.store.search import search
from memesift.store.verify import drop_damaged, verify
from tests import fakes

IMAGE = Identity("image", "vector", "image", "r", "c", decoder_version=1)
SBERT = Identity("sbert", "vector", "text", "r", "c")
TOKENS = Identity("tokens", "tokens", "image", "r", "c", decoder_version=1)
CAPTION = Identity("caption", "text", "image", "r", "c", decoder_version=1, parents=(TOKENS,))
SHAPES = {IMAGE.key: (1024,), SBERT.key: (8,), TOKENS.key: (50, 768)}  # 128, 16384 and 3 rows to a chunk


def meme(number, image=None):
    image_hash = digest(f"image {number if image is None else image}")
    return Meme("set", str(number), Path("p"), image_hash, f"private words {number}.", "given", number % 2)


def numbered_memes(start, stop):
    return [meme(number) for number in range(start, stop)]


def value(identity, item):
    """Make up a feature's value for a meme, which is the same each time."""
    address = item.address(identity.reads)
    if identity.kind == "text":
        return Value(text=f"caption of {address}", details={"boxes": [[1, 2, 3, 4]]})
    return Value(np.random.default_rng(int(address, 16)).normal(size=SHAPES[identity.key]).astype(np.float16))


def add(store, memes, identities=(IMAGE, SBERT)):
    values = []
    for identity in identities:
        by_input = {item.address(identity.reads): value(identity, item) for item in memes}
        values.append((identity, by_input))
    store.commit(memes, values)


def everything(store):
    return fakes.everything(store.folder)


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "store", create=True) as opened:
        yield opened


def test_every_kind_of_value_comes_back(store):
    memes = numbered_memes(0, 10)
    for part in (memes[:4], memes[2:]):
        add(store, part, [IMAGE, TOKENS, CAPTION])
    for identity in (IMAGE, TOKENS, CAPTION):
        for item, stored in zip(memes[::-1], store.values(identity, memes[::-1]), strict=True):
            expected = value(identity, item)
            assert stored.text == expected.text
            assert stored.details == expected.details
            assert np.array_equal(stored.array, expected.array)


def test_arrays_are_plain_zarr_with_chunks_sized_in_bytes(store):
    add(store, numbered_memes(0, 7), [IMAGE, TOKENS])
    for identity, rows in ((IMAGE, 128), (TOKENS, 3)):
        array = zarr.open_array(store.folder / "features" / identity.key, mode="r")
        assert array.shape[0] == 7
        assert array.chunks[0] == rows
        assert array.dtype == np.float16
        assert np.array_equal(array[6], value(identity, meme(6)).array)


def test_an_identity_holds_all_that_decides_its_values():
    changes = [
        {"revision": "s"},
        {"decoder_version": 2},
        {"options": {"a": 1}},
        {"parents": (replace(TOKENS, revision="s"),)},
    ]
    assert len({CAPTION.key, *(replace(CAPTION, **change).key for change in changes)}) == 5
    assert Identity.from_json(CAPTION.to_json()).key == CAPTION.key
    assert replace(CAPTION, checkpoint="moved").key == CAPTION.key


def test_a_failed_commit_leaves_nothing(store):
    add(store, [meme(0)])
    bad = (SBERT, {meme(1).address("text"): Value(np.full(8, 70_000.0))})
    with pytest.raises(InputError, match="not finite"):
        store.commit([meme(1)], [(IMAGE, {meme(1).image_hash: value(IMAGE, meme(1))}), bad])
    add(store, [meme(2)])
    assert [item.id for item in store.memes] == ["0", "2"]
    assert store.values(IMAGE, [meme(1)]) == [None]
    assert np.array_equal(store.values(IMAGE, [meme(2)])[0].array, value(IMAGE, meme(2)).array)


def flip(path):
    """Flip one bit of a file."""
    content = bytearray(path.read_bytes())
    content[100] ^= 1
    path.write_bytes(content)


def truncate(path):
    path.write_bytes(b"")


def replace_with_first_chunk(path):
    path.with_name("c.0.0").replace(path)


@pytest.mark.parametrize("harm", [flip, Path.unlink, truncate, replace_with_first_chunk])
def test_damage_is_noticed_and_can_be_repaired(store, harm):
    memes = numbered_memes(0, 200)
    add(store, memes)
    store.compact()
    assert verify(store) == []
    harm(store.folder / "features" / IMAGE.key / "c.1.0")
    with pytest.raises(StoreError, match="--repair"):
        store.values(IMAGE, memes[128:129])
    assert "values are damaged" in verify(store)[0]
    assert drop_damaged(store) in (1, 72, 200)
    add(store, memes)
    assert verify(store) == []
    assert all(store.values(IMAGE, memes))


@pytest.mark.parametrize("harm", [flip, Path.unlink, truncate])
def test_a_damaged_copy_of_an_image_is_noticed_and_written_again(store, harm):
    contents = [f"image {number}".encode() * 200 for number in range(60)]
    uploads = [
        Meme("live", str(number), Path(), digest(content), content=content, needs_copy=True)
        for number, content in enumerate(contents)
    ]
    add(store, uploads, [IMAGE])
    assert verify(store) == []
    copy = copy_of(uploads[55].image_hash)
    harm(store.folder / copy)
    assert verify(store) == [f"{copy}: the image of 55 in live is damaged or gone"]
    add(store, uploads[55:56], [IMAGE])
    assert (store.folder / copy).read_bytes() == contents[55]


def test_damaged_text_is_noticed(store):
    add(store, [meme(0)], [CAPTION])
    with store.catalog.writing() as db:
        db.execute("UPDATE entries SET text = 'other'")
        db.execute("UPDATE memes SET text = 'other'")
    assert len(verify(store)) == 2


def test_deletion_reaches_the_bytes_and_spares_what_is_shared(store):
    gone = meme(5)
    twin = meme(300, image=6)
    add(store, [*numbered_memes(0, 200), twin], [IMAGE, SBERT, CAPTION])
    store.compact()
    vector = value(IMAGE, gone).array
    traces = [
        gone.text.encode(),
        gone.image_hash.encode(),
        vector.tobytes(),
        l2_normalise(vector).astype("f2").tobytes()[:16],
    ]
    assert all(trace in everything(store) for trace in traces)
    store.delete([gone, meme(6)])
    store.compact(erase=True)
    assert not any(trace in everything(store) for trace in traces)
    assert search(store, [(IMAGE, value(IMAGE, twin).array)], 1)[0][0].id == "300"
    assert len(store.memes) == 199
    assert verify(store) == []


def test_deletion_reaches_rows_that_were_never_committed(store):
    add(store, [meme(0)], [IMAGE])
    add(store, [meme(1)], [CAPTION])
    with suppress(KeyboardInterrupt), store.catalog.writing():
        add(store, [meme(1)], [IMAGE, SBERT])
        raise KeyboardInterrupt
    traces = [value(identity, meme(1)).array.tobytes() for identity in (IMAGE, SBERT)]
    assert all(trace in everything(store) for trace in traces)
    store.delete([meme(1)])
    store.compact(erase=True)
    assert not any(trace in everything(store) for trace in traces)


def test_a_corrected_text_takes_its_old_vector_along(store):
    add(store, [meme(0)])
    add(store, [replace(meme(0), text="better")])
    store.compact()
    assert value(SBERT, meme(0)).array.tobytes() not in everything(store)


def test_writers_take_turns_while_a_reader_reads(store):
    def write(start):
        with Store(store.folder) as mine:
            for first in range(start, start + 100, 5):
                add(mine, numbered_memes(first, first + 5))

    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(write, start) for start in (0, 50, 150)]
        while not all(job.done() for job in jobs):
            assert all(store.values(IMAGE, list(store.memes)))
        for job in jobs:
            job.result()
    assert len(store.memes) == 250
    assert store.features.state(IMAGE)["rows"] == 250
    assert verify(store) == []


def mean_cosine(item, queries):
    return np.mean([l2_normalise(value(identity, item).array) @ l2_normalise(query) for identity, query in queries])


@pytest.mark.parametrize("index", ["current", "stale", "missing", "damaged"])
@pytest.mark.parametrize("label", [None, 1])
@pytest.mark.parametrize("by", [[IMAGE], [IMAGE, SBERT]])
def test_search_is_exact_and_writes_nothing(store, index, label, by):
    memes = numbered_memes(0, 300)
    add(store, memes[:150])
    store.compact()
    add(store, memes[150:])
    if index != "stale":
        store.compact()
    for file in (store.folder / "indexes").iterdir():
        if index == "missing":
            file.unlink()
        elif index == "damaged":
            flip(file)
    before = everything(store)
    queries = [(identity, value(identity, meme(999)).array) for identity in by]
    among = EVERY if label is None else MemeFilter.with_label(label)
    cosines = {item.id: mean_cosine(item, queries) for item in memes if label in (None, item.label)}
    nearest = search(store, queries, 10, among=among)
    assert [item.id for item, _ in nearest] == sorted(cosines, key=cosines.get, reverse=True)[:10]
    assert nearest[0][1] == pytest.approx(max(cosines.values()), abs=1e-5)
    assert len(search(store, queries, 1000, among=among)) == len(cosines)
    assert everything(store) == before


def test_an_id_in_two_datasets_asks_for_the_argument_as_its_caller_spells_it(store):
    add(store, [meme(0), replace(meme(0), dataset="other")])
    with pytest.raises(InputError, match="Choose with `dataset`"):
        by_id(store, "0", dataset=None)
    with spelled_as_flags(), pytest.raises(InputError, match="Choose with --dataset"):
        by_id(store, "0", dataset=None)


def test_what_is_no_store_is_refused(store, tmp_path):
    with pytest.raises(InputError, match="no store here"):
        Store(tmp_path / "typo")
    assert not (tmp_path / "typo").exists()
    with closing(sqlite3.connect(store.folder / "catalog.sqlite")) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="format 99"):
        Store(store.folder, create=True)
    (store.folder / "catalog.sqlite").write_bytes(b"junk" * 100)
    with pytest.raises(StoreError, match="damaged"):
        Store(store.folder)


@pytest.mark.skipif(sys.platform == "win32", reason="signals")
@pytest.mark.parametrize("lock", ["BEGIN IMMEDIATE", "BEGIN"], ids=["to begin", "to commit"])
def test_ctrl_c_ends_a_wait_for_the_lock_and_leaves_no_transaction_open(tmp_path, lock, monkeypatch, request):
    monkeypatch.setattr("memesift.store.catalog._PATIENCE", 20)
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))
    with (
        Store(tmp_path, create=True) as store,
        closing(sqlite3.connect(tmp_path / "catalog.sqlite", timeout=0)) as other,
    ):
        other.execute(lock)
        other.execute("SELECT * FROM banks").fetchall()
        threading.Timer(0.2, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            store.banks.create("new", "block")
        other.rollback()
        other.execute("BEGIN EXCLUSIVE")
        other.rollback()
        assert store.banks.all() == {}
