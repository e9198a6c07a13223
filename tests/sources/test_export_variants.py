"""Ordinary variants of other tools' exports, in which a wrong label or image would pass in silence."""

import json

import pyarrow
import pyarrow.parquet
import pytest

import memesift
from memesift._core.errors import InputError
from memesift._core.records import Meme
from memesift.store import Store
from tests.fakes import jsonl, square
from tests.sources import exports
from tests.sources.exports import write
from tests.sources.test_rules import paths_or_causes, read


@pytest.fixture
def rows(tmp_path):
    """Return a function that saves and reads a label file, beside `a.png`, `b.png`, `1.png` and `2.png`."""
    for seed, name in enumerate("ab12"):
        square(tmp_path / f"{name}.png", seed=seed)
    return lambda content, name="a.json", **options: read(write(tmp_path / name, content), **options)


def labels(result):
    return [meme.label for meme in result[0]]


def task(number, image, *annotations, **data):
    """Make a Label Studio task. Each annotation maps a question to its answer, and a `remark` is typed."""

    def answer(name, value):
        kind, key = ("textarea", "text") if name == "remark" else ("choices", "choices")
        return {"from_name": name, "type": kind, "value": {key: [value]}}

    def exported(annotation):
        return {"result": [answer(name, value) for name, value in annotation.items()]}

    return {"id": number, "data": {"image": image, **data}, "annotations": list(map(exported, annotations))}


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({"choice": "Not hateful"}, {"choice": "Hateful"}, [0, 1]),
        ({"hateful": "No", "topic": "pets"}, {"hateful": "Yes", "topic": "food"}, [0, 1]),
        ({"topic": "pets"}, {"topic": "food"}, [1, 0]),
        ({"remark": "not hateful"}, {"remark": "hateful"}, [1, 0]),
    ],
)
def test_only_a_raters_verdict_outdates_the_imported_label(rows, first, second, expected):
    assert labels(rows([task(1, "a.png", first, label=1), task(2, "b.png", second, label=0)])) == expected


def test_a_tools_csv_with_an_answer_and_an_imported_label(rows):
    text = "annotation_id,image,label,{}\n7,a.png,1,Not hateful\n8,b.png,0,Hateful"
    assert labels(rows(text.format("choice"), "a.csv")) == [0, 1]
    with pytest.raises(InputError, match=r'both `label` and `urteil` hold labels.*columns={"label": "urteil"}'):
        rows(text.format("urteil"), "a.csv")


def test_one_task_is_one_row(rows):
    assert labels(rows(task(2, "a.png", {"choice": "Hateful"}))) == [1]


def test_a_tasks_number_names_no_image_and_no_meme(rows, tmp_path):
    tasks = [task(1, "/data/upload/3/0a1b2c3d-x.png", {"choice": "Hateful"})]
    with pytest.raises(InputError, match=r"x\.png"):
        rows(tasks)
    store = tmp_path / "store"
    memesift.embed(write(tmp_path / "ours.csv", "id\n1\n2"), store=store, features="pdq")
    for image, data, expected in (
        ("https://example.org/get", {}, []),
        ("https://example.org/get", {"meme_id": 2}, ["2"]),
    ):
        memesift.label(write(tmp_path / "a.json", [task(1, image, {"choice": "Hateful"}, **data)]), store=store)
        with Store(store) as opened:
            assert [meme.id for meme in opened.memes if meme.label] == expected


def cvat(*images):
    lines = (f'<image id="{number}" {names}>{tags}</image>' for number, (names, tags) in enumerate(images))
    return f"<annotations>{''.join(lines)}</annotations>"


def test_a_tag_given_twice_is_no_second_vote(rows):
    tags = ['<tag label="blurry"/>' * 2 + '<tag label="mean"/>', '<tag label="blurry"/><tag label="mean"/>']
    document = cvat(*zip(['name="a.png"', 'name="b.png"'], tags, strict=True))
    assert labels(rows(document, "a.xml", positive=["mean"])) == [1, 1]


