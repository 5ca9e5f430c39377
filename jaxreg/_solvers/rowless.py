"""Squared loss from moments that are already known, for rows that are costly to read, or gone."""

from typing import Any

import jax
import jax.numpy as jnp

from .._core.linalg import epsilon, root
from .._core.losses import Loss, Squared
from .coordinate import CoordinateDescent, solve_squared
from .exact import Exact, from_moments, solution_of
from .geometry import (
    FEW_FOR_QR,
    GRAM_ERROR,
    Geometry,
    by_cholesky,
    cholesky_limit,
    from_triangle,
    without_dependent,
)
from .problem import Problem
from .solver import Solution


def needs_one_pass(loss: Loss, solver: Any) -> bool:
    return isinstance(loss, Squared) and isinstance(solver, Exact | CoordinateDescent | None)


def can_reread(rows: Any) -> bool:
    """False for an iterator that is spent, and where only moments are left."""
    return getattr(rows, "rereadable", True)


def solve_without_rows(problem: Problem, solver: Any) -> tuple[Solution, bool, int | None]:
    """The solution, whether the rows would improve it, and its digits if they may be few."""
    penalty = problem.goal.penalty
    if penalty is not None and not penalty.smooth:
        solution, cancels = solve_squared(solver, problem, None, None)
        return solution, bool(cancels), None
    geometry, doubtful = geometry_without_rows(problem)
    problem, estimate, plainly, exactly = from_moments(problem, geometry)
    condition, like = float(geometry.condition), estimate.error
    digits = None
    if condition > cholesky_limit(like):
        digits = max(int(-jnp.log10(condition * epsilon(like))), 0)
    return solution_of(problem, geometry, estimate), bool(doubtful or plainly or exactly), digits


def geometry_without_rows(problem: Problem) -> tuple[Geometry, bool]:
    """The geometry, and whether the rows would tell more."""
    geometry, doubtful = by_cholesky(problem)
    if not doubtful:
        return geometry, False
    if problem.n_features > FEW_FOR_QR:
        geometry, doubtful, _ = without_dependent(problem)
    return _by_eigenvalues(problem) if doubtful else geometry, True


@jax.jit
def _by_eigenvalues(problem: Problem) -> Geometry:
    """Directions that the Gram cannot tell from rounding error count as lost, and are reported."""
    values, vectors = jnp.linalg.eigh(problem.standardized().gram())
    floor = jnp.sqrt(GRAM_ERROR * epsilon(values) * values.max(initial=1))
    return from_triangle(problem, root(values)[:, None] * vectors.T, floor)
