"""Any sequence of changes leaves the store equal to a dictionary that had the same changes."""

import tempfile
from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as some

from memesift._core.records import Identity, Meme, Value, digest
from memesift.store import Store
from memesift.store.search import search
from memesift.store.verify import verify
from tests.fakes import everything

IMAGE = Identity("image", "vector", "image", "r", "c", decoder_version=1)
VECTORS = np.random.default_rng(0).normal(size=(6, 40_000)).astype("f2")  # three rows to a chunk
STEP = some.tuples(
    some.sampled_from(["put", "put", "put", "delete", "compact"]), some.integers(0, 5), some.integers(0, 5)
)


@settings(derandomize=True, database=None, deadline=None, max_examples=30)
@given(some.lists(STEP, min_size=4, max_size=16))
def test_it_holds_what_was_put_and_nothing_else(steps):
    images = {}
    with tempfile.TemporaryDirectory() as folder, Store(Path(folder), create=True) as store:
        store.features.name("image", IMAGE)
        for step, id, image in steps:
            meme, store.since = Meme("set", str(id), Path("p"), digest(str(image))), float("inf")
            if step == "put":
                store.commit([meme], [(IMAGE, {meme.image_hash: Value(VECTORS[image])})])
                images[meme.id] = image
            elif step == "delete":
                store.delete([meme]), images.pop(meme.id, None)
            else:
                store.compact()
            found = search(store, [(IMAGE, VECTORS[image])], 10)
            assert {one.id: cosine > 0.99 for one, cosine in found} == {id: own == image for id, own in images.items()}
        store.compact(erase=True)
        content = everything(store.folder)
        assert {n for n, vector in enumerate(VECTORS) if vector[:50].tobytes() in content} == set(images.values())
        assert verify(store) == []
