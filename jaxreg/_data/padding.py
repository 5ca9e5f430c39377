"""Widening a design with columns of zeros, so that a few programs serve designs of every width.

A column of zeros is constant, so it gets coefficient 0 and changes nothing else.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np

from .._core.coded import Layout
from .._core.scaling import Statistics
from .._core.tuning import Padding, is_long
from .terms import Term

SMALL_CELLS = 2**21
"""Up to this size after padding, a pass takes a hundredth of the time that compiling it would."""

_COARSE = (64, 126, 256, 384, 512, 768, 1024)
"""From 128 on, a factorisation wakes threads that then spin on the cores which passes need."""
_FINE = (7, 15, 31, 63, 127, 255, 511, 1023)
"""With the intercept, these fill whole vectors."""


@dataclass(frozen=True)
class Columns:
    """The columns of a design as kernels see them."""

    n_features: int
    width: int
    terms: Sequence[Term] = ()
    """Empty unless there is a category."""
    is_small: bool = False
    """If so, categories are spelled out and all rows have weights, which leaves only the width to
    tell programs apart."""
    is_sparse: bool = False
    is_long: bool = False

    @classmethod
    def of(cls, n_rows: int, n_features: int, terms: Sequence[Term], padding: Padding) -> Self:
        if padding == "none":
            return cls(n_features, n_features, terms, is_long=is_long(n_rows, n_features))
        widths = _COARSE if padding == "coarse" else _FINE
        width = next((width for width in widths if width >= n_features), 0)
        if width and n_rows * max(width, _COARSE[0]) <= SMALL_CELLS:
            return cls(n_features, width, terms, True)
        if terms:  # A level that is never used costs next to nothing.
            return cls(n_features, rounded_width(n_features), terms)
        is_cheap = n_rows * n_features <= SMALL_CELLS // 2
        width = max(n_features + -n_features % 8 * is_cheap, 1)
        return cls(n_features, width, is_long=is_long(n_rows, n_features))

    @cached_property
    def layout(self) -> Layout | None:
        if not self.terms:
            return None
        return Layout.of(
            [t.n_levels for t in self.terms], [len(t.features) for t in self.terms], self.width
        )

    @property
    def is_coarse(self) -> bool:
        return self.is_small and self.width in _COARSE

    @property
    def is_real(self) -> np.ndarray:
        return np.arange(self.width) < self.n_features

    @cached_property
    def is_level(self) -> np.ndarray:
        """Which features are plain indicators."""
        kinds: Any = (
            np.repeat([t.is_category for t in self.terms], [len(t.features) for t in self.terms])
            if self.terms
            else []
        )
        return np.pad(np.array(kinds, bool), (0, self.width - len(kinds)))

    def padded(self, values: Any, axis: int = 0) -> Any:
        """From an entry for each feature along this axis, and perhaps further ones."""
        return resized(values, self.n_features, self.width, axis)


def rounded_width(n_features: int) -> int:
    return next((width for width in _COARSE if width >= n_features), n_features + -n_features % 256)


def resized(values: Any, old: int, new: int, axis: int = 0) -> Any:
    """With zeros added after the first `old` entries, or the last of those taken away."""
    if old == new:
        return values
    values = np.asarray(values).swapaxes(0, axis)
    result = np.zeros((len(values) + new - old, *values.shape[1:]), values.dtype)
    result[: min(old, new)], result[new:] = values[: min(old, new)], values[old:]
    return np.ascontiguousarray(result.swapaxes(0, axis))


def resized_statistics(statistics: Statistics, old: int, new: int) -> Statistics:
    def resize(values: Any) -> Any:
        for axis in range(np.ndim(values)):
            values = resized(values, old, new, axis)
        return np.asarray(values)[()]

    return jax.tree.map(resize, statistics)


def square_root(root: Any, n_features: int) -> np.ndarray:
    """From a padded factor, or a stack of them, a square one with the same `root @ root.T`."""
    root = np.asarray(root)[..., :n_features, :]
    order = np.argsort(~root.any(axis=-2, keepdims=True), axis=-1, kind="stable")
    return np.take_along_axis(root, order[..., :n_features], axis=-1)
