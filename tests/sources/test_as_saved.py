"""Label files and folders as people save them, and past the limits."""

import csv
import gzip
import io
import json
import subprocess
import sys
import tarfile
import zipfile

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import memesift
from memesift._core.errors import InputError
from memesift._core.records import Meme, Problem
from memesift.sources import frames
from memesift.sources.opening import SourceOptions, open_sources
from memesift.sources.reader import Reader
from memesift.sources.readers import archive_members, document, workbook
from memesift.sources.readers.formats import open_table
from tests.fakes import square

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def read(*paths, **reading):
    return [meme for source in open_sources(paths, SourceOptions(**reading))[0] for meme in source]


def test_a_workbook(tmp_path):
    square(tmp_path / "007.png")
    square(tmp_path / "b.png")
    book = openpyxl.Workbook()
    for row in (
        ["Our memes"],
        [],
        [" ID", "Text", None, "Label"],
        [7, "NA", None, True],
        [],
        ["b", "two\nlines", "x", 0.0],
    ):
        book.active.append(row)
    book.active["A4"].number_format = "000"
    book.create_sheet("notes").append(["nothing here"])
    file = tmp_path / "labels.csv"
    book.save(file)
    assert [(meme.id, meme.image.name, meme.text, meme.label, meme.line) for meme in read(file)] == [
        ("007", "007.png", "NA", 1, 4),
        ("b", "b.png", "two\nlines", 0, 6),
    ]
    book.create_sheet("more").append(["id"])
    book.save(file)
    with pytest.raises(InputError, match="Sheet and more list memes"):
        read(file)


def folder_and_zip(folder, *names):
    """Save images with these names in a folder and in a zip archive beside it, and return the folder."""
    with zipfile.ZipFile(folder.with_suffix(".zip"), "w") as archive:
        for name in names:
            archive.write(square(folder / name), f"{folder.name}/{name}")
    return folder


@pytest.mark.parametrize("suffix", ["", ".zip"])
def test_folders_named_after_their_class(tmp_path, suffix):
    names = ["1/a.png", "test/Not Hateful/x/a.png", "train/hateful/a.png", "train/not_hateful/a.png"]
    source = folder_and_zip(tmp_path / "hatespeech", *names).with_suffix(suffix)
    expected = [(None, []), (0, ["test"]), (1, ["train"]), (0, ["train"])]
    assert [(meme.label, meme.splits) for meme in read(source)] == expected
    assert {(meme.label, *meme.splits) for meme in read(source, labelled=False)} == {(None,)}


def test_class_folders_as_sources(tmp_path):
    folder = folder_and_zip(tmp_path / "set", "test/hateful/a.png", "test/not_hateful/a.png") / "test"
    for sources in ([folder], sorted(folder.iterdir())):
        assert [(meme.dataset, meme.label, *meme.splits) for meme in read(*sources)] == [
            ("set", 1, "test"),
            ("set", 0, "test"),
        ]


@pytest.mark.parametrize("suffix", ["", ".zip"])
def test_one_class_alone_may_be_a_topic(tmp_path, suffix):
    source = folder_and_zip(tmp_path / "set", "hate/a.png", "other/a.png").with_suffix(suffix)
    assert [meme.label for meme in read(source)] == [None, None]
    assert 'positive=["hate"]' in open_sources([source], SourceOptions())[1][0]
    assert [meme.label for meme in read(source, positive=["hate"])] == [1, 0]
    assert [meme.label for meme in read(source, positive=["other"])] == [0, 1]


def test_folders_below_and_beside_a_class(tmp_path):
    names = ["holdout/a.png", "train/hateful/misogynous/a.png", "train/hateful/other/a.png", "train/not_hateful/a.png"]
    folder = tmp_path / "training_data"
    archive = folder_and_zip(folder, *names).with_suffix(".zip")
    expected = [(None, "holdout"), (1, "train"), (1, "train"), (0, "train")]
    for source, positive in ((folder, []), (folder, ["hateful"]), (archive, [])):
        assert [(meme.label, *meme.splits) for meme in read(source, positive=positive)] == expected
    archive.rename(folder / "train/hateful/upload.zip")
    assert [(meme.label, *meme.splits) for meme in read(folder)[4:]] == [(1, "train")] * 4
    assert read(square(tmp_path / "hate/a.png").parent)[0].dataset == "hate"


def test_limits_on_whole_files(tmp_path, monkeypatch):
    archive = folder_and_zip(tmp_path / "set", "a.png", "b.png").with_suffix(".zip")
    monkeypatch.setattr(archive_members, "MAX_MEMBERS", 1)
    meme, problem = read(archive)
    assert isinstance(meme, Meme)
    assert "more members" in problem.cause
    monkeypatch.setattr(document, "MAX_DOCUMENT", 10)
    monkeypatch.setattr(workbook, "MAX_UNPACKED", 10)
    (tmp_path / "a.json").write_text('{"rows": [{"img": "set/a.png"}]}')
    openpyxl.Workbook().save(tmp_path / "a.xlsx")
    for name in ("a.json", "a.xlsx"):
        with pytest.raises(InputError, match="past the limit"):
            read(tmp_path / name)
    moving = io.BytesIO()
    Image.new("RGB", (8, 8)).save(moving, "GIF", append_images=[Image.new("RGB", (8, 8), "red")])
    monkeypatch.setattr(frames, "MAX_PIXELS", 100)
    with pytest.raises(InputError, match="more frames"):
        frames.other_frames(moving.getvalue())


