"""The rank and inverse of the features' Gram matrix: by Cholesky if that is safe, else by QR."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._core.block import Block
from .._core.design import Design
from .._core.linalg import dot, epsilon, inverse_transposed, ratio, with_floor
from .._core.losses import SQUARED
from .._core.penalties import Ridge
from .._core.rows import Access, Reduction, Rows, when
from .._core.tiles import fold_dense
from .._runtime.programs import compiled
from .problem import Problem

_FEW_FOR_QR = 64
"""With more columns, as categories make, exact dependences are first sought in the Gram alone."""
_GRAM_ERROR = 64
"""A bound on the rounding error of merged moments, in epsilons of their largest eigenvalue."""


class GramFactor(NamedTuple):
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

    def solve(self, values: jax.Array) -> jax.Array:
        return dot(self.root, dot(self.root.T, values))


def cholesky_limit(like: jax.Array) -> float:
    """The condition number up to which a Cholesky factor is a good start for refinement."""
    return epsilon(like) ** -0.625


def factor_gram(problem: Problem, rows: Rows) -> GramFactor:
    """From the problem's Gram. It reads the rows only if features are nearly dependent."""
    can_read = rows.access > Access.NONE
    if problem.spec.loss.homogeneity in (None, 2):  # Their ridge is alike, so one program serves.
        problem = replace(problem, spec=replace(problem.spec, loss=SQUARED))

    def by_elimination(_: tuple) -> tuple[GramFactor, jax.Array]:
        gram, doubtful, probe = _without_dependent(problem)
        if can_read:
            doubtful = _moves(problem, gram, doubtful, probe, *rows.fold(_image, problem, probe))
        return gram, doubtful

    def by_singular_values(_: GramFactor) -> GramFactor:
        if not can_read:
            return _by_eigenvalues(problem)
        return _from_triangle(problem, rows.fold(_triangle, problem, by=_STACK))

    gram, doubtful = by_cholesky(problem)
    if problem.n_features > _FEW_FOR_QR:
        gram, doubtful = when(rows, doubtful, by_elimination, (gram, doubtful))
    return when(rows, doubtful, by_singular_values, gram)


def least_norm(problem: Problem, gram: GramFactor, coef: jax.Array) -> jax.Array:
    """Share the effect of dependent, unpenalised features evenly, where their bounds allow it.

    The problem and the coefficients are standardized.
    """
    aliased, terms = gram.aliased[:, None], problem.terms
    even = jnp.where(aliased, gram.solve(dot(problem.gram(), coef * aliased)), coef)
    allowed = ((even >= terms.lower) & (even <= terms.upper)) | ~problem.usable[:, None]
    dependent = (gram.aliased & problem.usable).any()
    return jnp.where(
        dependent & allowed.all(axis=None if problem.spec.loss.coupled else 0), even, coef
    )


def unpenalised(problem: Problem) -> jax.Array:
    """Without a Gram: which features have no penalty, and are constant or too many for the rows."""
    free = (problem.terms.l1 + problem.terms.l2)[:, 0] == 0
    too_many = (free & problem.usable).sum() + problem.spec.intercept > problem.moments.count
    return free & (too_many | ~problem.usable)


def as_ridge(problem: Problem) -> Problem:
    """The problem whose rank to report, since any kind of penalty settles a dependence."""
    penalty = problem.spec.penalty
    return problem.with_penalty(penalty and Ridge(penalty.alpha, factors=penalty.factors))


@compiled
def by_cholesky(problem: Problem) -> tuple[GramFactor, jax.Array]:
    """The factor from the moments alone, and whether to doubt it."""
    problem = problem.standardized()
    return _among(problem, problem.usable)


@compiled
def _without_dependent(problem: Problem) -> tuple[GramFactor, jax.Array, jax.Array]:
    """As `by_cholesky`, once the columns that the Gram cannot tell from earlier ones are set aside.

    Last comes a mix of the lost directions, along which no prediction should move.
    """
    problem = problem.standardized()
    gram, size = _unit_gram(problem, problem.usable)
    # A direction's length under the raised Gram is 1. If it is lost, the raise is all of that.
    raise_ = _GRAM_ERROR * epsilon(gram) * jnp.abs(gram).sum(axis=0).max(initial=1)
    raised = _root(gram + raise_ * jnp.eye(len(gram), dtype=gram.dtype))
    lost = raise_ * (raised**2).sum(axis=0) > 0.5
    factor, doubtful = _among(problem, problem.usable & ~lost)

    order = jnp.argsort(~lost)
    null = jnp.diag(1 / size) - factor.solve(gram * size[:, None])
    null = ratio(null, jnp.linalg.norm(null, axis=0) * lost)[:, order]
    involved = jnp.abs(null).max(axis=1, initial=0) > epsilon(null) * (1000 + factor.condition)
    probe = dot(null, jnp.sin(jnp.arange(1, len(null) + 1, dtype=null.dtype) ** 2))
    root = _of_least_norm(problem, factor.root, null, lost[order], involved)
    return factor._replace(root=root, aliased=factor.aliased | involved), doubtful, probe


def _among(problem: Problem, kept: jax.Array) -> tuple[GramFactor, jax.Array]:
    """The factor if only the `kept` features have coefficients, and whether to doubt it."""
    gram, size = _unit_gram(problem, kept)
    root = _root(gram)
    inflation = (root**2).sum(axis=1)
    condition = inflation.max(initial=1) * jnp.abs(gram).sum(axis=0).max(initial=1)
    clear = (kept * (_noise(problem) / size) ** 2 * inflation).sum() < 0.1
    safe = clear & (condition < cholesky_limit(gram))
    root *= (kept / size)[:, None]
    constant = ~problem.usable & (_ridge(problem) == 0)
    return GramFactor(root, _rank(problem, kept.sum()), constant, condition), ~safe & problem.valid


