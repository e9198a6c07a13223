"""Read what Hugging Face's `datasets` makes: an imagefolder's metadata, Parquet shards, and a dataset in memory."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from memesift._core.records import Problem
from memesift.sources.reader import Reader
from memesift.sources.readers.table import Table
from memesift.sources.rows import Fields, Record


class HuggingFace(Reader):
    """A label is kept as its place in a list of names, where 0 may well be `hateful`, and -1 is none."""

    file_names = ("metadata.csv", "metadata.jsonl", "metadata.parquet")

    @classmethod
    def wrote_file(cls, table: Table) -> bool:
        return table.path.name in cls.file_names or bool(_features(table))

    @staticmethod
    def is_part_of_dataset(folder: Path) -> bool:
        """Tell whether the folder is the `data` that holds a hub dataset's Parquet shards."""
        return folder.name == "data" and any(folder.glob("*-of-*.parquet"))

    def records(self, *, with_images: bool = True) -> Iterator[Record | Problem]:
        """Yield each record with the names of its classes in place of their numbers."""
        features = _features(self.table)
        for record in super().records(with_images=with_images):
            if features and isinstance(record, Record):
                record = record._replace(fields=_with_names(record.fields, features))
            yield record


def _features(table: Table) -> Fields:
    """Return the description of each column, from a dataset's own `features` or from its Arrow schema."""
    with suppress(AttributeError):
        return dict(table.rows.features.to_dict())  # type: ignore[attr-defined]
    with suppress(KeyError, TypeError, ValueError):
        return dict(json.loads(table.metadata[b"huggingface"])["info"]["features"])
    return {}


def _with_names(value: Any, feature: Any) -> Any:
    """Put the names of classes in place of their numbers, also inside lists and objects."""
    if isinstance(feature, list) and feature:
        feature = {"feature": feature[0]}
    if not isinstance(feature, dict) or value is None:
        return value
    if isinstance(value, list):
        return [_with_names(item, feature.get("feature", feature)) for item in value]
    if isinstance(value, dict):
        parts = feature.get("feature", feature) if "_type" in feature else feature
        return {key: _with_names(part, parts.get(key)) for key, part in value.items()}
    names = feature.get("names")
    if isinstance(names, list) and str(value).lstrip("-").isdecimal():
        return names[int(value)] if 0 <= int(value) < len(names) else None
    return value


READER = HuggingFace
