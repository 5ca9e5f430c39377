"""A whole descent: set out or resume, run, and judge the result."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..._core.batching import steps_per_epoch, uniform_values
from ..._core.block import Params, stack
from ..._core.rows import Rows
from ..._core.status import Status, flag
from ..._runtime.messages import InputError
from ..._runtime.programs import compiled, compiled_for
from ..._runtime.pytrees import is_traced, pytree, static
from ..gram import GramFactor, factor_gram
from ..mean_loss import mean_losses
from ..problem import Problem
from ..solver import Run, Solution
from .automatic import Automatic, safe_rate
from .checkpoint import Checkpoint, Fingerprint, require_same_settings, settings_of
from .drivers import run_eagerly, run_traced
from .loader import Sampler
from .loop import Best, Plan, Progress, current_theta, validation_loss
from .manual import Manual, converted
from .method import Method
from .optimizers import Update
from .outcome import gap_and_rank, has_diverged, objectives, of_least_norm
from .records import Records, in_original_units, slot_of, written
from .second_order import at_the_corner, is_separated
from .stopping import default_tolerance, spectrum_of


class Settings(NamedTuple):
    """What the user's `GradientDescent` comes to on some number of rows."""

    update: Update | None
    """None if the step is to be chosen automatically."""
    batch_size: int | None
    sampling: str
    steps: int
    must_converge: bool
    init: Any
    tol: Any
    patience: int | None
    record_every: int
    track: bool


@pytree
class _Start:
    position: Any
    theta: jax.Array
    fingerprint: Fingerprint
    settings: str = static()


def descend(
    settings: Settings, problem: Problem, rows: Rows, run: Run, validation: Rows | None
) -> Solution:
    earlier: Checkpoint | None = run.state
    key: Any = earlier.key if run.key is None and earlier is not None else run.key
    n, size = rows.n_rows, settings.batch_size
    method, gram = _method(settings, problem, rows)
    plan = Plan(
        method,
        None if size is None else Sampler(key, n, size, settings.sampling),
        steps_per_epoch(n, size),
        settings.patience,
        settings.record_every,
        validating=validation is not None,
        track=settings.track,
        capacity=1,
        reversible=rows.traced and not settings.must_converge,
    )
    init = None if isinstance(settings.init, str) else settings.init
    uniform = earlier is None and init is None and settings.init == "uniform"
    start = _start(plan, problem, init, key if uniform else None, n)
    matches = earlier is None or _check_resumable(earlier, start)
    position, first = (
        (start.position, np.int32(0)) if earlier is None else (earlier.position, earlier.step)
    )
    best = None
    if settings.patience is not None and validation is not None:
        best = _best_so_far(method, position, first, earlier, validation)
    converges = settings.must_converge and settings.patience is None
    separated = is_separated(problem, rows) if converges else np.False_
    progress = Progress(position, best, np.False_, np.False_)  # type: ignore[arg-type]
    progress, step, records = _run(
        plan, progress, first, settings.steps, separated, rows, validation
    )

    thetas = _candidates(
        method, progress, start.theta if uniform or init is not None else None, gram
    )
    losses, ceiling = (
        mean_losses(rows, method.problem, thetas),
        None if earlier is None else earlier.ceiling,
    )
    solution, ceiling = _judged(
        plan, progress, thetas, losses, gram, ceiling, matches, separated, settings.must_converge
    )
    if converges and settings.update is None and problem.spec.loss.is_piecewise_linear:
        solution = at_the_corner(problem, rows, solution)
    if plan.track:
        records = _with_last(
            plan, records, progress, solution, first, step, settings.steps, earlier is None
        )
    state = Checkpoint(
        progress.state, step, key, progress.best, ceiling, start.fingerprint, start.settings
    )
    return replace(solution, steps=step, records=records, state=state)


def _run(
    plan: Plan,
    progress: Progress,
    first: Any,
    most: int,
    separated: Any,
    rows: Rows,
    validation: Rows | None,
) -> tuple[Progress, Any, Records]:
    if rows.traced:
        steps = most if plan.reversible else jnp.where(separated, 0, jnp.int32(most))
        return run_traced(plan, progress, jnp.asarray(first), steps, most, rows, validation)
    most = 0 if separated else min(most, 2**31 - 1 - int(first))
    progress, step, records = run_eagerly(plan, progress, int(first), most, rows, validation)
    return progress, np.int32(step), records


def _method(settings: Settings, problem: Problem, rows: Rows) -> tuple[Method, GramFactor | None]:
    if settings.update is not None and not settings.must_converge and settings.tol is None:
        return Manual(problem, settings.update, None, None), None
    fixed, fixed_rows = lax.stop_gradient((problem, rows)) if rows.traced else (problem, rows)
    gram = factor_gram(fixed, fixed_rows) if problem.has_gram else None
    spectrum, tol = spectrum_of(fixed, gram), settings.tol
    tol = default_tolerance(problem.dtype) if tol is None else tol
    tolerance = (jnp if is_traced(tol) else np).asarray(tol, problem.dtype)
    if settings.update is not None:
        return Manual(problem, settings.update, tolerance, spectrum), gram
    problem = _conditioned(problem)
    rate = safe_rate(problem, rows, spectrum, rows.n_rows, settings.batch_size)
    return Automatic(problem, tolerance, spectrum, rate, settings.batch_size is not None), gram


