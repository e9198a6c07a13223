"""Vectors that were computed elsewhere, with their memes' ids: `.npy` beside a file of ids, `.npz` or Parquet."""

import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from memesift._core.errors import InputError
from memesift._core.records import Array, Problem
from memesift._core.text_files import read_lines
from memesift.sources import columns
from memesift.sources.options import SourceOptions
from memesift.sources.readers.formats import open_table
from memesift.sources.recognition import open_reader

_ID_NAMES = ("id", "ids", "meme id", "meme ids", "image id", "image ids", "key", "keys")
_NO_VECTORS = (*_ID_NAMES, "dataset", "label", "labels", "split", "splits", "index level 0")


@dataclass(frozen=True)
class VectorFile:
    origin: str
    ids: list[str]
    vectors: Array  # (n, d)
    datasets: Sequence[str] = ()  # of each row, where the file says
    faults: dict[int, str] = field(default_factory=dict)  # rows that hold no vector, and why

    def problem(self, row: int, cause: object) -> Problem:
        """Rows count from 1."""
        return Problem(self.origin, row + 1, self.ids[row], str(cause))


def from_arrays(origin: str, ids: Iterable[Any], vectors: Any, **more: Any) -> VectorFile:
    try:
        names = _as_text(ids)
        vectors = np.asarray(vectors)
    except (TypeError, ValueError) as error:
        raise InputError(f"{origin}: expected ids, and vectors of one length: {error}") from error
    if vectors.ndim != 2 or not vectors.shape[1] or vectors.dtype.kind not in "biuf":
        raise InputError(f"{origin}: expected numbers of shape (memes, d), and got {vectors.dtype} {vectors.shape}")
    if len(names) != len(vectors):
        raise InputError(f"{origin}: has {len(vectors):,} vectors for {len(names):,} ids")
    return VectorFile(origin, names, vectors, **more)


def read_vectors(path: Path, name: str, ids: Path | None) -> VectorFile:
    """Where the file holds several arrays, that of this `name` is taken. `ids` is a file of ids for a `.npy`."""
    try:
        with path.open("rb") as file:
            start = file.read(6)
        if start == b"\x93NUMPY":
            return from_arrays(str(path), _read_ids(ids or _ids_beside(path)), _load(path))
        if start.startswith(b"PK"):
            return _npz(path, name, ids)
        if start.startswith(b"PAR1"):
            return _parquet(path, name, ids)
    except OSError as error:
        raise InputError(f"{error.filename or path}: can't be read: {error.strerror or error}") from error
    raise InputError(f"{path}: expected vectors in a .npy, .npz or Parquet file")


def _as_text(ids: Iterable[Any]) -> list[str]:
    def text(id: Any) -> str:
        if isinstance(id, float) and id.is_integer():
            return str(int(id))
        return id.decode() if isinstance(id, bytes) else "" if id is None else str(id).strip()

    return list(map(text, ids.ravel().tolist() if isinstance(ids, np.ndarray) else ids))


def _unreadable(path: Path, error: Exception) -> InputError:
    if "object" in str(error).lower():
        return InputError(
            f"{path}: holds Python objects, which only pickle reads. Save ids as np.array(ids, dtype=str), and vectors "
            "of one length as numbers."
        )
    return InputError(f"{path}: can't be read: {error}")


def _load(path: Path) -> Any:
    try:
        return np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise _unreadable(path, error) from error


def _ids_beside(path: Path) -> Path:
    names = [f"{path.stem}{gap}ids{suffix}" for gap in "._" for suffix in (".txt", ".npy", ".csv")]
    found = next((path.with_name(name) for name in names if path.with_name(name).is_file()), None)
    if found:
        return found
    raise InputError(f"{path}: holds no ids. Name a file of them in the same order with --ids, or save {names[0]}.")


