"""Read word vectors in GloVe's text format: a word and its numbers on each line."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from memesift._core.errors import InputError
from memesift._core.records import Array, text_to_array
from memesift._core.text_files import read_lines

_UNKNOWN = "\n"  # no word of the file can be this


def word_table(path: Path) -> dict[str, Array]:
    """Read a file into a `table` (words, d) and its `tokenizer`.

    Unknown words get zeros, and a word that repeats keeps its first vector.
    """
    vectors: dict[str, Array] = {}
    width = 0
    for number, fields in _lines(path):
        if number == 1 and len(fields) == 2 and all(map(str.isdecimal, fields)):
            continue  # word2vec's and fastText's header
        width = width or len(fields) - 1
        word = " ".join(fields[:-width])  # a few of GloVe's words hold spaces
        vector = _vector(fields, width)
        if vector is None:
            raise InputError(f"{path}:{number}: expected a word and {width if width > 1 else 'its'} numbers")
        vectors.setdefault(word, vector)
    if not vectors:
        raise InputError(f"{path}: holds no word vectors")
    vectors[_UNKNOWN] = np.zeros(width, dtype=np.float16)
    tokenizer = Tokenizer(models.WordLevel({word: row for row, word in enumerate(vectors)}, _UNKNOWN))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return {"table": np.array(list(vectors.values())), "tokenizer": text_to_array(tokenizer.to_str())}


def _vector(fields: list[str], width: int) -> Array | None:
    """Return a line's last `width` fields in float16, or None unless it is a word and just that many numbers."""
    if width < 2 or len(fields) <= width:
        return None
    if len(fields) > width + 1 and _is_number(fields[-width - 1]):
        return None
    try:
        vector = np.array(fields[-width:], dtype=np.float64)
    except ValueError:
        return None
    fits_float16 = (np.abs(vector) <= np.finfo(np.float16).max).all()
    return vector.astype(np.float16) if fits_float16 else None


def _is_number(field: str) -> bool:
    """Tell whether a field is a number with a decimal point, such as "-0.5"."""
    return "." in field and field.lstrip("-").replace(".", "", 1).isdecimal()


def _lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and the fields of each line that is not empty."""
    for number, raw in enumerate(read_lines(path), 1):
        line = raw.rstrip(" \t\n")
        if line:
            yield number, line.replace("\t", " ").split(" ")  # not any white space: that can be a word
