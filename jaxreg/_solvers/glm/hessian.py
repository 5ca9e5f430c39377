"""The Hessian of the mean loss by θ, from one pass over the rows."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from ..._core.block import Block
from ..._core.design import Design, Numbers
from ..._core.gram import Symmetric
from ..._core.linalg import dot, epsilon
from ..._core.rows import SUM, fold_dense
from .objectives import Objective


class Basis(NamedTuple):
    """Coordinates for each output's parameters in which the features are uncorrelated."""

    matrix: jax.Array
    early: jax.Array
    """Whether to turn the rows and not their products: slower, but these keep too few digits."""


def hessian_sums(block: Block, objective: Objective, theta: jax.Array, basis: Basis | None) -> Any:
    """A kernel, whose total is for `hessian_of`."""
    if objective.coupled:
        return fold_dense(block, _class_products, objective, theta, basis, by=SUM)
    block = objective.scale(block)
    curvature = block.weigh(
        objective.loss.curvature(block.linear(objective.unpack(theta)), block.y)
    )
    if not objective.loss.convex:  # Products take no negative weights.
        curvature = jnp.maximum(jnp.hstack([curvature, -curvature]), 0)

    def products(X: Design) -> tuple[Symmetric, jax.Array, jax.Array]:
        def one(weights: jax.Array) -> tuple[Symmetric, jax.Array, jax.Array]:
            gram, cross, _ = X.products(weights, block.y[:, :0])
            return gram, cross[:, -1], weights.sum()

        if curvature.shape[1] == 1:
            return jax.tree.map(lambda part: part[None], one(curvature[:, 0]))
        zeros = SUM.start(jax.eval_shape(one, curvature[:, 0]))
        return lax.map(lambda w: lax.cond(w.any(), one, lambda _: zeros, w), curvature.T)

    if basis is None or objective.problem.goal.levels:
        return products(block.X)
    X, turn = block.X.dense(), basis.matrix[:-1, :-1]
    return products(Numbers(lax.cond(basis.early, lambda: dot(X, turn), lambda: X)))


def hessian_of(objective: Objective, sums: Any, basis: Basis | None) -> jax.Array:
    """`(groups, size, size)`, in the basis if there is one, and never indefinite."""
    if objective.coupled:
        return _coupled(sums, objective.problem.n_features + 1)[None]

    def assemble(gram: Symmetric, sums: jax.Array, total: jax.Array) -> jax.Array:
        hessian = jnp.block([[gram.matrix(), sums[:, None]], [sums[None], total[None, None]]])
        if basis is None:
            return hessian
        # The basis magnifies rounding error, which must not leave a negative curvature.
        sure = hessian + jnp.diag(4 * epsilon(hessian) * jnp.diag(hessian))
        turned = dot(basis.matrix.T, dot(sure, basis.matrix))
        return turned if objective.problem.goal.levels else jnp.where(basis.early, hessian, turned)

    hessians = jax.vmap(assemble)(*sums)
    if not objective.loss.convex:
        return jax.vmap(_downhill)(*jnp.split(hessians, 2))
    return hessians


def _downhill(convex: jax.Array, concave: jax.Array) -> jax.Array:
    """The true Hessian near a minimum. Elsewhere a step by it could climb, so use its size."""
    true, size = convex - concave, convex + concave
    slack = 100 * epsilon(size) * jnp.diag(size).max() * jnp.eye(len(size), dtype=size.dtype)
    return jnp.where(jnp.isfinite(jnp.linalg.cholesky(true + slack)).all(), true, size)


def _class_products(
    block: Block, objective: Objective, theta: jax.Array, basis: Basis | None
) -> Symmetric:
    """Σ w·pₐ·p_b·x·xᵀ for each pair of classes."""
    block = objective.scale(block)
    shares = objective.loss.mean(block.linear(objective.unpack(theta)))
    X = jnp.hstack([block.X.dense(), jnp.ones_like(block.y)])
    X = X if basis is None else dot(X, basis.matrix)
    spread = Numbers((shares[:, :, None] * X[:, None]).reshape(len(X), -1))
    return spread.products(block.weights, block.y[:, :0]).gram


def _coupled(products: Symmetric, size: int) -> jax.Array:
    matrix = products.matrix()
    k = len(matrix) // size
    same = jnp.eye(k, dtype=bool)[:, :, None, None]
    pairs = jnp.where(same, 0, matrix.reshape(k, size, k, size).transpose(0, 2, 1, 3))
    # p·(1 - p) as a sum over the other classes, which does not cancel when p is near 1.
    blocks = jnp.where(same, pairs.sum(axis=1, keepdims=True), -pairs)
    return blocks.transpose(0, 2, 1, 3).reshape(matrix.shape)
