"""One group of steps, and a compiled stretch of groups with their records."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..._core.block import Block
from ..._core.design import Design
from ..._core.rows import Rows
from ..._core.step import linear_prediction, mean_loss, scale
from ..._runtime.programs import compiled, compiled_for
from ..._runtime.pytrees import is_traced, pytree, select, static
from ..mean_loss import slope_at
from ..problem import Problem
from .gradients import AllRows, Batches, Known
from .inner_loop import Group
from .loader import Gathered, Loader, Sampler
from .method import Method
from .records import Records, in_original_units, slot_of, written


@pytree
class Best:
    """The parameters with the least validation loss so far."""

    theta: jax.Array
    loss: jax.Array
    step: jax.Array


@pytree
class Progress:
    state: Any
    """The method's own."""
    best: Best | None
    converged: jax.Array
    impatient: jax.Array

    @property
    def stopped(self) -> jax.Array:
        return self.converged | self.impatient


@pytree
class Plan:
    """All that stays the same throughout a run."""

    method: Method
    sampler: Sampler | None
    epoch: Any
    """In steps."""
    patience: Any
    every: int = static()
    """The steps from one record to the next."""
    validating: bool = static()
    track: bool = static()
    capacity: int = static()
    """The most steps in a group."""
    reversible: bool = static(default=False)
    even: bool = static(default=False)
    """Whether every group is full."""

    @property
    def may_stop(self) -> bool:
        return self.method.reviews or self.patience is not None

    def group_length(self, step: Any, end: Any) -> Any:
        """A group ends where the run is next validated or reviewed."""
        periods = [self.every] * self.validating + [self.epoch] * self.method.reviews
        limits = [self.capacity, end - step, *(period - step % period for period in periods)]
        return reduce(jnp.minimum if is_traced(limits) else min, limits)


def take_group(
    plan: Plan,
    progress: Progress,
    step: Any,
    end: Any,
    rows: Rows,
    validation: Rows | None,
    loader: Loader | None,
) -> tuple[Progress, Any, Records]:
    """The progress, the steps taken, and records: of each step, but one validation loss.

    With a traced `step` this is compiled code. Else Python drives it, and may fold over any rows.
    """
    method, traced = plan.method, is_traced(step)
    count, watched = plan.group_length(step, end), None

    def branch[T](condition: Any, change: Callable[[T], T], value: T) -> T:
        if traced:
            return lax.cond(condition & (count > 0), change, lambda same: same, value)
        return change(value) if condition else value

    if traced and plan.may_stop:
        count = jnp.where(progress.stopped, 0, count)
    if validation is not None:
        unwatched: Any = np.full((), np.nan, method.problem.dtype)
        progress, watched = branch(
            step % plan.every == 0,
            lambda pair: _watch(plan, pair[0], step, validation),
            (progress, unwatched),
        )
        if plan.patience is not None:  # One more step, so that both histories end together.
            xp: Any = jnp if traced else np
            count = xp.where(progress.impatient, xp.minimum(count, 1), count)
            count = count if traced else int(count)

    state = progress.state
    if method.anchors:
        state = branch(step % plan.epoch == 0, lambda at: method.begin(at, rows), state)
    if loader is not None:
        source: Any = Gathered(*loader(step, count))
    elif method.anchors or method.problem.is_quadratic:
        source = None
    elif traced:
        source = AllRows(method.problem, rows, plan.reversible)
    else:
        source = Known(slope_at(rows, method.problem, state.theta))
    state, losses, path = _advance(plan, state, source, step, count)

    converged = progress.converged
    if method.reviews:
        due = (step + count) % plan.epoch == 0
        state, converged = branch(due, lambda at: method.review(at[0], rows), (state, converged))
    return (
        replace(progress, state=state, converged=converged),
        count,
        Records(losses, watched, path),
    )


