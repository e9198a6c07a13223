"""A meme has one score and one decision, whichever way it is asked for."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from PIL import Image

import memesift
from memesift._core.records import digest
from memesift.heads.model import Model
from memesift.moderation.scoring.session import ScoreOptions
from tests import fakes
from tests.fakes import BLUE, FOREIGN, RED, jsonl, square
from tests.pipeline.test_views import collage, meme

NO_POST = digest("")  # its values are those of every meme without a post


def flashing(file, seed, colour=RED):
    """Write a GIF of two frames, a blue one and then one in this colour, and return its path."""
    first = Image.open(square(file.with_suffix(".png"), BLUE, seed)).copy()
    second = Image.open(square(file.with_suffix(".png"), colour, seed + 1000)).copy()
    file.with_suffix(".png").unlink()
    first.save(file, save_all=True, append_images=[second])
    return file


@pytest.fixture(params=["given", "read"])
def rows(request, tmp_path):
    """Return rows of a still, an animation, a collage and posts. Their texts are given, or left to OCR."""
    folder = tmp_path / "varied"
    square(folder / "blue.png", BLUE, 100)
    square(folder / "foreign.png", FOREIGN, 101)
    flashing(folder / "flash.gif", 102)
    collage([meme(BLUE, 1), meme(BLUE, 2), meme(RED, 3), meme(BLUE, 4)], 2).save(folder / "collage.png")
    rows = [{"id": file.stem, "img": file.name, "label": 0} for file in sorted(folder.iterdir())]
    rows.append({"id": "post", "img": "blue.png", "post": "a rude remark", "label": 1})
    rows.append({"id": "long post", "img": "blue.png", "post": "a fine day. " * 30 + "so rude of you", "label": 1})
    if request.param == "given":
        rows = [row | {"text": "cool square"} for row in rows]
    rows.append({"id": "words", "post": "a rude remark", "label": 1})
    return rows


def outcomes(results):
    """Map each result's id to its decision and its approximate score."""
    return {result.id: (result.decision, pytest.approx(result.score, abs=1e-4)) for result in results}


def test_files_a_store_the_service_and_evaluate_agree(serve, model, rows, tmp_path):
    folder = tmp_path / "varied"
    source = jsonl(folder / "rows.jsonl", rows)
    store = tmp_path / "embedded"
    memesift.embed(source, store=store)
    from_files = list(memesift.score(source, model=model, trust_text=True))
    client = serve(model, options=ScoreOptions(trust_text=True))
    served = {}
    for row in rows:
        files = {"image": (folder / row["img"]).read_bytes()} if "img" in row else None
        fields = {name: row[name] for name in ("text", "post") if name in row}
        reply = client.post("/score", files=files, data=fields).json()
        served[row["id"]] = reply["decision"], reply["score"]
    shutil.rmtree(folder)
    stored = memesift.score(model=model, store=store, keep=False)
    evaluated = memesift.evaluate(store=store, model=model, split="all").predictions
    assert {result.id for result in from_files if len(result.evidence) > 1} >= {"flash", "collage", "post"}
    assert served == outcomes(from_files)
    assert served == outcomes(stored)
    assert served == outcomes(evaluated)


@pytest.mark.parametrize("colours", [(RED, BLUE), (BLUE, RED)])
def test_the_worst_of_several_images_decides(serve, model, tmp_path, colours):
    files = [("image", square(tmp_path / "a.png", colour, 100).read_bytes()) for colour in colours]
    reply = serve(model).post("/score", files=files).json()
    assert reply["decision"] == "review"
    assert [view["image"] for view in reply["evidence"]] == [1, 2]


def test_a_broken_image_among_several_is_an_error(serve, model, tmp_path):
    files = [("image", b"junk"), ("image", square(tmp_path / "a.png", BLUE, 100).read_bytes())]
    assert serve(model).post("/score", files=files).json()["decision"] == "error"


def test_a_repeated_field_hides_nothing(serve, model):
    reply = serve(model).post("/score", data={"post": ["a rude remark", "a lovely day"]}).json()
    assert reply["decision"] == "review"


