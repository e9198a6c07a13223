"""A project that is moved, copied or mounted elsewhere, and a store that moves alone."""

import json
import shutil
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

import memesift
from memesift._core import paths
from memesift.heads.model import Model
from memesift.pipeline.engine.image_tasks import reread
from memesift.store import Store
from tests import fakes

SOURCES = ("memes.jsonl", "data/more.zip", "data/table.parquet")


def fill(folder, seed=0):
    """Make a project of 26 memes. Its label file lies at the top, so that a dataset is named after the project."""
    fakes.collection(folder, 24)
    if seed:
        for number in range(24):
            fakes.square(folder / f"img/{number}.png", seed=seed + number)
    zipped = fakes.square(folder / "data/loose.png", seed=seed + 50).read_bytes()
    in_table = fakes.square(folder / "data/loose.png", seed=seed + 51).read_bytes()
    with zipfile.ZipFile(folder / "data/more.zip", "w") as archive:
        archive.writestr("deep/zipped.png", zipped)
    pyarrow.parquet.write_table(pyarrow.table({"id": ["row"], "image": [in_table]}), folder / "data/table.parquet")
    return folder


def embed(folder, **options):
    return memesift.embed([folder / source for source in SOURCES], store=folder / "work/store", **options)


@pytest.fixture
def project(fake_encoders, tmp_path):
    assert embed(fill(tmp_path / "project")).memes == 26
    return tmp_path / "project"


def images(store):
    """Return the paths of a store's images, after checking each against its hash."""
    with Store(store) as opened:
        return [meme.image for meme in opened.memes if reread(meme)]


def all_below(folder, store):
    """Tell whether the store has all 26 images, and finds each below this folder."""
    return [image.is_relative_to(folder) for image in images(store)] == [True] * 26


def as_released(store):
    """Make a store like those of the releases that did not record where a store had been."""
    with closing(sqlite3.connect(store / "catalog.sqlite", isolation_level=None)) as db:
        db.execute("DROP TABLE places")


def moved(old, new):
    new.parent.mkdir(parents=True, exist_ok=True)
    return old.rename(new)


def moved_before_places_were_recorded(old, new):
    as_released(old / "work/store")
    return moved(old, new)


def moved_and_followed_by_another(old, new):
    moved(old, new)
    fakes.collection(old, 24)
    for number in range(24):
        fakes.square(old / f"img/{number}.png", seed=100 + number)
    return new


@pytest.mark.parametrize(
    "move", [moved, shutil.copytree, moved_before_places_were_recorded, moved_and_followed_by_another]
)
def test_everything_works_at_the_new_place(project, tmp_path, move):
    memesift.train(store=project / "work/store", out=project / "model")
    new = move(project, tmp_path / "far/away/renamed")
    store = new / "work/store"
    model = new / "model"
    before = fakes.everything(new)
    assert all_below(new, store)
    assert memesift.explain("m1", model=model, store=store).image == str(new / "img/1.png")
    memesift.similar("m1", store=store, out=tmp_path / "similar.html")
    assert "has moved or changed" not in (tmp_path / "similar.html").read_text()
    assert fakes.everything(new) == before  # so a read-only mount would do

    added = memesift.embed(store=store, features="image.second=another/checkpoint")
    assert added.encoded == 26
    assert added.problems == []
    assert memesift.Banks(store).add("known", ["m3", new / "img/5.png"], action="block").notes == []
    memesift.forget("5.png", store=store)
    assert [result.decision for result in memesift.score(model=model, store=store) if result.id == "m3"] == ["block"]
    results = memesift.score(new / "memes.jsonl", model=model, store=store)
    assert {result.kept_as for result in results} == {f"m{number}" for number in range(24)}

    rows = [json.loads(line) | {"split": "val"} for line in (new / "memes.jsonl").read_text().splitlines()]
    fakes.jsonl(new / "memes.jsonl", rows)
    fakes.square(new / "img/0.png", seed=77)
    again = embed(new)
    assert again.memes == 26
    assert again.problems == []
    splits = [(split.dataset, split.split, split.memes) for split in memesift.info(store=store).splits]
    assert splits == [("data", None, 2), ("project", "val", 24)]
    assert memesift.forget("m2", store=store).memes == 25


