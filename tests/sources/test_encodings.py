"""A file is UTF-8, or what its byte-order mark or the user says. Nothing is guessed."""

import io
import json
import sys
import zipfile
from pathlib import Path

import pytest

import memesift
from memesift._core.errors import InputError
from memesift.heads.policy_file import read_policy
from tests.fakes import square
from tests.sources.test_rules import read

TEXTS = {
    "cp1252": "naïve café",
    "cp1251": "добрый кот",
    "cp1250": "żółty kot",
    "shift_jis": "かわいい猫",
    "gbk": "可爱的猫",
    "euc_kr": "귀여운 고양이",
}
FORMATS = {
    "a.csv": "img,text\na.png,plain\na.png,{}\n",
    "a.jsonl": '{{"img": "a.png"}}\n\n{{"img": "a.png", "text": "{}"}}\n',
    "array.json": '[\n{{"img": "a.png"}},\n{{"img": "a.png", "text": "{}"}}]',
    "object.json": '{{\n"rows": [{{"img": "a.png"}},\n{{"img": "a.png", "text": "{}"}}]}}',
    "a.xml": '<?xml version="1.0"?>\n<rows><row img="a.png"/>\n<row img="a.png" text="{}"/></rows>',
}


@pytest.fixture
def saved(tmp_path):
    square(tmp_path / "a.png")

    def save(name, text, encoding):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("encoding", TEXTS)
def test_an_older_encoding_is_refused_until_it_is_named(saved, name, encoding):
    file = saved(name, FORMATS[name].format(TEXTS[encoding]), encoding)
    with pytest.raises(InputError, match=rf'{name}:3: not UTF-8.*encoding="cp1252"'):
        read(file)
    assert read(file, encoding=encoding)[0][-1].text == TEXTS[encoding]


def test_a_late_line_refuses_the_file_before_anything_is_stored(saved, tmp_path):
    rows = "".join(f"{number},a.png,plain\n" for number in range(5000))
    file = saved("a.csv", f"id,img,text\n{rows}last,a.png,café", "cp1252")
    with pytest.raises(InputError, match=r"a\.csv:5002: not UTF-8"):
        memesift.embed(file, store=tmp_path / "store", features="pdq")
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_byte_order_mark_goes_before_the_flag(saved, encoding):
    file = saved("a.csv", "img,text\na.png,добрый кот", encoding)
    assert read(file, encoding="cp1252")[0][0].text == "добрый кот"


def test_xml_may_declare_its_encoding(saved):
    text = '<?xml version="1.0" encoding="windows-1251"?><rows><row img="a.png" text="кот"/></rows>'
    assert read(saved("a.xml", text, "cp1251"))[0][0].text == "кот"


@pytest.mark.parametrize("name", ["klingon", "base64", ""])
def test_an_unknown_encoding(saved, name):
    with pytest.raises(InputError, match="no such encoding"):
        read(saved("a.csv", "img\na.png", "utf-8"), encoding=name)


def test_the_commands_take_the_flag(cli, model, saved, tmp_path):
    file = saved("a.csv", "id,img,post,label\n1,a.png,добрый,1", "cp1251")
    store = ["--store", tmp_path / "store"]
    for command in (["embed", "--dry-run"], ["embed", *store], ["label", *store], ["score", "--model", model]):
        assert cli(*command, file).code == 2
        assert cli(*command, file, "--encoding", "cp1251").code == 0


def test_on_standard_input_only_that_line_is_rejected(saved, tmp_path, monkeypatch):
    lines = [json.dumps({"img": "a.png", "text": text}, ensure_ascii=False) for text in ("café", "plain")]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\n".join(lines).encode("cp1252"))))
    (problem, meme), _ = read(Path("-"), images=tmp_path)
    assert "encoding=" in problem.cause
    assert meme.text == "plain"


def test_a_sidecar_rejects_its_sample_but_keeps_no_upload_from_its_score(saved, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(tmp_path / "a.png", "1.png")
        archive.write(saved("1.txt", "café", "cp1252"), "1.txt")
    assert "its .txt: not UTF-8" in read(tmp_path / "a.zip")[0][0].cause
    assert read(tmp_path / "a.zip", encoding="cp1252")[0][0].columns == {"caption": "café"}
    assert read(tmp_path / "a.zip", labelled=False)[0][0].id == "1.png"


def test_a_file_without_the_flag_is_to_be_saved_as_utf8(saved):
    with pytest.raises(InputError, match=r"policy\.txt:2: not UTF-8\. Save the file as UTF-8"):
        read_policy(saved("policy.txt", "Flag: rain\nAllow: café", "cp1252"))
