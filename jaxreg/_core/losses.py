"""Per-row losses, each with its derivative G written by hand.

A loss is called as `loss(linear, y)` on arrays of one shape, where `linear` is the linear
prediction. Likelihood losses are half the unit deviance, so they are 0 at a perfect prediction.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import xlogy
from jax.typing import ArrayLike

from .checks import require
from .pytrees import pytree, static
from .user_code import UserCode, digest_of


class Loss:
    """What solvers ask of a loss. The defaults suit a smooth loss of any real y."""

    degree: ClassVar[int | None] = None
    """d, if scaling the residual by s scales the loss by sᵈ. Only then is y scaled."""
    domain: ClassVar[str] = "finite"
    """What y must be, for messages."""
    classifies: ClassVar[bool] = False
    is_likelihood: ClassVar[bool] = False
    """Whether the loss is half the unit deviance of a generalised linear model."""
    convex: ClassVar[bool] = True
    """Whether the curvature is never negative, whatever the loss's settings."""
    separates: ClassVar[bool] = False
    """Whether a row's loss can go on falling for ever. If so, `margin` says which way."""

    def __call__(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        raise NotImplementedError

    def gradient(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        """G, the derivative of each row's loss by its linear prediction."""
        raise NotImplementedError

    def curvature(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        """The second derivative of each row's loss."""
        return jax.jvp(lambda at: self.gradient(at, y), (linear,), (jnp.ones_like(linear),))[1]

    def margin(self, change: jax.Array, y: jax.Array) -> jax.Array:
        """How far a change of prediction goes the way that each row's loss falls for ever.

        It is negative where repeating the change would raise the loss in the end.
        """
        return -jnp.abs(change)

    def mean(self, linear: jax.Array) -> jax.Array:
        """The prediction in y's units: the inverse of the link."""
        return linear

    def link(self, mean: jax.Array) -> jax.Array:
        return mean

    def accepts(self, y: jax.Array) -> jax.Array:
        """Which finite values of y are in the domain. It must work on NumPy arrays too."""
        return y == y

    def n_outputs(self, n_targets: int) -> int:
        return n_targets

    def rescaled(self, scale: jax.Array) -> Self:
        """The loss with the same optimum when y is divided by `scale`."""
        return self

    def refreshed(self) -> Self:
        """The loss as it is now, if it is made of a function that may read variables."""
        return self

    def in_range(self) -> ArrayLike:
        """Whether the loss's own settings make sense."""
        return True


@pytree
class Squared(Loss):
    """`(linear - y)**2 / 2`: least squares."""

    degree = 2
    is_likelihood = True

    def __call__(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return (linear - y) ** 2 / 2

    def gradient(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return linear - y


@pytree
class Huber(Loss):
    """Squared for residuals up to `delta`, in y's units, and linear beyond: robust to outliers."""

    delta: ArrayLike
    degree = 2

    def __call__(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        clipped = self.gradient(linear, y)
        return clipped * (linear - y - clipped / 2)

    def gradient(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.clip(linear - y, jnp.negative(self.delta), self.delta)

    def curvature(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return (jnp.abs(linear - y) <= self.delta).astype(linear.dtype)

    def rescaled(self, scale: jax.Array) -> Self:
        return replace(self, delta=self.delta / scale)

    def in_range(self) -> ArrayLike:
        return require(self.delta, lambda delta: delta > 0, "Huber's delta must be above 0")


@pytree
class Quantile(Loss):
    """The pinball loss, whose optimum is the `q` quantile of y. 0.5 gives the median."""

    q: ArrayLike = 0.5
    degree = 1

    def __call__(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return self.gradient(linear, y) * (linear - y)

    def gradient(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return (linear > y).astype(linear.dtype) - self.q

    def in_range(self) -> ArrayLike:
        return require(self.q, lambda q: (q > 0) & (q < 1), "Quantile's q must be between 0 and 1")


@pytree
class Logistic(Loss):
    """Log loss for two classes. y is two labels, or proportions from 0 to 1."""

    domain = (
        "two class labels, or from 0 to 1 (for counts of successes, their share of the trials, "
        "with the trials as weights)"
    )
    classifies = True
    is_likelihood = True
    separates = True

    def __call__(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        entropy = xlogy(y, jnp.where(y > 0, y, 1)) + xlogy(1 - y, jnp.where(y < 1, 1 - y, 1))
        likelier, odds = self._odds(linear)
        return jnp.log1p(odds) + (likelier - y) * linear + entropy

    def gradient(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        likelier, odds = self._odds(linear)
        return (likelier - y) + (1 - 2 * likelier) * odds / (1 + odds)

    def curvature(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        _, odds = self._odds(linear)
        return odds / (1 + odds) ** 2

    def margin(self, change: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.where(y == 1, change, jnp.where(y == 0, -change, -jnp.abs(change)))

    def mean(self, linear: jax.Array) -> jax.Array:
        return jax.nn.sigmoid(linear)

    def link(self, mean: jax.Array) -> jax.Array:
        return jnp.log(mean) - jnp.log1p(-mean)

    def accepts(self, y: jax.Array) -> jax.Array:
        return (y >= 0) & (y <= 1)

    @staticmethod
    def _odds(linear: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The likelier class and the odds against it, which keep digits that 1 - p would lose."""
        return (linear > 0).astype(linear.dtype), jnp.exp(jnp.where(linear > 0, -linear, linear))


@pytree
class Multinomial(Loss):
    """Softmax log loss. `linear` is `(n, n_classes)` and y is an `(n, 1)` column of class numbers.

    `fit` finds the classes in y, except under a transform, where `n_classes` must be given.
    """

    n_classes: int | None = static(default=None)
    domain = "a class number from 0 to n_classes - 1"
    classifies = True
    is_likelihood = True
    separates = True

    def __call__(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return jax.nn.logsumexp(linear, axis=-1, keepdims=True) - self._chosen(linear, y)

    def gradient(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return self.mean(linear) - self.indicators(linear, y)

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
            raise ValueError("Pass Multinomial(n_classes=...): traced labels cannot be counted.")
        return self.n_classes

    @staticmethod
    def indicators(linear: jax.Array, y: jax.Array) -> jax.Array:
        return y.reshape(-1, 1) == jnp.arange(linear.shape[-1], dtype=y.dtype)

    def _chosen(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.where(self.indicators(linear, y), linear, 0).sum(axis=-1, keepdims=True)


class _LogLink(Loss):
    is_likelihood = True
    separates: ClassVar[bool] = True

    def margin(self, change: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.where(y == 0, -change, -jnp.abs(change))

    def mean(self, linear: jax.Array) -> jax.Array:
        return jnp.exp(linear)

    def link(self, mean: jax.Array) -> jax.Array:
        return jnp.log(mean)


@pytree
class Poisson(_LogLink):
    """For counts and rates, with the log link."""

    domain = "at least 0"

    def __call__(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.exp(linear) - y * (linear + 1) + xlogy(y, jnp.where(y > 0, y, 1))

    def gradient(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.exp(linear) - y

    def accepts(self, y: jax.Array) -> jax.Array:
        return y >= 0


@pytree
class Gamma(_LogLink):
    """For positive amounts whose deviation grows with their mean, with the log link."""

    domain = "above 0"
    separates = False

    def __call__(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return y * jnp.exp(-linear) + linear - jnp.log(y) - 1

    def gradient(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return 1 - y * jnp.exp(-linear)

    def accepts(self, y: jax.Array) -> jax.Array:
        return y > 0


@pytree
class Tweedie(_LogLink):
    """For a variance of mean**`power`, with the log link. Power 1 is Poisson and 2 is Gamma;
    between them, y may be 0 or a positive amount, as insurance claims are."""

    power: ArrayLike
    domain = "at least 0, and above 0 from power 2 on"
    convex = False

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
        return require(self.power, lambda power: power >= 1, "Tweedie's power must be at least 1")


def _growth(rate: jax.Array, x: jax.Array) -> jax.Array:
    """`(exp(rate * x) - 1) / rate`, and its limit at rate 0."""
    return jnp.where(rate == 0, x, jnp.expm1(rate * x) / jnp.where(rate == 0, 1, rate))


@pytree
class CustomLoss(Loss):
    """A user's `function(linear_prediction, y)`, differentiated automatically."""

    user: UserCode = static()
    convex = False
    separates = True

    @property
    def function(self) -> Callable[[jax.Array, jax.Array], jax.Array]:
        return self.user.code

    def refreshed(self) -> Self:
        def with_slope(linear: jax.Array, y: jax.Array) -> tuple:
            return jax.jvp(lambda at: self.function(at, y), (linear,), (linear,))

        with jax.enable_x64(True):  # So that the last digits of a setting count.
            digest = digest_of(with_slope, *[np.ones(2)] * 2)
        return replace(self, user=UserCode(self.function, digest))

    def __call__(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        # One target at a time, so that the function always sees two vectors.
        values = jax.vmap(self.function, in_axes=1, out_axes=-1)(linear, y)
        if values.shape != linear.shape:
            raise ValueError("A loss function must return one value for each row, not their sum.")
        return values.astype(linear.dtype)

    def gradient(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return jax.grad(lambda at: self(at, y).sum())(linear)

    def margin(self, change: jax.Array, y: jax.Array) -> jax.Array:
        """A row's loss is taken to fall for ever if it falls well past y, and far out never rises.

        Where the function overflows, it tells nothing.
        """
        way = jnp.where(change < 0, -1, 1).astype(y.dtype)
        distances = jnp.array([1, 4, 1e3, 1e6], y.dtype)[:, None, None] * (5 + jnp.abs(y))
        near, *far = jax.vmap(lambda at: way * self.gradient(way * at, y))(distances)
        rises = (jnp.stack(far) > 1e4 * jnp.finfo(y.dtype).eps * jnp.abs(near)).any(axis=0)
        return jnp.where((near < 0) & ~rises, 1, -1) * jnp.abs(change)


LossLike = Loss | Callable[[jax.Array, jax.Array], jax.Array]

SQUARED = Squared()


def as_loss(loss: object) -> Loss:
    if isinstance(loss, Loss):
        return loss.refreshed()
    if isinstance(loss, type) or not callable(loss):
        raise TypeError(
            f"loss must be an instance such as jaxreg.Squared(), or a function "
            f"f(linear_prediction, y), not {loss!r}."
        )
    return CustomLoss(UserCode(loss)).refreshed()
