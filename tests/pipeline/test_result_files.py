"""What a job writes takes no one's work away, and a user's text stays text on the terminal."""

import pytest

import memesift
from memesift._core.errors import InputError
from tests.fakes import jsonl, square

EDITS = {
    "a column": lambda text: text.replace("\n", ",verdict\n"),
    "a cell of the same length": lambda text: text.replace("allow", "block").replace("review", "sorted"),
    "another file": lambda text: "id,label\n1,1\n",
}


@pytest.fixture
def scored(model, tmp_path):
    image = square(tmp_path / "a.png")
    return lambda **options: memesift.write_scores(image, model=model, out=tmp_path / "r.csv", **options)


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edited_file_is_not_replaced(scored, tmp_path, edit):
    scored()
    edited = edit((tmp_path / "r.csv").read_bytes().decode())
    (tmp_path / "r.csv").write_bytes(edited.encode())
    with pytest.raises(InputError, match="has been edited"):
        scored()
    assert (tmp_path / "r.csv").read_bytes() == edited.encode()


def test_nor_is_one_that_is_edited_during_the_job(scored, tmp_path):
    scored()
    with pytest.raises(InputError, match="has been edited"):
        scored(progress=lambda *_: (tmp_path / "r.csv").write_text("mine"))
    assert (tmp_path / "r.csv").read_text() == "mine"


def test_a_job_replaces_its_own_file(scored, tmp_path):
    scored()
    (tmp_path / "r.csv").chmod(0o600)
    assert scored().results == 1


def test_a_users_newline_forges_no_line(cli, tmp_path):
    square(tmp_path / "a.png")
    forged = "x\nRead 9 rows: all is well"
    rows = [{"id": forged, "img": "a.png", "split": forged, forged: "1"}, {"img": f"{forged}.png"}]
    done = cli("embed", jsonl(tmp_path / "a.jsonl", rows), "--dry-run")
    lines = (done.out + done.err).splitlines()
    assert [line for line in lines if line.casefold().startswith("read 9")] == []
