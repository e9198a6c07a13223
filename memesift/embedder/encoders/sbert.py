"""`sbert`: a sentence vector from any sentence-transformers model."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from operator import add
from typing import TYPE_CHECKING, Any

from memesift.embedder.encoder import Encoded, Encoder, Traits
from memesift.embedder.protocols import Differentiable, SentenceEncoder
from memesift.embedder.tokenising import truncations

if TYPE_CHECKING:
    from memesift.embedder.runtime.tracing import Trace
    from memesift.embedder.tokenising import Tokeniser, Tokens

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
ENGLISH = frozenset({"en"})
# As the model's card lists them.
MANY_LANGUAGES = frozenset(
    re.findall(
        r"\w+",
        "ar bg ca cs da de el en es et fa fi fr gl gu he hi hr hu hy id it ja ka ko ku lt lv mk mn mr ms my nb no nl "
        "pl pt ro ru sk sl sq sr sv th tr uk ur vi zh",
    )
)
_PROBES = ("A meme", "", " Two LINES,\nna\u00efve \u732b [SEP] </s> ", "a long text " * 400)


class Sbert(Encoder, SentenceEncoder, Differentiable):
    """It runs in float32 everywhere, as a small share of the work. `+prefix=WORDS` puts those before each text."""

    name = "sbert"
    reads = "text"
    checkpoint = MINILM
    traits = Traits(variants={"multilingual": MULTILINGUAL}, modifiers=("prefix",), search_rank=0)
    embeds_policy = True

    def load(self, device: str) -> None:
        import torch
        from sentence_transformers import SentenceTransformer

        from memesift.embedder.checkpoints.loading import quiet_loading
        from memesift.embedder.runtime import devices

        folder = self.folder
        chosen = devices.choose(device)
        with quiet_loading():
            self._model = SentenceTransformer(
                str(folder), device=str(chosen), local_files_only=True, model_kwargs={"dtype": torch.float32}
            )
        self._model.eval().requires_grad_(False)
        self.batch_size = devices.batch_size(chosen)
        self._prefix = f"{self.identity.options['prefix']} " if "prefix" in self.identity.options else ""
        self._device = chosen
        self.tokeniser = self._worker_tokeniser()

    def _worker_tokeniser(self) -> Tokeniser | None:
        """Return a tokeniser for worker processes, or None if its tokens would give other vectors than the library."""
        import torch

        from memesift.embedder.tokenising import Tokeniser

        expected = self._encode_texts(_PROBES).arrays  # so that one that can't work is refused now
        tokenizer = self._model.tokenizer
        if not (hasattr(self._model[0], "auto_model") and getattr(tokenizer, "is_fast", False)):
            return None
        tokeniser = Tokeniser.of(tokenizer, self._model.max_seq_length, partial(add, self._prefix))
        try:
            vectors = self._encode_tokens(tokeniser, _PROBES).arrays
        except (KeyError, TypeError, ValueError, AttributeError):  # a module wants more than tokens
            return None
        return tokeniser if vectors.shape == expected.shape and torch.allclose(vectors, expected, atol=1e-4) else None

    def encode(self, batch: Sequence[Any]) -> Encoded:
        return self._encode_tokens(self.tokeniser, batch) if self.tokeniser else self._encode_texts(batch)

    def _encode_tokens(self, tokeniser: Tokeniser, texts: Sequence[str | Tokens]) -> Encoded:
        """Encode texts, or the tokens that workers made of them, by running the model's modules directly."""
        from memesift.embedder.runtime import text_tower

        tokens = tokeniser(texts)
        vectors = self._forward(text_tower.on_device(tokeniser, tokens, self._device))
        return Encoded(vectors, details=tokeniser.truncations(tokens))

    def _forward(self, tokens: dict[str, Any]) -> Any:
        """Return the sentence vectors (n, d) for `input_ids` and an `attention_mask`."""
        from memesift.embedder.runtime import text_tower

        transformer, *others = self._model
        features = tokens | {"token_embeddings": text_tower.hidden_states(transformer.auto_model, **tokens)}
        for module in others:
            features = module(features)
        return features["sentence_embedding"]

    def _encode_texts(self, batch: Sequence[str]) -> Encoded:
        """Encode texts through the library's own `encode`, which works for any model."""
        model = self._model
        vectors = model.encode(
            list(batch),
            prompt=self._prefix or None,
            batch_size=len(batch),
            show_progress_bar=False,
            convert_to_tensor=True,
        )
        if not callable(model.tokenizer):  # static word vectors have no limit
            return Encoded(vectors)
        texts = [self._prefix + text for text in batch]
        return Encoded(vectors, details=truncations(model.tokenizer, texts, model.max_seq_length))

    @property
    def languages(self) -> frozenset[str]:
        if self.identity.checkpoint.startswith("sentence-transformers/all-"):
            return ENGLISH
        return MANY_LANGUAGES if self.identity.checkpoint == MULTILINGUAL else frozenset()

    def trace(self, item: str, *, zero: bool) -> Trace | None:
        from memesift.embedder.runtime import tracing

        tokenizer = self._model.tokenizer
        network = getattr(self._model[0], "auto_model", None)
        if network is None or not getattr(tokenizer, "is_fast", False) or self._model.default_prompt_name:
            return None
        if self._prefix and not all(getattr(module, "include_prompt", True) for module in self._model):
            return None
        text = self._prefix + item
        length = self._model.max_seq_length
        tokens = tokenizer([text], truncation=True, max_length=length, return_offsets_mapping=True, return_tensors="pt")
        # The prefix's tokens get empty spans, so they stay in the baseline as special tokens do.
        tokens["offset_mapping"] = (tokens["offset_mapping"] - len(self._prefix)).clamp(min=0)
        return tracing.of_text(
            network.get_input_embeddings(),
            lambda batch: self._model(batch)["sentence_embedding"],
            tokens,
            None if zero else tokenizer.pad_token_id,
        )
