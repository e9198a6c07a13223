"""Checkpoints that are fetched from a hub on loopback, and copied to a host without a network."""

import shutil
from pathlib import Path

import pytest
from huggingface_hub import constants

import memesift
from memesift._core.errors import CheckpointError
from memesift.embedder import registry
from memesift.embedder.ocr import recognisers
from tests import fakes
from tests.embedder.test_hub import COMMIT, NAME, files_in, server  # noqa: F401
from tests.service.conftest import running


@pytest.fixture
def hub(server, tiny):  # noqa: F811
    server.files = files_in(tiny["stance"])
    return server


@pytest.fixture
def loaded(fake_encoders, monkeypatch):
    """Return a list that records each feature whose encoder is loaded, in place of loading it."""
    identities = []
    monkeypatch.setattr(registry, "load", lambda identity, device: identities.append(identity))
    return identities


def go_offline(report, cache, monkeypatch):
    """Copy the folders that `fetch` named into a new cache, delete the old one, and turn the hub off."""
    for folder in map(Path, report.folders):
        shutil.copytree(folder, cache / folder.name, symlinks=True)
    shutil.rmtree(constants.HF_HUB_CACHE)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


def test_the_named_folders_are_all_that_an_offline_host_needs(hub, labels, tmp_path, monkeypatch):
    features = f"sbert={NAME},stance={NAME}"
    cache = tmp_path / "cache"
    (repository,) = map(Path, memesift.fetch(features=features).folders)
    weights = (repository / "snapshots" / COMMIT / "model.safetensors").resolve()
    (cache / "blobs").mkdir()  # where the hub's client puts the files that come by Xet
    weights.rename(cache / "blobs/shared")
    weights.symlink_to("../../blobs/shared")
    go_offline(memesift.fetch(features=features), tmp_path / "copied", monkeypatch)
    hub.requests.clear()
    store = tmp_path / "store"
    model = tmp_path / "model"
    assert memesift.embed(labels, store=store, features=features, device="cpu").encoded == 120
    memesift.train(store=store, out=model)
    image = fakes.square(tmp_path / "new.png", seed=99)
    assert [result.error for result in memesift.score(image, model=model, device="cpu")] == [None]
    with running(model, store) as client:
        assert client.post("/score", files={"image": image.read_bytes()}, data={"post": "hello"}).status_code == 200
    assert hub.requests == []
    with pytest.raises(CheckpointError, match="memesift fetch"):
        memesift.fetch(features="sbert=owner/other")


@pytest.mark.parametrize("named", ["store", "models"])
def test_a_store_or_a_model_gets_its_own_revision(hub, labels, tmp_path, named):
    memesift.embed(labels, store=tmp_path / "store", features=f"stance={NAME}", device="cpu")
    memesift.train(store=tmp_path / "store", out=tmp_path / "models")
    shutil.rmtree(constants.HF_HUB_CACHE)
    hub.main = "b" * 40
    (repository,) = map(Path, memesift.fetch(**{named: tmp_path / named}).folders)
    assert [folder.name for folder in (repository / "snapshots").iterdir()] == [COMMIT]


def test_by_default_it_loads_the_default_features_their_text_tower_and_ocr(fake_built_in, loaded, cli):
    report = cli("fetch", "--json").json
    assert sorted(identity.encoder for identity in loaded) == ["image", "ocr", "sbert", "stance", "text"]
    encoders = [checkpoint["encoders"] for checkpoint in report["checkpoints"]]
    assert encoders == [["ocr"], ["image", "text"], ["sbert", "stance"]]


def test_languages_bring_their_recognisers(loaded, tmp_path, monkeypatch, cli):
    def folder_of(script, revision=None):
        return fakes.square(tmp_path / f"models--{script}/snapshots/{script}-commit/inference.onnx").parent

    monkeypatch.setattr(recognisers, "folder_of", folder_of)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    folder_of("korean")
    run = cli("fetch", "--features", "pdq", "--ocr", "ru,ar,de")
    assert run.out.split()[-2:] == [str(tmp_path / f"models--{script}") for script in ("arabic", "cyrillic")]
    assert "korean" not in run.out


def test_a_model_without_stance_still_needs_it_for_posts(store, tmp_path, request):
    memesift.train(store=store, out=tmp_path / "model", features="image")
    loaded = request.getfixturevalue("loaded")
    memesift.fetch(models=tmp_path / "model")
    assert sorted(identity.encoder for identity in loaded) == ["image", "ocr", "stance", "text"]
