"""What `Newton` and `LBFGS` do alike: find the rank, start, search, and report."""

from dataclasses import KW_ONLY, replace
from functools import partial

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ..._core.block import Params
from ..._core.checks import require
from ..._core.linalg import dot, epsilon, ratio
from ..._core.losses import CustomLoss, Huber, Quantile
from ..._core.penalties import Ridge
from ..._core.pytrees import pytree
from ..._core.rows import Rows
from ..._core.status import Status, flag
from ..geometry import Geometry, geometry_of
from ..problem import Goal, Line, Problem, loss_share
from ..quadratic.active_set import Gram
from ..quadratic.dependence import lacks_digits
from ..solver import Run, Solution, Solver
from .barrier import follow_path, has_corner
from .line_search import Limits, Method, Search, begin, doubt_corners, is_separated, search
from .objectives import (
    Objective,
    centred_classes,
    null_intercept,
    null_loss,
    null_sums,
    objective_of,
)


@pytree
class LineSearchSolver(Solver):
    """A solver that goes to the optimum of any loss by a `Method` of choosing steps."""

    _: KW_ONLY
    tol: ArrayLike | None = None
    max_steps: ArrayLike = 500

    def check(self, goal: Goal, n_rows: int, run: Run, validating: bool) -> None:
        if self.tol is not None:
            require(self.tol, lambda tol: tol >= 0, "tol must be at least 0")
        require(self.max_steps, lambda steps: steps >= 1, "max_steps must be at least 1")

    def method(self, objective: Objective, geometry: Geometry | None) -> Method:
        raise NotImplementedError

    def descend(
        self, method: Method, rows: Rows, objective: Objective, limits: Limits, state: Search
    ) -> Search:
        run = follow_path if has_corner(objective.loss) else search
        return run(method, rows, objective, limits, state)

    def solve(self, problem: Problem, rows: Rows, run: Run, validation: Rows | None) -> Solution:
        return self.solve_from(problem, rows, None)

    def solve_from(self, problem: Problem, rows: Rows, start: Line | None) -> Solution:
        """`solve`, from a solution of a problem like this one."""
        objective, ridged = _prepare(problem)
        geometry = None if problem.moments.correlation is None else geometry_of(ridged, rows)
        intercept = null_intercept(objective, *rows.fold(null_sums, objective))
        null = rows.fold(null_loss, objective, intercept)
        if start is None:
            params = _cold_start(rows, objective, geometry, intercept)
        else:
            params = _warm_start(objective, start)
        method, limits, state = _begin(self, objective, geometry, params)
        state = self.descend(method, rows, objective, limits, state)
        if isinstance(problem.goal.loss, CustomLoss):
            state = doubt_corners(objective, limits, state)
        params, loss = _answer(objective, geometry, state)
        if isinstance(problem.goal.loss, Quantile):
            loss = rows.fold(loss_share, objective.problem, params)
        return _solution(objective, geometry, state, params, loss, null)


@jax.jit
def _prepare(problem: Problem) -> tuple[Objective, Problem]:
    """The objective, and the problem whose rank to report: any penalty settles a dependence."""
    penalty = problem.goal.penalty
    ridge = penalty and Ridge(penalty.alpha, factors=penalty.factors)
    return objective_of(problem), replace(problem, goal=replace(problem.goal, penalty=ridge))


def _cold_start(
    rows: Rows, objective: Objective, geometry: Geometry | None, intercept: jax.Array
) -> Params:
    loss = objective.problem.goal.loss
    null, fitted = _starts(objective, geometry, intercept)
    if not isinstance(loss, CustomLoss):
        return null if loss.degree is None else fitted
    # A function may have any link, so only its values can tell if least squares is a good start.
    starts = fitted, null, _zeros(null)
    return _best(starts, [rows.fold(loss_share, objective.problem, start) for start in starts])


@jax.jit
def _starts(
    objective: Objective, geometry: Geometry | None, intercept: jax.Array
) -> tuple[Params, ...]:
    """The null model, and least squares if the moments give it."""
    problem = objective.problem
    null = Params(problem.zeros().coef, intercept)
    if geometry is None or objective.coupled or not objective.smooth:
        return null, null
    return null, Params(geometry.solve(problem.cross()), intercept)


