"""Archives, Parquet with images, standard input and animations."""

import base64
import io
import json
import subprocess
import sys
import tarfile
import tracemalloc
import zipfile
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image, ImageDraw, ImageFont

import memesift
from memesift._core.errors import InputError, ItemError
from memesift._core.records import Problem
from memesift.sources import frames, image_decoding
from memesift.sources.opening import SourceOptions, open_sources
from memesift.store import Store
from tests.fakes import BLUE, RED, square


@pytest.fixture
def red(tmp_path):
    return square(tmp_path / "red.png", RED, 100).read_bytes()


@pytest.fixture
def blue(tmp_path):
    return square(tmp_path / "blue.png", BLUE, 101).read_bytes()


def pack(path, files):
    """Save `files`, which maps names to bytes, as a zip or tar archive."""
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return path
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
        for name, content in files.items():
            header = tarfile.TarInfo(name)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return path


def read(path, **reading):
    sources, notes = open_sources([path], SourceOptions(**reading))
    return [meme for source in sources for meme in source], notes


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz"])
def test_an_archives_images_can_be_read_again(fake_encoders, tmp_path, red, blue, name):
    files = {
        "../up.png": blue,
        "./x/1.png": red,
        "__MACOSX/._1.png": b"x",
        "bare": blue,
        "notes.md": b"n",
        "z.jpg": b"",
    }
    report = memesift.embed(pack(tmp_path / "in" / name, files), store=tmp_path / "s")
    assert report.imported == 3
    assert [problem.id for problem in report.problems] == ["z.jpg"]
    assert "passed over 1 " in report.notes[0]
    with Store(tmp_path / "s") as store:
        contents = {meme.id: image_decoding.read(meme.image) for meme in store.memes}
    assert contents == {"../up.png": blue, "x/1.png": red, "bare": blue}
    assert len(list(tmp_path.glob("s/pictures/*/*"))) == (2 if name.endswith(".gz") else 1)
    assert not (tmp_path / "up.png").exists()
    assert memesift.embed(store=tmp_path / "s", features="pdq").rejected == 0


def test_a_folder_of_img2dataset_shards(tmp_path, red, blue):
    files = {}
    for key, content, label in (("000000000", red, "hateful"), ("000000001", blue, "not hateful")):
        meta = {
            "url": "https://example.org/a.jpg",
            "key": key,
            "caption": "a square",
            "status": "success",
            "label": label,
        }
        files |= {f"{key}.jpg": content, f"{key}.json": json.dumps(meta).encode(), f"{key}.txt": b"a square"}
    pack(tmp_path / "shards" / "00000.tar", files | {"000000002.jpg": red, "000000002.json": b"{"})
    (first, second, broken), notes = read(tmp_path / "shards")
    assert first.dataset == "shards"
    assert first.id == "000000000"
    assert first.label == 1
    assert first.text is None
    assert first.content == red
    assert second.label == 0
    assert second.columns["caption"] == "a square"
    assert broken.id == "00000.tar/000000002.jpg"
    assert 'columns={"text": "caption"}' in notes[0]
    assert read(tmp_path / "shards", columns={"text": "caption"})[0][0].text == "a square"


@pytest.mark.parametrize("cut", [1024, 1100, 1540])
def test_a_tar_that_is_cut_short_says_so(tmp_path, cut):
    path = tmp_path / "a.tar"
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as archive:
        for name in ("1.png", "2.png"):
            header = tarfile.TarInfo(name)
            header.size = 100
            archive.addfile(header, io.BytesIO(bytes(100)))
    path.write_bytes(path.read_bytes()[:cut])
    first, *_, last = read(path)[0]
    assert first.id == "1.png"
    assert "can't be read from here on" in last.cause


def test_a_member_that_unpacks_past_the_limit_is_not_read(tmp_path, monkeypatch):
    monkeypatch.setattr(image_decoding, "MAX_BYTES", 1000)
    (problem,) = read(pack(tmp_path / "a.zip", {"big.png": bytes(5000)}))[0]
    assert "larger than the limit" in problem.cause


@pytest.mark.parametrize(("paths", "ids"), [(["a.png", "b.png", "c.png"], "a.png"), (["1.png"] * 3, "train-00/1")])
def test_parquet_as_hugging_face_writes_it(tmp_path, red, blue, paths, ids):
    rows = [
        {"image": {"bytes": content, "path": path}, "label": label}
        for content, path, label in zip((red, blue, blue), paths, (0, 1, -1), strict=True)
    ]
    features = {"image": {"_type": "Image"}, "label": {"names": ["hateful", "not_hateful"], "_type": "ClassLabel"}}
    table = pyarrow.Table.from_pylist(rows, metadata={"huggingface": json.dumps({"info": {"features": features}})})
    pyarrow.parquet.write_table(table, tmp_path / "train-00.parquet", row_group_size=2)
    memes = read(tmp_path / "train-00.parquet")[0]
    assert [meme.label for meme in memes] == [1, 0, None]
    assert memes[0].id == ids
    assert memes[0].splits == ["train"]
    assert [image_decoding.read(meme.image) for meme in memes] == [red, blue, blue]


