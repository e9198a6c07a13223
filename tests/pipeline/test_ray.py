"""A real Ray cluster on loopback, in a process of its own."""

import importlib.util
import json
import os
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import memesift
from memesift.store import Store
from tests import fakes

DRIVER = """
import json, os, sys
from contextlib import suppress
from dataclasses import asdict
import ray  # before memesift, which must keep the cluster on loopback all the same
import memesift
from memesift.pipeline.engine import cluster
from memesift.sources import image_decoding
from tests import fakes
import psutil

fakes.install(setattr)

@memesift.register_encoder
class Own(memesift.Encoder):
    name = "own"
    def encode(self, batch):
        return [[pixels.mean(), os.getpid() == driver, len(ray.get_gpu_ids())] for pixels in batch]

driver = os.getpid()
read_here = set()

def read(path, real=image_decoding.read):
    read_here.add(os.path.basename(path))
    return real(path)

image_decoding.read = read
folder, labels, model, gpus = sys.argv[1:]
hook = {"worker_process_setup_hook": "tests.fakes.install_in_worker"}
cluster.connect(num_cpus=2, num_gpus=int(gpus), runtime_env=hook)  # Ray takes the number of GPUs on trust
first = memesift.embed([labels, f"{folder}/bare"], store=f"{folder}/ray", features="image,sbert,tags", engine="ray")
again = memesift.embed([labels, f"{folder}/bare"], store=f"{folder}/ray", engine="ray")
results = list(memesift.score([labels, f"{folder}/bare"], model=model, engine="ray"))
fatal = [result.error for result in memesift.score(f"{folder}/fatal", model=model, engine="ray")]
memesift.embed(labels, store=f"{folder}/own", features="own", engine="ray")
family = [psutil.Process(), *psutil.Process().children(recursive=True)]
listening = set()
for process in family:
    with suppress(psutil.NoSuchProcess):  # a job's actors end with it
        listening |= {link.laddr.ip for link in process.net_connections() if link.status == "LISTEN"}
results = list(map(asdict, results))
print(json.dumps([asdict(first), again.encoded, results, sorted(listening), sorted(read_here), fatal]))
"""


def content(folder):
    """Return a store's memes, the texts of all their values, and the numbers of all their values in one array."""
    with Store(folder) as store:
        memes = list(store.memes)
        values = []
        for identity in store.features.named().values():
            values += store.values(identity, memes)
    return memes, [value.text for value in values], np.concatenate([value.array for value in values])


def pop_scores(results):
    """Take each result's score and those of its views out of it. Their last digits depend on a batch's size."""
    scores = []
    for result in results:
        scores.append(result.pop("score"))
        scores += [evidence.pop("score") for evidence in result["evidence"] or ()]
    return scores


@pytest.mark.skipif(importlib.util.find_spec("ray") is None, reason="needs the extra `ray`")
@pytest.mark.parametrize("gpus", [pytest.param(0, marks=pytest.mark.slow), 1])
def test_it_equals_the_local_engine_though_a_worker_is_killed(model, labels, tmp_path, gpus):
    # 600 images fill more than one of the driver's batches. Batching is alike with a GPU, so fewer will do there.
    count = 200 if gpus else 600
    for number in range(count):
        colour = fakes.RED if number % 2 else fakes.BLUE
        fakes.square(tmp_path / "bare" / f"{number}.png", colour, seed=number % (count - 50))  # 50 are reposts
    (tmp_path / "bare" / "77.png").write_text("broken")
    fakes.square(tmp_path / "bare" / "private" / "own.png", seed=999)
    fakes.square(tmp_path / "fatal" / "a.png")
    Image.new("RGB", (9, 9), (0, 255, 0)).save(tmp_path / "fatal" / "green.png")
    root = Path(__file__).parents[2]
    sources = [labels, tmp_path / "bare"]
    variables = {"PYTHONPATH": str(root), "DIES_ONCE": str(tmp_path / "died"), "RAY_ADDRESS": "local"}
    command = [sys.executable, "-c", DRIVER, tmp_path, labels, model, str(gpus)]
    run = subprocess.run(
        command, cwd=root, env=os.environ | variables, capture_output=True, text=True, timeout=400, check=False
    )
    assert run.returncode == 0, run.stdout[:1000] + run.stderr
    assert run.stdout[:1] == "[", run.stdout[:1000] + run.stderr
    report, encoded_again, results, listening, read_by_driver, fatal = json.loads(run.stdout)
    assert (tmp_path / "died").exists()
    assert set(listening) <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert read_by_driver == ["own.png"]
    assert fatal == [None, f"{tmp_path}/fatal/green.png: a Ray worker crashed on it, also when it was tried alone"]

    of_plug_in = memesift.load(store=tmp_path / "own").features["own"]
    assert of_plug_in.shape == (60, 3)
    brightness, is_in_driver, gpu_count = of_plug_in.T
    assert brightness.min() > 0
    assert not is_in_driver.any()
    assert set(gpu_count) == {gpus}

    local = memesift.embed(sources, store=tmp_path / "local", features="image,sbert,tags")
    assert report | {"timing": 0} == asdict(local) | {"timing": 0}
    assert encoded_again == 0
    memes, texts, numbers = content(tmp_path / "ray")
    local_memes, local_texts, local_numbers = content(tmp_path / "local")
    assert memes == local_memes
    assert texts == local_texts
    np.testing.assert_allclose(numbers, local_numbers, rtol=1e-3, atol=1e-6)  # the last bit depends on a batch's size
    expected = list(map(asdict, memesift.score(sources, model=model)))
    assert pop_scores(results) == pytest.approx(pop_scores(expected), abs=1e-6)
    assert results == expected
