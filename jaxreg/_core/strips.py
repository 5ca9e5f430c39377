"""ZᵀZ in a long pass on a CPU, as sums of outer products that are written out row by row.

XLA's matrix product has no symmetric form, and it repacks its operands, which for a narrow Z takes
longer than the arithmetic. This form is about twice as fast, and takes longer to compile.
"""

from functools import reduce
from typing import Any, Self

import jax
import jax.numpy as jnp

from .._runtime.pytrees import pytree, static
from .linalg import column_sums
from .products import Products
from .tuning import STRIP_COLUMNS

_RUN = 16
"""The rows in one sum. Their part of a strip stays in registers."""


@pytree
class Strips:
    """A few columns of ZᵀZ in each strip, from the diagonal down, for each run of rows in a tile.

    A loop adds these up as they are, so that each strip is one kernel that works in place.
    """

    strips: tuple[jax.Array, ...]
    """Each is `(runs, rows, columns)`."""
    n_features: int = static()

    @staticmethod
    def suit(X: jax.Array, U: jax.Array) -> bool:
        return len(X) % _RUN == 0 and X.shape[1] <= STRIP_COLUMNS and U.shape[1] <= 8

    @classmethod
    def of(cls, X: jax.Array, weights: jax.Array, U: jax.Array) -> Self:
        """Z is [X, U], times the roots of the weights."""
        (n, p), roots = X.shape, jnp.sqrt(weights)[:, None]
        size = p + U.shape[1]
        width = 8 if size <= 56 else 16  # Each strip is compiled separately.
        Z = jnp.hstack([X * roots, U * roots, jnp.zeros((n, -size % width), X.dtype)])
        Z = jax.lax.optimization_barrier(Z).reshape(n // _RUN, _RUN, -1)
        starts = range(0, size, width)
        return cls(tuple(_outer_sums(Z[..., i:size], Z[..., i : i + width]) for i in starts), p)

    def products(self) -> Products:
        size = self.strips[0].shape[1]
        sums = [jnp.pad(column_sums(s), ((size - s.shape[1], 0), (0, 0))) for s in self.strips]
        lower = jnp.hstack(sums)[:, :size]
        whole = jnp.where(jnp.tri(size, dtype=bool), lower, lower.T)
        return Products.of_square(whole, self.n_features)


def _outer_sums(left: jax.Array, right: jax.Array) -> jax.Array:
    terms = [left[:, row, :, None] * right[:, row, None, :] for row in range(_RUN)]
    # In two halves, so that each addition need not wait for the last.
    return reduce(jnp.add, terms[::2]) + reduce(jnp.add, terms[1::2])


def finished(sums: Any) -> Any:
    """The result of a loop, with any `Strips` in it made `Products`."""
    return jax.tree.map(
        lambda part: part.products() if isinstance(part, Strips) else part,
        sums,
        is_leaf=lambda part: isinstance(part, Strips),
    )
