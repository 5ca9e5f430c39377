"""The one way that data reaches a solver: fold a function over blocks of rows."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .block import Block
from .design import Design, Numbers
from .entry import in_usual_modes, on_cpu
from .linalg import as_stored
from .pytrees import is_traced, pytree, static

T = TypeVar("T")

SAMPLE_ROWS = 256


def _add(a: T, b: T) -> T:
    return jax.tree.map(jnp.add, a, b)


def _maximum(a: T, b: T) -> T:
    return jax.tree.map(jnp.maximum, a, b)


class Reduction(NamedTuple):
    """How the results of two blocks become one, in any order."""

    combine: Callable[[Any, Any], Any]
    identity: float = 0

    def start(self, shapes: T) -> T:
        return jax.tree.map(lambda like: jnp.full(like.shape, self.identity, like.dtype), shapes)


SUM = Reduction(_add)
MAX = Reduction(_maximum, -math.inf)


class Rows(Protocol):
    """A data set in memory, on devices or in files.

    A `kernel` is a pure function `kernel(block, *args)`. It is compiled once, so it must be
    defined at module level, and all that varies must come in `args`.
    """

    @property
    def n_rows(self) -> Any:
        """An int, or a traced one."""

    @property
    def most_rows(self) -> int:
        """A bound on `n_rows` that is never traced."""

    @property
    def n_features(self) -> int: ...

    @property
    def traced(self) -> bool:
        """Whether the caller is inside compiled code, and so cannot branch on a result."""

    def fold(self, kernel: Callable[..., T], *args: Any, by: Reduction = SUM) -> T:
        """The kernel's results on all blocks, combined."""

    def map(self, kernel: Callable[..., jax.Array], *args: Any) -> Any:
        """The kernel's results on all blocks, one row for each row."""

    def take(self, indices: Any) -> Block:
        """The rows at these positions, which are all valid."""

    def whole(self) -> Block:
        """All rows as one block, perhaps padded. This may copy them."""

    def sample(self) -> Block | None:
        """A few evenly spaced rows, or None if a full pass serves better."""


def repeat(rows: Rows, condition: Callable[[T], Any], step: Callable[[T], T], state: T) -> T:
    """A while loop whose step folds over `rows`: compiled if they are traced, else in Python."""
    if rows.traced:
        return lax.while_loop(condition, step, state)
    while condition(state):
        state = step(state)
    return state


def when(rows: Rows, condition: Any, step: Callable[[T], T], state: T) -> T:
    """`step(state)` if `condition` holds, else `state`."""
    # Under vmap, `lax.cond` would always take the step. A loop takes it only if some lane must.
    return repeat(rows, lambda s: s[0], lambda s: (False, step(s[1])), (condition, state))[1]


