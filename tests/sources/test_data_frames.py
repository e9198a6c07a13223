"""Data frames, Arrow tables and dicts give what the label file gives that they were read from."""

import multiprocessing
import pickle
import shutil
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

import memesift
from memesift._core.errors import InputError
from memesift.moderation.scoring import scorer as scorer_module
from memesift.store import Store
from tests import fakes
from tests.fakes import BLUE, RED, square
from tests.sources.exports import write

CSV = """id,image,text,post,label,split,likes,user,pinned
007,img/007.png,a red one,,1,train,3,one,True
8,img/8.png,,look here,0,train,,two,False
9,img/gone.png,lost,,0,test,5,,False
10,,,only words,,test,6,four,True
11,img/11.png,"two
lines",,,test,7,five,False
"""
FORMS = {
    "pandas": lambda frame: frame,
    "nullable": lambda frame: frame.convert_dtypes(),
    "indexed": lambda frame: frame.set_index("id"),
    "arrow": pyarrow.Table.from_pandas,
    "dicts": lambda frame: frame.to_dict("records"),
    "iterator": lambda frame: iter(frame.to_dict("records")),
}
COMPARED = ["id", "decision", "score", "text", "post", "columns.likes", "columns.user", "columns.pinned"]


@pytest.fixture
def file(tmp_path):
    for seed, (name, colour) in enumerate({"007": RED, "8": BLUE, "11": RED}.items()):
        square(tmp_path / "set" / "img" / f"{name}.png", colour, seed)
    return write(tmp_path / "set" / "posts.csv", CSV)


@pytest.fixture
def frame(file):
    return pandas.read_csv(file, dtype={"id": str})


def stored(store):
    with Store(store) as opened:
        return [
            (meme.dataset, meme.id, meme.image_hash, meme.text, meme.post, meme.label, meme.splits, meme.columns)
            for meme in opened.memes
        ]


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_embed_stores_what_the_file_gives(file, frame, form, tmp_path):
    of_file = memesift.embed(file, store=tmp_path / "a", features="pdq")
    of_frame = memesift.embed(form(frame), store=tmp_path / "b", images=file.parent, features="pdq")
    assert stored(tmp_path / "b") == stored(tmp_path / "a")
    assert [problem.cause for problem in of_frame.problems] == [problem.cause for problem in of_file.problems]
    assert str(of_frame.problems[0]).startswith("<data frame>:3: no such image")


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_score_and_the_scorer_give_the_files_results(model, file, frame, form, monkeypatch):
    expected = memesift.score(file, model=model).to_pandas()[COMPARED]
    monkeypatch.chdir(file.parent)
    pandas.testing.assert_frame_equal(memesift.score(form(frame), model=model).to_pandas()[COMPARED], expected)
    with memesift.Scorer(model) as scorer:
        pandas.testing.assert_frame_equal(scorer.score(form(frame)).to_pandas()[COMPARED], expected)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_label_takes_a_frame(file, form, tmp_path):
    memesift.embed(file, store=tmp_path / "s", features="pdq")
    votes = pandas.DataFrame({"id": [7, 8, 11], "verdict": [0, 1, None], "rater": ["x", "y", "x"]})
    report = memesift.label(form(votes), store=tmp_path / "s")
    assert report.votes == 2
    assert report.blank == 1
    assert report.raters == 2
    assert [meme[5] for meme in stored(tmp_path / "s")] == [0, 1, None, None]


IMAGES = {
    "path": lambda path: path,
    "bytes": lambda path: path.read_bytes(),
    "bytes with a path": lambda path: {"bytes": path.read_bytes(), "path": path.name},
    "only a path": lambda path: {"bytes": None, "path": str(path)},
    "pillow": lambda path: Image.fromarray(np.asarray(Image.open(path))),
}


@pytest.mark.parametrize("image", IMAGES.values(), ids=IMAGES)
@pytest.mark.parametrize("column", ["image", "content"])
def test_an_image_may_be_a_path_bytes_or_a_pillow_image(model, file, image, column, tmp_path):
    paths = [file.parent / "img" / name for name in ("007.png", "8.png")]
    rows = [{"id": path.stem, column: image(path), "label": number} for number, path in enumerate(paths)]
    rows.append({"id": "none", column: None})
    expected = [result.score for result in memesift.score(paths, model=model)]
    for source in (rows, iter(rows)):
        assert [result.score for result in memesift.score(source, model=model)] == pytest.approx([*expected, None])
    report = memesift.embed(pandas.DataFrame(rows), store=tmp_path / "s", features="pdq")
    assert report.imported == 2
    assert [problem.id for problem in report.problems] == ["none"]


