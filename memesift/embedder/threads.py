"""Work spread over this process's cores."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def cores() -> int:
    """Those that it may run on, or fewer if OMP_NUM_THREADS says so, as it does in a Ray worker."""
    present = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(present, int(asked))) if asked.isdecimal() else present


def prefetch(work: Callable[[T], R], items: Iterable[T], *, ahead: Callable[[], int], threads: int) -> Iterator[R]:
    """`map(work, items)`, with threads working up to `ahead()` items in front of the consumer."""
    pool = ThreadPoolExecutor(threads, thread_name_prefix="memesift")
    running: deque[Future[R]] = deque()
    try:
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > ahead():
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
