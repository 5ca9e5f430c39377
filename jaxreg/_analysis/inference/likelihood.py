"""The log-likelihood: that of a model which predicts every row exactly, less half the deviance."""

import jax
import jax.numpy as jnp
import numpy as np

from ..._core.block import Block
from ..._core.loss import Loss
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
    # A weight can only be a number of trials, or an exposure, if y is no whole number itself.
    discrete = not optimum.has_dispersion
    return np.where(sample.counts | (discrete & (fractions == 0)), as_copies, as_means) - lost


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
