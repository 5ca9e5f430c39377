"""Some rows of a data set: the unit that every kernel works on."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .design import Design, Numbers
from .linalg import column_sums
from .pytrees import pytree


class Params(NamedTuple):
    """The parameters of the linear prediction `X @ coef + intercept`."""

    coef: jax.Array
    """`(p,)`, or `(p, k)` for k targets or classes."""
    intercept: jax.Array
    """`()`, or `(k,)`."""

    def as_matrix(self) -> "Params":
        """With a target axis, which kernels always have."""
        coef = self.coef if self.coef.ndim == 2 else self.coef[:, None]
        return Params(coef, jnp.broadcast_to(self.intercept, coef.shape[1:]))

    def as_vector(self) -> "Params":
        """Without the target axis of a single target."""
        return Params(self.coef[:, 0], self.intercept[0])


class Arrays(NamedTuple):
    """Rows as users hold them."""

    X: Any
    y: Any
    weights: Any = None
    offset: Any = None

    def take(self, indices: Any) -> "Arrays":
        return jax.tree.map(lambda values: values[indices], self)


@pytree
class Block:
    """n rows. Padding is a repeated row of weight 0, so kernels must weigh all that they sum."""

    X: Design
    y: jax.Array
    """`(n, k)`"""
    weights: jax.Array
    """`(n,)`"""
    offset: jax.Array | None = None
    """`(n, k)` or `(n, 1)`"""

    @classmethod
    def of(
        cls,
        X: jax.Array,
        y: jax.Array,
        weights: jax.Array | None = None,
        offset: jax.Array | None = None,
    ) -> "Block":
        """From arrays as users hold them, where y and the offset may have no target axis."""

        def columns(values: jax.Array) -> jax.Array:
            return (values[:, None] if values.ndim == 1 else values).astype(X.dtype)

        return cls(
            Numbers(X),
            columns(y),
            jnp.ones(len(X), X.dtype) if weights is None else weights.astype(X.dtype),
            None if offset is None else columns(offset),
        )

    def linear(self, params: Params) -> jax.Array:
        """The `(n, k)` linear prediction."""
        linear = self.X.times(params.coef) + params.intercept
        return linear if self.offset is None else linear + self.offset

    def weigh(self, values: jax.Array) -> jax.Array:
        """Weight `(n, k)` values. A row of weight 0 gives 0 even if its value overflowed."""
        weights = self.weights[:, None]
        return weights * jnp.where((weights == 0) & ~jnp.isfinite(values), 0, values)

    def total(self, values: jax.Array) -> jax.Array:
        """The weighted sum of each column of `(n, k)` values."""
        return self.weigh(values).sum(axis=0)

    def pull_back(self, G: jax.Array) -> Params:
        """Xᵀ·G and sum(G) over the weighted rows: the gradient, if G is that of the prediction."""
        G = self.weigh(G)
        return Params(self.X.transposed_times(G), column_sums(G))
