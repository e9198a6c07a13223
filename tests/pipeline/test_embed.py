"""`embed` encodes only what is missing, settles ids, and lists the rows that it can't use."""

import shutil

import pytest

import memesift
from memesift._core.errors import CheckpointError, InputError
from memesift.embedder import checkpoints, registry
from memesift.store import Store
from tests import fakes
from tests.fakes import BLUE, jsonl, square

pytestmark = pytest.mark.usefixtures("fake_encoders")


def stored(folder):
    """Return a store's memes by id."""
    with Store(folder) as store:
        return {meme.id: meme for meme in store.memes}


def test_only_what_is_missing_is_encoded(labels, tmp_path):
    store = tmp_path / "store"
    assert memesift.embed(labels, store=store).encoded == 180
    before = (store / "catalog.sqlite").read_bytes()
    assert memesift.embed(labels, store=store).encoded == 0
    assert (store / "catalog.sqlite").read_bytes() == before
    assert memesift.embed(store=store, features="image,text").encoded == 60
    copy = shutil.copytree(labels.parent, tmp_path / "copy")
    report = memesift.embed(copy / labels.name, store=store)
    assert report.encoded == 0
    assert report.memes == 120
    assert report.features == ["image", "sbert", "stance", "text"]
    square(copy / "new.png", seed=999)
    more = jsonl(copy / "more.jsonl", [{"img": "new.png", "text": "warm square 1"}])
    assert memesift.embed(more, store=store).encoded == 1


def test_reposts_are_encoded_once_and_keep_their_own_labels(tmp_path):
    square(tmp_path / "a.png")
    file = jsonl(tmp_path / "a.jsonl", [{"id": n, "img": "a.png", "text": "hi", "label": n % 2} for n in range(700)])
    assert memesift.embed(file, store=tmp_path / "s").encoded == 3
    assert [meme.label for meme in stored(tmp_path / "s").values()] == [0, 1] * 350


def test_ocr_runs_only_for_memes_without_text(tmp_path):
    square(tmp_path / "a.png")
    square(tmp_path / "b.png", BLUE)
    file = jsonl(tmp_path / "a.jsonl", [{"img": "a.png", "text": "null"}, {"img": "b.png", "text": " "}])
    assert memesift.embed(file, store=tmp_path / "s", features="image").encoded == 2
    assert memesift.embed(store=tmp_path / "s", features="sbert").encoded == 1 + 2
    texts = [(meme.text, meme.text_source) for meme in stored(tmp_path / "s").values()]
    assert texts == [("null", "given"), ("printed blue", "ocr")]
    assert memesift.embed(file, store=tmp_path / "s").encoded == 0


@pytest.fixture
def messy(tmp_path):
    square(tmp_path / "a.png")
    square(tmp_path / "b.png", BLUE)
    (tmp_path / "cut.png").write_bytes((tmp_path / "a.png").read_bytes()[:60])
    pairs = [(1, "a.png"), (2, "cut.png"), (3, "gone.png"), (1, "b.png"), (4, "b.png")]
    file = jsonl(tmp_path / "a.jsonl", [{"id": id, "img": name, "text": "hi"} for id, name in pairs])
    file.write_text(file.read_text() + "{oops\n")
    return file


@pytest.mark.parametrize("features", ["image,sbert", "sbert"])
def test_bad_rows_are_listed_while_the_rest_go_on(messy, tmp_path, features):
    report = memesift.embed(messy, store=tmp_path / "s", features=features)
    assert report.read == 6
    assert report.imported == 2
    assert report.rejected == 4
    assert list(stored(tmp_path / "s")) == ["1", "4"]
    causes = {2: "damaged", 3: "no such image", 4: "repeats line 1", 6: "invalid JSON"}
    for problem, (line, cause) in zip(report.problems, causes.items(), strict=True):
        assert str(problem).startswith(f"{messy}:{line}: ")
        assert cause in problem.cause


def test_strict_stops_before_any_encoder_loads(messy, tmp_path, monkeypatch):
    fakes.forbid_networks(monkeypatch.setattr)
    with pytest.raises(InputError, match=r"(?s)4 inputs.*:2: .*:3: .*:4: .*:6: "):
        memesift.embed(messy, store=tmp_path / "s", strict=True)
    assert stored(tmp_path / "s") == {}


def test_one_meme_in_two_splits_and_two_spellings(tmp_path):
    square(tmp_path / "img/08291.png")
    row = {"img": "img/08291.png", "text": "hi", "label": 1}
    seen = jsonl(tmp_path / "dev_seen.jsonl", [row | {"id": "08291"}])
    memesift.embed([seen, jsonl(tmp_path / "dev_unseen.jsonl", [row | {"id": 8291}])], store=tmp_path / "s")
    assert {id: meme.splits for id, meme in stored(tmp_path / "s").items()} == {"08291": ["dev_seen", "dev_unseen"]}
    clash = jsonl(tmp_path / "other.jsonl", [row | {"id": "08291", "label": 0}])
    assert "another label" in memesift.embed([seen, clash], store=tmp_path / "s").problems[0].cause


