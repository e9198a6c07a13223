"""Forget one user with a kill at every step. The same call then finishes, and leaves no trace anywhere."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import memesift
from memesift._core.records import digest
from memesift.heads.model import Model
from memesift.store import Store
from memesift.store.votes import Ballot
from tests import fakes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks")

# Copy N of the project is killed at the Nth step that changes a file, until one gets through.
VICTIMS = """
import itertools, os, shutil, signal, sqlite3
import memesift, memesift.pipeline.training.erasure, memesift.store.chunks, memesift.store.index
from tests import fakes
fakes.install(setattr)

def die_at(last):
    steps = itertools.count(1)
    def step():
        if next(steps) == last:
            os.kill(os.getpid(), signal.SIGKILL)
    def connect(*args, real=sqlite3.connect, **options):
        return fakes.before_each_commit(real(*args, **options), step)
    def fatal(function):
        return lambda *args, **options: (step(), function(*args, **options))[1]
    os.replace, os.unlink, sqlite3.connect = fatal(os.replace), fatal(os.unlink), connect

for last in itertools.count(1):
    shutil.copytree("start", f"killed/{last}")
    if not (pid := os.fork()):
        die_at(last)
        memesift.forget(store=f"killed/{last}/store", where={"user": "quokka"}, models=f"killed/{last}/model")
        os._exit(0)
    if os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) != -signal.SIGKILL:
        break
"""


class Stop(Exception):
    pass


def posts(folder, numbers):
    """Only the user's rows name a user, so that the column goes with them."""
    rows = []
    for number in numbers:
        name = f"quokka{number}" if number % 8 == 1 else f"other{number}"
        fakes.square(folder / f"{name}.png", fakes.RED if number % 2 else fakes.BLUE, seed=number)
        rows.append({"id": name, "img": f"{name}.png", "text": f"says {name}", "post": f"by {name}"})
        rows[-1] |= {"user": "quokka"} if number % 8 == 1 else {}
    return fakes.jsonl(folder / "posts.jsonl", rows)


def night_job(folder, source, progress=None):
    job = {"model": folder / "model", "store": folder / "store", "dataset": "posts", "trust_text": True}
    return memesift.write_scores(source, out=folder / "night.jsonl", progress=progress, **job)


def traces_of_the_user(folder):
    with Store(folder / "store") as store:
        theirs = store.memes.with_cells({"user": "quokka"})
        values = store.values(store.features.named()["image"], theirs)
    traces = [b"quokka", *(meme.image_hash.encode() for meme in theirs), *(digest(m.post).encode() for m in theirs)]
    traces += [np.asarray(value.array, "<f2").tobytes() for value in values]
    for file in folder.glob("model/**/model.json"):
        weights = file.parent / f"head-{json.loads(file.read_text())['head']['weights']}.safetensors"
        held = [array for name, array in safetensors.numpy.load_file(weights).items() if name.startswith("memes")]
        rows = [row for row, (_, id, _) in enumerate(Model.load(file.parent).trained_on) if "quokka" in id]
        traces += [array[row].tobytes() for array in held for row in rows]
    return traces


def test_a_kill_at_every_step(fake_encoders, tmp_path):
    start = tmp_path / "start"
    store = start / "store"
    memesift.embed(posts(tmp_path / "day", range(18)), store=store, dataset="posts", features="image")
    with Store(store) as opened:
        opened.votes.cast_all(
            Ballot(meme, "a", ["negative", "positive"][int(meme.id[-1]) % 2]) for meme in opened.memes
        )
    for out, head in (("model", "knn"), ("model", "auto"), ("model/candidate", "auto")):
        memesift.train(store=store, out=start / out, head=head)
    night = posts(tmp_path / "night", range(100, 120))

    def stop(done, _):
        if done == 10:
            raise Stop

    with pytest.raises(Stop):
        night_job(start, night, stop)
    traces = traces_of_the_user(start)
    assert all(trace in fakes.everything(start) for trace in traces)
    assert b"quokka" in (start / "night.jsonl.resume").read_bytes()

    own = {"PYTHONPATH": str(Path(__file__).parents[2]), "OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", VICTIMS], cwd=tmp_path, env=os.environ | own, check=True)
    killed = list((tmp_path / "killed").iterdir())
    assert len(killed) > 15
    for folder in killed:
        report = memesift.forget(store=folder / "store", where={"user": "quokka"}, models=folder / "model")
        assert report.problems == [], folder.name
        assert night_job(folder, night).results == 18, folder.name
        assert [trace for trace in traces if trace in fakes.everything(folder)] == [], folder.name
        assert [Model.load(file.parent).training.n for file in folder.glob("model/**/model.json")] == [15] * 3
        shutil.rmtree(folder)
