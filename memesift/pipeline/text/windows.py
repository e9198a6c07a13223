"""Cut a long text into windows, since encoders drop its end and a few words count for little among many."""

import re

LONG_TEXT = 48  # words
WINDOW = 16
_STRIDE = 8
# Runs of signs, and scripts without spaces, are cut up too, so that a window always fits an encoder.
_WORD = re.compile(r"[A-Za-zÀ-ɏ0-9'’]{1,16}[.,;:!?]?|[^\W\u2e80-\ud7ff]{1,8}|\S{1,3}")


def windows_of(text: str) -> list[str]:
    """Return overlapping runs of words that cover a long text, and nothing for a short one."""
    if len(text) <= 2 * LONG_TEXT:
        return []
    spans = [word.span() for word in _WORD.finditer(text)]
    if len(spans) <= LONG_TEXT:
        return []
    starts = [*range(0, len(spans) - WINDOW, _STRIDE), len(spans) - WINDOW]
    windows = [text[spans[start][0] : spans[start + WINDOW - 1][1]] for start in starts]
    return list(dict.fromkeys(windows))
