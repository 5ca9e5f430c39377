"""Sharing work among the cores, and waiting for it."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import numpy as np

from .._core.entry import usual_modes, x64_is_on

T = TypeVar("T")

_POLL_SECONDS = 3e-4


def in_shares(work: Callable[[Iterator[Any]], T], items: Sequence[Any]) -> list[T]:
    """`work` on each core's share of the items. The shares are fixed, so that sums repeat bit for
    bit. It must not call this again, or the threads could all wait for each other."""
    count = min(n_cores(), len(items))
    wide, stop = x64_is_on(), threading.Event()

    def run(worker: int) -> T:
        with usual_modes(wide):  # The modes belong to a thread.
            return work(item for item in items[worker::count] if not stop.is_set())

    try:
        others = [_pool(os.getpid()).submit(run, worker) for worker in range(1, count)]
        return [run(0), *(other.result() for other in others)]
    finally:
        stop.set()


def awaited(result: Any) -> np.ndarray:
    """A small map ends sooner than a thread that sleeps on it could wake, so first poll, unless
    that would take a core which has work to do."""
    if n_cores() > 1 and threading.current_thread() is threading.main_thread():
        deadline = time.perf_counter() + _POLL_SECONDS
        while not result.is_ready() and time.perf_counter() < deadline:
            pass
    return np.asarray(result)


@cache
def n_cores() -> int:
    usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    return min(len(usable) or os.cpu_count() or 1, 16)  # Memory bandwidth runs out by then.


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process, as threads do not survive a fork."""
    return ThreadPoolExecutor(n_cores(), thread_name_prefix="jaxreg")
