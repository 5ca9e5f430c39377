"""A sparse fit to wide host data with no copy of X: solve on the columns that promise most, and
then ask all the others whether they would enter."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..._core.block import Block
from ..._core.design import Dense
from ..._core.linalg import dot, ratio, root
from ..._core.penalties import Terms
from ..._core.rows import Rows
from ..._runtime.programs import compiled
from ..problem import Problem
from .active_set import Screened, Wide, excess
from .working_sets import Minimum, minimize_each

_BREADTH = 4
"""Columns to solve on, for each row: a lasso keeps at most one, and others must compete."""
_FEW = 16
"""While more columns than this wait outside, a round is cut short after about as many steps.
Later rounds get more, since starting anew each time could go round in circles."""


class _Targets(NamedTuple):
    y: jax.Array
    """Standardized and weighted."""
    roots: jax.Array
    """Of the rows' shares of the weight, as a column."""


def screen(
    problem: Problem, rows: Rows, start: jax.Array, tol: jax.Array, max_steps: int
) -> tuple[Screened, Minimum, jax.Array] | None:
    """For a standardized problem, with each target's mean loss last.

    None if the rows do not allow it, or the fit is not sparse.
    """
    count = max(_BREADTH << (rows.n_rows - 1).bit_length(), 256)
    split = rows.transposed(np.asarray(problem.scaler.shift))
    if not split or 4 * count > rows.n_features:
        return None
    columns, rest = split
    targets, weighted = _targets(problem, rest)

    def times(weighted: jax.Array) -> jax.Array:
        return _in_units(problem, columns.map(_centred_times, weighted), weighted)

    linear = times(weighted)
    urgency, n_moved = jax.device_get(_urgency(problem, linear, linear, start, tol))
    coef, steps, waiting = start, 0, (urgency > 0).sum()
    while n_moved <= 0.75 * count:
        chosen, rough = np.sort(np.argpartition(-urgency, count)[:count]), waiting > _FEW
        allowed = min(max_steps - steps, _FEW + steps // 2 if rough else max_steps)
        own = columns.take(chosen).X.numbers
        system, terms, own_start = _among(problem, targets, own, chosen, linear, coef)
        del own  # So that the next round can use its pages.
        found = minimize_each(system, terms, own_start, tol, allowed)
        coef, weighted = _placed(targets, system, chosen, coef, found.coef)
        steps += max(int(found.steps), 1)
        urgency, n_moved = jax.device_get(_urgency(problem, linear, times(weighted), coef, tol))
        waiting = (np.delete(urgency, chosen) > 0).sum()
        if steps >= max_steps or (not waiting and (found.converged or not rough)):
            screened = Screened(system.X, jax.device_get(linear).T, chosen)  # type: ignore[arg-type]
            converged = np.bool_(found.converged and not waiting)
            return (
                screened,
                Minimum(coef, np.int32(steps), converged),
                wide_loss(system.X, targets.y, found.coef),
            )
    return None


@compiled
def wide_loss(X: jax.Array, y: jax.Array, coef: jax.Array) -> jax.Array:
    """Each target's mean loss, as a stack of one, from rows that are weighted already."""
    return ((y - dot(X, coef)) ** 2).sum(axis=0, keepdims=True) / 2


@compiled
def _targets(problem: Problem, block: Block) -> tuple[_Targets, jax.Array]:
    """With the residual at coefficients of 0, fully weighted. The block's X is ignored."""
    batch = problem.scale(replace(block, X=Dense(problem.scaler.shift[None])))
    roots = jnp.sqrt(batch.weights)[:, None]
    y = batch.y * roots
    return _Targets(y, roots), y * roots


def _centred_times(columns: Block, weighted: jax.Array) -> jax.Array:
    return dot(columns.X.numbers - columns.y, weighted)


@compiled
def _in_units(problem: Problem, products: jax.Array, weighted: jax.Array) -> jax.Array:
    products -= jnp.outer(problem.scaler.remainder, weighted.sum(axis=0))
    return products * problem.factor[:, None]


@compiled
def _urgency(
    problem: Problem, linear: jax.Array, downhill: jax.Array, coef: jax.Array, tol: Any
) -> tuple[jax.Array, jax.Array]:
    """Above 0 for each column that must be among the chosen, and how many are not at 0."""
    terms = problem.terms
    over = jax.vmap(excess, (1, 1, 1, 1, 1, None), 1)(
        coef, -downhill, terms, linear, root(1 + terms.l2), tol
    )
    nearness = jnp.minimum(ratio(jnp.abs(downhill), terms.l1) - 1, 0)
    moved = (jnp.clip(coef, terms.lower, terms.upper) != 0) | (coef != 0)
    urgency = jnp.where(moved, jnp.inf, jnp.where(over > 0, over, nearness))
    return urgency.max(axis=1), moved.any(axis=1).sum()


@compiled
def _among(
    problem: Problem,
    targets: _Targets,
    columns: jax.Array,
    chosen: Any,
    linear: jax.Array,
    coef: jax.Array,
) -> tuple[Wide, Terms, jax.Array]:
    """The problem if all other coefficients are 0, and where to start it."""
    scaler = jax.tree.map(lambda part: part[chosen], problem.scaler)
    X = (columns.T - scaler.shift - scaler.remainder) * problem.factor[chosen] * targets.roots
    return Wide(X, linear[chosen].T), Terms(*(part[chosen] for part in problem.terms)), coef[chosen]


@compiled
def _placed(
    targets: _Targets, system: Wide, chosen: Any, coef: jax.Array, found: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """All the coefficients with those found for the chosen, and their fully weighted residual."""
    return coef.at[chosen].set(found), (targets.y - dot(system.X, found)) * targets.roots
