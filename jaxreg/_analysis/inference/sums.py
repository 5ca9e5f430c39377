"""Kernels: all that inference asks of the rows.

They work on the standardized problem, with weights that sum to 1, and a design z that has a 1 in
front. A loss has one equation for each target, but `Multinomial` has one for each class after the
first, and those are coupled.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from ..._core.block import Block, Params
from ..._core.design import Design, Numbers
from ..._core.linalg import dot, epsilon, ratio, root
from ..._core.losses import Multinomial, Squared, Tweedie
from ..._core.pytrees import pytree
from ..._core.rows import SUM, Rows, fold_dense
from ..._solvers.problem import Problem

T = TypeVar("T")

_PANEL = 64


@pytree
class Point:
    """The coefficients to evaluate at, and the coordinates to sum in."""

    problem: Problem
    params: Params
    counts: Any
    """Whether a weight is a number of equal rows."""
    unit_weight: Any
    """The weight, in these rows, of what the user gave weight 1."""
    whitening: jax.Array | None
    """Applied to nearly dependent features, whose own products would lose twice the digits."""

    @property
    def coupled(self) -> bool:
        return isinstance(self.problem.goal.loss, Multinomial)

    def view(self, block: Block) -> tuple[Block, jax.Array]:
        """The block in these coordinates, and its linear prediction."""
        scaled = self.problem.scale(block)
        X = scaled.X if self.whitening is None else Numbers(scaled.X.times(self.whitening))
        shares = block.weights / self.problem.moments.weight
        return Block(X, scaled.y, shares), scaled.linear(self.params)

    def gradient(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        G = self.problem.loss.gradient(linear, y)
        return G[:, 1:] if self.coupled else G

    def scores(self, block: Block) -> jax.Array:
        """Each of the user's rows' share of the gradient, for each equation."""
        block, linear = self.view(block)
        z = jnp.pad(block.X.dense(), ((0, 0), (1, 0)), constant_values=1)
        return block.weigh(self.gradient(linear, block.y))[:, :, None] * z[:, None, :]

    def curvature(self, linear: jax.Array, y: jax.Array | None = None) -> jax.Array:
        """A column for each equation or coupled pair. Without y, its expected value."""
        loss = self.problem.loss
        if isinstance(loss, Squared):  # The targets share it.
            return jnp.ones_like(linear[:, :1])
        if not self.coupled:
            return loss.curvature(linear, loss.mean(linear) if y is None else y)
        chances = loss.mean(linear)[:, 1:]
        first, second = np.triu_indices(chances.shape[1])
        return chances[:, first] * ((first == second) - chances[:, second])

    def single(self, block: Block) -> jax.Array:
        """The share of one observation in each row of a view."""
        return jnp.where(
            self.counts, self.unit_weight / self.problem.moments.weight, block.weights
        )[:, None]


class Grams(NamedTuple):
    """Σ v·z·zᵀ for each column v of some values, in three parts."""

    corner: jax.Array
    edge: jax.Array
    body: jax.Array

    def matrices(self, coupled: bool) -> np.ndarray:
        """On the host: one matrix for each target, or one for all the coupled equations."""
        corner, edge, body = (np.asarray(part, float) for part in self)
        count, q = len(body), body.shape[1] + 1
        grams = np.empty((count, q, q))
        grams[:, 0, 0], grams[:, 0, 1:], grams[:, 1:, 0], grams[:, 1:, 1:] = (
            corner,
            edge,
            edge,
            body,
        )
        if not coupled:
            return grams
        m = int((2 * count) ** 0.5)  # count is m·(m + 1)/2.
        joint, (first, second) = np.empty((m, q, m, q)), np.triu_indices(m)
        joint[first, :, second] = joint[second, :, first] = grams
        return joint.reshape(1, m * q, m * q)


class Slopes(NamedTuple):
    gradient: Params
    loss: jax.Array
    pearson: jax.Array
    """The mean of the squared Pearson residuals."""
    information: Grams
    """The expected Hessian."""


def slopes(block: Block, point: Point) -> Slopes:
    return _tiled(_slopes, block, point, dense=point.coupled)


def hessian(block: Block, point: Point) -> Grams:
    """The observed Hessian, which is not the expected one for Gamma and Tweedie."""
    return _tiled(_hessian, block, point, dense=isinstance(point.problem.goal.loss, Tweedie))


def scatter(block: Block, point: Point, factors: jax.Array | None, power: Any) -> Grams:
    """The squared gradients of the observations, each over (1 - leverage)**power.

    `factors @ factors.mT` inverts each Hessian, and is None if leverage is not needed.
    """
    return _tiled(_scatter, block, point, factors, power, dense=point.coupled)


def row_figures(block: Block, point: Point, factors: jax.Array) -> jax.Array:
    """`(n, 4, k)`: the mean, the residual, the Pearson residual and the leverage."""
    block, linear = point.view(block)
    mean = point.problem.loss.mean(linear)
    pearson = ratio(-point.gradient(linear, block.y), root(point.curvature(linear)))
    pearson *= jnp.sqrt(point.single(block))
    leverage = jnp.broadcast_to(_leverage(block, linear, point, factors), mean.shape)
    return jnp.stack([mean, block.y - mean, pearson, leverage], axis=1)


def squared_lengths(X: Design, factor: jax.Array) -> jax.Array:
    """The squared length of each row of `[1, X] @ factor`."""

    def lengths(panel: jax.Array) -> jax.Array:
        return ((X.times(panel[1:]) + panel[0]) ** 2).sum(axis=1)

    if isinstance(X, Numbers) or factor.shape[1] <= _PANEL:
        return lengths(factor)
    # With many levels, the whole product would dwarf the block's codes.
    padded = jnp.pad(factor, ((0, 0), (0, -factor.shape[1] % _PANEL)))
    panels = padded.reshape(len(factor), -1, _PANEL).swapaxes(0, 1)
    zeros = jnp.zeros(len(X.values), factor.dtype)
    return jax.lax.scan(lambda total, panel: (total + lengths(panel), None), zeros, panels)[0]


def cluster_scatter(
    rows: Rows, point: Point, positions: np.ndarray, codes: np.ndarray
) -> np.ndarray:
    """The squared gradients of the clusters: one matrix for each target.

    A table of sums for every cluster could be as large as X. So the rows are visited cluster by
    cluster, and only the sum of the unfinished one is carried from block to block.
    """
    order = np.argsort(codes, kind="stable")
    positions, starts = positions[order], np.diff(codes[order], prepend=-1) > 0
    size = 512 if len(order) <= 4096 else 4096
    k, q = len(point.params.intercept), rows.n_features + 1
    shape = (1, (k - 1) * q) if point.coupled else (k, q)
    unfinished: Any = np.zeros(shape, point.params.coef.dtype)
    total = np.zeros((*shape, shape[1]))
    for start in range(0, len(order), size):
        own = np.cumsum(starts[start : start + size], dtype=np.int32)
        numbers = np.pad(own, (0, size - len(own)), constant_values=size + 1)
        block = rows.take(np.resize(positions[start : start + size], size))
        part, unfinished = _add_clusters(block, point, numbers, own[-1], unfinished)
        total += np.asarray(part)
    last = np.asarray(unfinished, float)
    return total + last[:, :, None] * last[:, None, :]


@jax.jit
def _add_clusters(
    block: Block, point: Point, numbers: jax.Array, last: jax.Array, unfinished: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Number 0 continues the unfinished cluster. Padding has a number out of range."""
    scores = point.scores(block).reshape(-1, *unfinished.shape)
    sums = jax.ops.segment_sum(scores, numbers, len(scores) + 1)
    sums = sums.at[0].add(unfinished)
    finished = sums.at[last].set(0).transpose(1, 2, 0)
    return dot(finished, finished.mT), sums[last]


