"""Means, deviations and correlations in one pass. Least squares needs nothing else of the rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._runtime.programs import compiled
from .._runtime.pytrees import pytree, static
from .block import Block
from .design import ByColumn, Dense, Design
from .linalg import anchor, column_sums, epsilon, hypot, ratio, root
from .loss import Loss
from .losses import SQUARED
from .products import Products
from .rows import Rows, fused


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
    def mean(self) -> jax.Array:
        return self.shift + self.remainder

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


def is_finite(moments: Moments) -> bool:
    """`moments.finite` of concrete ones, which compiles nothing."""
    return bool(jax.tree.map(np.asarray, replace(moments, correlation=None)).finite)


def _paired(values: jax.Array, n_features: int) -> jax.Array:
    return jnp.outer(values[:n_features], values)


@compiled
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


View = Callable[[Block[Design]], Block[Design]]
"""A pytree that picks or derives, from a block, the columns to take moments of."""


@pytree
class Targets:
    """The usual view: the features beside y, which is less the offset for a loss of the residual.

    A y outside the loss's domain becomes NaN, and so shows, as does a bad offset.
    """

    loss: Loss

    def __call__(self, block: Block[Design]) -> Block[Design]:
        y, offset = jnp.where(self.loss.accepts(block.y), block.y, jnp.nan), block.offset
        if offset is not None and self.loss.homogeneity is not None:
            y -= offset
        elif offset is not None:
            y = jnp.where(jnp.isfinite(offset).all(axis=1, keepdims=True), y, jnp.nan)
        return Block(block.X, y, block.weights)


def moments_of(rows: Rows, view: View | None = None, *, full_gram: bool = True) -> Moments:
    """The moments of `view(block)`. With `full_gram`, they have the correlations."""
    view = view or Targets(SQUARED)
    if not full_gram and isinstance(view, Targets) and rows.is_wide_by_column:
        return _column_by_column(rows, view)
    return _moments(rows, view, _Wanted(full_gram))


@pytree
class _Wanted:
    full_gram: bool = static()


@fused
def _moments(rows: Rows, view: View, wanted: _Wanted) -> Moments:
    """Products are summed about a guess at the means, as sums about 0 would cancel."""
    kernel, sample = _products if wanted.full_gram else _squares, rows.sample()
    guess = _guess(rows.fold(_first_sums, view)) if sample is None else _sample_guess(sample, view)
    moments, is_near = _finish(rows.fold(kernel, view, guess), guess)
    if sample is None or rows.traced or is_near:
        return moments
    guess = _guess(rows.fold(_first_sums, view))
    return _finish(rows.fold(kernel, view, guess), guess)[0]


def _column_by_column(rows: Rows, view: View) -> Moments:
    split = rows.transposed(np.zeros(rows.n_features))
    assert split is not None
    columns, rest = split
    of_y, of_X = _of_block(rest, view), columns.map(_of_columns, rest, view)
    shift, remainder, spread = np.hstack([of_X.T, [of_y.shift, of_y.remainder, of_y.spread]])
    return replace(of_y, shift=shift, remainder=remainder, spread=spread)


def _of_columns(columns: Block[Design], rest: Block[Design], view: View) -> jax.Array:
    own = _of_block(replace(rest, X=ByColumn(columns.X.numbers.T)), view)
    return jnp.stack([own.shift, own.remainder, own.spread], axis=1)[: len(columns.y)]


@compiled
def _of_block(block: Block[Design], view: View) -> Moments:
    guess = _sample_guess(block, view)
    return _finish(_squares(block, view, guess), guess)[0]


class _Guess(NamedTuple):
    shift: jax.Array
    unit: jax.Array
    """A power of two near each column's size, so that squares neither overflow nor vanish."""
    is_counted: jax.Array
    """Which columns are summed as counts and centred afterwards, which leaves rounding error."""


class _FirstSums(NamedTuple):
    weight: jax.Array
    values: jax.Array
    magnitudes: jax.Array
    counted: jax.Array


class _Sums(NamedTuple):
    """Over the centred columns of [X, y]."""

    rows: jax.Array
    products: Products | None = None
    diagonal: tuple[jax.Array, jax.Array, jax.Array] | None = None
    """In place of the products: the weight, the sums and the sums of squares."""


def _totals(block: Block[Design], of: Callable[[jax.Array], jax.Array]) -> jax.Array:
    return jnp.concatenate([X.column_totals(block.weights, of) for X in (block.X, Dense(block.y))])


def _first_sums(block: Block[Design], view: View) -> _FirstSums:
    block = view(block)
    counted = block.X.by_feature(
        jnp.zeros(block.X.numbers.shape[1], block.y.dtype), block.X.counts_levels
    )
    counted = jnp.pad(counted, (0, block.y.shape[1]))
    return _FirstSums(
        block.weights.sum(), _totals(block, jnp.positive), _totals(block, jnp.abs), counted
    )


@compiled
def _guess(sums: _FirstSums) -> _Guess:
    sums = lax.stop_gradient(sums)
    size = ratio(sums.magnitudes, sums.weight)
    unit = jnp.where(size > 0, lax.reduce_precision(size, jnp.finfo(size.dtype).nexp, 0), 1)
    return _Guess(anchor(ratio(sums.values, sums.weight)), unit, sums.counted > 0)


@compiled
def _sample_guess(sample: Block[Design], view: View) -> _Guess:
    return _guess(_first_sums(sample, view))


def _centred(block: Block[Design], guess: _Guess) -> Block[Design]:
    p, factor = block.X.n_features, 1 / guess.unit
    X = block.X.scaled(guess.shift[:p], factor[:p])
    return Block(X, (block.y - guess.shift[p:]) * factor[p:], block.weights)


def _count(block: Block[Design]) -> jax.Array:
    counted = (block.weights != 0).astype(block.weights.dtype)
    return column_sums(counted).astype(int)  # Exact for any tile, and faster than integers.


def _products(block: Block[Design], view: View, guess: _Guess) -> _Sums:
    block = _centred(view(block), guess)
    return _Sums(_count(block), products=block.X.running_products(block.weights, block.y))


def _squares(block: Block[Design], view: View, guess: _Guess) -> _Sums:
    block = _centred(view(block), guess)
    weight = column_sums(jnp.where(block.weights < 0, jnp.nan, block.weights))
    sums = _totals(block, jnp.positive), _totals(block, jnp.square)
    return _Sums(_count(block), diagonal=(weight, *sums))


@compiled
def _finish(sums: _Sums, guess: _Guess) -> tuple[Moments, jax.Array]:
    """The moments, and whether the guess was near enough to the means to keep their digits."""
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
    spread = root(jnp.where(variance <= guess.is_counted * 64 * epsilon(mean), 0, variance))
    if products is not None:
        p = len(products)
        correlation = (ratio(products, weight) - _paired(mean, p)) * _paired(ratio(1, spread), p)
    unit = guess.unit
    moments = Moments(weight, sums.rows, guess.shift, mean * unit, spread * unit, correlation)
    centred = (jnp.abs(mean) <= 2 * spread + 16 * epsilon(mean)).all()
    return moments, centred & jnp.isfinite(spread).all()
