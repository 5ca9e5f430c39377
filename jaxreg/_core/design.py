"""The design matrix of some rows, whose categories stay as codes."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from .gram import Symmetric, weighted_products
from .linalg import dot
from .pytrees import pytree, static


class Layout(NamedTuple):
    """Where the categorical columns stand among the numeric ones."""

    levels: tuple[int, ...]
    """For each column of the frame, its number of levels, or 0 if it is numeric."""
    widths: tuple[int, ...]
    """Its number of columns in the design. A category with fewer lacks its first level."""

    @property
    def is_level(self) -> np.ndarray:
        """Which columns of the design are indicators."""
        return np.repeat(np.array(self.levels) > 0, self.widths)


class Products(NamedTuple):
    """Of X and U = [Y, 1], whose last column makes the plain sums."""

    gram: Symmetric
    """XᵀWX"""
    cross: jax.Array
    """XᵀWU"""
    own: jax.Array
    """The diagonal of UᵀWU, above UᵀW1."""

    @property
    def sums(self) -> jax.Array:
        """XᵀW1"""
        return self.cross[:, -1]


def _with_ones(Y: jax.Array) -> jax.Array:
    return jnp.pad(Y, ((0, 0), (0, 1)), constant_values=1)


@pytree
class Numbers:
    """An `(n, p)` design with numeric columns only."""

    values: jax.Array

    @property
    def is_level(self) -> np.ndarray:
        return np.zeros(self.values.shape[1], bool)

    def scaled(self, shift: jax.Array, factor: jax.Array) -> Self:
        """The design `(X - shift) * factor`."""
        return replace(self, values=(self.values - shift) * factor)

    def dense(self) -> jax.Array:
        return self.values

    def times(self, coef: jax.Array) -> jax.Array:
        """X·coef, for `(p, k)` coefficients."""
        return dot(self.values, coef)

    def transposed_times(self, G: jax.Array) -> jax.Array:
        """Xᵀ·G, for an `(n, k)` matrix."""
        return dot(G.T, self.values).T

    def squares(self, weights: jax.Array) -> jax.Array:
        """The diagonal of XᵀWX."""
        return dot(weights, self.values**2)

    def magnitudes(self, weights: jax.Array) -> jax.Array:
        """The weighted sum of each column's absolute values."""
        return dot(weights, jnp.abs(self.values))

    def products(self, weights: jax.Array, Y: jax.Array) -> Products:
        return Products(*weighted_products(self.values, weights, _with_ones(Y)))


