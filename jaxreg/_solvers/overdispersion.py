"""Estimating the θ of a negative binomial: solve for the coefficients and for θ in turn.

The two are orthogonal, so a few rounds do. θ is sought by Newton's method on its logarithm, with
the likelihood's derivatives from autodiff.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._core.block import Block
from .._core.linalg import epsilon, ratio
from .._core.losses import LIKE_POISSON
from .._core.rows import Rows, fused, repeat
from .._core.status import FAILED, Status, flag
from .._core.step import linear_prediction
from .._runtime.modes import in_usual_modes
from .._runtime.programs import compiled
from .glm.newton import Newton
from .glm.newton_cg import NewtonCG
from .implicit import at_optimum, solved
from .problem import Coefficients, Problem
from .solver import Run, Solution, Solver

_MOST_ROUNDS = 100
_LEAST = 1e-8


class _Round(NamedTuple):
    theta: jax.Array
    """One for each target."""
    coefs: Any
    turns: jax.Array
    go_on: Any


def solve_with_theta(
    solver: Solver, problem: Problem, rows: Rows, run: Run, validation: Rows | None = None
) -> tuple[Problem, Solution]:
    """The problem with its θ, and the solver's solution of that."""
    fixed, data, pilot, start = (
        lax.stop_gradient((problem, rows, solver, run.start))
        if rows.traced
        else (problem, rows, solver, run.start)
    )
    if solver.stepwise:  # It then takes its own steps from its own start, with θ known.
        pilot = Newton() if problem.has_gram and problem.n_features <= 1024 else NewtonCG()

    def turn(state: _Round, pilot: Any = pilot) -> _Round:
        found = pilot.solve(with_theta(fixed, state.theta), data, Run(start=state.coefs), None)
        theta = _best_theta(data, fixed, found.coefs, state.theta)
        return _next_round(fixed, state, theta, found.coefs, found.status)

    state = _first_round(fixed)._replace(coefs=start)
    if start is None:  # The first θ is only a guess, which a rough fit will do for.
        rough: Any = pilot
        state = turn(state, replace(rough, tol=1e-3))._replace(go_on=np.True_)
    state = repeat(data, lambda state: state.go_on, turn, state)
    theta = _differentiable(state.theta, state.coefs, problem, rows) if rows.traced else state.theta
    problem = with_theta(problem, theta)
    solution = solved(solver, problem, rows, replace(run, start=state.coefs), validation)
    status = solution.status | flag(state.turns >= _MOST_ROUNDS, Status.NOT_CONVERGED)
    return problem, replace(solution, status=status, estimate=theta)


def with_theta(problem: Problem, theta: Any) -> Problem:
    return replace(problem, spec=replace(problem.spec, loss=problem.spec.loss.with_estimate(theta)))


def _sizes(problem: Problem) -> tuple[jax.Array, jax.Array]:
    """Each target's mean and variance."""
    p = problem.n_features
    return problem.moments.mean[p:], problem.moments.spread[p:] ** 2


@compiled
def _first_round(problem: Problem) -> _Round:
    mean, variance = _sizes(problem)
    theta = jnp.clip(mean**2 / jnp.maximum(variance - mean, 0.1 * mean), 0.1, 100)
    return _Round(jnp.nan_to_num(theta, nan=1), None, jnp.int32(0), jnp.array(True))


@compiled
def _next_round(
    problem: Problem, state: _Round, theta: jax.Array, coefs: Coefficients, status: Any
) -> _Round:
    moves = (_change(problem, state.theta, theta) > max(1e-8, 200 * epsilon(theta))).any()
    go_on = moves & (status & FAILED == 0) & (state.turns + 1 < _MOST_ROUNDS)
    return _Round(theta, coefs, state.turns + 1, go_on)


def _change(problem: Problem, old: jax.Array, new: jax.Array) -> jax.Array:
    """That of the variance of a large count, as a share of it."""
    mean, variance = _sizes(problem)
    large = 1 + mean + variance**0.5
    return jnp.abs(jnp.log((1 + large / new) / (1 + large / old)))


@fused
def _best_theta(rows: Rows, problem: Problem, coefs: Coefficients, theta: jax.Array) -> jax.Array:
    """That of the greatest likelihood for these coefficients."""

    def step(state: _Round) -> _Round:
        return _newton_step(problem, state, *rows.fold(_slopes, problem, coefs, state.theta))

    return repeat(rows, lambda state: state.go_on, step, _restart(problem, theta)).theta


def _faint(problem: Problem) -> jax.Array:
    """The θ above which the likelihood is a parabola in 1/θ."""
    mean, variance = _sizes(problem)
    return epsilon(mean) ** -0.25 * (1 + mean + variance**0.5)


@compiled
def _restart(problem: Problem, theta: jax.Array) -> _Round:
    theta = jnp.where(theta < LIKE_POISSON, theta, _faint(problem))
    return _Round(theta, None, jnp.int32(0), jnp.array(True))


@compiled
def _newton_step(problem: Problem, state: _Round, slope: jax.Array, bend: jax.Array) -> _Round:
    step = jnp.clip(jnp.where(bend < 0, -slope / bend, 3 * jnp.sign(slope)), -3, 3)
    # On a parabola in 1/θ, the step is over a half just if its top is below 0.
    is_poisson = ((state.theta >= _faint(problem)) & (step > 0.5)) | (state.theta >= LIKE_POISSON)
    theta = jnp.where(is_poisson, LIKE_POISSON, jnp.maximum(state.theta * jnp.exp(step), _LEAST))
    moves = (jnp.abs(step) > epsilon(theta) ** 0.3) & ~is_poisson
    return _Round(theta, None, state.turns + 1, moves.any() & (state.turns < 50))


def _slopes(
    block: Block, problem: Problem, coefs: Coefficients, theta: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """A kernel: the first two derivatives of the mean log-likelihood by log θ."""
    batch, ones = problem.scale(block), jnp.ones_like(theta)
    linear = linear_prediction(batch, problem.theta(coefs))

    def likelihood(logs: jax.Array) -> Any:
        loss: Any = problem.spec.loss.with_estimate(jnp.exp(logs))
        return loss.log_density(batch.y, 1) - loss(linear, batch.y)

    def slope(logs: jax.Array) -> jax.Array:
        return jax.jvp(likelihood, (logs,), (ones,))[1]

    first, second = jax.jvp(slope, (jnp.log(theta),), (ones,))
    return batch.total(first), batch.total(second)


@jax.custom_jvp
def _differentiable(theta: Any, coefs: Coefficients, problem: Problem, rows: Rows) -> jax.Array:
    return theta


@_differentiable.defjvp
@in_usual_modes
def _differentiable_jvp(primals: tuple, tangents: tuple) -> tuple:
    """θ moves so that the likelihood's slope stays 0, with the coefficients following it."""
    theta, (_, coefs, problem, rows) = _differentiable(*primals), primals

    def slope(theta: jax.Array, problem: Problem, rows: Rows) -> jax.Array:
        found = Solution(coefs, jnp.zeros((), theta.dtype))
        following = at_optimum(found, with_theta(problem, theta), rows).coefs
        return rows.fold(_slopes, problem, following, theta)[0]

    bend = jax.jvp(lambda at: slope(at, problem, rows), (theta,), (jnp.ones_like(theta),))[1]
    push = jax.jvp(lambda *data: slope(theta, *data), (problem, rows), tangents[2:])[1]
    return theta, push * jnp.where(theta < LIKE_POISSON, ratio(-1, bend), 0)
