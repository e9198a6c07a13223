"""Cut a long text into windows, since encoders drop its end and a few words count for little among many."""

import re

LONG_TEXT = 48  # words
WINDOW = 12
_STRIDE = 6
_SHORTEST_SENTENCE = 3
# Runs of signs, and scripts without spaces, are cut up too, so that a window always fits an encoder.
_WORD = re.compile(r"[A-Za-zÀ-ɏ0-9'’]{1,16}[.,;:!?]?|[^\W\u2e80-\ud7ff]{1,8}|\S{1,3}")
_SENTENCE_END = re.compile(r"(?<=[.!?…。])\s+|\n")


def windows_of(text: str) -> list[str]:
    """Return a long text's sentences, and overlapping runs of words that cover it. A short text has none."""
    if len(text) <= LONG_TEXT or len(_WORD.findall(text)) <= LONG_TEXT:
        return []
    spans = [word.span() for word in _WORD.finditer(text)]
    sentences = [sentence.strip() for sentence in _SENTENCE_END.split(text) if _is_window(sentence)]
    starts = [*range(0, len(spans) - WINDOW, _STRIDE), len(spans) - WINDOW]
    runs = [text[spans[start][0] : spans[start + WINDOW - 1][1]] for start in starts]
    return list(dict.fromkeys([*sentences, *runs]))


def _is_window(sentence: str) -> bool:
    """Tell whether a sentence is neither too short nor too long to be a window."""
    return _SHORTEST_SENTENCE <= len(_WORD.findall(sentence)) <= LONG_TEXT
