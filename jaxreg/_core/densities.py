"""The log density of y where its mean is y itself, given its precision, for each family."""

import math

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln, xlogy

_TERMS = 48


def binomial(y: jax.Array, trials: jax.Array) -> jax.Array:
    ways = gammaln(trials + 1) - gammaln(trials * y + 1) - gammaln(trials * (1 - y) + 1)
    # One trial has no ways to count, so a share of it stands for that many rows of 0 and 1.
    ways = jnp.where((y == 0) | (y == 1) | (trials == 1), 0, ways)
    return ways + trials * (xlogy(y, y) + xlogy(1 - y, 1 - y))


def poisson(y: jax.Array, exposure: jax.Array) -> jax.Array:
    count = y * exposure
    return xlogy(count, count) - count - gammaln(count + 1)


def negative_binomial(y: jax.Array, theta: jax.Array) -> jax.Array:
    """The log-gamma function's values would cancel for a large θ, so their difference is written
    out: eight steps up, and then Stirling's series."""

    def series(z: jax.Array) -> jax.Array:
        terms = jnp.array([1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12], y.dtype)
        return jnp.polyval(terms, 1 / z / z) / z

    def steps(first: int) -> jax.Array:
        return jnp.log(math.prod(1 + y / (theta + i) for i in range(first, first + 4)))

    high = theta + 8
    rising = (y + high - 0.5) * jnp.log1p(y / high) - y + y * jnp.log1p(8 / theta)
    rising += series(y + high) - series(high) - steps(0) - steps(4)
    return rising - (y + theta) * jnp.log1p(y / theta) + xlogy(y, y) - gammaln(y + 1)


def gamma(y: jax.Array, precision: jax.Array) -> jax.Array:
    return precision * (jnp.log(precision) - 1) - gammaln(precision) - jnp.log(y)


def tweedie(y: jax.Array, precision: jax.Array, power: jax.Array) -> jax.Array:
    """y is the sum of a Poisson number of Gamma amounts, so sum over the likely numbers."""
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
