"""The log-likelihood: that of a model which predicts every row exactly, less half the deviance."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln, xlogy

from ..._core.block import Block
from ..._core.losses import Gamma, Logistic, Loss, Multinomial, Poisson, Squared, Tweedie
from ..._core.pytrees import pytree, static
from .optimum import Optimum

_TERMS = 48


def log_likelihood(optimum: Optimum) -> np.ndarray:
    """For each target. NaN for a loss that has no density to evaluate."""
    sample, loss = optimum.sample, optimum.sample.model.loss
    if isinstance(loss, Squared):  # At the variance that maximises it.
        with np.errstate(divide="ignore"):
            variance = np.log(optimum.deviance * optimum.weight / optimum.n_obs)
        total = (
            -optimum.n_obs / 2 * (variance + 2 * np.log(optimum.y_scale) + np.log(2 * np.pi) + 1)
        )
        if not sample.weighted or sample.counts:
            return total
        if (logs := sample.log_weights) is None:
            logs = float(optimum.rows.fold(_log_weights)) + optimum.n_obs * np.log(
                sample.weight_unit
            )
        return total + logs / 2
    with np.errstate(divide="ignore", invalid="ignore"):
        lost = optimum.deviance / (2 * optimum.noise)
    if isinstance(loss, Multinomial):
        return -lost
    if (density := _density_of(loss)) is None:
        return np.full(len(lost), np.nan)
    dtype = optimum.point.params.coef.dtype
    dispersion = optimum.dispersion.astype(dtype)
    unit = dtype.type(sample.weight_unit)
    saturated = _Saturated(density, optimum.point.problem.goal.loss, dispersion, unit)
    as_copies, as_means, fractions = np.asarray(optimum.rows.fold(_saturated, saturated), float)
    # A weight can only be a number of trials, or an exposure, if y is no whole number itself.
    discrete = not optimum.has_dispersion
    return np.where(sample.counts | (discrete & (fractions == 0)), as_copies, as_means) - lost


@pytree
class _Saturated:
    density: Callable[..., jax.Array] = static()
    loss: Loss
    dispersion: Any
    weight_unit: Any


def _saturated(block: Block, model: _Saturated) -> jax.Array:
    """The log-likelihood if a row is as many copies as its weight, and if it is their mean.

    Last comes the number of values of y that are not whole.
    """
    y, weights = block.y, block.weights[:, None] * model.weight_unit
    as_copies = weights * model.density(y, jnp.ones_like(y) / model.dispersion, model.loss)
    as_means = model.density(y, weights / model.dispersion, model.loss)
    return jnp.where(weights > 0, jnp.stack([as_copies, as_means, y % 1 != 0]), 0).sum(axis=1)


def _log_weights(block: Block) -> jax.Array:
    return jnp.log(jnp.where(block.weights > 0, block.weights, 1)).sum()


def _density_of(loss: Loss) -> Callable[..., jax.Array] | None:
    """The log density of y at its own mean, given its precision."""
    if isinstance(loss, Tweedie):
        power = float(loss.power)  # type: ignore[arg-type]
        return _gamma if power == 2 else _tweedie if 1 < power < 2 else None
    return {Logistic: _binomial, Poisson: _poisson, Gamma: _gamma}.get(type(loss))


def _binomial(y: jax.Array, trials: jax.Array, loss: Loss) -> jax.Array:
    ways = gammaln(trials + 1) - gammaln(trials * y + 1) - gammaln(trials * (1 - y) + 1)
    # One trial has no ways to count, so a share of it stands for that many rows of 0 and 1.
    ways = jnp.where((y == 0) | (y == 1) | (trials == 1), 0, ways)
    return ways + trials * (xlogy(y, y) + xlogy(1 - y, 1 - y))


def _poisson(y: jax.Array, exposure: jax.Array, loss: Loss) -> jax.Array:
    count = y * exposure
    return xlogy(count, count) - count - gammaln(count + 1)


def _gamma(y: jax.Array, precision: jax.Array, loss: Loss) -> jax.Array:
    return precision * (jnp.log(precision) - 1) - gammaln(precision) - jnp.log(y)


def _tweedie(y: jax.Array, precision: jax.Array, loss: Tweedie) -> jax.Array:
    """y is the sum of a Poisson number of Gamma amounts, so sum over the likely numbers."""
    power = jnp.asarray(loss.power)
    shape = (2 - power) / (power - 1)
    expected = precision * y ** (2 - power) / (2 - power)
    # Over many terms the summand is a smooth bell, whose sum needs only every few of them.
    stride = jnp.maximum(jnp.floor(jnp.sqrt(expected / (1 + shape)) / 1.3), 1)
    first = jnp.maximum(jnp.round(expected) - stride * (_TERMS // 2), 1)
    numbers = first[..., None] + stride[..., None] * jnp.arange(_TERMS, dtype=y.dtype)
    rate = (jnp.log(expected) + shape * jnp.log(shape * expected))[..., None]
    terms = numbers * rate - gammaln(numbers + 1) - gammaln(shape * numbers)
    series = jax.nn.logsumexp(terms, axis=-1) + jnp.log(stride)
    return jnp.where(y > 0, series - (1 + shape) * expected - jnp.log(y), 0)
