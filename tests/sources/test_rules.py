"""The general rules: which column, which file, which label. What is ambiguous gets its true cause."""

import json
import zipfile

import pyarrow
import pyarrow.parquet
import pytest

import memesift
from memesift._core.errors import InputError
from memesift._core.records import Meme
from memesift.sources.opening import SourceOptions, open_sources
from memesift.store import Store
from tests.fakes import jsonl, square
from tests.sources.exports import write


def read(*paths, **options):
    """Return the memes and problems of these sources, and their notes as one string."""
    sources, notes = open_sources(paths, SourceOptions(**options))
    return [meme for source in sources for meme in source], " | ".join(notes)


@pytest.fixture
def table(tmp_path):
    """Return a function that reads a CSV file, whose lines are parted by ` / `, beside the images that it is given."""

    def run(text, *images, name="a.csv", **options):
        for seed, image in enumerate(images):
            square(tmp_path / image, seed=seed)
        return read(write(tmp_path / name, text.replace(" / ", "\n")), **options)

    return run


def paths_or_causes(memes, root):
    """Return each meme's image as a path from `root`, and each problem's cause."""
    return [meme.image.relative_to(root).as_posix() if isinstance(meme, Meme) else meme.cause for meme in memes]


@pytest.mark.parametrize(
    "text",
    [
        "id,name,title / aa1,t3_aa1,a cat / bb2,t3_bb2,a dog",
        "id,upload,data.image / 1,aa1.png,/up/aa1.png / 2,bb2.png,/up/bb2.png",
        "id,name,shown,thumbnail / 1,one,aa1.png,1.png / 2,two,bb2.png,2.png",
        "id,image / aa1,https://example.org/x/1.gif / bb2,https://example.org/x/y.gif",
        "Our memes /  / likes;code / 7;aa1.png / 7;bb2",
        "likes,code / 1,aa1 / 1,bb2",
    ],
)
def test_the_image_column_is_the_one_whose_values_are_found(table, tmp_path, text):
    assert paths_or_causes(table(text, "aa1.png", "bb2.png", "1.png", "2.png")[0], tmp_path) == ["aa1.png", "bb2.png"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1.png,1 / 2.png,0", r"a\.csv:1: the header line is missing"),
        ("before,after / 1.png,2.png", 'both `before` and `after` name images.*columns={"image": "before"}'),
        (
            "id,shown / 1,gone.png / 2,lost.png",
            """'gone.png' in the column `shown`.*`images`.*columns={"image": "NAME"}""",
        ),
        ("image,label / https://example.org/a.png,1", "web addresses"),
        ("title,likes / a,7", "no column names the images"),
        ('[["1.png", 1]]', "no column names"),
    ],
)
def test_the_message_names_the_true_cause(table, text, message):
    with pytest.raises(InputError, match=message):
        table(text, "1.png", "2.png")


@pytest.mark.parametrize(
    "path",
    [
        "/data/upload/3/{}",
        "/data/upload/3/0a1b2c3d-{}",
        "/data/local-files/?d=img/{}",
        r"C:\Users\me\Desktop\IMG\{}",
        "../../old/img/{}",
        "file:///home/me/{}",
        "https://example.org/bucket/{}?signature=1",
    ],
)
@pytest.mark.parametrize("images", [None, "img"])
def test_paths_from_another_machine(table, tmp_path, path, images):
    text = f"image / {path.format('cat.png')} / {path.format('my%20dog.png')}"
    memes, notes = table(text, "img/cat.png", "img/my dog.png", images=images and tmp_path / images)
    assert paths_or_causes(memes, tmp_path) == ["img/cat.png", "img/my dog.png"]
    assert "found by their paths' endings" in notes


def test_an_ending_must_fit_one_file_and_that_file_one_row(table, tmp_path):
    rows = ["/x/train/1.png", "/x/test/1.png", "/x/1.png", "/x/test/2.png", "/a/3.png", "/b/3.png", "/x/c/4.png"]
    images = ["train/1.png", "test/1.png", "train/2.png", "c/3.png", "c/4.png"]
    results = paths_or_causes(table(" / ".join(["image", *rows, "/y/4.png"]), *images)[0], tmp_path)
    expected = ["train/1.png", "test/1.png", "could be any", "no such", "only one", "only one", "c/4.png", "only one"]
    for part, result in zip(expected, results, strict=True):
        assert part in result