def _tiled(kernel: Callable[..., T], block: Block, point: Point, *args: Any, dense: bool) -> T:
    if dense or point.whitening is not None:
        return fold_dense(block, kernel, point, *args, by=SUM)
    return kernel(block, point, *args)


def _slopes(block: Block, point: Point) -> Slopes:
    block, linear = point.view(block)
    G, curvature = point.gradient(linear, block.y), point.curvature(linear)
    loss = block.total(point.problem.loss(linear, block.y))
    pearson = jnp.ones_like(loss) if point.coupled else block.total(ratio(G**2, curvature))
    return Slopes(block.pull_back(G), loss, pearson, _grams(block, curvature, point.coupled))


def _hessian(block: Block, point: Point) -> Grams:
    block, linear = point.view(block)
    signed = isinstance(point.problem.goal.loss, Tweedie)  # Above power 2 it is not convex.
    return _grams(block, point.curvature(linear, block.y), signed)


def _scatter(block: Block, point: Point, factors: jax.Array | None, power: Any) -> Grams:
    block, linear = point.view(block)
    G = point.gradient(linear, block.y)
    first, second = np.triu_indices(G.shape[1]) if point.coupled else (slice(None),) * 2
    squares = G[:, first] * G[:, second] * point.single(block)
    if factors is not None:
        rest = 1 - _leverage(block, linear, point, factors)
        squares /= jnp.where(rest > epsilon(rest) ** 0.6, rest, jnp.nan) ** power
    return _grams(block, squares, point.coupled)


def _leverage(block: Block, linear: jax.Array, point: Point, factors: jax.Array) -> jax.Array:
    lengths = _each(partial(squared_lengths, block.X), factors).T
    return point.single(block) * point.curvature(linear, block.y) * lengths


def _grams(block: Block, values: jax.Array, signed: bool) -> Grams:
    X = block.X

    def gram(v: jax.Array) -> Grams:
        if signed:
            edge = X.transposed_times(v[:, None])[:, 0]
            return Grams(v.sum(), edge, X.transposed_times(X.dense() * v[:, None]))
        products = X.products(v, block.y[:, :0])
        return Grams(v.sum(), products.sums, products.gram.matrix())

    return _each(gram, block.weigh(values).T)


def _each(function: Callable[[jax.Array], T], items: jax.Array) -> T:
    """`lax.map`, without a loop around a single item."""
    if len(items) == 1:
        return jax.tree.map(lambda part: part[None], function(items[0]))
    return jax.lax.map(function, items)
