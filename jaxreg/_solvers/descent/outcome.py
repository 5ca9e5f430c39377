"""From the last parameters to a solution: the final loss, the gap, and whether the run diverged."""

import jax
import jax.numpy as jnp
from jax import lax

from ..._core.block import split
from ..._core.linalg import dot, epsilon, ratio
from ..._core.step import update
from ..gram import GramFactor, by_cholesky, least_norm
from ..mean_loss import Quadratic
from ..problem import Problem
from .manual import Manual, converted
from .method import Method

_BLOWN_UP = 100
"""A run that ends this many times above its start, and above all-zero parameters, has diverged."""
_BLOWN_UP_BY_OPTIMIZER = 10_000
"""Adam and its kin may overshoot that far in their first steps, and come back."""


def objectives(problem: Problem, thetas: jax.Array, losses: jax.Array) -> jax.Array:
    """From `mean_losses`, and so with that at 0 last."""
    terms, thetas = problem.theta_terms, jnp.pad(thetas, ((0, 1), (0, 0), (0, 0)))
    return losses.sum(axis=1) + (0 if terms is None else jax.vmap(terms.value)(thetas))


def has_diverged(
    method: Method, theta: jax.Array, objective: jax.Array, ceiling: jax.Array, batched: bool
) -> jax.Array:
    """Also if the growth has not yet overflowed."""
    overflowed = ~jnp.isfinite(objective)
    if not isinstance(method, Manual):
        return overflowed
    rule, problem = method.update, method.problem
    if rule.is_constant and not batched and problem.is_quadratic:
        return overflowed | _is_unstable(method, theta)
    if rule.is_constant and not batched and problem.spec.loss.quadratic:
        return overflowed | (objective > 1.01 * ceiling)
    limit = _BLOWN_UP if rule.optimizer is None else _BLOWN_UP_BY_OPTIMIZER
    # A user's loss may be negative, and then gives nothing to measure growth by.
    return overflowed | ((ceiling > 0) & (objective > limit * ceiling))


def _is_unstable(method: Manual, theta: jax.Array) -> jax.Array:
    """Whether the next step would climb. On a quadratic, no stable rate ever does."""
    quadratic, terms = Quadratic.of(method.problem), method.problem.theta_terms
    moved = update(
        theta, quadratic.gradient(theta), method.update.rate_at(jnp.int32(0), theta.dtype), terms
    )
    length = jnp.abs(moved - theta).max()
    move = ratio(moved - theta, length)
    bend = dot(quadratic.gram, move) + (0 if terms is None else terms.l2 * move)
    real = length > 1000 * epsilon(move) * jnp.abs(theta).max()
    return real & (method.update.rate * (move * bend).sum() > 2 * (move**2).sum())


def gap_and_rank(
    problem: Problem, theta: jax.Array, gram: GramFactor | None, converged: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The gap is known where the moments give it, and where the run converged."""
    problem, theta = lax.stop_gradient((problem, theta))
    unknown = jnp.where(converged, 0, jnp.nan).astype(theta.dtype)
    if not problem.has_gram:
        return unknown, jnp.int32(-1)
    doubtful = jnp.bool_(False)
    if gram is None:
        gram, doubtful = by_cholesky(problem)
    rank = jnp.where(doubtful, -1, gram.rank)
    if not problem.is_quadratic or not problem.penalty.smooth:
        return unknown, rank
    standard = problem.standardized()
    theta = converted(theta, problem, standard)
    quadratic = Quadratic.of(standard)
    coef, intercept = split(quadratic.gradient(theta))
    coef += standard.terms.l2 * theta[:-1]
    excess = (dot(gram.root.T, coef) ** 2).sum(axis=0) + intercept**2
    gap = ratio(standard.reported(excess), standard.reported(quadratic.squares))
    return jnp.where(doubtful, unknown, gap), rank


def of_least_norm(problem: Problem, theta: jax.Array, gram: GramFactor | None) -> jax.Array:
    """Of all parameters that predict alike, those of least norm in the user's scaled units."""
    if not problem.penalty.smooth:
        return theta
    if problem.spec.loss.coupled:
        theta -= theta.mean(axis=1, keepdims=True)
    return theta if gram is None else theta.at[:-1].set(least_norm(problem, gram, theta[:-1]))
