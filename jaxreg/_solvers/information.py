"""What a fit with no penalty keeps, so that it can give limits without its rows."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .._core import step
from .._core.block import Block
from .._core.design import Design
from .._core.linalg import dot, epsilon, inverse_transposed, ratio, root
from .._core.rows import Rows, fused
from .._runtime.programs import compiled
from .glm.hessian import HessianSums, Whitening, hessian_of, hessian_sums
from .glm.objectives import Objective
from .gram import GramFactor, factor_gram
from .mean_loss import Quadratic
from .problem import Coefficients, Problem
from .solver import Solution, Solver

FARTHEST = 0.1
"""In standard errors, how far any combination of the coefficients may be from its optimum."""

_MOST_FEATURES = 2048
"""For more, the Hessian would cost a GLM more than its fit."""


class _Sums(NamedTuple):
    hessian: HessianSums
    gradient: jax.Array
    pearson: jax.Array


def with_information(solver: Solver, problem: Problem, rows: Rows, solution: Solution) -> Solution:
    """It costs a GLM one pass. A descent that is traced, as those of a sweep are, goes without."""
    loss = problem.spec.loss
    if solution.root is not None or problem.spec.penalty is not None or not problem.has_gram:
        return solution
    if not loss.is_likelihood or loss.coupled or problem.n_features > _MOST_FEATURES:
        return solution
    if solver.stepwise and (rows.traced or not (loss.quadratic or solver.converges)):
        return solution
    coefs = solution.coefs
    if rows.traced:
        problem, rows, coefs = lax.stop_gradient((problem, rows, coefs))
    gram = factor_gram(problem, rows)
    found = (
        _of_squares(problem, gram, coefs) if loss.quadratic else _of_glm(rows, problem, gram, coefs)
    )
    return replace(solution, root=found[0], residual_sd=found[1], information=found[2])


@compiled
def _of_squares(problem: Problem, gram: GramFactor, coefs: Coefficients) -> tuple:
    problem = problem.standardized()
    quadratic, theta = Quadratic.of(problem), problem.theta(coefs)
    gradient, squares = quadratic.gradient(theta), 2 * quadratic.loss(theta)
    excess = (dot(gram.root.T, gradient[:-1]) ** 2).sum(axis=0) + gradient[-1] ** 2
    return *_judged(problem, gram, squares, excess), None


@fused
def _of_glm(rows: Rows, problem: Problem, gram: GramFactor, coefs: Coefficients) -> tuple:
    objective, theta, basis = _prepared(problem, gram, coefs)
    return _inverted(objective, gram, basis, rows.fold(_sums, objective, theta, basis))


@compiled
def _prepared(
    problem: Problem, gram: GramFactor, coefs: Coefficients
) -> tuple[Objective, jax.Array, Whitening]:
    problem = problem.standardized()
    objective = Objective(problem, problem.loss)
    return objective, objective.pack(problem.theta(coefs)), Whitening.of(problem, gram)


def _sums(block: Block[Design], objective: Objective, theta: jax.Array, basis: Whitening) -> _Sums:
    (batch, linear), loss = objective.predict(block, theta), objective.loss
    squares = ratio(loss.gradient(linear, batch.y) ** 2, loss.curvature(linear, loss.mean(linear)))
    hessian = hessian_sums(block, objective, theta, basis, expected=True)
    return _Sums(hessian, step.gradient(batch, loss, linear), batch.total(squares))


@compiled
def _inverted(objective: Objective, gram: GramFactor, basis: Whitening, sums: _Sums) -> tuple:
    problem, unused = objective.problem, ~basis.matrix.any(axis=0)

    def inverse_root(hessian: jax.Array) -> jax.Array:
        lower = lax.linalg.cholesky(hessian + jnp.diag(unused), symmetrize_input=False)
        return dot(basis.matrix, inverse_transposed(lower)) * ~unused

    roots = jax.vmap(inverse_root)(hessian_of(objective, sums.hessian, basis))
    excess = ((roots * sums.gradient.T[:, :, None]).sum(axis=1) ** 2).sum(axis=1)
    units = jnp.append(problem.factor, 1)[:, None]
    return *_judged(problem, gram, sums.pearson, excess), jnp.roll(roots * units, 1, axis=1)


def _judged(problem: Problem, gram: GramFactor, pearson: jax.Array, excess: jax.Array) -> Any:
    """`Solution.root` and `residual_sd`, for a deviance that is `excess` above its least."""
    noise = (pearson if problem.spec.loss.has_dispersion else 1) / problem.moments.count
    is_near = excess <= FARTHEST**2 * noise + (100 * epsilon(excess)) ** 2
    deviation = jnp.where(is_near, root(pearson) * problem.y_scaler.scale, jnp.nan)
    return gram.root * problem.factor[:, None], deviation
