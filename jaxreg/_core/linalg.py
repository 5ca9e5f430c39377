"""Matrix products at full precision, and arithmetic that is safe to differentiate at zero."""

import math
from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike

from .._runtime.modes import on_cpu
from .tuning import descent_tuning


def dot(a: jax.Array, b: jax.Array) -> jax.Array:
    """`a @ b`, without the TF32 or bfloat16 shortcuts that accelerators take by default."""
    trusted = jax.config.jax_default_matmul_precision == "default" and on_cpu()
    return jnp.matmul(a, b, precision=None if trusted else "highest")


def small_product(matrix: jax.Array, values: jax.Array) -> jax.Array:
    """`matrix @ values`, in the form that is quickest within a loop of short steps."""
    cells, tuning = matrix.size * values.shape[1], descent_tuning()
    if cells <= tuning.spelled_cells and 0 < len(values) <= 8:
        return reduce(jnp.add, (a[:, None] * b for a, b in zip(matrix.T, values, strict=True)))
    if cells <= tuning.summed_cells:
        return (matrix[:, :, None] * values).sum(axis=1)
    # CPUs have far quicker code for a vector than for a matrix of one row or column.
    if values.shape[1] == 1:
        return dot(matrix, values[:, 0])[:, None]
    return dot(matrix[0], values)[None] if len(matrix) == 1 else dot(matrix, values)


def column_sums(values: jax.Array) -> jax.Array:
    """The sum over the first axis. A CPU adds a long column one number at a time, unless it is
    folded into a matrix and multiplied."""
    n, width = len(values), math.prod(values.shape[1:])
    if not on_cpu():
        return values.sum(axis=0)
    fold = 32 if n % 32 == 0 and width <= 4 else 1
    sums = dot(jnp.ones(n // fold, values.dtype), values.reshape(n // fold, fold * width))
    return sums.reshape(fold, *values.shape[1:]).sum(axis=0)


def row_sums(values: jax.Array) -> jax.Array:
    """The sum over the last axis, which a CPU finds several times as fast by a product."""
    return dot(values, jnp.ones(values.shape[-1], values.dtype)) if on_cpu() else values.sum(-1)


def as_stored(values: jax.Array) -> jax.Array:
    """The same array, which XLA must keep row by row, whatever order its users would prefer."""
    return jax.lax.optimization_barrier(values.ravel()).reshape(values.shape)


def piled(parts: list[jax.Array]) -> jax.Array:
    """`vstack`, whose kernel a CPU would not vectorise."""
    whole, start = jnp.zeros((sum(map(len, parts)), *parts[0].shape[1:]), parts[0].dtype), 0
    for part in parts:
        whole, start = jax.lax.dynamic_update_slice_in_dim(whole, part, start, 0), start + len(part)
    return whole


def inverse_transposed(lower: jax.Array) -> jax.Array:
    """The transpose of the inverse of a lower triangle."""
    solve, identity = (
        partial(solve_triangular, lower, lower=True),
        jnp.eye(len(lower), dtype=lower.dtype),
    )
    # Given a whole matrix of this size, OpenBLAS wakes threads that then spin for a tenth of a
    # second, on the cores that the next pass over the rows needs.
    if on_cpu() and 32 <= len(lower) < 128:
        return jax.lax.map(solve, identity)
    return solve(identity).T


def with_floor(matrix: jax.Array) -> jax.Array:
    """The matrix above a diagonal that is far smaller than its rounding error, for QR or an SVD.

    What is left of equal columns shrinks at each reflection. XLA flushes subnormal numbers to 0,
    and LAPACK would then divide by that.
    """
    floor = epsilon(matrix) ** 2 * jnp.abs(matrix).max(initial=0)
    return jnp.vstack([matrix, floor * jnp.eye(matrix.shape[1], dtype=matrix.dtype)])


def epsilon(like: jax.Array) -> float:
    """The spacing of this array's dtype at 1."""
    return float(jnp.finfo(like.dtype).eps)


def anchor(x: jax.Array) -> jax.Array:
    """A fixed value near `x`, to measure small differences from.

    Dropping the last bit makes it one number for all its uses. XLA could otherwise cancel the sum
    that made it, or fuse its last product, in some of them and not in others.
    """
    bits = jnp.finfo(x.dtype)
    return jax.lax.reduce_precision(jax.lax.stop_gradient(x), bits.nexp, bits.nmant - 1)


def root(x: jax.Array) -> jax.Array:
    """The square root, with value and derivative 0 at and below 0."""
    return jnp.where(x <= 0, 0, jnp.sqrt(jnp.where(x <= 0, 1, x)))


def ratio(a: ArrayLike, b: jax.Array) -> jax.Array:
    """`a / b`, with value and derivative 0 where `b` is 0."""
    return jnp.where(b == 0, 0, a / jnp.where(b == 0, 1, b))


def hypot(*sides: jax.Array) -> jax.Array:
    """The root of the sum of squares, with no overflow and derivative 0 at 0."""
    longest = jax.lax.stop_gradient(jnp.abs(jnp.stack(sides)).max(axis=0))
    return longest * root((ratio(jnp.stack(sides), longest) ** 2).sum(axis=0))
