"""Tokens that the workers make, against those of the checkpoint's own tokenizer."""

from functools import partial
from operator import add

import pytest

from memesift.embedder import tokenising
from memesift.embedder.checkpoints.loading import load_tokenizer
from memesift.embedder.tokenising import Tokeniser

TEXTS = ["", "A Plain TEXT", "one [SEP] two [sep]", "naïve İstanbul 猫", "long " * 40]


@pytest.mark.parametrize("checkpoint", ["sbert", "siglip"])  # the first ignores case
def test_ids_and_masks_are_the_tokenizers_own(tiny, checkpoint):
    tokenizer = load_tokenizer(tiny[checkpoint])
    tokeniser = Tokeniser.of(tokenizer, 32, str)
    expected = tokenizer(TEXTS, padding=True, truncation=True, max_length=32)
    ids, mask = tokeniser.padded(tokeniser(TEXTS))
    assert ids.tolist() == expected.input_ids
    assert mask.tolist() == expected.attention_mask
    assert tokeniser.truncations(tokeniser(TEXTS)) == [None] * 4 + [{"truncated_at": 32}]


def test_features_that_would_get_the_same_tokens_share_them(tiny):
    tokenizer = load_tokenizer(tiny["sbert"])
    tokenisers = [Tokeniser.of(tokenizer, 32, prepare) for prepare in (str, str.lower, partial(add, "query: "))]
    plain, lowered, prefixed = tokenising.tokenise(tokenisers, "Some Words")
    assert plain is lowered
    assert len(prefixed.ids) > len(plain.ids)
