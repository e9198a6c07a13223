"""`similar` for one stored meme, image or text."""

import pytest

import memesift
from memesift._core.errors import InputError
from tests.fakes import jsonl, square


def ids(*query, **options):
    return [neighbour.id for neighbour in memesift.similar(*query, **options).neighbours]


def test_a_stored_meme_is_not_its_own_neighbour(store):
    result = memesift.similar("m1", store=store, k=5)
    assert result.by == "meme"
    assert [neighbour.label for neighbour in result.neighbours] == [1] * 5
    assert "m1" not in ids("m1", store=store, k=100)


def test_by_image_by_text_and_by_both(store, labels):
    image = labels.parent / "img/1.png"
    best = memesift.similar(image, store=store, by="image").neighbours[0]
    assert best.id == "m1"
    assert best.similarity == pytest.approx(1)
    assert ids(image, store=store, by="text", text="cool square 4", k=1) == ["m4"]
    assert ids(store=store, text="cool square 4", k=1) == ["m4"]
    assert ids(image, store=store, text="warm square 1", k=1) == ["m1"]


def test_among_one_label(store):
    harmless = memesift.similar("m1", store=store, label="not hateful").neighbours
    assert {neighbour.label for neighbour in harmless} == {0}
    assert sorted(int(id[1:]) for id in ids("m1", store=store, label="c", k=99)) == list(range(2, 60, 3))
    with pytest.raises(InputError, match='label="odd"'):
        ids("m1", store=store, label="odd")


def test_the_index_follows_the_store(store, labels, tmp_path):
    image = square(tmp_path / "more/new.png", seed=777)
    memesift.embed(jsonl(tmp_path / "more/a.jsonl", [{"id": "m1", "img": "new.png"}]), store=store)
    best = memesift.similar(image, store=store).neighbours[0]
    assert best.dataset == "more"
    assert best.id == "m1"
    with pytest.raises(InputError, match="Choose with `dataset`"):
        ids("m1", store=store)
    assert len(ids("m1", store=store, dataset="more")) == 10


def test_unusable_queries(store, labels):
    with pytest.raises(InputError, match="neither a file nor the id"):
        ids("nobody", store=store)
    with pytest.raises(InputError, match="not an image"):
        ids(labels, store=store)
