"""Some rows of a data set: the unit that every kernel works on."""

from collections.abc import Iterable
from dataclasses import field, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from .._runtime.pytrees import pytree
from .design import Dense, Design, Matrix, Pick, WithIntercept
from .linalg import column_sums


class Params(NamedTuple):
    """The parameters of the linear prediction `X @ coef + intercept`."""

    coef: jax.Array
    """`(p,)`, or `(p, k)` for k targets or classes."""
    intercept: jax.Array
    """`()`, or `(k,)`."""


def stack(params: Params, dtype: Any) -> jax.Array:
    """θ: the parameters as one `(p + 1, k)` array, with the intercept last."""
    coef, intercept = (jnp.asarray(part, dtype) for part in params)
    coef = coef if coef.ndim == 2 else coef[:, None]
    return jnp.vstack([coef, jnp.broadcast_to(intercept, coef.shape[1:])])


def split(theta: jax.Array) -> Params:
    return Params(theta[:-1], theta[-1])


@pytree
class Block[M: Matrix]:
    """n rows. Padding is a repeated row of weight 0, so kernels must weigh all that they sum."""

    X: M
    y: jax.Array
    """`(n, k)`"""
    weights: jax.Array
    """`(n,)`"""
    offset: jax.Array | None = None
    """`(n, k)` or `(n, 1)`"""
    sides: dict[str, jax.Array] = field(default_factory=dict)
    """Numbers that travel with each row and are no features, such as its group."""

    def rows(self, pick: Pick) -> Self:
        y, weights, offset, sides = jax.tree.map(
            pick, (self.y, self.weights, self.offset, self.sides)
        )
        return replace(self, X=self.X.rows(pick), y=y, weights=weights, offset=offset, sides=sides)

    def arrays(self) -> list[jax.Array]:
        """Those with a row axis. A design may hold others, which all rows share."""
        found: list[jax.Array] = []
        self.rows(lambda values: found.append(values) or values)  # type: ignore[func-returns-value]
        return found

    def with_arrays(self, arrays: Iterable[jax.Array]) -> Self:
        given = iter(arrays)
        return self.rows(lambda _: next(given))

    def weigh(self, values: jax.Array, may_overflow: bool = True) -> jax.Array:
        """Weight `(n, k)` values. A row of weight 0 gives 0 even if its value overflowed."""
        weights = self.weights[:, None]
        if may_overflow:
            values = jnp.where((weights == 0) & ~jnp.isfinite(values), 0, values)
        return weights * values

    def total(self, values: jax.Array) -> jax.Array:
        """The weighted sum of each column of `(n, k)` values."""
        return column_sums(self.weigh(values))


Batch = Block[WithIntercept]
"""Rows that are ready for θ. Their weights are their shares of the mean."""


def block_of_arrays(
    X: jax.Array, y: jax.Array, weights: Any = None, offset: Any = None
) -> Block[Design]:
    """From arrays as users hold them, where y and the offset may have no target axis."""

    def columns(values: jax.Array) -> jax.Array:
        return (values[:, None] if values.ndim == 1 else values).astype(X.dtype)

    weights = jnp.ones(len(X), X.dtype) if weights is None else weights.astype(X.dtype)
    return Block(Dense(X), columns(y), weights, None if offset is None else columns(offset))
