"""The log-likelihood: that of a model which predicts every row exactly, less half the deviance."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from ..._core.block import Block
from ..._core.linalg import epsilon, ratio
from ..._core.loss import Loss
from ..._core.rows import Rows, fused, repeat
from ..._data.table import Table
from ..._runtime.programs import compiled
from ..._solvers.glm.objectives import null_theta
from ..._solvers.mean_loss import offset_alone
from ..._solvers.problem import Problem
from .optimum import Optimum


def log_likelihood(optimum: Optimum) -> np.ndarray:
    """For each target. NaN for a loss that has no density to evaluate."""
    sample, loss = optimum.sample, optimum.point.problem.spec.loss
    if loss.quadratic:  # At the variance that maximises it.
        with np.errstate(divide="ignore"):
            variance = np.log(optimum.deviance * optimum.weight / optimum.n_obs)
        total = (
            -optimum.n_obs / 2 * (variance + 2 * np.log(optimum.y_scale) + np.log(2 * np.pi) + 1)
        )
        return total if sample.counts else total + sample.new.data.log_weights() / 2
    with np.errstate(divide="ignore", invalid="ignore"):
        lost = optimum.deviance / (2 * optimum.noise)
    dtype = optimum.point.theta.dtype
    found = optimum.rows.fold(
        _saturated, loss, optimum.dispersion.astype(dtype), dtype.type(sample.weight_unit)
    )
    as_copies, as_means, fractions = np.asarray(found, float)
    if sample.model.provenance.has_trials:
        return as_copies + (sample.new.data.total(_log_ways, float.__add__) or 0) - lost
    # A weight can only be a number of trials, or an exposure, if y is no whole number itself.
    discrete = not optimum.has_dispersion
    return np.where(sample.counts | (discrete & (fractions == 0)), as_copies, as_means) - lost


def null_deviance(optimum: Optimum) -> np.ndarray:
    """For each target, that of the intercept and the offset alone, as `optimum.deviance` is."""
    if optimum.sample.model.loss.quadratic:
        return optimum.squares
    return 2 * np.asarray(_null_loss(optimum.rows, optimum.point.problem), float)


@fused
def _null_loss(rows: Rows, problem: Problem) -> Any:
    def step(state: tuple) -> tuple:
        return _scoring_step(problem, state, *rows.fold(_null_sums, problem, state[0]))

    start = (
        null_theta(rows, problem),
        np.zeros(len(problem.user_y_scale), problem.dtype),
        np.int32(200),
    )
    return repeat(rows, lambda state: state[2] > 0, step, start)[1]


def _null_sums(block: Block, problem: Problem, theta: jax.Array) -> tuple[jax.Array, ...]:
    batch, loss = problem.scale(block), problem.loss
    linear = offset_alone(batch, theta.shape[1]) + theta[-1]
    bend = jnp.maximum(loss.curvature(linear, batch.y), loss.curvature(linear, loss.mean(linear)))
    return tuple(map(batch.total, (loss(linear, batch.y), loss.gradient(linear, batch.y), bend)))


@compiled
def _scoring_step(problem: Problem, state: tuple, loss: Any, slope: Any, bend: Any) -> tuple:
    """θ, the loss before the step, and how many more steps to allow."""
    step = ratio(slope, bend) * problem.spec.intercept / (1 + problem.spec.loss.coupled)
    step = jnp.clip(step, -1, 1) if problem.spec.loss.is_built_in else step
    gains = (step * slope > epsilon(loss) * loss.max()).any()
    return state[0].at[-1].add(-step), loss, jnp.where(gains, state[2] - 1, 0)


def _log_ways(table: Table) -> float:
    """The weighted logarithm of the number of orders that the successes could have come in."""
    trials, weights, y = (
        np.ravel(np.asarray(a, float)) for a in (table.trials, table.weights, table.y)
    )
    count = np.round(y * trials)
    ways = -special.betaln(count + 1, trials - count + 1) - np.log1p(trials)
    return float(ways @ (weights / np.maximum(trials, 1)))


def _saturated(
    block: Block, loss: Loss, dispersion: jax.Array, weight_unit: jax.Array
) -> jax.Array:
    """The log-likelihood if a row is as many copies as its weight, and if it is their mean.

    Last comes the number of values of y that are not whole.
    """
    y, weights = block.y, block.weights[:, None] * weight_unit

    def density(precision: jax.Array) -> jax.Array:
        found = loss.log_density(y, precision)
        return jnp.full_like(y, jnp.nan) if found is None else found

    sums = (
        weights * density(jnp.ones_like(y) / dispersion),
        density(weights / dispersion),
        y % 1 != 0,
    )
    return jnp.where(weights > 0, jnp.stack(sums), 0).sum(axis=1)