def test_a_name_that_recurs_with_another_image_is_another_meme(tmp_path):
    files = []
    for seed, split in enumerate(["train", "test"]):
        square(tmp_path / split / "1.jpg", seed=seed)
        files.append(jsonl(tmp_path / split / f"{split}.jsonl", [{"file_name": "1.jpg", "text": split}]))
    for job in (files, files[::-1], files[1:]):
        report = memesift.embed(job, store=tmp_path / "s")
        assert {id: meme.text for id, meme in stored(tmp_path / "s").items()} == {
            "1.jpg": "train",
            "test/1.jpg": "test",
        }
        assert "'test/1.jpg'" in report.notes[0]


def test_a_later_job_corrects_and_never_erases(tmp_path):
    square(tmp_path / "a.png")
    file = tmp_path / "a.jsonl"
    store = tmp_path / "s"
    memesift.embed(
        jsonl(file, [{"img": "a.png", "text": "hi", "label": 0, "mood": "calm", "split": "train"}]), store=store
    )
    assert memesift.embed(jsonl(file, [{"img": "a.png", "label": 1, "split": "test"}]), store=store).encoded == 0
    assert memesift.embed(tmp_path / "a.png", store=store).encoded == 0
    meme = stored(store)["a.png"]
    assert meme.text == "hi"
    assert meme.label == 1
    assert meme.splits == ["test"]
    assert meme.columns == {"label": "1", "mood": "calm"}


def test_a_split_outlives_a_job_that_names_none(tmp_path):
    square(tmp_path / "gold/a.png")
    memesift.embed(tmp_path / "gold", store=tmp_path / "s", split="test")
    memesift.embed(tmp_path / "gold", store=tmp_path / "s", features="text")
    assert stored(tmp_path / "s")["a.png"].splits == ["test"]


def test_files_join_by_id_without_ocr(tmp_path):
    square(tmp_path / "7.jpg")
    files = [
        jsonl(tmp_path / "l.jsonl", [{"id": 7, "label": 1}]),
        jsonl(tmp_path / "t.jsonl", [{"id": 7, "text": "hi"}]),
    ]
    assert memesift.embed(files, store=tmp_path / "s").encoded == 3
    assert [(meme.text, meme.label) for meme in stored(tmp_path / "s").values()] == [("hi", 1)]


def test_swapped_images_keep_their_vectors(store, labels):
    first = labels.parent / "img/0.png"
    last = labels.parent / "img/59.png"
    spare = first.rename(labels.parent / "img/spare.png")
    last.rename(first)
    spare.rename(last)
    assert "2 images have changed" in memesift.embed(labels, store=store).notes[0]
    assert [feature.memes for feature in memesift.info(store=store).features] == [60, 60, 60]


def test_an_image_that_changed_is_not_encoded_under_its_old_hash(store, labels):
    square(labels.parent / "img/3.png", seed=999)
    (problem,) = memesift.embed(store=store, features="image.other=owner/other").problems
    assert problem.id == "m3"
    assert "has changed" in problem.cause


def test_a_name_keeps_its_checkpoint_and_variants_sit_beside_it(store, labels, monkeypatch):
    with pytest.raises(InputError, match=r'features="image\.NAME=owner/other'):
        memesift.embed(labels, store=store, features="image=owner/other")
    assert memesift.embed(labels, store=store, features="image.other=owner/other").encoded == 60
    monkeypatch.setattr(checkpoints, "resolve", lambda name: (name, "a newer commit"))
    assert memesift.embed(labels, store=store, features="image,image.other=owner/other").encoded == 0


def test_a_checkpoint_that_will_not_load_takes_no_name(labels, tmp_path, monkeypatch):
    def refuse(identity, device):
        raise CheckpointError("no")

    monkeypatch.setattr(registry, "load", refuse)
    with pytest.raises(CheckpointError):
        memesift.embed(labels, store=tmp_path / "s", features="image=owner/typo")
    assert memesift.info(store=tmp_path / "s").features == []


def test_repair_encodes_only_what_was_damaged(store):
    (store / memesift.info(store=store).features[0].array / "c.0.0").unlink()
    assert memesift.info(store=store, verify=True).damage == ["image: 60 values are damaged"]
    assert memesift.embed(store=store, repair=True).encoded == 60
    assert memesift.info(store=store, verify=True).damage == []


def test_a_store_leaves_a_users_images_alone(store, tmp_path):
    images = [square(folder / "pictures/01/a.png") for folder in (tmp_path, store)]
    with pytest.raises(InputError, match="Name a new folder"):
        memesift.embed(tmp_path / "pictures", store=tmp_path)
    assert memesift.embed(store / "pictures", store=store).imported == 1
    assert [file.exists() for file in images] == [True, True]


def test_features_of_an_earlier_image_decoder_stay_in_use(model, store, labels, monkeypatch):
    monkeypatch.setattr("memesift.pipeline.views.viewer.DECODER_VERSION", 2)
    new = fakes.square(labels.with_name("new.png"), seed=500)
    assert memesift.embed(new, store=store).imported == 1
    assert next(iter(memesift.score(new, model=model))).error is None
