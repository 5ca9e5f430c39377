"""Plain steps on one row each, in a loop that XLA compiles to native code on a CPU.

JAX 0.10 does that only for a loop whose body touches under 1 KB. Otherwise it dispatches each
operation by itself, which takes longer than such a step. An inner loop counts once, so a row is
taken in short pieces. Longer ones, or more arrays in the loop, would cross that limit.
"""

import jax
import jax.numpy as jnp
from jax import lax

from ..._core.step import scale
from ..._core.tuning import descent_tuning
from .gradients import Batches
from .inner_loop import Group, item_at, with_item
from .optimizers import Update

_PIECE_BYTES = 32

Carry = tuple[jax.Array, ...]


def can_run_rowwise(source: Batches, theta: jax.Array) -> bool:
    rows, loss = source.rows, source.loss
    single = source.batch_size == 1 and theta.shape[1] == 1
    return single and rows.X.is_dense and rows.offset is None and loss.is_built_in


def suits_rowwise(update: Update, source: Batches, theta: jax.Array, group: Group) -> bool:
    plain = update.optimizer is None and not group.reversible and not group.track
    return (
        plain and can_run_rowwise(source, theta) and len(theta) in descent_tuning().rowwise_widths
    )


def run_rowwise(update: Update, source: Batches, theta: jax.Array, group: Group) -> Carry:
    """What `run_steps` gives for these steps with no penalty: θ, and the linear predictions."""
    scaling, scaled = source.scaling, scale(source.rows, source.scaling)
    size, p = _PIECE_BYTES // theta.dtype.itemsize, len(theta) - 1

    def in_pieces(values: jax.Array) -> jax.Array:
        return jnp.pad(values.reshape(-1, p), ((0, 0), (0, -p % size))).reshape(-1, size)

    rows, coef = in_pieces(source.rows.X.numbers), in_pieces(theta[:-1])
    units = jnp.stack(
        [in_pieces(part) for part in (scaling.shift, scaling.remainder, scaling.factor)], axis=1
    )
    numbers = group.first + jnp.arange(group.capacity, dtype=jnp.int32)
    rates = jax.vmap(lambda number: update.rate_at(number, theta.dtype))(numbers)
    table = jnp.stack([scaled.y.ravel(), rates * scaled.weights.ravel()], axis=1)
    zero, count, width = jnp.int32(0), jnp.asarray(group.count, jnp.int32), len(coef)

    def piece(place: jax.Array, j: jax.Array) -> jax.Array:
        return _in_units(item_at(rows, place), *item_at(units, j))

    def step(index: jax.Array, carry: Carry) -> Carry:
        (coef, intercept, pull, notes), (y, length) = carry, item_at(table, index)

        def sweep(j: jax.Array, sums: Carry) -> Carry:
            """Finish the step before, and predict this row."""
            (coef, terms), place = sums, index * width + j
            coef = with_item(coef, j, item_at(coef, j) - pull * piece(place - width, j))
            return coef, terms + piece(place, j) * item_at(coef, j)

        coef, terms = lax.fori_loop(zero, zero + width, sweep, (coef, jnp.zeros_like(rows[0])))
        linear = terms.sum() + intercept * scaling.intercept
        slope = source.loss.gradient(linear.reshape(1, 1), y.reshape(1, 1))[0, 0]
        pull = jnp.where(length == 0, 0, length * slope)
        return coef, intercept - pull * scaling.intercept, pull, with_item(notes, index, linear)

    start = coef, theta[-1, 0], jnp.zeros((), theta.dtype), jnp.zeros_like(rates)
    coef, intercept, pull, notes = lax.fori_loop(zero, count, step, start)
    last = lax.dynamic_slice_in_dim(rows, (count - 1) * width, width)
    coef -= pull * _in_units(last, *units.swapaxes(0, 1))
    return jnp.append(coef.ravel()[:p], intercept)[:, None], notes.reshape(-1, 1, 1)


def _in_units(
    values: jax.Array, shift: jax.Array, remainder: jax.Array, factor: jax.Array
) -> jax.Array:
    return (values - shift - remainder) * factor
