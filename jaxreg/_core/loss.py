"""What a loss is: the one class to extend for a new kind of model."""

from dataclasses import field, fields, replace
from typing import Any, ClassVar, NamedTuple, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from .._runtime.pytrees import pytree, static
from .._runtime.user_code import digest_of


class Corner(NamedTuple):
    """A loss that is `size·|r| + tilt·r` for a residual r, except within `radius` of 0."""

    size: ArrayLike
    share: ArrayLike
    """That of the residuals which are negative, where the slopes balance."""
    radius: ArrayLike | None
    """None if the corner is sharp, so that the loss has no curvature anywhere."""

    @property
    def tilt(self) -> ArrayLike:
        return self.size * (1 - 2 * self.share)


@dataclass_transform(frozen_default=True, field_specifiers=(field, static))
class _Record:
    def __init_subclass__(cls) -> None:
        pytree(cls)


class Loss(_Record):
    """Each row's loss, as a function of its linear prediction and its y.

    A subclass needs only `__call__`, which gets two `(n, k)` arrays and returns a third. It is a
    frozen dataclass, whose fields are numbers that may be traced. All else has a default that is
    safe for any smooth loss. For a generalised linear model, return half the unit deviance, set
    `is_likelihood`, and give `mean` and `link`: then `summarize` works too.
    """

    digest: str = static(default="", kw_only=True, repr=False, compare=False)
    """For a loss with the user's code in it, what that computed when it was last looked at."""

    domain: ClassVar[str] = "finite"
    """What `accepts` asks of y, for messages."""
    classifies: ClassVar[bool] = False
    """Whether y holds class labels, which become the numbers 0, 1, ..."""
    coupled: ClassVar[bool] = False
    """Whether one column of y has several outputs, which are joined by a softmax."""
    homogeneity: ClassVar[int | None] = None
    """d, if scaling the residual by s scales the loss by sᵈ. Only then is y scaled."""
    quadratic: ClassVar[bool] = False
    """Whether it is half the squared residual, which the moments of the rows determine."""
    convex: ClassVar[bool] = False
    """Whether the curvature is sure to be at least 0."""
    separates: ClassVar[bool] = True
    """Whether a row's loss may go on falling for ever. If so, `margin` says which way."""
    is_likelihood: ClassVar[bool] = False
    """Whether it is half the unit deviance of a generalised linear model."""
    has_dispersion: ClassVar[bool] = False
    """Whether that model's variance has a factor to estimate."""
    canonical: ClassVar[bool] = False
    """Whether the curvature does not depend on y, which saves inference a pass."""

    has_log_link: ClassVar[bool] = False
    ratio: ClassVar[str | None] = None
    """What the exponential of a coefficient is called, if it means anything."""

    def __call__(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        raise NotImplementedError

    def gradient(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        """G, the derivative of each row's loss by its linear prediction."""
        return jax.grad(lambda at: self(at, y).sum())(linear)

    def curvature(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        """The second derivative of each row's loss."""
        return jax.jvp(lambda at: self.gradient(at, y), (linear,), (jnp.ones_like(linear),))[1]

    def mean(self, linear: jax.Array) -> jax.Array:
        """The prediction in y's units: the inverse of the link."""
        return linear

    def link(self, mean: jax.Array) -> jax.Array:
        return mean

    def accepts(self, y: jax.Array) -> jax.Array:
        """Which finite values of y are in the domain. It must work on NumPy arrays too."""
        return y == y

    def in_range(self) -> ArrayLike:
        """Whether the loss's own settings make sense."""
        return True

    def log_density(self, y: jax.Array, precision: jax.Array) -> jax.Array | None:
        """That of y if its mean were y itself, for the log-likelihood. None if there is none."""
        return None

    def margin(self, change: jax.Array, y: jax.Array) -> jax.Array:
        """How far a change of prediction goes the way that each row's loss falls for ever.

        It is negative where repeating the change would raise the loss in the end. By default a
        loss is taken to fall for ever if it falls well past y, and far out never rises.
        """
        way = jnp.where(change < 0, -1, 1).astype(y.dtype)
        distances = jnp.array([1, 4, 1e3, 1e6], y.dtype)[:, None, None] * (5 + jnp.abs(y))
        near, *far = jax.vmap(lambda at: way * self.gradient(way * at, y))(distances)
        rises = (jnp.stack(far) > 1e4 * jnp.finfo(y.dtype).eps * jnp.abs(near)).any(axis=0)
        return jnp.where((near < 0) & ~rises, 1, -1) * jnp.abs(change)

    @property
    def corner(self) -> Corner | None:
        return None

    def rescaled(self, scale: jax.Array) -> Self:
        """The loss with the same optimum when y is divided by `scale`."""
        return self

    @property
    def needs_estimate(self) -> bool:
        """Whether the θ of its variance, μ + μ²/θ, is left for the fit to estimate."""
        return False

    def with_estimate(self, theta: ArrayLike | None) -> Self:
        return self

    def n_outputs(self, n_targets: int) -> int:
        return n_targets

    def with_classes(self, count: int | None) -> Self:
        """The loss for this many classes, once they are known."""
        return self

    def observed(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        """y in the form that `mean` predicts."""
        return y

    def label(self, linear: jax.Array) -> jax.Array:
        """For a classifier, the number of the likeliest class."""
        return (self.mean(linear) > 0.5).astype(linear.dtype)

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that made it."""
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name != "digest"}

    @property
    def is_opaque(self) -> bool:
        """Whether nothing tells its link or its units, nor that it has no corner."""
        return not self.is_likelihood and self.homogeneity is None

    @property
    def is_piecewise_linear(self) -> bool:
        return self.corner is not None and self.corner.radius is None

    @property
    def is_built_in(self) -> bool:
        return type(self).__module__ == "jaxreg._core.losses"

    def refreshed(self) -> Self:
        """The loss as it is now, since the user's code may read variables."""
        if self.is_built_in:
            return self

        def uses(loss: Loss, linear: jax.Array, y: jax.Array) -> tuple:
            return loss(linear, y), loss.gradient(linear, y), loss.mean(linear)

        with jax.enable_x64(True):  # So that the last digits of a variable count.
            return replace(self, digest=digest_of(uses, self, *[np.ones((2, 1))] * 2))
