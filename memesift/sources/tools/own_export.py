"""Read the Parquet file of `memesift export`, also after it has been saved in another format."""

import re
from collections.abc import Mapping

from memesift.sources.reader import Reader
from memesift.sources.rows import Record

_FIELDS = {"dataset", "text_source", "verdict"}
_OF_THE_STORE = re.compile(r"text_source|verdict|label|votes\..*")
_VECTOR_ITEM = re.compile(r"(?!columns\.|votes\.).*\.\d+")


class OwnExport(Reader):
    """This reader puts rows back into their datasets, with the columns that they first came with."""

    @classmethod
    def wrote_record(cls, record: Record) -> bool:
        return record.fields.keys() >= _FIELDS and ("path" in record.fields or "picture" in record.fields)

    def tidy(self, record: Record) -> Record:
        """Leave out the vectors, one of which may be called `image`."""
        fields = {
            name: value
            for name, value in record.fields.items()
            if not (isinstance(value, list) or _VECTOR_ITEM.fullmatch(name))
        }
        return record._replace(fields=fields)

    def roles(self, chosen: Mapping[str, str]) -> dict[str, str]:
        """Return the column of each role, with the export's `dataset` among them."""
        return {"dataset": "dataset"} | super().roles(chosen)

    def kept_columns(self, cells: dict[str, str]) -> dict[str, str]:
        """Return the cells under the names that they first had, without those that the store has added."""
        return {
            name.removeprefix("columns."): cell for name, cell in cells.items() if not _OF_THE_STORE.fullmatch(name)
        }


READER = OwnExport