def _read_ids(path: Path) -> list[str]:
    """From an array, from one on each line, or from a label file."""
    if path.suffix.lower() == ".npy":
        return _as_text(_load(path))
    if path.suffix.lower() == ".txt":
        return [line.strip() for line in read_lines(path) if line.strip()]
    reader = open_reader(open_table(path, SourceOptions()))
    rows = list(reader.rows(with_images=False))
    ids = []
    roles = reader.roles({})
    column = roles.get("id") or roles.get("image")
    if not column:
        raise InputError(f"{path}: has no `id` among {columns.listed(reader.columns)}. Rename the column of ids.")
    for row in rows:
        if isinstance(row, Problem):  # the rows after it would get other memes' vectors
            raise InputError(str(row))
        ids.append(row.cells.get(column, ""))
    return ids


def _id_column(path: Path, names: Sequence[str]) -> str:
    found = next((name for known in _ID_NAMES for name in names if columns.plain(name) == known), None)
    if found:
        return found
    raise InputError(f"{path}: has no `id` among {', '.join(names)[:300]}. Add it, or name a file of ids with --ids.")


def _vector_column(path: Path, name: str, candidates: Sequence[str]) -> str:
    own = [one for one in (name, f"feature.{name}") if one in candidates]
    if own:
        return own[0]
    if len(candidates) != 1:
        found = f"several: {', '.join(candidates)}" if candidates else "none"
        raise InputError(f"{path}: expected one array of vectors, or one called `{name}`, and found {found}")
    return candidates[0]


def _npz(path: Path, name: str, ids: Path | None) -> VectorFile:
    with path.open("rb") as file:  # NumPy leaves a file of its own open when the archive is damaged
        try:
            arrays = np.load(file, allow_pickle=False)
            others = [one for one in arrays if columns.plain(one) not in _NO_VECTORS]
            matrices = [name] if name in others else [one for one in others if np.ndim(arrays[one]) == 2]
            vectors = arrays[_vector_column(path, name, matrices)]
            names = _read_ids(ids) if ids else arrays[_id_column(path, list(arrays))]
            datasets = _as_text(arrays["dataset"]) if "dataset" in arrays else []
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise _unreadable(path, error) from error
    return from_arrays(str(path), names, vectors, datasets=datasets if len(datasets) == len(vectors) else ())


def _parquet(path: Path, name: str, ids: Path | None) -> VectorFile:
    """From a column of lists, or else from one column for each dimension."""
    import pyarrow.compute
    import pyarrow.parquet
    from pyarrow import types

    try:
        schema = pyarrow.parquet.read_schema(path)
        own = [one for one in schema if columns.plain(one.name) not in _NO_VECTORS]
        items = {one.name: one.type.value_type for one in own if hasattr(one.type, "value_field")}
        lists = [name for name, kind in items.items() if types.is_floating(kind) or types.is_integer(kind)]
        wide = [] if lists else [one.name for one in own if types.is_floating(one.type)]
        wanted = wide or [_vector_column(path, name, lists)]
        about = [*([] if ids else [_id_column(path, schema.names)]), *({"dataset"} & set(schema.names))]
        table = pyarrow.parquet.read_table(path, columns=[*wanted, *about])
    except pyarrow.ArrowException as error:
        raise InputError(f"{path}: not a readable Parquet file: {error}") from error
    faults = {}
    if wide:
        vectors = np.column_stack([table[one].to_numpy() for one in wide])
    else:
        lengths = pyarrow.compute.list_value_length(table[wanted[0]]).fill_null(0).to_numpy()
        ((width, _),) = Counter(lengths[lengths > 0].tolist()).most_common(1) or [(0, 0)]
        vectors = np.zeros((len(table), width), np.float32)
        whole = lengths == width
        values = pyarrow.compute.list_flatten(table[wanted[0]].filter(whole)).to_numpy()
        vectors[whole] = values.reshape(int(whole.sum()), width)
        faults = {row: f"has {lengths[row]} values, and most have {width}" for row in np.flatnonzero(~whole).tolist()}
    datasets = _as_text(table["dataset"].to_pylist()) if "dataset" in about else ()
    names = _read_ids(ids) if ids else table[about[0]].to_pylist()
    return from_arrays(str(path), names, vectors, datasets=datasets, faults=faults)
