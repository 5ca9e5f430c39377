"""What is to be minimised, in scaled units, and the way back to the user's units."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from .._core.block import Block, Params
from .._core.design import centred
from .._core.gradients import total_gradient
from .._core.linalg import anchor, dot, hypot
from .._core.losses import Loss, Squared
from .._core.penalties import Penalty, Ridge, Terms
from .._core.pytrees import cast, pytree, static
from .._core.rows import Rows
from .._core.scaling import Scaler, extremes_of, identity_scaler, minmax_scaler, standard_scaler
from .._core.statistics import Moments, moments_of


@pytree
class Goal:
    """What the user asked to minimise."""

    loss: Loss
    penalty: Penalty | None
    scaling: str | None = static()
    intercept: bool = static()
    levels: tuple[int, ...] = static(default=())
    """Which columns of the design are the indicators of categories."""


class Line(NamedTuple):
    """A solution in original units, with a target axis."""

    coef: jax.Array
    intercept: jax.Array
    level: jax.Array
    """The linear prediction at `Problem.center`."""


@pytree
class Problem:
    """A goal and the statistics of the rows, without the rows, so that it can enter any kernel.

    `Params` are in the units of `scaler` and `y_scaler`: the user's, or after `standardized` those
    that suit a solver. The optimum in original units is the same in both. Coefficients are
    `(p, k)`, and each target is a problem of its own, with its own scale.
    """

    goal: Goal
    moments: Moments
    scaler: Scaler
    y_scaler: Scaler
    user_scale: jax.Array
    """The scale of the features that the penalty, and the minimum norm, refer to."""
    user_y_scale: jax.Array

    @property
    def n_features(self) -> int:
        return len(self.user_scale)

    @property
    def valid(self) -> jax.Array:
        return self.moments.finite & self.goal.loss.in_range() & self.penalty.in_range()

    @property
    def usable(self) -> jax.Array:
        """Which features can get a coefficient: not those that are constant, or all 0."""
        varies = self.moments.varies[: self.n_features]
        return varies if self.goal.intercept else varies | (self._mean[: self.n_features] != 0)

    @property
    def factor(self) -> jax.Array:
        """What scaling multiplies each feature by. It makes those that are not usable 0."""
        return jnp.where(self.usable, 1 / self.scaler.scale, 0)

    @property
    def center(self) -> jax.Array:
        """The point that predictions are evaluated about."""
        centred = np.full(self.n_features, self.goal.intercept)
        centred[list(self.goal.levels)] = True  # So that an unseen level counts as the average.
        return anchor(jnp.where(centred, self._mean[: self.n_features], 0))

    @property
    def loss(self) -> Loss:
        """The loss of scaled targets."""
        return self.goal.loss.rescaled(self.y_scaler.scale)

    @property
    def penalty(self) -> Penalty:
        return self.goal.penalty or Ridge(0.0)

    @property
    def terms(self) -> Terms:
        """The penalty and bounds of scaled coefficients, beside the mean of `loss`."""
        l1, l2, lower, upper = self.penalty.terms(self.zeros().coef)
        stretch = (self.user_scale / self.scaler.scale)[:, None]
        y_scale, degree = self.y_scaler.scale, self.goal.loss.degree or 0
        unit = self.scaler.scale[:, None] / y_scale

        def bound(limit: jax.Array) -> jax.Array:
            finite = jnp.isfinite(limit)  # An infinite bound must not reach a gradient.
            return jnp.where(finite, jnp.where(finite, limit, 0) * unit, limit)

        l1, l2 = l1 * stretch * y_scale ** (1 - degree), l2 * stretch * stretch
        return Terms(l1, l2 * y_scale ** (2 - degree), bound(lower), bound(upper))

    def zeros(self) -> Params:
        k = self.goal.loss.n_outputs(len(self.user_y_scale))
        return Params(*(jnp.zeros(s, self.user_scale.dtype) for s in ((self.n_features, k), k)))

    def scale(self, block: Block) -> Block:
        """A block of the user's rows, in scaled units."""
        X = centred(block.X, self.scaler.shift).scaled(self.scaler.remainder, self.factor)
        if self.goal.loss.degree is None:
            return replace(block, X=X)
        y = block.y if block.offset is None else block.y - block.offset
        return Block(X, self.y_scaler.apply(y), block.weights)

    def means(self) -> jax.Array:
        """The mean of each scaled column of [X, y]."""
        return self._offset * self._factors

    def gram(self) -> jax.Array:
        """XᵀWX over the total weight, in scaled units. It needs pairwise moments."""
        return self.moments.products(self._offset, self._factors)[:, : self.n_features]

    def cross(self) -> jax.Array:
        """XᵀWy, likewise."""
        return self.moments.products(self._offset, self._factors)[:, self.n_features :]

    def squares(self) -> jax.Array:
        """The mean square of each scaled target."""
        return ((self.moments.spread * self._factors) ** 2 + self.means() ** 2)[self.n_features :]

    def standardized(self) -> Self:
        """In units where each column has mean square 1 and, if there is an intercept, mean 0."""
        scaler = standard_scaler(self.moments)
        if not self.goal.intercept:
            size = hypot(self.moments.spread, self._mean)
            scaler = replace(scaler.without_shift(), scale=jnp.where(size > 0, size, 1))
        p = self.n_features
        y_scaler = self.y_scaler if self.goal.loss.degree is None else scaler[p:]
        return replace(self, scaler=scaler[:p], y_scaler=y_scaler)

    def line(self, params: Params) -> Line:
        """Scaled parameters in original units."""
        scaler, y_scaler = self.scaler, self.y_scaler
        coef = params.coef * self.factor[:, None] * y_scaler.scale
        if self.goal.penalty is not None:  # A coefficient at its bound must not round past it.
            *_, lower, upper = self.penalty.terms(coef)
            inside = jnp.where(coef < lower, lower, jnp.where(coef > upper, upper, coef))
            coef = jnp.where(self.usable[:, None], inside, 0)

        def at(point: jax.Array) -> jax.Array:
            change = dot(point - scaler.shift - scaler.remainder, coef)
            return y_scaler.shift + (
                y_scaler.remainder + params.intercept * y_scaler.scale + change
            )

        return Line(coef, at(jnp.zeros_like(self.center)), at(self.center))

    def params(self, line: Line) -> Params:
        """The inverse of `line`."""
        scaler, y_scaler = self.scaler, self.y_scaler
        change = dot(scaler.shift - self.center + scaler.remainder, line.coef)
        intercept = (line.level - y_scaler.shift - y_scaler.remainder + change) / y_scaler.scale
        coef = line.coef * scaler.scale[:, None] / y_scaler.scale
        return Params(coef, intercept if self.goal.intercept else jnp.zeros_like(intercept))

    def reported(self, mean_loss: jax.Array) -> jax.Array:
        """Each target's mean loss, on the last axis, as the one figure that `info` shows."""
        in_user_units = (self.y_scaler.scale / self.user_y_scale) ** (self.goal.loss.degree or 0)
        doubled = 2 if isinstance(self.goal.loss, Squared) else 1
        return doubled * (mean_loss * in_user_units).mean(axis=-1)

    @property
    def _mean(self) -> jax.Array:
        return self.moments.shift + self.moments.remainder

    @property
    def _offset(self) -> jax.Array:
        both = jax.tree.map(lambda *parts: jnp.concatenate(parts), self.scaler, self.y_scaler)
        return (self.moments.shift - both.shift) + (self.moments.remainder - both.remainder)

    @property
    def _factors(self) -> jax.Array:
        return jnp.concatenate([self.factor, 1 / self.y_scaler.scale])


