"""`sbert`: a sentence vector from any sentence-transformers model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from memesift.embedder.encoder import Encoded, Encoder, truncations

if TYPE_CHECKING:
    from memesift.embedder.tracing import Trace


class Sbert(Encoder):
    """In float32 everywhere: it is a small share of the work."""

    name = "sbert"
    reads = "text"
    checkpoint = "sentence-transformers/all-MiniLM-L6-v2"
    embeds_policy = True

    def load(self, device: str) -> None:
        import torch
        from sentence_transformers import SentenceTransformer

        from memesift.embedder import devices
        from memesift.embedder.loading import quiet_loading

        folder, chosen = self.folder, devices.choose(device)
        with quiet_loading():
            self._model = SentenceTransformer(
                str(folder), device=str(chosen), local_files_only=True, model_kwargs={"dtype": torch.float32}
            )
        self.batch_size = devices.batch_size(chosen)

    def encode(self, batch: Sequence[str]) -> Encoded:
        model, tokenizer = self._model, self._model.tokenizer
        vectors = model.encode(list(batch), batch_size=len(batch), show_progress_bar=False, convert_to_tensor=True)
        has_limit = callable(tokenizer)  # static word vectors have none
        return Encoded(vectors, details=truncations(tokenizer, batch, model.max_seq_length) if has_limit else None)

    @property
    def search_rank(self) -> int:
        return 0

    @property
    def differentiable(self) -> bool:
        return True

    def trace(self, item: str, *, zero: bool) -> Trace | None:
        from memesift.embedder import tracing

        tokenizer, network = self._model.tokenizer, getattr(self._model[0], "auto_model", None)
        if network is None or not getattr(tokenizer, "is_fast", False) or self._model.default_prompt_name:
            return None
        length = self._model.max_seq_length
        tokens = tokenizer([item], truncation=True, max_length=length, return_offsets_mapping=True, return_tensors="pt")
        self._model.eval().requires_grad_(False)
        return tracing.of_text(
            network.get_input_embeddings(),
            lambda batch: self._model(batch)["sentence_embedding"],
            tokens,
            None if zero else tokenizer.pad_token_id,
        )
