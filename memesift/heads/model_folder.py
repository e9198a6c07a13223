"""A model's folder: its files, which appear whole, and the candidate and the predecessor that lie beside them."""

import shutil
from pathlib import Path

from memesift._core import files
from memesift._core.errors import InputError
from memesift.heads.model import WEIGHTS, Model, write_files

CANDIDATE = "candidate"
PREVIOUS = "previous"
_OUTGOING = "outgoing"  # holds the model that was in use, until that has become the previous one
SPARES = (CANDIDATE, PREVIOUS, _OUTGOING)


def model_in(folder: Path) -> Model | None:
    """Load the folder's model, or return None if it has none. A damaged one raises."""
    return Model.load(folder) if (folder / "model.json").is_file() else None


def loadable_model_in(folder: Path) -> Model | None:
    """Load the folder's model, or return None if it has none that can be loaded."""
    try:
        return model_in(folder)
    except InputError:
        return None


def fingerprint_in(folder: Path) -> str | None:
    """Return the fingerprint of the folder's model, or None if it has none that can be loaded."""
    model = loadable_model_in(folder)
    return model.fingerprint if model else None


def copy_model(source: Path, destination: Path) -> None:
    """Copy a model byte for byte, so in its own format. Whenever it stops, `destination` holds one whole model."""
    with files.locked(source, shared=True):
        weights = {file.name: file.read_bytes() for file in source.glob(WEIGHTS)}
        fields = (source / "model.json").read_bytes()
    write_files(destination, weights, fields)


def put_in_use(folder: Path, name: str) -> None:
    """Use the candidate or the previous model, and make the one in use previous. No model is lost if this stops."""
    finish_swap(folder)
    copy_model(folder, folder / _OUTGOING)
    copy_model(folder / name, folder)
    finish_swap(folder)
    if name == CANDIDATE:
        shutil.rmtree(folder / CANDIDATE)


def finish_swap(folder: Path) -> bool:
    """Make the outgoing model the previous one, if another has taken its place. Tell whether one had."""
    fields = folder / _OUTGOING / "model.json"
    has_swapped = fields.is_file() and fields.read_bytes() != (folder / "model.json").read_bytes()
    if has_swapped:
        copy_model(fields.parent, folder / PREVIOUS)
    if fields.parent.is_dir():
        fields.unlink(missing_ok=True)
        shutil.rmtree(fields.parent)
    return has_swapped
