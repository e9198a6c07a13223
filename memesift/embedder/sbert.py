"""`sbert`: a sentence vector from any sentence-transformers model."""

from collections.abc import Sequence
from pathlib import Path

import torch
from sentence_transformers import SentenceTransformer

from memesift.embedder import devices, tracing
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

    def trace(self, text: str, *, zero: bool) -> tracing.Trace | None:
        tokenizer, network = self._model.tokenizer, getattr(self._model[0], "auto_model", None)
        if network is None or not getattr(tokenizer, "is_fast", False) or self._model.default_prompt_name:
            return None
        length = self._model.max_seq_length
        tokens = tokenizer([text], truncation=True, max_length=length, return_offsets_mapping=True, return_tensors="pt")
        self._model.eval().requires_grad_(False)
        return tracing.of_text(
            network.get_input_embeddings(),
            lambda batch: self._model(batch)["sentence_embedding"],
            tokens,
            None if zero else tokenizer.pad_token_id,
        )
