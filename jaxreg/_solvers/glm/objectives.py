"""The objective of any loss as a function of one array, for the solvers that search along lines.

That array, θ, is `(groups, size)`, in standardized units. Each group is a problem of its own: one
target, or all the classes of a multinomial. Within it, each output's coefficients come before its
intercept.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ..._core.block import Block, Params
from ..._core.linalg import column_sums
from ..._core.losses import Loss, Multinomial
from ..._core.penalties import Terms
from ..._core.pytrees import pytree, static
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
        return isinstance(self.problem.goal.loss, Multinomial)

    @property
    def smooth(self) -> bool:
        return self.problem.penalty.smooth

    @property
    def has_free_feature(self) -> jax.Array:
        """Whether some feature has no penalty."""
        l1, l2, *_ = self.problem.terms
        return (l1 + l2 == 0).any()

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
        reach = jnp.inf if problem.goal.intercept else 0
        zero = problem.zeros().intercept
        return Terms(
            *(
                self.pack(Params(jnp.where(problem.usable[:, None], coef, 0), zero + intercept))
                for coef, intercept in zip(problem.terms, (0, 0, -reach, reach), strict=True)
            )
        )

    def pack(self, params: Params) -> jax.Array:
        return self.grouped(jnp.concatenate([params.coef.T, params.intercept[:, None]], axis=1))

    def unpack(self, theta: jax.Array) -> Params:
        outputs = theta.reshape(-1, self.problem.n_features + 1)
        return Params(outputs[:, :-1].T, outputs[:, -1])

    def grouped(self, by_output: jax.Array) -> jax.Array:
        return by_output.reshape(1 if self.coupled else len(by_output), -1)

    def scale(self, block: Block) -> Block:
        """The block in standardized units, with its share of a total weight of 1."""
        block = self.problem.scale(block)
        offset = None if self.of_directions else block.offset
        return replace(block, weights=block.weights / self.problem.moments.weight, offset=offset)


def objective_of(problem: Problem) -> Objective:
    problem = problem.standardized()
    y = problem.y_scaler
    # A mean that outliers have dragged away would round off the other targets' digits. Those that
    # truly sit far from 0 have a mean well above their spread.
    far = jnp.abs(y.shift) > 2 * y.scale
    y = replace(y, shift=y.shift * far, remainder=y.remainder * far)
    problem = replace(problem, y_scaler=y)
    return Objective(problem, problem.loss)


def measure(block: Block, objective: Objective, theta: jax.Array) -> tuple[jax.Array, ...]:
    """A kernel: this block's share of each field of the `Point` at θ."""
    block, loss = objective.scale(block), objective.loss
    linear = block.linear(objective.unpack(theta))
    G = loss.gradient(linear, block.y)
    values, curvature, pull = (
        column_sums(block.weigh(part))
        for part in (loss(linear, block.y), jnp.abs(loss.curvature(linear, block.y)), jnp.abs(G))
    )
    gradient = objective.pack(block.pull_back(G))
    return values, gradient, objective.grouped(curvature), objective.grouped(pull).mean(axis=1)


def null_sums(block: Block, objective: Objective) -> tuple[jax.Array, jax.Array]:
    """A kernel: shares of each output's mean target, and mean prediction from the offset alone."""
    block = objective.scale(block)
    linear = offset_of(block, objective)
    y = (
        Multinomial.indicators(linear, block.y).astype(linear.dtype)
        if objective.coupled
        else block.y
    )
    return block.total(y), block.total(objective.loss.mean(linear))


def null_loss(block: Block, objective: Objective, intercept: jax.Array) -> jax.Array:
    """A kernel: the share of each group's loss with no features."""
    block = objective.scale(block)
    return block.total(objective.problem.loss(offset_of(block, objective) + intercept, block.y))


def offset_of(block: Block, objective: Objective) -> jax.Array:
    zeros = jnp.zeros((len(block.y), len(objective.problem.zeros().intercept)), block.y.dtype)
    return zeros if block.offset is None else zeros + block.offset


@jax.jit
def null_intercept(objective: Objective, target: jax.Array, offset: jax.Array) -> jax.Array:
    """From `null_sums`: the best intercept by itself, or one near it."""
    intercept = objective.loss.link(target) - objective.loss.link(offset)
    return jnp.where(jnp.isfinite(intercept) & objective.problem.goal.intercept, intercept, 0)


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