def test_an_archive_writes_nothing_outside_the_store(fake_encoders, tmp_path):
    file = square(tmp_path / "in/a.png").with_name("a.tar.gz")
    with tarfile.open(file, "w:gz") as archive:
        for name in ("../up.png", f"{tmp_path}/absolute.png"):
            header = tarfile.TarInfo(name)
            header.size = (tmp_path / "in/a.png").stat().st_size
            archive.addfile(header, io.BytesIO((tmp_path / "in/a.png").read_bytes()))
    assert memesift.embed(file, store=tmp_path / "store").imported == 2
    assert [path.name for path in tmp_path.rglob("*.png")] == ["a.png"]


def test_texts_that_look_like_nothing_stay(tmp_path):
    square(tmp_path / "a.png")
    (tmp_path / "a.csv").write_text("id,img,text\n1,a.png,None\n2,a.png,NA\n3,a.png,null\n")
    assert [meme.text for meme in read(tmp_path / "a.csv")] == ["None", "NA", "null"]


def test_what_a_spreadsheet_did_to_a_cell(tmp_path):
    square(tmp_path / "a.png")
    book = openpyxl.Workbook()
    for row in (["Name", "ours"], ["shown", "text"], ["a.png", "#NAME?"]):
        book.active.append(row)
    file = tmp_path / "labels.xlsx"
    book.save(file)
    (problem,) = read(file, columns={"image": "shown"})
    assert problem.line == 3
    assert "spreadsheet's error" in problem.cause
    book.active["B3"] = "=A3"
    book.save(file)
    with pytest.raises(InputError, match=r"labels\.xlsx:3: a formula has no result"):
        read(file, columns={"image": "shown"})


def test_a_damaged_shard_in_a_folder_is_listed(tmp_path):
    (tmp_path / "part.parquet").write_bytes(b"PAR1 cut short")
    (problem,) = read(tmp_path)
    assert "not a readable Parquet" in problem.cause


CELLS = st.text(st.characters(codec="cp1252", exclude_categories=["Cc"], include_characters="\n\t"), max_size=12)


@SEEDED
@given(
    texts=st.lists(CELLS, min_size=1, max_size=6),
    delimiter=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    ending=st.sampled_from(["\n", "\r\n"]),
    title=st.booleans(),
)
def test_what_a_csv_writer_wrote_comes_back(tmp_path_factory, texts, delimiter, encoding, ending, title):
    rows = [["img", "text", "n"], *([f"{n}.png", text, "1"] for n, text in enumerate(texts))]
    if title:
        rows.insert(0, ["A title"])
    written = io.StringIO()
    csv.writer(written, delimiter=delimiter, lineterminator=ending).writerows(rows)
    file = tmp_path_factory.getbasetemp() / "any.csv"
    file.write_bytes(written.getvalue().encode(encoding))
    cells = [row.cells.get("text", "") for row in Reader(open_table(file, SourceOptions())).rows()]
    assert cells == [text if text.strip() else "" for text in texts]


PIECES = [
    b'{"img": "a.png"}',
    b"img,text\n",
    b"a.png",
    b"\n",
    b"\r",
    b'"',
    b",",
    b"[",
    b"]",
    b"{",
    b"\0",
    b"\xff\xfe",
    b"\xe9",
]


@SEEDED
@given(
    st.lists(st.sampled_from([*PIECES, b"PAR1", b"PK\3\4", b"data:", b"\\ud800"]) | st.binary(max_size=4), max_size=12)
)
def test_any_bytes_give_rows_or_a_clear_error(tmp_path_factory, pieces):
    folder = tmp_path_factory.getbasetemp() / "fuzz"
    square(folder / "a.png")
    (folder / "labels").write_bytes(b"".join(pieces))
    try:
        results = read(folder / "labels")
    except InputError as error:
        results = [Problem(str(error), None, None, "")]
    assert all(isinstance(result, Meme) or "labels" in result.file for result in results)


CAPPED = """
import resource, sys
from pathlib import Path
from memesift.sources.opening import SourceOptions, open_sources
resource.setrlimit(resource.RLIMIT_DATA, (1_500_000_000,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for source in open_sources(list(map(Path, sys.argv[1:])), SourceOptions())[0]:
    for meme in source:
        print(getattr(meme, "cause", "fine"))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs resource limits")
def test_past_a_limit_only_that_item_is_refused(tmp_path):
    square(tmp_path / "a.png")
    with (tmp_path / "rows.jsonl").open("w") as file:
        for row in ({"text": "x" * 100_001}, {"vector": [0] * 6000}, {}):
            print(json.dumps({"img": "a.png"} | row), file=file)
        file.truncate(file.tell() + 150_000_000)
        file.seek(0, 2)
        file.write('\n{"img": "a.png"}')
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("big.png", bytes(100_000_001))
    for name, kind in (("member.tar.gz", tarfile.REGTYPE), ("header.tar.gz", tarfile.XHDTYPE)):
        header = tarfile.TarInfo("big.png")
        header.type = kind
        header.size = 4 * 10**9
        (tmp_path / name).write_bytes(gzip.compress(header.tobuf() + bytes(4096)))
    names = ["rows.jsonl", "a.zip", "member.tar.gz", "header.tar.gz"]
    said = subprocess.check_output([sys.executable, "-c", CAPPED, *(tmp_path / name for name in names)], text=True)
    expected = ["100,000 char", "5,000", "fine", "140 million", "fine", "100 MB", "2 GB", "1 MB"]
    for part, line in zip(expected, said.splitlines(), strict=True):
        assert part in line
