"""Solving one problem at many strengths of its penalty, each from the solution before."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..._core.block import Block, Params
from ..._core.design import centred
from ..._core.linalg import dot, epsilon, ratio
from ..._core.losses import Loss, Squared
from ..._core.pytrees import select
from ..._core.rows import Rows
from ..._core.statistics import Moments
from ..._data.host import HostRows
from ..._model.streams.training import best_of_moments
from ..._solvers.coordinate import CoordinateDescent, solve_along, wide_rows, with_alpha
from ..._solvers.exact import Exact
from ..._solvers.glm.objectives import null_intercept, null_sums, objective_of
from ..._solvers.problem import Goal, Line, Problem, gradient_share
from ..._solvers.quadratic.active_set import steepest_slope
from ..._solvers.rowless import can_reread
from ..._solvers.solver import Run, Solution, Solver


def is_quadratic(goal: Goal, solver: Solver, alphas: Any = 1.0) -> bool:
    """Whether a sweep is one program, which needs no rows if the moments are pairwise."""
    # With no penalty at all, the rank may be at stake, and `Exact` must see the rows.
    plain = goal.penalty is not None and goal.penalty.smooth and np.min(alphas) == 0
    usual = isinstance(solver, Exact | CoordinateDescent)
    return isinstance(goal.loss, Squared) and usual and not plain


def sweep(problem: Problem, rows: Any, solver: Solver, alphas: np.ndarray) -> Solution:
    """The solutions, stacked. Their `loss` may have cancelled: `with_exact_loss` mends that."""
    order = np.argsort(-alphas, kind="stable")
    falling = alphas[order].astype(problem.user_scale.dtype)
    if is_quadratic(problem.goal, solver, alphas):
        solver = solver if isinstance(solver, CoordinateDescent) else CoordinateDescent()
        found = solve_along(solver, problem, wide_rows(problem, rows), falling)
    elif not can_reread(rows):
        each = [best_of_moments(with_alpha(problem, alpha), solver) for alpha in falling]
        found = jax.tree.map(
            lambda *parts: np.stack(parts), *(replace(s, root=None, residual_sd=None) for s in each)
        )
    elif isinstance(rows, HostRows) and rows.fits_one_window:
        found = rows.compiled(_warm_sweep, problem, solver, falling)
    else:
        found = _warm_sweep(rows, problem, solver, falling)
    return jax.tree.map(lambda stacked: np.asarray(stacked)[np.argsort(order)], found)


def _warm_sweep(rows: Rows, problem: Problem, solver: Any, alphas: Any) -> Solution:
    def step(start: Line, alpha: Any) -> tuple[Line, Solution]:
        if hasattr(solver, "solve_from"):
            solution = solver.solve_from(with_alpha(problem, alpha), rows, start)
        else:
            solution = solver.solve(with_alpha(problem, alpha), rows, Run(), None)
        return _next_start(solution.line, start), replace(solution, root=None, residual_sd=None)

    start, solutions = _null_line(problem, rows), []
    if rows.traced:
        return lax.scan(step, start, alphas)[1]
    for alpha in alphas:
        start, solution = step(start, alpha)
        solutions.append(solution)
    return jax.tree.map(lambda *each: np.stack(each), *solutions)


def _null_line(problem: Problem, rows: Rows) -> Line:
    objective = _objective(problem)
    intercept = null_intercept(objective, *rows.fold(null_sums, objective))
    return _line(objective.problem, _zeros(problem)._replace(intercept=intercept))


@jax.jit
def _next_start(line: Line, earlier: Line) -> Line:
    return select(jnp.isfinite(line.coef).all() & jnp.isfinite(line.level).all(), line, earlier)


def alpha_grid(problem: Problem, rows: Any, solver: Solver, count: int) -> np.ndarray:
    """Falling strengths, evenly spaced on a log scale, from where the penalty leaves no effect."""
    problem, l1, l2 = _at_unit_strength(problem)
    l1, l2 = np.asarray(l1), np.asarray(l2)
    if not l1.any() and not l2.any():
        raise ValueError("Every factor is 0, so alpha has no effect; use `fit`.")
    if not l1.any():  # A ridge acts against the curvature, and never quite reaches 0.
        curvature = float(_curvature(problem))
        typical = curvature / np.median(l2[l2 > 0])
        return np.geomspace(1e3 * curvature / l2[l2 > 0].min(), 1e-5 * typical, count)
    quadratic = is_quadratic(problem.goal, solver)
    on_moments = quadratic and problem.moments.correlation is not None

    def strongest(params: Params) -> float:
        gradient = None if on_moments else rows.fold(gradient_share, problem, params).coef
        return float(_strongest(problem, params, gradient)) or 1.0

    top = strongest(_zeros(problem) if quadratic else _params(problem, _null_line(problem, rows)))
    penalty = problem.penalty
    if not quadratic or any(v is not None for v in (penalty.factors, penalty.lower, penalty.upper)):
        # All that the penalty does not reach must be fitted first.
        line = sweep(problem, rows, solver, np.full(1, 1e3 * top)).line
        found = strongest(_params(problem, jax.tree.map(lambda stacked: stacked[0], line)))
        top = found * (1 + 1e-6) if np.isfinite(found) else top
    underdetermined = int(problem.moments.count) <= problem.n_features
    return np.geomspace(top, top * (1e-2 if underdetermined else 1e-3), count)


_zeros, _params, _line = jax.jit(Problem.zeros), jax.jit(Problem.params), jax.jit(Problem.line)
_objective = jax.jit(objective_of)


@jax.jit
def _at_unit_strength(problem: Problem) -> tuple[Problem, jax.Array, jax.Array]:
    problem = with_alpha(problem.standardized(), jnp.ones((), problem.user_scale.dtype))
    return problem, problem.terms.l1, problem.terms.l2


@jax.jit
def _curvature(problem: Problem) -> jax.Array:
    """Of the loss at the mean of y, in scaled units, or 1 if that says nothing."""
    if problem.goal.loss.degree is not None or problem.goal.loss.classifies:
        return jnp.ones(())
    mean = (problem.moments.shift + problem.moments.remainder)[None, problem.n_features :]
    curvature = problem.loss.curvature(problem.loss.link(mean), mean).mean()
    return jnp.where(curvature > 0, curvature, 1)


@jax.jit
def _strongest(problem: Problem, params: Params, gradient: jax.Array | None) -> jax.Array:
    """The least strength at which the L1 part holds these coefficients where they are."""
    if gradient is None:
        gradient = dot(problem.gram(), params.coef) - problem.cross()
    terms = problem.terms
    slope = steepest_slope(params.coef, gradient, terms._replace(l1=0 * terms.l1))
    return ratio(jnp.abs(slope), terms.l1).max()


def total_losses(block: Block, loss: Loss, center: jax.Array, lines: Line) -> jax.Array:
    """A kernel: the weighted sum of each target's loss, in y's units, for each stacked line."""
    X = centred(block.X, center)
    coef = jnp.moveaxis(lines.coef, 0, 1)
    linear = X.times(coef.reshape(len(coef), -1)).reshape(-1, *coef.shape[1:]) + lines.level
    linear = linear if block.offset is None else linear + block.offset[:, None]
    return jax.vmap(lambda each: block.total(loss(each, block.y)), in_axes=1)(linear)


def mean_losses(problem: Problem, lines: Line, moments: Moments, rows: Any) -> np.ndarray:
    """Each line's mean loss of each target, in y's units, on the rows that have these moments.

    `rows()` gives those rows, and is called only if the moments do not hold the answer.
    """
    if isinstance(problem.goal.loss, Squared) and moments.correlation is not None:
        losses, cancels = _squared_losses(problem, lines, moments)
        if not cancels or not can_reread(rows()):
            return np.maximum(losses, 0)
    totals = rows().fold(total_losses, problem.goal.loss, _center(problem), lines)
    return np.asarray(totals) / np.asarray(moments.weight)


def with_exact_loss(problem: Problem, rows: Rows, solutions: Solution) -> Solution:
    """With the loss taken from the rows, if that from the moments has cancelled."""
    if not isinstance(problem.goal.loss, Squared):
        return solutions
    losses = mean_losses(problem, solutions.line, problem.moments, lambda: rows)
    return replace(solutions, loss=_reported(problem, losses))


@jax.jit
def _reported(problem: Problem, losses: jax.Array) -> jax.Array:
    return problem.reported(losses / problem.y_scaler.scale**2)


@jax.jit
def _center(problem: Problem) -> jax.Array:
    return problem.center


@jax.jit
def _squared_losses(problem: Problem, lines: Line, moments: Moments) -> tuple[jax.Array, jax.Array]:
    assert moments.correlation is not None
    p, shift, remainder = problem.n_features, moments.shift, moments.remainder
    coef = lines.coef.mT
    bias = (shift[p:] - lines.level) + remainder[p:]
    bias -= dot(coef, shift[:p] - problem.center + remainder[:p])
    coef, spread = coef * moments.spread[:p], moments.spread[p:]
    gram, cross = moments.correlation[:, :p], moments.correlation[:, p:].T * spread[:, None]
    error = spread**2 + (coef * (dot(coef, gram) - 2 * cross)).sum(axis=2) + bias**2
    return error / 2, (error < epsilon(error) ** 0.4 * (spread**2 + (coef**2).sum(axis=2))).any()
