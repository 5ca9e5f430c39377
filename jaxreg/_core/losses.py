"""Per-row losses, each with its derivative G written by hand.

A loss is called as `loss(linear, y)` on arrays of one shape, where `linear` is the linear
prediction. Likelihood losses are half the unit deviance, so they are 0 at a perfect prediction.
"""

import math
from dataclasses import replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax.scipy.special import log_ndtr, ndtr, ndtri, xlogy
from jax.typing import ArrayLike

from .._runtime.messages import InputError
from .._runtime.pytrees import static
from . import densities
from .checks import require
from .loss import Corner, Loss

LIKE_POISSON = 1e15
"""The θ of counts that are not overdispersed."""


class _OfResidual(Loss):
    convex: ClassVar[bool] = True
    separates: ClassVar[bool] = False


class _Family(Loss):
    is_likelihood: ClassVar[bool] = True
    convex: ClassVar[bool] = True


class Squared(_OfResidual):
    """`(linear - y)**2 / 2`: least squares."""

    homogeneity = 2
    quadratic = is_likelihood = has_dispersion = canonical = True

    def __call__(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return (linear - y) ** 2 / 2

    def gradient(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return linear - y


class Huber(_OfResidual):
    """Squared for residuals up to `delta`, in y's units, and linear beyond: robust to outliers."""

    delta: ArrayLike
    homogeneity = 2

    def __call__(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        clipped = self.gradient(linear, y)
        return clipped * (linear - y - clipped / 2)

    def gradient(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.clip(linear - y, jnp.negative(self.delta), self.delta)

    def curvature(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return (jnp.abs(linear - y) <= self.delta).astype(linear.dtype)

    @property
    def corner(self) -> Corner:
        return Corner(self.delta, 0.5, self.delta)

    def rescaled(self, scale: jax.Array) -> Self:
        return replace(self, delta=self.delta / scale)

    def in_range(self) -> ArrayLike:
        return require(self.delta, lambda delta: delta > 0, "Huber's `delta` must be above 0")


class Quantile(_OfResidual):
    """The pinball loss, whose optimum is the `q` quantile of y. 0.5 gives the median."""

    q: ArrayLike = 0.5
    homogeneity = 1

    def __call__(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return self.gradient(linear, y) * (linear - y)

    def gradient(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return (linear > y).astype(linear.dtype) - self.q

    @property
    def corner(self) -> Corner:
        return Corner(0.5, self.q, None)

    def in_range(self) -> ArrayLike:
        return require(
            self.q, lambda q: (q > 0) & (q < 1), "Quantile's `q` must be between 0 and 1"
        )


class _Binomial(_Family):
    domain = "two class labels, or from 0 to 1 (counts need their trials, and shares take weights)"
    classifies = True

    def margin(self, change: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.where(y == 1, change, jnp.where(y == 0, -change, -jnp.abs(change)))

    def accepts(self, y: jax.Array) -> jax.Array:
        return (y >= 0) & (y <= 1)

    def label(self, linear: jax.Array) -> jax.Array:
        return (linear > 0).astype(linear.dtype)

    def log_density(self, y: jax.Array, precision: jax.Array) -> jax.Array:
        return densities.binomial(y, precision)

    @staticmethod
    def _least(y: jax.Array) -> jax.Array:
        """The log-likelihood of a share that is predicted exactly."""
        return xlogy(y, jnp.where(y > 0, y, 1)) + xlogy(1 - y, jnp.where(y < 1, 1 - y, 1))


class Logistic(_Binomial):
    """Log loss for two classes. y is two labels, proportions, or successes out of `trials`."""

    canonical = True
    ratio = "odds ratio"

    def __call__(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        likelier, odds = self._odds(linear)
        return jnp.log1p(odds) + (likelier - y) * linear + self._least(y)

    def gradient(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        likelier, odds = self._odds(linear)
        return (likelier - y) + (1 - 2 * likelier) * odds / (1 + odds)

    def curvature(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        _, odds = self._odds(linear)
        return odds / (1 + odds) ** 2

    def mean(self, linear: jax.Array) -> jax.Array:
        return jax.nn.sigmoid(linear)

    def link(self, mean: jax.Array) -> jax.Array:
        return jnp.log(mean) - jnp.log1p(-mean)

    def _odds(self, linear: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The likelier class and the odds against it, which keep digits that 1 - p would lose."""
        return self.label(linear), jnp.exp(jnp.where(linear > 0, -linear, linear))


class Probit(_Binomial):
    """As `Logistic`, with the normal distribution function for the probability."""

    def __call__(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return self._least(y) - y * log_ndtr(linear, 6) - (1 - y) * log_ndtr(-linear, 6)

    def gradient(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return (1 - y) * self._hazard(linear) - y * self._hazard(-linear)

    def curvature(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        up, down = self._hazard(linear), self._hazard(-linear)
        return jnp.clip((1 - y) * up * (up - linear) + y * down * (down + linear), 0, 1)

    def mean(self, linear: jax.Array) -> jax.Array:
        return ndtr(linear)

    def link(self, mean: jax.Array) -> jax.Array:
        return ndtri(mean)

    @staticmethod
    def _hazard(z: jax.Array) -> jax.Array:
        """The normal density over the tail above z."""
        return jnp.exp(-(z**2) / 2 - log_ndtr(-z, 6)) / math.sqrt(2 * math.pi)


class Multinomial(_Family):
    """Softmax log loss. `linear` is `(n, n_classes)` and y is an `(n, 1)` column of class numbers.

    `fit` finds the classes in y, except under a transform, where `n_classes` must be given.
    """

    n_classes: int | None = static(default=None)
    domain = "a class number from 0 to n_classes - 1"
    classifies = coupled = canonical = True
    ratio = "odds ratio"

    def __call__(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return jax.nn.logsumexp(linear, axis=-1, keepdims=True) - self._chosen(linear, y)

    def gradient(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return self.mean(linear) - self.observed(linear, y)

    def curvature(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        """The diagonal alone: the classes of a row are coupled."""
        return self.mean(linear) * (1 - self.mean(linear))

    def margin(self, change: jax.Array, y: jax.Array) -> jax.Array:
        return self._chosen(change, y) - change

    def mean(self, linear: jax.Array) -> jax.Array:
        return jax.nn.softmax(linear, axis=-1)

    def link(self, mean: jax.Array) -> jax.Array:
        return jnp.log(mean) - jnp.log(mean).mean(axis=-1, keepdims=True)

    def accepts(self, y: jax.Array) -> jax.Array:
        return (y >= 0) & (y < self.n_outputs(1)) & (y == y.round())

    def n_outputs(self, n_targets: int) -> int:
        if self.n_classes is None:
            raise InputError("Pass Multinomial(n_classes=...): traced labels cannot be counted.")
        return self.n_classes

    def with_classes(self, count: int | None) -> Self:
        return self if count is None else replace(self, n_classes=count)

    def observed(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return (y.reshape(-1, 1) == jnp.arange(linear.shape[-1], dtype=y.dtype)).astype(
            linear.dtype
        )

    def label(self, linear: jax.Array) -> jax.Array:
        return linear.argmax(axis=1, keepdims=True).astype(linear.dtype)

    def log_density(self, y: jax.Array, precision: jax.Array) -> jax.Array:
        return jnp.zeros_like(y)

    def _chosen(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.where(self.observed(linear, y) > 0, linear, 0).sum(axis=-1, keepdims=True)


class _LogLink(_Family):
    has_log_link = True
    ratio = "rate ratio"

    def margin(self, change: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.where(y == 0, -change, -jnp.abs(change))

    def mean(self, linear: jax.Array) -> jax.Array:
        return jnp.exp(linear)

    def link(self, mean: jax.Array) -> jax.Array:
        return jnp.log(mean)


class Poisson(_LogLink):
    """For counts and rates, with the log link."""

    domain = "at least 0"
    canonical = True

    def __call__(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.exp(linear) - y * (linear + 1) + xlogy(y, jnp.where(y > 0, y, 1))

    def gradient(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.exp(linear) - y

    def accepts(self, y: jax.Array) -> jax.Array:
        return y >= 0

    def log_density(self, y: jax.Array, precision: jax.Array) -> jax.Array:
        return densities.poisson(y, precision)


class NegativeBinomial(_LogLink):
    """For counts with a variance of μ + μ²/`theta`, with the log link.

    By default `fit` estimates theta by maximum likelihood, and `model.loss.theta` holds it. Counts
    that are not overdispersed get 1e15, and so the fit of `Poisson`.
    """

    theta: ArrayLike | None = None

    domain = "at least 0"

    def __call__(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        mean, theta, count = jnp.exp(linear), self._theta, jnp.where(y > 0, y, 1)
        shrunk = (1 + count / theta) * mean
        own = _log_ratio((1 + mean / theta) * count, shrunk, count - mean)
        return jnp.where(y > 0, y * own, 0) + theta * _log_ratio(mean + theta, y + theta, mean - y)

    def gradient(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return (jnp.exp(linear) - y) / (1 + jnp.exp(linear) / self._theta)

    def curvature(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        excess = 1 + jnp.exp(linear) / self._theta
        return jnp.exp(linear) / excess * ((1 + y / self._theta) / excess)

    def accepts(self, y: jax.Array) -> jax.Array:
        return y >= 0

    def in_range(self) -> ArrayLike:
        message = "NegativeBinomial's `theta` must be finite and above 0"
        return require(self._theta, lambda theta: (theta > 0) & (theta < math.inf), message)

    def log_density(self, y: jax.Array, precision: jax.Array) -> jax.Array:
        return densities.negative_binomial(y * precision, self._theta * precision)

    @property
    def needs_estimate(self) -> bool:
        return self.theta is None

    def with_estimate(self, theta: ArrayLike | None) -> Self:
        return self if theta is None else replace(self, theta=theta)

    @property
    def _theta(self) -> Any:
        return LIKE_POISSON if self.theta is None else self.theta


def _log_ratio(a: jax.Array, b: jax.Array, difference: jax.Array) -> jax.Array:
    """log(a / b), with all its digits whether they are close or far apart."""
    sign = jnp.where(difference < 0, -1, 1).astype(difference.dtype)
    return sign * jnp.log1p(sign * difference / jnp.where(difference < 0, a, b))


class Gamma(_LogLink):
    """For positive amounts whose deviation grows with their mean, with the log link."""

    domain = "above 0"
    separates = False
    has_dispersion = True

    def __call__(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return y * jnp.exp(-linear) + linear - jnp.log(y) - 1

    def gradient(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return 1 - y * jnp.exp(-linear)

    def accepts(self, y: jax.Array) -> jax.Array:
        return y > 0

    def log_density(self, y: jax.Array, precision: jax.Array) -> jax.Array:
        return densities.gamma(y, precision)


class Tweedie(_LogLink):
    """For a variance of mean**`power`, with the log link. Power 1 is Poisson and 2 is Gamma;
    between them, y may be 0 or a positive amount, as insurance claims are."""

    power: ArrayLike
    domain = "at least 0, and above 0 from power 2 on"
    convex = False
    has_dispersion = True

    def __call__(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        a, b = 1 - jnp.asarray(self.power), 2 - jnp.asarray(self.power)
        positive = jnp.where(y > 0, y, 1)
        excess = linear - jnp.log(positive)
        at_zero = jnp.exp(b * linear) / jnp.where(b == 0, 1, b)
        return jnp.where(y > 0, positive**b * (_growth(b, excess) - _growth(a, excess)), at_zero)

    def gradient(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return (jnp.exp(linear) - y) * jnp.exp((1 - jnp.asarray(self.power)) * linear)

    def accepts(self, y: jax.Array) -> jax.Array:
        return (y > 0) | ((y == 0) & (self.power < 2))  # type: ignore[operator]

    def in_range(self) -> ArrayLike:
        return require(self.power, lambda power: power >= 1, "Tweedie's `power` must be at least 1")

    def log_density(self, y: jax.Array, precision: jax.Array) -> jax.Array:
        """NaN at power 1 and above 2."""
        power = jnp.asarray(self.power)
        mixed = jnp.where(
            (power > 1) & (power < 2), densities.tweedie(y, precision, power), jnp.nan
        )
        return jnp.where(power == 2, densities.gamma(y, precision), mixed)


def _growth(rate: jax.Array, x: jax.Array) -> jax.Array:
    """`(exp(rate * x) - 1) / rate`, and its limit at rate 0."""
    return jnp.where(rate == 0, x, jnp.expm1(rate * x) / jnp.where(rate == 0, 1, rate))


SQUARED = Squared()


def built_in_losses() -> dict[str, type[Loss]]:
    """The public classes of this module, which files and the command know by name."""
    classes = (value for value in globals().values() if isinstance(value, type))
    return {c.__name__: c for c in classes if c.__module__ == __name__ and c.__name__[0] != "_"}