@pytree
class Coded:
    """A design with categories, which offers what `Numbers` does without their indicators.

    The indicator columns are `(code == level) * height - floor`, so scaling them only changes
    those two vectors.
    """

    numbers: Numbers
    codes: jax.Array
    layout: Layout = static()
    height: jax.Array | None = None
    floor: jax.Array | None = None

    @property
    def values(self) -> jax.Array:
        return self.numbers.values

    @property
    def is_level(self) -> np.ndarray:
        return self.layout.is_level

    def scaled(self, shift: jax.Array, factor: jax.Array) -> Self:
        (shift, level_shift), (factor, level_factor) = self._split(shift), self._split(factor)
        height, floor = self._affine
        return replace(
            self,
            numbers=self.numbers.scaled(shift, factor),
            height=height * level_factor,
            floor=(floor + level_shift) * level_factor,
        )

    def dense(self) -> jax.Array:
        height, floor = self._affine
        owners = np.repeat(np.arange(len(self._widths)), self._widths)
        indicators = self._slots[:, owners] == np.arange(len(owners), dtype=np.int32)
        return self._join(self.values.T, (indicators * height - floor).T).T

    def times(self, coef: jax.Array) -> jax.Array:
        """X·coef. A level that training did not see counts as 0 in the scaled design."""
        coef, effects = self._split(coef)
        height, floor = self._affine
        total = self.numbers.times(coef)
        for column, end in enumerate(np.cumsum(self._widths)):
            own = slice(end - self._widths[column], end)
            pad = ((self._firsts[column], 0), (0, 0))
            table = jnp.pad(effects[own] * height[own, None], pad) - dot(floor[own], effects[own])
            total += jnp.take(table, self.codes[:, column], axis=0, fill_value=0)
        return total

    def transposed_times(self, G: jax.Array) -> jax.Array:
        return self._join(self.numbers.transposed_times(G), self._levels_times(G))

    def squares(self, weights: jax.Array) -> jax.Array:
        return self._join(self.numbers.squares(weights), self._level_sums(weights, jnp.square))

    def magnitudes(self, weights: jax.Array) -> jax.Array:
        return self._join(self.numbers.magnitudes(weights), self._level_sums(weights, jnp.abs))

    def products(self, weights: jax.Array, Y: jax.Array) -> Products:
        height, floor = self._affine
        numeric = self.numbers.products(weights, Y)
        q = self.values.shape[1]
        columns = _with_ones(jnp.hstack([self.values, Y])) * weights[:, None]
        totals = self._by_level(columns)
        overall = jnp.concatenate([numeric.sums, numeric.own[-1]])
        mixed = totals * height[:, None] - jnp.outer(floor, overall)
        counts, sums = totals[:, -1], mixed[:, -1]
        pairs = self._pairs(weights) + jnp.diag(counts)
        levels = (
            pairs * jnp.outer(height, height)
            - jnp.outer(counts * height, floor)
            - jnp.outer(floor, sums)
        )
        gram = self._join(
            self._join(numeric.gram.matrix(), mixed[:, :q]).T, self._join(mixed[:, :q].T, levels).T
        )
        return Products(Symmetric(((gram,),)), self._join(numeric.cross, mixed[:, q:]), numeric.own)

    @cached_property
    def _widths(self) -> list[int]:
        return [width for count, width in zip(*self.layout, strict=True) if count]

    @cached_property
    def _firsts(self) -> list[int]:
        return [count - width for count, width in zip(*self.layout, strict=True) if count]

    @property
    def _affine(self) -> tuple[jax.Array, jax.Array]:
        if self.height is None or self.floor is None:
            ones = jnp.ones(sum(self._widths), self.values.dtype)
            return ones, 0 * ones
        return self.height, self.floor

    @property
    def _slots(self) -> jax.Array:
        """Each code's place among all the indicators, or one past them if it has none."""
        widths = np.array(self._widths, np.int32)
        own = self.codes - np.array(self._firsts, np.int32)
        starts = np.cumsum(widths, dtype=np.int32) - widths
        return jnp.where((own >= 0) & (own < widths), own + starts, int(widths.sum()))

    def _by_level(self, values: jax.Array) -> jax.Array:
        """The sum of `values` over the rows of each level."""
        columns = zip(self.codes.T, self._firsts, self._widths, strict=True)
        sums = (jax.ops.segment_sum(values, c, first + n)[first:] for c, first, n in columns)
        return jnp.concatenate(list(sums))

    def _levels_times(self, G: jax.Array) -> jax.Array:
        height, floor = self._affine
        return self._by_level(G) * height[:, None] - jnp.outer(floor, G.sum(axis=0))

    def _level_sums(self, weights: jax.Array, of: Callable[..., jax.Array]) -> jax.Array:
        height, floor = self._affine
        counts = self._by_level(weights)
        return counts * of(height - floor) + (weights.sum() - counts) * of(floor)

    def _pairs(self, weights: jax.Array) -> jax.Array:
        """The weight of the rows that have each pair of levels from different columns."""
        size = sum(self._widths) + 1
        slots = self._slots.T

        def add(table: jax.Array, pair: Any) -> tuple[jax.Array, None]:
            cells = slots[pair[0]] * size + slots[pair[1]]
            return table.at[cells].add(weights, mode="promise_in_bounds"), None

        pairs = np.array(np.triu_indices(len(slots), 1), np.int32).T
        table = jax.lax.scan(add, jnp.zeros(size**2, weights.dtype), pairs)[0].reshape(size, size)
        return (table + table.T)[:-1, :-1]

    def _split(self, by_column: jax.Array) -> tuple[jax.Array, jax.Array]:
        return by_column[np.flatnonzero(~self.is_level)], by_column[np.flatnonzero(self.is_level)]

    def _join(self, numeric: jax.Array, levels: jax.Array) -> jax.Array:
        order = np.argsort(np.argsort(self.is_level, kind="stable"))
        return jnp.concatenate([numeric, levels])[order]


Design = Numbers | Coded


def centred(X: Design, center: jax.Array) -> Design:
    return X.scaled(center, jnp.ones_like(center))
