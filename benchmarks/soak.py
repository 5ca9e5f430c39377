"""Fit and summarize a thousand shapes in one process, and watch its memory and memory maps."""

import gc
import time
import warnings
from pathlib import Path

import numpy as np
import optax
import pandas as pd
import psutil

import jaxreg

from .trials import SEED


def one_shape(number, rng):
    """Every tenth has a program of its own: for exact widths, a new optimizer or a new loss."""
    large = number % 30 == 0
    n, p = (
        (2**21 // (20 + number // 30), 20 + number // 30)
        if large
        else (int(rng.integers(600, 3000)), int(rng.integers(1, 150)))
    )
    frame = pd.DataFrame(rng.normal(size=(n, p))).add_prefix("x").assign(y=rng.normal(size=n))
    for i in range(0 if large else rng.integers(4)):
        frame[f"g{i}"] = pd.Categorical(rng.integers(rng.integers(2, 30), size=n))
    if number % 30 == 10:
        jaxreg.fit(frame, "y", solver=jaxreg.GradientDescent(optimizer=optax.adam(0.01), steps=5))
    elif number % 30 == 20:
        solver = jaxreg.GradientDescent(0.001, steps=5)
        jaxreg.fit(
            frame, "y", loss=lambda linear, y: number / 1e3 * (linear - y) ** 2, solver=solver
        )
    else:
        jaxreg.summarize(jaxreg.fit(frame, "y"), frame)


def main():
    warnings.simplefilter("ignore", jaxreg.RankWarning)
    rng, start = np.random.default_rng(SEED), time.perf_counter()
    print("| Shapes | Seconds | Memory | Memory maps |\n|--:|--:|--:|--:|")
    for number in range(1, 1001):
        one_shape(number, rng)
        if number % 100 == 0:
            gc.collect()
            memory, maps = (
                psutil.Process().memory_info().rss,
                Path("/proc/self/maps").read_bytes().count(b"\n"),
            )
            print(
                f"| {number} | {time.perf_counter() - start:.0f} | {memory / 1e6:.0f} MB | "
                f"{maps:,} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