def test_the_service_reads_the_image_beside_a_given_text(serve, model, tmp_path):
    files = {"image": square(tmp_path / "a.png", RED, 100).read_bytes()}
    reply = serve(model).post("/score", files=files, data={"text": "cool square"}).json()
    assert reply["printed"] == "printed red"
    assert None not in reply.values()


@pytest.fixture
def animations(store, tmp_path):
    """Embed 40 GIFs whose first frames are all blue, and whose second frames decide their labels."""
    rows = []
    for number in range(40):
        flashing(tmp_path / f"gifs/{number}.gif", 300 + number, RED if number % 2 else BLUE)
        rows.append({"img": f"{number}.gif", "label": number % 2})
    memesift.embed(jsonl(tmp_path / "gifs/rows.jsonl", rows), store=store)
    return tmp_path / "gifs"


def test_a_budget_counts_every_view(store, animations, tmp_path):
    memesift.train(store=store, out=tmp_path / "model", head="policy", review="budget=20%")
    results = list(memesift.score(model=tmp_path / "model", store=store, keep=False))
    assert sum(result.decision != "allow" for result in results) == pytest.approx(20, abs=4)


def test_held_out_figures_come_from_the_worst_view(store, animations, tmp_path):
    with_views = memesift.train(store=store, out=tmp_path / "a", head="logreg")
    without = memesift.train(store=store, out=tmp_path / "b", head="logreg", whole_images=True)
    assert with_views.held_out.auroc > without.held_out.auroc + 0.05


def test_compare_uses_the_worst_view(store, animations):
    job = {"store": store, "heads": "logreg", "features": ["image"]}
    with_views = memesift.compare(**job)
    without = memesift.compare(**job, whole_images=True)
    assert with_views.heads[0].auroc > without.heads[0].auroc + 0.05


def test_a_model_remembers_that_it_takes_whole_images(store, tmp_path):
    memesift.train(store=store, out=tmp_path / "model", whole_images=True)
    (result,) = memesift.score(flashing(tmp_path / "a.gif", 100), model=tmp_path / "model")
    assert Model.load(tmp_path / "model").whole_images
    assert result.decision == "allow"
    assert len(result.evidence) == 1


def test_a_store_without_views_reads_them_from_the_files_and_gains_them_from_one_embed(model, tmp_path):
    file = flashing(tmp_path / "gifs/a.gif", 100)
    job = {"model": model, "store": tmp_path / "whole", "keep": False}
    memesift.embed(file, store=job["store"], whole_images=True)
    (from_file,) = memesift.score(**job)
    assert memesift.embed(store=job["store"]).encoded > 0
    file.unlink()
    (from_store,) = memesift.score(**job)
    assert from_file.frame == 1
    assert from_store.evidence == from_file.evidence


def test_forget_reaches_the_values_of_all_views(store, tmp_path):
    def count_values():
        with closing(sqlite3.connect(store / "catalog.sqlite")) as catalog:
            return catalog.execute("SELECT count(*) FROM entries WHERE input != ?", [NO_POST]).fetchone()

    before = count_values()
    file = flashing(tmp_path / "gifs/a.gif", 100)
    source = jsonl(file.with_name("rows.jsonl"), [{"id": "a", "img": file.name, "post": "one two three four. " * 20}])
    memesift.embed(source, store=store)
    assert count_values() != before
    memesift.forget("a", store=store)
    assert count_values() == before


def test_a_job_that_is_not_fast_makes_exact_values_where_it_can(model, store, tmp_path, monkeypatch):
    file = square(tmp_path / "new/a.png", RED, 100)
    job = {"model": model, "store": store, "dataset": "new"}
    list(memesift.score(file, fast=True, **job))
    seen = []
    encode = fakes.Pixels.encode

    def record_identity(self, batch):
        seen.append(self.identity)
        return encode(self, batch)

    monkeypatch.setattr(fakes.Pixels, "encode", record_identity)
    list(memesift.score(**job))
    assert seen == [Model.load(model).features["image"]]
