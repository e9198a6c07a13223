"""`similar` for a vector, and for several memes at once."""

import numpy as np
import pytest

import memesift
from memesift._core.errors import InputError


@pytest.fixture
def data(store):
    return memesift.load(store=store, features="image")


def ids(result):
    return [neighbour.id for neighbour in result.neighbours]


def test_a_vector_finds_its_meme_and_that_memes_neighbours(store, data):
    meme_id = data.ids[3]
    by_id = memesift.similar(meme_id, store=store, by="image", k=3)
    for vector in (data.features["image"][3], data.features["image"][3].tolist()):
        assert ids(memesift.similar(vector, store=store, by="image", k=4)) == [meme_id, *ids(by_id)]


def test_each_of_several_ids_gets_its_own_neighbours(store, data):
    asked = data.ids[:3].tolist()
    table = memesift.similar(asked, store=store, k=2).to_pandas()
    expected = {id: ids(memesift.similar(id, store=store, k=2)) for id in asked}
    assert table.groupby("query")["id"].agg(list).to_dict() == expected


def test_each_row_of_an_array_is_a_query(store, data):
    result = memesift.similar(data.features["image"][:2], store=store, by="image", k=1)
    assert [(neighbour.query, neighbour.id) for neighbour in result.neighbours] == [(0, data.ids[0]), (1, data.ids[1])]


def test_the_command_takes_several_ids(cli, store, data, tmp_path):
    asked = data.ids[:2].tolist()
    done = cli("similar", *asked, "--store", store, "--out", tmp_path / "near.html")
    for id in asked:
        assert f"Near {id}" in done.out


def test_vectors_that_fit_no_feature(store, data):
    width = data.features["image"].shape[1]
    for vector, cause in (
        (np.ones(width + 1), f"`image` has {width}"),
        (np.full(width, np.nan), "finite"),
        ([], "shape"),
    ):
        with pytest.raises(InputError, match=cause):
            memesift.similar(vector, store=store, by="image")
