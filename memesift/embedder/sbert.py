"""`sbert`: a sentence vector from any sentence-transformers model."""

from collections.abc import Sequence
from pathlib import Path

import torch
from sentence_transformers import SentenceTransformer

from memesift.embedder import devices
from memesift.embedder.encoder import note_truncation
from memesift.embedder.loading import quiet_loading
from memesift.records import Value


class Sbert:
    """In float32 everywhere: it is a small share of the work."""

    def __init__(self, folder: Path, device: str) -> None:
        chosen = devices.choose(device)
        with quiet_loading():
            self._model = SentenceTransformer(
                str(folder), device=str(chosen), local_files_only=True, model_kwargs={"dtype": torch.float32}
            )
        self.batch_size = devices.batch_size(chosen)

    def prepare(self, item: str) -> str:
        return item

    def encode(self, batch: Sequence[str]) -> list[Value]:
        vectors = self._model.encode(list(batch), batch_size=len(batch), show_progress_bar=False)  # (n, d)
        values, tokenizer = [Value(vector) for vector in vectors], self._model.tokenizer
        if not callable(tokenizer):  # static word vectors have no limit
            return values
        lengths = list(map(len, tokenizer(list(batch), verbose=False).input_ids))
        return note_truncation(values, lengths, self._model.max_seq_length)
