"""SIGKILL in the middle of `embed`: the resumed store equals one that was never interrupted."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

import memesift
from memesift.embedder.protocols import prompt_encoder
from memesift.store import Store
from tests import fakes

# Dies at the nth step that touches the disk: around each fsync and rename, and before each commit.
VICTIM = """
import os, signal, sqlite3, sys
import memesift
from tests import fakes

labels, store, features, die_at = sys.argv[1:]
if not features:
    fakes.install(setattr)
steps = 0

def step():
    global steps
    steps += 1
    if steps == int(die_at):
        os.kill(os.getpid(), signal.SIGKILL)

def fatal(function):
    def after_a_step(*args):
        step()
        return function(*args)
    return after_a_step

class Spilling(sqlite3.Connection):  # and so a kill leaves a hot journal
    def execute(self, sql, *values):
        return super().execute("PRAGMA cache_size = 1" if "cache_size" in sql else sql, *values)

def connect(*args, real=sqlite3.connect, **options):
    return fakes.before_each_commit(real(*args, factory=Spilling, **options), step)

os.fsync = fatal(os.fsync)
os.replace = fatal(os.replace)
sqlite3.connect = connect
memesift.embed(labels, store=store, features=features, device="cpu")
print(steps)
"""

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="no SIGKILL")


def run(labels, store, features, die_at):
    """Embed in a process of its own, which kills itself at the step `die_at`, or never if that is 0."""
    command = [sys.executable, "-c", VICTIM, labels, store, features, str(die_at)]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)


def content(folder):
    """Check a store for damage, and return its memes, values, prompts and files."""
    assert memesift.info(store=folder, verify=True).damage == []
    with Store(folder) as store:
        memes = list(store.memes)
        named = store.features.named()
        prompts = [sorted(store.prompts.get(prompt_encoder(identity))) for identity in named.values()]
        values = {}
        for name, identity in named.items():
            values[name] = [value.array.tobytes() for value in store.values(identity, memes)]
    files = {file.relative_to(folder): file.read_bytes() for file in folder.glob("*/**/*") if file.is_file()}
    return memes, values, prompts, files


def test_a_kill_at_any_step(fake_encoders, tmp_path):
    labels = fakes.collection(tmp_path / "squares", 80)
    steps = int(run(labels, tmp_path / "whole", "", 0).stdout)
    expected = content(tmp_path / "whole")
    resumed = set()
    for die_at in range(1, steps + 1, 2):
        store = tmp_path / f"killed{die_at}"
        assert run(labels, store, "", die_at).returncode == -signal.SIGKILL
        resumed.add(memesift.embed(labels, store=store).encoded)
        assert content(store) == expected, f"killed at step {die_at}"
    assert resumed == {240, 144, 48, 0}  # before the first commit, and after each of the three


@pytest.mark.slow
def test_repeated_kills_with_real_encoders(tiny, tmp_path):
    labels = fakes.collection(tmp_path / "squares", 200)
    features = f"image={tiny['siglip']},sbert={tiny['sbert']}"
    memesift.embed(labels, store=tmp_path / "whole", features=features, device="cpu")
    for die_at in (32, 20):
        assert run(labels, tmp_path / "killed", features, die_at).returncode == -signal.SIGKILL
    assert 0 < memesift.embed(labels, store=tmp_path / "killed", device="cpu").encoded < 400
    assert content(tmp_path / "killed") == content(tmp_path / "whole")
