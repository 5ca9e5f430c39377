"""Solving one problem at many strengths of its penalty, each from the solution before."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._core.linalg import ratio
from ..._core.rows import Rows
from ..._core.statistics import Moments
from ..._runtime.messages import InputError
from ..._runtime.programs import compiled
from ..._solvers.glm.objectives import null_theta
from ..._solvers.lasso.active_set import steepest_slope
from ..._solvers.lasso.solver import (
    CoordinateDescent,
    free_gram,
    has_free_feature,
    solve_along,
    wide_rows,
    with_alpha,
)
from ..._solvers.mean_loss import mean_losses, slope_at
from ..._solvers.overdispersion import solve_with_theta, with_theta
from ..._solvers.problem import Coefficients, Problem, Spec, standardized
from ..._solvers.solver import Run, Solution, Solver

LazyRows = Callable[[], Rows]
"""Called only where the moments will not do."""


def is_direct(spec: Spec, solver: Solver) -> bool:
    """Whether one program finds the solutions at all alphas above 0."""
    return not solver.needs_rows(spec.loss)


def sweep(problem: Problem, rows: LazyRows, solver: Solver, alphas: np.ndarray) -> Solution:
    """The solutions in NumPy, stacked and `padded`. For squared loss, `with_loss` must follow."""
    order = np.argsort(-alphas, kind="stable")
    falling, parts = alphas[order].astype(problem.dtype), []
    # With no penalty at all the rank may be at stake, which takes the solver itself.
    count = int((falling > 0).sum()) if is_direct(problem.spec, solver) else 0
    if count:
        parts.append(_at_once(problem, rows, solver, falling[:count]))
    if count < len(alphas):
        parts += _in_turn(problem, rows(), solver, falling[count:])
    places = padded(np.argsort(order))
    return jax.tree.map(lambda *each: np.concatenate(each)[places], *parts)


def padded(values: np.ndarray) -> np.ndarray:
    """With the last repeated up to one of a few lengths, as each is compiled."""
    length = next((n for n in (8, 32) if n >= len(values)), len(values) + -len(values) % 128)
    return values[np.minimum(np.arange(length), len(values) - 1)]


def _at_once(problem: Problem, rows: LazyRows, solver: Solver, alphas: np.ndarray) -> Solution:
    solver = solver if isinstance(solver, CoordinateDescent) else CoordinateDescent()
    problem, wide, gram = standardized(with_alpha(problem, alphas[0])), None, None
    if not problem.has_gram or has_free_feature(problem):
        wide, gram = wide_rows(problem, own := rows()), free_gram(problem, own)
    found = _plain(solve_along(solver, problem, wide, gram, padded(alphas), len(alphas)))
    return jax.tree.map(lambda stacked: stacked[: len(alphas)], found)


def _in_turn(problem: Problem, rows: Rows, solver: Solver, alphas: np.ndarray) -> list[Solution]:
    start, solutions = None, []
    for alpha in alphas:
        own, run = with_alpha(problem, alpha) if problem.spec.penalty else problem, Run(start=start)
        if problem.spec.loss.needs_estimate:
            found = _plain(solve_with_theta(solver, own, rows, run)[1])
        else:
            found = _plain(solver.solve(own, rows, run, None))
        is_finite = all(np.isfinite(np.asarray(part)).all() for part in found.coefs)
        start = found.coefs if is_finite else start
        solutions.append(jax.tree.map(lambda part: part[None], found))
    return solutions


def _plain(solution: Solution) -> Solution:
    """With only what every solver gives, in NumPy, and an entry of each for each fit."""
    found = jax.tree.map(np.asarray, replace(solution, root=None, residual_sd=None))
    status, steps, rank = (
        np.broadcast_to(part, found.loss.shape).astype(np.int32)
        for part in (found.status, found.steps, found.rank)
    )
    return replace(
        found, status=status, steps=steps, rank=rank, gap=found.gap.astype(found.loss.dtype)
    )


def alpha_grid(problem: Problem, rows: Rows, solver: Solver, count: int) -> np.ndarray:
    """Falling strengths, evenly spaced on a log scale, from where the penalty leaves no effect."""
    problem, *found = _at_unit_strength(problem)
    zeros, l1, l2, curvature = map(np.asarray, found)
    if not l1.any() and not l2.any():
        raise InputError(
            "Each of the `factors` is 0, so alpha has no effect; fit without a penalty."
        )
    if not l1.any():  # A ridge acts against the curvature, and never quite reaches 0.
        typical = float(curvature) / np.median(l2[l2 > 0])
        return np.geomspace(1e3 * float(curvature) / l2[l2 > 0].min(), 1e-5 * typical, count)

    def strongest(theta: Any) -> float:
        return float(_strongest(problem, theta, slope_at(rows, problem, theta).gradient)) or 1.0

    direct, penalty = is_direct(problem.spec, solver), problem.penalty
    top = strongest(zeros if direct else null_theta(rows, problem))
    if not direct or any(v is not None for v in (penalty.factors, penalty.lower, penalty.upper)):
        # All that the penalty does not reach must be fitted first.
        held = sweep(problem, lambda: rows, solver, np.full(1, 1e3 * top))
        problem = problem if held.estimate is None else with_theta(problem, held.estimate[0])
        higher = strongest(np.asarray(thetas_of(problem, held.coefs))[0])
        top = higher * (1 + 1e-6) if np.isfinite(higher) else top
    underdetermined = int(problem.moments.count) <= np.count_nonzero(
        np.asarray(problem.spec.is_real)
    )
    return np.geomspace(top, top * (1e-2 if underdetermined else 1e-3), count)


@compiled
def _at_unit_strength(
    problem: Problem,
) -> tuple[Problem, jax.Array, jax.Array, jax.Array, jax.Array]:
    """With θ of 0, the real features' L1 and L2 terms, and the curvature at the mean of y."""
    problem = with_alpha(problem.standardized(), jnp.ones((), problem.dtype))
    loss, curvature = problem.loss, jnp.ones((), problem.dtype)
    if loss.homogeneity is None and not loss.classifies:
        mean = problem.moments.mean[None, problem.n_features :]
        curvature = loss.curvature(loss.link(mean), mean).mean()
    l1, l2 = (term * problem.spec.is_real[:, None] for term in problem.terms[:2])
    return problem, problem.zeros(), l1, l2, jnp.where(curvature > 0, curvature, 1)


