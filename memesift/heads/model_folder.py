"""A model's folder: its files, which appear whole, and the candidate and the predecessor that lie beside them."""

import shutil
from pathlib import Path

from memesift._core import files
from memesift._core.errors import InputError
from memesift.heads.model import WEIGHTS, Model, write_files

CANDIDATE = "candidate"
PREVIOUS = "previous"
_OUTGOING = "outgoing"  # holds the model that was in use, until that has become the previous one


def model_in(folder: Path) -> Model | None:
    return Model.load(folder) if (folder / "model.json").is_file() else None


def loadable_model_in(folder: Path) -> Model | None:
    try:
        return model_in(folder)
    except InputError:
        return None


def fingerprint_in(folder: Path) -> str | None:
    model = loadable_model_in(folder)
    return model.fingerprint if model else None


def copy_model(source: Path, destination: Path) -> None:
    """Byte for byte, so in its own format. Whenever it stops, `destination` holds one whole model."""
    with files.locked(source, shared=True):
        weights = {file.name: file.read_bytes() for file in source.glob(WEIGHTS)}
        fields = (source / "model.json").read_bytes()
    write_files(destination, weights, fields)


def put_in_use(folder: Path, name: str) -> None:
    """Use the candidate or the previous model, and make the one in use previous. No model is lost if this stops."""
    outgoing = folder / _OUTGOING
    copy_model(folder, outgoing)
    copy_model(folder / name, folder)
    copy_model(outgoing, folder / PREVIOUS)
    shutil.rmtree(outgoing)
    if name == CANDIDATE:
        shutil.rmtree(folder / CANDIDATE)
