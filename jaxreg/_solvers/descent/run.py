"""A whole descent: set out or resume, run, and judge the result."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..._core.batching import steps_per_epoch, uniform_values
from ..._core.block import Params
from ..._core.pytrees import is_traced, pytree, static
from ..._core.rows import Rows
from ..._core.status import Status, flag
from ..geometry import Geometry, geometry_of
from ..problem import Problem
from ..solver import Run, Solution
from .automatic import Automatic, safe_rate
from .checkpoint import Checkpoint, fingerprint_of, require_same_settings, same_data, settings_of
from .drivers import run_eagerly, run_traced
from .feeds import Sampler
from .legs import Best, Course, Progress, Records, validation_loss
from .outcome import gap_and_rank, has_diverged, mean_losses, objectives, of_least_norm
from .second_order import at_the_corner, is_separated
from .sources import split, stack
from .stopping import default_tolerance, spectrum_of
from .textbook import Textbook, converted

if TYPE_CHECKING:
    from .options import GradientDescent


@pytree
class _Start:
    position: Any
    theta: jax.Array
    fingerprint: jax.Array
    settings: str = static()


def descend(
    solver: "GradientDescent",
    problem: Problem,
    rows: Rows,
    run: Run,
    validation: Rows | None,
    traced_steps: jax.Array | None = None,
) -> Solution:
    """`traced_steps` cuts the solver's own number short, in a run that is never differentiated."""
    n, earlier = rows.n_rows, run.state
    key = earlier.key if run.key is None and earlier is not None else run.key
    batch_size = solver.batch_on(n)
    method, geometry = _method(solver, problem, rows, batch_size)
    course = Course(
        method,
        None if batch_size is None else Sampler(key, n, batch_size, solver.sampling),  # type: ignore[arg-type]
        steps_per_epoch(n, batch_size),
        solver.patience,
        solver.record_every,
        validating=validation is not None,
        capacity=1,
        reversible=rows.traced and not solver.must_converge and traced_steps is None,
    )
    init = None if isinstance(solver.init, str) else solver.init
    uniform = earlier is None and init is None and solver.init == "uniform"
    start = _start(course, problem, init, key if uniform else None, n)

    matches = earlier is None or _check_resumable(earlier, start)
    position = start.position if earlier is None else earlier.position
    step: Any = np.int32(0) if earlier is None else earlier.step
    empty = np.zeros(0, problem.user_scale.dtype)
    records = _records_so_far(earlier, empty, course.validating, rows.traced)
    best = None
    if solver.patience is not None and validation is not None:
        best = _best_so_far(method, position, step, earlier, validation)
    progress = Progress(position, best, np.False_, np.False_)  # type: ignore[arg-type]

    most = solver.budget(n)
    separated = is_separated(problem, rows) if solver.converges else np.False_
    if rows.traced:
        steps = most if traced_steps is None else traced_steps
        steps = jnp.where(separated, 0, jnp.int32(steps)) if solver.converges else steps
        progress, step, records = run_traced(
            course, progress, jnp.asarray(step), steps, most, records, rows, validation
        )
    else:
        most = 0 if separated else min(most, 2**31 - 1 - int(step))
        progress, step, records = run_eagerly(
            course, progress, int(step), most, records, rows, validation
        )
        step = np.int32(step)

    first = start.theta if uniform or init is not None else None
    thetas = _candidates(method, progress, first, geometry)
    ceiling = None if earlier is None else earlier.ceiling
    losses = mean_losses(method.problem, rows, thetas)
    solution, ceiling = _judged(
        course,
        progress,
        thetas,
        losses,
        geometry,
        ceiling,
        matches,
        separated,
        solver.must_converge,
    )
    if solver.converges and isinstance(method, Automatic) and method.is_rounded:
        solution = at_the_corner(problem, rows, solution)
    watched: Any = empty if records.validation is None else records.validation
    state = Checkpoint(
        position=progress.state,
        step=step,
        key=key,
        best=progress.best,
        ceiling=ceiling,
        fingerprint=start.fingerprint,
        history=records.loss,
        validation_history=watched,
        settings=start.settings,
    )
    return replace(
        solution, steps=step, history=records.loss, validation_history=watched, state=state
    )


def _method(
    solver: "GradientDescent", problem: Problem, rows: Rows, batch_size: int | None
) -> tuple[Textbook | Automatic, Geometry | None]:
    if not solver.must_converge and solver.tol is None:
        return Textbook(problem, solver.update, None, None), None
    fixed = lax.stop_gradient(problem) if rows.traced else problem
    geometry = None
    if problem.moments.correlation is not None:
        geometry = geometry_of(fixed, lax.stop_gradient(rows) if rows.traced else rows)
    spectrum, dtype = spectrum_of(fixed, geometry), problem.user_scale.dtype
    tolerance = jnp.asarray(default_tolerance(dtype) if solver.tol is None else solver.tol, dtype)
    if not solver.is_automatic:
        return Textbook(problem, solver.update, tolerance, spectrum), geometry
    problem = _conditioned(problem)
    rate = safe_rate(problem, rows, spectrum, rows.n_rows, batch_size)
    return Automatic(problem, tolerance, spectrum, rate, batch_size is not None), geometry


@jax.jit
def _conditioned(problem: Problem) -> Problem:
    standard = problem.standardized()
    if problem.moments.correlation is not None or problem.goal.penalty is not None:
        return standard
    # With no Gram to project by, the least norm is that of the units in which the steps are taken.
    return replace(standard, scaler=replace(standard.scaler, scale=problem.user_scale))