@compiled
def _conditioned(problem: Problem) -> Problem:
    standard = problem.standardized()
    if problem.has_gram or problem.spec.penalty is not None:
        return standard
    # With no Gram to project by, the least norm is that of the units in which the steps are taken.
    return replace(standard, scaler=replace(standard.scaler, scale=problem.user_scale))


@compiled
def _start(plan: Plan, problem: Problem, init: Params | None, key: Any, n_rows: Any) -> _Start:
    method, theta, sampler = plan.method, problem.zeros(), plan.sampler
    if init is not None:
        theta = (theta + stack(init, theta.dtype)).at[-1].multiply(problem.spec.intercept)
    if key is not None:
        drawn = uniform_values(key, theta[:-1].shape, theta.dtype)
        theta = theta.at[:-1].set(drawn * problem.spec.is_real[:, None])
    if isinstance(method, Manual):
        kind = method.update.name(theta)
    else:
        theta, kind = converted(theta, problem, method.problem), "automatic"
    settings = settings_of(
        problem,
        optimizer=kind,
        batch_size=sampler and sampler.batch_size,
        sampling=sampler and sampler.sampling,
        record_every=plan.every,
    )
    return _Start(method.start(theta), theta, Fingerprint.of(problem, n_rows), settings)


def _check_resumable(earlier: Checkpoint, start: _Start) -> Any:
    require_same_settings(earlier.settings, start.settings)
    matches = start.fingerprint.matches(earlier.fingerprint)
    if not is_traced(matches) and not matches:
        raise InputError(
            "The model to resume was fitted on other data, weights or loss settings, so its state "
            "does not apply here. Pass the same ones, or start afresh without `resume`."
        )
    return matches


def _best_so_far(
    method: Method, position: Any, step: Any, earlier: Checkpoint | None, validation: Rows
) -> Best:
    """Its loss is found again, as a resumed run may be given other validation rows."""
    theta = current_theta(method, position)
    if earlier is not None and earlier.best is not None:
        theta, step = earlier.best.theta, earlier.best.step
    return Best(theta, validation_loss(method.problem, validation, theta), step)


def _with_last(
    plan: Plan,
    records: Records,
    progress: Progress,
    solution: Solution,
    first: Any,
    step: Any,
    most: int,
    is_new: bool,
) -> Records:
    """The path ends with θ after the last step, if a record falls due there."""
    last, every = _last(plan.method, progress, solution), plan.every
    if not is_traced((last, step)):
        return (
            records if step % every else records._replace(path=np.concatenate([records.path, last]))
        )
    path = jnp.concatenate([records.path, jnp.full_like(last, jnp.nan)])
    slot = slot_of(step, every) - slot_of(first, every)
    path = written(path, jnp.where(step % every == 0, last, jnp.nan), slot)
    return records._replace(path=path[: most // every + 1] if is_new else path)


@compiled
def _last(method: Method, progress: Progress, solution: Solution) -> jax.Array:
    """The model itself, unless that is an earlier one with a better validation loss."""
    if progress.best is None:
        return jnp.vstack(solution.coefs[:2])[None]
    return in_original_units(method.problem, method.current(progress.state))[None]


@compiled
def _candidates(
    method: Method, progress: Progress, first: jax.Array | None, gram: GramFactor | None
) -> jax.Array:
    """The answer, then where the steps ended if that is not it, then the start if it is not 0."""
    ends = [method.current(progress.state)]
    if progress.best is not None:
        ends.insert(0, progress.best.theta)
    theta, *last = (end.at[-1].multiply(method.problem.spec.intercept) for end in ends)
    if isinstance(method, Automatic):
        theta = of_least_norm(method.problem, theta, gram)
    return jnp.stack([theta, *last, *([] if first is None else [first])])


@compiled_for(8)
def _judged(
    plan: Plan,
    progress: Progress,
    thetas: jax.Array,
    losses: jax.Array,
    gram: GramFactor | None,
    ceiling: jax.Array | None,
    matches: Any,
    separated: Any,
    must_converge: bool,
) -> tuple[Solution, jax.Array]:
    method, problem, theta = plan.method, plan.method.problem, thetas[0]
    values = lax.stop_gradient(objectives(problem, thetas, losses))
    last = 0 if progress.best is None else 1
    ceiling = values[last + 1 :].max() if ceiling is None else ceiling
    diverged = has_diverged(method, thetas[last], values[last], ceiling, plan.sampler is not None)
    status, valid = flag(diverged, Status.DIVERGED), jnp.asarray(matches)
    if isinstance(method, Manual) and method.update.rate is not None:
        valid &= method.update.rate > 0
    aliased = None
    if must_converge:
        status |= flag(~progress.stopped & ~diverged, Status.NOT_CONVERGED)
        if problem.spec.penalty is None or (problem.penalty.smooth and gram is not None):
            aliased = (problem.spec.is_real if gram is None else gram.aliased) & ~separated
    status = jnp.where(separated, int(Status.DIVERGED | Status.SEPARATED), status)
    status = jnp.where(valid, status, int(Status.INVALID_INPUT))
    optimal = progress.converged & ~diverged & (progress.best is None)
    gap, rank = gap_and_rank(problem, theta, gram, optimal)
    coefs, loss = problem.coefficients(theta), problem.reported(losses[0])
    return Solution(coefs, loss, status, gap=gap, rank=rank, aliased=aliased), ceiling