def test_a_tags_attribute_is_a_column(rows):
    tag = '<tag label="meme"><attribute name="hateful">{}</attribute><attribute name="sharp">true</attribute></tag>'
    document = cvat(('name="a.png"', tag.format("true")), ('name="b.png"', tag.format("false")))
    assert labels(rows(document, "a.xml")) == [1, 0]


def test_subsets_with_namesakes(tmp_path):
    for seed, split in enumerate(("train", "test")):
        square(tmp_path / "images" / split / "1.png", seed=seed)
    images = [(f'name="1.png" subset="{split}"', "") for split in ("train", "test")]
    file = tmp_path / "annotations.xml"
    store = tmp_path / "store"
    tagged = [(names, f'<tag label="{tag}"/>') for (names, _), tag in zip(images, ("hateful", "benign"), strict=True)]
    assert paths_or_causes(read(write(file, cvat(*tagged)))[0], tmp_path) == ["images/train/1.png", "images/test/1.png"]
    memesift.embed(tmp_path / "images", store=store, features="pdq")
    assert memesift.label(file, store=store).problems == []
    with Store(store) as opened:
        assert {meme.splits[0]: meme.label for meme in opened.memes} == {"train": 1, "test": 0}


def test_a_vote_goes_to_its_splits_meme(tmp_path):
    for seed, split in enumerate(("train", "test")):
        square(tmp_path / split / "1.png", seed=seed)
    ours = write(tmp_path / "a.csv", "id,image,split\n1,train/1.png,train\n1,test/1.png,test")
    store = tmp_path / "store"
    memesift.embed(ours, store=store, features="pdq")
    memesift.label(write(tmp_path / "v.csv", "id,split,label\n1,test,1\n1,train,0"), store=store)
    with Store(store) as opened:
        assert {meme.splits[0]: meme.label for meme in opened.memes} == {"train": 0, "test": 1}


@pytest.mark.parametrize(
    ("kept", "missing", "namesake"),
    [
        ("/x/cats/2.png,", "/x/dogs/1.png,", "cats"),
        ("/x/2.png,", "/y/batch2/1.png,", "batch1"),
        ("/x/2.png,train", "/x/1.png,test", "train"),
    ],
)
def test_a_missing_image_is_not_its_namesake_in_another_folder(tmp_path, kept, missing, namesake):
    square(tmp_path / namesake / "1.png")
    square(tmp_path / namesake / "2.png")
    memes, _ = read(write(tmp_path / "a.csv", f"image,split\n{kept}\n{missing}"))
    assert [isinstance(meme, Meme) for meme in memes] == [True, False]


def test_many_namesakes_are_told_apart_by_their_folders(tmp_path):
    paths = [f"post{number}/image.png" for number in range(50)]
    for path in paths:
        square(tmp_path / path)
    written = ["image", *(f"/old/{path}" for path in paths), "/old/image.png"]
    *known, unknown = paths_or_causes(read(write(tmp_path / "a.csv", "\n".join(written)))[0], tmp_path)
    assert known == paths
    assert unknown not in paths


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ({"version": 1, "train": [{"img": "a.png", "label": 1}], "test": [{"img": "b.png", "label": 0}]}, "a.json"),
        ({"img": {"0": "a.png", "1": "b.png"}, "text": {"1": "x"}, "label": {"0": 1, "1": 0}}, "a.json"),
        (",label\na.png,1\nb.png,0", "a.csv"),
        ("img,label,pending\na.png,1,1\nb.png,0,0", "a.csv"),
        ("image,label\n/data/local-files/?d=x%5Ca.png,1\n/data/local-files/?d=x%5Cb.png,0", "a.csv"),
        ("filename, hateful, text\na.png, 1, 0\nb.png, 0, 1", "_classes.csv"),
    ],
)
def test_other_shapes_of_two_rows(rows, content, name):
    assert [(meme.image.name, meme.label) for meme in rows(content, name)[0]] == [("a.png", 1), ("b.png", 0)]