def test_paths_and_bytes_in_one_column(model, file):
    path = file.parent / "img/8.png"
    results = list(memesift.score([{"shown": path.read_bytes()}, {"shown": str(path)}], model=model))
    assert results[0].score == results[1].score is not None


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ([Image.new("RGB", (4, 4))] * 2, "a list of images"),
        (np.zeros((4, 4, 3), np.uint8), "Image.fromarray"),
        (b"junk", "not an"),
    ],
)
def test_a_cell_that_is_no_image_fails_alone(model, file, cell, cause):
    rows = [{"image": cell}, {"image": (file.parent / "img/8.png").read_bytes()}]
    failed, scored = memesift.score(rows, model=model)
    assert cause in failed.error
    assert scored.decision == "allow"


@pytest.mark.parametrize(
    "row",
    [
        {"content": b"broken"},
        {"image": "gone.png", "logo": Image.new("RGB", (4, 4))},
        {"image": Image.new("RGB", (4, 4)), "image2": Image.new("RGB", (4, 4))},
        {"shown": "gone.png", "logo": Image.new("RGB", (4, 4))},
        {"photo": "gone"},
    ],
)
def test_a_post_is_not_allowed_without_a_look_at_its_image(model, row):
    with memesift.Scorer(model) as scorer:
        assert [result.decision for result in scorer.score([row | {"post": "hello"}])] == ["error"]


def test_the_scorer_refuses_a_column_that_is_not_there(model, frame):
    with memesift.Scorer(model) as scorer, pytest.raises(InputError, match="no 'bdy'"):
        scorer.score(frame, columns={"post": "bdy"})


def test_columns_without_a_role_may_hold_anything(model, file):
    row = {"image": file.parent / "img/8.png", "boxes": np.zeros((2, 4)), "meta": {"md5": b"1"}, "hash": b"12"}
    assert [result.decision for result in memesift.score([row], model=model)] == ["allow"]


def test_series_and_tuples_with_gaps(model, file, frame, monkeypatch):
    monkeypatch.chdir(file.parent)
    frame = frame[:2]
    with memesift.Scorer(model) as scorer:
        tuples = zip(frame.image, frame.text, frame.post, strict=True)
        assert [result.error for result in scorer.score(tuples)] == [None, None]
        assert [result.id for result in scorer.score(frame.image)] == frame.image.tolist()
        assert "decision" in scorer.score(frame[:0]).to_pandas()
    assert memesift.preview(frame.image).usable == 2


def test_a_wrapped_iterator_loses_no_row(file, frame):
    class Wrapped:
        rows = iter(frame.to_dict("records"))

        def __iter__(self):
            yield from self.rows

        def __len__(self):
            return 5

    assert memesift.preview(Wrapped(), images=file.parent).read == 5


def test_the_working_folder_is_not_searched(model, frame, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"none of its images in the working folder.*`images`"):
        memesift.score(frame, model=model)


@pytest.mark.parametrize("source", [{"image": "a.png"}, 7, [7], pandas.DataFrame({"image": []})])
def test_what_is_no_source(model, source):
    with pytest.raises(InputError, match=r"Expected|holds no rows"):
        memesift.score(source, model=model)


def test_the_users_columns_are_columns_in_parquet(model, file, frame, tmp_path):
    memesift.write_scores(frame, images=file.parent, model=model, out=tmp_path / "r.parquet")
    results = pyarrow.parquet.read_table(tmp_path / "r.parquet")
    assert results["columns.user"].to_pylist() == ["one", "two", None, "four", "five"]
    assert "columns" not in results.column_names


def test_a_copy_of_a_scorer_loads_once(model, file, monkeypatch, tmp_path):
    monkeypatch.chdir(model.parent)
    with memesift.Scorer(model.name) as scorer:
        (expected,) = scorer.score([file.parent / "img/007.png"])
        sent = pickle.dumps(scorer)
    monkeypatch.chdir(file.parent)
    loads = []
    choose = scorer_module.choose_model

    def counted(*arguments):
        loads.append(arguments)
        return choose(*arguments)

    monkeypatch.setattr(scorer_module, "choose_model", counted)
    for _ in range(3):
        with pickle.loads(sent) as copy:
            assert [result.score for result in copy.score(["img/007.png"])] == [expected.score]
    assert len(loads) == 1


def test_a_copy_refuses_a_model_that_has_changed(model, store, tmp_path):
    shutil.copytree(model, tmp_path / "own")
    with memesift.Scorer(tmp_path / "own") as scorer:
        copy = pickle.loads(pickle.dumps(scorer))
    memesift.train(store=store, out=tmp_path / "own", head="lightgbm")
    with pytest.raises(InputError, match="has changed"):
        copy.score([])


def test_a_scorer_works_in_another_process(model, file, frame):
    with memesift.Scorer(model) as scorer:
        expected = [result.score for result in scorer.score(frame, images=file.parent)]
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            assert pool.submit(fakes.scores_of, scorer, frame, file.parent).result() == expected
