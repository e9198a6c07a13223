"""Read vectors that were computed elsewhere, with their ids: `.npy` beside a file of ids, `.npz` or Parquet."""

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
from memesift._core.spelling import argument
from memesift._core.text_files import read_lines
from memesift.sources import columns
from memesift.sources.options import SourceOptions
from memesift.sources.readers.formats import open_table
from memesift.sources.recognition import open_reader

_ID_NAMES = ("id", "ids", "meme id", "meme ids", "image id", "image ids", "key", "keys")
_NO_VECTORS = (*_ID_NAMES, "dataset", "label", "labels", "split", "splits", "index level 0")


@dataclass(frozen=True)
class VectorFile:
    """This holds one vector for each id. `origin` is what messages call the file or the arrays."""

    origin: str
    ids: list[str]
    vectors: Array  # (n, d)
    datasets: Sequence[str] = ()  # of each row, where the file says
    faults: dict[int, str] = field(default_factory=dict)  # rows that hold no vector, and why

    def problem(self, row: int, cause: object) -> Problem:
        """Return a problem for the row with this index. The problem counts rows from 1."""
        return Problem(self.origin, row + 1, self.ids[row], str(cause))


def from_arrays(origin: str, ids: Iterable[Any], vectors: Any, **more: Any) -> VectorFile:
    """Check that there is one vector of numbers for each id, and return both. `more` are the other fields."""
    try:
        names = _as_texts(ids)
        vectors = np.asarray(vectors)
    except (TypeError, ValueError) as error:
        raise InputError(f"{origin}: expected ids, and vectors of one length: {error}") from error
    if vectors.ndim != 2 or not vectors.shape[1] or vectors.dtype.kind not in "biuf":
        raise InputError(f"{origin}: expected numbers of shape (memes, d), and got {vectors.dtype} {vectors.shape}")
    if len(names) != len(vectors):
        raise InputError(f"{origin}: has {len(vectors):,} vectors for {len(names):,} ids")
    return VectorFile(origin, names, vectors, **more)


def read_vectors(path: Path, name: str, ids: Path | None) -> VectorFile:
    """Read the vectors in a file, or raise `InputError`.

    Where the file holds several arrays, the one called `name` is taken. `ids` is a file with their ids, in order.
    """
    try:
        with path.open("rb") as file:
            start = file.read(6)
        if start == b"\x93NUMPY":
            return from_arrays(str(path), _read_ids(ids or _ids_beside(path)), _load_npy(path))
        if start.startswith(b"PK"):
            return _read_npz(path, name, ids)
        if start.startswith(b"PAR1"):
            return _read_parquet(path, name, ids)
    except OSError as error:
        raise InputError(f"{error.filename or path}: can't be read: {error.strerror or error}") from error
    raise InputError(f"{path}: expected vectors in a .npy, .npz or Parquet file")


def _as_texts(ids: Iterable[Any]) -> list[str]:
    """Return a list or an array of ids as strings."""
    if isinstance(ids, np.ndarray):
        ids = ids.ravel().tolist()
    return [_as_text(id) for id in ids]


def _as_text(id: Any) -> str:
    """Return one id as a string, with `7.0` as `7`, and None as an empty one."""
    if id is None:
        return ""
    if isinstance(id, bytes):
        return id.decode()
    if isinstance(id, float) and id.is_integer():
        return str(int(id))
    return str(id).strip()


def _unreadable(path: Path, error: Exception) -> InputError:
    """Return the error for a file that NumPy has refused, with advice if it would need pickle."""
    if "object" in str(error).lower():
        return InputError(
            f"{path}: holds Python objects, which only pickle reads. Save ids as np.array(ids, dtype=str), and vectors "
            "of one length as numbers."
        )
    return InputError(f"{path}: can't be read: {error}")


def _load_npy(path: Path) -> Any:
    """Map a `.npy` file's array into memory, or raise `InputError`."""
    try:
        return np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise _unreadable(path, error) from error


def _ids_beside(path: Path) -> Path:
    """Return the file of ids that lies beside a `.npy` file, such as `NAME.ids.txt`, or raise `InputError`."""
    names = [f"{path.stem}{gap}ids{suffix}" for gap in "._" for suffix in (".txt", ".npy", ".csv")]
    for name in names:
        if path.with_name(name).is_file():
            return path.with_name(name)
    advice = f"Name a file of them in the same order with {argument('ids')}, or save {names[0]}."
    raise InputError(f"{path}: holds no ids. {advice}")


