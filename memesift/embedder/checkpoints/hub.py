"""Get a whole snapshot of a repository on the Hugging Face hub: from its cache, which others fill too, or the hub."""

import errno
import json
import logging
import os
import posixpath
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from memesift._core import files
from memesift._core.errors import CheckpointError
from memesift._core.spelling import argument

log = logging.getLogger(__name__)

SETTINGS = (".json", ".txt", ".model")
_CHAT_TEMPLATE = ".jinja"  # not among the settings, since that would change the revisions of folders in use
WEIGHTS = (".safetensors", ".bin")  # torch reads .bin with its weights-only loader

_PAUSES = (1, 4, 15)  # seconds between attempts
_TRANSIENT_STATUSES = (429, 500, 502, 503, 504)
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)  # the downloader of large files gives them only as text
_FILE_LIST = ".memesift-files"  # in a snapshot: all the files that its commit has
_TOKEN_ADVICE = "give a token that may read it: `hf auth login`, or HF_TOKEN"


def snapshot(name: str, revision: str | None, wanted: Sequence[str] = ()) -> Path:
    """Return the folder of a repository's commit, with the `wanted` files, or else all that a checkpoint needs.

    A snapshot that is whole on disk costs no request. A partial one is completed at its own commit.
    """
    problem = f"Can't download {name}"
    folder = _cached_snapshot(name, revision)
    if folder:
        missing = _missing_files(name, folder, wanted)
        if not missing:
            return folder
        revision = folder.name
        named = ", ".join(missing[:6])
        if len(missing) > 6:
            named += f" and {len(missing) - 6} more"
        problem = f"The cached copy of {name} may be partial: {folder} lacks {named}. Can't complete it"
    log.info("Downloading %s", name)
    try:
        return _download(name, revision or "main", wanted)
    except CheckpointError:
        raise
    except Exception as error:  # the hub's own errors, and whatever its HTTP client raises
        raise CheckpointError(f"{problem}: {_cause_and_advice(error)}.") from error


def read_json(file: Path) -> Any:
    """Parse a JSON file, or return an empty dict if there is no such file."""
    return json.loads(file.read_bytes()) if file.is_file() else {}


def _cached_snapshot(name: str, revision: str | None) -> Path | None:
    """Return a revision's folder in the cache, be it whole or partial, or None if it is not there."""
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=[], local_files_only=True))
    except (OSError, ValueError):  # it isn't there, or the name is malformed, which the download reports
        return None


def _download(name: str, revision: str, wanted: Sequence[str]) -> Path:
    """Download the `wanted` files, or else all that a checkpoint needs, and return the snapshot's folder.

    It goes file by file, as `from_pretrained` does: `snapshot_download` needs a route that some mirrors lack.
    """
    from huggingface_hub import hf_hub_download

    commit = _commit_info(name, revision)
    listed = [file.rfilename for file in commit.siblings or ()]
    for file in wanted or _needed_files(name, listed):
        folder = Path(hf_hub_download(name, file, revision=commit.sha)).parents[file.count("/")]
    with suppress(OSError):  # a read-only cache is asked about again
        files.write(folder / _FILE_LIST, json.dumps({"files": listed}).encode())
        if revision != folder.name:
            files.write(folder.parents[1] / "refs" / revision, folder.name.encode())
    return folder