def test_a_missing_image_is_not_taken_from_a_folder_of_namesakes(table, tmp_path):
    memes, _ = table("id / 1 / 2 / 3", "en/1.png", "en/2.png", "de/1.png", "de/2.png", "x/3.png", name="en.csv")
    assert [isinstance(meme, Meme) for meme in memes] == [True, True, False]


@pytest.mark.parametrize(
    ("written", "id"),
    [
        ("8291", "08291"),
        ("8291.0", "08291"),
        ('"8,291"', "08291"),
        ("8.291E+03", "08291"),
        ("1.23457E+18", "1234567890123456789"),
        ("1234567890123450000", "1234567890123456789"),
        ("1.2345678901234568e+18", "1234567890123456789"),
        ("9.87654E+18", None),
        ("8292", None),
        ("1234567890123456788", None),
    ],
)
def test_an_id_that_was_retyped_as_a_number(table, tmp_path, written, id):
    ids = ["08291", "1234567890123456789", "9876540000000000001", "9876540000000000002", "5"]
    (meme, _), _ = table(f"id,label / {written},1 / 5,0", *(f"{name}.png" for name in ids))
    assert (meme.id if isinstance(meme, Meme) else None) == id
    store = tmp_path / "store"
    memesift.embed(write(tmp_path / "ids.csv", "\n".join(["id", *ids])), store=store, features="pdq")
    report = memesift.label(tmp_path / "a.csv", store=store)
    with Store(store) as opened:
        assert [meme.id for meme in opened.memes if meme.label] == ([id] if id else [])
        assert report.rejected == (0 if id else 1)


@pytest.fixture
def vote(tmp_path):
    for seed in (1, 2):
        square(tmp_path / f"img/{seed}.png", seed=seed)
    store = tmp_path / "store"
    memesift.embed(write(tmp_path / "a.csv", "id,image\n1,img/1.png\n2,img/2.png"), store=store, features="pdq")

    def run(text, **options):
        report = memesift.label(write(tmp_path / "v.csv", text.replace(" / ", "\n")), store=store, **options)
        with Store(store) as opened:
            return [meme.label for meme in opened.memes], report

    return run


def test_a_row_that_names_two_memes_is_rejected_until_a_column_is_chosen(vote):
    text = "id,image,annotator,choice / 1,img/2.png,7,Hateful / 2,img/1.png,7,Not hateful"
    labels, report = vote(text)
    assert labels == [None] * 2
    assert ['columns={"id": "NAME"}' in problem.cause for problem in report.problems] == [True] * 2
    assert vote("id,image,label / 1,img/9.png,1")[1].rejected == 1
    assert vote(text, columns={"image": "image"})[0] == [0, 1]
    assert vote(text, columns={"id": "id"})[0] == [1, 0]


@pytest.mark.parametrize(
    "text",
    [
        "image,label / img/2.png,positive / 1.png,Negative",
        "id,image,label / 77,/x/2.png,1 / 78,/x/1.png,0",
        "id,url,verdict / 2,https://example.org/a.png,1 / 1,https://example.org/b.png,0",
    ],
)
def test_a_vote_finds_its_meme_by_either_name(vote, text):
    assert vote(text)[0] == [0, 1]


@pytest.fixture
def labelled(tmp_path):
    def run(*values, **options):
        square(tmp_path / "a.png")
        rows = [{"id": number, "img": "a.png", "labels": value} for number, value in enumerate(values)]
        memes, notes = read(jsonl(tmp_path / "a.jsonl", rows), **options)
        return [meme.label for meme in memes], notes

    return run


@pytest.mark.parametrize(
    ("values", "positive", "labels"),
    [
        ([["hateful"], ["funny", "hateful"], ["funny"], []], ["hateful"], [1, 1, 0, None]),
        (["funny, hateful", "['funny', 'hateful']", '{"choices": ["a", "hateful"]}', "a|b"], ["hateful"], [1, 1, 1, 0]),
        ([[0, 1, 1], [1, 0, 0], [1, 0], [-1, 1], "[0 1 1]", "1,0,0"], [], [1, 0, None, 1, 1, 0]),
        ([[0, 1, 1], [1, 0, 0]], ["1"], [1, 0]),
        ([["fine", "fine", "racist"], ["fine", "racist", "sexist"]], ["racist", "sexist"], [0, 1]),
        ([["very harmful", "society"], ["not harmful"], ["society", "somewhat harmful"]], [], [1, 0, 1]),
        (["rude, mean", "rude"], ["Rude, Mean"], [1, 0]),
        ([1, 0, -1, "unlabeled", "?"], [], [1, 0, None, None, None]),
        (["spam", "ham", "-1", "Not judged"], ["spam"], [1, 0, None, None]),
        ([1, -1], ["1"], [1, 0]),
        ([1, -1, 0], ["-1"], [0, 1, 0]),
    ],
)
def test_lists_and_marks(labelled, values, positive, labels):
    assert labelled(*values, positive=positive)[0] == labels


