"""Kills, Ctrl-C and a full disk in every command that writes, each followed by the same call. And a read-only store."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import memesift
from memesift.heads.model import Model
from memesift.store import Store
from tests import fakes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks")

COMMANDS = {
    "embed": "embed ../new --store store",
    "label": "label ../votes.csv --store store",
    "forget": "forget m3 m4 m41 --store store",
    "train": "train --store store --out model --head logreg",
    "score": "score ../new --model model --store store --out results.jsonl",
}
# Each victim is forked, and meets its fault at a random one of the steps that the unbroken run took.
VICTIMS = """
import functools, itertools, json, os, random, resource, shutil, signal, sqlite3, sys, traceback
import memesift
from memesift.cli import main
from tests import fakes
import memesift.store.chunks, memesift.store.index
fakes.install(setattr)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell turns it off for a job in the background
[getattr(memesift, name) for name in memesift.__all__]
command, faults, steps = sys.argv[1].split(), sys.argv[2].split(), [0]

def run(name, fault, at):
    def step():
        steps[0] += 1
        if steps[0] == at and fault == "full":
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        elif steps[0] == at:
            os.kill(os.getpid(), getattr(signal, fault))
    class Stepping(sqlite3.Connection):
        changes = itertools.count()
        def execute(self, sql, *values):
            if sql.startswith(("INSERT", "UPDATE", "DELETE")) and next(self.changes) % 8 == 0:
                step()
            return super().execute(sql, *values)
    connect = functools.partial(sqlite3.connect, factory=Stepping)
    shutil.copytree("start", name)
    reader, writer = os.pipe()
    if not (pid := os.fork()):
        os.chdir(name), os.dup2(writer, 1), os.dup2(writer, 2)
        os.fsync, sqlite3.connect = (lambda file, real=os.fsync: (step(), real(file))), connect
        sys.argv = ["memesift", *command]
        try:
            main()
        except SystemExit as stop:
            print(steps[0], flush=True), os._exit(stop.code or 0)
        finally:
            traceback.print_exc(), os._exit(99)
    os.close(writer)
    with open(reader) as said:
        return said.read(), os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

total, rng = int(run("whole", None, 0)[0].split()[-1]), random.Random(0)
print(json.dumps([run(str(n), fault, rng.randint(1, total - (fault == "full"))) for n, fault in enumerate(faults)]))
"""
ENDINGS = {"SIGKILL": -9, "SIGINT": 130, "full": 1}


def state(folder):
    assert memesift.info(store=folder / "store", verify=True).damage == []
    with Store(folder / "store") as store:
        memes = [(m.id, m.text, m.label, store.votes.on(m)) for m in store.memes]
        values = [
            v.array.tobytes() for i in store.features.named().values() for v in store.values(i, list(store.memes))
        ]
    written = (file.read_text(errors="replace").replace(str(folder), "") for file in folder.glob("results.*"))
    results = [re.sub(r"(\.\d{3})\d+", r"\1", text) for text in written]  # a batch's size moves the last digits
    return memes, values, results, Model.load(folder / "model").fingerprint


@pytest.mark.parametrize("command_name", COMMANDS)
def test_after_a_fault_the_same_call_finishes_the_work(command_name, store, model, tmp_path, cli, monkeypatch):
    for number in range(70):
        fakes.square(tmp_path / "new" / f"{number}.png", fakes.RED if number % 2 else fakes.BLUE, 1000 + number)
    (tmp_path / "votes.csv").write_text(
        "id,rater,label\n" + "".join(f"m{n},{r},{n % 3 % 2}\n" for n in range(60) for r in "ab")
    )
    for part in (store, model):
        shutil.copytree(part, tmp_path / "start" / part.name)
    faults, before = ["SIGKILL"] * 10 + ["SIGINT", "full"] * 2, state(tmp_path / "start")
    own = {"PYTHONPATH": str(Path(__file__).parents[2]), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-c", VICTIMS, COMMANDS[command_name], " ".join(faults)]
    endings = json.loads(subprocess.check_output(command, cwd=tmp_path, env=os.environ | own))
    expected = state(tmp_path / "whole")
    for number, (fault, (said, code)) in enumerate(zip(faults, endings, strict=True)):
        assert (code, "Traceback" in said, "error: " in said) == (ENDINGS[fault], False, fault == "full"), said
        assert fault != "full" or re.search("File too large|make room", said, re.IGNORECASE), said
        survivors = state(folder := tmp_path / str(number))[0]  # it opens, whole
        assert {meme[0] for meme in before[0]} & {meme[0] for meme in expected[0]} <= {meme[0] for meme in survivors}
        monkeypatch.chdir(folder)
        assert cli(*COMMANDS[command_name].split()).code in ((0, 3) if command_name == "forget" else (0,))
        assert state(folder)[: 3 + (command_name != "train")] == expected[: 3 + (command_name != "train")], (
            fault,
            number,
        )
        assert Model.load("model").head.name == ("logreg" if command_name == "train" else "auto")
        assert command_name != "forget" or b"square 41" not in fakes.everything(folder / "store")


def test_a_read_only_store_serves_readers_and_refuses_writers(store, model, labels, cli, monkeypatch):
    readers = [
        "info --verify",
        "audit",
        "similar m1",
        "evaluate --model model",
        "score squares/img/1.png --model model",
    ]
    writers = ["forget m1", "label votes.csv", "embed squares/memes.jsonl --dataset again"]
    with tempfile.TemporaryDirectory() as folder:  # pytest's own are closed to other users
        monkeypatch.chdir(shutil.copytree(store.parent, folder, dirs_exist_ok=True))
        Path("votes.csv").write_text("id,label\nm1,0\n")
        assert [cli(*line.split(), "--store", "store").code for line in readers] == [0] * 5  # and imports all they need
        for path in [Path(), *Path().rglob("*")]:
            path.chmod(0o555)
        before, own = fakes.everything(Path("store")), os.getuid()
        os.setresuid(own or 65534, own or 65534, own)  # root could write all the same
        try:
            read = [cli(*line.split(), "--store", "store") for line in readers]
            refused = [cli(*line.split(), "--store", "store") for line in writers]
        finally:
            os.setresuid(own, own, own)
        assert [run.code for run in read] == [0] * 5, read
        assert [(run.code, "is read-only" in run.err) for run in refused] == [(1, True)] * 3, refused
        assert fakes.everything(Path("store")) == before


def test_a_lost_index_is_built_again(store):
    before, indexes = memesift.similar("m1", store=store), {file: file.read_bytes() for file in store.glob("indexes/*")}
    lost, damaged, _ = indexes
    lost.unlink(), damaged.write_bytes(b"!")
    assert memesift.similar("m1", store=store) == before
    assert (memesift.embed(store=store).encoded, {file: file.read_bytes() for file in indexes}) == (0, indexes)
