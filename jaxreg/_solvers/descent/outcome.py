"""From the last parameters to a solution: the final loss, the gap, and whether the run diverged."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ..._core.block import Block
from ..._core.linalg import column_sums, dot, epsilon, ratio
from ..._core.losses import Multinomial, Squared
from ..._core.rows import Rows
from ..geometry import Geometry, by_cholesky
from ..problem import Problem
from .sources import Quadratic, has_quadratic, point_at, split
from .textbook import Textbook, converted
from .updates import regulariser_of

_BLOWN_UP = 100
"""A run that ends this many times above its start, and above all-zero parameters, has diverged."""
_BLOWN_UP_BY_OPTIMIZER = 10_000
"""Adam and its kin may overshoot that far in their first steps, and come back."""


def mean_losses(problem: Problem, rows: Rows, thetas: jax.Array) -> jax.Array:
    """Each target's mean loss at each of these parameters and last at 0, in at most one pass."""
    if has_quadratic(problem) and not rows.traced:
        losses, cancelled = _from_moments(problem, thetas)
        if not cancelled:
            return losses
    return rows.fold(_loss_shares, problem, thetas)


def _loss_shares(block: Block, problem: Problem, thetas: jax.Array) -> jax.Array:
    block = problem.scale(block)
    linears = [block.linear(split(theta)) for theta in thetas]
    linears.append(jnp.zeros_like(linears[0]) + (0 if block.offset is None else block.offset))
    totals = [column_sums(block.weigh(problem.loss(linear, block.y))) for linear in linears]
    return jnp.stack(totals) / problem.moments.weight


@jax.jit
def _from_moments(problem: Problem, thetas: jax.Array) -> tuple[jax.Array, jax.Array]:
    quadratic, thetas = Quadratic.of(problem), _and_zero(thetas)
    losses = jax.vmap(lambda theta: quadratic.losses(quadratic.slope(None, theta)[1]))(thetas)
    terms = quadratic.squares + dot(jnp.diag(quadratic.gram), thetas[0] ** 2)
    return losses, (losses[0] < epsilon(terms) ** 0.3 * terms).any()


def _and_zero(thetas: jax.Array) -> jax.Array:
    return jnp.pad(thetas, ((0, 1), (0, 0), (0, 0)))


def objectives(problem: Problem, thetas: jax.Array, losses: jax.Array) -> jax.Array:
    penalty, thetas = regulariser_of(problem), _and_zero(thetas)
    return losses.sum(axis=1) + (0 if penalty is None else jax.vmap(penalty.terms.value)(thetas))


def has_diverged(
    method: Any, theta: jax.Array, objective: jax.Array, ceiling: jax.Array, batched: bool
) -> jax.Array:
    """Also if the growth has not yet overflowed."""
    overflowed = ~jnp.isfinite(objective)
    if not isinstance(method, Textbook):
        return overflowed
    update, problem = method.update, method.problem
    if update.is_constant and not batched and has_quadratic(problem):
        return overflowed | _is_unstable(method, theta)
    if update.is_constant and not batched and isinstance(problem.goal.loss, Squared):
        return overflowed | (objective > 1.01 * ceiling)
    limit = _BLOWN_UP if update.optimizer is None else _BLOWN_UP_BY_OPTIMIZER
    # A user's loss may be negative, and then has no natural yardstick.
    return overflowed | ((ceiling > 0) & (objective > limit * ceiling))


def _is_unstable(method: Textbook, theta: jax.Array) -> jax.Array:
    """Whether the next step would climb. On a quadratic, no stable rate ever does."""
    quadratic, penalty = Quadratic.of(method.problem), regulariser_of(method.problem)
    moved = method.update.apply(theta, (), jnp.int32(0), quadratic, None, penalty)[0]
    length = jnp.abs(moved - theta).max()
    move = ratio(moved - theta, length)
    bend = dot(quadratic.gram, move) + (0 if penalty is None else penalty.terms.l2 * move)
    real = length > 1000 * epsilon(move) * jnp.abs(theta).max()
    return real & (method.update.rate * (move * bend).sum() > 2 * (move**2).sum())


def gap_and_rank(
    problem: Problem, theta: jax.Array, geometry: Geometry | None, converged: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The gap is known where the moments give it, and where the run converged."""
    problem, theta = lax.stop_gradient((problem, theta))
    unknown = jnp.where(converged, 0, jnp.nan).astype(theta.dtype)
    if problem.moments.correlation is None:
        return unknown, jnp.int32(-1)
    doubtful = jnp.bool_(False)
    if geometry is None:
        geometry, doubtful = by_cholesky(problem)
    rank = jnp.where(doubtful, -1, geometry.rank)
    if not has_quadratic(problem) or not problem.penalty.smooth:
        return unknown, rank
    standard = problem.standardized()
    theta = converted(theta, problem, standard)
    coef, intercept = split(point_at(standard, None, theta).gradient)  # type: ignore[arg-type]
    coef += standard.terms.l2 * theta[:-1]
    excess = (dot(geometry.root.T, coef) ** 2).sum(axis=0) + intercept**2
    null = Quadratic.of(standard).squares
    gap = ratio(standard.reported(excess), standard.reported(null))
    return jnp.where(doubtful, unknown, gap), rank


def of_least_norm(problem: Problem, theta: jax.Array, geometry: Geometry | None) -> jax.Array:
    """Of all parameters that predict alike, those of least norm in the user's scaled units."""
    if not problem.penalty.smooth:
        return theta
    if isinstance(problem.goal.loss, Multinomial):
        theta -= theta.mean(axis=1, keepdims=True)
    if geometry is None:
        return theta
    coef = theta[:-1]
    image = dot(problem.gram(), coef) + problem.terms.l2 * coef
    dependent = (geometry.aliased & problem.usable).any()
    return theta.at[:-1].set(jnp.where(dependent, geometry.solve(image), coef))
