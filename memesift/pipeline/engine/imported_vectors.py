"""Store vectors that were computed elsewhere, as a feature of the memes that they name."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from memesift._core.arguments import PRESETS, PathLike
from memesift._core.errors import InputError, ItemError
from memesift._core.records import Array, Identity, Meme, Problem, Reads, Value
from memesift._core.spelling import argument
from memesift.embedder.encoders.vectors import Vectors
from memesift.pipeline.engine.meme_lookup import MemeLookup
from memesift.sources.readers.vector_file import VectorFile, from_arrays, read_vectors
from memesift.store import Store

_COMMIT = 4096
_TOLERANCE = 0.045  # of the distance between two vectors of one input, over their length: a cosine of 0.999

# `text` is not among them, since that feature is exported as `feature.text`.
_EXPORT_COLUMNS = {"dataset", "id", "path", "text_source", "post", "verdict", "label", "splits", "votes", "columns"}
# These names mean something else among features, or in an export.
_TAKEN = {*PRESETS, "words", "none", "all", *_EXPORT_COLUMNS}


@dataclass
class Imported:
    """It reports on the import of one feature's vectors."""

    vectors: int = 0  # rows whose meme now has its vector
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def open_vectors(given: Mapping[str, Any], ids: PathLike | None) -> dict[str, VectorFile]:
    """Open the vectors that are given for each feature's name: a file, or a pair of ids and an array.

    `ids` is a file with the ids of a `.npy` file's rows.
    """
    if ids and not given:
        raise InputError(f"{argument('ids')} names the rows of {argument('vectors')}, and none were given.")
    opened = {}
    for name, source in given.items():
        if not re.fullmatch(r"\w+(\.[\w-]+)?", name) or name in _TAKEN:
            taken = ", which is taken" if name in _TAKEN else ""
            raise InputError(
                f"{argument('vectors')} {name}: expected a feature's name, such as mine or text.mine, "
                f"and not this{taken}"
            )
        if isinstance(source, str | os.PathLike):
            opened[name] = read_vectors(Path(source), name, Path(ids) if ids else None)
        elif isinstance(source, tuple) and len(source) == 2:
            opened[name] = from_arrays(f"vectors[{name!r}]", *source)
        else:
            raise InputError(f"vectors[{name!r}]: expected a file, or a pair of ids and an array")
    return opened


def check_fits(store: Store, name: str, file: VectorFile) -> None:
    """Refuse vectors whose name the store has for a computed feature, or for vectors of another length."""
    known = store.features.named().get(name)
    if known is None:
        return
    if known.encoder != Vectors.name:
        raise InputError(f"{argument('vectors')} {name}: `{name}` is {known.spec} in this store. Choose another name.")
    shape = store.features.shape(known)
    width = file.vectors.shape[1]
    if shape not in ([], [width]):
        raise InputError(f"{file.origin}: its vectors have {width} values, and this store's `{name}` have {shape[0]}")


def import_vectors(store: Store, name: str, file: VectorFile, dataset: str | None, *, strict: bool) -> Imported:
    """Store each row's vector as the feature `name` of the meme that the row names.

    Rows that can't be used are listed in the result. With `strict`, they raise `InputError` and nothing is stored.
    """
    problems = []
    memes = {}
    for row, match in _match_rows(store, file, dataset):
        if isinstance(match, Meme):
            memes[row] = match
        else:
            problems.append(file.problem(row, match))
    identity = store.features.named().get(name) or _choose_identity(name, file, memes)
    rows, conflicts = _rows_by_input(identity.reads, file, memes)
    problems = sorted(problems + conflicts, key=lambda problem: problem.line or 0)
    if strict and problems:
        listing = "\n".join(map(str, problems))
        raise InputError(
            f"{argument('strict', True)}: {len(problems)} vectors can't be used, so none was stored.\n{listing}"
        )

    addresses = list(rows)
    changed = 0
    for start in range(0, len(addresses), _COMMIT):
        batch = addresses[start : start + _COMMIT]
        vectors = {address: file.vectors[rows[address]].astype(np.float16) for address in batch}
        changed += _commit(store, name, identity, vectors)
    notes = []
    if changed:
        notes.append(f"{changed:,} vectors of `{name}` have changed. Train the models that use it again")
    return Imported(vectors=len(memes) - len(conflicts), problems=problems, notes=notes)


