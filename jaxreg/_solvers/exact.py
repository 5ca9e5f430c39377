"""Least squares and ridge regression, solved directly."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from .._core.block import Block
from .._core.linalg import dot, epsilon, ratio, root, with_floor
from .._core.loss import Loss
from .._core.rows import Access, Rows
from .._runtime.messages import InputError, RankWarning, warn
from .._runtime.programs import compiled
from .._runtime.pytrees import pytree
from .gram import GramFactor, cholesky_limit, factor_gram
from .mean_loss import Quadratic, loss_shares
from .problem import Coefficients, Problem, Spec
from .refinement import Estimate, refine
from .solver import Run, Solution, Solver

MANY_ROWS = 2**30
"""So many that a pass is asked for only where digits are lost."""
_SMALL = 2**15
"""Up to this many cells, the last digits cost so little that they are sought..."""
_MOST_ROUNDINGS = 256
"""...whenever some parameter may be off by more than this many times its own rounding."""


@pytree
class Exact(Solver):
    """The optimum of squared loss, with no penalty or a ridge, from one pass over the rows.

    Further passes are made only where digits or the rank are at stake.
    """

    def needs_rows(self, loss: Loss) -> bool:
        return not loss.quadratic

    def check(self, spec: Spec, n_rows: int, run: Run, validating: bool) -> None:
        if not spec.loss.quadratic:
            raise InputError(
                "`Exact()` solves squared loss only; use `Newton()`, or `solver=None`."
            )
        if spec.penalty is not None and not spec.penalty.smooth:
            raise InputError("`Exact()` takes no L1 penalty or bounds; use `CoordinateDescent()`.")

    def solve(self, problem: Problem, rows: Rows, run: Run, validation: Rows | None) -> Solution:
        if not problem.has_gram:
            return _solve_wide(problem, rows.whole())
        gram = factor_gram(problem, rows)
        n_rows = rows.n_rows if rows.access == Access.RANDOM else MANY_ROWS
        problem, estimate, plainly, exactly = from_moments(problem, gram, n_rows)
        if rows.access == Access.NONE:
            _warn_of_few_digits(gram)
            return solution_of(problem, gram, estimate)
        if not (rows.traced and _is_small(n_rows, problem.n_features)):  # Which never needs it.
            estimate = refine(rows, problem, gram, estimate, plainly, exact=False)
        return solution_of(
            problem, gram, refine(rows, problem, gram, estimate, exactly, exact=True)
        )


@compiled
def from_moments(
    problem: Problem, gram: GramFactor, n_rows: Any
) -> tuple[Problem, Estimate, jax.Array, jax.Array]:
    """The standardized problem, its solution, and whether to refine that plainly or exactly."""
    problem = problem.standardized()
    quadratic, coef = Quadratic.of(problem), gram.solve(problem.cross())
    theta = jnp.pad(coef, ((0, 1), (0, 0)))
    estimate = Estimate(problem.coefficients(theta), 2 * quadratic.loss(theta))

    # The normal equations lose a factor of the condition number.
    plainly = (gram.condition > epsilon(coef) ** -0.25) | quadratic.cancels(
        theta, estimate.error / 2
    )
    at_stake = plainly | _drowned(problem, gram, coef, estimate.coefs)
    is_small = _is_small(n_rows, problem.spec.is_real.sum())
    exactly = (is_small & at_stake) | (gram.condition > cholesky_limit(coef))
    return problem, estimate, plainly & ~exactly & problem.valid, exactly & problem.valid


def _is_small(n_rows: Any, n_features: Any) -> Any:
    return n_rows <= _SMALL // (n_features + 1)


def _warn_of_few_digits(gram: GramFactor) -> None:
    if (condition := float(gram.condition)) > cholesky_limit(gram.root):
        warn(
            RankWarning(
                "Some features are so nearly dependent that their moments give only about {digits} "
                "digits of the coefficients. Fit on rows that can be read again, remove such a "
                "feature, or add a Ridge penalty.",
                digits=max(int(-math.log10(condition * epsilon(gram.root))), 0),
            )
        )


def _drowned(problem: Problem, gram: GramFactor, coef: jax.Array, coefs: Coefficients) -> jax.Array:
    """Whether the rounding of the large parameters reaches the last digits of a small one."""
    error = gram.condition * jnp.abs(coef).max(axis=0, initial=1) / _MOST_ROUNDINGS
    drowned = (problem.usable[:, None] & (jnp.abs(coef) < error)).any()
    if not problem.spec.intercept:
        return drowned
    reach = jnp.abs(problem.center * problem.factor).sum() * error * problem.y_scaler.scale
    return (
        drowned
        | (jnp.abs(coefs.intercept) < reach + jnp.abs(coefs.at_center) / _MOST_ROUNDINGS).any()
    )


@compiled
def solution_of(problem: Problem, gram: GramFactor, estimate: Estimate) -> Solution:
    return Solution(
        estimate.coefs,
        problem.reported(estimate.error / 2),
        gap=0.0,
        rank=gram.rank,
        aliased=gram.aliased,
        root=gram.root * problem.factor[:, None] if problem.spec.penalty is None else None,
        residual_sd=root(estimate.error) * problem.y_scaler.scale,
    )


@compiled
def _solve_wide(problem: Problem, block: Block) -> Solution:
    """From the singular values of the rows themselves, when there are far fewer than columns."""
    problem = problem.standardized()
    batch, ridge = problem.scale(block), problem.terms.l2[:, 0]
    roots = jnp.sqrt(batch.weights)[:, None]
    X, y = batch.X.features.dense() * roots, batch.y * roots
    # In units of the penalty, or else of the norm, every coefficient counts alike. Beside a
    # penalised one, a coefficient with no penalty is the limit of a very weak penalty.
    eps, penalised = epsilon(X), ridge.any()
    weakest = eps**0.75 * jnp.where(ridge > 0, ridge, 1).min()
    norm = problem.stretch[:, 0]
    unit = jnp.where(penalised, jnp.sqrt(jnp.where(ridge > 0, ridge, weakest)), norm)
    V, values, Ut = jnp.linalg.svd(with_floor((X / unit).T), full_matrices=False)
    kept = values > 100 * eps * values[0]
    inverse = jnp.where(penalised, values / (values**2 + 1), ratio(1, values * kept))
    coef = dot(V[: len(unit)], inverse[:, None] * dot(Ut, y)) / unit[:, None]
    theta = jnp.pad(coef, ((0, 1), (0, 0)))
    return Solution(
        problem.coefficients(theta),
        problem.reported(loss_shares(block, problem, theta[None])[0]),
        gap=0.0,
        rank=jnp.where(penalised, -1, kept.sum() + problem.spec.intercept),
        aliased=jnp.broadcast_to(~penalised, ridge.shape),
    )
