import threading

import numpy as np
import pytest
from memesift.embedder.threads import prefetch

from memesift.embedder import registry
from memesift.embedder.runner import Runner
from memesift.errors import ItemError, MemesiftError
from memesift.records import Identity, Value

IDENTITY = Identity("sbert", "vector", "text", "r", "c")


class Hungry:
    batch_size = 8

    def __init__(self, fits):
        self.fits, self.batches = fits, []

    def encode(self, batch):
        self.batches.append(len(batch))
        if len(batch) > self.fits:
            raise RuntimeError("CUDA out of memory. Tried to allocate 2 GiB")
        return [Value(np.array([number], dtype=float)) for number in batch]


def run(monkeypatch, encoder, items):
    monkeypatch.setattr(registry, "load", lambda identity, device: encoder)
    return Runner().encode(IDENTITY, items)


def test_the_batch_halves_until_it_fits(monkeypatch):
    encoder = Hungry(fits=3)
    assert [value.array[0] for value in run(monkeypatch, encoder, range(9))] == list(range(9))
    assert encoder.batches == [8, 4, 2, 2, 2, 2, 1]


def test_one_input_that_does_not_fit_is_a_clear_error(monkeypatch):
    with pytest.raises(MemesiftError, match="single input"):
        run(monkeypatch, Hungry(fits=0), range(4))


def test_values_beyond_float16_fail_their_item_alone(monkeypatch):
    assert [isinstance(v, ItemError) for v in run(monkeypatch, Hungry(8), [1, 70_000, np.nan])] == [False, True, True]


def test_an_input_that_breaks_the_encoder_fails_alone(monkeypatch):
    assert [isinstance(v, ItemError) for v in run(monkeypatch, Hungry(8), [1, "odd", 3])] == [False, True, False]


def test_prefetch_works_ahead_in_order_and_within_its_bound():
    taken, ahead = [], threading.Event()

    def items():
        for number in range(100):
            taken.append(number)
            yield number

    def work(number):
        if number == 3:
            ahead.set()
        return number

    results = prefetch(work, items(), ahead=lambda: 3, threads=2)
    assert next(results) == 0
    assert ahead.wait(30)
    assert taken == [0, 1, 2, 3]
    assert list(results) == list(range(1, 100))
