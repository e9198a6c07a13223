"""Find and load a timm network: a folder, a hub name, or one of timm's own names."""

import logging
import shutil
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import constants

from memesift._core import files
from memesift._core.errors import CheckpointError, InputError
from memesift._core.records import Identity
from memesift.embedder import checkpoints

log = logging.getLogger(__name__)


def resolve(checkpoint: str) -> tuple[str, str]:
    """Return a checkpoint's location and revision as `checkpoints.resolve` does, but also for timm's own names.

    timm keeps a few weights, Xception's among them, outside the hub.
    """
    if "/" in checkpoint or Path(checkpoint).is_dir():
        return checkpoints.resolve(checkpoint)
    hub_name = _pretrained_config(checkpoint).hf_hub_id
    if hub_name:
        return checkpoints.resolve(hub_name)
    file = _download(checkpoint)
    return checkpoint, checkpoints.hash_files(file.parent, [file])


def load(identity: Identity) -> Any:
    """Load the timm network with exactly the weights that this identity names."""
    name = identity.checkpoint
    if "/" in name or Path(name).is_absolute():
        return timm.create_model(f"local-dir:{checkpoints.fetch(identity)}", pretrained=True)
    file = _download(name)
    if checkpoints.hash_files(file.parent, [file]) != identity.revision:
        raise CheckpointError(f"{file}: is not the file that this feature was embedded with. Delete it, and run again.")
    return timm.create_model(name, pretrained=True, pretrained_cfg_overlay={"file": str(file)})


def _pretrained_config(name: str) -> Any:
    """Return timm's record of where the weights of this name are published. Refuse a name that has none."""
    try:
        published = timm.get_pretrained_cfg(name)
    except RuntimeError:  # a known architecture with an unknown tag
        published = None
    if published is None or not (published.hf_hub_id or published.url):
        raise InputError(
            f"{name}: no folder, OWNER/NAME on the hub or timm model with weights, such as resnet18.a1_in1k"
        )
    return published


def weights_folder() -> Path:
    """Return the folder for weights from outside the hub. It lies in HF_HOME, so that one copy takes all along."""
    return Path(constants.HF_ASSETS_CACHE, "memesift")


def _download(name: str) -> Path:
    """Return the file of weights that timm publishes outside the hub, copied from timm's cache or downloaded.

    Like timm, this does not check the hash in the file's name.
    """
    address: str = _pretrained_config(name).url
    file = weights_folder() / address.rpartition("/")[2]
    if file.is_file():
        return file
    cached_by_timm = Path(torch.hub.get_dir(), "checkpoints", file.name)
    try:
        if cached_by_timm.is_file():
            with cached_by_timm.open("rb") as source, files.replacing(file) as copy:
                shutil.copyfileobj(source, copy)
        else:
            log.info("Downloading %s", name)
            file.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(address, str(file), progress=False)
    except OSError as error:
        raise CheckpointError(
            f"Can't download {name} from {address}: {error}. Copy that file to {file}, "
            "or choose another network, such as timm/resnet18.a1_in1k"
        ) from error
    return file