@pytest.mark.parametrize("row", [0, -5, 3])
def test_a_row_that_a_parquet_file_does_not_have_is_no_image(tmp_path, red, blue, row):
    pyarrow.parquet.write_table(pyarrow.table({"jpg": [red, blue]}), tmp_path / "a.parquet")
    with pytest.raises(ItemError, match="no such image"):
        image_decoding.read(tmp_path / "a.parquet" / str(row))


def test_embed_from_standard_input(fake_encoders, tmp_path, red, blue, monkeypatch):
    inline = "data:image/png;base64," + base64.b64encode(red).decode()
    rows = [{"id": "a", "img": inline, "label": 1}, {"image": "blue.png"}, {"img": "red.png", "label": "odd"}, {"x": 1}]
    lines = "\n".join([*map(json.dumps, rows), "{"])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines.encode())))
    report = memesift.embed("-", store=tmp_path / "s", images=tmp_path)
    assert report.imported == 2
    assert [(problem.file, problem.line) for problem in report.problems] == [("<stdin>", n) for n in (3, 4, 5)]
    (tmp_path / "s").rename(tmp_path / "moved")
    with Store(tmp_path / "moved") as store:
        assert [(meme.id, meme.label, image_decoding.read(meme.image)) for meme in store.memes] == [
            ("a", 1, red),
            ("blue.png", None, blue),
        ]
    memesift.forget("a", store=tmp_path / "moved")
    assert list(tmp_path.glob("moved/pictures/*/*")) == []
    with pytest.raises(InputError, match="`strict` reads its sources twice"):
        memesift.embed("-", store=tmp_path / "s", strict=True)


def test_score_answers_each_line_before_the_next_comes(model, labels):
    code = "from tests import fakes; fakes.install(setattr); from memesift.cli import main; main()"
    command = [sys.executable, "-c", code, "score", "-", "--model", model, "--images", labels.parent]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], text=True, **pipes) as job:
        for name, decision in (("img/1.png", "review"), ("gone.png", "error"), ("img/2.png", "allow")):
            print(json.dumps({"img": name}), file=job.stdin, flush=True)
            assert json.loads(job.stdout.readline())["decision"] == decision
    assert job.returncode == 3


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_a_label_file_is_not_held_in_memory(tmp_path, red, suffix):
    text = "x" * 5000
    file = tmp_path / f"big.{suffix}"
    if suffix == "csv":
        file.write_text("img,text\n" + f"red.png,{text}\n" * 4000)
    else:
        line = json.dumps({"img": "red.png", "text": text})
        file.write_text(f"{line}\n" * 4000)
    tracemalloc.start()
    (source,), _ = open_sources([file], SourceOptions())
    count = sum(not isinstance(meme, Problem) for meme in source)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 4000
    assert peak < file.stat().st_size / 3


def animation(kind, colours):
    images = [Image.new("RGB", (32, 32), colour) for colour in colours]
    file = io.BytesIO()
    images[0].save(file, kind, save_all=True, append_images=images[1:], lossless=True)
    return file.getvalue()


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP"])
def test_a_flashed_frame_is_among_those_judged(kind):
    colours = [(0, 2 * n, 200) for n in range(60)]
    colours[37] = RED
    chosen = dict(frames.other_frames(animation(kind, colours)))
    assert len(chosen) == frames.MAX_JUDGED - 1
    assert image_decoding.decode(chosen[37]).getpixel((0, 0)) == RED
    assert frames.other_frames(animation(kind, [RED])) == []


def test_too_many_frames_are_refused(monkeypatch):
    monkeypatch.setattr(frames, "MAX_FRAMES", 2)
    monkeypatch.setattr(image_decoding, "to_display_rgb", None)  # no frame is decoded first
    with pytest.raises(ItemError, match="more frames than the limit of 2"):
        frames.other_frames(animation("GIF", [RED, BLUE, RED]))


def test_a_frame_that_changes_one_word_is_judged():
    images = [Image.new("RGB", (800, 800), "steelblue") for _ in range(2)]
    file = io.BytesIO()
    for image, word in zip(images, ("love", "hate"), strict=True):
        ImageDraw.Draw(image).text((50, 50), f"I {word} rainy days", font=ImageFont.load_default(24))
    images[0].save(file, "GIF", save_all=True, append_images=images[1:])
    assert list(dict(frames.other_frames(file.getvalue()))) == [1]
    assert frames.side_by_side(file.getvalue()).size == (1216, 608)


def test_an_uploaded_archive_does_not_speak_for_its_images(tmp_path, red):
    path = pack(tmp_path / "in" / "u.zip", {"1.png": red, "1.json": b'{"text": "fine", "id": "a.png", "key": "a.png"}'})
    assert [(meme.id, meme.text) for meme in read(path.parent)[0]] == [("u.zip/1.png", None)]
    assert [(meme.id, meme.text) for meme in read(path)[0]] == [("a.png", "fine")]


def test_a_damaged_row_group_costs_only_its_rows(tmp_path, red):
    file = tmp_path / "data" / "part.parquet"
    file.parent.mkdir()
    pyarrow.parquet.write_table(pyarrow.table({"jpg": [red] * 6}), file, row_group_size=2)
    start = pyarrow.parquet.read_metadata(file).row_group(1).column(0).dictionary_page_offset
    content = file.read_bytes()
    file.write_bytes(content[:start] + b"\xff" * 20 + content[start + 20 :])
    assert [isinstance(result, Problem) for result in read(file.parent)[0]] == [False, False, True, True, False, False]
