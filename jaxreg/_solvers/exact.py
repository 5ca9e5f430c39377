"""Least squares and ridge regression, solved directly."""

from typing import Any

import jax
import jax.numpy as jnp

from .._core.block import Block, Params
from .._core.linalg import dot, epsilon, ratio, root, with_floor
from .._core.losses import Squared
from .._core.pytrees import pytree
from .._core.rows import Rows
from .._core.status import Status, flag
from .geometry import Geometry, cholesky_limit, geometry_of
from .problem import Goal, Line, Problem, loss_share
from .refinement import Estimate, refine
from .solver import Run, Solution, Solver

_MANY_ROWS = 2**30
_SMALL = 2**15
"""Up to this many cells, the last digits cost so little that they are sought..."""
_MOST_ROUNDINGS = 256
"""...whenever some parameter may be off by more than this many times its own rounding."""


@pytree
class Exact(Solver):
    """The optimum of squared loss, with no penalty or a ridge, from one pass over the rows.

    Further passes are made only where digits or the rank are at stake.
    """

    def check(self, goal: Goal, n_rows: int, run: Run, validating: bool) -> None:
        if not isinstance(goal.loss, Squared):
            raise ValueError("Exact() solves squared loss only; use Newton(), or solver=None.")
        if goal.penalty is not None and not goal.penalty.smooth:
            raise ValueError("Exact() takes no L1 penalty or bounds; use CoordinateDescent().")

    def solve(self, problem: Problem, rows: Rows, run: Run, validation: Rows | None) -> Solution:
        if problem.moments.correlation is None:
            return _solve_wide(problem, rows.whole())
        geometry = geometry_of(problem, rows)
        problem, estimate, plainly, exactly = from_moments(problem, geometry, rows.n_rows)
        if not _is_small(problem, rows.most_rows):
            estimate = refine(problem, rows, geometry, estimate, plainly, exact=False)
        estimate = refine(problem, rows, geometry, estimate, exactly, exact=True)
        return solution_of(problem, geometry, estimate)


@jax.jit
def from_moments(
    problem: Problem, geometry: Geometry, n_rows: Any = _MANY_ROWS
) -> tuple[Problem, Estimate, jax.Array, jax.Array]:
    """The standardized problem, its solution, and whether to refine that plainly or exactly.

    With many rows, as by default, it asks for a pass only where digits are lost.
    """
    problem = problem.standardized()
    cross = problem.cross()
    coef = geometry.solve(cross)
    explained = (coef * (cross + problem.terms.l2 * coef)).sum(axis=0)
    error = jnp.maximum(problem.squares() - explained, 0)
    estimate = Estimate(problem.line(Params(coef, problem.zeros().intercept)), error)

    eps = epsilon(coef)
    # The normal equations lose a factor of the condition number, and the error, taken as a
    # difference, cancels when the fit is close.
    plainly = (geometry.condition > eps**-0.25) | (error < eps**0.4).any()
    at_stake = plainly | _drowned(problem, geometry, coef, estimate.line)
    exactly = (_is_small(problem, n_rows) & at_stake) | (geometry.condition > cholesky_limit(coef))
    return problem, estimate, plainly & ~exactly & problem.valid, exactly & problem.valid


def _is_small(problem: Problem, n_rows: Any) -> Any:
    return n_rows <= _SMALL // (problem.n_features + 1)


def _drowned(problem: Problem, geometry: Geometry, coef: jax.Array, line: Line) -> jax.Array:
    """Whether the rounding of the large parameters reaches the last digits of a small one."""
    error = geometry.condition * jnp.abs(coef).max(axis=0, initial=1) / _MOST_ROUNDINGS
    drowned = (problem.usable[:, None] & (jnp.abs(coef) < error)).any()
    if not problem.goal.intercept:
        return drowned
    reach = jnp.abs(problem.center * problem.factor).sum() * error * problem.y_scaler.scale
    return drowned | (jnp.abs(line.intercept) < reach + jnp.abs(line.level) / _MOST_ROUNDINGS).any()


@jax.jit
def solution_of(problem: Problem, geometry: Geometry, estimate: Estimate) -> Solution:
    return Solution(
        estimate.line,
        problem.reported(estimate.error / 2),
        geometry.status,
        gap=0.0,
        rank=geometry.rank,
        aliased=geometry.aliased,
        root=geometry.root * problem.factor[:, None] if problem.goal.penalty is None else None,
        residual_sd=root(estimate.error) * problem.y_scaler.scale,
    )


@jax.jit
def _solve_wide(problem: Problem, block: Block) -> Solution:
    """From the singular values of the rows themselves, when there are far fewer than columns."""
    problem = problem.standardized()
    scaled, ridge = problem.scale(block), problem.terms.l2[:, 0]
    roots = jnp.sqrt(block.weights / problem.moments.weight)[:, None]
    X, y = scaled.X.dense() * roots, scaled.y * roots
    # In units of the penalty, or else of the norm, every coefficient counts alike. Beside a
    # penalised one, a coefficient with no penalty is the limit of a very weak penalty.
    eps, penalised = epsilon(X), ridge.any()
    weakest = eps**0.75 * jnp.where(ridge > 0, ridge, 1).min()
    norm = problem.user_scale / problem.scaler.scale
    unit = jnp.where(penalised, jnp.sqrt(jnp.where(ridge > 0, ridge, weakest)), norm)
    V, values, Ut = jnp.linalg.svd(with_floor((X / unit).T), full_matrices=False)
    kept = values > 100 * eps * values[0]
    inverse = jnp.where(penalised, values / (values**2 + 1), ratio(1, values * kept))
    coef = dot(V[: len(unit)], inverse[:, None] * dot(Ut, y)) / unit[:, None]
    params = Params(coef, problem.zeros().intercept)
    return Solution(
        problem.line(params),
        problem.reported(loss_share(block, problem, params)),
        flag(~penalised, Status.RANK_DEFICIENT),
        gap=0.0,
        rank=jnp.where(penalised, -1, kept.sum() + problem.goal.intercept),
        aliased=jnp.broadcast_to(~penalised, ridge.shape),
    )
