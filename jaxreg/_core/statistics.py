"""Means, deviations and correlations in one pass. Least squares needs nothing else of the rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .block import Block
from .design import Numbers, Products
from .linalg import anchor, column_sums, epsilon, hypot, ratio, root
from .pytrees import pytree, static
from .rows import Rows


@pytree
class Moments:
    """The weighted statistics of the columns of [X, y]. Those of two sets of rows can be merged."""

    weight: jax.Array
    count: jax.Array
    """The number of rows whose weight is not 0."""
    shift: jax.Array
    """A value near each mean. The mean is `shift + remainder`, to more digits than either has."""
    remainder: jax.Array
    spread: jax.Array
    """The population standard deviations."""
    correlation: jax.Array | None
    """`(p, p + k)`: of each feature with every column. None if they are too many to pair."""

    @property
    def varies(self) -> jax.Array:
        """Which columns are more than a constant and its rounding error."""
        return self.spread > 2 * epsilon(self.spread) * jnp.abs(self.shift)

    @property
    def finite(self) -> jax.Array:
        """False if the rows held NaN, infinity, a negative weight or no weight at all."""
        weighty = (self.weight > 0) & (self.weight < np.inf)
        return ((abs(self.remainder) < np.inf) & (self.spread < np.inf)).all() & weighty

    def products(self, offset: jax.Array, factor: jax.Array) -> jax.Array:
        """The mean of each feature's z times each column's. z = (x - mean + offset) * factor."""
        assert self.correlation is not None
        p = len(self.correlation)
        return self.correlation * _paired(self.spread * factor, p) + _paired(offset * factor, p)


def _paired(values: jax.Array, n_features: int) -> jax.Array:
    return jnp.outer(values[:n_features], values)


@jax.jit
def merge_moments(a: Moments, b: Moments) -> Moments:
    """The moments of both sets of rows together. Either set may have no weight."""
    weight = a.weight + b.weight
    share_a, share_b = ratio(a.weight, weight), ratio(b.weight, weight)
    gap = (b.shift - a.shift) + (b.remainder - a.remainder)
    shift = anchor(share_a * a.shift + share_b * b.shift)
    remainder = share_a * (a.shift - shift + a.remainder) + share_b * (
        b.shift - shift + b.remainder
    )
    parts = root(share_a) * a.spread, root(share_b) * b.spread, root(share_a * share_b) * gap
    spread = hypot(*parts)
    correlation = None
    if a.correlation is not None and b.correlation is not None:
        p = len(a.correlation)
        in_a, in_b, between = (_paired(share, p) for share in ratio(jnp.stack(parts), spread))
        correlation = in_a * a.correlation + in_b * b.correlation + between
    return Moments(weight, a.count + b.count, shift, remainder, spread, correlation)


@pytree
class Targets:
    """The default view of a block: its features beside y less the offset."""

    def __call__(self, block: Block) -> Block:
        return block if block.offset is None else replace(block, y=block.y - block.offset)


def moments_of(
    rows: Rows, view: Callable[[Block], Block] | None = None, *, pairwise: bool = True
) -> Moments:
    """The moments of `view(block)`, which is a pytree that picks or derives the columns.

    Products are summed about a guess at the means, as sums about 0 would cancel.
    """
    view = view or Targets()
    sample = rows.sample()
    if sample is None:
        origin = _origin(rows.fold(_first_sums, view))
    else:
        origin = _sample_origin(sample, view)
    kernel = _products if pairwise else _squares
    moments, centred = _finish(rows.fold(kernel, view, origin), origin)
    if sample is None or rows.traced or centred:
        return moments
    origin = _origin(rows.fold(_first_sums, view))
    return _finish(rows.fold(kernel, view, origin), origin)[0]


@pytree
class _Origin:
    shift: jax.Array
    unit: jax.Array
    """A power of two near each column's size, so that squares neither overflow nor vanish."""
    levels: tuple[int, ...] = static()
    """Which columns are indicators."""


