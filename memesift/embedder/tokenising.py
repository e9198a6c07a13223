"""Tokenise texts in a job's workers, once for all the features that share a tokeniser. It imports no torch."""

from __future__ import annotations

import tempfile
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from memesift._core.records import Array, digest


class Tokens(NamedTuple):
    ids: bytes  # of int32
    is_truncated: bool


@dataclass(frozen=True)
class Tokeniser:
    """A checkpoint's fast tokenizer, in a form that is cheap to send to a worker."""

    file: str  # it holds the tokenizer's whole state
    max_tokens: int
    pad_id: int
    ignores_case: bool
    prepare: Callable[[str], str]  # what an encoder does to a text first. A worker must be able to import it

    @classmethod
    def of(cls, tokenizer: Any, max_tokens: int, prepare: Callable[[str], str]) -> Tokeniser:
        """Make a tokeniser from one of transformers' fast tokenizers, and save its state to a temporary file."""
        from tokenizers import Tokenizer

        backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        backend.no_padding()
        backend.enable_truncation(max_tokens, direction=tokenizer.truncation_side)
        state = backend.to_str()
        file = Path(_folder().name, f"{digest(state)}.json")
        if not file.exists():
            file.write_text(state, "utf-8")
        ignores_case = bool(backend.normalizer) and backend.normalizer.normalize_str("Word") == "word"
        return cls(
            file=str(file),
            max_tokens=max_tokens,
            pad_id=tokenizer.pad_token_id,
            ignores_case=ignores_case,
            prepare=prepare,
        )

    def __call__(self, texts: Sequence[str | Tokens]) -> list[Tokens]:
        """Return each text's tokens. Those that a worker has already made are passed through."""
        return [text if isinstance(text, Tokens) else tokenise((self,), text)[0] for text in texts]

    def padded(self, batch: Sequence[Tokens]) -> tuple[Array, Array]:
        """Return the ids (n, longest), padded on the right, and a mask that is 1 for real tokens."""
        import numpy as np

        lengths = np.array([len(tokens.ids) // 4 for tokens in batch])
        is_real = np.arange(lengths.max()) < lengths[:, None]
        ids = np.full(is_real.shape, self.pad_id, np.int64)
        ids[is_real] = np.frombuffer(b"".join(tokens.ids for tokens in batch), np.int32)
        return ids, is_real.astype(np.int64)

    def truncations(self, batch: Sequence[Tokens]) -> list[dict[str, int] | None]:
        """Return the details that mark the texts which were cut, for `audit` to list."""
        return [{"truncated_at": self.max_tokens} if tokens.is_truncated else None for tokens in batch]


def tokenise(tokenisers: Sequence[Tokeniser], text: str) -> list[Tokens]:
    """Return a text's tokens for each tokeniser. Those that would give the same ones share the work."""
    done: dict[tuple[str, str], Tokens] = {}
    results = []
    for tokeniser in tokenisers:
        prepared = tokeniser.prepare(text)
        if tokeniser.ignores_case and "[" not in prepared and "<" not in prepared:  # [SEP] is a token, and [sep] none
            prepared = prepared.encode().lower().decode()
        key = (tokeniser.file, prepared)
        if key not in done:
            encoding = _backend(tokeniser.file).encode(prepared)
            done[key] = Tokens(array("i", encoding.ids).tobytes(), bool(encoding.overflowing))
        results.append(done[key])
    return results


@lru_cache(8)
def _backend(file: str) -> Any:
    """Load the `tokenizers.Tokenizer` that is saved in this file, once in each process."""
    from tokenizers import Tokenizer

    return Tokenizer.from_file(file)


@cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    """Return the temporary folder for tokenisers' files, which is removed when the program ends."""
    import atexit

    folder = tempfile.TemporaryDirectory(prefix="memesift-tokenisers-")
    atexit.register(folder.cleanup)
    return folder


def truncations(tokenizer: Any, texts: Sequence[str], limit: int) -> list[dict[str, int] | None]:
    """Return each text's details, which mark it for `audit` if it has more than `limit` tokens."""
    # In ASCII a token has at least one character, so a short text need not be tokenised.
    long_texts = [text for text in texts if not text.isascii() or len(text) + 8 > limit]
    lengths = {}
    if long_texts:
        token_ids = tokenizer(long_texts, verbose=False).input_ids
        lengths = {text: len(ids) for text, ids in zip(long_texts, token_ids, strict=True)}
    return [{"truncated_at": limit} if lengths.get(text, 0) > limit else None for text in texts]