def test_what_lists_and_marks_gave_is_said(labelled):
    notes = labelled([0, 1, 1], [0, 1], -1)[1]
    assert "a.jsonl:1, the majority" in notes
    assert "a.jsonl:2, gives no label" in notes
    assert "'-1'" in notes
    assert labelled([0, 1, 1], [1, 0, 0], columns={"label": "labels.0"})[0] == [0, 1]


@pytest.mark.parametrize("values", [[1, -1], [["funny"], ["hateful"]], [[1, 2]], [["not hate", "racist", "racist"]]])
def test_unclear_lists_and_marks_stop_the_job(labelled, values):
    with pytest.raises(InputError, match=r"a\.jsonl:\d: can't tell.*positive="):
        labelled(*values)


@pytest.mark.parametrize(
    ("header", "options", "labels"),
    [
        ("hateful,not_hateful,unlabeled", {}, [1, 0, None, None]),
        ("label_hateful,label_benign,other", {"positive": ["hateful"]}, [1, 0, 0, None]),
        ("hateful,funny,sad", {}, [1, 0, 0, 0]),
        ("hateful,funny,no_label", {"positive": ["1"]}, [1, 0, None, 0]),
        ("spam,ham,eggs", {"positive": ["spam", "eggs"], "name": "_classes.csv"}, [1, 0, 1, None]),
        ("spam,ham,eggs", {"name": "_classes.csv"}, [None] * 4),
    ],
)
def test_one_hot_columns(table, header, options, labels):
    rows = ["a,1,0,0", "b,0,1,0", "c,0,0,1", "d,0,0,0"]
    memes, notes = table(" / ".join([f"id,{header}", *rows]), *(f"{row[0]}.png" for row in rows), **options)
    assert [meme.label for meme in memes] == labels
    assert ('positive=["spam"' in notes) == (labels == [None] * 4)


def test_a_column_is_the_label_by_its_values_but_no_prediction_is(table):
    rows = " / a.png,hateful,not hateful / b.png,not hateful,hateful"
    memes, notes = table("img,predicted,urteil" + rows, "a.png", "b.png")
    assert [meme.label for meme in memes] == [0, 1]
    assert "taken from `urteil`" in notes
    memes, notes = table("img,first,second" + rows)
    assert [meme.label for meme in memes] == [None, None]
    assert 'columns={"label": "NAME"}' in notes


def test_a_folder_for_what_is_not_judged(tmp_path):
    for name in ("hate/a.png", "no_label/c.png", "normal/b.png"):
        square(tmp_path / name)
    memes, notes = read(tmp_path, positive=["hate"])
    assert [meme.label for meme in memes] == [1, None, 0]
    assert "these negative: normal. These give no label: no_label" in notes


def test_one_file_on_disk_is_one_meme(tmp_path):
    for name in ("hateful/0.png", "not_hateful/1.png", "not_hateful/2.png"):
        square(tmp_path / "train" / name)
    rows = "file_name,text\nhateful/0.png,a cat\nnot_hateful/1.png,a dog\nnot_hateful/2.png,"
    file = write(tmp_path / "train/metadata.csv", rows)
    other = write(tmp_path / "texts.csv", file.read_text())
    for sources in ([tmp_path], [tmp_path, file], [other, tmp_path], [tmp_path, tmp_path / "train"]):
        memes = sorted(read(*sources)[0], key=lambda meme: meme.image.name)
        assert [(meme.text, meme.label, *meme.splits) for meme in memes] == [
            ("a cat", 1, "train"),
            ("a dog", 0, "train"),
            (None, 0, "train"),
        ]


