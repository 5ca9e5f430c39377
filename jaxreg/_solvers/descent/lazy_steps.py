"""Plain mini-batch steps on a sparse X, each at the cost of its batch's stored values.

A scaled cell is `value * height - floor`, so a step moves every coefficient: along `floor`, and
under a ridge towards 0. Both moves are kept as numbers beside the coefficients u, which stand for
`shrink * u + along * floor`, and are applied once the group of steps ends.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from ..._core.compressed import at
from ..._core.linalg import dot, ratio
from ..._core.penalties import Penalty
from ..._core.sparse import Sparse
from ..._core.step import scale
from .gradients import Batches
from .inner_loop import Group, run_steps
from .optimizers import Update


class _Lazy(NamedTuple):
    stretched: jax.Array
    """`height * u`"""
    floored: jax.Array
    """`floor @ u`"""
    shrink: jax.Array
    along: jax.Array
    intercept: jax.Array


def suits_lazy(update: Update, source: Batches, penalty: Penalty, group: Group) -> bool:
    is_even = penalty.smooth and penalty.factors is None
    return (
        isinstance(source.rows.X, Sparse)
        and update.optimizer is None
        and is_even
        and not group.track
    )


def run_lazily(
    update: Update, source: Batches, theta: jax.Array, ridge: jax.Array | None, group: Group
) -> tuple[jax.Array, jax.Array]:
    """What `run_steps` gives for these steps: θ, and the linear predictions."""
    X: Any = scale(source.rows, source.scaling).X.features
    height, floor, coef, one = X.height, X.floor, theta[:-1], source.scaling.intercept
    tilt, squares, length = height * floor, height**2, dot(floor, floor)

    def step(state: _Lazy, number: jax.Array, item: Any) -> tuple[_Lazy, jax.Array]:
        batch = source.batch(item)
        own: Any = batch.X.features  # type: ignore[attr-defined]
        own_tilts = own.row_sums(lambda x, j: x * at(tilt, j))
        stored = own.row_sums(lambda x, j: x[..., None] * at(state.stretched, j), theta.shape[1:])
        prediction = state.shrink * (stored - state.floored) + state.intercept * one
        prediction += jnp.outer(own_tilts - length, state.along)
        prediction += 0 if batch.offset is None else batch.offset
        rate = update.rate_at(number, theta.dtype)
        G = rate * batch.weigh(source.loss.gradient(prediction, batch.y))

        # Waiting for G lets XLA update the coefficients where they are, and not in a copy.
        state, G = lax.optimization_barrier((state, G))
        state = state if ridge is None else _shrunk(state, 1 - rate * ridge)
        move = -G / state.shrink
        stretched = own.by_row.scattered(
            lambda x, j, i: (x * at(squares, j))[..., None] * at(move, i),
            state.stretched,
            own.lines,
        )
        floored = state.floored + (own_tilts[:, None] * move).sum(axis=0)
        along, intercept = state.along + G.sum(axis=0), state.intercept - G.sum(axis=0) * one
        return _Lazy(stretched, floored, state.shrink, along, intercept), prediction

    zeros = jnp.zeros_like(theta[-1])
    start = _Lazy(height[:, None] * coef, dot(floor, coef), zeros + 1, zeros, theta[-1])
    end, notes = run_steps(step, start, source.items, group)
    coef = jnp.where(height[:, None] == 0, coef, ratio(end.stretched, height[:, None]))
    coef = end.shrink * coef + jnp.outer(floor, end.along)
    return jnp.vstack([coef, end.intercept]), notes


def _shrunk(state: _Lazy, decay: jax.Array) -> _Lazy:
    """A factor that nears 0 is applied to the coefficients, before it can underflow."""

    def applied(state: _Lazy) -> _Lazy:
        stretched, floored = state.stretched * state.shrink, state.floored * state.shrink
        return _Lazy(stretched, floored, jnp.ones_like(state.shrink), *state[3:])

    state = state._replace(shrink=state.shrink * decay, along=state.along * decay)
    return lax.while_loop(lambda state: (jnp.abs(state.shrink) < 1e-12).any(), applied, state)
