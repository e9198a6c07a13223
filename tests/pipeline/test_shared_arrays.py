"""The memory that a job shares with its workers."""

import numpy as np
import pytest

from memesift.pipeline.engine import shared_arrays
from memesift.pipeline.engine.shared_arrays import Arena


@pytest.fixture
def arenas(monkeypatch):
    """Return a job's arena of two small blocks, and a worker's map of it."""
    monkeypatch.setattr(shared_arrays, "_BLOCK", 1 << 20)
    monkeypatch.setattr(shared_arrays, "_BLOCKS", 2)
    job = Arena.create()
    if job is None:
        pytest.skip("needs Linux")
    return job, Arena.attach(job.path)


def doubled(arenas, array):
    """Have the worker double an array. Return the result, and the bytes that came through the pipe."""
    job, worker = arenas
    message, _block = job.send(array)
    answer = worker.answer(lambda given: 2 * given, message)
    return job.receive(answer), len(answer.content)


@pytest.mark.parametrize(("size", "is_shared"), [(10, False), (20_000, True), (200_000, False)])
def test_an_array_goes_through_the_pipe_only_if_it_is_small_or_does_not_fit(arenas, size, is_shared):
    result, piped = doubled(arenas, np.arange(size))
    assert np.array_equal(result, 2 * np.arange(size))
    assert (piped < result.nbytes) == is_shared


def test_a_block_is_not_used_again_while_a_result_lies_in_it(arenas):
    held = [doubled(arenas, np.full(20_000, number))[0][5:] for number in (1, 2)]
    assert arenas[0].send("more") is None
    del held[0]
    doubled(arenas, np.full(20_000, 3))
    assert set(held[0]) == {4}
