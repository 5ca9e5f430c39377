"""The Hessian for Newton's method: in a basis that keeps its digits, and never indefinite."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from ..._core.block import Block
from ..._core.design import Dense, Design
from ..._core.hessian import Coupled, Grams, hessian
from ..._core.linalg import dot, epsilon
from ..._core.rows import SUM
from ..._core.tiles import fold_dense
from ..._runtime.pytrees import pytree, static
from ..gram import GramFactor
from ..problem import Problem
from .objectives import Objective


class Whitening(NamedTuple):
    """Coordinates for each output's parameters in which the features are uncorrelated."""

    matrix: jax.Array
    early: jax.Array
    """Whether to turn the rows and not their products: slower, but these keep too few digits."""

    @classmethod
    def of(cls, problem: Problem, gram: GramFactor) -> "Whitening":
        one = jnp.full((1, 1), problem.spec.intercept, problem.dtype)
        early = problem.spec.loss.coupled | (gram.condition > epsilon(one) ** -0.4)
        return cls(jax.scipy.linalg.block_diag(gram.root, one), early)


@pytree
class HessianSums:
    sums: Grams | Coupled
    dense: bool = static()
    """Whether the rows were spelled out, without which they cannot be turned early."""


def hessian_sums(
    block: Block[Design],
    objective: Objective,
    theta: jax.Array,
    basis: Whitening | None,
    expected: bool = False,
) -> HessianSums:
    """A kernel, whose total is for `hessian_of`."""
    if objective.coupled:
        return fold_dense(block, _sums, objective, theta, basis, by=SUM)
    return _sums(block, objective, theta, basis, expected)


def _sums(
    block: Block[Design],
    objective: Objective,
    theta: jax.Array,
    basis: Whitening | None,
    expected: bool = False,
) -> HessianSums:
    (batch, prediction), dense = (
        objective.predict(block, theta),
        block.X.is_dense or objective.coupled,
    )
    if basis is not None and dense:
        X = batch.X.features.dense()
        X = lax.cond(basis.early, lambda: dot(X, basis.matrix[:-1, :-1]), lambda: X)
        batch = replace(batch, X=replace(batch.X, features=_holding(batch.X.features, X)))
    y = objective.loss.mean(prediction) if expected else batch.y
    return HessianSums(hessian(batch, objective.loss, prediction, y), dense)


def _holding(design: Design, X: jax.Array) -> Dense:
    return replace(design, values=X) if isinstance(design, Dense) else Dense(X)


def hessian_of(objective: Objective, found: HessianSums, basis: Whitening | None) -> jax.Array:
    """`(groups, size, size)`, in the basis if there is one."""

    def turned(matrix: jax.Array) -> jax.Array:
        if basis is None:
            return matrix
        # The basis magnifies rounding error, which must not leave a negative curvature.
        sure, q = matrix + jnp.diag(4 * epsilon(matrix) * jnp.diag(matrix)), len(basis.matrix)
        for _ in range(2):
            sure = dot(sure.reshape(-1, q), basis.matrix).reshape(matrix.shape).T
        return jnp.where(basis.early & found.dense, matrix, sure)

    convex, concave = found.sums.sides()
    if objective.loss.convex or objective.coupled:
        return jax.vmap(turned)(convex)
    return jax.vmap(lambda a, b: _downhill(turned(a), turned(b)))(convex, concave)


def _downhill(convex: jax.Array, concave: jax.Array) -> jax.Array:
    """The true Hessian near a minimum. Elsewhere a step by it could climb, so use its size."""
    true, size = convex - concave, convex + concave
    slack = 100 * epsilon(size) * jnp.diag(size).max() * jnp.eye(len(size), dtype=size.dtype)
    return jnp.where(jnp.isfinite(jnp.linalg.cholesky(true + slack)).all(), true, size)