def tile_rows(n_numbers: int, n_levels: int = 0) -> int:
    """How many rows a kernel sees at once: on a CPU, as many as stay in its cache."""
    if not on_cpu():
        wanted = 2**27 // (n_numbers + 8)
    elif n_levels:  # Each block yields a levels × levels table, which must not outweigh it.
        wanted = min(max(2**12, n_levels**2 // 4), 2**22 // (n_numbers + 8))
    else:
        wanted = 512 if n_numbers > 128 else min(2**14 // max(n_numbers, 1), 2048)
    return 1 << (max(wanted, 256).bit_length() - 1)


def tile_of(X: Design) -> int:
    return tile_rows(X.values.shape[1], int(X.is_level.sum()))


def fold_tiles(
    kernel: Callable[[Block], T], tile: Callable[[Any], Block], count: Any, by: Reduction
) -> T:
    """Combine `kernel(tile(i))` for i below `count`, in a compiled loop."""
    compiled = jax.jit(kernel)  # So that finding the result's shape does not trace it twice.
    start = by.start(jax.eval_shape(lambda: compiled(tile(0))))

    def run(first: Any, length: Any) -> T:
        return lax.fori_loop(
            0, length, lambda i, s: by.combine(s, compiled(tile(first + i))), start
        )

    if not isinstance(count, int) or count <= 256:
        return run(0, count)
    # Rounding error grows with the length of a running sum, so keep two short ones.
    length = math.isqrt(count) + 1
    return lax.fori_loop(
        0,
        -(-count // length),
        lambda i, s: by.combine(s, run(i * length, jnp.minimum(length, count - i * length))),
        start,
    )


def map_tiles(
    kernel: Callable[[Block], jax.Array], tile: Callable[[Any], Block], count: Any, capacity: int
) -> jax.Array:
    """Stack `kernel(tile(i))` for i below `count` in an array of `capacity` rows.

    A last tile that would overrun the array ends where that does.
    """
    compiled = jax.jit(kernel)
    one = jax.eval_shape(lambda: compiled(tile(0)))
    return lax.fori_loop(
        0,
        count,
        lambda i, out: lax.dynamic_update_slice_in_dim(out, compiled(tile(i)), i * one.shape[0], 0),
        jnp.zeros((capacity, *one.shape[1:]), one.dtype),
    )


def rows_of(block: Block, pick: Callable[[jax.Array], jax.Array]) -> Block:
    """The block with `pick` applied to each array that has a row axis."""
    X = block.X
    if isinstance(X, Numbers):
        X = Numbers(pick(X.values))
    else:
        X = replace(X, numbers=Numbers(pick(X.values)), codes=pick(X.codes))
    return Block(X, *jax.tree.map(pick, (block.y, block.weights, block.offset)))


def fold_dense(block: Block, kernel: Callable[..., T], *args: Any, by: Reduction) -> T:
    """For a kernel that spells out a block's indicator columns: give it few rows at a time."""
    tile = None if isinstance(block.X, Numbers) else max(512, 2 * len(block.X.is_level))
    if not on_cpu():  # Or a kernel that wants columns would transpose all of X.
        block = rows_of(block, as_stored)
    return ArrayRows(block, tile=tile or len(block.y)).fold(kernel, *args, by=by)


def evenly_spaced(n_rows: int, n_features: int) -> np.ndarray:
    count = min(SAMPLE_ROWS, max(16, 2**18 // max(n_features, 1)))
    return np.linspace(0, n_rows - 1, count).astype(np.int64)


@pytree
class ArrayRows:
    """Rows in JAX arrays on one device, or in traced arrays."""

    block: Block
    weighted: bool = static(default=True)
    """If not, `block.weights` is ignored and may be None, and each row counts once."""
    tile: int | None = static(default=None)

    @property
    def n_rows(self) -> int:
        return len(self.block.y)

    most_rows = n_rows

    @property
    def n_features(self) -> int:
        return len(self.block.X.is_level)

    @property
    def traced(self) -> bool:
        return is_traced(self)

    def fold(self, kernel: Callable[..., T], *args: Any, by: Reduction = SUM) -> T:
        return _visit(kernel, by, self, args)

    def map(self, kernel: Callable[..., jax.Array], *args: Any) -> jax.Array:
        return _visit(kernel, None, self, args)

    def take(self, indices: Any) -> Block:
        return _take(self, indices)

    def whole(self) -> Block:
        return self._pick(lambda rows: rows)

    def sample(self) -> Block | None:
        # Compiled code cannot look again if the rows that carry the weight were missed.
        if self.n_rows <= 16 * SAMPLE_ROWS or (self.weighted and self.traced):
            return None
        return self.take(evenly_spaced(self.n_rows, self.n_features))

    def _pick(self, pick: Callable[[jax.Array], jax.Array]) -> Block:
        block = rows_of(self.block, pick)
        if self.weighted:
            return block
        return replace(block, weights=jnp.ones(len(block.y), block.y.dtype))


@jax.jit
def _take(rows: ArrayRows, indices: jax.Array) -> Block:
    return rows._pick(lambda a: a.at[indices].get(mode="promise_in_bounds"))


@partial(jax.jit, static_argnums=(0, 1))
def _visit(kernel: Callable[..., T], by: Reduction | None, rows: ArrayRows, args: tuple) -> T:
    """Fold, or with no reduction, map."""
    size = rows.tile or tile_of(rows.block.X)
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
    return fold_tiles(lambda block: kernel(block, *args), tile, count, by)


@_in_tiles.defjvp
@in_usual_modes
def _in_tiles_jvp(
    kernel: Callable[..., T], by: Reduction | None, size: int, primals: tuple, tangents: tuple
) -> tuple[T, T]:
    """Differentiate one whole block, since each slice's cotangent would be as large as X."""
    _, tangent = jax.jvp(lambda rows, args: kernel(rows.whole(), *args), primals, tangents)
    return _in_tiles(kernel, by, size, *primals), tangent