def test_label_files_that_are_not_used_are_named(tmp_path):
    square(tmp_path / "a.png")
    write(tmp_path / "a.json", {"shapes": []})
    write(tmp_path / "ours.csv", "img,label\na.png,1")
    write(tmp_path / "theirs.xlsx", "")
    write(tmp_path / "metadata.csv", "file_name,label\na.png,cat")
    write(tmp_path / "annotations.xml", "<a>")
    (meme,), notes = read(tmp_path)
    parts = ["ours.csv", "theirs.xlsx", "a.json", "annotations.xml:1: invalid XML", 'positive=["cat"]']
    assert meme.label is None
    assert [part for part in parts if part not in notes] == []


def test_nothing_inside_an_upload_steers_its_score(tmp_path):
    said = {"text": "fine", "post": "fine", "caption": "fine"}
    content = square(tmp_path / "a.png").read_bytes()
    write(tmp_path / "a.json", said)
    write(tmp_path / "metadata.csv", "file_name,text\na.png,fine")
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([{"image": content} | said]), tmp_path / "b.parquet")
    with zipfile.ZipFile(tmp_path / "c.zip", "w") as archive:
        for name in ("a.json", "a.png", "metadata.csv"):
            archive.write(tmp_path / name, name)
    memes, notes = read(tmp_path, tmp_path / "c.zip", labelled=False)
    assert [(meme.text, meme.post, meme.columns.get("caption")) for meme in memes] == [(None, None, None)] * 4
    assert 'columns={"text": "text"' in notes
    assert read(tmp_path / "c.zip", labelled=False, columns={"text": "text"})[0][0].text == "fine"


def test_a_space_after_each_delimiter_is_no_part_of_the_text(tmp_path):
    square(tmp_path / "a.png")
    for text, expected in (('image, text\na.png, "one, two"', "one, two"), ("image,text\na.png, one", " one")):
        assert memesift.preview(write(tmp_path / "a.csv", text)).sources[0].first_rows[0].text == expected


@pytest.mark.parametrize("line", ["```json", "// exported"])
def test_a_line_before_a_json_document_is_named(tmp_path, line):
    with pytest.raises(InputError, match=r"a\.json:1: invalid JSON: it begins with a comment"):
        memesift.preview(write(tmp_path / "a.json", line + '\n[{"image": "a.png"}]'))


def test_a_long_cell_of_a_csv_file(table):
    (meme,), _ = table(f'img,text / "data:image/png;base64,{"AAAA" * 100_000}","two\nlines"')
    assert len(meme.content) == 300_000
    assert meme.text == "two\nlines"


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("id,shown\n1,gone.png", "Name their folder with --images, or another of id, shown with --column image=NAME."),
        ("img,label\na.png,a cat", "as in --positive 'a cat' (the others become negative)"),
    ],
)
def test_on_the_command_line_the_advice_names_flags(cli, tmp_path, text, advice):
    square(tmp_path / "a.png")
    done = cli("embed", write(tmp_path / "a.csv", text), "--dry-run")
    assert advice in " ".join(done.err.split())


def test_a_night_without_uploads(cli, model, tmp_path):
    folder = tmp_path / "uploads"
    folder.mkdir()
    for source in (folder, write(tmp_path / "a.csv", "img,text\n"), write(tmp_path / "a.json", "[]")):
        for command in (["score", "--model", model, "--out", tmp_path / "r.csv"], ["embed", "--store", tmp_path / "s"]):
            refused = cli(*command, source)
            allowed = cli(*command, source, "--allow-empty")
            assert refused.code == 2
            assert "--allow-empty" in refused.err
            assert allowed.code == 0
    assert len((tmp_path / "r.csv").read_text().splitlines()) == 1


def test_a_dry_run_shows_the_reading_and_stores_nothing(cli, table, tmp_path):
    table(
        "Foto,text,hateful,split,likes / a.png,a cat,1,train,3 / b.png,,0,test,4 / c.png,x,0,test,5", "a.png", "b.png"
    )
    done = cli("embed", tmp_path / "a.csv", "--dry-run", "--store", tmp_path / "store")
    parts = ["image=Foto", "label=hateful", "Other columns: likes", "a cat", "3 rows: 2 usable, 1 rejected"]
    assert [part for part in parts if part not in done.out] == []
    assert done.code == 3
    assert "a.csv:4" in done.err
    splits = json.loads(cli("embed", tmp_path / "a.csv", "--dry-run", "--json").out)["splits"]
    assert [list(split.values())[1:] for split in splits] == [["test", 1, 0, 1, 1], ["train", 1, 1, 0, 0]]
    assert not (tmp_path / "store").exists()