@compiled
def _strongest(problem: Problem, theta: jax.Array, gradient: jax.Array) -> jax.Array:
    """The least strength at which the L1 part holds these coefficients where they are."""
    terms = problem.terms
    slope = steepest_slope(theta[:-1], gradient[:-1], terms._replace(l1=0 * terms.l1))
    return ratio(jnp.abs(slope), terms.l1).max()


@compiled
def thetas_of(problem: Problem, coefs: Coefficients) -> jax.Array:
    return jax.vmap(problem.theta)(coefs)


def losses_on(rows: Rows, moments: Moments, problem: Problem, coefs: Coefficients) -> np.ndarray:
    """Each fit's mean loss of each target, in y's units, on any rows, which have these moments."""
    problem = standardized(problem)
    theirs = replace(problem, moments=moments, usable=problem.spec.is_real)
    losses = np.asarray(mean_losses(rows, theirs, thetas_of(problem, coefs)))[:-1]
    return losses * np.asarray(problem.y_scaler.scale) ** (problem.spec.loss.homogeneity or 0)


def with_loss(problem: Problem, rows: Rows, solutions: Solution) -> Solution:
    if not problem.spec.loss.quadratic:
        return solutions
    problem = standardized(problem)
    return replace(
        solutions,
        loss=_reported(problem, mean_losses(rows, problem, thetas_of(problem, solutions.coefs))),
    )


@compiled
def _reported(problem: Problem, losses: jax.Array) -> jax.Array:
    return problem.reported(losses[:-1])