def _commit(store: Store, name: str, identity: Identity, vectors: Mapping[str, Array]) -> int:
    """Commit vectors by their inputs' hashes, and return how many of them replaced a different one."""
    values = {address: Value(vector) for address, vector in vectors.items()}
    with store.catalog.writing():
        store.features.name(name, identity)
        stale = []
        for address, stored in store.features.get(identity, values).items():
            if stored.array is None or not np.array_equal(stored.array, vectors[address]):
                stale.append(address)
        store.features.drop(stale, identity)
        store.commit([], [(identity, values)])
    return len(stale)


def _match_rows(store: Store, file: VectorFile, dataset: str | None) -> Iterator[tuple[int, Meme | str]]:
    """Yield each row's number with its meme, or with the reason why the row can't be used."""
    lookup = MemeLookup(store)
    for start in range(0, len(file.ids), _COMMIT):
        stop = min(start + _COMMIT, len(file.ids))
        with store.catalog.reading():
            matches = [_match_row(lookup, file, row, dataset) for row in range(start, stop)]
        yield from enumerate(matches, start)


def _match_row(lookup: MemeLookup, file: VectorFile, row: int, dataset: str | None) -> Meme | str:
    """Return the meme that a row names, or the reason why its vector or its id can't be used."""
    vector = file.vectors[row]
    id = file.ids[row]
    largest = float(np.abs(vector).max())
    if row in file.faults:
        return f"the vector of {id!r} {file.faults[row]}"
    if not np.isfinite(largest):
        return f"the vector of {id!r} holds NaN or infinity"
    if largest > 65504 or 0 < largest < 1e-4:
        return f"the vector of {id!r} reaches {largest:.2g}, which float16 can't hold. Scale the vectors"
    if not dataset:
        dataset = file.datasets[row] if file.datasets else None
    try:
        return lookup.by_id(id, dataset)
    except ItemError as error:
        return str(error)


def _choose_identity(name: str, file: VectorFile, memes: Mapping[int, Meme]) -> Identity:
    """Return the identity for new vectors, which says by which input the store keeps them.

    That is the image, unless the name says text, or the vectors of one image differ with its texts.
    """
    family = name.partition(".")[0]
    if family in ("text", "sbert"):
        return Vectors.named(name, "text")
    _, conflicts_by_image = _rows_by_input("image", file, memes)
    _, conflicts_by_both = _rows_by_input("both", file, memes)
    if family != "image" and len(conflicts_by_both) < len(conflicts_by_image):
        return Vectors.named(name, "both")
    return Vectors.named(name, "image")


def _rows_by_input(reads: Reads, file: VectorFile, memes: Mapping[int, Meme]) -> tuple[dict[str, int], list[Problem]]:
    """Return the first row for each input's hash, and the problems of rows that lack an input or contradict it."""
    input_name = "image and text" if reads == "both" else reads
    rows: dict[str, int] = {}
    problems = []
    for row, meme in memes.items():
        address = meme.address(reads)
        if address is None:
            problems.append(file.problem(row, f"{meme.id!r} has no text, and these vectors are kept by the text"))
            continue
        first = rows.setdefault(address, row)
        if first != row and not _agree(file.vectors[row], file.vectors[first]):
            same = "id" if memes[first] == meme else input_name
            cause = (
                f"{meme.id!r} has the same {same} as row {first + 1} and another vector. That row's is kept for both"
            )
            problems.append(file.problem(row, cause))
    return rows, problems


def _agree(vector: Array, reference: Array) -> bool:
    """Tell whether two vectors are near enough to be of the same input."""
    distance = np.linalg.norm(vector.astype(float) - reference)
    return bool(distance <= _TOLERANCE * np.linalg.norm(reference.astype(float)))
