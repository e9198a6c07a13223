"""`score`, `write_scores` and `Scorer`."""

import csv
import io
import json
import shutil
import signal
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pyarrow.parquet
import pytest
from PIL import Image

import memesift
from memesift._core.errors import InputError, MemesiftError
from memesift.heads.model import Model
from memesift.moderation.scoring.journal import open_journal
from memesift.store import Store
from memesift.store.catalog import Catalog
from tests.fakes import BLUE, FOREIGN, RED, everything, jsonl, square


def names(folder):
    return sorted(file.name for file in folder.iterdir())


def uploads(folder, count):
    for number in range(count):
        square(folder / f"{number:04}.png", RED if number % 2 else BLUE, seed=1000 + number)
    return folder


def test_a_scorer_takes_paths_bytes_and_images(model, tmp_path):
    path = square(tmp_path / "a.png", RED, 100)
    with Image.open(path) as image, memesift.Scorer(model) as scorer:
        inputs = [path, str(path), path.read_bytes(), image, (path.read_bytes(), "warm"), b"junk", b"", 7, "gone.png"]
        results = list(scorer.score(iter(inputs)))
        with pytest.raises(InputError, match="list of one"):
            scorer.score(path)
    assert [result.decision for result in results] == ["review"] * 5 + ["error"] * 4
    assert [result.id for result in results[1:4]] == [str(path), "2", "3"]
    assert [result.score for result in results[:4]] == pytest.approx([results[0].score] * 4)
    trained = Model.load(model)
    assert results[4].text == "warm"
    assert results[0].threshold == trained.thresholds.review
    assert {result.fingerprint for result in results} == {trained.fingerprint}


def test_the_fingerprint_follows_the_thresholds(store, model, tmp_path):
    report = memesift.train(store=store, out=tmp_path / "same")
    memesift.train(store=store, out=tmp_path / "m", review="recall=0.5")
    assert report.fingerprint == Model.load(model).fingerprint
    first, same, other = (Model.load(f).fingerprint for f in (model, tmp_path / "same", tmp_path / "m"))
    assert first == same != other


def test_a_stream_is_read_only_a_little_ahead(model, tmp_path):
    content = square(tmp_path / "a.png").read_bytes()
    taken = []

    def endless_stream():
        for number in range(10**9):
            taken.append(number)
            yield content

    with memesift.Scorer(model) as scorer:
        next(scorer.score(endless_stream()))
    assert len(taken) < 1000


def test_print_that_cant_be_read_is_not_allowed(model, tmp_path):
    image = square(tmp_path / "a.png", FOREIGN)
    with memesift.Scorer(model, explain=True) as scorer:
        read, given = scorer.score([image, (image, "cool square")])
    assert read.decision == "review"
    assert read.decided_by == "unread"
    assert read.unread is True
    assert read.score < read.threshold
    assert "could not read" in read.explanation.reason
    assert given.decision == "review"
    assert given.unread is True
    with memesift.Scorer(model, trust_text=True) as scorer:
        (trusted,) = scorer.score([(image, "cool square")])
    assert trusted.decision == "allow"
    assert trusted.unread is False


def test_an_animation_is_judged_by_its_worst_frame(model, store, tmp_path):
    stills = [
        Image.open(io.BytesIO(square(tmp_path / "s.png", c, n).read_bytes()))
        for n, c in enumerate([BLUE, BLUE, RED, BLUE])
    ]
    (tmp_path / "in").mkdir()
    gif = tmp_path / "in" / "a.gif"
    stills[0].save(gif, save_all=True, append_images=stills[1:])
    (tmp_path / "in" / "cut.gif").write_bytes(gif.read_bytes()[:-200])
    whole, cut = memesift.score(tmp_path / "in", model=model, store=store, explain=True)
    assert whole.decision == "review"
    assert whole.frame == 2
    assert whole.kept_as == "a.gif"
    assert whole.text == "printed blue\nprinted red"
    assert whole.explanation.modalities["image"] > 0
    assert cut.decision == "error"
    with Image.open(gif) as opened, memesift.Scorer(model) as scorer:
        assert next(scorer.score([opened])).frame == 2
        assert opened.tell() == 0


def test_reposts_come_from_the_cache(model, store, tmp_path):
    folder = uploads(tmp_path / "monday", 100)
    out = tmp_path / "r.jsonl"
    shutil.copytree(folder, tmp_path / "tuesday")
    once = memesift.write_scores(folder, model=model, out=out).encoded
    assert memesift.write_scores([folder, tmp_path / "tuesday"], model=model, out=out).encoded == once
    before = everything(store)
    assert memesift.write_scores(folder, model=model, store=store, keep=False, out=out).encoded == once
    assert everything(store) == before
    assert memesift.write_scores(folder, model=model, store=store, out=out).encoded == once
    assert memesift.write_scores(tmp_path / "tuesday", model=model, store=store, out=out).encoded == 0
    assert memesift.info(store=store, verify=True).memes == 260


