"""ZᵀZ of many columns by BLAS, whose symmetric product does half the work of XLA's general one."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..._core.block import Block
from ..._core.products import Products
from ..._core.rows import SUM
from ..._runtime.pytrees import pytree, static
from ..._runtime.threads import one_thread_each


@pytree
class Factor:
    """Z itself, which a program hands back in place of its products."""

    values: Any
    """One tile, or the tiles of a window."""
    n_features: int = static()

    @staticmethod
    def suit(X: jax.Array, U: jax.Array) -> bool:
        """BLAS also pairs the targets with each other, which is wasted."""
        return 4 * U.shape[1] <= X.shape[1]

    @classmethod
    def of(cls, X: jax.Array, weights: jax.Array, U: jax.Array) -> Self:
        """Z is [X, U], times the roots of the weights."""
        roots = jnp.sqrt(weights)[:, None]
        return cls(jnp.hstack([X * roots, U * roots]), X.shape[1])


def with_factors[T](
    kernel: Callable[[Block], T], tile: Callable[[Any], Block], count: Any, most: int
) -> T:
    """The sum of `kernel(tile(i))` for i below `count`, except that each `Factor` is stacked."""
    traced_once = jax.jit(lambda block: kernel(replace(block, X=replace(block.X, running=Factor))))

    def room(like: Any) -> Any:
        if not _is_factor(like):
            return SUM.start(like)
        return replace(like, values=jnp.zeros((most, *like.values.shape), like.values.dtype))

    def add(i: jax.Array, sums: T) -> T:
        def joined(total: Any, part: Any) -> Any:
            if not _is_factor(part):
                return total + part
            values = lax.dynamic_update_index_in_dim(total.values, part.values, i, 0)
            return replace(total, values=values)

        return jax.tree.map(joined, sums, traced_once(tile(i)), is_leaf=_is_factor)

    shapes = jax.eval_shape(lambda: traced_once(tile(0)))
    return lax.fori_loop(0, count, add, jax.tree.map(room, shapes, is_leaf=_is_factor))


def multiplied[T](sums: T, n_tiles: int) -> T:
    """A window's sums, with the first tiles of any `Factor` made `Products`."""

    def on_host(part: Any) -> Any:
        if not _is_factor(part):
            return part
        Z = np.asarray(part.values)[:n_tiles].reshape(-1, part.values.shape[-1])
        with one_thread_each(), np.errstate(all="ignore"):
            return Products.of_square(Z.T @ Z, part.n_features)

    return jax.tree.map(on_host, sums, is_leaf=_is_factor)


def _is_factor(part: Any) -> bool:
    return isinstance(part, Factor)
