import json

import pyarrow
import pyarrow.parquet
import pytest

from memesift._core.errors import InputError
from memesift._core.records import Problem
from memesift.sources.options import SourceOptions
from memesift.sources.reader import Reader
from memesift.sources.readers.formats import open_table

ROWS = [{"img": "01.png", "text": 'a "café",\nopen'}, {"img": "2.png", "text": "NA"}]
CSV = 'img,text\n01.png,"a ""café"",\nopen"\n2.png,NA\n'


def read(tmp_path, content):
    path = tmp_path / "labels.any"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(Reader(open_table(path, SourceOptions())).rows())


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(map(json.dumps, ROWS)),
        json.dumps(ROWS, indent=2),
        CSV,
        CSV.replace("\n", "\r\n"),
        CSV.encode("utf-8-sig"),
        CSV.encode("utf-16"),
        CSV.encode("utf-32"),
        "My memes, exported\n\n" + CSV + ",\n\n",
        'img;text\n01.png;"a ""café"",\nopen"\n2.png;NA\n',
        'img\ttext\n01.png\t"a ""café"",\nopen"\n2.png\tNA\n',
    ],
)
def test_every_form_gives_the_same_cells(tmp_path, content):
    assert [row.cells for row in read(tmp_path, content)] == ROWS


def test_parquet(tmp_path):
    table = pyarrow.Table.from_pylist([{"img": "a", "label": 1.0, "tags": ["x"]}, {"img": "b", "label": float("nan")}])
    pyarrow.parquet.write_table(table, tmp_path / "t")
    rows = read(tmp_path, (tmp_path / "t").read_bytes())
    assert [(row.line, row.cells) for row in rows] == [
        (1, {"img": "a", "label": "1.0", "tags.0": "x"}),
        (2, {"img": "b"}),
    ]


def test_broken_json_lines_are_listed_and_the_rest_read(tmp_path):
    rows = read(tmp_path, 'oops\n{"img": "a\u2028b"}\n\n{"img": \n[1]\n{"img": "c \\ud83d"}\n')
    assert [(row.line, isinstance(row, Problem)) for row in rows] == [
        (1, True),
        (2, False),
        (4, True),
        (5, True),
        (6, False),
    ]
    assert rows[-1].cells == {"img": "c \ufffd"}


def test_array_elements_know_their_lines(tmp_path):
    assert [row.line for row in read(tmp_path, '[\n{"img": "a"},\n\n {"img":\n"b"}, 3]')] == [2, 4, 5]


def test_a_stray_quote_costs_one_row(tmp_path):
    rows = read(tmp_path, 'img,text\na,"never closed\nb,fine\nc,"quoted"\nd,too,many\ne\n')
    assert [row.line for row in rows if isinstance(row, Problem)] == [2, 5, 6]
    assert [row.cells["img"] for row in rows if not isinstance(row, Problem)] == ["b", "c"]


def test_two_stray_quotes_do_not_swallow_the_rows_between(tmp_path):
    content = 'img,text,label\na.png,"he said,0\nb.png,plain,0\nc.png,the end",1\n'
    assert [row.cells["label"] for row in read(tmp_path, content.replace(",", "\t"))] == ["0", "0", "1"]
    assert [isinstance(row, Problem) for row in read(tmp_path, content)] == [True, False, False]
    assert read(tmp_path, 'img,text\na.png,"one\ntwo, three"\n')[0].cells["text"] == "one\ntwo, three"


def test_json_keys_may_change_case(tmp_path):
    assert read(tmp_path, '{"img": "a"}\n{"IMG": "b"}\n')[1].cells == {"img": "b"}


def test_unquoted_tsv_keeps_its_quotes(tmp_path):
    assert read(tmp_path, 'img\ttext\na\t"hi" she said\n')[0].cells["text"] == '"hi" she said'


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"img": "a"},\n{"img"', r"labels.any:2: invalid JSON"),
        ('[{"img": "a"}]\n[{"img": "b"}]', "more follows"),
        ('{\n "a": 1\n', "labels.any:3: invalid JSON"),
        (b"\1\0\0\0", "neither an image, an archive nor a label file"),
        (b"PK\3\4\0\0", "neither an .xlsx workbook"),
        (b"\xd0\xcf\x11\xe0", "old .xls"),
        (b"PAR1 and no more", "Parquet"),
        ("img,text,text\n", "repeats text"),
    ],
)
def test_unusable_files(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)
