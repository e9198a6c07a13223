"""Test the index of a large store, with the limit for an exact one set low."""

from pathlib import Path

import faiss
import numpy as np
import pytest

from memesift._core.records import Identity, Meme, Value, digest, l2_normalise
from memesift.store import Store, index, ivf
from memesift.store.memes import EVERY, MemeFilter
from memesift.store.search import search
from tests.fakes import everything

IMAGE = Identity("image", "vector", "image", "r", "c", decoder_version=1)
RNG = np.random.default_rng(0)
CLUSTERS = RNG.normal(size=(100, 48))
VECTORS = (CLUSTERS[RNG.integers(100, size=9000)] + 0.6 * RNG.normal(size=(9000, 48))).astype("f2")


def label_of(number):
    """Make one meme in 100 positive, and a third of the others negative."""
    if number % 100 == 0:
        return 1
    return 0 if number % 3 == 0 else None


def add(store, numbers):
    memes = [Meme("set", str(number), Path("p"), digest(str(number)), label=label_of(number)) for number in numbers]
    store.commit(memes, [(IMAGE, {meme.image_hash: Value(VECTORS[int(meme.id)]) for meme in memes})])
    return memes


def nearest_ids(store, vector, count, among=EVERY):
    return [meme.id for meme, _ in search(store, [(IMAGE, vector)], count, among=among)]


def erase(store, memes):
    store.delete(memes)
    store.compact(erase=True)


def saved(store):
    return faiss.read_index(str(store.folder / "indexes" / f"{IMAGE.key}.faiss"))


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(ivf, "MAX_EXACT", 1000)
    monkeypatch.setattr(index, "MAX_BEYOND", 100)
    with Store(tmp_path / "store", create=True) as opened:
        yield opened


def test_it_turns_approximate_by_size_and_grows_in_place(store):
    list_counts = []
    vector_counts = []
    done = 0
    for count in (900, 1600, 1650, 3000, 9000):
        add(store, range(done, count))
        store.compact()
        list_counts.append(getattr(saved(store), "nlist", None))
        vector_counts.append(saved(store).ntotal)
        assert nearest_ids(store, VECTORS[count - 1], 1) == [str(count - 1)]
        done = count
    assert list_counts == [None, 40, 40, 40, 95]
    assert vector_counts == [900, 1600, 1600, 3000, 9000]


@pytest.mark.parametrize("label", [None, 0, 1])
def test_recall_holds_under_filters(store, label):
    add(store, range(8950))
    store.compact()
    add(store, range(8950, 9000))
    allowed = np.array([number for number in range(9000) if label in (None, label_of(number))])
    allowed_vectors = l2_normalise(VECTORS[allowed])
    among = EVERY if label is None else MemeFilter.with_label(label)
    queries = VECTORS[:50] + np.random.default_rng(1).normal(size=(50, 48)) * 0.3
    hits = 0
    for query in queries:
        truth = allowed[np.argsort(-allowed_vectors @ l2_normalise(query))[:10]]
        true_ids = {str(number) for number in truth}
        hits += len(true_ids.intersection(nearest_ids(store, query, 10, among)))
    assert hits >= 0.95 * 500


def test_deletion_reaches_the_lists_and_an_open_reader(store):
    memes = add(store, range(2000))
    store.compact()
    code = saved(store).sa_encode(l2_normalise(VECTORS[7:8])).tobytes()[-48:]
    with Store(store.folder) as reader:
        assert nearest_ids(reader, VECTORS[7], 1) == ["7"]
        assert code in everything(store.folder)
        erase(store, [memes[7]])
        assert code not in everything(store.folder)
        assert saved(store).ntotal == 1999
        assert "7" not in nearest_ids(reader, VECTORS[7], 10)


def test_a_deletion_while_the_index_is_built_is_not_undone(store, monkeypatch):
    memes = add(store, range(2000))
    real = ivf.add

    def add_and_forget(*arguments):
        real(*arguments)
        monkeypatch.setattr(ivf, "add", real)
        with Store(store.folder) as other:  # it would wait for ever if the build held the lock
            erase(other, [memes[7]])

    monkeypatch.setattr(ivf, "add", add_and_forget)
    store.compact()
    assert saved(store).ntotal == 1999


def test_no_centre_keeps_the_vector_of_forgotten_reposts(store):
    lone = np.full(48, 9.0)
    reposts = [Meme("set", f"r{n}", Path("p"), digest(f"r{n}")) for n in range(200)]
    values = {meme.image_hash: Value(lone + RNG.normal(size=48) / 9) for meme in reposts}
    store.commit(reposts, [(IMAGE, values)])
    add(store, range(2000))
    store.compact()

    def nearest_centre():
        index = saved(store)
        return (index.quantizer.reconstruct_n() @ l2_normalise(lone)).max()

    assert nearest_centre() > 0.99
    erase(store, reposts)
    assert nearest_centre() < 0.7
    assert len(search(store, [(IMAGE, lone)], 1900)) == 1900  # more than the nearest lists hold


@pytest.mark.parametrize(("device", "gpus"), [("cpu", set()), ("mps", set()), ("auto", {0}), ("cuda:1", {1})])
def test_an_index_is_laid_out_on_the_named_device_alone(monkeypatch, device, gpus):
    used = set()

    def copy_to_gpus(index, gpus):
        used.update(gpus)
        return index

    monkeypatch.setattr(ivf.faiss, "get_num_gpus", lambda: 4)
    monkeypatch.setattr(ivf.faiss, "index_cpu_to_gpus_list", copy_to_gpus)
    vectors = np.random.default_rng(0).normal(size=(400, 8)).astype("f4")
    lists = ivf.assign_lists(ivf.inverted(vectors, 400, device), [vectors], device)
    assert len(set(lists)) == 20
    assert used == gpus
