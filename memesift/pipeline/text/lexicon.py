"""Tell which spelling is a word, by wordfreq's lists. They load when a text first looks disguised."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import islice, product

_OTHER_LANGUAGES = ("de", "es", "fr", "it", "pt")
_OTHER_LANGUAGE_PENALTY = 1.5
_BANDS = 700  # a list has a band for each hundredth of a Zipf unit, from 9 downwards
_MAX_SPELLINGS = 256
_LONGEST_WORD = 20


@cache
def _frequencies() -> dict[str, float]:
    """Load each known word's frequency on Zipf's scale. Words of other languages than English count as rarer."""
    from wordfreq import get_frequency_list

    lists = [(get_frequency_list("en", "large"), 0.0)]
    lists += [(get_frequency_list(language, "small"), _OTHER_LANGUAGE_PENALTY) for language in _OTHER_LANGUAGES]
    frequencies: dict[str, float] = {}
    for bands, penalty in reversed(lists):
        for number, band in enumerate(bands[:_BANDS]):
            frequencies.update(dict.fromkeys(band, 9 - number / 100 - penalty))
    return frequencies


def zipf(word: str) -> float:
    """Return how common a word is: about 7 for "the", 2 for a rare one, and 0 for one that is unknown."""
    return _frequencies().get(word.casefold(), 0.0)


def is_word(word: str) -> bool:
    """Tell whether a word is known.

    The lists hold nearly every string of up to three letters, so a short word must also be common.
    """
    least = {1: 6.5, 2: 4.0, 3: 3.0}.get(len(word), 1.0)
    return zipf(word) >= least


def likeliest(choices: Sequence[str]) -> str:
    """Take one letter from each of `choices`, so that they spell the commonest word. Ties go to the first letters."""
    spellings = map("".join, islice(product(*choices), _MAX_SPELLINGS))
    return max(spellings, key=zipf)


def split_into_words(letters: str) -> list[str]:
    """Return the likeliest words in letters without spaces, by Viterbi's method."""
    costs = [0.0] + [math.inf] * len(letters)
    starts = [0] * (len(letters) + 1)
    for end in range(1, len(letters) + 1):
        for start in range(max(0, end - _LONGEST_WORD), end):
            cost = costs[start] + _cost(letters[start:end])
            if cost < costs[end]:
                costs[end] = cost
                starts[end] = start
    words = []
    end = len(letters)
    while end:
        words.append(letters[starts[end] : end])
        end = starts[end]
    return words[::-1]


def _cost(word: str) -> float:
    """Return how unlikely a word is, as minus the decimal logarithm of its share. An unknown one pays by its length."""
    if is_word(word):
        return 9 - zipf(word)
    return 7 + 1.3 * len(word)
