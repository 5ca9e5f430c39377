"""A design whose categories stay as codes, and multiply by gathering and scattering."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._runtime.pytrees import pytree
from .design import Dense, Design, Pick, Products, with_ones
from .products import Symmetric

T = TypeVar("T")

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
        firsts = counts - sizes
        return cls(starts[~coded], owners, np.stack([starts - firsts, firsts, counts])[:, coded])

    @property
    def is_level(self) -> Any:
        return self.owners < self.levels.shape[1]


@pytree
class Coded(Design):
    """An indicator column is `(code == level) * height - floor`, which scaling keeps."""

    plain: Dense
    codes: jax.Array
    """`(n, categories)`. The code after a category's last stands for a level that is unseen."""
    layout: Layout
    height: jax.Array | None = None
    floor: jax.Array | None = None

    is_dense: ClassVar[bool] = False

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
        return replace(self, plain=self.plain.rows(pick), codes=pick(self.codes))

    def scaled(self, shift: jax.Array, factor: jax.Array) -> Self:
        (height, floor), is_level = self._affine, self.layout.is_level
        return replace(
            self,
            plain=self.plain.scaled(self.of_numbers(shift), self.of_numbers(factor)),
            height=jnp.where(is_level, height * factor, 0),
            floor=jnp.where(is_level, (floor + shift) * factor, 0),
        )

    def dense(self) -> jax.Array:
        height, floor = self._affine
        places = jnp.take(self._places, self.layout.owners, axis=1, mode="clip")
        indicators = places == jnp.arange(self.n_features, dtype=places.dtype)
        return self._joined(self.numbers.T, (indicators * height - floor).T).T

    def times(self, coef: jax.Array) -> jax.Array:
        """X·coef. A level that training did not see counts as 0 in the scaled design."""
        (height, floor), count = self._affine, self.codes.shape[1]
        floors = jax.ops.segment_sum(floor[:, None] * coef, self.layout.owners, count)
        table = jnp.vstack([height[:, None] * coef, jnp.zeros_like(floors[:1]), floors])
        return self._over_categories(
            lambda total, places: total + table.at[places].get(mode="promise_in_bounds"),
            self.plain.times(self.of_numbers(coef)) - floors.sum(axis=0),
        )

    def transposed_times(self, G: jax.Array) -> jax.Array:
        height, floor = self._affine
        levels = self._by_level(G) * height[:, None] - jnp.outer(floor, G.sum(axis=0))
        return self._joined(self.plain.transposed_times(G), levels)

    def column_totals(self, weights: jax.Array, of: Callable[[jax.Array], jax.Array]) -> jax.Array:
        (height, floor), counts = self._affine, self._by_level(weights)
        levels = counts * of(height - floor) + (weights.sum() - counts) * of(-floor)
        return self._joined(self.plain.column_totals(weights, of), levels)

    def row_squares(self) -> jax.Array:
        height, floor = self._affine  # An indicator's square is linear in the indicator.
        squared = replace(self, height=(height - floor) ** 2 - floor**2, floor=-(floor**2))
        is_level = jnp.asarray(self.layout.is_level, floor.dtype)
        return self.plain.row_squares() + squared.times(is_level[:, None])[:, 0]

    def products(self, weights: jax.Array, Y: jax.Array) -> Products:
        (height, floor), q = self._affine, self.numbers.shape[1]
        plain = self.plain.products(weights, Y)
        totals = self._by_level(with_ones(jnp.hstack([self.numbers, Y])) * weights[:, None])
        overall = jnp.concatenate([plain.cross[:, -1], plain.own[-1]])
        mixed = totals * height[:, None] - jnp.outer(floor, overall)
        counts, sums = totals[:, -1], mixed[:, -1]
        levels = (
            (self._pairs(weights) + jnp.diag(counts)) * jnp.outer(height, height)
            - jnp.outer(counts * height, floor)
            - jnp.outer(floor, sums)
        )
        mixed = self._joined(jnp.hstack([plain.gram.matrix(), plain.cross]), mixed)
        gram = self._joined(mixed[:, :q].T, self._joined(mixed[:, :q].T, levels).T)
        return Products(Symmetric(((gram,),)), mixed[:, q:], plain.own)

    @property
    def _affine(self) -> tuple[jax.Array, jax.Array]:
        if self.height is None or self.floor is None:
            ones = jnp.asarray(self.layout.is_level, self.numbers.dtype)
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

    def _over_categories(self, add: Callable[[T, jax.Array], T], total: T) -> T:
        return _folded(add, total, self._places.T)

    def _by_level(self, values: jax.Array) -> jax.Array:
        """The sum of `values` over the rows of each level."""
        zeros = jnp.zeros((self.n_features, *values.shape[1:]), values.dtype)
        return self._over_categories(lambda sums, own: sums.at[own].add(values, mode="drop"), zeros)

    def _pairs(self, weights: jax.Array) -> jax.Array:
        """The weight of the rows that have each pair of levels from different columns."""
        size = self.n_features + 1
        places = jnp.minimum(self._places, size - 1).T

        def add(table: jax.Array, pair: Any) -> jax.Array:
            cells = places[pair[0]] * size + places[pair[1]]
            return table.at[cells].add(weights, mode="promise_in_bounds")

        pairs = np.array(np.triu_indices(len(places), 1), np.int32).T
        table = _folded(add, jnp.zeros(size**2, weights.dtype), pairs).reshape(size, size)
        return (table + table.T)[:-1, :-1]

    def _joined(self, of_numbers: jax.Array, by_feature: jax.Array) -> jax.Array:
        places = by_feature.at[self.layout.numbers]
        return places.set(of_numbers, mode="promise_in_bounds", unique_indices=True)


def _folded(add: Callable[[T, Any], T], total: T, items: Any) -> T:
    if len(items) > _SPELLED_OUT:
        return lax.scan(lambda total, item: (add(total, item), None), total, items)[0]
    return reduce(add, items, total)
