"""Kills, Ctrl-C and a full disk in every command that writes, each followed by the same call. And a read-only store."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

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
for name in memesift.__all__:  # import everything once, and not in each victim
    getattr(memesift, name)
command = sys.argv[1].split()
faults = sys.argv[2].split()

def run(name, fault, at):
    steps = 0
    def step():
        nonlocal steps
        steps += 1
        if steps == at and fault == "full":
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        elif steps == at:
            os.kill(os.getpid(), getattr(signal, fault))
    def fsync(file, real=os.fsync):
        step()
        real(file)
    class Stepping(sqlite3.Connection):
        changes = itertools.count()
        def execute(self, sql, *values):
            if sql.startswith(("INSERT", "UPDATE", "DELETE")) and next(self.changes) % 8 == 0:
                step()
            return super().execute(sql, *values)
    connect = functools.partial(sqlite3.connect, factory=Stepping)
    shutil.copytree("start", name)
    reader, writer = os.pipe()
    pid = os.fork()
    if not pid:
        os.chdir(name)
        os.dup2(writer, 1)
        os.dup2(writer, 2)
        os.fsync = fsync
        sqlite3.connect = connect
        sys.argv = ["memesift", *command]
        try:
            main()
        except SystemExit as stop:
            print(steps, flush=True)
            os._exit(stop.code or 0)
        finally:
            traceback.print_exc()
            os._exit(99)
    os.close(writer)
    with open(reader) as pipe:
        output = pipe.read()
    _, status = os.waitpid(pid, 0)
    return output, os.waitstatus_to_exitcode(status)

output, _ = run("whole", None, 0)
total = int(output.split()[-1])
rng = random.Random(0)
endings = []
for number, fault in enumerate(faults):
    last = total - 1 if fault == "full" else total  # a full disk shows only in a later write
    endings.append(run(str(number), fault, rng.randint(1, last)))
print(json.dumps(endings))
"""
EXIT_CODES = {"SIGKILL": -9, "SIGINT": 130, "full": 1}


def state(folder):
    """Verify a project's store, and return its memes with their votes, its feature values and its result files."""
    assert memesift.info(store=folder / "store", verify=True).damage == []
    with Store(folder / "store") as store:
        memes = list(store.memes)
        rows = {(meme.dataset, meme.id): (meme.text, meme.label, store.votes.on(meme)) for meme in memes}
        values = []
        for identity in store.features.named().values():
            values += [value.array.tobytes() for value in store.values(identity, memes)]
    results = []
    for file in folder.glob("results.*"):
        text = file.read_text(errors="replace").replace(str(folder), "")
        results.append(re.sub(r"(\.\d{3})\d+", r"\1", text))  # a batch's size moves the last digits
    return SimpleNamespace(
        ids={meme.id for meme in memes},
        memes=list(rows.items()),
        values=values,
        results=results,
        fingerprint=Model.load(folder / "model").fingerprint,
    )


@pytest.mark.parametrize("command_name", COMMANDS)
def test_after_a_fault_the_same_call_finishes_the_work(command_name, store, model, tmp_path, cli, monkeypatch):
    for number in range(70):
        fakes.square(tmp_path / "new" / f"{number}.png", fakes.RED if number % 2 else fakes.BLUE, 1000 + number)
    votes = [f"m{number},{rater},{number % 3 % 2}\n" for number in range(60) for rater in "ab"]
    (tmp_path / "votes.csv").write_text("id,rater,label\n" + "".join(votes))
    for part in (store, model):
        shutil.copytree(part, tmp_path / "start" / part.name)
    before = state(tmp_path / "start")
    faults = ["SIGKILL"] * 10 + ["SIGINT", "full"] * 2
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2]), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-c", VICTIMS, COMMANDS[command_name], " ".join(faults)]
    endings = json.loads(subprocess.check_output(command, cwd=tmp_path, env=environment))
    expected = state(tmp_path / "whole")

    for number, (fault, (output, code)) in enumerate(zip(faults, endings, strict=True)):
        assert code == EXIT_CODES[fault], output
        assert "Traceback" not in output
        if fault == "full":
            assert "error: " in output
            assert re.search("File too large|make room", output, re.IGNORECASE), output
        else:
            assert "error: " not in output
        folder = tmp_path / str(number)
        assert before.ids & expected.ids <= state(folder).ids  # it opens, whole

        monkeypatch.chdir(folder)
        good_codes = (0, 3) if command_name == "forget" else (0,)
        assert cli(*COMMANDS[command_name].split()).code in good_codes
        finished = state(folder)
        assert finished.memes == expected.memes, (fault, number)
        assert finished.values == expected.values, (fault, number)
        assert finished.results == expected.results, (fault, number)
        if command_name == "train":
            assert Model.load("model").head.name == "logreg"
        else:
            assert Model.load("model").head.name == "auto"
            assert finished.fingerprint == expected.fingerprint, (fault, number)
        if command_name == "forget":
            assert b"square 41" not in fakes.everything(folder / "store")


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
        before = fakes.everything(Path("store"))
        user = os.getuid()
        os.setresuid(user or 65534, user or 65534, user)  # root could write all the same
        try:
            read = [cli(*line.split(), "--store", "store") for line in readers]
            refused = [cli(*line.split(), "--store", "store") for line in writers]
        finally:
            os.setresuid(user, user, user)
        assert [run.code for run in read] == [0] * 5, read
        for run in refused:
            assert run.code == 1, run
            assert "is read-only" in run.err
        assert fakes.everything(Path("store")) == before


def test_a_lost_index_is_built_again(store):
    before = memesift.similar("m1", store=store)
    indexes = {file: file.read_bytes() for file in store.glob("indexes/*")}
    lost, damaged, _ = indexes
    lost.unlink()
    damaged.write_bytes(b"!")
    assert memesift.similar("m1", store=store) == before
    assert memesift.embed(store=store).encoded == 0
    assert {file: file.read_bytes() for file in indexes} == indexes
