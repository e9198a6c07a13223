"""`embed --vectors`: store vectors that were computed elsewhere, as a feature of the memes that they name."""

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
from memesift.embedder.encoders.vectors import Vectors
from memesift.pipeline.engine.meme_lookup import MemeLookup
from memesift.sources.readers.vector_file import VectorFile, from_arrays, read_vectors
from memesift.store import Store

_COMMIT = 4096
_TOLERANCE = 0.045  # of the distance between two vectors of one input, over their length: a cosine of 0.999

# By `--features`, and by the columns of an export. `text` is exported as `feature.text`.
_TAKEN = {*PRESETS, "words", "none", "all"} | {
    *("dataset", "id", "path", "text_source", "post", "verdict", "label", "splits", "votes", "columns")
}


@dataclass
class Imported:
    vectors: int = 0  # rows whose meme now has its vector
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def open_vectors(given: Mapping[str, Any], ids: PathLike | None) -> dict[str, VectorFile]:
    """Each is a file, or a pair of ids and an array."""
    if ids and not given:
        raise InputError("--ids names the rows of --vectors, and none were given.")
    opened = {}
    for name, source in given.items():
        if not re.fullmatch(r"\w+(\.[\w-]+)?", name) or name in _TAKEN:
            taken = ", which is taken" if name in _TAKEN else ""
            raise InputError(
                f"--vectors {name}=: expected a feature's name, such as mine or text.mine, and not this{taken}"
            )
        if isinstance(source, str | os.PathLike):
            opened[name] = read_vectors(Path(source), name, Path(ids) if ids else None)
        elif isinstance(source, tuple) and len(source) == 2:
            opened[name] = from_arrays(f"vectors[{name!r}]", *source)
        else:
            raise InputError(f"vectors[{name!r}]: expected a file, or a pair of ids and an array")
    return opened


def check_fits(store: Store, name: str, file: VectorFile) -> None:
    known = store.features.named().get(name)
    if known is None:
        return
    if known.encoder != Vectors.name:
        raise InputError(f"--vectors {name}: `{name}` is {known.spec} in this store. Choose another name.")
    shape = store.features.shape(known)
    if shape not in ([], [width := file.vectors.shape[1]]):
        raise InputError(f"{file.origin}: its vectors have {width} values, and this store's `{name}` have {shape[0]}")


def import_vectors(store: Store, name: str, file: VectorFile, dataset: str | None, *, strict: bool) -> Imported:
    done = Imported()
    memes = {}
    for row, found in _matched(store, file, dataset):
        if isinstance(found, Meme):
            memes[row] = found
        else:
            done.problems.append(file.problem(row, found))
    identity = store.features.named().get(name) or _identity(name, file, memes)
    rows, conflicts = _by_input(identity.reads, file, memes)
    done.problems = sorted(done.problems + conflicts, key=lambda problem: problem.line or 0)
    if strict and done.problems:
        listing = "\n".join(map(str, done.problems))
        raise InputError(f"--strict: {len(done.problems)} vectors can't be used, so none was stored.\n{listing}")
    addresses = list(rows)
    changed = 0
    for start in range(0, len(addresses), _COMMIT):
        new = {one: Value(file.vectors[rows[one]].astype(np.float16)) for one in addresses[start : start + _COMMIT]}
        with store.catalog.writing():
            store.features.name(name, identity)
            old = store.features.get(identity, new)
            stale = [one for one, value in old.items() if not np.array_equal(value.array, new[one].array)]  # type: ignore[arg-type]
            store.features.drop(stale, identity)
            store.commit([], [(identity, new)])
        changed += len(stale)
    if changed:
        done.notes.append(f"{changed:,} vectors of `{name}` have changed. Train the models that use it again")
    done.vectors = len(memes) - len(conflicts)
    return done


def _matched(store: Store, file: VectorFile, dataset: str | None) -> Iterator[tuple[int, Meme | str]]:
    """Each row's meme, or why the row can't be used."""
    lookup = MemeLookup(store)
    for start in range(0, len(file.ids), _COMMIT):
        with store.catalog.reading():
            found = [_meme(lookup, file, row, dataset) for row in range(start, min(start + _COMMIT, len(file.ids)))]
        yield from enumerate(found, start)


def _meme(lookup: MemeLookup, file: VectorFile, row: int, dataset: str | None) -> Meme | str:
    vector = file.vectors[row]
    id = file.ids[row]
    largest = float(np.abs(vector).max())
    if row in file.faults:
        return f"the vector of {id!r} {file.faults[row]}"
    if not np.isfinite(largest):
        return f"the vector of {id!r} holds NaN or infinity"
    if largest > 65504 or 0 < largest < 1e-4:
        return f"the vector of {id!r} reaches {largest:.2g}, which float16 can't hold. Scale the vectors"
    try:
        return lookup.by_id(id, dataset or (file.datasets[row] if file.datasets else None))
    except ItemError as error:
        return str(error)


def _identity(name: str, file: VectorFile, memes: Mapping[int, Meme]) -> Identity:
    """A store keeps values by their input. That is the image, unless the name or the vectors say otherwise."""
    if name.partition(".")[0] in ("text", "sbert"):
        return Vectors.named(name, "text")
    by_image, by_both = (len(_by_input(reads, file, memes)[1]) for reads in ("image", "both"))
    return Vectors.named(name, "both" if by_both < by_image and name.partition(".")[0] != "image" else "image")


def _by_input(reads: Reads, file: VectorFile, memes: Mapping[int, Meme]) -> tuple[dict[str, int], list[Problem]]:
    """The first row for each input's hash, and the later rows that disagree with it."""
    rows: dict[str, int] = {}
    problems = []
    for row, meme in memes.items():
        address = meme.address(reads)
        if address is None:
            problems.append(file.problem(row, f"{meme.id!r} has no text, and these vectors are kept by the text"))
        elif (first := rows.setdefault(address, row)) != row and not _agree(file.vectors[row], file.vectors[first]):
            same = "id" if memes[first] == meme else {"both": "image and text"}.get(reads, reads)
            cause = (
                f"{meme.id!r} has the same {same} as row {first + 1} and another vector. That row's is kept for both"
            )
            problems.append(file.problem(row, cause))
    return rows, problems


def _agree(one: Array, other: Array) -> bool:
    return bool(np.linalg.norm(one.astype(float) - other) <= _TOLERANCE * np.linalg.norm(other.astype(float)))
