"""What an encoder is."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

from memesift.records import Value


def note_truncation(values: list[Value], lengths: Sequence[int], limit: int) -> list[Value]:
    """Mark the values of texts that had more tokens than the encoder takes, for `audit` to list."""
    return [
        replace(value, details={"truncated_at": limit}) if length > limit else value
        for value, length in zip(values, lengths, strict=True)
    ]


class Encoder(Protocol):
    """Its two steps are apart so that they can overlap."""

    batch_size: int

    def prepare(self, item: Any) -> Any:
        """One RGB picture or one text, made small and ready. Runs in several threads at once."""

    def encode(self, batch: Sequence[Any]) -> list[Value]:
        """One value for each prepared item, whatever else is in the batch.

        An encoder that reads both prepares the picture alone, and gets (prepared picture, text) pairs here.
        """
