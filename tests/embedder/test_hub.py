"""Download snapshots with the real client, from a hub on loopback."""

import errno
import hashlib
import json
import os
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import huggingface_hub
import pytest
from huggingface_hub import constants

from memesift._core.errors import CheckpointError, InputError
from memesift.embedder import checkpoints
from memesift.embedder.checkpoints import hub
from memesift.embedder.registry import identify
from tests.embedder.helpers import encode, encoder

NAME = "owner/name"
COMMIT = "a" * 40
BY_AUTO_MODEL = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        path = unquote(urlsplit(self.path).path)
        if NAME not in path:  # the client's own look-ups
            return self.answer(404, {})
        server.requests.append(path)
        if server.refusal:
            refused_path, status, headers = server.refusal
            if refused_path in path:
                return self.answer(status, headers)
        commit = COMMIT if COMMIT in path else server.main
        if path.startswith("/api/"):
            siblings = [{"rfilename": name} for name in server.files]
            return self.answer(200, {}, json.dumps({"id": NAME, "sha": commit, "siblings": siblings}).encode())
        content = server.files[path.partition("/resolve/")[2].partition("/")[2]]
        return self.answer(200, {"X-Repo-Commit": commit, "ETag": hashlib.sha256(content).hexdigest()}, content)

    do_HEAD = do_GET

    def answer(self, status, headers, content=b""):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {}
        server.requests = []
        server.refusal = None
        server.main = COMMIT
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda _: None)  # between its own retries
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def files_in(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("[!.]*") if file.is_file()}


def fill(names):
    """Put these files into the cache one by one, as `from_pretrained` does."""
    for name in names:
        huggingface_hub.hf_hub_download(NAME, name)


def write_tree(server):
    """Write the list of files that `snapshot_download` leaves since huggingface-hub 1.22."""
    trees = Path(constants.HF_HUB_CACHE, "models--owner--name", "trees")
    trees.mkdir()
    listed = {name: {"size": len(content), "blob_id": "0"} for name, content in server.files.items()}
    (trees / f"{COMMIT}.json").write_text(json.dumps({"format_version": 1, "files": listed}))


def vector(checkpoint):
    return encode(encoder(f"sbert={checkpoint}"), ["a short text"])[0].array


@pytest.fixture
def first_token_model(server, tiny, tmp_path):
    """Serve a model that pools by its first token. Without its pooling's file, it would take the mean."""
    folder = shutil.copytree(tiny["sbert"], tmp_path / "first")
    (folder / "1_Pooling" / "config.json").write_text('{"word_embedding_dimension": 32, "pooling_mode": "cls"}')
    server.files = files_in(folder)
    return folder


def test_a_cache_that_auto_model_filled_is_completed_at_its_own_commit(server, first_token_model, tiny):
    fill(BY_AUTO_MODEL)
    server.main = "b" * 40
    assert identify("sbert", NAME, 1).revision == COMMIT
    assert vector(NAME) == pytest.approx(vector(first_token_model))
    assert vector(NAME) != pytest.approx(vector(tiny["sbert"]))


@pytest.mark.parametrize("lacking", ["modules.json", "1_Pooling/config.json", "sentence_bert_config.json"])
@pytest.mark.parametrize("listed", [False, True])
def test_offline_a_partial_cache_is_refused(server, first_token_model, monkeypatch, lacking, listed):
    fill(server.files.keys() - {lacking})
    if listed:
        write_tree(server)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(CheckpointError, match=rf"may be partial: .* lacks {lacking}\..*memesift fetch"):
        identify("sbert", NAME, 1)


@pytest.mark.parametrize("kind", ["sbert", "siglip", "cnn", "git"])
def test_a_cache_that_from_pretrained_filled_whole_costs_no_request(server, tiny, kind):
    server.files = files_in(tiny[kind])
    fill(server.files)
    server.requests.clear()
    assert checkpoints.resolve(NAME) == (NAME, COMMIT)
    assert server.requests == []


def test_a_model_without_its_processor_is_completed(server, tiny):
    server.files = files_in(tiny["siglip"])
    fill(BY_AUTO_MODEL)
    assert files_in(checkpoints.folder_of(NAME)) == server.files


def test_a_cache_of_an_earlier_release_works_as_a_copy(server, tiny, tmp_path, monkeypatch):
    """Only the hub's list shows that this text model has no `modules.json`."""
    server.files = files_in(tiny["nli"]) | dict.fromkeys(
        ["pytorch_model.bin", "training_args.bin", "onnx/a.json"], b"1"
    )
    fill(files_in(tiny["nli"]))
    write_tree(server)
    copy = shutil.copytree(tmp_path / "cache", tmp_path / "copy")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(copy))
    before = files_in(copy)
    server.requests.clear()
    assert checkpoints.fetch(identify("judge", NAME, 1)).is_relative_to(copy)
    assert server.requests == []
    assert files_in(copy) == before