def _unit_gram(problem: Problem, kept: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The Gram of the `kept` features with its ridge, over the roots of its diagonal; and those."""
    gram = jnp.where(kept[:, None] & kept, problem.gram(), 0)
    gram += jnp.diag(jnp.where(kept, _ridge(problem), 1))
    size = jnp.sqrt(jnp.diag(gram))
    return gram / jnp.outer(size, size), size


def _root(gram: jax.Array) -> jax.Array:
    return inverse_transposed(jax.lax.linalg.cholesky(gram, symmetrize_input=False))


def _image(
    block: Block[Design], problem: Problem, direction: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """A kernel: for the change r that a direction makes to the predictions, rᵀr and Xᵀr."""
    batch = problem.standardized().scale(block)
    change = batch.X.features.times(direction[:, None])
    return batch.total(change**2)[0], batch.X.features.transposed_times(batch.weigh(change))[:, 0]


@compiled
def _moves(
    problem: Problem,
    gram: GramFactor,
    doubtful: jax.Array,
    probe: jax.Array,
    square: jax.Array,
    cross: jax.Array,
) -> jax.Array:
    """`doubtful`, or that the rows tell the probe from 0 by more than its rounding explains."""
    problem = problem.standardized()
    ridge = _ridge(problem) * probe
    explained = (dot(cross + ridge, gram.root) ** 2).sum()
    return doubtful | (
        square + dot(ridge, probe) - explained > ((_noise(problem) * probe) ** 2).sum()
    )


def _ridge(problem: Problem) -> jax.Array:
    return problem.terms.l2[:, 0]


def _rank(problem: Problem, independent: jax.Array) -> jax.Array:
    rank = independent.astype(jnp.int32) + int(problem.spec.intercept)
    return jnp.where(_ridge(problem).any(), -1, rank)


def _noise(problem: Problem) -> jax.Array:
    """How much of each standardized column is rounding error: the factorisation's, which grows
    with the number of columns, and the data's own, which grows with its distance from 0."""
    offset = jnp.abs(problem.scaler.shift) * problem.factor
    return epsilon(offset) * (100 + 2 * problem.spec.is_real.sum() + 4 * offset)


def _r_factor(*parts: jax.Array) -> jax.Array:
    return jnp.linalg.qr(jnp.concatenate(parts), mode="r")


_STACK = Reduction(_r_factor)


def _triangle(block: Block[Design], problem: Problem) -> jax.Array:
    return fold_dense(block, _dense_triangle, problem.standardized(), by=_STACK)


def _dense_triangle(block: Block[Design], problem: Problem) -> jax.Array:
    batch = problem.scale(block)
    return _r_factor(with_floor(batch.X.features.dense() * jnp.sqrt(batch.weights)[:, None]))


@compiled
def _by_eigenvalues(problem: Problem) -> GramFactor:
    """Directions that the Gram cannot tell from rounding error count as lost."""
    values, vectors = jnp.linalg.eigh(problem.standardized().gram())
    floor = jnp.sqrt(_GRAM_ERROR * epsilon(values) * values.max(initial=1))
    return _from_triangle(problem, jnp.sqrt(jnp.maximum(values, 0))[:, None] * vectors.T, floor)


@compiled
def _from_triangle(problem: Problem, triangle: jax.Array, floor: Any = 0.0) -> GramFactor:
    """From any matrix with the standardized features' Gram, whose own error is `floor`."""
    problem = problem.standardized()
    ridge = _ridge(problem)
    if problem.spec.penalty is not None:
        triangle = jnp.concatenate([triangle, jnp.diag(jnp.sqrt(ridge))])
    noise = (_noise(problem) + floor) * jnp.sqrt(1 + ridge)
    _, values, vectors = jnp.linalg.svd(triangle / noise, full_matrices=False)
    values, directions = values[::-1], vectors[::-1].T / noise[:, None]  # The lost ones first.
    lost = values <= 1
    root = directions * ratio(1, jnp.where(lost, 0, values))
    condition = ((root**2).sum(axis=1) * (1 + ridge)).max(initial=1) * problem.spec.is_real.sum()

    null = jnp.linalg.qr(directions)[0] * lost
    share = jnp.linalg.norm(null, axis=1)
    # Constant features are lost too, and the SVD may have mixed them into the true dependences.
    null *= problem.usable[:, None]
    kept, null = (part[..., ::-1] for part in jnp.linalg.eigh(dot(null, null.T)))
    involved = (share > 1000 * epsilon(share)) & problem.usable
    root = _of_least_norm(problem, root, null, kept > 0.5, involved)
    aliased = share > epsilon(share) ** (1 / 3)
    return GramFactor(root, _rank(problem, (~lost).sum()), aliased, condition)


def _of_least_norm(
    problem: Problem, root: jax.Array, null: jax.Array, lost: jax.Array, involved: jax.Array
) -> jax.Array:
    """`root` at right angles, in the user's scaled units, to the leading `lost` columns of `null`.

    Features that are not `involved` are kept out, or their rounding error would count in a norm
    whose units may differ by many orders of magnitude.
    """
    stretch = problem.stretch
    null = jnp.linalg.qr(null * stretch * involved[:, None])[0] * lost * involved[:, None]
    return (root - dot(null, dot(null.T, root * stretch)) / stretch) * problem.usable[:, None]
