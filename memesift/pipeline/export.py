"""`export`: a store's labels and features, for other programs."""

import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from memesift._core import arguments, files
from memesift._core.arguments import Names, PathLike, checked
from memesift._core.errors import InputError
from memesift._core.records import Array, Identity, Meme
from memesift._core.tables import Tabular
from memesift.pipeline.engine import stored
from memesift.pipeline.training import selection
from memesift.store import Store

_PAGE = 1000


@dataclass(frozen=True)
class ExportReport(Tabular):
    out: str
    memes: int
    features: list[str]
    notes: list[str]


@checked
def export(
    *,
    store: PathLike,
    out: PathLike,
    features: Names = (),
    datasets: Names = (),
    split: str | None = None,
    verdicts: bool = False,
) -> ExportReport:
    """One row for each meme, to a `.parquet` or `.npz` file. `features` defaults to every vector; `none` is none.

    Both have `dataset`, `id`, `splits` and `label`, which NumPy has as -1 for none. Parquet adds `path`, `text`,
    `text_source`, `post`, `verdict`, `votes` and `columns`. Vectors are float32, and NaN where a meme lacks one. The
    feature `text` is called `feature.text`. NumPy's file loads without pickle.

    `verdicts` writes instead what raters have decided, for the platform to act on, as `.csv`, `.jsonl` or `.parquet`.
    """
    path = Path(out)
    if verdicts:
        if features or split:
            raise InputError("--verdicts takes no --features and no --split.")
        return _verdicts(Path(store), path, arguments.values(datasets))
    write = {".parquet": _parquet, ".npz": _numpy}.get(path.suffix.lower())
    if write is None:
        raise InputError(f"--out {out}: expected a name that ends in .parquet or .npz")
    with Store(Path(store)) as source:
        chosen = selection.stored_features(source, arguments.features(features))
        memes = selection.memes_in(source, arguments.values(datasets), split)
        reader = _Reader(source, memes, chosen)
        with files.replacing(path) as file:
            write(file, reader)
    notes = [
        f"{count:,} memes lack `{name}`, which is empty for them" for name, count in reader.lacking.items() if count
    ]
    return ExportReport(str(path), len(memes), list(chosen), notes)


def _verdicts(store: Path, out: Path, datasets: Sequence[str]) -> ExportReport:
    from memesift.pipeline.result_files import replacing_results, writer_for
    from memesift.pipeline.verdict_rows import VerdictRow, verdict_rows

    write = writer_for(out)
    with Store(store) as source:
        source.memes.check_datasets(datasets)
        rows = [row for row in verdict_rows(source) if not datasets or row.dataset in datasets]
    with replacing_results(out) as file:
        write(file, rows, VerdictRow)
    return ExportReport(str(out), len(rows), [], [])


class _Reader:
    """Features are read a page at a time."""

    def __init__(self, store: Store, memes: Sequence[Meme], features: Mapping[str, Identity]) -> None:
        self.store = store
        self.memes = memes
        self.features = features
        self.lacking = dict.fromkeys(features, 0)

    def pages(self) -> Iterator[Sequence[Meme]]:
        return (self.memes[start : start + _PAGE] for start in range(0, len(self.memes), _PAGE))

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self.store.features.shape(self.features[name]) or [1])

    def texts(self, name: str, memes: Sequence[Meme]) -> list[str | None]:
        values = stored.stored_values(self.store, self.features[name], memes)
        self.lacking[name] += sum(value is None for value in values)
        return [value.text if value else None for value in values]

    def arrays(self, name: str, memes: Sequence[Meme]) -> Array:
        """In float32, with NaN where a meme lacks it."""
        matrix = self.store.array(self.features[name], memes)
        self.lacking[name] += int(np.isnan(matrix).any(axis=tuple(range(1, matrix.ndim))).sum())
        return matrix


def _column(name: str) -> str:
    return f"feature.{name}" if name == "text" else name  # `text` is the meme's own


def _parquet(file: BinaryIO, reader: _Reader) -> None:
    import pyarrow
    import pyarrow.parquet

    text = pyarrow.string()
    pairs = pyarrow.map_(pyarrow.string(), pyarrow.string())
    kinds = dict.fromkeys(("dataset", "id", "path", "text", "text_source", "post", "verdict"), text)
    kinds |= {"label": pyarrow.int8(), "splits": pyarrow.list_(text), "votes": pairs, "columns": pairs}

    def table(memes: Sequence[Meme]) -> Any:
        votes = reader.store.votes.on_contents(meme.content_key for meme in memes if meme.verdict)
        rows = []
        for meme in memes:
            cast = votes[meme.content_key] if meme.verdict else {}
            rows.append(vars(meme) | {"path": str(meme.image), "splits": meme.splits, "votes": cast})
        whole = pyarrow.Table.from_pylist(rows, pyarrow.schema(kinds))
        for name, identity in reader.features.items():
            if identity.kind == "text":
                column = pyarrow.array(reader.texts(name, memes), text)
            else:
                column = pyarrow.array(reader.arrays(name, memes).ravel())
                for width in reversed(reader.shape(name)):
                    column = pyarrow.FixedSizeListArray.from_arrays(column, width)
            whole = whole.append_column(_column(name), column)
        return whole

    with pyarrow.parquet.ParquetWriter(file, table([]).schema) as writer:
        for memes in reader.pages():
            writer.write_table(table(memes))


def _numpy(file: BinaryIO, reader: _Reader) -> None:
    """It loads without pickle. Texts are left to Parquet, since NumPy pads each to the longest."""
    texts = [name for name, identity in reader.features.items() if identity.kind == "text"]
    if texts:
        raise InputError(f"`{texts[0]}` is text. Export it to a .parquet file.")
    memes = reader.memes
    plain = {
        "dataset": np.array([meme.dataset for meme in memes], dtype=str),
        "id": np.array([meme.id for meme in memes], dtype=str),
        "splits": np.array([",".join(meme.splits) for meme in memes], dtype=str),
        "label": np.array([-1 if meme.label is None else meme.label for meme in memes], dtype=np.int8),
    }
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in plain.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
        for name in reader.features:
            with archive.open(f"{_column(name)}.npy", "w", force_zip64=True) as member:
                header = {"descr": "<f4", "fortran_order": False, "shape": (len(memes), *reader.shape(name))}
                np.lib.format.write_array_header_1_0(member, header)
                for page in reader.pages():
                    member.write(reader.arrays(name, page).tobytes())
