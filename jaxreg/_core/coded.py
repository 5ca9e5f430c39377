"""A design whose categories stay as codes, and multiply by gathering and scattering."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._runtime.pytrees import pytree
from .design import Dense, Design, Pick, with_ones
from .products import Products, Symmetric

_SPELLED_OUT = 8
"""Up to this many categories each get code of their own, which fuses. More share one loop."""


class Layout(NamedTuple):
    """Where each column of a frame stands in the design. It is data, not part of a program."""

    numbers: Any
    """The place of each numeric column."""
    owners: Any
    """For each feature, the number of its category, or else the count of categories."""
    levels: Any
    """For each category: the place that its level 0 would have, its first level that has one, and
    its number of levels."""

    @classmethod
    def of(cls, levels: Sequence[int], widths: Sequence[int], n_features: int) -> "Layout":
        """From each column's number of levels, 0 if it is numeric, and of features. Any features
        that `n_features` has beyond those are padding."""
        counts, sizes = np.array(levels, np.int32), np.array(widths, np.int32)
        starts, coded = np.cumsum(sizes, dtype=np.int32) - sizes, counts > 0
        owners = np.full(n_features, coded.sum(), np.int32)
        owners[: sizes.sum()] = np.repeat(np.where(coded, coded.cumsum() - 1, coded.sum()), sizes)
        firsts, numbers = counts - sizes, np.flatnonzero(np.repeat(~coded, sizes)).astype(np.int32)
        return cls(numbers, owners, np.stack([starts - firsts, firsts, counts])[:, coded])

    @property
    def is_coded(self) -> Any:
        return self.owners < self.levels.shape[1]


@pytree
class Coded(Design):
    """A level's column is `(code == level) * value * height - floor`, which scaling keeps."""

    plain: Dense
    codes: jax.Array
    """`(n, categories)`. The code after a category's last stands for a level that is unseen."""
    layout: Layout
    values: jax.Array | None = None
    """Like the codes: what an interaction has in place of each 1."""
    height: jax.Array | None = None
    floor: jax.Array | None = None

    is_dense: ClassVar[bool] = False
    counts_levels: ClassVar[bool] = True

    @property
    def n_features(self) -> int:
        return len(self.layout.owners)

    @property
    def numbers(self) -> jax.Array:
        return self.plain.values

    def of_numbers(self, by_feature: jax.Array) -> jax.Array:
        return by_feature.at[self.layout.numbers].get(mode="promise_in_bounds")

    def by_feature(self, of_numbers: jax.Array, others: float) -> jax.Array:
        shape = self.n_features, *of_numbers.shape[1:]
        return self._joined(of_numbers, jnp.full(shape, others, of_numbers.dtype))

    def rows(self, pick: Pick) -> Self:
        plain, codes = self.plain.rows(pick), pick(self.codes)
        return replace(
            self,
            plain=plain,
            codes=codes,
            values=None if self.values is None else pick(self.values),
        )

    def scaled(self, shift: jax.Array, factor: jax.Array) -> Self:
        (height, floor), is_coded = self._affine, self.layout.is_coded
        return replace(
            self,
            plain=self.plain.scaled(self.of_numbers(shift), self.of_numbers(factor)),
            height=jnp.where(is_coded, height * factor, 0),
            floor=jnp.where(is_coded, (floor + shift) * factor, 0),
        )

    def dense(self) -> jax.Array:
        height, floor = self._affine
        places = jnp.take(self._places, self.layout.owners, axis=1, mode="clip")
        indicators = places == jnp.arange(self.n_features, dtype=places.dtype)
        if self.values is not None:
            indicators *= jnp.take(self.values, self.layout.owners, axis=1, mode="clip")
        return self._joined(self.numbers.T, (indicators * height - floor).T).T

    def times(self, coef: jax.Array) -> jax.Array:
        """X·coef. A level that training did not see counts as 0 in the scaled design."""
        (height, floor), count = self._affine, self.codes.shape[1]
        floors = jax.ops.segment_sum(floor[:, None] * coef, self.layout.owners, count)
        table = jnp.vstack([height[:, None] * coef, jnp.zeros_like(floors[:1]), floors])
        return self._over_categories(
            lambda total, places, v: (
                total + _times(v, table.at[places].get(mode="promise_in_bounds"))
            ),
            self.plain.times(self.of_numbers(coef)) - floors.sum(axis=0),
        )

    def transposed_times(self, G: jax.Array) -> jax.Array:
        height, floor = self._affine
        levels = self._by_level(G) * height[:, None] - jnp.outer(floor, G.sum(axis=0))
        return self._joined(self.plain.transposed_times(G), levels)

    def column_totals(self, weights: jax.Array, of: Callable[[jax.Array], jax.Array]) -> jax.Array:
        (height, floor), counts = self._affine, self._by_level(weights)
        own = counts * of(height - floor)
        if self.values is not None:
            counts = replace(self, values=None)._by_level(weights)
            own = self._over_categories(
                lambda sums, at, v: sums.at[at].add(weights * of(self._cells(at, v)), mode="drop"),
                0 * floor,
            )
        levels = own + (weights.sum() - counts) * of(-floor)
        return self._joined(self.plain.column_totals(weights, of), levels)

    def row_squares(self) -> jax.Array:
        floor = self._affine[1]
        return self._over_categories(
            lambda total, at, v: (
                total + self._cells(at, v) ** 2 - floor.at[at].get(mode="fill", fill_value=0) ** 2
            ),
            self.plain.row_squares() + (floor**2).sum(),
        )

    def column_maxima(self, counted: jax.Array, sign: int) -> jax.Array:
        height, floor = self._affine
        greatest = jnp.maximum(sign * (height - floor), -sign * floor)
        if self.values is not None:
            greatest = self._over_categories(
                lambda top, at, v: top.at[at].max(
                    jnp.where(counted, sign * self._cells(at, v), -jnp.inf), mode="drop"
                ),
                -sign * floor,
            )
        return self._joined(self.plain.column_maxima(counted, sign), greatest)

    def products(self, weights: jax.Array, Y: jax.Array) -> Products:
        (height, floor), q = self._affine, self.numbers.shape[1]
        plain = self.plain.products(weights, Y)
        totals = self._by_level(with_ones(jnp.hstack([self.numbers, Y])) * weights[:, None])
        overall = jnp.concatenate([plain.cross[:, -1], plain.own[-1]])
        mixed = totals * height[:, None] - jnp.outer(floor, overall)
        counts, sums = totals[:, -1], mixed[:, -1]
        squares = (
            counts
            if self.values is None
            else replace(self, values=self.values**2)._by_level(weights)
        )
        levels = (
            (self._pairs(weights) + jnp.diag(squares)) * jnp.outer(height, height)
            - jnp.outer(counts * height, floor)
            - jnp.outer(floor, sums)
        )
        mixed = self._joined(jnp.hstack([plain.gram.matrix(), plain.cross]), mixed)
        gram = self._joined(mixed[:, :q].T, self._joined(mixed[:, :q].T, levels).T)
        return Products(Symmetric(((gram,),)), mixed[:, q:], plain.own)

    @property
    def _affine(self) -> tuple[jax.Array, jax.Array]:
        if self.height is None or self.floor is None:
            ones = jnp.asarray(self.layout.is_coded, self.numbers.dtype)
            return ones, 0 * ones
        return self.height, self.floor

    @property
    def _places(self) -> jax.Array:
        """Each code's feature. After the features come one place for all the levels that have
        none, and one for each category's unseen level."""
        (start, first, count), p = self.layout.levels, self.n_features
        unseen = p + 1 + jnp.arange(len(count), dtype=jnp.int32)
        return jnp.where(
            self.codes < first, p, jnp.where(self.codes < count, start + self.codes, unseen)
        )

    def _over_categories[T](self, add: Callable[[T, jax.Array, Any], T], total: T) -> T:
        """`add(total, places, values)` for each category."""
        places, values = self._places.T, None if self.values is None else self.values.T
        return _folded(
            lambda total, i: add(total, places[i], None if values is None else values[i]),
            total,
            np.arange(len(places)),
        )

    def _cells(self, places: jax.Array, values: Any) -> jax.Array:
        """What each row has in the column of its own level."""
        height, floor = (part.at[places].get(mode="fill", fill_value=0) for part in self._affine)
        return _times(values, height) - floor

    def _by_level(self, values: jax.Array) -> jax.Array:
        """The sum of these over the rows of each level, each times its value."""
        zeros = jnp.zeros((self.n_features, *values.shape[1:]), values.dtype)
        return self._over_categories(
            lambda sums, at, v: sums.at[at].add(_times(v, values), mode="drop"), zeros
        )

    def _pairs(self, weights: jax.Array) -> jax.Array:
        """The weight of the rows that have each pair of levels from different columns."""
        size = self.n_features + 1
        places = jnp.minimum(self._places, size - 1).T

        def add(table: jax.Array, pair: Any) -> jax.Array:
            cells = places[pair[0]] * size + places[pair[1]]
            own = (
                weights
                if self.values is None
                else weights * self.values[:, pair[0]] * self.values[:, pair[1]]
            )
            return table.at[cells].add(own, mode="promise_in_bounds")

        pairs = np.array(np.triu_indices(len(places), 1), np.int32).T
        table = _folded(add, jnp.zeros(size**2, weights.dtype), pairs).reshape(size, size)
        return (table + table.T)[:-1, :-1]

    def _joined(self, of_numbers: jax.Array, by_feature: jax.Array) -> jax.Array:
        places = by_feature.at[self.layout.numbers]
        return places.set(of_numbers, mode="promise_in_bounds", unique_indices=True)


def _times(values: jax.Array | None, by_row: jax.Array) -> jax.Array:
    return by_row if values is None else values.reshape(-1, *[1] * (by_row.ndim - 1)) * by_row


def _folded[T](add: Callable[[T, Any], T], total: T, items: Any) -> T:
    if len(items) > _SPELLED_OUT:
        return lax.scan(lambda total, item: (add(total, item), None), total, items)[0]
    return reduce(add, items, total)
