"""When descent has arrived: judged on the coefficients, as the loss flattens long before."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ..._core.linalg import epsilon, ratio
from ..._runtime.programs import compiled
from ..gram import GramFactor
from ..mean_loss import Quadratic, Slope
from ..problem import Problem

_LOOSEST = 1e-3
"""Where rounding hides the optimum by more than this share, the run does not count as converged."""


class Spectrum(NamedTuple):
    """Bounds on the nonzero eigenvalues of the standardized Gram, with its intercept."""

    least: jax.Array
    greatest: jax.Array


@compiled
def spectrum_of(problem: Problem, gram: GramFactor | None) -> Spectrum:
    if gram is None:  # Too wide for a Gram. The trace bounds it, and the steps find the rest.
        one = jnp.ones((), problem.dtype)
        return Spectrum(one, one + problem.usable.sum().astype(one.dtype))
    matrix = Quadratic.of(problem.standardized()).gram
    greatest = jnp.minimum(jnp.abs(matrix).sum(axis=0).max(), jnp.linalg.norm(matrix))
    return Spectrum(1 / jnp.maximum((gram.root**2).sum(), 1), jnp.maximum(greatest, 1))


def default_tolerance(dtype: Any) -> float:
    return 1e-9 if dtype == jnp.float64 else 1e-6


def proximal_move(
    anchor: jax.Array, move: jax.Array, rate: jax.Array, problem: Problem
) -> jax.Array:
    """The proximal step from `anchor + move`, less `anchor`: a small move keeps all its digits."""
    if (terms := problem.theta_terms) is None:
        return move
    l1, l2, lower, upper = terms
    target = anchor + move
    move = (move - rate * (l1 * jnp.sign(target) + l2 * anchor)) / (1 + rate * l2)
    if problem.penalty.smooth:
        return move
    move = jnp.where((jnp.abs(target) <= rate * l1) & (l1 > 0), -anchor, move)
    return jnp.clip(move, lower - anchor, upper - anchor)


def has_arrived(
    problem: Problem,
    theta: jax.Array,
    slope: Slope,
    spectrum: Spectrum,
    tolerance: Any,
    flattest: Any = jnp.inf,
) -> jax.Array:
    """Whether the gradient, over the least curvature, is within `tolerance` of the parameters.

    `flattest` is the least curvature met on the way, which the Gram alone cannot tell for a loss
    other than squared.
    """
    eps, norm = epsilon(theta), jnp.linalg.norm(theta)
    curvature, pull = slope.curvature.mean(), slope.pull.mean()
    steepest = spectrum.greatest * jnp.maximum(curvature, eps)
    move = proximal_move(theta, -slope.gradient / steepest, 1 / steepest, problem)
    length = jnp.linalg.norm(move) * steepest
    # The residuals' size stands in for that of parameters whose optimum is 0.
    size = norm + 0.01 * ratio(pull, curvature)
    reach = jnp.minimum(spectrum.least * curvature, flattest) * size
    noise = 2 * eps * (steepest * norm + pull)
    near = length <= jnp.maximum(tolerance * reach, jnp.minimum(noise, _LOOSEST * reach))
    if problem.spec.loss.classifies:  # Between separated classes, the gradient rounds to 0.
        near &= curvature > 10 * eps
    return near & jnp.isfinite(length + norm)