@pytest.mark.parametrize(
    ("taken", "left"),
    [
        ("0_StaticEmbedding/model.safetensors", "onnx/model.safetensors"),
        ("model.safetensors 2_Dense/pytorch_model.bin", "pytorch_model.bin training_args.bin"),
        ("pytorch_model-1-of-2.bin pytorch_model-2-of-2.bin 2_Dense/model.safetensors", "2_Dense/pytorch_model.bin"),
        ("pytorch_model.bin stance.safetensors [1].json", "tf_model.h5"),
        ("open_clip_config.json open_clip_model.safetensors", "open_clip_pytorch_model.bin pytorch_model.bin"),
        ("open_clip_config.json open_clip_pytorch_model.bin model.safetensors", "pytorch_model.bin"),
        (
            "open_clip_config.json preprocessor_config.json open_clip_model.safetensors pytorch_model.bin",
            "open_clip_pytorch_model.bin",
        ),
    ],
)
def test_each_part_gets_its_weights_once(server, taken, left):
    server.files = {name: name.encode() for name in f"{taken} {left}".split()}
    assert set(files_in(hub.snapshot(NAME, None))) == set(taken.split())
    server.requests.clear()
    assert hub.snapshot(NAME, None).name == COMMIT
    assert server.requests == []


def test_a_repository_without_weights_is_refused(server):
    server.files = {"config.json": b"{}", "model.onnx": b"1"}
    with pytest.raises(CheckpointError, match=r"has no \.safetensors or \.bin weights"):
        checkpoints.resolve(NAME)


def test_named_files_are_all_fetched(server):
    server.files = {"inference.onnx": b"1", "inference.yml": b"2", "other.onnx": b"3"}
    fill(["inference.onnx"])
    wanted = ("inference.onnx", "inference.yml")
    assert set(files_in(hub.snapshot(NAME, None, wanted))) == set(wanted)


@pytest.mark.parametrize(
    ("refusal", "advice"),
    [
        (("/resolve/", 401, {"X-Error-Code": "GatedRepo"}), "401. It is gated: accept its terms.*HF_TOKEN"),
        (("/resolve/", 403, {"X-Error-Code": "GatedRepo"}), "403. It is gated: accept its terms.*HF_TOKEN"),
        (("/api/", 401, {}), "401. Check the name. If it is private or gated.*HF_TOKEN"),
        (("/api/", 404, {"X-Error-Code": "RevisionNotFound"}), "404. It has no such revision"),
        (("/api/", 429, {}), "429. .*wait"),
        (("/resolve/", 429, {}), "429. .*wait"),
        (("/api/", 503, {}), "503. Try again later"),
    ],
)
def test_a_refusal_says_what_to_do(server, refusal, advice):
    server.files = {"model.safetensors": b"1"}
    server.refusal = refusal
    with pytest.raises(CheckpointError, match=f"Can't download {NAME}: the hub answered {advice}"):
        checkpoints.resolve(NAME)


def test_offline_an_absent_checkpoint_says_what_to_do(server, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    advice = 'features="NAME=FOLDER"'
    with pytest.raises(
        CheckpointError, match=rf"Can't download {NAME}: HF_HUB_OFFLINE is set.*memesift fetch.*{advice}"
    ):
        checkpoints.resolve(NAME)


def test_a_mistyped_folder_is_not_sent_to_the_hub(server, tmp_path):
    with pytest.raises(InputError, match="no such checkpoint folder"):
        identify("sbert", str(tmp_path / NAME), 1)
    assert server.requests == []


@pytest.mark.parametrize("status", [429, 503])
def test_a_passing_refusal_is_waited_out(server, monkeypatch, status):
    server.files = {"model.safetensors": b"1"}
    server.refusal = ("/api/", status, {})
    monkeypatch.setattr(hub.time, "sleep", lambda _: setattr(server, "refusal", None))
    assert checkpoints.resolve(NAME) == (NAME, COMMIT)


def test_a_hub_that_stalls_is_given_up(server, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(CheckpointError, match="timed out"):
            checkpoints.resolve(NAME)


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), RuntimeError(os.strerror(28))])
def test_a_full_disk_is_not_blamed_on_the_network(server, monkeypatch, error):
    def fail(*arguments, **options):
        raise error

    server.files = {"model.safetensors": b"1"}
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail)
    with pytest.raises(CheckpointError, match="Make room in the cache, or set HF_HOME"):
        checkpoints.resolve(NAME)


def test_a_pull_request_is_a_revision(server):
    server.files = {"model.safetensors": b"1"}
    assert checkpoints.resolve(f"{NAME}@refs/pr/1") == (NAME, COMMIT)
    assert server.requests[0].endswith("/revision/refs/pr/1")
