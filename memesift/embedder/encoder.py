"""What an encoder is."""

from collections.abc import Sequence
from typing import Any, Protocol

from memesift.records import Value


class Encoder(Protocol):
    """Built as `Encoder(identity, device)`. Its two steps are apart so that they can overlap."""

    batch_size: int

    def prepare(self, item: Any) -> Any:
        """One RGB picture or one text, made small and ready. Runs in several threads at once."""

    def encode(self, batch: Sequence[Any]) -> list[Value]:
        """One value for each prepared item, whatever else is in the batch."""
