"""Putting columns on a common scale, and back."""

from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp

from .block import Block
from .design import Coded
from .pytrees import pytree, static
from .rows import MAX, Rows
from .statistics import Moments, moments_of

METHODS = ("standard", "minmax")


@pytree
class Scaler:
    """The map `z = (x - center) / scale`, for each column.

    The centre is kept as `shift + remainder`: beside a large offset, one float is too coarse.
    """

    shift: jax.Array
    remainder: jax.Array
    scale: jax.Array
    names: tuple[str, ...] | None = static(default=None)
    """Of the columns, if they were a frame's."""

    @property
    def center(self) -> jax.Array:
        return self.shift + self.remainder

    def __getitem__(self, columns: int | slice) -> Self:
        return jax.tree.map(lambda values: values[columns], replace(self, names=None))

    def apply(self, X: jax.Array) -> jax.Array:
        return (X - self.shift - self.remainder) / self.scale

    def undo(self, Z: jax.Array) -> jax.Array:
        return Z * self.scale + self.remainder + self.shift

    def without_shift(self) -> Self:
        zero = jnp.zeros_like(self.shift)
        return replace(self, shift=zero, remainder=zero)


def identity_scaler(like: jax.Array) -> Scaler:
    return Scaler(jnp.zeros_like(like), jnp.zeros_like(like), jnp.ones_like(like))


def standard_scaler(moments: Moments) -> Scaler:
    return Scaler(moments.shift, moments.remainder, jnp.where(moments.varies, moments.spread, 1))


def minmax_scaler(moments: Moments, extremes: tuple[jax.Array, jax.Array]) -> Scaler:
    highest, lowest = extremes[0], -extremes[1]
    return Scaler(lowest, jnp.zeros_like(lowest), jnp.where(moments.varies, highest - lowest, 1))


def block_extremes(block: Block) -> tuple[jax.Array, jax.Array]:
    """The greatest value of each column of [X, y - offset], and of its negative."""
    y = block.y if block.offset is None else block.y - block.offset
    values, counts = jnp.hstack([block.X.values, y]), block.weights[:, None] > 0
    high, low = (jnp.where(counts, side, -jnp.inf).max(axis=0) for side in (values, -values))
    if not isinstance(block.X, Coded):
        return high, low
    numeric = jnp.array([*~block.X.is_level, *[True] * y.shape[1]])
    source = jnp.cumsum(numeric) - 1
    return jnp.where(numeric, high[source], 1), jnp.where(numeric, low[source], 0)


def extremes_of(rows: Rows) -> tuple[jax.Array, jax.Array]:
    return rows.fold(block_extremes, by=MAX)


def scaler_of(rows: Rows, method: str) -> Scaler:
    moments = moments_of(rows, pairwise=False)
    if method == "standard":
        return standard_scaler(moments)
    return minmax_scaler(moments, extremes_of(rows))