@pytest.mark.parametrize("is_released", [False, True])
def test_a_store_that_goes_alone_into_a_like_project_keeps_its_own_images(project, tmp_path, is_released):
    if is_released:
        as_released(project / "work/store")
    other = fill(tmp_path / "other", seed=100)
    store = shutil.copytree(project / "work/store", other / "work/store")
    assert all_below(project, store)
    assert embed(other).memes == 52
    assert sum(image.is_relative_to(project) for image in images(store)) == 26
    assert {split.dataset for split in memesift.info(store=store).splits} == {"data", "other", "project"}


def test_on_another_machine_other_images_of_the_same_names_are_not_taken_for_edits(project, tmp_path):
    other = fill(tmp_path / "machine/project", seed=100)
    store = moved(project / "work/store", other / "work/store")
    shutil.rmtree(project)
    assert memesift.embed(other / "memes.jsonl", store=store).memes == 26 + 24


def test_images_outside_the_project_stay_where_they_are(fake_encoders, tmp_path):
    labels = moved(fakes.collection(tmp_path / "nas", 26), tmp_path / "project/memes.jsonl")
    memesift.embed(labels, store=tmp_path / "project/store", images=tmp_path / "project/../nas")
    new = moved(tmp_path / "project", tmp_path / "deeper/down/renamed")
    assert all_below(tmp_path / "nas", new / "store")
    assert memesift.embed(new / "memes.jsonl", store=new / "store", images=tmp_path / "nas").memes == 26


@pytest.mark.parametrize("move", [moved, moved_before_places_were_recorded])
def test_to_and_fro_and_then_the_store_alone(project, tmp_path, move):
    mounted = move(project, tmp_path / "mnt")
    fakes.square(mounted / "uploads/new.png", seed=60)
    memesift.embed(mounted / "uploads", store=mounted / "work/store")
    moved(mounted, project)
    assert images(project / "work/store")[-1] == project / "uploads/new.png"
    store = moved(project / "work/store", tmp_path / "a/b/c/store")
    assert [image.is_relative_to(project) for image in images(store)] == [True] * 27


def test_a_store_that_has_never_moved_does_not_look_for_its_images(project, monkeypatch):
    monkeypatch.setattr(paths, "on_disk", None)
    assert all_below(project, project / "work/store")


def test_from_windows(project):
    with closing(sqlite3.connect(project / "work/store/catalog.sqlite", isolation_level=None)) as db:
        db.execute("UPDATE memes SET picture = replace(replace(picture, ?, 'C:/work'), '/', '\\')", (str(project),))
        db.execute("UPDATE places SET path = ?", (rb"C:\work\work\store",))
    assert all_below(project, project / "work/store")


def test_a_checkpoint_folder_moves_with_the_project(tiny, tmp_path):
    labels = fakes.collection(tmp_path / "project/squares", 24)
    features = f"image={shutil.copytree(tiny['siglip'], tmp_path / 'project/weights/siglip')},tags"
    memesift.embed(labels, store=tmp_path / "project/store", features=features, device="cpu")
    trained = memesift.train(store=tmp_path / "project/store", out=tmp_path / "project/models/first", head="logreg")
    new = moved(tmp_path / "project", tmp_path / "a/b")
    model = Model.load(new / "models/first")
    assert model.fingerprint == trained.fingerprint
    assert {Path(feature.checkpoint) for feature in model.features.values()} == {new / "weights/siglip"}
    fresh = fakes.jsonl(new / "new.jsonl", [{"img": str(fakes.square(new / "new.png", seed=70)), "text": "words"}])
    assert memesift.embed(fresh, store=new / "store", device="cpu").encoded == 2
