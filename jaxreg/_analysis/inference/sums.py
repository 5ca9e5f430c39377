"""Kernels: all that inference asks of the rows.

They work on the standardized problem, with weights that sum to 1. There is a matrix for each
target, or one for all the classes of a loss that couples them.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..._core import step
from ..._core.block import Batch, Block
from ..._core.design import Dense, Design, WithIntercept
from ..._core.hessian import Coupled, Grams, coupled, grams, hessian
from ..._core.linalg import epsilon, ratio, root, row_sums
from ..._core.rows import SUM, Rows
from ..._core.tiles import fold_dense
from ..._runtime.programs import compiled
from ..._runtime.pytrees import pytree, static
from ..._solvers.problem import Problem

_PANEL = 64


@pytree
class Evaluation:
    """The θ to evaluate at, and the coordinates to sum in."""

    problem: Problem
    theta: jax.Array
    counts: Any
    """Whether a weight is a number of equal rows."""
    unit_weight: Any
    """The weight, in these rows, of what the user gave weight 1."""
    whitening: Any
    """Applied to nearly dependent features, whose own products would lose twice the digits."""
    bandwidth: Any = None
    """For a quantile, the reach of the kernel that finds the residuals' density at 0."""

    @property
    def coupled(self) -> bool:
        return self.problem.spec.loss.coupled

    def view(self, block: Block[Design]) -> tuple[Batch, jax.Array]:
        """The block in these coordinates, and its linear prediction."""
        batch = self.problem.scale(block)
        prediction = step.linear_prediction(batch, self.theta)
        if self.whitening is not None:
            batch = replace(
                batch, X=replace(batch.X, features=Dense(batch.X.features.times(self.whitening)))
            )
        return batch, prediction

    def scores(self, block: Block[Design]) -> jax.Array:
        """Each row's share of the gradient, for each output."""
        batch, prediction = self.view(block)
        return (
            batch.weigh(self.problem.loss.gradient(prediction, batch.y))[:, :, None]
            * batch.X.dense()[:, None]
        )

    def curvature(self, prediction: jax.Array, y: jax.Array) -> jax.Array:
        """A corner's is spread out by Epanechnikov's kernel."""
        if self.bandwidth is None:
            return self.problem.loss.curvature(prediction, y)
        return 0.75 * jnp.maximum(1 - ((prediction - y) / self.bandwidth) ** 2, 0) / self.bandwidth

    def expected_curvature(self, prediction: jax.Array) -> jax.Array:
        return self.problem.loss.curvature(prediction, self.problem.loss.mean(prediction))

    def single(self, batch: Batch) -> jax.Array:
        """The share of one observation in each row of a view."""
        return jnp.where(
            self.counts, self.unit_weight / self.problem.moments.weight, batch.weights
        )[:, None]


class Slopes(NamedTuple):
    gradient: jax.Array
    loss: jax.Array
    pearson: jax.Array
    """The mean of the squared Pearson residuals."""
    information: Grams | Coupled
    """The expected Hessian."""


def total[T](rows: Rows, kernel: Callable[..., T], point: Evaluation, *args: Any) -> T:
    return rows.fold(_in_tiles, _Kernel(kernel), point, *args)


def matrices(sums: Grams | Coupled) -> np.ndarray:
    return np.array(_matrices(sums), float)


@compiled
def _matrices(sums: Grams | Coupled) -> jax.Array:
    return sums.matrices()


@pytree
class _Kernel:
    function: Callable[..., Any] = static()


def _in_tiles(block: Block[Design], kernel: _Kernel, point: Evaluation, *args: Any) -> Any:
    if point.coupled or point.whitening is not None:
        return fold_dense(block, kernel.function, point, *args, by=SUM)
    return kernel.function(block, point, *args)


