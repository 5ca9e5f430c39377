"""Putting columns on a common scale, and back."""

from dataclasses import replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from .._runtime.programs import compiled
from .._runtime.pytrees import pytree, static
from .block import Block
from .design import Dense, Design
from .loss import Loss
from .losses import SQUARED
from .rows import MAX, Rows
from .statistics import Moments, Targets, merge_moments, moments_of

Extremes = tuple[jax.Array, jax.Array]
"""The greatest value of each column, and of its negative."""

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


@pytree
class Scaling:
    """All that turns the user's rows into a batch."""

    shift: jax.Array
    remainder: jax.Array
    factor: jax.Array
    """Each feature becomes `(x - shift - remainder) * factor`. A constant one gets factor 0."""
    y: Scaler | None
    weight: ArrayLike
    """What the weights are shares of."""
    intercept: bool = static()


def no_scaling(like: jax.Array, weight: ArrayLike, intercept: bool = True) -> Scaling:
    """For rows that the user has scaled. `like` has an entry for each feature."""
    zeros = jnp.zeros_like(like)
    return Scaling(zeros, zeros, zeros + 1, None, weight, intercept)


def identity_scaler(like: jax.Array) -> Scaler:
    return Scaler(jnp.zeros_like(like), jnp.zeros_like(like), jnp.ones_like(like))


def standard_scaler(moments: Moments) -> Scaler:
    return Scaler(moments.shift, moments.remainder, jnp.where(moments.varies, moments.spread, 1))


def minmax_scaler(moments: Moments, extremes: Extremes) -> Scaler:
    highest, lowest = extremes[0], -extremes[1]
    return Scaler(lowest, jnp.zeros_like(lowest), jnp.where(moments.varies, highest - lowest, 1))


def _extremes(block: Block[Design]) -> tuple[jax.Array, jax.Array]:
    y = block.y if block.offset is None else block.y - block.offset

    def greatest(sign: int) -> jax.Array:
        return jnp.concatenate(
            [X.column_maxima(block.weights > 0, sign) for X in (block.X, Dense(y))]
        )

    return greatest(1), greatest(-1)


def extremes_of(rows: Rows) -> Extremes:
    """Those of [X, y - offset]."""
    return rows.fold(_extremes, by=MAX)


def scaler_of(rows: Rows, method: str) -> Scaler:
    return scaler_from(*Statistics.of(rows, SQUARED, False, method == "minmax"))


@compiled
def scaler_from(moments: Moments, extremes: Extremes | None) -> Scaler:
    return standard_scaler(moments) if extremes is None else minmax_scaler(moments, extremes)


class Statistics(NamedTuple):
    """All that scaling, and least squares, need of some rows."""

    moments: Moments
    extremes: Extremes | None
    """For min-max scaling."""

    @classmethod
    def of(cls, rows: Rows, loss: Loss, full_gram: bool, extremes: bool) -> "Statistics":
        return cls(
            moments_of(rows, Targets(loss), full_gram=full_gram),
            extremes_of(rows) if extremes else None,
        )

    @compiled
    def merged(self, other: "Statistics") -> "Statistics":
        extremes = jax.tree.map(jnp.maximum, self.extremes, other.extremes)
        return Statistics(merge_moments(self.moments, other.moments), extremes)
