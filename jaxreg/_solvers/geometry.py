"""The rank and inverse of the features' Gram matrix: by Cholesky if that is safe, else by QR."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._core.block import Block
from .._core.linalg import dot, epsilon, inverse_transposed, ratio, with_floor
from .._core.rows import Reduction, Rows, fold_dense, when
from .._core.status import Status, flag
from .problem import Problem

FEW_FOR_QR = 64
"""With more columns, as categories make, exact dependences are first sought in the Gram alone."""
GRAM_ERROR = 64
"""A bound on the rounding error of merged moments, in epsilons of their largest eigenvalue."""


class Geometry(NamedTuple):
    """Of the standardized features, with the ridge part of the penalty added to their Gram."""

    root: jax.Array
    """`root @ root.T` inverts the Gram. If rank is lost, some columns are 0 and the others span
    the coefficients of least norm in the user's scaled units."""
    rank: jax.Array
    """Counting the intercept. -1 under a ridge penalty, which hides it."""
    aliased: jax.Array
    """Which features are constant or take part in a dependence."""
    condition: jax.Array
    """An estimate of the Gram's condition number, leaving out the lost directions."""

    @property
    def status(self) -> jax.Array:
        return flag(self.aliased.any(), Status.RANK_DEFICIENT)

    def solve(self, values: jax.Array) -> jax.Array:
        return dot(self.root, dot(self.root.T, values))


def cholesky_limit(like: jax.Array) -> float:
    """The condition number up to which a Cholesky factor is a good start for refinement."""
    return epsilon(like) ** -0.625


def geometry_of(problem: Problem, rows: Rows) -> Geometry:
    """It needs pairwise moments, and reads the rows again only if they are nearly dependent."""

    def by_elimination(_: tuple) -> tuple[Geometry, jax.Array]:
        geometry, doubtful, probe = without_dependent(problem)
        return geometry, doubtful | _moves(
            problem, geometry, probe, *rows.fold(_image, problem, probe)
        )

    def by_qr(_: Geometry) -> Geometry:
        return from_triangle(problem, rows.fold(_triangle, problem, by=_STACK))

    geometry, doubtful = by_cholesky(problem)
    if problem.n_features > FEW_FOR_QR:
        geometry, doubtful = when(rows, doubtful, by_elimination, (geometry, doubtful))
    return when(rows, doubtful, by_qr, geometry)


@jax.jit
def by_cholesky(problem: Problem) -> tuple[Geometry, jax.Array]:
    """The geometry from the moments alone, and whether to doubt it."""
    problem = problem.standardized()
    return _among(problem, problem.usable)


@jax.jit
def without_dependent(problem: Problem) -> tuple[Geometry, jax.Array, jax.Array]:
    """As `by_cholesky`, once the columns that the Gram cannot tell from earlier ones are set aside.

    Last comes a mix of the lost directions, along which no prediction should move.
    """
    problem = problem.standardized()
    gram, size = _unit_gram(problem, problem.usable)
    # A direction's length under the raised Gram is 1. If it is lost, the raise is all of that.
    raise_ = GRAM_ERROR * epsilon(gram) * jnp.abs(gram).sum(axis=0).max(initial=1)
    raised = _root(gram + raise_ * jnp.eye(len(gram), dtype=gram.dtype))
    lost = raise_ * (raised**2).sum(axis=0) > 0.5
    geometry, doubtful = _among(problem, problem.usable & ~lost)

    order = jnp.argsort(~lost)
    null = jnp.diag(1 / size) - geometry.solve(gram * size[:, None])
    null = ratio(null, jnp.linalg.norm(null, axis=0) * lost)[:, order]
    involved = jnp.abs(null).max(axis=1, initial=0) > epsilon(null) * (1000 + geometry.condition)
    probe = dot(null, jnp.sin(jnp.arange(1, len(null) + 1, dtype=null.dtype) ** 2))
    root = _of_least_norm(problem, geometry.root, null, lost[order], involved)
    return geometry._replace(root=root, aliased=geometry.aliased | involved), doubtful, probe


def _among(problem: Problem, kept: jax.Array) -> tuple[Geometry, jax.Array]:
    """The geometry if only the `kept` features have coefficients, and whether to doubt it."""
    gram, size = _unit_gram(problem, kept)
    root = _root(gram)
    inflation = (root**2).sum(axis=1)
    condition = inflation.max(initial=1) * jnp.abs(gram).sum(axis=0).max(initial=1)
    clear = (kept * (_noise(problem) / size) ** 2 * inflation).sum() < 0.1
    safe = clear & (condition < cholesky_limit(gram))
    root *= (kept / size)[:, None]
    constant = ~problem.usable & (_ridge(problem) == 0)
    return Geometry(root, _rank(problem, kept.sum()), constant, condition), ~safe & problem.valid