def slopes(block: Block[Design], point: Evaluation) -> Slopes:
    (batch, prediction), loss = point.view(block), point.problem.loss
    mean_loss = step.mean_loss(batch, loss, prediction)
    squares = ratio(loss.gradient(prediction, batch.y) ** 2, point.expected_curvature(prediction))
    pearson = jnp.ones_like(mean_loss) if point.coupled else batch.total(squares)
    information = hessian(batch, loss, prediction, loss.mean(prediction))
    return Slopes(step.gradient(batch, loss, prediction), mean_loss, pearson, information)


def observed_hessian(block: Block[Design], point: Evaluation) -> Grams | Coupled:
    batch, prediction = point.view(block)
    if point.bandwidth is not None:
        return grams(batch, point.curvature(prediction, batch.y))
    return hessian(batch, point.problem.loss, prediction, batch.y)


def loss_moments(block: Block[Design], point: Evaluation) -> tuple[jax.Array, ...]:
    """The gradient, and the means of the loss, of G², and of the curvature and its square."""
    (batch, prediction), loss = point.view(block), point.problem.loss
    G, curvature = loss.gradient(prediction, batch.y), point.curvature(prediction, batch.y)
    means = map(batch.total, (loss(prediction, batch.y), G**2, curvature, curvature**2))
    return step.gradient(batch, loss, prediction), *means


def residuals(block: Block[Design], point: Evaluation) -> jax.Array:
    batch, prediction = point.view(block)
    return jnp.stack([batch.y - prediction, batch.weights[:, None] + 0 * prediction], axis=1)


def scatter(
    block: Block[Design], point: Evaluation, factors: jax.Array | None, power: Any
) -> Grams | Coupled:
    """The squared gradients of the observations, each over (1 - leverage)**power.

    `factors @ factors.mT` inverts each Hessian, and is None if leverage is not needed.
    """
    batch, prediction = point.view(block)
    G = point.problem.loss.gradient(prediction, batch.y) * jnp.sqrt(point.single(batch))
    if point.coupled:
        return coupled(batch, G)
    if factors is None:
        return grams(batch, G**2)
    rest = 1 - _leverage(batch, prediction, point, factors)
    return grams(batch, G**2 / jnp.where(rest > epsilon(rest) ** 0.6, rest, jnp.nan) ** power)


def influence_figures(block: Block[Design], point: Evaluation, factors: jax.Array) -> jax.Array:
    """`(n, 4, k)`: the mean, the residual, the Pearson residual and the leverage."""
    (batch, prediction), loss = point.view(block), point.problem.loss
    mean = loss.mean(prediction)
    pearson = ratio(-loss.gradient(prediction, batch.y), root(point.expected_curvature(prediction)))
    pearson *= jnp.sqrt(point.single(batch))
    return jnp.stack(
        [mean, batch.y - mean, pearson, _leverage(batch, prediction, point, factors)], axis=1
    )


def squared_lengths(X: WithIntercept, factor: jax.Array) -> jax.Array:
    """The squared length of each row of `X @ factor`."""

    def lengths(panel: jax.Array) -> jax.Array:
        return row_sums(X.times(panel) ** 2)

    if X.features.is_dense or factor.shape[1] <= _PANEL:
        return lengths(factor)
    # With many levels, the whole product would dwarf the block's codes.
    padded = jnp.pad(factor, ((0, 0), (0, -factor.shape[1] % _PANEL)))
    panels = padded.reshape(len(factor), -1, _PANEL).swapaxes(0, 1)
    zeros = jnp.zeros(len(X.features.numbers), factor.dtype)
    return jax.lax.scan(lambda total, panel: (total + lengths(panel), None), zeros, panels)[0]


def _leverage(
    batch: Batch, prediction: jax.Array, point: Evaluation, factors: jax.Array
) -> jax.Array:
    of_one = partial(squared_lengths, batch.X)
    lengths = of_one(factors[0])[None] if len(factors) == 1 else jax.lax.map(of_one, factors)
    return point.single(batch) * point.curvature(prediction, batch.y) * lengths.T
