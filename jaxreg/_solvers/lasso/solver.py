"""The lasso, the elastic net and bounds."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from ..._core.block import Block
from ..._core.design import Design
from ..._core.linalg import dot, ratio
from ..._core.loss import Loss
from ..._core.penalties import Terms
from ..._core.rows import Rows
from ..._core.status import Status, flag
from ..._runtime.programs import compiled
from ..._runtime.pytrees import pytree
from ..exact import Exact
from ..glm.base import LineSearchSolver
from ..glm.choice import newton_or_lbfgs
from ..gram import GramFactor, as_ridge, factor_gram, least_norm, unpenalised
from ..mean_loss import mean_losses
from ..problem import Coefficients, Problem, Spec
from ..solver import Run, Solution, Solver, check_limits
from .active_set import Gram, System, Wide
from .dependence import lacks_digits
from .screening import screen, wide_loss
from .working_sets import Minimum, minimize_each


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

    def needs_rows(self, loss: Loss) -> bool:
        return not loss.quadratic

    def check(self, spec: Spec, n_rows: int, run: Run, validating: bool) -> None:
        check_limits(self.tol, self.max_steps)

    def full_gram(self, spec: Spec, n_rows: int, n_features: int) -> bool:
        if spec.loss.quadratic:
            return super().full_gram(spec, n_rows, n_features)
        return self._stand_in(spec, n_rows, n_features).full_gram(spec, n_rows, n_features)

    def solve(self, problem: Problem, rows: Rows, run: Run, validation: Rows | None) -> Solution:
        if not problem.spec.loss.quadratic:
            other = self._stand_in(problem.spec, rows.n_rows, problem.n_features)
            return other.solve(problem, rows, run, None)
        if problem.penalty.smooth:
            return Exact().solve(problem, rows, run, None)
        problem, coef, tol = _prepared(self, problem, run.start)
        found: Any = None
        if not rows.traced and not problem.has_gram:
            found = screen(problem, rows, coef, tol, np.asarray(self.max_steps).item())
        if found is None:
            system = _system(problem, wide := wide_rows(problem, rows))
            minimum = minimize_each(system, _terms(problem), coef, tol, self.max_steps)
            found = system, minimum, wide and wide_loss(wide[0], wide[1], minimum.coef)
        system, minimum, losses = found
        thetas, solution = _solution(problem, system, minimum, free_gram(problem, rows))
        return _with_loss(
            problem, solution, mean_losses(rows, problem, thetas) if losses is None else losses
        )

    def _stand_in(self, spec: Spec, n_rows: int, n_features: int) -> LineSearchSolver:
        """For a loss other than `Squared`."""
        best = newton_or_lbfgs(spec, n_rows, n_features)
        return replace(best, tol=self.tol, max_steps=self.max_steps)


def free_gram(problem: Problem, rows: Rows) -> GramFactor | None:
    """The Gram's factor, if some feature may have no penalty to settle its dependence on others."""
    if not problem.has_gram or not (rows.traced or has_free_feature(problem)):
        return None
    return factor_gram(as_ridge(problem), rows)


@compiled
def has_free_feature(problem: Problem) -> jax.Array:
    return ((problem.terms.l1 + problem.terms.l2)[:, 0] == 0).any()


@compiled
def solve_along(
    solver: CoordinateDescent,
    problem: Problem,
    wide: Any,
    gram: GramFactor | None,
    alphas: Any,
    count: Any,
) -> Solution:
    """For squared loss, the solution at each of the first `count` alphas in turn, with no `loss`.

    The problem is standardized. `wide` comes from `wide_rows`, and `gram` from `free_gram`.
    """
    system, tol = _system(problem, wide), _tolerance(solver, problem)
    ridge = _wide_ridge(problem, *wide) if wide is not None and problem.penalty.smooth else None

    def step(last: tuple, at: tuple) -> tuple:
        (earlier, coef), (alpha, stride, is_real) = last, at
        # A lasso's path is straight until a coefficient enters or leaves.
        ahead = coef + stride * (coef - earlier)
        start = jnp.where(ahead * coef > 0, ahead, 0) if ridge is None else ridge(alpha)
        own = with_alpha(problem, alpha)
        found = minimize_each(system, own.terms, start, tol, solver.max_steps * is_real)
        return (coef, found.coef), _solution(own, system, found, gram)[1]

    gaps = jnp.diff(alphas, prepend=alphas[:1])
    strides = ratio(gaps, jnp.append(gaps[:1], gaps[:-1]))
    zeros, turns = (
        problem.zeros()[:-1],
        (alphas, jnp.where(strides <= 2, strides, 0), jnp.arange(len(alphas)) < count),
    )
    return lax.scan(step, (zeros, zeros), turns)[1]


