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

log = logging.getLogger(__name__)

SETTINGS = (".json", ".txt", ".model")
_CHAT_TEMPLATE = ".jinja"  # not among the settings, since that would change the revisions of folders in use
WEIGHTS = (".safetensors", ".bin")  # torch reads .bin with its weights-only loader

_PAUSES = (1, 4, 15)  # seconds between attempts
_PASSING_STATUSES = (429, 500, 502, 503, 504)
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)  # the downloader of large files gives them only as text
_LIST = ".memesift-files"  # in a snapshot: all the files that its commit has
_TOKEN = "give a token that may read it: `hf auth login`, or HF_TOKEN"
_COPY = (
    "Without a network, run `memesift fetch` on a host that has one and copy its Hugging Face cache here, "
    "or copy the checkpoint and name its folder: --features NAME=FOLDER"
)


def snapshot(name: str, revision: str | None, wanted: Sequence[str] = ()) -> Path:
    """The folder of a commit, with the `wanted` files, or else all that a checkpoint needs.

    One that is whole on disk costs no request. A partial one is completed at its own commit.
    """
    state = f"Can't download {name}"
    folder = _cached(name, revision)
    if folder:
        missing = _missing(name, folder, wanted)
        if not missing:
            return folder
        revision = folder.name
        named = ", ".join(missing[:6]) + f" and {len(missing) - 6} more" * (len(missing) > 6)
        state = f"The cached copy of {name} may be partial: {folder} lacks {named}. Can't complete it"
    log.info("Downloading %s", name)
    try:
        return _download(name, revision or "main", wanted)
    except CheckpointError:
        raise
    except Exception as error:  # the hub's own errors, and whatever its HTTP client raises
        raise CheckpointError(f"{state}: {_cause_and_advice(error)}.") from error


def read_json(file: Path) -> Any:
    """Empty if there is no such file."""
    return json.loads(file.read_bytes()) if file.is_file() else {}


def _cached(name: str, revision: str | None) -> Path | None:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=[], local_files_only=True))
    except (OSError, ValueError):  # it isn't there, or the name is malformed, which the download reports
        return None


def _download(name: str, revision: str, wanted: Sequence[str]) -> Path:
    """File by file, as `from_pretrained` does: `snapshot_download` needs a route that some mirrors lack."""
    from huggingface_hub import hf_hub_download

    commit = _commit_info(name, revision)
    listed = [file.rfilename for file in commit.siblings or ()]
    for file in wanted or _needed(name, listed):
        folder = Path(hf_hub_download(name, file, revision=commit.sha)).parents[file.count("/")]
    with suppress(OSError):  # a read-only cache is asked about again
        files.write(folder / _LIST, json.dumps({"files": listed}).encode())
        if revision != folder.name:
            files.write(folder.parents[1] / "refs" / revision, folder.name.encode())
    return folder


def _commit_info(name: str, revision: str) -> Any:
    """Ask for a revision's commit and files. By itself, the client would wait for ever, and ask only once."""
    from huggingface_hub import HfApi, constants
    from huggingface_hub.errors import HfHubHTTPError

    ask = partial(HfApi().model_info, name, revision=revision, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    for pause in _PAUSES:
        try:
            return ask()
        except HfHubHTTPError as error:
            if error.response.status_code not in _PASSING_STATUSES:
                raise
        time.sleep(pause)
    return ask()


def _missing(name: str, folder: Path, wanted: Sequence[str]) -> list[str]:
    """By the list of the commit's files: ours, or the one in `trees/` that `snapshot_download` leaves."""
    try:
        listed = read_json(folder / _LIST) or read_json(folder.parents[1] / "trees" / f"{folder.name}.json")
        known = wanted or ("files" in listed and _needed(name, list(listed["files"])))
        expected = [(file,) for file in known] if known else _expected(folder)
    except (OSError, ValueError) as error:
        raise CheckpointError(f"{folder.parents[1]}: can't be read: {error}. Delete it, and run again.") from error
    return [names[0] for names in expected if not any((folder / one).is_file() for one in names)]


def _needed(name: str, listed: Sequence[str]) -> list[str]:
    """The settings and safetensors, and the `.bin` weights that no safetensors in their folder stand for."""
    listed = [file for file in listed if not file.startswith(("onnx/", "openvino/"))]
    is_open_clip = "open_clip_config.json" in listed and "preprocessor_config.json" not in listed
    stem = "open_clip_" * is_open_clip
    safetensors = [posixpath.split(file) for file in listed if file.endswith(".safetensors")]

    def is_needed(file: str) -> bool:
        if not file.endswith(".bin"):
            return file.endswith((*SETTINGS, _CHAT_TEMPLATE, ".safetensors"))
        folder, base = posixpath.split(file)
        has_twin = any(place == folder and other.startswith(f"{stem}model") for place, other in safetensors)
        return not safetensors or (base.startswith(f"{stem}pytorch_model") and not has_twin)

    needed = list(filter(is_needed, listed))
    if not any(file.endswith(WEIGHTS) for file in needed):
        raise CheckpointError(f"{name}: has no {' or '.join(WEIGHTS)} weights")
    return needed


def _expected(folder: Path) -> list[tuple[str, ...]]:
    """The files, each with its alternatives, that show a snapshot to be whole without the hub's list.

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
    """The client wraps a refusal in advice about its cache."""
    from huggingface_hub.errors import GatedRepoError, OfflineModeIsEnabled, RevisionNotFoundError

    for link in (error, error.__cause__):
        if isinstance(link, OfflineModeIsEnabled):
            return f"HF_HUB_OFFLINE is set. {_COPY}"
        if isinstance(link, PermissionError) or any(os.strerror(code) in str(link) for code in _DISK_ERRORS):
            return f"{link}. Make room in the cache, or set HF_HOME to another folder that can be written"
        status = getattr(getattr(link, "response", None), "status_code", None)
        if status:
            if isinstance(link, GatedRepoError):
                advice = f"It is gated: accept its terms on its page, and {_TOKEN}"
            elif isinstance(link, RevisionNotFoundError):
                advice = "It has no such revision"
            elif status == 429:
                advice = "That is its rate limit: wait some minutes, and run again. With HF_TOKEN, the limit is higher"
            elif status in (401, 403, 404):
                advice = f"Check the name. If it is private or gated, {_TOKEN}"
            else:
                advice = "Try again later"
            return f"the hub answered {status}. {advice}"
    cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
    return f"{cause}. {_COPY}"
