"""Iterative refinement: winning back the digits that a least-squares solve rounded away."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._core import extended as dd
from .._core.block import Block
from .._core.design import WithIntercept
from .._core.linalg import dot, epsilon
from .._core.rows import SUM, Reduction, Rows, repeat
from .._core.tiles import fold_dense
from .._runtime.programs import compiled_for
from .._runtime.pytrees import select
from .gram import GramFactor
from .problem import Coefficients, Problem

_MOST_STEPS = 8


class Estimate(NamedTuple):
    coefs: Coefficients
    error: jax.Array
    """Each target's mean squared error, in standardized units."""


class _Sums(NamedTuple):
    """Weighted sums over the rows, of the residuals r."""

    cross: dd.Pair
    """(X - center)ᵀ·r, with the sum of r itself as one more row."""
    squares: jax.Array


def refine(
    rows: Rows,
    problem: Problem,
    gram: GramFactor,
    start: Estimate,
    wanted: Any,
    exact: bool,
) -> Estimate:
    """Correct `start` from its residuals, if `wanted`. `problem` is standardized.

    In plain arithmetic that is as accurate as QR. With `exact`, both the residuals and their
    products have twice the digits, which gives all the digits that the data holds.
    """
    kernel, by = (_exact_sums, _ADD_EXACTLY) if exact else (_plain_sums, SUM)

    def step(state: tuple) -> tuple:
        _, count, estimate = state
        sums = rows.fold(kernel, problem, estimate.coefs, by=by)
        return _correct(problem, gram, count, estimate, sums, exact)

    return repeat(rows, lambda state: state[0], step, (wanted, np.int32(0), start))[2]


def _plain_sums(block: Block, problem: Problem, coefs: Coefficients) -> _Sums:
    X = block.X.scaled(problem.center, problem.usable.astype(block.y.dtype))
    y = block.y if block.offset is None else block.y - block.offset
    residual = y - coefs.at_center - X.times(coefs.coef)
    cross = WithIntercept(X, True).transposed_times(block.weigh(residual))
    squares = block.total((residual / problem.y_scaler.scale) ** 2)
    return _Sums(dd.exact(cross), squares)


def _add_exactly(a: _Sums, b: _Sums) -> _Sums:
    return _Sums(dd.add(a.cross, b.cross), a.squares + b.squares)


_ADD_EXACTLY = Reduction(_add_exactly)


def _exact_sums(block: Block, problem: Problem, coefs: Coefficients) -> _Sums:
    return fold_dense(block, _dense_exact_sums, problem, coefs, by=_ADD_EXACTLY)


def _dense_exact_sums(block: Block, problem: Problem, coefs: Coefficients) -> _Sums:
    X = dd.two_sum(block.X.dense(), -problem.center)
    X = dd.Pair(*(jnp.pad(X[i], ((0, 0), (0, 1)), constant_values=1 - i) for i in (0, 1)))
    # With few features, adding in parts only takes longer to compile.
    of_columns, of_rows = (64, 16) if problem.n_features >= 16 else (1, 1)
    minus_line = dd.exact(-jnp.vstack([coefs.coef, coefs.at_center])[:, :, None])
    minus_fit = dd.inner(X.each(lambda a: a.T[:, None]), minus_line, of_columns)
    y = dd.exact(block.y) if block.offset is None else dd.two_sum(block.y, -block.offset)
    residual = dd.two_sum(*dd.add(y, minus_fit.each(jnp.transpose)))
    weighted = dd.multiply(residual, dd.exact(block.weights[:, None]))
    cross = dd.inner(X.each(lambda a: a[:, None]), weighted.each(lambda a: a[..., None]), of_rows)
    squares = block.total((residual.high / problem.y_scaler.scale) ** 2)
    return _Sums(cross.each(jnp.transpose), squares)


@compiled_for(5)
def _correct(
    problem: Problem, gram: GramFactor, count: jax.Array, old: Estimate, sums: _Sums, exact: bool
) -> tuple[jax.Array, jax.Array, Estimate]:
    """Whether to go on, the number of steps taken, and the better estimate."""
    coefs, y_scale, factor = old.coefs, problem.y_scaler.scale, problem.factor[:, None]
    means = sums.cross.rounded() / problem.moments.weight
    cross, mean = means[:-1], means[-1]
    # The mean of X less the centre, which is rounded; without an intercept, 0 less the centre.
    gap = problem.scaler.shift - problem.center + problem.scaler.remainder
    coef = problem.theta(coefs)[:-1]
    slope = (cross - jnp.outer(gap, mean)) * factor / y_scale
    step = gram.solve(slope - problem.terms.l2 * coef)
    change = step * factor * y_scale
    mean = mean if problem.spec.intercept else jnp.zeros_like(mean)
    rise = mean - dot(gap, change)

    intercept = coefs.intercept
    if problem.spec.intercept:
        at_zero = dd.inner(dd.exact(-problem.center[:, None]), dd.exact(coefs.coef))
        at_zero = dd.add(at_zero, dd.exact(coefs.at_center))
        intercept = at_zero.high + (at_zero.low + (rise - dot(problem.center, change)))
    gain = (step * (slope + problem.terms.l2 * coef)).sum(axis=0) + (mean / y_scale) ** 2
    error = jnp.maximum(sums.squares / problem.moments.weight - gain, 0)
    new = Estimate(Coefficients(coefs.coef + change, intercept, coefs.at_center + rise), error)

    # A step leaves about condition·epsilon of the error that it corrects. Plain residuals
    # stop gaining once that is down to their own rounding error.
    size, eps = jnp.abs(step).max(initial=0), epsilon(step)
    left = size * jnp.minimum(gram.condition * eps, 1)
    wanted = eps * (0.01 if exact else jnp.sqrt(gram.condition)) * jnp.abs(coef).max(initial=0)
    finite = jnp.isfinite(intercept + error).all() & jnp.isfinite(size)  # Products can overflow.
    more = finite & (left > wanted) & (count + 1 < _MOST_STEPS)
    return more, count + 1, select(finite, new, old)
