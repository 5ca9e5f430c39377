"""The lasso, the elastic net and bounds."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from .._core.block import Block, Params
from .._core.checks import require
from .._core.linalg import dot, epsilon, ratio
from .._core.losses import Squared
from .._core.pytrees import pytree
from .._core.rows import Rows, when
from .._core.status import Status, flag
from .exact import Exact
from .glm.base import LineSearchSolver
from .glm.choice import newton_or_lbfgs
from .problem import Goal, Line, Problem, loss_share
from .quadratic.active_set import Gram, System, Wide
from .quadratic.dependence import lacks_digits, least_norm
from .quadratic.screening import screen
from .quadratic.working_sets import Minimum, minimize_each
from .solver import Run, Solution, Solver


@pytree
class CoordinateDescent(Solver):
    """For L1 penalties and bounds, with exact zeros.

    Each step moves all the coordinates that are free to move at once, to their joint optimum, so
    correlated columns do not slow it. Squared loss needs one pass over the rows. Other losses are
    handed to `Newton`, or on large problems to `LBFGS`, as by `solver=None`.

    Args:
        tol: The largest slope left at the end, relative to the largest at coefficients of 0. The
            default is near rounding error.
        max_steps: The most steps to take.
    """

    tol: ArrayLike | None = None
    max_steps: ArrayLike = 10_000

    def check(self, goal: Goal, n_rows: int, run: Run, validating: bool) -> None:
        if self.tol is not None:
            require(self.tol, lambda tol: tol >= 0, "tol must be at least 0")
        require(self.max_steps, lambda steps: steps >= 1, "max_steps must be at least 1")

    def pairwise(self, goal: Goal, n_rows: int, n_features: int) -> bool:
        if isinstance(goal.loss, Squared):
            return super().pairwise(goal, n_rows, n_features)
        return self._stand_in(goal, n_rows, n_features).pairwise(goal, n_rows, n_features)

    def solve(self, problem: Problem, rows: Rows, run: Run, validation: Rows | None) -> Solution:
        return self.solve_from(problem, rows, None)

    def solve_from(self, problem: Problem, rows: Rows, start: Line | None) -> Solution:
        if not isinstance(problem.goal.loss, Squared):
            other = self._stand_in(problem.goal, rows.most_rows, rows.n_features)
            return other.solve_from(problem, rows, start)
        if problem.penalty.smooth:
            return Exact().solve(problem, rows, Run(), None)
        found = _solve_screened(self, problem, rows, start)
        solution, cancels = found or solve_squared(self, problem, wide_rows(problem, rows), start)

        def from_rows(_: jax.Array) -> jax.Array:
            return rows.fold(_loss_share, problem, solution.line)

        return replace(solution, loss=when(rows, cancels, from_rows, solution.loss))

    def _stand_in(self, goal: Goal, n_rows: int, n_features: int) -> LineSearchSolver:
        """For a loss other than `Squared`."""
        best = newton_or_lbfgs(goal, n_rows, n_features)
        return replace(best, tol=self.tol, max_steps=self.max_steps)


@jax.jit
def solve_along(
    solver: CoordinateDescent, problem: Problem, wide: Any, alphas: jax.Array
) -> Solution:
    """For squared loss, the solution at each alpha in turn. Its `loss` may have cancelled.

    `wide` comes from `wide_rows`.
    """
    problem = problem.standardized()
    system = _system(problem, wide)
    ridge = _wide_ridge(problem, *wide) if wide is not None and problem.penalty.smooth else None

    def step(last: tuple, at: tuple) -> tuple:
        (earlier, coef), (alpha, stride) = last, at
        # A lasso's path is straight until a coefficient enters or leaves.
        ahead = coef + stride * (coef - earlier)
        start = jnp.where(ahead * coef > 0, ahead, 0) if ridge is None else ridge(alpha)
        own = with_alpha(problem, alpha)
        found = _minimum(solver, own, system, start)
        return (coef, found.coef), _solution(own, system, found)[0]

    gaps = jnp.diff(alphas, prepend=alphas[:1])
    strides = ratio(gaps, jnp.append(gaps[:1], gaps[:-1]))
    zeros = problem.zeros().coef
    return lax.scan(step, (zeros, zeros), (alphas, jnp.where(strides <= 2, strides, 0)))[1]


def _wide_ridge(problem: Problem, X: jax.Array, y: jax.Array) -> Callable[[jax.Array], jax.Array]:
    """The ridge solution at any alpha from one factorisation: exact unless some factor is 0."""
    inverse = ratio(1, with_alpha(problem, 1.0).terms.l2[:, :1])
    values, vectors = jnp.linalg.eigh(dot(X * inverse.T, X.T))
    values, y = jnp.maximum(values, 0)[:, None], dot(vectors.T, y)
    return lambda alpha: inverse * dot(dot(vectors, y / (values + alpha)).T, X).T


def with_alpha(problem: Problem, alpha: ArrayLike) -> Problem:
    penalty = replace(problem.penalty, alpha=alpha)
    return replace(problem, goal=replace(problem.goal, penalty=penalty))


def wide_rows(problem: Problem, rows: Rows) -> tuple[Any, Any] | None:
    """X and y, standardized and weighted, if there are no pairwise moments to stand for them."""
    if problem.moments.correlation is not None:
        return None
    problem = _standardized(problem)
    return rows.map(_features, problem), rows.map(_targets, problem)


def _features(block: Block, problem: Problem) -> jax.Array:
    return problem.scale(block).X.dense() * _roots(block, problem)


def _targets(block: Block, problem: Problem) -> jax.Array:
    return problem.scale(block).y * _roots(block, problem)


def _roots(block: Block, problem: Problem) -> jax.Array:
    return jnp.sqrt(block.weights / problem.moments.weight)[:, None]


def _loss_share(block: Block, problem: Problem, line: Line) -> jax.Array:
    return problem.reported(loss_share(block, problem, problem.params(line)))


_standardized = jax.jit(Problem.standardized)


@jax.jit
def solve_squared(
    solver: CoordinateDescent, problem: Problem, wide: Any, start: Line | None
) -> tuple[Solution, jax.Array]:
    """The solution for squared loss, and whether its `loss` has cancelled."""
    problem, coef, _ = _prepared(solver, problem, start)
    system = _system(problem, wide)
    return _solution(problem, system, _minimum(solver, problem, system, coef))


def _solve_screened(
    solver: CoordinateDescent, problem: Problem, rows: Rows, start: Line | None
) -> tuple[Solution, jax.Array] | None:
    """As `solve_squared`, or None where screening does not serve."""
    if rows.traced or problem.moments.correlation is not None:
        return None
    problem, coef, tol = _prepared(solver, problem, start)
    screened = screen(problem, rows, coef, tol, np.asarray(solver.max_steps).item())
    return screened and _solution(problem, *screened)


@jax.jit
def _prepared(
    solver: CoordinateDescent, problem: Problem, start: Line | None
) -> tuple[Problem, jax.Array, jax.Array]:
    """The standardized problem, the coefficients to start from, and the tolerance."""
    problem = problem.standardized()
    coef = problem.zeros().coef if start is None else problem.params(start).coef
    return problem, coef, _tolerance(solver, problem)


def _system(problem: Problem, wide: Any) -> Gram | Wide:
    """The quadratic of a standardized problem, whose linear part has a row for each target."""
    if wide is None:
        return Gram(problem.gram(), problem.cross().T)
    return Wide(wide[0], dot(wide[1].T, wide[0]))


def _tolerance(solver: CoordinateDescent, problem: Problem) -> jax.Array:
    dtype = problem.user_scale.dtype
    default = 1e-13 if dtype.itemsize == 8 else 0
    return jnp.asarray(default if solver.tol is None else solver.tol, dtype)


def _minimum(
    solver: CoordinateDescent, problem: Problem, system: Gram | Wide, start: jax.Array
) -> Minimum:
    return minimize_each(
        system, problem.terms, start, _tolerance(solver, problem), solver.max_steps
    )


@jax.jit
def _solution(problem: Problem, system: System, found: Minimum) -> tuple[Solution, jax.Array]:
    """The solution, and whether its loss has cancelled."""
    aliased, coef = least_norm(problem, system, found.coef)
    done = found.converged & ~lacks_digits(problem, system, coef, aliased)
    total = problem.squares()
    error = total - 2 * (coef.T * system.linear).sum(axis=1) + system.squares(coef.T)
    cancels = (error < epsilon(coef) ** 0.4 * (total + (coef**2).sum(axis=0))).any()
    solution = Solution(
        _line(problem, coef),
        problem.reported(jnp.maximum(error, 0) / 2),
        flag(~done, Status.NOT_CONVERGED) | flag(aliased.any(), Status.RANK_DEFICIENT),
        found.steps,
        gap=jnp.where(done, 0, jnp.nan).astype(coef.dtype),
        aliased=aliased,
    )
    return solution, cancels & problem.valid


def _line(problem: Problem, coef: jax.Array) -> Line:
    """In original units, where a coefficient that rests on a bound is on it to the last digit."""
    line, terms = problem.line(Params(coef, problem.zeros().intercept)), problem.terms
    *_, lower, upper = problem.penalty.terms(coef)
    exact = jnp.where(coef == terms.lower, lower, jnp.where(coef == terms.upper, upper, line.coef))
    return line._replace(coef=jnp.where(problem.usable[:, None], exact, 0))
