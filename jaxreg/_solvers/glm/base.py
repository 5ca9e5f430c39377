"""What `Newton` and `LBFGS` do alike: find the rank, start, search, and report."""

from dataclasses import KW_ONLY
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ..._core.linalg import ratio
from ..._core.rows import Rows, fused
from ..._core.status import Status, flag
from ..._runtime.programs import compiled
from ..._runtime.pytrees import pytree
from ..gram import GramFactor, as_ridge, factor_gram, least_norm, unpenalised
from ..lasso.active_set import Gram
from ..lasso.dependence import lacks_digits
from ..mean_loss import loss_shares
from ..problem import Coefficients, Problem, Spec
from ..solver import Run, Solution, Solver, check_limits
from .barrier import follow_path
from .line_search import Direction, Limits, Search, begin, doubt_corners, is_separated, search
from .objectives import Objective, centred_classes, null_loss, null_theta, objective_of


@pytree
class LineSearchSolver(Solver):
    """A solver that goes to the optimum of any loss by a `Direction` of choosing steps."""

    _: KW_ONLY
    tol: ArrayLike | None = None
    max_steps: ArrayLike = 500

    def check(self, spec: Spec, n_rows: int, run: Run, validating: bool) -> None:
        check_limits(self.tol, self.max_steps)

    def tolerance(self, dtype: Any) -> jax.Array:
        usual = max(1e-8, 100 * float(jnp.finfo(dtype).eps))
        return jnp.asarray(usual if self.tol is None else self.tol, dtype)

    def method(self, objective: Objective, gram: GramFactor | None) -> Direction:
        raise NotImplementedError

    def minimize(
        self, rows: Rows, method: Direction, objective: Objective, limits: Limits, state: Search
    ) -> Search:
        run = search if objective.problem.spec.loss.corner is None else follow_path
        return run(rows, method, objective, limits, state)

    def solve(self, problem: Problem, rows: Rows, run: Run, validation: Rows | None) -> Solution:
        gram = factor_gram(as_ridge(problem), rows) if problem.has_gram else None
        objective, null, method, limits, state = _set_out(rows, self, problem, gram, run.start)
        state = self.minimize(rows, method, objective, limits, state)
        return _conclude(rows, objective, gram, limits, state, null)


@fused
def _set_out(
    rows: Rows,
    solver: LineSearchSolver,
    problem: Problem,
    gram: GramFactor | None,
    start: Coefficients | None,
) -> tuple[Objective, jax.Array | None, Direction, Limits, Search]:
    """The objective, the null model's loss, and all that the search starts from."""
    objective = objective_of(problem)
    problem, loss = objective.problem, problem.spec.loss
    if start is not None:  # Two passes are saved, and the gap is measured against the loss itself.
        return objective, None, *_begin(solver, objective, gram, _earlier(objective, start), None)
    null = null_theta(rows, problem)
    starts = _starts(objective, gram, null)
    # A loss of the user's may have any link, so only its values can tell which start is best.
    losses = rows.fold(loss_shares, problem, starts) if loss.is_opaque else None
    return (
        objective,
        rows.fold(null_loss, problem, null),
        *_begin(solver, objective, gram, starts, losses),
    )


@compiled
def _earlier(objective: Objective, coefs: Coefficients) -> jax.Array:
    return jnp.nan_to_num(objective.problem.theta(coefs), posinf=0, neginf=0)[None]


@compiled
def _starts(objective: Objective, gram: GramFactor | None, null: jax.Array) -> jax.Array:
    """Places to start from, with the likeliest first."""
    problem = objective.problem
    is_link = problem.spec.loss.is_likelihood and problem.spec.loss.homogeneity is None
    if gram is None or is_link or objective.coupled or not objective.smooth:
        return null[None]
    return jnp.stack([null.at[:-1].set(gram.solve(problem.cross())), null])


@compiled
def _begin(
    solver: LineSearchSolver,
    objective: Objective,
    gram: GramFactor | None,
    starts: jax.Array,
    losses: jax.Array | None,
) -> tuple[Direction, Limits, Search]:
    """`losses` has those of the starts and of 0, if they are to choose among them."""
    terms, loss, start = objective.terms, objective.loss, starts[0]
    if losses is not None:
        choice = jnp.argmin(jnp.nan_to_num(losses, nan=jnp.inf, posinf=jnp.inf), axis=0)
        start = jnp.choose(choice, jnp.concatenate([starts, 0 * start[None]]), mode="clip")
    theta = jnp.clip(objective.pack(start), terms.lower, terms.upper)
    unit = jnp.ones_like(theta[:, 0])
    if loss.corner is not None and loss.corner.radius is not None:
        unit = jnp.minimum(unit, loss.corner.radius)
    elif loss.is_opaque:
        spread = objective.problem.moments.spread[objective.problem.n_features :]
        unit = jnp.where(spread > 0, jnp.minimum(unit, spread), unit)
    limits = Limits(solver.tolerance(theta.dtype), solver.max_steps, unit, 0 * unit)
    method = solver.method(objective, gram)
    return method, limits, begin(method, objective, theta)


@fused
def _conclude(
    rows: Rows,
    objective: Objective,
    gram: GramFactor | None,
    limits: Limits,
    state: Search,
    null: jax.Array | None,
) -> Solution:
    loss = objective.problem.spec.loss
    state = doubt_corners(objective, limits, state) if loss.is_opaque else state
    thetas, losses = _answer(objective, gram, state)
    if loss.is_piecewise_linear:  # The search saw it rounded.
        losses = rows.fold(loss_shares, objective.problem, thetas)
    return _solution(objective, gram, state, thetas, losses, null)


@compiled
def _answer(
    objective: Objective, gram: GramFactor | None, state: Search
) -> tuple[jax.Array, jax.Array]:
    """θ and each group's loss there, as stacks of one. The last step needs no pass."""
    theta, at = objective.unpack(state.trial), state.at
    loss = at.loss + (at.gradient * (state.trial - at.theta)).sum(axis=1)
    if gram is not None and not objective.smooth:
        theta = theta.at[:-1].set(least_norm(objective.problem, gram, theta[:-1]))
    return objective.unpack(centred_classes(objective, objective.pack(theta)))[None], loss[None]


@compiled
def _solution(
    objective: Objective,
    gram: GramFactor | None,
    state: Search,
    thetas: jax.Array,
    losses: jax.Array,
    null: jax.Array | None,
) -> Solution:
    problem, coef, loss = objective.problem, thetas[0, :-1], losses[0]
    rank, aliased = (
        (jnp.int32(-1), unpenalised(problem)) if gram is None else (gram.rank, gram.aliased)
    )
    converged = (state.converged & ~state.overlap.blurred).all()
    if gram is not None and not objective.smooth:
        converged &= ~lacks_digits(problem, Gram(problem.gram(), coef.T), coef, aliased)
    separated, sizes = is_separated(state).any(), jnp.abs(coef).max(axis=1)
    status = jnp.where(
        separated, int(Status.DIVERGED | Status.SEPARATED), flag(~converged, Status.NOT_CONVERGED)
    )
    return Solution(
        problem.coefficients(thetas[0]),
        problem.reported(loss),
        jnp.where(jnp.isfinite(loss).all(), status, int(Status.DIVERGED)),
        state.steps.max(),
        ratio(state.fall / 2, jnp.abs(loss if null is None else null)).max(),
        rank,
        jnp.where(
            separated, sizes >= 0.1 * sizes.max(initial=0), aliased
        ),  # Runaways outgrow the rest.
    )