@jax.jit
def _zeros(params: Params) -> Params:
    return jax.tree.map(jnp.zeros_like, params)


@jax.jit
def _best(starts: tuple[Params, ...], losses: list[jax.Array]) -> Params:
    choice = jnp.argmin(jnp.nan_to_num(jnp.stack(losses), nan=jnp.inf, posinf=jnp.inf), axis=0)
    return jax.tree.map(lambda *parts: jnp.choose(choice, parts, mode="clip"), *starts)


@jax.jit
def _warm_start(objective: Objective, line: Line) -> Params:
    return jax.tree.map(partial(jnp.nan_to_num, posinf=0, neginf=0), objective.problem.params(line))


@jax.jit
def _begin(
    solver: LineSearchSolver, objective: Objective, geometry: Geometry | None, start: Params
) -> tuple[Method, Limits, Search]:
    terms, loss = objective.terms, objective.loss
    theta = jnp.clip(objective.pack(start), terms.lower, terms.upper)
    unit = jnp.ones_like(theta[:, 0])
    if isinstance(loss, Huber):
        unit = jnp.minimum(unit, loss.delta)
    elif isinstance(loss, CustomLoss):
        spread = objective.problem.moments.spread[objective.problem.n_features :]
        unit = jnp.where(spread > 0, jnp.minimum(unit, spread), unit)
    tol = max(1e-8, 100 * epsilon(theta)) if solver.tol is None else solver.tol
    limits = Limits(jnp.asarray(tol, theta.dtype), solver.max_steps, unit, 0 * unit)
    method = solver.method(objective, geometry)
    return method, limits, begin(method, objective, theta)


@jax.jit
def _answer(
    objective: Objective, geometry: Geometry | None, state: Search
) -> tuple[Params, jax.Array]:
    """The parameters, and each group's loss there: the last step is too short to need a pass."""
    theta, at = state.trial, state.at
    loss = at.loss + (at.gradient * (theta - at.theta)).sum(axis=1)
    if geometry is not None and not objective.smooth:
        theta = _least_norm(objective, geometry, theta)
    return objective.unpack(centred_classes(objective, theta)), loss


def _least_norm(objective: Objective, geometry: Geometry, theta: jax.Array) -> jax.Array:
    """Share the effect of dependent, unpenalised columns evenly, where their bounds allow it."""
    problem = objective.problem
    coef, intercept = objective.unpack(theta)
    aliased = geometry.aliased[:, None]
    shared = geometry.solve(dot(problem.gram(), coef * aliased))
    even = objective.pack(Params(jnp.where(aliased, shared, coef), intercept))
    allowed = (even >= objective.terms.lower) & (even <= objective.terms.upper)
    return jnp.where(allowed.all(axis=1, keepdims=True), even, theta)


@jax.jit
def _solution(
    objective: Objective,
    geometry: Geometry | None,
    state: Search,
    params: Params,
    loss: jax.Array,
    null: jax.Array,
) -> Solution:
    problem = objective.problem
    if geometry is None:
        free = (problem.terms.l1 + problem.terms.l2)[:, 0] == 0
        too_many = (free & problem.usable).sum() + problem.goal.intercept > problem.moments.count
        rank, aliased = jnp.int32(-1), free & (too_many | ~problem.usable)
    else:
        rank, aliased = geometry.rank, geometry.aliased
    separated = is_separated(state).any()
    status = flag(aliased.any(), Status.RANK_DEFICIENT)
    converged = (state.converged & ~state.overlap.blurred).all()
    if geometry is not None and not objective.smooth:
        gram = Gram(problem.gram(), params.coef.T)
        converged &= ~lacks_digits(problem, gram, params.coef, aliased)
    status |= flag(~converged, Status.NOT_CONVERGED)
    status = jnp.where(separated, int(Status.DIVERGED | Status.SEPARATED), status)
    status = jnp.where(jnp.isfinite(loss).all(), status, int(Status.DIVERGED))
    sizes = jnp.abs(params.coef).max(axis=1)  # Those that run away outgrow the others.
    aliased = jnp.where(separated, sizes >= 0.1 * sizes.max(initial=0), aliased)
    return Solution(
        problem.line(params),
        problem.reported(loss),
        status,
        state.steps.max(),
        ratio(state.fall / 2, jnp.abs(null)).max(),
        rank,
        aliased,
    )
