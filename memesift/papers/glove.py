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
    """`table` (words, d) and its `tokenizer`. Unknown words get zeros, and of a word that repeats the first counts."""
    vectors: dict[str, Array] = {}
    width = 0
    for number, fields in _lines(path):
        if number == 1 and len(fields) == 2 and all(map(str.isdecimal, fields)):
            continue  # word2vec's and fastText's header
        width = width or len(fields) - 1
        word = " ".join(fields[:-width])  # a few of GloVe's words hold spaces
        try:
            vector = np.array(fields[-width:], dtype=np.float64)
        except ValueError:
            vector = np.full(width, np.nan)
        too_many = len(fields) > width + 1 and _is_number(fields[-width - 1])
        if width < 2 or len(fields) <= width or too_many or not (np.abs(vector) <= np.finfo(np.float16).max).all():
            raise InputError(f"{path}:{number}: expected a word and {width if width > 1 else 'its'} numbers")
        vectors.setdefault(word, vector.astype(np.float16))
    if not vectors:
        raise InputError(f"{path}: holds no word vectors")
    vectors[_UNKNOWN] = np.zeros(width, dtype=np.float16)
    tokenizer = Tokenizer(models.WordLevel({word: row for row, word in enumerate(vectors)}, _UNKNOWN))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return {"table": np.array(list(vectors.values())), "tokenizer": text_to_array(tokenizer.to_str())}


def _is_number(field: str) -> bool:
    return "." in field and field.lstrip("-").replace(".", "", 1).isdecimal()


def _lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    for number, raw in enumerate(read_lines(path), 1):
        line = raw.rstrip(" \t\n")
        if line:
            yield number, line.replace("\t", " ").split(" ")  # not any white space: that can be a word
