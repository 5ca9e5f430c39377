"""The one pool of threads, whose work runs in the JAX modes of the thread that hands it over."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from functools import cache
from types import SimpleNamespace
from typing import Any

from .modes import usual_modes, x64_is_on

_limit = SimpleNamespace(lock=threading.Lock(), holders=0, held=ExitStack())
_keeper = ThreadPoolExecutor(1, thread_name_prefix="jaxreg-blas")
"""threadpoolctl lets only the thread that set a limit lift it, so this one does both."""


def submit[T](work: Callable[..., T], *args: Any) -> Future[T]:
    x64 = x64_is_on()

    def run() -> T:
        with usual_modes(x64):
            return work(*args)

    return _pool(os.getpid()).submit(copy_context().run, run)


def in_shares[T](work: Callable[[Iterator[Any]], T], items: Sequence[Any]) -> list[T]:
    """`work` on each core's share of the items. The shares are fixed, so sums repeat exactly."""
    count, stop = min(n_cores(), len(items)) or 1, threading.Event()

    def run(worker: int) -> T:
        return work(item for item in items[worker::count] if not stop.is_set())

    others = [submit(run, worker) for worker in range(1, count)]
    try:
        return [run(0), *(other.result() for other in others)]
    finally:
        stop.set()
        wait(others)


def in_parallel[T](work: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """`work` on each item, on every core. It must wait for its result, or the calls only queue."""
    shares = in_shares(lambda own: [work(item) for item in own], items)
    return [shares[i % len(shares)][i // len(shares)] for i in range(len(items))]


@contextmanager
def one_thread_each() -> Iterator[None]:
    """For calls of BLAS side by side, whose own threads would fight for the cores.

    The limit belongs to the process, so it stays until the last thread leaves.
    """
    with _limit.lock:
        if not _limit.holders:
            blas = _blas()
            _keeper.submit(lambda: _limit.held.enter_context(blas.limit(limits=1))).result()
        _limit.holders += 1
    try:
        yield
    finally:
        with _limit.lock:
            _limit.holders -= 1
            if not _limit.holders:
                _keeper.submit(_limit.held.close).result()


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401 (JAX uses its LAPACK, which must be loaded to be limited.)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@cache
def n_cores() -> int:
    usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    return min(len(usable) or os.cpu_count() or 1, 16)  # Memory bandwidth runs out by then.


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Threads start only when all are busy. Work may hand over more, so it must not queue."""
    return ThreadPoolExecutor(1024, thread_name_prefix="jaxreg")
