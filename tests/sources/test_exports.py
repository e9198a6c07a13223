"""Other tools' exports give the memes and labels of a clean CSV, in `embed` and in `label`."""

import json

import pyarrow
import pyarrow.parquet
import pytest

import memesift
from memesift._core.errors import InputError
from memesift._core.records import digest
from memesift.store import Store
from tests.fakes import square
from tests.sources import exports
from tests.sources.exports import CHATS, MEMES, WITH_VERDICTS, write

LABELS = {name: label for name, label, _ in MEMES}


@pytest.fixture
def stored(tmp_path):
    """Return a function that gives the store's memes by name, which it tells from their images' contents."""
    names = {}
    for name in LABELS:
        image = exports.image(tmp_path / "own" / f"{name}.png", name)
        names[digest(image.read_bytes())] = name

    def read():
        with Store(tmp_path / "store") as store:
            memes = list(store.memes)
        assert len(memes) == len({meme.image_hash for meme in memes})
        return {names[meme.image_hash]: meme for meme in memes}

    return read


@pytest.fixture
def embed(tmp_path):
    return lambda *sources, **options: memesift.embed(sources, store=tmp_path / "store", features="pdq", **options)


@pytest.mark.parametrize("export", [exports.clean_csv, *WITH_VERDICTS.values()], ids=["CSV", *WITH_VERDICTS])
def test_embed_reads_an_export_as_it_comes(tmp_path, embed, stored, export):
    source = export(tmp_path / "export")
    report = embed(source)
    assert report.problems == []
    assert {name: meme.label for name, meme in stored().items()} == LABELS
    splits = memesift.preview(source).splits
    assert sum(split.memes for split in splits) == 4
    assert sum(split.positive for split in splits) == 1
    assert sum(split.negative for split in splits) == 2


@pytest.mark.parametrize("export", WITH_VERDICTS.values(), ids=WITH_VERDICTS)
def test_label_reads_an_export_as_it_comes(tmp_path, embed, stored, export):
    """The store's ids are small numbers in another order, as a tool's own may be."""
    exports.frame(tmp_path / "ours")
    rows = [f"{number},img/{name}.png" for number, name in enumerate(reversed(LABELS))]
    embed(write(tmp_path / "ours/a.csv", "\n".join(["id,image", *rows])))
    report = memesift.label(export(tmp_path / "export"), store=tmp_path / "store")
    assert report.problems == []
    assert {name: meme.label for name, meme in stored().items()} == LABELS


@pytest.mark.parametrize("name", [name for name in WITH_VERDICTS if name.startswith(("CVAT", "Robo", "imagef"))])
def test_an_exports_splits(tmp_path, embed, stored, name):
    embed(WITH_VERDICTS[name](tmp_path / "export"))
    assert {name: meme.splits for name, meme in stored().items()} == {name: [split] for name, _, split in MEMES}


def test_label_studios_exports_name_the_same_raters(tmp_path, embed):
    embed(exports.clean_csv(tmp_path / "ours"))
    names = ["Label Studio's JSON of uploads", "Label Studio's CSV", "Label Studio's JSON-MIN"]
    for number, name in enumerate(names):
        report = memesift.label(WITH_VERDICTS[name](tmp_path / str(number)), store=tmp_path / "store")
        assert report.votes == 9
        assert report.blank == 1
        assert report.raters == 3
    with Store(tmp_path / "store") as store:
        assert [store.votes.count(rater) for rater in ("1", "2", "3", "1.0")] == [3, 3, 3, 0]


@pytest.mark.parametrize("column", ["topic", "annotations.topic", "annotations.0.result.0.value.choices.0"])
def test_a_nested_field_is_a_column(tmp_path, embed, stored, column):
    source = WITH_VERDICTS["Label Studio's JSON of uploads"](tmp_path / "export")
    embed(source, columns={"image": "data.image", "label": column}, positive=["animals"])
    assert [meme.label for meme in stored().values()] == [1, 1, 1, None]


def test_a_tools_unknown_classes_need_positive(tmp_path, embed, stored):
    file = exports.cvat_xml(tmp_path / "export")
    write(file, file.read_text().replace("Not hateful", "fine").replace("Hateful", "mean"))
    with pytest.raises(InputError, match=r"annotations\.xml:7: can't tell .* positive="):
        embed(file)
    embed(file, positive=["mean"])
    assert {name: meme.label for name, meme in stored().items()} == LABELS