@compiled
def _advance(
    plan: Plan, state: Any, source: Any, step: Any, count: Any
) -> tuple[Any, jax.Array, Any]:
    problem = plan.method.problem
    if isinstance(source, Gathered):
        assert plan.sampler is not None
        source = Batches.of(*source, problem.scaling, plan.sampler.n_rows, problem.loss)
    first, count = jnp.asarray(step, jnp.int32), None if plan.even else count
    group = Group(first, count, plan.capacity, plan.reversible, plan.track)
    state, losses, thetas = plan.method.advance(state, source, group)
    path = jax.vmap(partial(in_original_units, problem))(thetas) if plan.track else None
    return state, problem.reported(losses), path


def _watch(
    plan: Plan, progress: Progress, step: Any, validation: Rows
) -> tuple[Progress, jax.Array]:
    theta = current_theta(plan.method, progress.state)
    loss = validation_loss(plan.method.problem, validation, theta)
    return _ranked(plan, progress, Best(theta, loss, step)), loss


@compiled
def current_theta(method: Any, state: Any) -> jax.Array:
    return method.current(state)


@compiled
def _ranked(plan: Plan, progress: Progress, latest: Best) -> Progress:
    if plan.patience is None:
        return progress
    assert progress.best is not None
    latest = replace(latest, step=jnp.asarray(latest.step, jnp.int32))
    best = select(latest.loss < progress.best.loss, latest, progress.best)
    impatient = (latest.step - best.step) // plan.every >= plan.patience
    return replace(progress, best=best, impatient=impatient)


def validation_loss(problem: Problem, validation: Rows, theta: jax.Array) -> jax.Array:
    return validation.fold(_validation_share, problem, theta, validation.n_rows)


def _validation_share(
    block: Block[Design], problem: Problem, theta: jax.Array, n_rows: Any
) -> jax.Array:
    batch = scale(block, replace(problem.scaling, weight=jnp.asarray(n_rows, theta.dtype)))
    return problem.reported(mean_loss(batch, problem.loss, linear_prediction(batch, theta)))


def blank_records(plan: Plan, length: int) -> Records:
    problem = plan.method.problem
    blank = jnp.full(length, jnp.nan, problem.dtype)
    path = blank[:, None, None] + problem.zeros() if plan.track else None
    return Records(blank, blank if plan.validating else None, path)


@compiled_for(6, 7)
def take_groups(
    plan: Plan,
    progress: Progress,
    step: Any,
    end: Any,
    rows: Any,
    validation: Any,
    span: int,
    n_groups: int | None,
) -> tuple[Progress, jax.Array, Records]:
    """Compiled: go on to `end`, at most `span` steps away. Records past the last step are NaN.

    With `n_groups`, the loop has that fixed length, and so a reverse derivative.
    """
    every, sampler = plan.every, plan.sampler
    base, width = slot_of(step, every), slot_of(plan.capacity, every)

    def loader(step: jax.Array, count: Any) -> Any:
        assert sampler is not None
        return sampler.gather(rows, sampler.indices(step, plan.capacity))

    def group(carry: tuple[Progress, jax.Array, Records]) -> tuple[Progress, jax.Array, Records]:
        progress, step, tape = carry
        progress, count, (losses, watched, path) = take_group(
            plan, progress, step, end, rows, validation, None if sampler is None else loader
        )
        slot = slot_of(step, every)
        places = slot * every - step + every * jnp.arange(width, dtype=jnp.int32)

        def due(values: jax.Array) -> jax.Array:
            values = values if every == 1 else values[jnp.minimum(places, plan.capacity - 1)]
            return jnp.where(places < count, values.T, jnp.nan).T

        losses, path = jax.tree.map(due, (losses, path))
        fresh = Records(losses, None if watched is None else watched[None], path)
        return progress, step + count, written(tape, fresh, slot - base)

    carry = progress, step, blank_records(plan, slot_of(span, every) + width)
    if n_groups is not None:
        return lax.fori_loop(0, n_groups, lambda _, carry: group(carry), carry)
    return lax.while_loop(lambda carry: (carry[1] < end) & ~carry[0].stopped, group, carry)
