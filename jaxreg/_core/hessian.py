"""Sums of v·x·xᵀ over the rows, for x with its intercept: Hessians, and their robust kin."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from .._runtime.pytrees import pytree, static
from .block import Batch
from .design import Dense
from .loss import Loss
from .products import Products, Symmetric
from .rows import SUM


@pytree
class Grams:
    """Σ v·x·xᵀ for each column v of some values, in parts that are cheap to add up."""

    products: Products
    """With a leading axis for the columns, if there are several."""
    one: bool = static()
    """Whether x has an intercept."""
    signed: bool = static()
    """If so, the sums of the positive values come first, and then those of the negative ones."""

    def sides(self) -> tuple[jax.Array, Any]:
        """The `(m, p + 1, p + 1)` sums of the values above 0, and of the sizes of those below."""

        def matrix(products: Products) -> jax.Array:
            edge, corner = products.cross * self.one, products.own[:1] * self.one
            return jnp.block([[products.gram.matrix(), edge], [edge.T, corner]])

        if self.products.own.ndim == 2:
            return matrix(self.products)[None], 0
        matrices = jax.vmap(matrix)(self.products)
        return tuple(jnp.split(matrices, 2)) if self.signed else (matrices, 0)  # type: ignore[return-value]

    def matrices(self) -> jax.Array:
        return jnp.subtract(*self.sides())


@pytree
class Coupled:
    """Σ (v ⊗ x)·(v ⊗ x)ᵀ, for rows of values v: one matrix for all outputs together."""

    products: Symmetric
    softmax_size: int | None = static(default=None)
    """If v holds a softmax's probabilities, the length of x. Then `matrices` is its Hessian."""

    def sides(self) -> tuple[jax.Array, Any]:
        return self.matrices(), 0

    def matrices(self) -> jax.Array:
        matrix, size = self.products.matrix(), self.softmax_size
        if size is None:
            return matrix[None]
        k = len(matrix) // size
        same = jnp.eye(k, dtype=bool)[:, :, None, None]
        pairs = jnp.where(same, 0, matrix.reshape(k, size, k, size).transpose(0, 2, 1, 3))
        # p·(1 - p) as a sum over the other classes, which does not cancel when p is near 1.
        blocks = jnp.where(same, pairs.sum(axis=1, keepdims=True), -pairs)
        return blocks.transpose(0, 2, 1, 3).reshape(1, *matrix.shape)


def grams(batch: Batch, values: jax.Array, signed: bool = False) -> Grams:
    """For `(n, m)` values, weighted by the batch. Unless `signed`, none may be negative."""
    values, X, none = batch.weigh(values), batch.X.features, batch.y[:, :0]
    if signed:  # Products take no negative weights.
        values = jnp.maximum(jnp.hstack([values, -values]), 0)
    if values.shape[1] == 1:
        return Grams(X.running_products(values[:, 0], none), batch.X.one, signed)

    def of_column(v: jax.Array) -> Products:
        return X.products(v, none)

    zeros = SUM.start(jax.eval_shape(of_column, values[:, 0]))
    products = lax.map(lambda v: lax.cond(v.any(), of_column, lambda _: zeros, v), values.T)
    return Grams(products, batch.X.one, signed)


def coupled(batch: Batch, values: jax.Array) -> Coupled:
    """It spells the design out, so give it few rows at a time."""
    spread = (values[:, :, None] * batch.X.dense()[:, None]).reshape(len(values), -1)
    return Coupled(Dense(spread).products(batch.weights, batch.y[:, :0]).gram)


def hessian(batch: Batch, loss: Loss, prediction: jax.Array, y: jax.Array) -> Grams | Coupled:
    """That of the mean loss by θ: a matrix for each target, or one for all classes.

    With the predicted mean for `y`, it is the expected Hessian.
    """
    if loss.coupled:
        size = batch.X.features.n_features + 1
        return Coupled(coupled(batch, loss.mean(prediction)).products, size)
    return grams(batch, loss.curvature(prediction, y), signed=not loss.convex)
