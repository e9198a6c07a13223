"""Keep the vectors of the built-in policy's lines, so that training needs no encoder."""

import zlib
from collections.abc import Mapping

from memesift._core.records import Array, Identity
from memesift.store.catalog import Catalog


class PromptCache:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def get(self, identity: Identity) -> dict[str, Array]:
        """Return the vector of each line that this feature has encoded. One that fails its checksum is left out."""
        import numpy as np

        with self._catalog.reading() as db:
            rows = db.execute("SELECT text, vector, checksum FROM prompts WHERE identity = ?", (identity.key,))
            return {text: np.frombuffer(blob, "<f2") for text, blob, checksum in rows if zlib.crc32(blob) == checksum}

    def put(self, identity: Identity, vectors: Mapping[str, Array]) -> None:
        """Store the vector of each line under this feature, in float16."""
        blobs = {text: vector.astype("<f2").tobytes() for text, vector in vectors.items()}
        with self._catalog.writing() as db:
            rows = [(identity.key, text, blob, zlib.crc32(blob)) for text, blob in blobs.items()]
            db.executemany("INSERT OR REPLACE INTO prompts VALUES (?, ?, ?, ?)", rows)