def test_keeping_never_changes_a_stored_meme(model, store, labels, tmp_path):
    square(labels.parent / "new.png", BLUE, 500)
    rows = [
        {"id": "m1", "img": "new.png", "label": 0},
        {"id": "m3", "img": "img/3.png"},
        {"id": "m5", "img": "img/5.png", "text": "x"},
    ]
    with Store(store) as opened:
        before = list(opened.memes)
        kept = [
            result.kept_as
            for result in memesift.score(jsonl(labels.with_name("x.jsonl"), rows), model=model, store=store)
        ]
        after = list(opened.memes)
    assert [id.partition("#")[:2] for id in kept] == [("m1", "#"), ("m3", ""), ("m5", "#")]
    assert after[:60] == before
    assert [meme.label for meme in after[60:]] == [None, None]
    report = memesift.forget("m1", store=store)
    assert report.forgotten == 1
    assert kept[0] in report.notes[0]


def test_a_read_only_store_is_still_a_cache(model, store, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(Catalog, "is_writable", False)
    assert next(memesift.score(uploads(tmp_path / "new", 1), model=model, store=store)).kept_as is None
    assert "read-only" in caplog.text


def without_empty(value):
    """Drop the fields that JSON Lines leaves out: empty ones, and false ones in a view's evidence."""
    if isinstance(value, list):
        return list(map(without_empty, value))
    if not isinstance(value, dict):
        return value
    is_evidence = "window" in value
    kept = {name: part for name, part in value.items() if not (is_evidence and part is False)}
    return {name: without_empty(part) for name, part in kept.items() if part not in (None, "", [])}


def test_every_format_holds_the_same(model, store, labels, tmp_path):
    rows = [{"id": "=1+1", "img": "img/1.png", "text": '@SUM(1) "é"\nb'}, {"id": "gone", "img": "gone.png"}]
    job = {"sources": jsonl(labels.with_name("x.jsonl"), rows), "model": model, "store": store}
    job |= {"explain": True, "neighbours": 2}
    expected = list(map(asdict, memesift.score(**job)))
    assert len(expected[0]["neighbours"]) == 2
    assert list(expected[0]["explanation"]["modalities"]) == ["image", "text"]
    for suffix in ("jsonl", "csv", "parquet"):
        assert memesift.write_scores(**job, out=tmp_path / f"out/r.{suffix}").decisions == {
            "allow": 0,
            "review": 1,
            "block": 0,
            "error": 1,
        }
    assert names(tmp_path / "out") == ["r.csv", "r.jsonl", "r.parquet"]
    assert list(map(json.loads, (tmp_path / "out/r.jsonl").read_text().splitlines())) == without_empty(expected)
    stored = pyarrow.parquet.read_table(tmp_path / "out/r.parquet").to_pylist(maps_as_pydicts="strict")
    assert [row | {"columns": None} for row in stored] == expected  # Parquet has a column for each of the user's
    first, second = csv.DictReader(io.StringIO((tmp_path / "out/r.csv").read_text("utf-8-sig")))
    assert first["id"] == "'=1+1"
    assert first["text"] == "'" + rows[0]["text"]
    assert second["decision"] == "error"
    with pytest.raises(InputError, match=r"\.parquet"):
        memesift.write_scores(**job, out=tmp_path / "r.xlsx")


def test_two_jobs_cant_share_an_output(model, labels, tmp_path):
    with open_journal(tmp_path / "r.csv", None, 0), pytest.raises(MemesiftError, match="another job"):
        memesift.write_scores(labels, model=model, out=tmp_path / "r.csv")


VICTIM = """
import os, signal, sys
import memesift
from memesift.moderation.scoring import journal
from tests import fakes

fakes.install(setattr)
journal._SECONDS_BETWEEN_COMMITS = 0.02
folder, model, store, out, last = sys.argv[1:]
def progress(done, total):
    if done == int(last):
        os.kill(os.getpid(), signal.SIGKILL)
memesift.write_scores(folder, model=model, store=store, out=out, progress=progress)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="no SIGKILL")
def test_a_job_that_is_killed_three_times(model, store, tmp_path):
    folder = uploads(tmp_path / "night", 2000)
    out = tmp_path / "out" / "r.jsonl"
    broken = {f"{number:04}.png" for number in range(0, 2000, 20)}
    for name in broken:
        (folder / name).write_bytes((folder / name).read_bytes()[: int(name[:4]) % 60])
    for last in (333, 1000, 1900):
        command = [sys.executable, "-c", VICTIM, folder, model, store, out, str(last)]
        assert subprocess.run(command, cwd=Path(__file__).parents[2], check=False).returncode == -signal.SIGKILL
        assert not out.exists()
    # The sources change before the job resumes.
    square(folder / "0002.png", RED, 5)
    (folder / "0003.png").rename(folder / "0000a.png")
    memesift.forget("0004.png", store=store)
    report = memesift.write_scores(folder, model=model, store=store, out=out)
    results = list(map(json.loads, out.read_text().splitlines()))
    (folder / "0004.png").unlink()
    assert [result["id"] for result in results] == names(folder)
    assert {result["id"] for result in results if result["decision"] == "error"} == broken
    assert [result["decision"] for result in results] == [
        result.decision for result in memesift.score(folder, model=model)
    ]
    assert report.results == 1999
    assert report.resumed > 1500
    assert names(out.parent) == ["r.jsonl"]
    assert memesift.forget("0004.png", store=store).forgotten == 0
    assert memesift.info(store=store, verify=True).damage == []