def _unit_gram(problem: Problem, kept: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The Gram of the `kept` features with its ridge, over the roots of its diagonal; and those."""
    gram = jnp.where(kept[:, None] & kept, problem.gram(), 0)
    gram += jnp.diag(jnp.where(kept, _ridge(problem), 1))
    size = jnp.sqrt(jnp.diag(gram))
    return gram / jnp.outer(size, size), size


def _root(gram: jax.Array) -> jax.Array:
    return inverse_transposed(jax.lax.linalg.cholesky(gram, symmetrize_input=False))


def _image(block: Block, problem: Problem, direction: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A kernel: for the change r that a direction makes to the predictions, rᵀr and Xᵀr."""
    block = problem.standardized().scale(block)
    change = block.X.times(direction[:, None])
    return block.total(change**2)[0], block.pull_back(change).coef[:, 0]


@jax.jit
def _moves(
    problem: Problem, geometry: Geometry, probe: jax.Array, square: jax.Array, cross: jax.Array
) -> jax.Array:
    """Whether the rows tell the probe from 0, beyond what its own rounding error explains."""
    problem, weight = problem.standardized(), problem.moments.weight
    ridge = _ridge(problem) * probe
    explained = (dot(cross / weight + ridge, geometry.root) ** 2).sum()
    return square / weight + dot(ridge, probe) - explained > ((_noise(problem) * probe) ** 2).sum()


def _ridge(problem: Problem) -> jax.Array:
    return problem.terms.l2[:, 0]


def _rank(problem: Problem, independent: jax.Array) -> jax.Array:
    rank = independent.astype(jnp.int32) + int(problem.goal.intercept)
    return jnp.where(_ridge(problem).any(), -1, rank)


def _noise(problem: Problem) -> jax.Array:
    """How much of each standardized column is rounding error: the factorisation's, which grows
    with the number of columns, and the data's own, which grows with its distance from 0."""
    offset = jnp.abs(problem.scaler.shift) * problem.factor
    return epsilon(offset) * (100 + 2 * len(offset) + 4 * offset)


def _r_factor(*parts: jax.Array) -> jax.Array:
    return jnp.linalg.qr(jnp.concatenate(parts), mode="r")


_STACK = Reduction(_r_factor)


def _triangle(block: Block, problem: Problem) -> jax.Array:
    return fold_dense(block, _dense_triangle, problem.standardized(), by=_STACK)


def _dense_triangle(block: Block, problem: Problem) -> jax.Array:
    roots = jnp.sqrt(block.weights / problem.moments.weight)
    return _r_factor(with_floor(problem.scale(block).X.dense() * roots[:, None]))


@jax.jit
def from_triangle(problem: Problem, triangle: jax.Array, floor: float = 0.0) -> Geometry:
    """From any matrix with the standardized features' Gram, whose own error is `floor`."""
    problem = problem.standardized()
    ridge = _ridge(problem)
    if problem.goal.penalty is not None:
        triangle = jnp.concatenate([triangle, jnp.diag(jnp.sqrt(ridge))])
    noise = (_noise(problem) + floor) * jnp.sqrt(1 + ridge)
    _, values, vectors = jnp.linalg.svd(triangle / noise, full_matrices=False)
    values, directions = values[::-1], vectors[::-1].T / noise[:, None]  # The lost ones first.
    lost = values <= 1
    root = directions * ratio(1, jnp.where(lost, 0, values))
    condition = ((root**2).sum(axis=1) * (1 + ridge)).max(initial=1) * len(noise)

    null = jnp.linalg.qr(directions)[0] * lost
    share = jnp.linalg.norm(null, axis=1)
    root = _of_least_norm(problem, root, null, lost, share > 1000 * epsilon(share))
    aliased = share > epsilon(share) ** (1 / 3)
    return Geometry(root, _rank(problem, (~lost).sum()), aliased, condition)


def _of_least_norm(
    problem: Problem, root: jax.Array, null: jax.Array, lost: jax.Array, involved: jax.Array
) -> jax.Array:
    """`root` at right angles, in the user's scaled units, to the leading `lost` columns of `null`.

    Features that are not `involved` are kept out, or their rounding error would count in a norm
    whose units may differ by many orders of magnitude.
    """
    stretch = (problem.user_scale / problem.scaler.scale)[:, None]
    null = jnp.linalg.qr(null * stretch * involved[:, None])[0] * lost * involved[:, None]
    return (root - dot(null, dot(null.T, root * stretch)) / stretch) * problem.usable[:, None]
