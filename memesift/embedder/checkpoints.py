"""Turn a checkpoint's name into a folder on disk and the exact revision in it."""

import hashlib
import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from memesift.errors import CheckpointError, InputError, MemesiftError
from memesift.records import Identity

log = logging.getLogger(__name__)

_LOCAL = "sha256:"
_SETTINGS = (".json", ".txt", ".model")
_CHAT_TEMPLATE = ".jinja"  # not among the settings, since that would change the revisions of folders in use
_WEIGHTS = (".safetensors", ".bin")  # by preference. torch reads .bin with its weights-only loader


def resolve(checkpoint: str) -> tuple[str, str]:
    """Where a checkpoint is, and its revision. Takes a folder, `owner/name` or `owner/name@revision`."""
    folder = Path(checkpoint).expanduser()
    if folder.is_dir():
        return str(folder.resolve()), _folder_revision(folder)
    if checkpoint.startswith((".", "~")) or folder.is_absolute() or checkpoint.count("/") > 1:
        raise InputError(f"{checkpoint}: no such checkpoint folder")
    name, _, revision = checkpoint.partition("@")
    return name, snapshot(name, revision or None).name


def folder_of(checkpoint: str) -> Path:
    where, revision = resolve(checkpoint)
    return Path(where) if revision.startswith(_LOCAL) else snapshot(where, revision)


def fetch(identity: Identity) -> Path:
    """The folder that holds exactly this identity's revision."""
    if not identity.revision.startswith(_LOCAL):
        return snapshot(identity.checkpoint, identity.revision)
    folder = Path(identity.checkpoint)
    if not folder.is_dir():
        raise CheckpointError(f"{folder}: the checkpoint folder of `{identity.encoder}` is gone. Put it back.")
    if _folder_revision(folder) != identity.revision:
        raise CheckpointError(
            f"{folder}: its files have changed since `{identity.encoder}` was embedded, so new values would not "
            f"fit the old. Restore them, or embed under a new name: --features {identity.encoder}.new={folder}"
        )
    return folder


@contextmanager
def loading_errors(identity: Identity, purpose: str) -> Iterator[None]:
    """Whatever goes wrong inside is reported as this checkpoint's fault."""
    try:
        yield
    except MemesiftError:
        raise
    except Exception as error:  # a folder of someone's files can fail in any way
        raise CheckpointError(f"Can't load {identity.checkpoint} as {purpose}: {error}") from error


def hash_files(root: Path, files: Iterable[Path]) -> str:
    lines = [f"{file.relative_to(root).as_posix()} {_hash(file, file.stat().st_ctime_ns)}" for file in files]
    return _LOCAL + hashlib.sha256("\n".join(sorted(lines)).encode()).hexdigest()


@cache
def _hash(file: Path, changed: int) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _folder_revision(folder: Path) -> str:
    files = [
        file
        for file in folder.rglob("*")
        if file.suffix in _SETTINGS + _WEIGHTS and not file.relative_to(folder).parts[0].startswith(".")
    ]
    if not any(file.suffix in _WEIGHTS for file in files):
        raise InputError(f"{folder}: not a checkpoint, since it holds no .safetensors or .bin weights")
    return hash_files(folder, files)


def snapshot(
    name: str,
    revision: str | None,
    weights: Sequence[str] = _WEIGHTS,
    settings: Sequence[str] = (*_SETTINGS, _CHAT_TEMPLATE),
) -> Path:
    """The folder of a hub's commit, with its files of these endings: of `weights`, the first kind that it has."""
    # The disk comes first: a checkpoint that is there costs no request and needs no network.
    if folder := _download(name, revision, weights, settings, offline=True):
        return folder
    log.info("Downloading %s", name)
    if folder := _download(name, revision, weights, settings, offline=False):
        return folder
    raise CheckpointError(f"{name}: has no {' or '.join(weights)} weights")


def _download(
    name: str, revision: str | None, kinds: Sequence[str], settings: Sequence[str], *, offline: bool
) -> Path | None:
    from huggingface_hub import snapshot_download

    for weights in kinds:
        try:
            folder = snapshot_download(
                name,
                revision=revision,
                allow_patterns=[f"*{suffix}" for suffix in (*settings, weights)],
                ignore_patterns=["onnx/*", "openvino/*"],
                local_files_only=offline,
            )
        except Exception as error:  # the hub's own errors, and whatever its HTTP client raises
            if offline:
                return None
            raise CheckpointError(
                f"Can't download {name}: {_cause(error)}. Check the name and the network, "
                "or copy the checkpoint here and name its folder: --features NAME=FOLDER."
            ) from error
        if any(Path(folder).glob(f"*{weights}")):
            return Path(folder)
    return None


def _cause(error: BaseException) -> str:
    """The hub wraps a refusal in advice about its cache."""
    for link in (error, error.__cause__):
        if status := getattr(getattr(link, "response", None), "status_code", None):
            return f"the hub answered {status}"
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")


def is_open_clip(folder: Path) -> bool:
    return (folder / "open_clip_config.json").exists() and not (folder / "preprocessor_config.json").exists()


def backbone_library(folder: Path) -> str | None:
    """`timm` or `transformers` for a vision backbone alone, and None for a checkpoint with a text tower."""
    if is_open_clip(folder) or not (folder / "config.json").exists():
        return None
    config = json.loads((folder / "config.json").read_bytes())
    if {"text_config", "text_config_dict"} & config.keys() or config.get("model_type") in ("clip", "siglip", "siglip2"):
        return None
    return "timm" if "architecture" in config else "transformers"


def config_of(identity: Identity) -> dict[str, Any]:
    """Its transformers configuration. Empty if it has none."""
    with loading_errors(identity, f"`{identity.encoder}`"):
        file = fetch(identity) / "config.json"
        return dict(json.loads(file.read_bytes())) if file.exists() else {}