def _read_ids(path: Path) -> list[str]:
    """Read ids from a `.npy` array, from a `.txt` file with one on each line, or from a label file."""
    if path.suffix.lower() == ".npy":
        return _as_texts(_load_npy(path))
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
    """Return which of a file's columns or arrays holds the ids, or raise `InputError`."""
    for known in _ID_NAMES:
        for name in names:
            if columns.plain(name) == known:
                return name
    advice = f"Add it, or name a file of ids with {argument('ids')}."
    raise InputError(f"{path}: has no `id` among {', '.join(names)[:300]}. {advice}")


def _vector_column(path: Path, name: str, candidates: Sequence[str]) -> str:
    """Return the candidate that is called after the feature `name`, or the only one, or raise `InputError`."""
    named = [column for column in (name, f"feature.{name}") if column in candidates]
    if named:
        return named[0]
    if len(candidates) != 1:
        seen = f"several: {', '.join(candidates)}" if candidates else "none"
        raise InputError(f"{path}: expected one array of vectors, or one called `{name}`, and found {seen}")
    return candidates[0]


def _read_npz(path: Path, name: str, ids: Path | None) -> VectorFile:
    """Read the vectors of the feature `name` from a `.npz` file. Its own ids count unless `ids` names a file."""
    with path.open("rb") as file:  # NumPy leaves a file of its own open when the archive is damaged
        try:
            arrays = np.load(file, allow_pickle=False)
            others = [key for key in arrays if columns.plain(key) not in _NO_VECTORS]
            matrices = [name] if name in others else [key for key in others if np.ndim(arrays[key]) == 2]
            vectors = arrays[_vector_column(path, name, matrices)]
            names = _read_ids(ids) if ids else arrays[_id_column(path, list(arrays))]
            datasets = _as_texts(arrays["dataset"]) if "dataset" in arrays else []
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise _unreadable(path, error) from error
    return from_arrays(str(path), names, vectors, datasets=datasets if len(datasets) == len(vectors) else ())


def _read_parquet(path: Path, name: str, ids: Path | None) -> VectorFile:
    """Read the vectors of the feature `name` from a column of lists, or else from one column for each dimension."""
    import pyarrow.parquet

    try:
        schema = pyarrow.parquet.read_schema(path)
        list_columns, float_columns = _numeric_columns(schema)
        is_wide = bool(float_columns) and not list_columns
        vector_columns = float_columns if is_wide else [_vector_column(path, name, list_columns)]
        id_columns = [] if ids else [_id_column(path, schema.names)]
        dataset_columns = ["dataset"] if "dataset" in schema.names else []
        table = pyarrow.parquet.read_table(path, columns=[*vector_columns, *id_columns, *dataset_columns])
    except pyarrow.ArrowException as error:
        raise InputError(f"{path}: not a readable Parquet file: {error}") from error
    faults: dict[int, str] = {}
    if is_wide:
        vectors = np.column_stack([table[column].to_numpy() for column in vector_columns])
    else:
        vectors, faults = _stack_lists(table[vector_columns[0]])
    datasets = _as_texts(table["dataset"].to_pylist()) if dataset_columns else ()
    names = _read_ids(ids) if ids else table[id_columns[0]].to_pylist()
    return from_arrays(str(path), names, vectors, datasets=datasets, faults=faults)


def _numeric_columns(schema: Any) -> tuple[list[str], list[str]]:
    """Return an Arrow schema's columns of lists of numbers, and those of floats, but for ids, labels and the like."""
    from pyarrow import types

    list_columns = []
    float_columns = []
    for column in schema:
        if columns.plain(column.name) in _NO_VECTORS:
            continue
        if types.is_floating(column.type):
            float_columns.append(column.name)
        elif hasattr(column.type, "value_field"):
            item_type = column.type.value_type
            if types.is_floating(item_type) or types.is_integer(item_type):
                list_columns.append(column.name)
    return list_columns, float_columns


def _stack_lists(lists: Any) -> tuple[Array, dict[int, str]]:
    """Return an Arrow column of lists as an (n, d) array, and what is wrong with each row of another length.

    d is the most common length. The other rows are left as zeros.
    """
    import pyarrow.compute

    lengths = pyarrow.compute.list_value_length(lists).fill_null(0).to_numpy()
    counts = Counter(lengths[lengths > 0].tolist())
    width = counts.most_common(1)[0][0] if counts else 0
    is_whole = lengths == width
    values = pyarrow.compute.list_flatten(lists.filter(is_whole)).to_numpy()
    vectors = np.zeros((len(lists), width), np.float32)
    vectors[is_whole] = values.reshape(int(is_whole.sum()), width)
    faulty_rows = np.flatnonzero(~is_whole).tolist()
    return vectors, {row: f"has {lengths[row]} values, and most have {width}" for row in faulty_rows}
