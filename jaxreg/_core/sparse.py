"""A design that stores only its values that are not 0, and is centred without being filled in."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, NoReturn, Self

import jax
import jax.numpy as jnp

from .._runtime.pytrees import pytree
from .compressed import Lines, Stored, at
from .design import Design, Pick


@pytree
class Sparse(Design):
    """Each cell is `value * height - floor`, with a height and a floor for each column."""

    by_row: Stored
    by_column: Stored | None
    """The same values again, which makes Xᵀ·G a gather too. A batch has none, and scatters."""
    lines: Lines
    height: jax.Array
    floor: jax.Array

    is_dense: ClassVar[bool] = False

    @property
    def n_features(self) -> int:
        return len(self.height)

    @property
    def numbers(self) -> jax.Array:
        return jnp.zeros((len(self.lines.starts), 0), self.height.dtype)

    def of_numbers(self, by_feature: jax.Array) -> jax.Array:
        return by_feature[:0]

    def by_feature(self, of_numbers: jax.Array, others: float) -> jax.Array:
        return jnp.full((self.n_features, *of_numbers.shape[1:]), others, of_numbers.dtype)

    def rows(self, pick: Pick) -> Self:
        lines = replace(
            self.lines, starts=pick(self.lines.starts), lengths=pick(self.lines.lengths)
        )
        return replace(self, by_row=self.by_row._replace(chunks=None), by_column=None, lines=lines)

    def scaled(self, shift: jax.Array, factor: jax.Array) -> Self:
        return replace(self, height=self.height * factor, floor=(self.floor + shift) * factor)

    def times(self, coef: jax.Array) -> jax.Array:
        stretched = self.height[:, None] * coef
        stored = self.row_sums(lambda x, j: x[..., None] * at(stretched, j), coef.shape[1:])
        return stored - (self.floor[:, None] * coef).sum(axis=0)

    def transposed_times(self, G: jax.Array) -> jax.Array:
        stored = self._column_sums(lambda x, i, _: x[..., None] * at(G, i), G.shape[1:])
        return self.height[:, None] * stored - jnp.outer(self.floor, G.sum(axis=0))

    def column_totals(self, weights: jax.Array, of: Callable[[jax.Array], jax.Array]) -> jax.Array:
        stored = self._column_sums(lambda x, i, j: at(weights, i) * of(self._cells(x, j)))
        rest = weights.sum() - self._column_sums(lambda x, i, _: at(weights, i))
        # If no row that counts has a 0, rounding must not leave one.
        has_zeros = rest > 16 * jnp.finfo(rest.dtype).eps * weights.sum()
        return stored + jnp.where(has_zeros, rest, 0) * of(-self.floor)

    def row_squares(self) -> jax.Array:
        own = self.row_sums(lambda x, j: self._cells(x, j) ** 2 - at(self.floor, j) ** 2)
        return own + (self.floor**2).sum()

    def column_maxima(self, counted: jax.Array, sign: int) -> jax.Array:
        def cells(x: jax.Array, i: jax.Array, j: jax.Array) -> jax.Array:
            return jnp.where(at(counted, i), sign * self._cells(x, j), -jnp.inf)

        assert self.by_column is not None
        stored = self.by_column.reduced(cells, self.floor - jnp.inf, greatest=True)
        count = self._column_sums(lambda x, i, _: at(counted, i).astype(x.dtype))
        return jnp.where(count < counted.sum(), jnp.maximum(stored, -sign * self.floor), stored)

    def dense(self) -> NoReturn:
        raise TypeError(
            "This needs X or XᵀX in full, as a gradient through an optimum does, and this sparse "
            "X is too large for that. Use fewer columns, or a dense X."
        )

    def products(self, weights: jax.Array, Y: jax.Array) -> NoReturn:
        self.dense()

    def row_sums(self, term: Callable[[Any, Any], Any], shape: tuple[int, ...] = ()) -> jax.Array:
        """Of `term(value, column)` over each row's stored values."""
        zeros = jnp.zeros((len(self.lines.starts), *shape), self.height.dtype)
        return self.by_row.reduced(lambda x, j, _: term(x, j), zeros, lines=self.lines)

    def _column_sums(self, term: Callable[..., Any], shape: tuple[int, ...] = ()) -> jax.Array:
        """Of `term(value, row, column)` over each column's stored values."""
        zeros = jnp.zeros((self.n_features, *shape), self.height.dtype)
        if self.by_column is not None:
            return self.by_column.reduced(term, zeros)
        return self.by_row.scattered(lambda x, j, i: term(x, i, j), zeros, self.lines)

    def _cells(self, values: jax.Array, columns: jax.Array) -> jax.Array:
        return values * at(self.height, columns) - at(self.floor, columns)
