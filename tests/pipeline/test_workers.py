"""Worker processes: who starts them, what they import, and what happens when they or their parent die."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import pytest
from PIL import Image

import memesift
from memesift._core.errors import MemesiftError
from memesift.embedder.runtime.cores import cores
from memesift.pipeline.engine import engine, pixel_limit, workers
from memesift.store import Store
from tests import fakes

pytestmark = pytest.mark.usefixtures("two_cores")
ROOT = Path(__file__).parents[2]


@pytest.fixture
def processes(monkeypatch):
    monkeypatch.setattr(engine, "LONG_JOB", 1)


def test_cores_follow_a_containers_quota(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 3)
    assert cores() == 3
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert cores() == 2


def test_processes_change_nothing(tiny, tmp_path, monkeypatch):
    labels = fakes.collection(tmp_path / "squares", 100)
    features = f"image={tiny['siglip']},segments={tiny['cnn']},git={tiny['git']},pdq"
    (labels.parent / "img/90.png").write_text("broken")
    plain = memesift.embed(labels, store=tmp_path / "plain", features=features, device="cpu")
    monkeypatch.setattr(engine, "LONG_JOB", 1)
    monkeypatch.setattr("memesift.sources.image_decoding.decode", None)  # in this process
    assert memesift.embed(labels, store=tmp_path / "eager", features=features, device="cpu") == plain
    assert [problem.id for problem in plain.problems] == ["m90"]
    assert fakes.everything(tmp_path / "eager/features") == fakes.everything(tmp_path / "plain/features")


def test_threads_do_the_work_where_processes_cant_start(
    fake_encoders, processes, labels, tmp_path, monkeypatch, caplog
):
    def refuse(count, arena):
        raise OSError(38, "Function not implemented")

    monkeypatch.setattr(workers, "_process_pool", refuse)
    assert memesift.embed(labels, store=tmp_path / "s").imported == 60
    assert caplog.text.count("threads decode") == 1


UNGUARDED = """
import os, signal, sys
import memesift
from memesift.pipeline.engine import engine
from memesift.embedder.preprocessing import Resize
from tests import fakes

print("started", flush=True)
def preprocess(image):
    return os.getpid(), "torch" in sys.modules, Resize(4, 4)(image).ravel()
def encode(self, batch):
    seen.update((pid, has_torch) for pid, has_torch, _ in batch)
    return [pixels for _, _, pixels in batch]
def progress(done, total):
    if "kill" in sys.argv:
        print(*{pid for pid, _ in seen}, flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
seen = set()
fakes.Pixels.preprocess = staticmethod(preprocess)
fakes.Pixels.encode = encode
fakes.install(setattr)
report = memesift.embed("uploads", store="store", features="image", progress=progress)
print(report.imported, os.getpid() in dict(seen), any(dict(seen).values()))
"""


def run_script(folder, *arguments):
    for number in range(600):
        fakes.square(folder / "uploads" / f"{number}.png", seed=number)
    (folder / "script.py").write_text(UNGUARDED)
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True, timeout=120
    )


@pytest.mark.skipif(joblib.cpu_count() < 2, reason="needs two cores")
@pytest.mark.parametrize("arguments", [["script.py"], ["-c", UNGUARDED]], ids=["script", "no file, as in a notebook"])
def test_a_program_without_a_main_guard_runs_once_and_its_workers_import_no_torch(tmp_path, arguments):
    run = run_script(tmp_path, *arguments)
    assert run.stdout == "started\n600 False False\n"
    assert run.stderr == ""


@pytest.mark.skipif(joblib.cpu_count() < 2 or sys.platform != "linux", reason="needs two cores and /proc")
def test_workers_end_when_their_parent_is_killed(tmp_path):
    run = run_script(tmp_path, "script.py", "kill")  # it returns only once no process holds its output open
    states = [Path(f"/proc/{pid}/stat") for pid in run.stdout.split()[1:]]
    assert run.returncode == -signal.SIGKILL
    assert states
    time.sleep(0.5)
    assert [file for file in states if file.exists() and file.read_text().split()[2] != "Z"] == []


@pytest.fixture
def poisoned(fake_encoders, processes, labels, monkeypatch):
    """Return a function that replaces the images of these numbers with ones that kill their worker."""

    def preprocess(image):  # by value, since a worker can't import this module by its name
        if image.getpixel((0, 0)) == (0, 255, 0):
            os._exit(1)
        return fakes.thumbnail(image)

    def poison(*numbers):
        for number in numbers:
            Image.new("RGB", (9 + number, 9), (0, 255, 0)).save(labels.parent / f"img/{number}.png")

    monkeypatch.setattr(fakes.Pixels, "preprocess", staticmethod(preprocess))
    return poison


def test_an_image_that_kills_its_worker_fails_alone(poisoned, labels, tmp_path):
    poisoned(7)
    (problem,) = memesift.embed(labels, store=tmp_path / "s").problems
    assert problem.id == "m7"
    assert "crashed on it" in problem.cause
    with Store(tmp_path / "s") as store:
        assert len(store.memes) == 59


def test_workers_that_keep_dying_end_the_job(poisoned, labels, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "_MAX_CRASHES", 1)
    poisoned(0, 1)
    with pytest.raises(MemesiftError, match=r"crashes a worker process, such as .*1\.png"):
        memesift.embed(labels, store=tmp_path / "s")


def test_the_pixels_in_flight_stay_within_the_limit():
    held = []
    peaks = []
    lock = threading.Lock()

    def decode(pixels):
        with pixel_limit.Reservation() as reservation:
            reservation.reserve(pixels)
            with lock:
                held.append(pixels)
                peaks.append(sum(held))
            time.sleep(0.01)
            with lock:
                held.remove(pixels)

    with ThreadPoolExecutor(16) as threads:
        list(threads.map(decode, [70_000_000, 20_000_000, 10_000_000] * 16))
    assert 70_000_000 <= max(peaks) <= pixel_limit.MAX_PIXELS


def test_worker_processes_share_one_limit(fake_encoders, processes, tmp_path, monkeypatch):
    def preprocess(image, busy=tmp_path / "busy"):
        busy.touch(exist_ok=False)
        time.sleep(0.5)
        busy.unlink()
        return fakes.thumbnail(image)

    for number in range(4):
        Image.new("L", (7300, 7300), number).save(tmp_path / f"{number}.jpg")
    monkeypatch.setattr(fakes.Pixels, "preprocess", staticmethod(preprocess))
    assert memesift.embed(sorted(tmp_path.glob("*.jpg")), store=tmp_path / "s", features="image").problems == []
