"""The design matrix of some rows, and what any kind of it must offer."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Protocol, Self

import jax
import jax.numpy as jnp

from .._runtime.pytrees import pytree, static
from .linalg import column_sums, dot, row_sums
from .products import Products, weighted_products

Pick = Callable[[jax.Array], jax.Array]
"""Takes some rows of any array that has a row axis."""


class Matrix(Protocol):
    """All that a gradient needs of X."""

    def times(self, coef: jax.Array) -> jax.Array:
        """X·coef, for `(p, k)` coefficients."""

    def transposed_times(self, G: jax.Array) -> jax.Array:
        """Xᵀ·G, for an `(n, k)` matrix."""

    def rows(self, pick: Pick) -> Self:
        """The same kind of matrix, with only the rows that are picked."""


class Design(Matrix, Protocol):
    """An `(n, p)` matrix of features, however it is stored. It is a pytree."""

    is_dense: ClassVar[bool]
    """Whether `dense` is free."""
    counts_levels: ClassVar[bool] = False
    """Whether the columns other than `numbers` are summed as counts, and centred afterwards."""

    @property
    def n_features(self) -> int: ...

    @property
    def numbers(self) -> jax.Array:
        """The columns that are stored as plain numbers."""

    def of_numbers(self, by_feature: jax.Array) -> jax.Array:
        """Of one entry for each feature, those of the `numbers`."""

    def by_feature(self, of_numbers: jax.Array, others: float) -> jax.Array:
        """The inverse of `of_numbers`, with one value for all other features."""

    def scaled(self, shift: jax.Array, factor: jax.Array) -> Self:
        """The design `(X - shift) * factor`."""

    def dense(self) -> jax.Array: ...

    def column_totals(self, weights: jax.Array, of: Callable[[jax.Array], jax.Array]) -> jax.Array:
        """The weighted sum of a function of each column's values."""

    def row_squares(self) -> jax.Array:
        """Each row's squared length."""

    def column_maxima(self, counted: jax.Array, sign: int) -> jax.Array:
        """The greatest of each column's values times `sign`, in the rows that are `counted`."""

    def products(self, weights: jax.Array, Y: jax.Array) -> Products:
        """For weights of at least 0."""

    def running_products(self, weights: jax.Array, Y: jax.Array) -> Any:
        """For a kernel to return untouched. Their total over a fold is that of `products`."""
        return self.products(weights, Y)


@pytree
class Dense(Design):
    """A design with numeric columns only."""

    values: jax.Array
    running: Any = static(default=None)
    """For a tile of a long pass, the class of the faster form that its loop has for products."""

    is_dense: ClassVar[bool] = True

    @property
    def n_features(self) -> int:
        return self.values.shape[-1]

    @property
    def numbers(self) -> jax.Array:
        return self.values

    def of_numbers(self, by_feature: jax.Array) -> jax.Array:
        return by_feature

    def by_feature(self, of_numbers: jax.Array, others: float) -> jax.Array:
        return of_numbers

    def rows(self, pick: Pick) -> Self:
        return replace(self, values=pick(self.values))

    def scaled(self, shift: jax.Array, factor: jax.Array) -> Self:
        return replace(self, values=(self.values - shift) * factor)

    def dense(self) -> jax.Array:
        return self.values

    def times(self, coef: jax.Array) -> jax.Array:
        return dot(self.values, coef)

    def transposed_times(self, G: jax.Array) -> jax.Array:
        return dot(G.T, self.values).T

    def column_totals(self, weights: jax.Array, of: Callable[[jax.Array], jax.Array]) -> jax.Array:
        return dot(weights, of(self.values))

    def row_squares(self) -> jax.Array:
        return row_sums(self.values**2)

    def column_maxima(self, counted: jax.Array, sign: int) -> jax.Array:
        return jnp.where(counted[:, None], sign * self.values, -jnp.inf).max(axis=0)

    def products(self, weights: jax.Array, Y: jax.Array) -> Products:
        return weighted_products(self.values, weights, with_ones(Y))

    def running_products(self, weights: jax.Array, Y: jax.Array) -> Any:
        if self.running and self.running.suit(self.values, U := with_ones(Y)):
            return self.running.of(self.values, weights, U)
        return self.products(weights, Y)


@pytree
class ByColumn(Dense):
    """For `values` that are the transpose of a stored array, which XLA would copy to sum them."""

    def scaled(self, shift: jax.Array, factor: jax.Array) -> Self:
        return replace(self, values=((self.values.T - shift[:, None]) * factor[:, None]).T)

    def column_totals(self, weights: jax.Array, of: Callable[[jax.Array], jax.Array]) -> jax.Array:
        return dot(of(self.values.T), weights)


@pytree
class WithIntercept(Matrix):
    """A design and a last column of ones, whose coefficient is the intercept."""

    features: Design
    one: bool = static()
    """If not, that column is 0, and so is the intercept's effect and gradient."""

    def rows(self, pick: Pick) -> Self:
        return replace(self, features=self.features.rows(pick))

    def times(self, theta: jax.Array) -> jax.Array:
        return self.features.times(theta[:-1]) + theta[-1] * self.one

    def transposed_times(self, G: jax.Array) -> jax.Array:
        return jnp.vstack([self.features.transposed_times(G), column_sums(G) * self.one])

    def dense(self) -> jax.Array:
        return with_ones(self.features.dense(), self.one)


def with_ones(columns: jax.Array, one: bool = True) -> jax.Array:
    return jnp.pad(columns, [(0, 0)] * (columns.ndim - 1) + [(0, 1)], constant_values=one)


def centred(X: Design, center: jax.Array) -> Design:
    return X.scaled(center, jnp.ones_like(center))
