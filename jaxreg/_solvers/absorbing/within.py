"""The rows as they are within their levels: each column less its effects, found as they are read.

A block's `sides` hold each row's level of each factor.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp

from ..._core.block import Block
from ..._core.compressed import at
from ..._core.design import Dense, Design, centred
from ..._core.linalg import column_sums, dot
from ..._core.loss import Loss
from ..._core.rows import SUM, Reduction, Rows
from ..._core.tiles import fold_dense
from ..._runtime.programs import compiled
from ..._runtime.pytrees import pytree, static


@pytree
class Within:
    """A fit so far, and the effects on each column of [X, working residual]."""

    loss: Loss
    center: jax.Array
    coef: jax.Array
    at_center: jax.Array
    effects: jax.Array
    of_columns: jax.Array
    lift: jax.Array
    """Poisson's first step starts from the mean y + lift, which keeps log(0) out. Later it is 0."""

    def linear(self, block: Block[Design]) -> jax.Array:
        return self._from(block, self.at_center)

    def working(self, block: Block[Design]) -> tuple[jax.Array, jax.Array]:
        """The residual that Newton's step explains, and its weight."""
        if self.loss.quadratic:
            return -self._from(block, self.at_center - block.y), block.weights
        linear = self.linear(block)
        start = jnp.where(self.lift > 0, self.loss.link(block.y + self.lift), linear)
        bend = self.loss.curvature(start, block.y)
        residual = start - linear - self.loss.gradient(start, block.y) / bend
        counts = (block.weights[:, None] > 0) & (bend > 0)
        return jnp.where(counts, residual, 0), block.weights * jnp.where(counts, bend, 0)[:, 0]

    def __call__(self, block: Block[Design]) -> Block[Design]:
        """The least-squares problem of that step, within the levels."""
        residual, weights = self.working(block)
        columns = jnp.hstack([centred(block.X, self.center).dense(), residual])
        columns = reduce(
            jnp.subtract, (at(self.of_columns, own) for own in block.sides.values()), columns
        )
        return Block(Dense(columns[:, :-1]), columns[:, -1:], weights)

    def _from(self, block: Block[Design], start: jax.Array) -> jax.Array:
        total = start + centred(block.X, self.center).times(self.coef)
        total = reduce(
            jnp.add, (at(self.effects, own)[:, None] for own in block.sides.values()), total
        )
        return total if block.offset is None else total + block.offset


def level_sums(
    totals: tuple[jax.Array, jax.Array], block: Block[Design], within: Within
) -> tuple[jax.Array, jax.Array]:
    """Adds to the weighted sums of the columns by level, and to those of their squares."""
    own, (sums, squares) = within(block), totals
    columns = jnp.hstack([own.X.numbers, own.y])
    weighted = own.weigh(columns, may_overflow=False)
    for codes in block.sides.values():
        sums = sums.at[codes].add(weighted, mode="promise_in_bounds")
    return sums, squares + column_sums(weighted * columns)


def working_weights(block: Block[Design], within: Within) -> jax.Array:
    return within.working(block)[1]


def total_loss(block: Block[Design], within: Within) -> jax.Array:
    return block.total(within.loss(within.linear(block), block.y))


def shortfall(block: Block[Design], within: Within) -> jax.Array:
    """What each row's prediction lacks to fit it exactly."""
    return (within.loss.link(block.y) - within.linear(block))[:, 0]


@pytree
class Equivalent:
    """A view with no effects, in which the features have the same optimum, errors and residuals."""

    within: Within
    is_kept: jax.Array

    def __call__(self, block: Block[Design]) -> Block[Design]:
        own = self.within(block)
        X = Dense(own.X.numbers * self.is_kept)
        explained = X.times(self.within.coef)
        if self.within.loss.quadratic:
            return replace(own, X=X, y=own.y + explained)
        return Block(X, block.y, block.weights, self.within.linear(block) - explained)


@dataclass(frozen=True)
class ViewedRows(Rows):
    """Rows that every kernel sees through a view, which spells them out."""

    rows: Rows
    view: Callable[[Block[Design]], Block[Design]]

    @property
    def n_rows(self) -> int:
        return self.rows.n_rows

    @property
    def n_features(self) -> int:
        return self.rows.n_features

    def fold[T](self, kernel: Callable[..., T], *args: Any, by: Reduction = SUM) -> T:
        return self.rows.fold(_in_tiles, _Viewing(self.view, args, kernel, by), by=by)

    def map(self, kernel: Callable[..., jax.Array], *args: Any) -> Any:
        return self.rows.map(_viewed, _Viewing(self.view, args, kernel, SUM))

    def take(self, indices: Any) -> Block[Design]:
        return _applied(self.view, self.rows.take(indices))


@pytree
class _Viewing:
    view: Any
    args: tuple
    kernel: Callable[..., Any] = static()
    by: Reduction = static()


def _in_tiles(block: Block[Design], viewing: _Viewing) -> Any:
    return fold_dense(block, _viewed, viewing, by=viewing.by)


def _viewed(block: Block[Design], viewing: _Viewing) -> Any:
    return viewing.kernel(viewing.view(block), *viewing.args)


@compiled
def _applied(view: Any, block: Block[Design]) -> Block[Design]:
    return view(block)


def products(block: Block[Design]) -> jax.Array:
    """A kernel for viewed rows: the weighted Gram of [X, y]."""
    columns = jnp.hstack([block.X.numbers, block.y])
    return dot(block.weigh(columns, may_overflow=False).T, columns)