def loss_share(block: Block, problem: Problem, params: Params) -> jax.Array:
    """A kernel: this block's share of each target's mean loss."""
    block = problem.scale(block)
    return block.total(problem.loss(block.linear(params), block.y)) / problem.moments.weight


def gradient_share(block: Block, problem: Problem, params: Params) -> Params:
    """A kernel: this block's share of the gradient of the mean loss, with no penalty."""
    gradient = total_gradient(problem.scale(block), problem.loss, params)
    return jax.tree.map(lambda total: total / problem.moments.weight, gradient)


@pytree
class CheckedTargets:
    """The columns to take moments of. A y outside the loss's domain becomes NaN, and so shows."""

    loss: Loss

    def __call__(self, block: Block) -> Block:
        y, offset = jnp.where(self.loss.accepts(block.y), block.y, jnp.nan), block.offset
        if offset is not None and self.loss.degree is not None:
            y -= offset
        elif offset is not None:
            y = jnp.where(jnp.isfinite(offset).all(axis=1, keepdims=True), y, jnp.nan)
        return Block(block.X, y, block.weights)


def pose(rows: Rows, goal: Goal, *, pairwise: bool, moments: Moments | None = None) -> Problem:
    """The problem of reaching `goal` on these rows, whose moments may be known already."""
    if moments is None:
        moments = moments_of(rows, CheckedTargets(goal.loss), pairwise=pairwise)
    extremes = extremes_of(rows) if goal.scaling == "minmax" else None
    return problem_of(goal, moments, extremes, rows.n_features)


@partial(jax.jit, static_argnums=3)
def problem_of(
    goal: Goal, moments: Moments, extremes: tuple[jax.Array, jax.Array] | None, p: int
) -> Problem:
    identity = identity_scaler(moments.shift)
    if goal.scaling is None:
        both = identity
    else:
        both = standard_scaler(moments) if extremes is None else minmax_scaler(moments, extremes)
    both = both if goal.intercept else both.without_shift()
    scaler, y_scaler = both[:p], (identity if goal.loss.degree is None else both)[p:]
    if goal.penalty is not None and goal.levels:
        scaler = replace(scaler, scale=scaler.scale.at[np.array(goal.levels)].set(1))
    goal = cast(goal, moments.shift.dtype)
    return Problem(goal, moments, scaler, y_scaler, scaler.scale, y_scaler.scale)
