import gc
import json
import logging
import os
import shutil
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from selenium import webdriver

import memesift
from memesift._core.errors import CheckpointError
from memesift.cli import main
from memesift.embedder import checkpoints
from memesift.embedder.registry import DEFAULT_FEATURES, ENCODERS, identify
from memesift.heads.registry import HEADS
from memesift.pipeline import shipped
from scripts import built_in
from tests import fakes
from tests.model_server import model_server

gc.set_threshold(50_000)  # as the command line does


def pytest_collection_finish():
    gc.freeze()  # or each full collection would go through all the libraries that the tests import


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("MEMESIFT_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture
def fake_encoders(monkeypatch):
    fakes.install(monkeypatch.setattr)


@pytest.fixture(scope="session")
def fake_built_in_folder(tmp_path_factory):
    """Built-in models of the fake encoders, made by the real script. Their ordinary memes are blue squares."""
    folder = tmp_path_factory.mktemp("built-in")
    rows = [
        {"img": str(fakes.square(folder / f"{n}.png", fakes.BLUE, seed=1000 + n)), "text": f"printed blue {n}"}
        for n in range(120)
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MEMESIFT_CACHE", str(folder / "cache"))
        fakes.install(patch.setattr)
        features = {name for names in built_in.FEATURES.values() for name in names}
        memesift.embed(
            fakes.jsonl(folder / "rows.jsonl", rows), store=folder / "store", dataset="blue", features=sorted(features)
        )
        built_in.make(folder / "store", "blue", folder / "models")
    return folder / "models"


@pytest.fixture
def fake_built_in(fake_encoders, fake_built_in_folder, monkeypatch):
    monkeypatch.setattr(shipped, "FOLDER", fake_built_in_folder)


@pytest.fixture
def server():
    with model_server() as running:
        yield running


@pytest.fixture(autouse=True)
def own_registries(monkeypatch):
    for one in (ENCODERS, HEADS):
        monkeypatch.setattr(one, "registered", {})


@pytest.fixture(scope="session")
def default_checkpoints():
    """It skips without a network, and fails for a name that the hub does not know."""
    try:
        for name in DEFAULT_FEATURES:
            checkpoints.fetch(identify(name, None, 1))
    except CheckpointError as error:
        if "the hub answered 4" in str(error) and "429" not in str(error):
            raise
        pytest.skip(str(error))


@pytest.fixture
def two_cores(monkeypatch):
    """`make test` gives torch one thread, which would also leave a job without parallel workers."""
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)


@pytest.fixture
def labels(tmp_path):
    return fakes.collection(tmp_path / "squares")


@pytest.fixture
def store(fake_encoders, labels, tmp_path):
    memesift.embed(labels, store=tmp_path / "store")
    return tmp_path / "store"


@pytest.fixture
def model(store, tmp_path):
    memesift.train(store=store, out=tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public datasets are not beside the checkout")
    return folder


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Real architectures with a few random weights, by name."""
    from tests.generated import random_checkpoints

    folder = tmp_path_factory.mktemp("checkpoints")
    return {
        "siglip": random_checkpoints.siglip(folder / "siglip", tiny=True),
        "clip": random_checkpoints.clip(folder / "clip"),
        "git": random_checkpoints.git(folder / "git", tiny=True),
        "cnn": random_checkpoints.cnn(folder / "cnn", "test_resnet"),
        **{name: getattr(random_checkpoints, name)(folder / name) for name in ("stance", "nli", "vlm", "blip")},
        "sbert": random_checkpoints.sbert(folder / "sbert", tiny=True),
    }


@dataclass
class Run:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run the command line in this process."""
    logger = logging.getLogger("memesift")
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(logger, name, getattr(logger, name))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["memesift", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main()
        return Run(stopped.value.code or 0, *capsys.readouterr())

    return run


QUIET = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
)


@contextmanager
def open_browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver on the path")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for flag in QUIET.split() + ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    # With the driver named, Selenium downloads nothing and reports nothing.
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


@pytest.fixture(scope="session")
def browser():
    with open_browser() as opened:
        yield opened


@pytest.fixture
def second_browser():
    with open_browser() as opened:
        yield opened