@jax.jit
def _start(course: Course, problem: Problem, init: Any, key: Any, n_rows: Any) -> _Start:
    method, zeros, sampler = course.method, problem.zeros(), course.sampler
    params = zeros if init is None else _given(init, zeros, problem.goal.intercept)
    if key is not None:
        params = zeros._replace(coef=uniform_values(key, zeros.coef.shape, zeros.coef.dtype))
    theta = stack(params)
    if isinstance(method, Automatic):
        theta, kind = converted(theta, problem, method.problem), "automatic"
    else:
        kind = method.update.name(theta)
    settings = settings_of(
        problem,
        optimizer=kind,
        batch_size=sampler and sampler.batch_size,
        sampling=sampler and sampler.sampling,
        record_every=course.every,
    )
    return _Start(method.start(theta), theta, fingerprint_of(problem, n_rows), settings)


def _given(init: Any, zeros: Params, has_intercept: bool) -> Params:
    given = init if isinstance(init, Params) else Params(init, 0.0)  # type: ignore[arg-type]
    coef, intercept = (jnp.asarray(part, zeros.coef.dtype) for part in given)
    p, k = zeros.coef.shape
    if coef.shape not in ((p,), (p, k)) or intercept.shape not in ((), (k,)):
        raise ValueError(
            f"init has coefficients of shape {coef.shape} and an intercept of shape "
            f"{intercept.shape}, but the fit has {p} features and {k} output(s)."
        )
    return Params(zeros.coef + coef.reshape(p, -1), zeros.intercept + intercept * has_intercept)


def _check_resumable(earlier: Checkpoint, start: _Start) -> Any:
    require_same_settings(earlier, start.settings)
    if jnp.ndim(earlier.step):
        raise ValueError("resume holds many fits; use jax.vmap over it, or pick one of them.")
    matches = same_data(earlier.fingerprint, start.fingerprint)
    if not is_traced(matches) and not matches:
        raise ValueError(
            "The model to resume was fitted on other data, weights or loss settings, so its state "
            "does not apply here. Pass the same ones, or start afresh without `resume`."
        )
    return matches


def _records_so_far(
    earlier: Checkpoint | None, empty: Any, validating: bool, traced: bool
) -> Records:
    if earlier is None:
        return Records(empty, empty if validating else None)
    xp: Any = jnp if traced else np
    unwatched = len(earlier.history) - len(earlier.validation_history)
    watched = xp.pad(earlier.validation_history, (0, unwatched), constant_values=np.nan)
    return Records(earlier.history, watched if validating else None)


def _best_so_far(
    method: Any, position: Any, step: Any, earlier: Checkpoint | None, validation: Rows
) -> Best:
    """Its loss is found again, as a resumed run may be given other validation rows."""
    theta = method.current(position)
    if earlier is not None and earlier.best is not None:
        theta, step = earlier.best.theta, earlier.best.step
    return Best(theta, validation_loss(method.problem, validation, theta), step)


@jax.jit
def _candidates(
    method: Any, progress: Progress, first: jax.Array | None, geometry: Geometry | None
) -> jax.Array:
    """The answer, then where the steps ended if that is not it, then the start if it is not 0."""
    ends = [method.current(progress.state)]
    if progress.best is not None:
        ends.insert(0, progress.best.theta)
    theta, *last = (end.at[-1].multiply(method.problem.goal.intercept) for end in ends)
    if isinstance(method, Automatic):
        theta = of_least_norm(method.problem, theta, geometry)
    return jnp.stack([theta, *last, *([] if first is None else [first])])


@jax.jit(static_argnums=8)
def _judged(
    course: Course,
    progress: Progress,
    thetas: jax.Array,
    losses: jax.Array,
    geometry: Geometry | None,
    ceiling: jax.Array | None,
    matches: Any,
    separated: Any,
    must_converge: bool,
) -> tuple[Solution, jax.Array]:
    method, problem, theta = course.method, course.method.problem, thetas[0]
    values = lax.stop_gradient(objectives(problem, thetas, losses))
    last = 0 if progress.best is None else 1
    ceiling = values[last + 1 :].max() if ceiling is None else ceiling
    diverged = has_diverged(method, thetas[last], values[last], ceiling, course.sampler is not None)
    status, valid = flag(diverged, Status.DIVERGED), jnp.asarray(matches)
    if isinstance(method, Textbook) and method.update.rate is not None:
        valid &= method.update.rate > 0
    aliased = None
    if must_converge:
        status |= flag(~progress.stopped & ~diverged, Status.NOT_CONVERGED)
        if problem.goal.penalty is None or (problem.penalty.smooth and geometry is not None):
            aliased = jnp.ones(problem.n_features, bool) if geometry is None else geometry.aliased
            status |= flag(aliased.any(), Status.RANK_DEFICIENT)
    status = jnp.where(separated, int(Status.DIVERGED | Status.SEPARATED), status)
    status = jnp.where(valid, status, int(Status.INVALID_INPUT))
    aliased = aliased if aliased is None else aliased & ~separated
    optimal = progress.converged & ~diverged & (progress.best is None)
    gap, rank = gap_and_rank(problem, theta, geometry, optimal)
    line, loss = problem.line(split(theta)), problem.reported(losses[0])
    return Solution(line, loss, status, gap=gap, rank=rank, aliased=aliased), ceiling
