"""From rows to fitted numbers: the part of `fit` that eager and traced calls share."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._core.linalg import dot
from .._core.pytrees import is_traced, pytree, static
from .._core.rows import ArrayRows, Rows
from .._core.scaling import Scaler
from .._core.status import FAILED, Status, flag
from .implicit import at_optimum
from .problem import Goal, Problem, pose
from .solver import Run, Solution, Solver


@pytree
class Info:
    """How a fit went. Losses are in scaled units, and for `Squared` are mean squared errors."""

    status: jax.Array
    """Flags of `Status`."""
    steps: jax.Array
    rank: jax.Array
    """Of the design with its intercept, or -1 where the solver had no need to find it."""
    n_rows: jax.Array
    """The rows used: not those dropped, nor those of weight 0."""
    weight: jax.Array
    """The sum of the weights."""
    loss: jax.Array
    """The final loss on all rows, without the penalty."""
    gap: jax.Array
    """`(J - J*) / J(null model)`, or NaN where finding J* would cost more than the fit."""
    aliased: jax.Array
    """Which coefficients the data does not determine."""
    history: jax.Array
    """Gradient descent's loss on each recorded step's batch, before that step's update."""
    validation_history: jax.Array


@pytree
class Covariance:
    """What the intervals of least squares need to know of the training rows."""

    root: jax.Array
    """`root @ root.T` inverts the features' covariance, which is about 0 without an intercept."""
    drift: jax.Array
    """The features' means, less the model's `center`."""
    residual_sd: jax.Array
    """Each target's root mean squared residual."""
    heaviest: Any
    """The greatest weight of a row. A level of no more may be a single row."""
    share: Any
    """The share of the weight that `root` and `drift` cover. A file leaves out such rows."""
    withheld: jax.Array
    """Which features told those rows from the others."""

    def with_heaviest(self, heaviest: Any) -> "Covariance":
        xp: Any = jnp if is_traced(heaviest) or isinstance(self.share, jax.Array) else np
        return replace(self, heaviest=xp.full(self.share.shape, heaviest, self.share.dtype)[()])


@pytree
class Fitted:
    """The numbers that a fit learns."""

    coef: jax.Array
    intercept: jax.Array
    center: jax.Array
    level: jax.Array
    """The linear prediction at `center`. Predicting from there keeps digits that the intercept
    would cancel."""
    scaler: Scaler
    y_scaler: Scaler
    info: Info
    state: Any
    """Where gradient descent stopped, for `resume`."""
    covariance: Covariance | None


@pytree
class Job:
    goal: Goal
    solver: Solver
    run: Run
    pairwise: bool = static()
    flat: bool = static()
    """Whether the results have no target axis, as y had none."""


class InvalidRows(Exception):
    """An eager fit met a value that it cannot use. The caller, who has the data, names it."""


def train(
    rows: Rows, job: Job, validation: Rows | None = None, problem: Problem | None = None
) -> Fitted:
    """`problem` is that of these rows, if a pass has found it already."""
    problem = problem or pose(rows, job.goal, pairwise=job.pairwise)
    if not rows.traced and not jax.device_get(problem.moments).finite:
        raise InvalidRows
    if rows.traced and isinstance(rows, ArrayRows) and job.solver.converges:
        fixed = lax.stop_gradient((problem, rows, job.run, validation))
        solution = lax.stop_gradient(job.solver).solve(*fixed)
        solution = at_optimum(solution, problem, rows)
    else:
        solution = job.solver.solve(problem, rows, job.run, validation)
    # The records stay outside compiled code, which would otherwise depend on their length.
    names = ("history", "validation_history")
    records = {name: kept for name in names if (kept := getattr(solution, name)) is not None}
    bare = replace(solution, state=None, history=None, validation_history=None)
    fitted = fitted_of(problem, bare, flat=job.flat)
    return replace(fitted, state=solution.state, info=replace(fitted.info, **records))


@jax.jit(static_argnames="flat")
def fitted_of(problem: Problem, solution: Solution, *, flat: bool) -> Fitted:
    dtype, line = problem.user_scale.dtype, solution.line
    finite = jnp.isfinite(line.coef).all() & jnp.isfinite(line.level).all()
    status = jnp.asarray(solution.status, jnp.int32)
    status |= flag(~finite & (status & FAILED == 0), Status.DIVERGED)
    status = jnp.where(problem.valid, status, int(Status.INVALID_INPUT))
    # A product, unlike a selection, makes the gradients of a failed lane NaN as well.
    poison = jnp.where(status & FAILED, jnp.nan, 1).astype(dtype)
    center, covariance = problem.center, None
    if solution.root is not None:
        center, covariance = _with_covariance(problem, solution)
        line = line._replace(level=line.level + dot(center - problem.center, line.coef))
    line = jax.tree.map(lambda part: (part[..., 0] if flat else part) * poison, line)
    empty = jnp.zeros(0, dtype)
    info = Info(
        status,
        jnp.asarray(solution.steps, jnp.int32),
        jnp.asarray(solution.rank, jnp.int32),
        problem.moments.count,
        problem.moments.weight,
        solution.loss,
        jnp.asarray(solution.gap, dtype),
        jnp.zeros(problem.n_features, bool) if solution.aliased is None else solution.aliased,
        empty if solution.history is None else solution.history,
        empty if solution.validation_history is None else solution.validation_history,
    )
    y_scaler = problem.y_scaler[0] if flat else problem.y_scaler
    return Fitted(
        line.coef,
        line.intercept,
        center,
        line.level,
        problem.scaler,
        y_scaler,
        info,
        solution.state,
        covariance,
    )


def _with_covariance(problem: Problem, solution: Solution) -> tuple[jax.Array, Covariance]:
    """With a centre that is only near the means, as a saved file may have to keep those secret."""
    moments, p = lax.stop_gradient(problem.moments), problem.n_features
    grid = jnp.ldexp(jnp.ones_like(problem.center), jnp.frexp(moments.spread[:p])[1] - 1)
    coarse = moments.varies[:p].at[np.array(problem.goal.levels, int)].set(False)
    center = jnp.where(coarse, jnp.round(problem.center / grid) * grid, problem.center)
    drift = moments.shift[:p] - center + moments.remainder[:p]
    one = jnp.ones_like(moments.weight)
    parts = solution.root, drift, solution.residual_sd, one, one, jnp.zeros(p, bool)
    return center, Covariance(*parts)  # type: ignore[arg-type]
