"""Checking, timing and weighing the contenders of one row."""

import statistics
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import psutil

from .trials import SEED, Row, Trial

_TURNS = 4


def measure(row: Row, size: float, seconds: float) -> dict[str, Any]:
    """The row's figures. Each contender is repeated for about `seconds` after a first call."""
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # Those of peers.
        trial = row.build(size)
    compiling: list[float] = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, duration, **_: compiling.append(duration * ("backend_compile" in event))
    )
    memory = PeakMemory()
    ours = _contend(trial.ours, trial, seconds, memory)
    if not ours["accurate"]:
        raise AssertionError(f"{row.name}: jaxreg's error is {ours['error']:.1e}.")
    ours |= {"compile_s": sum(compiling), "extra_memory_mb": memory.extra / 1e6}
    peers = {}
    for name, peer in trial.peers.items():
        try:
            with warnings.catch_warnings(action="ignore"):
                peers[name] = _contend(peer, trial, seconds)
        except ImportError:
            continue
        except (RuntimeError, MemoryError) as error:
            peers[name] = {"accurate": False, "failed": str(error)[:200]}
            continue
        peers[name]["run_s"] *= trial.repeats_peer.get(name, 1)
    fastest = min(
        (name for name in peers if peers[name]["accurate"]),
        key=lambda name: peers[name]["run_s"],
        default=None,
    )
    if fastest and seconds and fastest not in trial.repeats_peer:
        _take_turns([(trial.ours, ours), (trial.peers[fastest], peers[fastest])], seconds)
    return {
        "name": row.name,
        "title": row.title,
        "dtype": trial.dtype,
        "seed": SEED,
        "bytes_read": trial.bytes_read,
        "flops": trial.flops,
        "jaxreg": ours,
        "peers": peers,
        "fastest_peer": fastest,
        "ratio": fastest and peers[fastest]["run_s"] / ours["run_s"],
    }


def _contend(
    contender: Callable[[], Any], trial: Trial, seconds: float, watcher: Any = None
) -> dict[str, Any]:
    time.sleep(min(seconds, 0.3))  # The last contender's threads spin for a while.
    start = time.perf_counter()
    with watcher or nullcontext():
        answer = np.asarray(contender(), np.float64)
    first = time.perf_counter() - start
    error = error_of(answer, trial.reference)
    run = median_time(contender, seconds) if seconds else first
    return {"first_s": first, "run_s": run, "error": error, "accurate": error <= trial.tolerance}


def _take_turns(contenders: list[tuple[Callable[[], Any], dict[str, Any]]], seconds: float) -> None:
    """Time quick contenders again, in turns, so that a slow spell of the machine falls on both."""
    if any(figures["run_s"] > seconds / 2 for _, figures in contenders):
        return
    turns = []
    for _ in range(_TURNS):
        for contender, _ in contenders:
            time.sleep(min(seconds, 0.15))
            with warnings.catch_warnings(action="ignore"):
                turns.append(median_time(contender, seconds / 4))
    for i, (_, figures) in enumerate(contenders):
        figures["run_s"] = statistics.median([figures["run_s"], *turns[i :: len(contenders)]])


def error_of(answer: Any, reference: Any) -> float:
    """The largest difference, as a share of the reference's largest entry."""
    answer, reference = np.asarray(answer, np.float64), np.asarray(reference, np.float64)
    return float(np.abs(answer - reference).max() / np.abs(reference).max())


def median_time(function: Callable[[], Any], seconds: float) -> float:
    """Over at least three synchronised calls, or one that takes several times `seconds`."""
    times: list[float] = []
    while sum(times) < seconds or (len(times) < 3 and sum(times) < 3 * seconds):
        start = time.perf_counter()
        jax.block_until_ready(function())
        times.append(time.perf_counter() - start)
    return statistics.median(times)


class PeakMemory:
    """How far memory rose during a first call, compilation included: the accelerator's if there
    is one, else the process's."""

    def __enter__(self) -> "PeakMemory":
        self.start = self.peak = self._now()
        self._done = threading.Event()
        self._watcher = threading.Thread(target=self._watch)
        self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._watcher.join()
        self.extra = self.peak - self.start

    def _watch(self) -> None:
        while not self._done.wait(0.02):
            self.peak = max(self.peak, self._now())

    @staticmethod
    def _now() -> int:
        device = jax.devices()[0].memory_stats()
        return device["bytes_in_use"] if device else psutil.Process().memory_info().rss


def hardware_limits(size: float) -> dict[str, float]:
    """The device's measured rates of reading memory and of multiplying at full precision."""
    on_cpu = jax.default_backend() == "cpu"
    items, side = (2**26, 2048) if on_cpu else (2**30, 8192)
    items, side = int(items * size), max(int(side * size**0.5), 64)
    values = (
        jnp.ones(items, jnp.float32) if not on_cpu else np.random.default_rng(SEED).random(items)
    )
    read = jax.jit(jnp.sum) if not on_cpu else lambda flat: flat @ flat
    jax.block_until_ready(read(values))
    limits = {"bytes_per_s": values.nbytes / median_time(lambda: read(values), size)}
    on_device = jax.jit(lambda a: jnp.matmul(a, a, precision="highest"))
    multiply = (lambda a: a @ a) if on_cpu else on_device  # BLAS is at least as fast as XLA.
    for dtype in ("float32", "float64")[: 1 if jax.default_backend() == "tpu" else 2]:
        with jax.enable_x64(True):
            a = jax.random.uniform(jax.random.key(SEED), (side, side), dtype)
            a = np.asarray(a) if on_cpu else a
            jax.block_until_ready(multiply(a))
            limits[dtype] = 2 * side**3 / median_time(lambda a=a: multiply(a), size)
    return limits
