"""What a row of the table is, and the generated data that rows share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

SEED = 0


@dataclass(frozen=True)
class Trial:
    """One piece of work. Each contender is a function that does it and returns its answer."""

    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]
    """A peer imports its library when called, and is left out if that is not installed."""
    reference: Any
    """The right answer, found in float64 without jaxreg."""
    tolerance: float = 1e-9
    """The largest error allowed, as a share of the reference's largest entry."""
    dtype: str = "float64"
    bytes_read: float = 0
    flops: float = 0
    """With `bytes_read`, the least work that any method must do."""
    repeats_peer: dict[str, float] = field(default_factory=dict)
    """For a peer that does a share of a loop of equal jobs, how many such shares there are."""


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    build: Callable[[float], Trial]
    """From the share of the full number of rows to use."""
    accelerator: bool = False


def rows_at(n: int, size: float, least: int = 2000) -> int:
    return max(int(n * size), min(n, least))


def features(n: int, p: int, dtype: Any = np.float64) -> tuple[np.ndarray, np.ndarray, Any]:
    """Mildly correlated features with uneven means, a signal of deviation 1, and the generator."""
    rng = np.random.default_rng(SEED)
    X = rng.standard_normal((n, p), dtype)
    X += rng.standard_normal((n, 1), dtype) / 3
    signal = X @ rng.standard_normal(p, dtype)
    X += rng.uniform(-1, 1, p).astype(dtype)
    return X, signal / signal.std(), rng


def regression(n: int, p: int, dtype: Any = np.float64) -> tuple[np.ndarray, np.ndarray]:
    X, signal, rng = features(n, p, dtype)
    return X, signal + 3 + rng.standard_normal(n, dtype) / 2


def least_squares(X: Any, y: Any, weights: Any = None) -> np.ndarray:
    """The coefficients from centred normal equations in float64, for well-conditioned data."""
    X, y = np.asarray(X, np.float64), np.asarray(y, np.float64)
    centred = X - np.average(X, axis=0, weights=weights)
    left = centred if weights is None else centred * weights[:, None]
    return np.linalg.solve(left.T @ centred, left.T @ (y - y.mean()))
