"""From rows to fitted numbers: the part of `fit` that eager and traced calls share."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._core.block import Params
from .._core.linalg import dot
from .._core.rows import Rows
from .._core.scaling import Scaler
from .._core.status import FAILED, Status, flag
from .._runtime.programs import compiled_for
from .._runtime.pytrees import is_traced, pytree, static
from .implicit import solved
from .information import with_information
from .overdispersion import solve_with_theta
from .problem import Problem, Spec, pose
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
    path: Params | None = None
    """With `track=True`, the model in original units after each `record_every` steps, from 0."""


@pytree
class Covariance:
    """What intervals need to know of the training rows."""

    root: jax.Array
    """`root @ root.T` inverts the features' covariance, which is about 0 without an intercept."""
    drift: jax.Array
    """The features' means, less the model's `center`."""
    residual_sd: jax.Array
    """Each target's root mean squared Pearson residual. NaN if the fit is short of its optimum."""
    heaviest: Any
    """The greatest weight of a row. A level of no more may be a single row."""
    share: Any
    """The share of the weight that `root` and `drift` cover. A file leaves out such rows."""
    withheld: jax.Array
    """Which features told those rows from the others."""
    information: jax.Array | None = None
    """For each target of a GLM, a root that inverts the expected Hessian of the mean loss. Its rows
    are for 1, and then for the features less their means (or as they are, with no intercept)."""

    def with_heaviest(self, heaviest: Any) -> "Covariance":
        xp: Any = jnp if is_traced(heaviest) else np
        return replace(self, heaviest=xp.full(self.share.shape, heaviest, self.share.dtype)[()])


@pytree
class Fitted:
    """The numbers that a fit learns."""

    coef: jax.Array
    intercept: jax.Array
    center: jax.Array
    at_center: jax.Array
    """The linear prediction at `center`. Predicting from there keeps digits that the intercept
    would cancel."""
    scaler: Scaler
    y_scaler: Scaler
    info: Info
    state: Any
    """Where gradient descent stopped, for `resume`."""
    covariance: Covariance | None
    estimate: jax.Array | None
    """The θ of a negative binomial, if it was estimated."""


@pytree
class Job:
    spec: Spec
    solver: Solver
    run: Run
    full_gram: bool = static()
    flat: bool = static()
    """Whether the results have no target axis, as y had none."""


def train(
    rows: Rows, job: Job, validation: Rows | None = None, problem: Problem | None = None
) -> Fitted:
    """`problem` is that of these rows, if a pass has found it already."""
    problem = problem or pose(rows, job.spec, job.full_gram)
    if problem.spec.loss.needs_estimate:
        problem, solution = solve_with_theta(job.solver, problem, rows, job.run, validation)
    else:
        solution = solved(job.solver, problem, rows, job.run, validation)
    solution = with_information(job.solver, problem, rows, solution)
    # The records stay outside compiled code, which would otherwise depend on their length.
    fitted = fitted_of(problem, replace(solution, state=None, records=None), job.flat)
    if solution.records is None:
        return fitted
    history, watched, thetas = solution.records
    watched = history[:0] if watched is None else watched
    path = None if thetas is None else Params(thetas[:, :-1], thetas[:, -1])
    path = jax.tree.map(lambda part: part[..., 0] if job.flat else part, path)
    info = replace(fitted.info, history=history, validation_history=watched, path=path)
    return replace(fitted, info=info, state=solution.state)


@compiled_for(2)
def fitted_of(problem: Problem, solution: Solution, flat: bool) -> Fitted:
    dtype, coefs, is_real = problem.dtype, solution.coefs, problem.spec.is_real
    finite = jnp.isfinite(coefs.coef).all() & jnp.isfinite(coefs.at_center).all()
    status = jnp.asarray(solution.flags(problem.spec), jnp.int32)
    status |= flag(~finite & (status & FAILED == 0), Status.DIVERGED)
    status = jnp.where(problem.valid, status, int(Status.INVALID_INPUT))
    center, covariance = problem.center, None
    if solution.root is not None:
        center, covariance = _with_covariance(problem, solution)
        coefs = coefs._replace(at_center=coefs.at_center + dot(center - problem.center, coefs.coef))
    # A product, unlike a selection, makes the gradients of a failed fit NaN as well.
    poison = jnp.where(status & FAILED, jnp.nan, 1).astype(dtype)
    coef, intercept, at_center = ((part[..., 0] if flat else part) * poison for part in coefs)
    empty = jnp.zeros(0, dtype)
    info = Info(
        status,
        jnp.asarray(solution.steps, jnp.int32),
        jnp.asarray(solution.rank, jnp.int32),
        problem.moments.count,
        problem.moments.weight,
        solution.loss,
        jnp.asarray(solution.gap, dtype),
        is_real & (False if solution.aliased is None else solution.aliased),
        empty,
        empty,
    )
    y_scaler = problem.y_scaler[0] if flat else problem.y_scaler
    estimate = jax.tree.map(lambda theta: theta[0] if flat else theta, solution.estimate)
    parts = problem.scaler, y_scaler, info, None, covariance, estimate
    return Fitted(coef, intercept, center, at_center, *parts)


def _with_covariance(problem: Problem, solution: Solution) -> tuple[jax.Array, Covariance]:
    """With a centre that is only near the means, as a saved file may have to keep those secret."""
    moments, p = lax.stop_gradient(problem.moments), problem.n_features
    grid = jnp.ldexp(jnp.ones_like(problem.center), jnp.frexp(moments.spread[:p])[1] - 1)
    coarse = moments.varies[:p] & ~problem.spec.is_level
    center = jnp.where(coarse, jnp.round(problem.center / grid) * grid, problem.center)
    drift = moments.shift[:p] - center + moments.remainder[:p]
    one = jnp.ones_like(moments.weight)
    parts = (
        solution.root,
        drift,
        solution.residual_sd,
        one,
        one,
        jnp.zeros(p, bool),
        solution.information,
    )
    return center, Covariance(*parts)  # type: ignore[arg-type]