def _wide_ridge(problem: Problem, X: jax.Array, y: jax.Array) -> Callable[[jax.Array], jax.Array]:
    """The ridge solution at any alpha from one factorisation: exact unless some factor is 0."""
    inverse = ratio(1, with_alpha(problem, 1.0).terms.l2[:, :1])
    values, vectors = jnp.linalg.eigh(dot(X * inverse.T, X.T))
    values, y = jnp.maximum(values, 0)[:, None], dot(vectors.T, y)
    return lambda alpha: inverse * dot(dot(vectors, y / (values + alpha)).T, X).T


def with_alpha(problem: Problem, alpha: ArrayLike) -> Problem:
    return problem.with_penalty(replace(problem.penalty, alpha=alpha))


def wide_rows(problem: Problem, rows: Rows) -> tuple[Any, Any] | None:
    """X and y of a standardized problem, weighted, if it has no Gram to stand for them."""
    return None if problem.has_gram else (rows.map(_features, problem), rows.map(_targets, problem))


def _features(block: Block[Design], problem: Problem) -> jax.Array:
    batch = problem.scale(block)
    return batch.X.features.dense() * jnp.sqrt(batch.weights)[:, None]


def _targets(block: Block[Design], problem: Problem) -> jax.Array:
    batch = problem.scale(block)
    return batch.y * jnp.sqrt(batch.weights)[:, None]


@compiled
def _prepared(
    solver: CoordinateDescent, problem: Problem, start: Coefficients | None
) -> tuple[Problem, jax.Array, jax.Array]:
    """The standardized problem, the coefficients to start from, and the tolerance."""
    problem = problem.standardized()
    theta = problem.zeros() if start is None else problem.theta(start)
    return problem, theta[:-1], _tolerance(solver, problem)


@compiled
def _terms(problem: Problem) -> Terms:
    return problem.terms


def _system(problem: Problem, wide: Any) -> Gram | Wide:
    """The quadratic of a standardized problem, whose linear part has a row for each target."""
    return _gram(problem) if wide is None else Wide(wide[0], _cross(*wide))


@compiled
def _gram(problem: Problem) -> Gram:
    return Gram(problem.gram(), problem.cross().T)


@compiled
def _cross(X: jax.Array, y: jax.Array) -> jax.Array:
    return dot(y.T, X)


def _tolerance(solver: CoordinateDescent, problem: Problem) -> jax.Array:
    default = 1e-13 if problem.dtype.itemsize == 8 else 0
    return jnp.asarray(default if solver.tol is None else solver.tol, problem.dtype)


@compiled
def _solution(
    problem: Problem, system: System, found: Minimum, gram: GramFactor | None
) -> tuple[jax.Array, Solution]:
    """θ as a stack of one, and the solution but for its loss."""
    coef = found.coef if gram is None else least_norm(problem, gram, found.coef)
    aliased = unpenalised(problem) if gram is None else gram.aliased
    aliased &= (problem.terms.lower < problem.terms.upper)[:, 0]
    done = found.converged & ~lacks_digits(problem, system, coef, aliased)
    theta, unknown = jnp.pad(coef, ((0, 1), (0, 0))), jnp.full((), jnp.nan, coef.dtype)
    status, gap = flag(~done, Status.NOT_CONVERGED), jnp.where(done, 0, unknown)
    return theta[None], Solution(
        problem.coefficients(theta), unknown, status, found.steps, gap, aliased=aliased
    )


@compiled
def _with_loss(problem: Problem, solution: Solution, losses: jax.Array) -> Solution:
    return replace(solution, loss=problem.reported(losses[0]))