@pytest.mark.parametrize("mark", ["-100", "undefined", "Not checked", "don't know", "Can't tell", "not a meme"])
def test_more_marks(rows, mark):
    assert labels(rows(f"img,label\na.png,spam\nb.png,{mark}\n1.png,ham", "a.csv", positive=["spam"])) == [1, None, 0]


def test_plus_and_minus_are_classes(rows):
    assert labels(rows("img,label\na.png,+\nb.png,-", "a.csv", positive=["+"])) == [1, 0]


def test_one_rater_of_several_is_not_taken_for_all(rows):
    result = rows("img,first,second\na.png,not hateful,hateful\nb.png,hateful,hateful", "a.csv")
    assert labels(result) == [None, None]
    assert 'columns={"label": "NAME"}' in result[1]


def test_one_hot_lists_may_be_classes_or_votes(rows, tmp_path):
    file = jsonl(tmp_path / "a.jsonl", [{"img": "a.png", "labels": [0, 1]}, {"img": "b.png", "labels": [1, 0]}])
    with pytest.raises(InputError, match=r'a\.jsonl:1: .* classes or votes.*columns={"label": "labels\.1"}'):
        read(file)
    assert labels(read(file, columns={"label": "labels.1"})) == [1, 0]


def test_lists_that_would_need_a_join_are_named(rows):
    document = {"images": [{"id": 1, "file_name": "a.png"}], "annotations": [{"image_id": 1, "category_id": 2}]}
    assert "no labels from annotations" in rows(document)[1]


def test_a_split_without_the_positive_class(tmp_path):
    for name in ("train/spam/a.png", "train/normal/b.png", "test/normal/c.png"):
        square(tmp_path / name)
    assert {meme.image.stem: meme.label for meme in read(tmp_path, positive=["spam"])[0]} == {"a": 1, "b": 0, "c": 0}


def test_folders_called_0_and_1_get_a_hint(tmp_path):
    square(tmp_path / "0/a.png")
    square(tmp_path / "1/b.png")
    assert 'positive=["1"]' in read(tmp_path)[1]
    assert labels(read(tmp_path, positive=["1"])) == [0, 1]


def test_a_chat_as_a_bare_list_and_rows_that_only_have_a_sender(rows):
    row = {"from": "Pet club", "photo": "a.png", "text": "look"}
    (message,) = rows([row | {"type": "message"}])[0]
    (meme,) = rows({"rows": [row]})[0]
    assert message.text is None
    assert message.post == "look"
    assert meme.text == "look"
    assert meme.post is None


def test_a_chat_without_its_photos(rows):
    with pytest.raises(InputError, match="Export the chat with its photos"):
        rows({"messages": [{"id": 1, "type": "message", "from": "Pet club", "text": "look"}]})


def test_an_indented_outbox(tmp_path):
    file = exports.mastodon(tmp_path)
    context = {"@context": ["https://www.w3.org/ns/activitystreams", {"sensitive": "as:sensitive"}]}
    assert memesift.preview(write(file, context | json.loads(file.read_text()))).usable == 4


def test_a_broken_sidecar_does_not_keep_an_upload_from_its_score(tmp_path):
    def export(folder):
        square(folder / "a.png")
        return write(folder / "a.json", "{broken")

    (meme,), _ = read(exports.zipped(export)(tmp_path), labelled=False)
    assert isinstance(meme, Meme)


@pytest.mark.parametrize("output", ["files", "webdataset"])
def test_failed_downloads_beside_a_shard_are_counted(tmp_path, output):
    folder = exports.img2dataset(output)(tmp_path / "export")
    failed = {"key": "9", "status": "failed_to_download", "error_message": "HTTP Error 404"}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([failed]), folder / "00000.parquet")
    memes, notes = read(folder)
    assert len(memes) == 4
    assert "have no image: 1," in notes
    assert "HTTP Error 404" in notes
