"""`text`: a vector from the text tower of CLIP or SigLIP, in transformers' or OpenCLIP's format."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from memesift.embedder.encoder import Encoded, Encoder, Traits
from memesift.embedder.encoders.image import SIGLIP2
from memesift.embedder.protocols import Compilable, Differentiable
from memesift.embedder.tokenising import truncations

if TYPE_CHECKING:
    from memesift.embedder.runtime.tracing import Trace


class TextEncoder(Encoder, Compilable, Differentiable):
    name = "text"
    reads = "text"
    checkpoint = SIGLIP2
    embeds_policy = True
    traits = Traits(search_rank=1)

    def load(self, device: str) -> None:
        from memesift.embedder.checkpoints import is_open_clip
        from memesift.embedder.runtime import devices

        folder = self.folder
        self._is_open_clip = is_open_clip(folder)
        if self._is_open_clip:
            self._load_open_clip(folder, device)
        else:
            self._load_transformers(folder, device)
        self.batch_size = 2 * devices.batch_size(self.tower.device)

    def _load_transformers(self, folder: Path, device: str) -> None:
        """Load the text tower and the tokenizer of a CLIP or SigLIP checkpoint in transformers' format."""
        from memesift.embedder.checkpoints.loading import load_clip, load_tokenizer
        from memesift.embedder.runtime.tower import Tower

        model = load_clip(folder, without="vision_model")
        self._tokenizer = load_tokenizer(folder)
        self._embeddings = model.text_model.embeddings
        self._is_siglip = model.config.model_type.startswith("siglip")
        self._length = model.config.text_config.max_position_embeddings
        self.tower: Tower = Tower(model, lambda batch: model.get_text_features(**batch).pooler_output, device)

    def _load_open_clip(self, folder: Path, device: str) -> None:
        import open_clip

        from memesift.embedder.checkpoints.loading import quiet_loading
        from memesift.embedder.runtime.tower import Tower

        with quiet_loading():
            model = open_clip.create_model_from_pretrained(f"local-dir:{folder}", return_transform=False)
            self._tokenizer = open_clip.get_tokenizer(f"local-dir:{folder}")
        del model.visual
        self.tower = Tower(model, lambda batch: model.encode_text(batch["tokens"]), device)

    def encode(self, batch: Sequence[str]) -> Encoded:
        if self._is_open_clip:
            return self._encode_open_clip(list(batch))
        texts = [text.lower() for text in batch]  # as in training. SigLIP 2's tokenizer does not do it
        return Encoded(self.tower(self._tokens(texts)), details=truncations(self._tokenizer, texts, self._length))

    def _encode_open_clip(self, texts: list[str]) -> Encoded:
        tokens = self._tokenizer(texts)  # (n, limit)
        limit = tokens.shape[1]
        # It gives no lengths. A text was cut if a longer limit changes its last token.
        cut = self._tokenizer(texts, context_length=limit + 1)[:, limit - 1] != tokens[:, -1]
        details = [{"truncated_at": limit} if is_cut else None for is_cut in cut.tolist()]
        return Encoded(self.tower({"tokens": tokens}), details=details)

    def _tokens(self, texts: list[str], **extra: bool) -> Any:
        """Tokenise texts into tensors, padded as the model was trained. `extra` goes to the tokenizer."""
        # SigLIP pools the last position, and was trained on unmasked padding up to it.
        return self._tokenizer(
            texts,
            padding="max_length" if self._is_siglip else "longest",
            padding_side="right",
            max_length=self._length,
            truncation=True,
            return_attention_mask=not self._is_siglip,
            return_tensors="pt",
            **extra,
        )

    def compile(self) -> None:
        if self._is_open_clip or self._is_siglip:  # CLIP's batches differ in length
            self.tower.compile(self.batch_size)

    def trace(self, item: str, *, zero: bool) -> Trace | None:
        from memesift.embedder.runtime import tracing

        table = None if self._is_open_clip else getattr(self._embeddings, "token_embedding", None)
        if table is None or not self._tokenizer.is_fast:  # a slow one can't say where a token stands in the text
            return None
        tokens = self._tokens([item.lower()], return_offsets_mapping=True)
        return tracing.of_text(table, self.tower.traced, tokens, None if zero else self._tokenizer.pad_token_id)
