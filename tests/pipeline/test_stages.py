"""The engine: batches, overlap, bounds, and what a job reports."""

import functools
import gc
import itertools
import sqlite3
import sys
import threading
import time

import pytest

import memesift
from memesift.cli import reports
from memesift.embedder import registry
from memesift.pipeline.engine import local
from memesift.pipeline.engine.timing import Stopwatch
from memesift.pipeline.engine.writer import Writer
from memesift.sources import image_decoding
from memesift.store import Store
from tests import fakes

pytestmark = pytest.mark.usefixtures("fake_encoders")


def listed(folder, count, **cells):
    """Write so many images, and return a label file that lists them. `cells` go into every row."""
    rows = [{"id": str(n), "img": f"{n}.png", "text": f"words {n}", "label": n % 2} | cells for n in range(count)]
    for number in range(count):
        fakes.square(folder / f"{number}.png", seed=1000 + number)
    return fakes.jsonl(folder / "memes.jsonl", rows)


def test_the_catalog_gets_no_statement_for_each_meme(model, tmp_path, monkeypatch):
    labels = listed(tmp_path / "many", 3000)
    statements = []

    def connect(*arguments, real=sqlite3.connect, **options):
        db = real(*arguments, **options)
        db.set_trace_callback(lambda statement: statements.append(statement[:40]))
        return db

    monkeypatch.setattr(sqlite3, "connect", connect)
    monkeypatch.setattr(fakes.Pixels, "batch_size", 128)
    score = functools.partial(memesift.write_scores, labels, model=model, out=tmp_path / "r.jsonl")
    embed = functools.partial(memesift.embed, labels, store=tmp_path / "new")
    for job in (embed, embed, functools.partial(score, store=tmp_path / "store")):
        statements.clear()
        job()
        assert 10 < len(statements) < 1000  # some 60 for each of ten commits


@pytest.mark.parametrize(("text", "joint"), [("", ""), ("some words", ",git")])
def test_an_image_is_decoded_once_for_all_features(tmp_path, monkeypatch, text, joint):
    decoded = []
    real = image_decoding.decode

    def decode(content, *rest):
        decoded.append(content)
        return real(content, *rest)

    monkeypatch.setattr(image_decoding, "decode", decode)
    labels = listed(tmp_path, 70, text=text)
    report = memesift.embed(
        labels, store=tmp_path / "s", features=f"image,sbert,pdq,tags,image.other=owner/other{joint}"
    )
    assert report.imported == 70
    assert len(decoded) == 70
    assert len(set(decoded)) == 70


def test_decoding_and_writing_go_on_while_the_device_works(tmp_path, monkeypatch):
    decoded = []
    ahead = threading.Event()
    written = threading.Event()
    calls = []

    def preprocess(image):
        decoded.append(1)
        if len(decoded) > 64:
            ahead.set()
        return fakes.thumbnail(image)

    def encode(self, batch):
        calls.append(len(decoded))
        if len(calls) == 1:
            assert ahead.wait(60)
        if not first_lot:  # on a busy machine, a later lot may have come before it
            assert written.wait(60)
        first_lot.difference_update(pixels.tobytes() for pixels in batch)
        return batch

    monkeypatch.setattr(fakes.Pixels, "preprocess", staticmethod(preprocess))
    monkeypatch.setattr(fakes.Pixels, "encode", encode)
    labels = listed(tmp_path, 400)
    first_lot = {
        fakes.thumbnail(image_decoding.decode((tmp_path / f"{n}.png").read_bytes())).tobytes() for n in range(32)
    }
    report = memesift.embed(labels, store=tmp_path / "s", features="image", progress=lambda *_: written.set())
    assert report.imported == 400
    assert len(calls) == 100
    assert max(count - 4 * call for call, count in enumerate(calls)) <= 32 * (local.LocalExecutor.batches_ahead + 1)


def test_a_repost_is_encoded_though_its_first_file_is_gone(tmp_path):
    for name in "abc":
        fakes.square(tmp_path / "in" / f"{name}.png")
    memesift.embed(tmp_path / "in", store=tmp_path / "s", features="pdq")
    (tmp_path / "in/a.png").unlink()
    report = memesift.embed(store=tmp_path / "s", features="image")
    assert [problem.id for problem in report.problems] == []
    assert report.encoded == 1


def test_each_copy_of_a_broken_image_is_listed(tmp_path):
    (tmp_path / "a.png").write_bytes(fakes.square(tmp_path / "a.png").read_bytes()[:60])
    labels = fakes.jsonl(tmp_path / "a.jsonl", [{"id": n, "img": "a.png"} for n in range(600)])
    assert {problem.cause.count("damaged") for problem in memesift.embed(labels, store=tmp_path / "s").problems} == {1}
    assert memesift.info(store=tmp_path / "s").memes == 0


def test_rows_must_agree_with_those_that_are_long_committed(tmp_path):
    fakes.square(tmp_path / "a.png")
    fakes.square(tmp_path / "other" / "a.png", seed=1)
    rows = [{"id": f"{n:04}", "img": "a.png", "text": "hi\0there", "label": 0, "split": "val"} for n in range(6000)]
    late = [
        rows[0] | {"label": 1},
        rows[1] | {"text": "hi"},
        {"id": 2, "img": "a.png", "split": "test"},
        rows[3] | {"img": "other/a.png"},
    ]
    files = fakes.jsonl(tmp_path / "a.jsonl", [*rows, rows[4]]), fakes.jsonl(tmp_path / "b.jsonl", late)
    causes = [problem.cause for problem in memesift.embed(files, store=tmp_path / "s").problems]
    assert causes == [
        "the id '0004' repeats line 5",
        f"the id '0000' has another label at {files[0]}:1",
        f"the id '0001' has another text at {files[0]}:2",
    ]
    with Store(tmp_path / "s") as store:
        twice = store.memes.named("0002")[0]
        renamed = store.memes.named("val/0003")[0]
        assert len(store.memes) == 6001
        assert twice.splits == ["test", "val"]
        assert twice.text == "hi\0there"
        assert twice.label == 0
    assert renamed.image.parent.name == "other"


