"""Iterative refinement: winning back the digits that a least-squares solve rounded away."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._core import extended as dd
from .._core.block import Block
from .._core.linalg import dot, epsilon
from .._core.pytrees import select
from .._core.rows import SUM, Reduction, Rows, fold_dense, repeat
from .geometry import Geometry
from .problem import Line, Problem

_MOST_STEPS = 8


class Estimate(NamedTuple):
    line: Line
    error: jax.Array
    """Each target's mean squared error, in standardized units."""


class _Sums(NamedTuple):
    """Weighted sums over the rows, of the residuals r."""

    cross: dd.Pair
    """(X - center)ᵀ·r, with the sum of r itself as one more row."""
    squares: jax.Array


def refine(
    problem: Problem,
    rows: Rows,
    geometry: Geometry,
    start: Estimate,
    wanted: jax.Array,
    exact: bool,
) -> Estimate:
    """Correct `start` from its residuals, if `wanted`. `problem` is standardized.

    In plain arithmetic that is as accurate as QR. With `exact`, both the residuals and their
    products have twice the digits, which gives all the digits that the data holds.
    """
    kernel, by = (_exact_sums, _ADD_EXACTLY) if exact else (_plain_sums, SUM)

    def step(state: tuple) -> tuple:
        _, count, estimate = state
        sums = rows.fold(kernel, problem, estimate.line, by=by)
        return _correct(problem, geometry, count, estimate, sums, exact)

    return repeat(rows, lambda state: state[0], step, (wanted, 0, start))[2]


def _plain_sums(block: Block, problem: Problem, line: Line) -> _Sums:
    X = block.X.scaled(problem.center, problem.usable.astype(block.y.dtype))
    y = block.y if block.offset is None else block.y - block.offset
    residual = y - line.level - X.times(line.coef)
    coef, intercept = Block(X, y, block.weights).pull_back(residual)
    squares = block.total((residual / problem.y_scaler.scale) ** 2)
    return _Sums(dd.exact(jnp.vstack([coef, intercept])), squares)


def _add_exactly(a: _Sums, b: _Sums) -> _Sums:
    return _Sums(dd.add(a.cross, b.cross), a.squares + b.squares)


_ADD_EXACTLY = Reduction(_add_exactly)


def _exact_sums(block: Block, problem: Problem, line: Line) -> _Sums:
    return fold_dense(block, _dense_exact_sums, problem, line, by=_ADD_EXACTLY)


def _dense_exact_sums(block: Block, problem: Problem, line: Line) -> _Sums:
    X = dd.two_sum(block.X.dense(), -problem.center)
    X = dd.Pair(*(jnp.pad(X[i], ((0, 0), (0, 1)), constant_values=1 - i) for i in (0, 1)))
    # With few features, adding in parts only takes longer to compile.
    of_columns, of_rows = (64, 16) if problem.n_features >= 16 else (1, 1)
    minus_line = dd.exact(-jnp.vstack([line.coef, line.level])[:, :, None])
    minus_fit = dd.inner(X.each(lambda a: a.T[:, None]), minus_line, of_columns)
    y = dd.exact(block.y) if block.offset is None else dd.two_sum(block.y, -block.offset)
    residual = dd.two_sum(*dd.add(y, minus_fit.each(jnp.transpose)))
    weighted = dd.multiply(residual, dd.exact(block.weights[:, None]))
    cross = dd.inner(X.each(lambda a: a[:, None]), weighted.each(lambda a: a[..., None]), of_rows)
    squares = block.total((residual.high / problem.y_scaler.scale) ** 2)
    return _Sums(cross.each(jnp.transpose), squares)


@partial(jax.jit, static_argnums=5)
def _correct(
    problem: Problem, geometry: Geometry, count: int, old: Estimate, sums: _Sums, exact: bool
) -> tuple[jax.Array, jax.Array, Estimate]:
    """Whether to go on, the number of steps taken, and the better estimate."""
    line, y_scale, factor = old.line, problem.y_scaler.scale, problem.factor[:, None]
    means = sums.cross.rounded() / problem.moments.weight
    cross, mean = means[:-1], means[-1]
    # The mean of X less the centre, which is rounded; without an intercept, 0 less the centre.
    gap = problem.scaler.shift - problem.center + problem.scaler.remainder
    coef = problem.params(line).coef
    slope = (cross - jnp.outer(gap, mean)) * factor / y_scale
    step = geometry.solve(slope - problem.terms.l2 * coef)
    change = step * factor * y_scale
    mean = mean if problem.goal.intercept else jnp.zeros_like(mean)
    rise = mean - dot(gap, change)

    intercept = line.intercept
    if problem.goal.intercept:
        at_zero = dd.inner(dd.exact(-problem.center[:, None]), dd.exact(line.coef))
        at_zero = dd.add(at_zero, dd.exact(line.level))
        intercept = at_zero.high + (at_zero.low + (rise - dot(problem.center, change)))
    gain = (step * (slope + problem.terms.l2 * coef)).sum(axis=0) + (mean / y_scale) ** 2
    error = jnp.maximum(sums.squares / problem.moments.weight - gain, 0)
    new = Estimate(Line(line.coef + change, intercept, line.level + rise), error)

    # A step leaves about condition·epsilon of the error that it corrects. Plain residuals
    # stop gaining once that is down to their own rounding error.
    size, eps = jnp.abs(step).max(initial=0), epsilon(step)
    left = size * jnp.minimum(geometry.condition * eps, 1)
    wanted = eps * (0.01 if exact else jnp.sqrt(geometry.condition)) * jnp.abs(coef).max(initial=0)
    finite = jnp.isfinite(intercept + error).all() & jnp.isfinite(size)  # Products can overflow.
    more = finite & (left > wanted) & (count + 1 < _MOST_STEPS)
    return more, jnp.asarray(count + 1), select(finite, new, old)