def _commit_info(name: str, revision: str) -> Any:
    """Return the hub's `ModelInfo` with a revision's commit and files. This adds a timeout and retries."""
    from huggingface_hub import HfApi, constants
    from huggingface_hub.errors import HfHubHTTPError

    ask = partial(HfApi().model_info, name, revision=revision, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    for pause in _PAUSES:
        try:
            return ask()
        except HfHubHTTPError as error:
            if error.response.status_code not in _TRANSIENT_STATUSES:
                raise
        time.sleep(pause)
    return ask()


def _missing_files(name: str, folder: Path, wanted: Sequence[str]) -> list[str]:
    """Return the `wanted` files that a cached snapshot lacks, or else those that it lacks to be a whole checkpoint.

    That is judged by a list of the commit's files: ours, or the one in `trees/` that `snapshot_download` leaves.
    Without one, it is judged by the snapshot's own settings.
    """
    try:
        listed = read_json(folder / _FILE_LIST) or read_json(folder.parents[1] / "trees" / f"{folder.name}.json")
        if not wanted and "files" in listed:
            wanted = _needed_files(name, list(listed["files"]))
        expected = [(file,) for file in wanted] if wanted else _expected_files(folder)
    except (OSError, ValueError) as error:
        raise CheckpointError(f"{folder.parents[1]}: can't be read: {error}. Delete it, and run again.") from error
    missing = []
    for alternatives in expected:
        if not any((folder / file).is_file() for file in alternatives):
            missing.append(alternatives[0])
    return missing


def _needed_files(name: str, listed: Sequence[str]) -> list[str]:
    """Choose the files to download: settings, safetensors, and `.bin` weights with no safetensors twin beside them."""
    listed = [file for file in listed if not file.startswith(("onnx/", "openvino/"))]
    is_open_clip = "open_clip_config.json" in listed and "preprocessor_config.json" not in listed
    prefix = "open_clip_" if is_open_clip else ""
    safetensors = [posixpath.split(file) for file in listed if file.endswith(".safetensors")]

    def is_needed(file: str) -> bool:
        if not file.endswith(".bin"):
            return file.endswith((*SETTINGS, _CHAT_TEMPLATE, ".safetensors"))
        folder, base = posixpath.split(file)
        has_twin = any(
            other_folder == folder and other.startswith(f"{prefix}model") for other_folder, other in safetensors
        )
        return not safetensors or (base.startswith(f"{prefix}pytorch_model") and not has_twin)

    needed = [file for file in listed if is_needed(file)]
    if not any(file.endswith(WEIGHTS) for file in needed):
        raise CheckpointError(f"{name}: has no {' or '.join(WEIGHTS)} weights")
    return needed


def _expected_files(folder: Path) -> list[tuple[str, ...]]:
    """Return the files, each with its alternatives, that show a snapshot to be whole without the hub's list.

    Any text model may be a sentence model, for which sentence-transformers would make up the pooling and the length.
    """
    weights = ("model.safetensors", "pytorch_model.bin")
    expected = [("config.json",), weights]
    config = read_json(folder / "config.json")
    modules = read_json(folder / "modules.json")
    if not config or "architecture" in config:  # timm's
        return expected
    reads_images = "vision_config" in config or "num_channels" in config
    if reads_images:
        expected.append(("preprocessor_config.json", "processor_config.json"))
    if "num_channels" not in config:
        expected += [("tokenizer_config.json",), ("tokenizer.json", "vocab.txt", "spiece.model")]
    if any(kind.endswith("ConditionalGeneration") for kind in config.get("architectures") or ()):
        expected.append(("generation_config.json",))
    if modules or not reads_images:
        expected += [("modules.json",), ("sentence_bert_config.json",)]
    for module in modules:
        if module["path"] and not module["type"].endswith("Normalize"):
            expected.append((f"{module['path']}/config.json",))
            if not module["type"].endswith("Pooling"):
                expected.append(tuple(f"{module['path']}/{file}" for file in weights))
    return expected


def _cause_and_advice(error: BaseException) -> str:
    """Say why a download failed, and what to do.

    The error's own cause is looked at too, since the client wraps a refusal in advice about its cache.
    """
    from huggingface_hub.errors import OfflineModeIsEnabled

    for link in (error, error.__cause__):
        if isinstance(link, OfflineModeIsEnabled):
            return f"HF_HUB_OFFLINE is set. {_offline_advice()}"
        if isinstance(link, PermissionError) or any(os.strerror(code) in str(link) for code in _DISK_ERRORS):
            return f"{link}. Make room in the cache, or set HF_HOME to another folder that can be written"
        status = getattr(getattr(link, "response", None), "status_code", None)
        if status:
            return f"the hub answered {status}. {_advice_on_refusal(link, status)}"
    message = str(error).strip() or type(error).__name__
    cause = message.splitlines()[0].rstrip(".")
    return f"{cause}. {_offline_advice()}"


def _advice_on_refusal(error: BaseException | None, status: int) -> str:
    """Say what to do about an error that the hub answered with this HTTP status."""
    from huggingface_hub.errors import GatedRepoError, RevisionNotFoundError

    if isinstance(error, GatedRepoError):
        return f"It is gated: accept its terms on its page, and {_TOKEN_ADVICE}"
    if isinstance(error, RevisionNotFoundError):
        return "It has no such revision"
    if status == 429:
        return "That is its rate limit: wait some minutes, and run again. With HF_TOKEN, the limit is higher"
    if status in (401, 403, 404):
        return f"Check the name. If it is private or gated, {_TOKEN_ADVICE}"
    return "Try again later"


def _offline_advice() -> str:
    return (
        "Without a network, run `memesift fetch` on a host that has one and copy its Hugging Face cache here, "
        f"or copy the checkpoint and name its folder: {argument('features', 'NAME=FOLDER')}"
    )
