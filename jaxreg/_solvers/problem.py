"""What is to be minimised, in scaled units, and the way back to the user's units."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from .._core import step
from .._core.block import Batch, Block
from .._core.design import Design
from .._core.linalg import anchor, dot, hypot
from .._core.loss import Loss
from .._core.penalties import Penalty, Ridge, Terms
from .._core.rows import Rows
from .._core.scaling import (
    Extremes,
    Scaler,
    Scaling,
    Statistics,
    identity_scaler,
    scaler_from,
    standard_scaler,
)
from .._core.statistics import Moments
from .._runtime.programs import compiled
from .._runtime.pytrees import cast, pytree, static


@pytree
class Spec:
    """The model that the user asked for, on a design that may have columns of padding."""

    loss: Loss
    penalty: Penalty | None
    scaling: str | None = static()
    intercept: bool = static()
    is_level: Any
    """Which features are the indicators of categories."""
    is_real: Any
    """Which are not padding. Padding is all 0, and is treated as any constant feature is."""


class Coefficients(NamedTuple):
    """A solution in original units, with a target axis."""

    coef: jax.Array
    intercept: jax.Array
    at_center: jax.Array
    """The linear prediction at `Problem.center`."""


@pytree
class Problem:
    """A specification and the statistics of the rows, without the rows, so it can enter any kernel.

    θ is in the units of `scaler` and `y_scaler`: the user's, or after `standardized` those that
    suit a solver. The optimum in original units is the same in both. Each target is a problem of
    its own, with its own scale.
    """

    spec: Spec
    moments: Moments
    scaler: Scaler
    y_scaler: Scaler
    user_scale: jax.Array
    """The scale of the features that the penalty, and the least norm, refer to."""
    user_y_scale: jax.Array
    usable: jax.Array
    """Which features can get a coefficient: not those that are constant, or all 0."""

    @property
    def n_features(self) -> int:
        return len(self.user_scale)

    @property
    def shape(self) -> tuple[int, int]:
        """That of θ."""
        return self.n_features + 1, self.spec.loss.n_outputs(len(self.user_y_scale))

    @property
    def dtype(self) -> Any:
        return self.user_scale.dtype

    @property
    def valid(self) -> jax.Array:
        return self.moments.finite & self.spec.loss.in_range() & self.penalty.in_range()

    @property
    def has_gram(self) -> bool:
        return self.moments.correlation is not None

    @property
    def is_quadratic(self) -> bool:
        """Whether the moments alone give the loss and its gradient."""
        return self.spec.loss.quadratic and self.has_gram

    @property
    def factor(self) -> jax.Array:
        """What scaling multiplies each feature by. It makes those that are not usable 0."""
        return jnp.where(self.usable, 1 / self.scaler.scale, 0)

    @property
    def stretch(self) -> jax.Array:
        """What turns each coefficient into one in the user's scaled units, as a column."""
        return (self.user_scale / self.scaler.scale)[:, None]

    @property
    def center(self) -> jax.Array:
        """The point that predictions are evaluated about."""
        # Levels are centred even without an intercept, so that an unseen one counts as the average.
        centred = self.spec.is_level | self.spec.intercept
        return anchor(jnp.where(centred, self.moments.mean[: self.n_features], 0))

    @property
    def scaling(self) -> Scaling:
        y = None if self.spec.loss.homogeneity is None else self.y_scaler
        shift, remainder = self.scaler.shift, self.scaler.remainder
        return Scaling(shift, remainder, self.factor, y, self.moments.weight, self.spec.intercept)

    @property
    def loss(self) -> Loss:
        """The loss of scaled targets."""
        return self.spec.loss.rescaled(self.y_scaler.scale)

    @property
    def penalty(self) -> Penalty:
        return self.spec.penalty or Ridge(0.0)

    @property
    def terms(self) -> Terms:
        """The penalty and bounds of scaled coefficients, beside the mean of `loss`."""
        l1, l2, lower, upper = self.penalty.terms(self.zeros()[:-1])
        y_scale, power = self.y_scaler.scale, self.spec.loss.homogeneity or 0
        unit = self.scaler.scale[:, None] / y_scale

        def bound(limit: jax.Array) -> jax.Array:
            finite = jnp.isfinite(limit)  # An infinite bound must not reach a gradient.
            scaled = jnp.where(finite, jnp.where(finite, limit, 0) * unit, limit)
            return jnp.where(self.spec.is_real[:, None], scaled, 0)

        l1, l2 = l1 * self.stretch * y_scale ** (1 - power), l2 * self.stretch * self.stretch
        return Terms(l1, l2 * y_scale ** (2 - power), bound(lower), bound(upper))

    @property
    def theta_terms(self) -> Terms | None:
        """`terms` for θ, if there is a penalty."""
        return None if self.spec.penalty is None else self.terms.with_intercept()

    def with_penalty(self, penalty: Penalty | None) -> Self:
        return replace(self, spec=replace(self.spec, penalty=penalty))

    def zeros(self) -> jax.Array:
        return jnp.zeros(self.shape, self.dtype)

    def scale(self, block: Block[Design]) -> Batch:
        return step.scale(block, self.scaling)

    def means(self) -> jax.Array:
        """The mean of each scaled column of [X, y]."""
        return self._offset * self._factors

    def gram(self) -> jax.Array:
        """XᵀWX over the total weight, in scaled units."""
        return self.moments.products(self._offset, self._factors)[:, : self.n_features]

    def cross(self) -> jax.Array:
        """XᵀWy over the total weight, in scaled units."""
        return self.moments.products(self._offset, self._factors)[:, self.n_features :]

    def squares(self) -> jax.Array:
        """The mean square of each scaled target."""
        return ((self.moments.spread * self._factors) ** 2 + self.means() ** 2)[self.n_features :]

    def standardized(self) -> Self:
        """In units where each column has mean square 1 and, if there is an intercept, mean 0."""
        scaler = standard_scaler(self.moments)
        if not self.spec.intercept:
            size = hypot(self.moments.spread, self.moments.mean)
            scaler = replace(scaler.without_shift(), scale=jnp.where(size > 0, size, 1))
        p = self.n_features
        y_scaler = self.y_scaler if self.spec.loss.homogeneity is None else scaler[p:]
        return replace(self, scaler=scaler[:p], y_scaler=y_scaler)

    def coefficients(self, theta: jax.Array) -> Coefficients:
        """θ in original units. A coefficient that rests on a bound is on it to the last digit."""
        scaler, y_scaler, scaled = self.scaler, self.y_scaler, theta[:-1]
        coef = scaled * self.factor[:, None] * y_scaler.scale
        if not self.penalty.smooth:
            (*_, lower, upper), terms = self.penalty.terms(coef), self.terms
            coef = jnp.where((coef < lower) | (scaled == terms.lower), lower, coef)
            coef = jnp.where((coef > upper) | (scaled == terms.upper), upper, coef)
            coef = jnp.where(self.usable[:, None], coef, 0)
        intercept = theta[-1] * self.spec.intercept * y_scaler.scale

        def at(point: jax.Array) -> jax.Array:
            change = dot(point - scaler.shift - scaler.remainder, coef)
            return y_scaler.shift + (y_scaler.remainder + intercept + change)

        return Coefficients(coef, at(jnp.zeros_like(self.center)), at(self.center))

    def theta(self, coefs: Coefficients) -> jax.Array:
        """The inverse of `coefficients`."""
        scaler, y_scaler = self.scaler, self.y_scaler
        change = dot(scaler.shift - self.center + scaler.remainder, coefs.coef)
        intercept = coefs.at_center - y_scaler.shift - y_scaler.remainder + change
        intercept = intercept if self.spec.intercept else jnp.zeros_like(intercept)
        return jnp.vstack([coefs.coef * scaler.scale[:, None], intercept]) / y_scaler.scale

    def reported(self, mean_loss: jax.Array) -> jax.Array:
        """Each target's mean loss, on the last axis, as the one figure that `info` shows."""
        to_users = (self.y_scaler.scale / self.user_y_scale) ** (self.spec.loss.homogeneity or 0)
        return (1 + self.spec.loss.quadratic) * (mean_loss * to_users).mean(axis=-1)

    @property
    def _offset(self) -> jax.Array:
        both = jax.tree.map(lambda *parts: jnp.concatenate(parts), self.scaler, self.y_scaler)
        return (self.moments.shift - both.shift) + (self.moments.remainder - both.remainder)

    @property
    def _factors(self) -> jax.Array:
        return jnp.concatenate([self.factor, 1 / self.y_scaler.scale])


standardized = compiled(Problem.standardized)


@compiled
def center_of(problem: Problem) -> jax.Array:
    return problem.center


def pose(rows: Rows, spec: Spec, full_gram: bool) -> Problem:
    """The problem of fitting `spec` to these rows."""
    return problem_of(spec, *Statistics.of(rows, spec.loss, full_gram, spec.scaling == "minmax"))


@compiled
def problem_of(spec: Spec, moments: Moments, extremes: Extremes | None) -> Problem:
    identity, p = identity_scaler(moments.shift), len(spec.is_real)
    both = identity if spec.scaling is None else scaler_from(moments, extremes)
    both = both if spec.intercept else both.without_shift()
    scaler, y_scaler = both[:p], (identity if spec.loss.homogeneity is None else both)[p:]
    if spec.penalty is not None:
        scaler = replace(scaler, scale=jnp.where(spec.is_level, 1, scaler.scale))
    loss, penalty = cast((spec.loss, spec.penalty), moments.shift.dtype)
    usable = (moments.varies if spec.intercept else moments.varies | (moments.mean != 0))[:p]
    spec = replace(spec, loss=loss, penalty=penalty)
    return Problem(spec, moments, scaler, y_scaler, scaler.scale, y_scaler.scale, usable)