def test_cvats_zip_without_images(tmp_path, embed, stored):
    xml = exports.cvat_xml(tmp_path / "ours").read_text()
    archive = exports.zipped(lambda folder: write(folder / "annotations.xml", xml))
    embed(tmp_path / "ours/images")
    assert memesift.label(archive(tmp_path / "export"), store=tmp_path / "store").votes == 3
    assert memesift.preview(tmp_path / "export/export.zip", images=tmp_path / "ours").usable == 4
    assert {name: meme.label for name, meme in stored().items()} == LABELS


@pytest.mark.parametrize("export", CHATS.values(), ids=CHATS)
def test_a_chats_words_are_posts_and_its_other_messages_are_counted(tmp_path, embed, stored, export):
    report = embed(export(tmp_path / "export"))
    assert report.read == 4
    assert report.problems == []
    assert sorted(stored()) == sorted(LABELS)
    for name, meme in stored().items():
        assert (meme.text, meme.post) in [(None, f"look at this {name}"), (None, "look at this & that")]
    assert any("messages without an image" in note for note in report.notes)


def test_another_list_of_a_document_is_named_and_can_be_chosen(tmp_path):
    file = exports.telegram_account(tmp_path)
    assert 'columns={"rows": "profile_pictures"}' in memesift.preview(file).notes[0]
    assert memesift.preview(file, columns={"rows": "profile_pictures"}).usable == 1
    with pytest.raises(InputError, match=r"no such list. Its lists are profile_pictures, chats\.list, "):
        memesift.preview(file, columns={"rows": "posts"})


def test_a_row_of_a_document_knows_its_line(tmp_path):
    file = exports.telegram(tmp_path)
    (tmp_path / "photos/owl.png").unlink()
    (problem,) = memesift.preview(file).problems
    assert '"id": 6' in file.read_text().splitlines()[problem.line]


@pytest.mark.parametrize("indent", [None, 1])
def test_rows_inside_an_object_and_an_object_that_is_a_row(tmp_path, indent):
    square(tmp_path / "a.png")
    square(tmp_path / "b.png")
    rows = [{"id": 1, "photo": "a.png", "text": "one"}, {"id": 2, "photo": "b.png", "text": "two"}]
    for document, texts in (
        ({"name": "Pet club", "id": 77, "messages": rows}, ["one", "two"]),
        ({"img": "a.png", "text": "own", "similar": rows}, ["own"]),
        ({"id": "a", "text": "own", "boxes": [{"id": 1}]}, ["own"]),
        ({"data": [{"id": "a", "text": "by id"}]}, ["by id"]),
    ):
        (source,) = memesift.preview(write(tmp_path / "a.json", json.dumps(document, indent=indent))).sources
        assert [row.text for row in source.first_rows] == texts


def test_img2datasets_failed_rows_give_its_own_cause(tmp_path):
    rows = [
        {"key": "0", "jpg": square(tmp_path / "a.png").read_bytes(), "status": "success", "error_message": None},
        {"key": "1", "jpg": None, "status": "failed_to_download", "error_message": "HTTP Error 404: Not Found"},
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "00000.parquet")
    (problem,) = memesift.preview(tmp_path / "00000.parquet").problems
    assert problem.id == "1"
    assert problem.cause == "has no image, since it failed to download: HTTP Error 404: Not Found"


def test_a_missing_text_column_is_noted_once_and_without_a_tools_records(tmp_path):
    image = square(tmp_path / "a.png")
    shards = tmp_path / "shards"
    shards.mkdir()
    for number in range(3):
        table = pyarrow.Table.from_pylist([{"jpg": image.read_bytes(), "label": 1, "words": "hi"}])
        pyarrow.parquet.write_table(table, shards / f"{number}.parquet")
    answer = {"type": "choices", "from_name": "choice", "value": {"choices": ["hateful"]}}
    task = {"id": 1, "data": {"image": "a.png", "words": "hi"}, "annotations": [{"lead_time": 2, "result": [answer]}]}
    tasks = tmp_path / "tasks.json"
    write(tasks, [task])
    for source, spare in ((shards, "words"), (tasks, "data.words")):
        (note,) = (note for note in memesift.preview(source).notes if "no text column" in note)
        assert f"among {spare}, use" in note


def test_a_hub_dataset_is_named_after_its_repository(tmp_path):
    folder = tmp_path / "pets" / "data"
    folder.mkdir(parents=True)
    table = pyarrow.Table.from_pylist([{"image": square(tmp_path / "a.png").read_bytes()}])
    file = folder / "train-00000-of-00001.parquet"
    pyarrow.parquet.write_table(table, file)
    assert [memesift.preview(source).splits[0].dataset for source in (file, folder, folder.parent)] == ["pets"] * 3
