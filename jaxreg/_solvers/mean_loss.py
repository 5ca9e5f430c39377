"""The mean loss over all rows, and its gradient: from their moments if those hold it."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from .._core import step
from .._core.block import Batch, Block
from .._core.design import Design
from .._core.linalg import dot, epsilon, small_product
from .._core.loss import Loss
from .._core.rows import Access, Rows
from .._runtime.programs import compiled
from .._runtime.pytrees import pytree
from .problem import Problem


@pytree
class Quadratic:
    """Squared loss from the moments, at a cost that does not grow with the rows.

    Its gradient is Xᵀ·G multiplied out: Xᵀ·(X·θ - y)/n is `gram`·θ - `cross`.
    """

    gram: jax.Array
    cross: jax.Array
    squares: jax.Array

    @classmethod
    def of(cls, problem: Problem) -> Self:
        p, means = problem.n_features, problem.means() * problem.spec.intercept
        last = jnp.append(means[:p], jnp.full(1, problem.spec.intercept, means.dtype))
        gram = jnp.vstack([jnp.hstack([problem.gram(), means[:p, None]]), last])
        return cls(gram, jnp.vstack([problem.cross(), means[p:]]), problem.squares())

    def gradient(self, theta: jax.Array) -> jax.Array:
        return small_product(self.gram, theta) - self.cross

    def loss(self, theta: jax.Array, gradient: jax.Array | None = None) -> jax.Array:
        """Each target's mean loss. The gradient at θ saves a product, if it is known."""
        gradient = self.gradient(theta) if gradient is None else gradient
        return jnp.maximum((theta * (gradient - self.cross)).sum(axis=0) + self.squares, 0) / 2

    def digits_left(self, theta: jax.Array, loss: jax.Array) -> jax.Array:
        """The share of its digits that `loss` keeps, as the small difference of a close fit."""
        terms = self.squares + dot(jnp.diag(self.gram), theta**2)
        kept = jnp.where(terms > 0, 2 * loss / terms, 1).min()
        return 1 - jnp.log(kept) / jnp.log(epsilon(loss))

    def cancels(self, theta: jax.Array, loss: jax.Array) -> jax.Array:
        """Whether the rows must be asked for the loss."""
        return self.digits_left(theta, loss) < 0.6


def mean_losses(rows: Rows, problem: Problem, thetas: jax.Array) -> jax.Array:
    """Each target's mean loss at each of the stacked θ, and last at 0, in at most one pass."""
    if problem.is_quadratic and not rows.traced:
        losses, cancels = _from_moments(problem, thetas)
        if rows.access == Access.NONE or not cancels:
            return losses
    return rows.fold(loss_shares, problem, thetas)


@compiled
def _from_moments(problem: Problem, thetas: jax.Array) -> tuple[jax.Array, jax.Array]:
    quadratic = Quadratic.of(problem)
    losses = jax.vmap(quadratic.loss)(thetas)
    cancels = jax.vmap(quadratic.cancels)(thetas, losses).any()
    return jnp.vstack([losses, quadratic.squares / 2]), cancels


def loss_shares(block: Block[Design], problem: Problem, thetas: jax.Array) -> jax.Array:
    """The kernel of `mean_losses`."""
    batch = problem.scale(block)

    def at(theta: jax.Array) -> jax.Array:
        return step.mean_loss(batch, problem.loss, step.linear_prediction(batch, theta))

    # A few products by vectors are quicker than one by a narrow matrix.
    losses = jax.vmap(at)(thetas) if len(thetas) > 4 else jnp.stack(list(map(at, thetas)))
    nothing = step.mean_loss(batch, problem.loss, offset_alone(batch, thetas.shape[2]))
    return jnp.vstack([losses, nothing])


def offset_alone(batch: Batch, n_outputs: int) -> jax.Array:
    """The linear prediction at θ = 0."""
    zeros = jnp.zeros((len(batch.y), n_outputs), batch.y.dtype)
    return zeros if batch.offset is None else zeros + batch.offset


class Slope(NamedTuple):
    """Means over all rows at some θ, with no penalty."""

    loss: jax.Array
    """For each target."""
    gradient: jax.Array
    curvature: jax.Array
    """The size of a row's second derivative, for each output."""
    pull: jax.Array
    """The size of its first."""


def slope_of(batch: Batch, loss: Loss, theta: jax.Array) -> Slope:
    """This batch's share of each field."""
    prediction = step.linear_prediction(batch, theta)
    return Slope(
        step.mean_loss(batch, loss, prediction),
        step.gradient(batch, loss, prediction),
        batch.total(jnp.abs(loss.curvature(prediction, batch.y))),
        batch.total(jnp.abs(loss.gradient(prediction, batch.y))),
    )


def slope_at(rows: Rows, problem: Problem, theta: jax.Array) -> Slope:
    if problem.is_quadratic:
        return _quadratic_slope(problem, theta)
    return rows.fold(slope_share, problem, theta)


def slope_share(block: Block[Design], problem: Problem, theta: jax.Array) -> Slope:
    return slope_of(problem.scale(block), problem.loss, theta)


@compiled
def _quadratic_slope(problem: Problem, theta: jax.Array) -> Slope:
    quadratic = Quadratic.of(problem)
    gradient = quadratic.gradient(theta)
    loss = quadratic.loss(theta, gradient)
    return Slope(loss, gradient, jnp.ones_like(loss), jnp.sqrt(2 * loss))
