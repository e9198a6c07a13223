"""Files in which a guess would give a wrong image, label or post."""

import base64
import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

import memesift
from memesift._core import text_files
from memesift._core.errors import InputError
from memesift._core.records import Meme
from memesift.pipeline.text.plain import make_plain
from memesift.pipeline.training import examples
from memesift.sources import tools
from memesift.sources.reader import Reader
from memesift.sources.readers import delimited, json_rows
from tests.fakes import jsonl, square
from tests.sources import exports
from tests.sources.exports import write
from tests.sources.test_rules import read


@pytest.fixture
def folder(tmp_path):
    for seed, name in enumerate("abc"):
        square(tmp_path / "media" / f"{name}.png", seed=seed)
    return tmp_path


def table(path, *rows):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return write(path, text.getvalue())


@pytest.mark.parametrize(
    "cell",
    [
        *(f"media/a.png{separator}media/b.png" for separator in (",", ", ", ";", "|", " | ", " ", "\n", "\t")),
        "['media/a.png', 'media/b.png']",
        "['media/a.png' 'media/b.png']",
        '["media/a.png","media/b.png"]',
        "{media/a.png,media/b.png}",
        "/old/media/a.png,/old/media/b.png",
        "https://example.org/media/a.png?size=1,https://example.org/media/b.png?size=1",
    ],
)
def test_each_image_of_a_cell_is_a_meme(folder, cell):
    memes, _ = read(table(folder / "posts.csv", ["id", "image"], ["101", cell], ["102", "/old/media/c.png"]))
    assert [(meme.id, meme.image.name) for meme in memes] == [("101", "a.png"), ("101/2", "b.png"), ("102", "c.png")]


def test_several_inline_images_in_a_cell(folder):
    contents = [(folder / "media" / name).read_bytes() for name in ("a.png", "b.png")]
    cell = ", ".join(f"data:image/png;base64,{base64.b64encode(content).decode()}" for content in contents)
    memes, _ = read(table(folder / "posts.csv", ["image"], [cell]))
    assert [meme.content for meme in memes] == contents


@pytest.mark.parametrize("separator", [" - ", ":", "#", "<br>", " (front), "])
def test_a_list_of_another_form_is_not_judged_by_its_last_image(folder, separator):
    cell = f"media/a.png{separator}media/b.png"
    memes, _ = read(table(folder / "posts.csv", ["id", "image"], ["101", cell], ["102", "/old/media/c.png"]))
    assert [isinstance(meme, Meme) for meme in memes] == [False, True]


def test_a_numbered_column_of_other_values_names_no_image(folder):
    memes, _ = read(write(folder / "a.csv", "id,id2,label\na,b,1"))
    assert [meme.id for meme in memes] == ["a"]


def test_numbered_image_columns(folder):
    memes, _ = read(table(folder / "posts.csv", ["id", "image", "image_2"], ["1", "media/a.png", "media/b.png"]))
    assert [meme.image.name for meme in memes] == ["a.png", "b.png"]


@pytest.mark.parametrize("name", ["a.png, b.png", "a.png (1).png", "one, two.png", "[a] b.png"])
def test_a_file_whose_name_looks_like_a_list(folder, name):
    square(folder / "media" / name)
    memes, _ = read(table(folder / "posts.csv", ["image"], [f"media/{name}"], ["media/c.png"]))
    assert [meme.image.name for meme in memes] == [name, "c.png"]


def test_namesakes_in_the_folders_of_two_splits(tmp_path):
    for name in ("train/1.png", "train/2.png", "test/1.png"):
        square(tmp_path / name)
    file = write(tmp_path / "a.csv", "image,split\n1.png,train\n2.png,train\n1.png,test")
    with pytest.raises(InputError, match="Choose with `images`"):
        read(file)
    assert [meme.image.parent.name for meme in read(file, images=tmp_path)[0]] == ["train", "train", "test"]


ROWS = [{"image": "media/a.png", "label": 0}, {"image": "media/b.png", "label": 1}]


@pytest.mark.parametrize(
    "classes",
    [
        {"classes": ["hateful", "not_hateful"]},
        {"class_names": ["spam", "ham"]},
        {"labels": ["hateful", "benign"]},
        {"info": {"id2label": {"0": "hateful", "1": "benign"}}},
        {"idx_to_class": {"0": "hateful", "1": "benign"}},
        {"labels": {"0": "hateful", "1": "benign"}},
        {"label2id": {"hateful": 0, "benign": 1}},
        {"categories": [{"id": 0, "name": "hateful"}, {"id": 1, "name": "benign"}]},
    ],
)
def test_class_numbers_are_not_taken_for_verdicts(folder, classes):
    file = write(folder / "a.json", classes | {"rows": ROWS})
    with pytest.raises(InputError, match=r"holds class numbers.*positive="):
        read(file)
    assert [meme.label for meme in read(file, positive=["0"])[0]] == [1, 0]


def test_class_numbers_that_agree_need_no_flag(folder):
    file = write(folder / "a.json", {"classes": ["not hateful", "hateful"], "rows": ROWS})
    assert [meme.label for meme in read(file)[0]] == [0, 1]


