"""The objective of any loss as a function of one array, for the solvers that search along lines.

Here θ is regrouped as `(groups, size)`, in standardized units. Each group is a problem of its own:
one target, or all the classes of a multinomial. Within it, each output's coefficients come before
its intercept.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ..._core.block import Batch, Block
from ..._core.design import Design
from ..._core.loss import Corner, Loss
from ..._core.penalties import Terms
from ..._core.rows import Rows
from ..._core.step import linear_prediction, mean_loss
from ..._runtime.programs import compiled
from ..._runtime.pytrees import pytree, static
from ..mean_loss import offset_alone, slope_of
from ..problem import Problem


class Point(NamedTuple):
    """What one pass over the rows tells of θ. Each field has a group axis, except under vmap."""

    theta: jax.Array
    loss: jax.Array
    gradient: jax.Array
    """Of the mean loss, without the penalty."""
    curvature: jax.Array
    """The mean size of the loss's second derivative, for each output."""
    pull: jax.Array
    """The mean size of its first derivative."""


@pytree
class Objective:
    """A standardized problem, and the loss to descend, which may be a smoothed one."""

    problem: Problem
    loss: Loss
    of_directions: bool = static(default=False)
    """Whether θ is a direction to follow for ever, beside which offsets and bounds are 0."""
    barrier: jax.Array | None = None
    """In each group where this is above 0, the L1 penalty is rounded, and counts as loss."""
    tilt: jax.Array | None = None
    """The constant gradient of rows that are left out, where their loss is a straight line."""

    @property
    def coupled(self) -> bool:
        return self.problem.spec.loss.coupled

    @property
    def smooth(self) -> bool:
        return self.problem.penalty.smooth

    @property
    def has_free_feature(self) -> jax.Array:
        """Whether some feature has no penalty."""
        l1, l2, *_ = self.problem.terms
        return ((l1 + l2 == 0) & self.problem.spec.is_real[:, None]).any()

    @property
    def terms(self) -> Terms:
        """The penalty on θ. What cannot have a coefficient is bound to 0."""
        terms = self._terms
        if self.of_directions:
            return Terms(*terms[:2], *(jnp.where(jnp.isinf(end), end, 0) for end in terms[2:]))
        if self.barrier is not None:
            return terms._replace(l1=jnp.where(self.barrier[:, None] > 0, 0, terms.l1))
        return terms

    def rounded_penalty(self, theta: jax.Array) -> tuple[jax.Array, ...]:
        """What `terms` leaves out, for each parameter, with two derivatives."""
        assert self.barrier is not None
        l1, barrier = self._terms.l1, self.barrier[:, None]
        parts = rounded_abs(theta, barrier / l1)
        return tuple(jnp.where((l1 > 0) & (barrier > 0), l1 * part, 0) for part in parts)

    @property
    def _terms(self) -> Terms:
        problem = self.problem
        has_coefficient = jnp.append(problem.usable, problem.spec.intercept)[:, None]
        terms = problem.terms.with_intercept()
        return Terms(*(self.pack(jnp.where(has_coefficient, term, 0)) for term in terms))

    def pack(self, matrix: jax.Array) -> jax.Array:
        """From the usual `(p + 1, k)` form."""
        return self.grouped(matrix.T)

    def unpack(self, theta: jax.Array) -> jax.Array:
        return theta.reshape(-1, self.problem.n_features + 1).T

    def grouped(self, by_output: jax.Array) -> jax.Array:
        return by_output.reshape(1 if self.coupled else len(by_output), -1)

    def predict(self, block: Block[Design], theta: jax.Array) -> tuple[Batch, jax.Array]:
        """The block in standardized units, and its linear prediction."""
        batch = self.problem.scale(block)
        batch = replace(batch, offset=None) if self.of_directions else batch
        return batch, linear_prediction(batch, self.unpack(theta))


@compiled
def objective_of(problem: Problem) -> Objective:
    problem = problem.standardized()
    y = problem.y_scaler
    # A mean that outliers have dragged away would round off the other targets' digits. Those that
    # truly sit far from 0 have a mean well above their spread.
    far = jnp.abs(y.shift) > 2 * y.scale
    y = replace(y, shift=y.shift * far, remainder=y.remainder * far)
    problem = replace(problem, y_scaler=y)
    return Objective(problem, problem.loss)


def measure(block: Block[Design], objective: Objective, theta: jax.Array) -> tuple[jax.Array, ...]:
    """A kernel: this block's share of each field of the `Point` at θ."""
    batch = objective.predict(block, theta)[0]
    loss, gradient, curvature, pull = slope_of(batch, objective.loss, objective.unpack(theta))
    grouped = objective.grouped
    return loss, objective.pack(gradient), grouped(curvature), grouped(pull).mean(axis=1)


def null_theta(rows: Rows, problem: Problem) -> jax.Array:
    """The best intercept by itself, or one near it, as a `(p + 1, k)` array."""
    return _null_theta(problem, *rows.fold(_null_sums, problem))


def _null_sums(block: Block[Design], problem: Problem) -> tuple[jax.Array, jax.Array]:
    """Shares of each output's mean target, and of its mean prediction from the offset alone."""
    batch, loss = problem.scale(block), problem.loss
    linear = offset_alone(batch, problem.zeros().shape[1])
    return batch.total(loss.observed(linear, batch.y)), batch.total(loss.mean(linear))


@compiled
def _null_theta(problem: Problem, target: jax.Array, offset: jax.Array) -> jax.Array:
    intercept = problem.loss.link(target) - problem.loss.link(offset)
    return (
        problem.zeros()
        .at[-1]
        .set(jnp.where(jnp.isfinite(intercept) & problem.spec.intercept, intercept, 0))
    )


def null_loss(block: Block[Design], problem: Problem, null: jax.Array) -> jax.Array:
    """A kernel: the share of each group's loss at `null_theta`, which needs no product with X."""
    batch = problem.scale(block)
    return mean_loss(batch, problem.loss, offset_alone(batch, null.shape[1]) + null[-1])


def corner_of(loss: Loss) -> Corner:
    assert loss.corner is not None
    return loss.corner


def rounded_abs(x: jax.Array, width: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """|x| under a logarithmic barrier of strength `width`, with two derivatives."""
    s = jnp.sqrt(x**2 + width**2)
    value = s - width - width * jnp.log((width + s) / (2 * width))
    return value, x / (width + s), width / s / (width + s)


def penalty_change(terms: Terms, old: jax.Array, new: jax.Array) -> jax.Array:
    """The penalty at `new` less that at `old`, with all its digits however close they are."""
    return (terms.l1 * (abs(new) - abs(old)) + terms.l2 * (new - old) * (new + old) / 2).sum()


def centred_classes(objective: Objective, theta: jax.Array) -> jax.Array:
    """θ with a sum of 0 over the classes, wherever the penalty leaves that sum open."""
    if not objective.coupled:
        return theta
    l1, l2, lower, upper = (
        part.reshape(-1, objective.problem.n_features + 1) for part in objective.terms
    )
    classes = theta.reshape(l1.shape)
    least, most = (classes - upper).max(axis=0), (classes - lower).min(axis=0)
    shift = jnp.where((l1 + l2 == 0).all(axis=0), classes.mean(axis=0), 0)
    return (classes - jnp.clip(shift, least, most)).reshape(theta.shape)
