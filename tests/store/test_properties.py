"""Any sequence of changes leaves the store equal to a dictionary that had the same changes."""

import tempfile
from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from memesift._core.records import Identity, Meme, Value, digest
from memesift.store import Store
from memesift.store.search import search
from memesift.store.verify import verify
from tests.fakes import everything

IMAGE = Identity("image", "vector", "image", "r", "c", decoder_version=1)
VECTORS = np.random.default_rng(0).normal(size=(6, 40_000)).astype("f2")  # three rows to a chunk
STEP = st.tuples(st.sampled_from(["put", "put", "put", "delete", "compact"]), st.integers(0, 5), st.integers(0, 5))


@settings(derandomize=True, database=None, deadline=None, max_examples=30)
@given(st.lists(STEP, min_size=4, max_size=16))
def test_it_holds_what_was_put_and_nothing_else(steps):
    images = {}
    with tempfile.TemporaryDirectory() as folder, Store(Path(folder), create=True) as store:
        store.features.name("image", IMAGE)
        store.since = float("inf")  # as if each step were a new job, which may bring back what was deleted
        for step, id, image in steps:
            meme = Meme("set", str(id), Path("p"), digest(str(image)))
            if step == "put":
                store.commit([meme], [(IMAGE, {meme.image_hash: Value(VECTORS[image])})])
                images[meme.id] = image
            elif step == "delete":
                store.delete([meme])
                images.pop(meme.id, None)
            else:
                store.compact()
            neighbours = search(store, [(IMAGE, VECTORS[image])], 10)
            is_match = {neighbour.id: cosine > 0.99 for neighbour, cosine in neighbours}
            assert is_match == {id: stored_image == image for id, stored_image in images.items()}
        store.compact(erase=True)
        content = everything(store.folder)
        on_disk = {image for image, vector in enumerate(VECTORS) if vector[:50].tobytes() in content}
        assert on_disk == set(images.values())
        assert verify(store) == []