@pytest.mark.parametrize(
    ("name", "content"),
    [("classes.txt", "hateful\nnormal\n"), ("labels.txt", "hateful\nbenign"), ("label_map.json", {"hateful": 0})],
)
def test_classes_in_a_file_beside(folder, name, content):
    write(folder / name, content)
    with pytest.raises(InputError, match=rf"by {name}, 0 is 'hateful'.*" + r'positive=\["0"\]'):
        read(jsonl(folder / "a.jsonl", ROWS))


def test_classes_in_a_column_beside(folder):
    file = write(folder / "a.csv", "image,label,label_name\nmedia/a.png,0,hateful\nmedia/b.png,1,normal")
    with pytest.raises(InputError, match="by `label_name`, 0 is 'hateful'"):
        read(file)


def test_hugging_faces_lists_of_class_numbers(folder):
    features = {"labels": {"feature": {"names": ["hateful", "benign"], "_type": "ClassLabel"}, "_type": "List"}}
    rows = [{"image": "media/a.png", "labels": [0]}, {"image": "media/b.png", "labels": [1]}]
    arrow = pyarrow.Table.from_pylist(rows, metadata={"huggingface": json.dumps({"info": {"features": features}})})
    pyarrow.parquet.write_table(arrow, folder / "a.parquet")
    assert [meme.label for meme in read(folder / "a.parquet")[0]] == [1, 0]
    assert [row.label for row in memesift.preview(arrow, images=folder).sources[0].first_rows] == [1, 0]


def test_a_class_that_fiftyone_does_not_list(folder):
    file = write(folder / "labels.json", {"classes": ["hateful", "benign"], "labels": {"a": 0, "b": 7}})
    (meme, problem), _ = read(file)
    assert meme.label == 1
    assert problem.id == "b"


GAPS = ["None", "none", "\\N", "NaT", "#REF!", "#N/A", "#DIV/0!", "<NA>", "NULL", "-1"]


@pytest.mark.parametrize("gap", GAPS)
@pytest.mark.parametrize("positive", [[], ["1"]])
def test_not_judged_is_never_a_class(folder, gap, positive):
    file = table(folder / "a.csv", ["id", "label"], ["a", "1"], ["b", "0"], ["c", gap])
    assert [meme.label for meme in read(file, positive=positive)[0]] == [1, 0, None]


def test_none_may_be_the_negative_class(folder):
    file = write(folder / "a.csv", "id,label\na,spam\nb,none")
    assert [meme.label for meme in read(file, positive=["spam"])[0]] == [1, 0]


@pytest.mark.parametrize("gap", GAPS)
@pytest.mark.parametrize("positive", [[], ["1"]])
def test_nor_is_it_a_class_of_a_target(gap, positive):
    memes = [Meme("set", value, Path(), columns={"funny": value}) for value in ("1", "0", gap)]
    (target,) = examples.choose_targets(memes, "funny", positive)
    assert [examples.encode_label(meme, target) for meme in memes] == [1, 0, None]


def test_probabilities_get_no_advice_to_name_one_as_positive(folder):
    with pytest.raises(InputError, match="--column probability=NAME") as refusal:
        read(write(folder / "a.csv", "id,label\na,0.05\nb,0.93"))
    assert "positive=" not in str(refusal.value)


@pytest.mark.parametrize(
    ("second", "rejected"),
    [
        ("id,image,text\n1,media/a.png,another", 1),
        ("id,image,label\n1,copy.png,0", 1),
        ("id,image,label\n1,media/b.png,0", 0),
        ("id,image,label,user\n1,media/a.png,0,two", 0),
    ],
)
def test_a_dry_run_rejects_what_embed_does(folder, second, rejected):
    (folder / "copy.png").write_bytes((folder / "media/a.png").read_bytes())
    files = [
        write(folder / "a.csv", "id,image,text,label,user\n1,media/a.png,one,1,one"),
        write(folder / "b.csv", second),
    ]
    preview = memesift.preview(files)
    report = memesift.embed(files, store=folder / "store", features="pdq")
    assert preview.problems == report.problems
    assert preview.rejected == rejected
    assert sum(split.memes for split in preview.splits) == report.memes


def test_two_joined_files_count_their_memes_once(folder):
    files = [write(folder / "a.csv", "id,text\na,one\nb,two"), write(folder / "b.csv", "id,label\nb,1\na,0")]
    steps = []
    memesift.embed(files, store=folder / "store", features="pdq", progress=lambda *step: steps.append(step))
    assert steps[-1] == (2, 2)


def message(number, name, text, second=0):
    sent = {"type": "message", "from": "Pet club", "date_unixtime": str(1_800_000_000 + second)}
    return {"id": number, **sent, "photo": f"media/{name}.png", "text": text}


def test_telegrams_words_are_those_that_a_reader_sees(folder):
    pieces = ["what a sun", {"type": "bold", "text": "ny"}, " day"]
    messages = [message(1, "a", pieces), message(2, "b", "", second=1), message(3, "c", "", second=60)]
    memes, _ = read(write(folder / "result.json", {"messages": messages}))
    assert [meme.post for meme in memes] == ["what a sunny day", "what a sunny day", None]