@pytree
class _FirstSums:
    weight: jax.Array
    values: jax.Array
    magnitudes: jax.Array
    levels: tuple[int, ...] = static()


class _Sums(NamedTuple):
    """Over the centred columns of [X, y]."""

    rows: jax.Array
    products: Products | None = None
    diagonal: tuple[jax.Array, jax.Array, jax.Array] | None = None
    """In place of the products: the weight, the sums and the sums of squares."""


def _first_sums(block: Block, view: Callable[[Block], Block]) -> _FirstSums:
    block = view(block)
    weights, parts = block.weights, (block.X, Numbers(block.y))
    return _FirstSums(
        weights.sum(),
        jnp.concatenate([part.transposed_times(weights[:, None])[:, 0] for part in parts]),
        jnp.concatenate([part.magnitudes(weights) for part in parts]),
        tuple(np.flatnonzero(block.X.is_level).tolist()),
    )


@jax.jit
def _origin(sums: _FirstSums) -> _Origin:
    sums = lax.stop_gradient(sums)
    size = ratio(sums.magnitudes, sums.weight)
    unit = jnp.where(size > 0, lax.reduce_precision(size, jnp.finfo(size.dtype).nexp, 0), 1)
    return _Origin(anchor(ratio(sums.values, sums.weight)), unit, sums.levels)


@jax.jit
def _sample_origin(sample: Block, view: Callable[[Block], Block]) -> _Origin:
    return _origin(_first_sums(sample, view))


def _centred(block: Block, origin: _Origin) -> Block:
    p = len(block.X.is_level)
    factor = 1 / origin.unit
    X = block.X.scaled(origin.shift[:p], factor[:p])
    return Block(X, (block.y - origin.shift[p:]) * factor[p:], block.weights)


def _count(block: Block) -> jax.Array:
    counted = (block.weights != 0).astype(block.weights.dtype)
    return column_sums(counted).astype(int)  # Exact for any tile, and faster than integers.


def _products(block: Block, view: Callable[[Block], Block], origin: _Origin) -> _Sums:
    block = _centred(view(block), origin)
    return _Sums(_count(block), products=block.X.products(block.weights, block.y))


def _squares(block: Block, view: Callable[[Block], Block], origin: _Origin) -> _Sums:
    block = _centred(view(block), origin)
    weights, parts = block.weights, (block.X, Numbers(block.y))
    sums = jnp.concatenate([part.transposed_times(weights[:, None])[:, 0] for part in parts])
    squares = jnp.concatenate([part.squares(weights) for part in parts])
    weight = column_sums(jnp.where(weights < 0, jnp.nan, weights))
    return _Sums(_count(block), diagonal=(weight, sums, squares))


@jax.jit
def _finish(sums: _Sums, origin: _Origin) -> tuple[Moments, jax.Array]:
    """The moments, and whether the origin was near enough to the means to keep their digits."""
    products = correlation = None
    if sums.products is not None:
        gram, cross, own = sums.products
        products = jnp.hstack([gram.matrix(), cross[:, :-1]])
        weight, first = own[1, -1], jnp.concatenate([cross[:, -1], own[1, :-1]])
        second = jnp.concatenate([jnp.diag(products), own[0, :-1]])
    else:
        assert sums.diagonal is not None
        weight, first, second = sums.diagonal
    mean = ratio(first, weight)
    variance = ratio(second, weight) - mean**2
    # Indicators are summed as counts and centred afterwards, which leaves rounding error.
    floor = np.zeros(len(mean), mean.dtype)
    floor[list(origin.levels)] = 64 * epsilon(mean)
    spread = root(jnp.where(variance <= floor, 0, variance))
    if products is not None:
        p = len(products)
        correlation = (ratio(products, weight) - _paired(mean, p)) * _paired(ratio(1, spread), p)
    unit = origin.unit
    moments = Moments(weight, sums.rows, origin.shift, mean * unit, spread * unit, correlation)
    centred = (jnp.abs(mean) <= 2 * spread + 16 * epsilon(mean)).all()
    return moments, centred & jnp.isfinite(spread).all()
