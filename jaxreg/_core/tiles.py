"""Rows in JAX arrays, which kernels see a tile at a time."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._runtime.modes import in_usual_modes, on_cpu
from .._runtime.programs import compiled, compiled_for
from .._runtime.pytrees import is_traced, pytree, static
from .block import Block
from .design import Design, Pick
from .linalg import as_stored
from .rows import SUM, Reduction, Rows
from .strips import Strips, finished
from .tuning import is_long, shared_tile_rows, tile_rows

SAMPLE_ROWS = 256


def fold_tiles[T](
    kernel: Callable[[Block], T],
    tile: Callable[[Any], Block],
    count: Any,
    by: Reduction,
    is_long: bool,
) -> T:
    """Combine `kernel(tile(i))` for i below `count`, in a compiled loop."""

    @jax.jit  # So that finding the result's shape does not trace it twice.
    def traced_once(block: Block) -> T:
        # A loop within another's tile cannot add up that one's form, and must set its own.
        if by is SUM and block.X.is_dense and (is_long or block.X.running):
            block = replace(block, X=replace(block.X, running=Strips))
        return kernel(block)

    start = by.start(jax.eval_shape(lambda: traced_once(tile(0))))

    def run(first: Any, length: Any) -> T:
        return lax.fori_loop(
            0, length, lambda i, s: by.combine(s, traced_once(tile(first + i))), start
        )

    if not isinstance(count, int) or count <= 256:
        return finished(run(0, count))
    # Rounding error grows with the length of a running sum, so keep two short ones.
    length = math.isqrt(count) + 1
    return lax.fori_loop(
        0,
        -(-count // length),
        lambda i, s: by.combine(
            s, finished(run(i * length, jnp.minimum(length, count - i * length)))
        ),
        by.start(jax.eval_shape(finished, start)),
    )


def map_tiles(
    kernel: Callable[[Block], jax.Array], tile: Callable[[Any], Block], count: Any, capacity: int
) -> jax.Array:
    """Stack `kernel(tile(i))` for i below `count` in an array of `capacity` rows.

    A last tile that would overrun the array ends where that does.
    """
    traced_once = jax.jit(kernel)
    one = jax.eval_shape(lambda: traced_once(tile(0)))
    return lax.fori_loop(
        0,
        count,
        lambda i, out: lax.dynamic_update_slice_in_dim(
            out, traced_once(tile(i)), i * one.shape[0], 0
        ),
        jnp.zeros((capacity, *one.shape[1:]), one.dtype),
    )


def fold_dense[T](block: Block[Design], kernel: Callable[..., T], *args: Any, by: Reduction) -> T:
    """For a kernel that spells out a block's indicator columns: give it few rows at a time."""
    tile = max(2048 if block.X.is_dense else 512, 2 * block.X.n_features)
    if not on_cpu():
        tile = len(block.y) if block.X.is_dense else tile
        block = block.rows(as_stored)  # Or a kernel that wants columns would transpose all of X.
    return ArrayRows(block, tile=tile).fold(kernel, *args, by=by)


def evenly_spaced(n_rows: int, n_features: int) -> np.ndarray:
    count = min(SAMPLE_ROWS, max(16, 2**18 // max(n_features, 1)))
    return np.linspace(0, n_rows - 1, count).astype(np.int64)


@pytree
class ArrayRows(Rows):
    """Rows in JAX arrays on one device, or in traced arrays."""

    block: Block[Design]
    weighted: bool = static(default=True)
    """If not, `block.weights` is ignored and may be None, and each row counts once."""
    tile: int | None = static(default=None)

    @property
    def n_rows(self) -> int:
        return len(self.block.y)

    @property
    def n_features(self) -> int:
        return self.block.X.n_features

    @property
    def traced(self) -> bool:
        return is_traced(self)

    def resident(self) -> Self:
        return self

    def fold[T](self, kernel: Callable[..., T], *args: Any, by: Reduction = SUM) -> T:
        return _visit(kernel, by, self, args)

    def map(self, kernel: Callable[..., jax.Array], *args: Any) -> jax.Array:
        return _visit(kernel, None, self, args)

    def take(self, indices: Any) -> Block[Design]:
        return _take(self, indices)

    def whole(self) -> Block[Design]:
        return self._pick(lambda rows: rows)

    def sample(self) -> Block[Design] | None:
        # Compiled code cannot look again if the rows that carry the weight were missed.
        if self.n_rows <= 16 * SAMPLE_ROWS or (self.weighted and self.traced):
            return None
        return self.take(evenly_spaced(self.n_rows, self.n_features))

    def _pick(self, pick: Pick) -> Block[Design]:
        block = self.block.rows(pick)
        if self.weighted:
            return block
        return replace(block, weights=jnp.ones(len(block.y), block.y.dtype))


@compiled
def _take(rows: ArrayRows, indices: jax.Array) -> Block[Design]:
    return rows._pick(lambda a: a.at[indices].get(mode="promise_in_bounds"))


@compiled_for(0, 1)
def _visit[T](kernel: Callable[..., T], by: Reduction | None, rows: ArrayRows, args: tuple) -> T:
    """Fold, or with no reduction, map."""
    n_numbers, p = rows.block.X.numbers.shape[1], rows.n_features
    is_shared = n_numbers == p and is_long(rows.n_rows, p)
    size = rows.tile or (
        shared_tile_rows(p + rows.block.y.shape[1]) if is_shared else tile_rows(n_numbers, p)
    )
    if rows.n_rows <= size or (by is None and _on_a_mesh((rows, args))):
        return kernel(rows.whole(), *args)
    return _in_tiles(kernel, by, size, rows, args)


def _on_a_mesh(tree: Any) -> bool:
    """If so, a new array for the results would not have the type of the tiles put into it."""
    return any(not jax.typeof(leaf).sharding.mesh.empty for leaf in jax.tree.leaves(tree))


def _cut(values: jax.Array, start: jax.Array, size: int) -> jax.Array:
    if not on_cpu() or not 0 < values.size < 2**31:
        return lax.dynamic_slice_in_dim(values, start, size, allow_negative_indices=False)
    # Cut flat, or XLA would transpose all of X for a kernel that wants its tile in columns.
    width = values.size // len(values)
    flat = lax.dynamic_slice(values.ravel(), [start * width], [size * width])
    return flat.reshape(size, *values.shape[1:])


@partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def _in_tiles(
    kernel: Callable[..., Any], by: Reduction | None, size: int, rows: ArrayRows, args: tuple
) -> Any:
    def tile(index: Any) -> Block:
        # The last tile reaches back over rows already seen, which a fold must give no weight.
        start = jnp.minimum(index * size, rows.n_rows - size)
        block = rows._pick(partial(_cut, start=start, size=size))
        fresh = jnp.arange(size, dtype=start.dtype) >= index * size - start
        return block if by is None else replace(block, weights=jnp.where(fresh, block.weights, 0))

    count = -(-rows.n_rows // size)
    if by is None:
        return map_tiles(lambda block: kernel(block, *args), tile, count, rows.n_rows)
    return fold_tiles(
        lambda block: kernel(block, *args), tile, count, by, is_long(rows.n_rows, rows.n_features)
    )


@_in_tiles.defjvp
@in_usual_modes
def _in_tiles_jvp[T](
    kernel: Callable[..., T], by: Reduction | None, size: int, primals: tuple, tangents: tuple
) -> tuple[T, T]:
    """Differentiate one whole block, since each slice's cotangent would be as large as X."""
    _, tangent = jax.jvp(lambda rows, args: kernel(rows.whole(), *args), primals, tangents)
    return _in_tiles(kernel, by, size, *primals), tangent