def test_mastodons_content_warning_is_part_of_the_post(tmp_path):
    file = exports.mastodon(tmp_path)
    outbox = json.loads(file.read_text())
    outbox["orderedItems"][0]["object"]["summary"] = "a wet cat"
    assert read(write(file, outbox))[0][0].post == "a wet cat look at this & that"


@pytest.mark.parametrize(
    ("post", "words"),
    [
        ("<p>a sun<b>ny</b> day</p><p>rain &amp; wind</p>", "a sunny day rain & wind"),
        ('hello <a href="https://example.org/@club" class="u-url mention">@<span>club</span></a>', "hello @club"),
        ("cats < dogs <3 <so they say>", "cats < dogs <3 <so they say>"),
        ('<p>look <a title="hidden words">here</a></p>', 'look <a title="hidden words">here'),
    ],
)
def test_encoders_read_a_posts_words_and_not_its_tags(post, words):
    assert make_plain(post).text == words


@pytest.mark.parametrize("shape", ["lines", "array", "object"])
@pytest.mark.parametrize("place", [0, 1])
def test_a_row_with_too_long_a_list_is_rejected_alone(folder, shape, place):
    rows = [{"image": "media/a.png"}, {"image": "media/b.png", "tags": list(range(4990))}]
    rows += [{"image": "media/c.png", "other": list(range(4990))}]
    rows.insert(place, {"image": "media/a.png", "id": "long", "tags": list(range(5001))})
    texts = {"lines": "\n".join(map(json.dumps, rows)), "array": json.dumps(rows), "object": json.dumps({"rows": rows})}
    preview = memesift.preview(write(folder / "a.json", texts[shape]))
    assert preview.usable == 3
    assert [problem.id for problem in preview.problems] == ["long"]


@pytest.mark.parametrize("chunk", [1, 7, 50])
def test_a_json_array_is_read_in_pieces(folder, monkeypatch, chunk):
    monkeypatch.setattr(text_files, "_CHUNK", chunk)
    rows = [{"id": number, "image": "media/a.png", "text": "caf\u00e9 " * number, "x": None} for number in range(1, 30)]
    memes, _ = read(write(folder / "a.json", rows))
    assert [(meme.text, meme.line) for meme in memes] == [(row["text"], 6 * row["id"] - 4) for row in rows]


@pytest.mark.parametrize("module", [delimited, json_rows])
def test_a_label_file_is_read_at_most_twice(folder, monkeypatch, module):
    """This one has raters, paths from another machine and lists, and its folder is a source too."""
    rows = [
        {"id": number, "image": "/old/media/a.png;/old/media/b.png", "rater": rater, "label": "funny, hateful"}
        for number in range(1000)
        for rater in "xy"
    ]
    if module is delimited:
        file = table(folder / "a.csv", rows[0], *(row.values() for row in rows))
    else:
        file = jsonl(folder / "a.jsonl", rows)
    lines = []

    def counted(*arguments):
        for line in text_files.read_lines(*arguments):
            lines.append(line)
            yield line

    monkeypatch.setattr(module, "read_lines", counted)
    memesift.embed([file, folder / "media"], store=folder / "store", features="pdq")
    assert len(rows) <= len(lines) < 2.1 * len(rows)
    lines.clear()
    memesift.label(file, store=folder / "store")
    assert len(rows) <= len(lines) < 2.1 * len(rows)


def test_a_tool_is_added_by_one_file(folder, monkeypatch):
    write(
        folder / "tools" / "shouter.py",
        "from memesift.sources.reader import Reader\n"
        "class READER(Reader):\n"
        "    wrote_record = classmethod(lambda cls, record: 'SHOUTED' in record.fields)\n"
        "    def tidy(self, record):\n"
        "        return record._replace(fields={'image': record.fields['SHOUTED'].lower(), 'label': 1})\n",
    )
    monkeypatch.setattr(tools, "__path__", [*tools.__path__, str(folder / "tools")])
    monkeypatch.setattr(tools, "readers", tools.readers.__wrapped__)
    assert all(issubclass(reader, Reader) for reader in tools.readers())
    assert read(write(folder / "a.csv", "SHOUTED\nMEDIA/A.PNG"))[0][0].label == 1


UNTOUCHED = """
import csv, sys, warnings
import numpy, openpyxl, pyarrow, PIL.Image
before = list(warnings.filters), csv.field_size_limit()
import memesift
import memesift.sources.readers.workbook
assert memesift.preview(sys.argv[1]).usable == 1
assert [rule for rule in warnings.filters if "PIL" in str(rule) or "openpyxl" in str(rule)] == []
assert csv.field_size_limit() == before[1]
"""


def test_reading_changes_none_of_the_programs_settings(folder):
    file = write(folder / "a.csv", f'image,note\nmedia/a.png,"{"x" * 200_000}"')
    subprocess.run([sys.executable, "-c", UNTOUCHED, file], check=True)
