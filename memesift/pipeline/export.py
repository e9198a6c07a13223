"""`export` writes a store's labels and features for other programs."""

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
from memesift._core.spelling import argument
from memesift._core.tables import Tabular
from memesift.pipeline.engine import stored
from memesift.pipeline.load import notes_on_missing_values
from memesift.pipeline.training import selection
from memesift.store import Store

_PAGE = 1000


@dataclass(frozen=True)
class ExportReport(Tabular):
    """This says which file `export` wrote, and what it holds."""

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
    """Write one row for each meme to a `.parquet` or `.npz` file.

    `features` defaults to every vector feature, and `"none"` leaves them all out.

    Both files have `dataset`, `id`, `splits` and `label`, which NumPy has as -1 for none. Parquet adds `path`, `text`,
    `text_source`, `post`, `verdict`, `votes` and `columns`. Vectors are float32, and NaN where a meme lacks one. The
    feature `text` is called `feature.text`. NumPy's file loads without pickle.

    `verdicts` writes instead what raters have decided, for the platform to act on, as `.csv`, `.jsonl` or `.parquet`.
    """
    path = Path(out)
    if verdicts:
        if features or split:
            raise InputError(f"{argument('verdicts')} takes no {argument('features')} and no {argument('split')}.")
        return _export_verdicts(Path(store), path, arguments.values(datasets))
    write = {".parquet": _write_parquet, ".npz": _write_npz}.get(path.suffix.lower())
    if write is None:
        raise InputError(f"{argument('out', out)}: expected a name that ends in .parquet or .npz")
    with Store(Path(store)) as source:
        chosen = selection.stored_features(source, arguments.features(features))
        memes = selection.memes_in(source, arguments.values(datasets), split)
        reader = _FeatureReader(source, memes, chosen)
        with files.replacing(path) as file:
            write(file, reader)
    notes = notes_on_missing_values(reader.lacking)
    return ExportReport(out=str(path), memes=len(memes), features=list(chosen), notes=notes)


def _export_verdicts(store: Path, out: Path, datasets: Sequence[str]) -> ExportReport:
    """Write a row for each meme of these datasets that has a verdict. No datasets means all of them."""
    from memesift.pipeline.result_files import replacing_results, writer_for
    from memesift.pipeline.verdict_rows import VerdictRow, verdict_rows

    write = writer_for(out)
    with Store(store) as source:
        source.memes.check_datasets(datasets)
        rows = [row for row in verdict_rows(source) if not datasets or row.dataset in datasets]
    with replacing_results(out) as file:
        write(file, rows, VerdictRow)
    return ExportReport(out=str(out), memes=len(rows), features=[], notes=[])


class _FeatureReader:
    """This reads the exported memes' feature values a page at a time, and counts the memes that lack each."""

    def __init__(self, store: Store, memes: Sequence[Meme], features: Mapping[str, Identity]) -> None:
        self.store = store
        self.memes = memes
        self.features = features
        self.lacking = dict.fromkeys(features, 0)

    def pages(self) -> Iterator[Sequence[Meme]]:
        """Yield the memes in slices whose values fit into memory."""
        return (self.memes[start : start + _PAGE] for start in range(0, len(self.memes), _PAGE))

    def shape(self, name: str) -> tuple[int, ...]:
        """Return the shape of one value of a feature. It is (1,) while the store holds none."""
        return tuple(self.store.features.shape(self.features[name]) or [1])

    def texts(self, name: str, memes: Sequence[Meme]) -> list[str | None]:
        """Return these memes' values of a text feature, with None where a meme lacks one."""
        values = stored.stored_values(self.store, self.features[name], memes)
        self.lacking[name] += sum(value is None for value in values)
        return [value.text if value else None for value in values]

    def arrays(self, name: str, memes: Sequence[Meme]) -> Array:
        """Return these memes' values of a feature as one float32 array, with NaN where a meme lacks one."""
        matrix = self.store.array(self.features[name], memes)
        self.lacking[name] += int(np.isnan(matrix).any(axis=tuple(range(1, matrix.ndim))).sum())
        return matrix


def _column_name(feature: str) -> str:
    """Name a feature's column. The column `text` is taken by the meme's own text."""
    return f"feature.{feature}" if feature == "text" else feature


def _write_parquet(file: BinaryIO, reader: _FeatureReader) -> None:
    """Write the memes with their votes and features as Parquet, with a row group for each page."""
    import pyarrow.parquet

    schema = _arrow_table(reader, []).schema
    with pyarrow.parquet.ParquetWriter(file, schema) as writer:
        for memes in reader.pages():
            writer.write_table(_arrow_table(reader, memes))


def _arrow_table(reader: _FeatureReader, memes: Sequence[Meme]) -> Any:
    """Return an Arrow table with a row for each of these memes: its fields, its votes and its feature values."""
    import pyarrow

    text = pyarrow.string()
    pairs = pyarrow.map_(text, text)
    types = dict.fromkeys(("dataset", "id", "path", "text", "text_source", "post", "verdict"), text)
    types |= {"label": pyarrow.int8(), "splits": pyarrow.list_(text), "votes": pairs, "columns": pairs}
    votes_by_content = reader.store.votes.on_contents(meme.content_key for meme in memes if meme.verdict)
    rows = []
    for meme in memes:
        votes = votes_by_content[meme.content_key] if meme.verdict else {}
        rows.append(vars(meme) | {"path": str(meme.image), "splits": meme.splits, "votes": votes})
    table = pyarrow.Table.from_pylist(rows, pyarrow.schema(types))
    for name, identity in reader.features.items():
        if identity.kind == "text":
            column = pyarrow.array(reader.texts(name, memes), text)
        else:
            column = pyarrow.array(reader.arrays(name, memes).ravel())
            for width in reversed(reader.shape(name)):
                column = pyarrow.FixedSizeListArray.from_arrays(column, width)
        table = table.append_column(_column_name(name), column)
    return table


def _write_npz(file: BinaryIO, reader: _FeatureReader) -> None:
    """Write an `.npz` file that loads without pickle. Text features are refused: NumPy pads each to the longest."""
    texts = [name for name, identity in reader.features.items() if identity.kind == "text"]
    if texts:
        raise InputError(f"`{texts[0]}` is text. Export it to a .parquet file.")
    memes = reader.memes
    metadata = {
        "dataset": np.array([meme.dataset for meme in memes], dtype=str),
        "id": np.array([meme.id for meme in memes], dtype=str),
        "splits": np.array([",".join(meme.splits) for meme in memes], dtype=str),
        "label": np.array([-1 if meme.label is None else meme.label for meme in memes], dtype=np.int8),
    }
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in metadata.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
        for name in reader.features:
            with archive.open(f"{_column_name(name)}.npy", "w", force_zip64=True) as member:
                header = {"descr": "<f4", "fortran_order": False, "shape": (len(memes), *reader.shape(name))}
                np.lib.format.write_array_header_1_0(member, header)
                for page in reader.pages():
                    member.write(reader.arrays(name, page).tobytes())
