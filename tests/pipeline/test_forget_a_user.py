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
        def wrapper(*args, **options):
            step()
            return function(*args, **options)
        return wrapper
    os.replace = fatal(os.replace)
    os.unlink = fatal(os.unlink)
    sqlite3.connect = connect

for last in itertools.count(1):
    shutil.copytree("start", f"killed/{last}")
    pid = os.fork()
    if not pid:
        die_at(last)
        memesift.forget(store=f"killed/{last}/store", where={"user": "quokka"}, models=f"killed/{last}/model")
        os._exit(0)
    _, status = os.waitpid(pid, 0)
    if os.waitstatus_to_exitcode(status) != -signal.SIGKILL:
        break
"""


class Stop(Exception):
    pass


def posts(folder, numbers):
    """Write posts, of which every eighth is the user's. Only those name a user, so that the column goes with them."""
    rows = []
    for number in numbers:
        is_the_users = number % 8 == 1
        name = f"quokka{number}" if is_the_users else f"other{number}"
        fakes.square(folder / f"{name}.png", fakes.RED if number % 2 else fakes.BLUE, seed=number)
        row = {"id": name, "img": f"{name}.png", "text": f"says {name}", "post": f"by {name}"}
        if is_the_users:
            row["user"] = "quokka"
        rows.append(row)
    return fakes.jsonl(folder / "posts.jsonl", rows)


def night_job(folder, source, progress=None):
    job = {"model": folder / "model", "store": folder / "store", "dataset": "posts", "trust_text": True}
    return memesift.write_scores(source, out=folder / "night.jsonl", progress=progress, **job)


def traces_of_the_user(folder):
    """Return the bytes that must leave the project with the user: their name, and their posts' hashes and vectors."""
    with Store(folder / "store") as store:
        memes = store.memes.with_cells({"user": "quokka"})
        values = store.values(store.features.named()["image"], memes)
    traces = [b"quokka"]
    traces += [meme.image_hash.encode() for meme in memes]
    traces += [digest(meme.post).encode() for meme in memes]
    traces += [np.asarray(value.array, "<f2").tobytes() for value in values]
    for file in folder.glob("model/**/model.json"):
        checksum = json.loads(file.read_text())["head"]["weights"]
        weights = safetensors.numpy.load_file(file.parent / f"head-{checksum}.safetensors")
        rows = [row for row, (_, id, _) in enumerate(Model.load(file.parent).trained_on) if "quokka" in id]
        for name, array in weights.items():
            if name.startswith("memes"):
                traces += [array[row].tobytes() for row in rows]
    return traces


def test_a_kill_at_every_step(fake_encoders, tmp_path):
    start = tmp_path / "start"
    store = start / "store"
    memesift.embed(posts(tmp_path / "day", range(18)), store=store, dataset="posts", features="image")
    with Store(store) as opened:
        ballots = [Ballot(meme, "a", "positive" if int(meme.id[-1]) % 2 else "negative") for meme in opened.memes]
        opened.votes.cast_all(ballots)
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

    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2]), "OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", VICTIMS], cwd=tmp_path, env=environment, check=True)
    killed = list((tmp_path / "killed").iterdir())
    assert len(killed) > 15
    for folder in killed:
        report = memesift.forget(store=folder / "store", where={"user": "quokka"}, models=folder / "model")
        assert report.problems == [], folder.name
        assert night_job(folder, night).results == 18, folder.name
        assert [trace for trace in traces if trace in fakes.everything(folder)] == [], folder.name
        assert [Model.load(file.parent).training.n for file in folder.glob("model/**/model.json")] == [15] * 3
        shutil.rmtree(folder)
