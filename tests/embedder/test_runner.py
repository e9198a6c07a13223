import threading
from concurrent.futures import CancelledError

import numpy as np
import pytest

from memesift._core.errors import ItemError, MemesiftError
from memesift._core.records import Identity
from memesift.embedder import registry
from memesift.embedder.encoder import Encoder
from memesift.embedder.runner import Runner

IDENTITY = Identity("sbert", "vector", "text", "r", "c")


class Hungry(Encoder):
    """A text's vector is the number that it spells."""

    batch_size = 8

    def __init__(self, fits):
        super().__init__(IDENTITY)
        self.fits = fits
        self.batches = []

    def encode(self, batch):
        self.batches.append(len(batch))
        if len(batch) > self.fits:
            raise RuntimeError("CUDA out of memory. Tried to allocate 2 GiB")
        return np.array([[float(text.replace("a plain text", "0"))] for text in batch])


def run(monkeypatch, encoder, items, **options):
    monkeypatch.setattr(registry, "load", lambda identity, device: encoder)
    return Runner().encode(IDENTITY, list(map(str, items)), **options)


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


def test_texts_are_batched_by_length_and_come_back_in_order(monkeypatch):
    assert [value.array[0] for value in run(monkeypatch, Hungry(8), [1000, 1, 100, 10])] == [1000, 1, 100, 10]


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        (lambda batch: 1 / 0, "ZeroDivisionError"),
        (lambda batch: np.full((len(batch), 2), np.nan), "not finite"),
        (lambda batch: np.ones((len(batch) + 1, 2)), "2 values for 1 inputs"),
    ],
)
def test_an_encoder_that_fails_on_everything_blames_no_input(monkeypatch, broken, cause):
    encoder = Hungry(8)
    encoder.encode = broken
    with pytest.raises(MemesiftError, match=f"fails on every input.*{cause}"):
        run(monkeypatch, encoder, range(20))


def test_every_batch_is_queued_before_the_first_is_fetched(monkeypatch):
    events = []

    class OnDevice(list):
        def __array__(self, dtype=None, copy=None):
            events.append("fetch")
            return np.ones((len(self), 2))

    encoder = Hungry(8)
    encoder.encode = lambda batch: events.append("queue") or OnDevice(range(len(batch)))
    run(monkeypatch, encoder, range(20))
    assert events == ["queue"] * 3 + ["fetch"] * 3


def test_it_stops_between_batches(monkeypatch):
    encoder = Hungry(8)
    stop = threading.Event()
    encoder.encode = lambda batch: stop.set() or Hungry.encode(encoder, batch)
    with pytest.raises(CancelledError):
        run(monkeypatch, encoder, range(20), stop=stop)
    assert encoder.batches == [8]


def test_no_encoder_is_loaded_for_no_inputs(monkeypatch):
    monkeypatch.delattr(registry, "load")
    assert Runner().encode(IDENTITY, []) == []


def test_a_failed_load_is_tried_again(monkeypatch):
    outcomes = [MemesiftError("the disk was full"), Hungry(fits=8)]

    def load(identity, device):
        outcome = outcomes.pop(0)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    monkeypatch.setattr(registry, "load", load)
    runner = Runner()
    with pytest.raises(MemesiftError, match="disk"):
        runner.encode(IDENTITY, ["1"])
    assert runner.encode(IDENTITY, ["1"])[0].array[0] == 1
