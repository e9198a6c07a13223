import shutil

import huggingface_hub
import pytest

from memesift.embedder import checkpoints
from memesift.embedder.registry import identify
from memesift.errors import CheckpointError, InputError

COMMIT = "a" * 40


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "one").mkdir()
    (tmp_path / "one" / "model.safetensors").write_bytes(b"weights")
    return tmp_path / "one"


@pytest.fixture
def offline_hub(monkeypatch, tmp_path, folder):
    """A hub cache with one checkpoint in it. Returns the attempts to go online."""
    repository, attempts = tmp_path / "hub" / "models--owner--name", []
    shutil.copytree(folder, repository / "snapshots" / COMMIT)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(COMMIT)
    real = huggingface_hub.snapshot_download

    def download(name, **options):
        if not options["local_files_only"]:
            attempts.append(name)
            raise ConnectionError("no network")
        return real(name, cache_dir=tmp_path / "hub", **options)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    return attempts


def test_a_folder_is_known_by_its_content(folder, tmp_path):
    identity = identify("image", str(folder), 1)
    assert identify("image", str(shutil.copytree(folder, tmp_path / "two")), 1).key == identity.key
    assert identify("image", str(folder), 2).key != identity.key
    (folder / "config.json").write_text("{}")
    assert identify("image", str(folder), 1).key != identity.key
    with pytest.raises(CheckpointError, match="changed"):
        checkpoints.fetch(identity)


def test_a_checkpoint_on_disk_needs_no_network(offline_hub):
    identity = identify("sbert", "owner/name", 1)
    assert (identity.revision, checkpoints.fetch(identity).name, offline_hub) == (COMMIT, COMMIT, [])


def test_a_failed_download_says_what_to_do(offline_hub):
    with pytest.raises(CheckpointError, match=r"Can't download owner/other: no network.*NAME=FOLDER"):
        identify("sbert", "owner/other", 1)


def test_a_mistyped_folder_is_not_sent_to_the_hub(offline_hub, tmp_path):
    with pytest.raises(InputError, match="no such checkpoint folder"):
        identify("sbert", str(tmp_path / "typo"), 1)
    assert offline_hub == []
