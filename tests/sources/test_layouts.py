"""Read look-alikes of the published label files, with harmless text."""

import unicodedata

import pytest

from memesift._core.errors import InputError
from memesift._core.records import Meme, Problem
from memesift.sources.opening import SourceOptions, open_sources
from tests.fakes import jsonl, square
from tests.sources.exports import write


def read(*paths, **reading):
    sources, _ = open_sources(paths, SourceOptions(**reading))
    return [item for source in sources for item in source]


# The file, its content, where its image is; then the id, split and some other column expected.
LAYOUTS = {
    "hateful memes": (
        "dev_unseen.jsonl",
        '{"id": "08291", "img": "img/08291.png", "label": 1, "text": "hello"}',
        "img/08291.png",
        ("08291", ["dev_unseen"], {"label": "1"}),
    ),
    "harmeme": (
        "annotations/val.jsonl",
        '{"id": "c_1", "image": "c_1.png", "labels": ["somewhat harmful", "society"], "text": "hello"}',
        "images/c_1.png",
        ("c_1", ["val"], {"labels.0": "somewhat harmful", "labels.1": "society"}),
    ),
    "multioff": (
        "Split Dataset/Training_meme_dataset.csv",
        "image_name,sentence,label\nx.png,hello,offensive\n",
        "Labelled Images/x.png",
        ("x.png", ["train"], {"label": "offensive"}),
    ),
    "mami": (
        "TRAINING/training.csv",
        'file_name\tmisogynous\tshaming\tText Transcription\n1.jpg\t1\t0\t"hello"\n',
        "TRAINING/1.jpg",
        ("1.jpg", ["train"], {"misogynous": "1", "shaming": "0"}),
    ),
    "pridemm": (
        "PrideMM.csv",
        "name,hate,target,split,text\nimg_1.png,1,NA,test,hello\n",
        "Images/img_1.png",
        ("img_1.png", ["test"], {"hate": "1", "target": "NA"}),
    ),
    "memotion": (
        "labels.csv",
        ",image_name,text_ocr,text_corrected,humour,offensive\n0,i.jpg,helo,hello,funny,very_offensive\n",
        "images/i.jpg",
        ("i.jpg", [], {"text_ocr": "helo", "humour": "funny", "offensive": "very_offensive"}),
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_need_no_flags(tmp_path, layout):
    file, content, image, expected = LAYOUTS[layout]
    root = tmp_path / "set"
    square(root / image)
    (meme,) = read(write(root / file, content))
    assert meme.dataset == "set"
    assert meme.image == root / image
    assert meme.text == "hello"
    assert meme.label == 1
    assert (meme.id, meme.splits, meme.columns) == expected


def test_multi3hate_finds_the_language_and_asks_where_it_cannot(tmp_path):
    english = square(tmp_path / "memes/en/7.jpg")
    square(tmp_path / "memes/de/7.jpg")
    captions = write(tmp_path / "captions/en.csv", "Meme ID,Template Name,Translation\n7,cat,top <sep> bottom\n")
    verdicts = write(tmp_path / "final_annotations.csv", "Meme ID,US,DE\n7,1,0\n")
    first, second = read(verdicts, captions, columns={"label": "us"})
    assert first.image == english
    assert first.label == 1
    assert second.image == english
    assert second.text == "top\nbottom"
    with pytest.raises(InputError, match="Choose with `images`"):
        read(verdicts)


def test_a_neighbouring_dataset_is_not_searched(tmp_path):
    square(tmp_path / "other" / "1.png")
    with pytest.raises(InputError, match="`images`"):
        read(write(tmp_path / "mine" / "labels.csv", "img\n1.png\n"))


@pytest.mark.parametrize(
    "name", ["img/café.PNG", "img\\café.png", "IMG/café.jpg", unicodedata.normalize("NFD", "img/café.png"), "img/café"]
)
def test_slips_in_image_names(tmp_path, name):
    image = square(tmp_path / "img" / "café.png")
    assert read(jsonl(tmp_path / "a.jsonl", [{"img": name}]))[0].image.samefile(image)


def test_images_may_name_the_folder_that_rows_repeat(tmp_path):
    image = square(tmp_path / "img" / "1.png")
    assert read(jsonl(tmp_path / "a.jsonl", [{"img": "img/1.png"}]), images=image.parent)[0].image == image


def test_rows_without_an_image_are_listed(tmp_path):
    square(tmp_path / "a.png")
    square(tmp_path / "a.jpg")
    names = ["a.png", "gone.png", "", "http://127.0.0.1/a.png", "a.gif", "a\0b", "x" * 5000]
    meme, *problems = read(jsonl(tmp_path / "a.jsonl", [{"img": name} for name in names]))
    assert isinstance(meme, Meme)
    assert [problem.line for problem in problems] == [2, 3, 4, 5, 6, 7]
    causes = ["no such", "names no", "web address", "could be any", "no such"]
    for problem, cause in zip(problems, causes, strict=False):
        assert cause in problem.cause


def labelled(tmp_path, values, **reading):
    square(tmp_path / "a.png")
    rows = [{"id": number, "img": "a.png", "label": value} for number, value in enumerate(values)]
    return [meme.label for meme in read(jsonl(tmp_path / "a.jsonl", rows), **reading)]


def test_certain_labels(tmp_path):
    assert labelled(tmp_path, [1, 1.0, True, "Yes", "Hateful", "very harmful"]) == [1] * 6
    assert labelled(tmp_path, [0, "0.0", "FALSE", "not_hateful", "Non-offensiv", "not harmful"]) == [0] * 6
    assert labelled(tmp_path, [None, "", "NA"]) == [None] * 3


@pytest.mark.parametrize("value", [2, 0.5, "slight", "positive"])
def test_uncertain_labels_are_listed_with_the_argument(tmp_path, value):
    with pytest.raises(InputError, match=rf"a.jsonl:3: .*'0', '1', '{value}'.*" + r'positive=\["1"\]'):
        labelled(tmp_path, [0, 1, value])


def test_positive_settles_labels_and_catches_typos(tmp_path):
    assert labelled(tmp_path, [0, 1, 2.0, None], positive=["2"]) == [0, 0, 1, None]
    with pytest.raises(InputError, match="'3' matches no label"):
        labelled(tmp_path, [0, 1, 2], positive=["3"])


@pytest.mark.parametrize(
    ("file", "split"),
    [("testset.csv", ["test"]), ("TestData.csv", ["test"]), ("test/labels.csv", ["test"]), ("contest.csv", [])],
)
def test_splits_in_names(tmp_path, file, split):
    square(tmp_path / "a.png")
    assert read(write(tmp_path / file, "img\na.png\n"), images=tmp_path)[0].splits == split


def test_a_column_of_file_names_wins_over_ids(tmp_path):
    square(tmp_path / "1.png")
    square(tmp_path / "5.png")
    assert read(write(tmp_path / "a.csv", "id,meme\n1,5.png\n"))[0].image.name == "5.png"


def test_chosen_columns_and_split(tmp_path):
    square(tmp_path / "a.png")
    file = write(tmp_path / "train.csv", "Foto;Spruch;Urteil;text\na.png;hallo;1;other\n")
    (meme,) = read(file, columns={"image": "foto", "text": "Spruch", "label": "Urteil"}, split="Validation")
    assert meme.text == "hallo"
    assert meme.label == 1
    assert meme.splits == ["val"]
    assert [(meme.image.name, meme.text, meme.label) for meme in read(file)] == [("a.png", "other", None)]
    with pytest.raises(InputError, match="no such column"):
        read(file, columns={"image": "Foto", "label": "nope"})


def test_folders_are_read_by_content_and_say_what_they_pass_over(tmp_path):
    for name in ("b.png", "deep/a", ".dot.png", "._b.png", ".cache/b.png", "__MACOSX/b.png", "c.jxl"):
        square(tmp_path / name)
    write(tmp_path / "notes.txt", "hello")
    (tmp_path / "deep" / "loop").symlink_to(tmp_path)
    (source,), (note,) = open_sources([tmp_path], SourceOptions())
    assert [meme.id for meme in source] == [".dot.png", "b.png", "c.jxl", "deep/a"]
    assert "passed over 2" in note


def test_the_published_sets(shared):
    harmeme = read(*(shared / "harmeme/annotations").glob("*.jsonl"))
    assert len(harmeme) == 3544
    assert sum(meme.label for meme in harmeme) == 1064 + 61 + 124
    assert sum(meme.text.strip() == "null" for meme in harmeme) == 8
    multioff = read(*(shared / "multioff/Split Dataset").glob("*.csv"))
    assert len(multioff) == 743
    assert sum(isinstance(item, Problem) for item in multioff) == 1
    folder = shared / "multi3hate"
    multi3hate = read(folder / "captions/de.csv", folder / "final_annotations.csv", columns={"label": "US"})
    assert sum(meme.label or 0 for meme in multi3hate) == 154
    assert {meme.image.parent.name for meme in multi3hate} == {"de"}