@pytest.mark.parametrize("command_name", ["embed", "score"])
def test_a_lasting_fault_stops_the_job_and_blames_no_meme(model, tmp_path, cli, monkeypatch, command_name):
    calls = []

    def encode(self, batch):
        calls.append(len(batch))
        if len(calls) > 10:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        return batch

    monkeypatch.setattr(fakes.Pixels, "encode", encode)
    where = ["--store", tmp_path / "new"] if command_name == "embed" else ["--model", model]
    run = cli(command_name, listed(tmp_path / "many", 300), *where)
    assert run.code == 1
    assert "illegal memory access" in run.err
    assert "failed on it" not in run.err + run.out
    assert len(calls) < 25
    if command_name == "embed":
        assert memesift.info(store=tmp_path / "new").memes == 32
    else:
        assert run.out.count("\n") == 32


def test_preprocessing_that_fails_on_every_image_stops_the_job(labels, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "memesift.embedder.pdq_hash", None)
    with pytest.raises(memesift.MemesiftError, match=r"`pdq` fails on every input.*pdq_hash"):
        memesift.embed(labels, store=tmp_path / "s", features="pdq")


def test_batches_that_wait_for_a_commit_are_saved_when_the_job_is_stopped(tmp_path, monkeypatch):
    def stopped(batches):
        yield from itertools.islice(batches, 3)
        raise KeyboardInterrupt

    monkeypatch.setattr(Writer, "write", lambda self, batches, real=Writer.write: real(self, stopped(batches)))
    with pytest.raises(KeyboardInterrupt):
        memesift.embed(listed(tmp_path, 200), store=tmp_path / "s")
    assert memesift.info(store=tmp_path / "s").memes == 96


def test_encoders_load_where_ctrl_c_can_stop_them(tmp_path, monkeypatch):
    loaders = {}
    real = registry.load

    def load(identity, device):
        loaders.setdefault(identity.encoder, threading.current_thread())
        return real(identity, device)

    monkeypatch.setattr(registry, "load", load)
    memesift.embed(listed(tmp_path, 2, text=""), store=tmp_path / "s", features="sbert,tags")
    assert loaders == dict.fromkeys(["layout", "ocr", "sbert", "image", "tags", "text"], threading.current_thread())


def test_a_trickle_is_answered_at_once_and_read_in_the_callers_thread(model, tmp_path):
    content = fakes.square(tmp_path / "a.png").read_bytes()
    results = []
    readers = set()

    def trickle():
        for number in range(3):
            readers.add(threading.current_thread())
            yield content
            assert len(results) == number + 1
            time.sleep(0.15)

    with memesift.Scorer(model) as scorer:
        for result in scorer.score(trickle()):
            results.append(result.id)
    assert results == ["0", "1", "2"]
    assert readers == {threading.current_thread()}


def test_a_report_holds_the_stages_times(labels, model, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(reports, "_LONG_JOB", 0)
    embedded = memesift.embed(labels, store=tmp_path / "s").timing
    scored = memesift.write_scores(labels, model=model, out=tmp_path / "r.csv").timing
    assert list(embedded.stages) == ["load", "list", "read", "look up", "decode", "encode", "write", "index"]
    assert list(scored.stages) == ["load", "list", "read", "look up", "decode", "encode", "score"]
    assert "The bottleneck was `" in cli("embed", labels, "--store", tmp_path / "s").out


def test_stages_that_share_a_thread_are_the_bottleneck_together():
    stopwatch = Stopwatch()
    for stage, seconds in {"encode": 5, "decode": 1, "list": 1, "write": 3}.items():
        stopwatch.add(stage, seconds)
    assert stopwatch.timing().bottleneck == "encode"
    stopwatch.add("look up", 2)
    assert stopwatch.timing().bottleneck == "write"


@pytest.mark.parametrize(("repays", "compiled"), [(0, ["image"]), (10**6, [])])
def test_only_a_job_that_repays_it_compiles(tmp_path, monkeypatch, repays, compiled):
    asked = []
    monkeypatch.setattr(fakes.Pixels, "compile", lambda self: asked.append(self.identity.encoder), raising=False)
    monkeypatch.setattr(local, "_COMPILE_REPAYS", repays)
    monkeypatch.setattr(local, "_WARM_UP", 0)
    memesift.embed(listed(tmp_path, 300), store=tmp_path / "s", features="image")
    assert asked == compiled


def test_a_long_job_leaves_the_interpreter_as_it_was(tmp_path):
    before = gc.get_threshold()
    memesift.embed(listed(tmp_path, 600), store=tmp_path / "s")
    assert gc.get_threshold() == before


def test_the_values_of_an_unknown_encoder_can_be_used_but_not_made(store, labels, tmp_path, monkeypatch):
    monkeypatch.undo()
    known = {name: kind for name, kind in registry.ENCODERS.built_in.items() if name != "sbert"}
    monkeypatch.setattr(registry.ENCODERS, "built_in", known)
    memesift.train(store=store, out=tmp_path / "m", head="logreg", features="sbert")
    with pytest.raises(memesift.MemesiftError, match="has no encoder `sbert`"):
        list(memesift.score(labels, model=tmp_path / "m"))
