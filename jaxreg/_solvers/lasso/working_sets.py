"""Penalised least squares on many columns, by solving for the few that matter at a time."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from ..._core.linalg import dot, epsilon, ratio, root
from ..._core.penalties import Terms
from ..._runtime.programs import compiled_for
from ..._runtime.pytrees import is_traced
from .active_set import Gram, Wide, excess, minimize_system, resting

_FIRST_SIZE = 128
_FEW = 8
"""With more coefficients than this waiting to move, a rough answer is sought first."""


class _State(NamedTuple):
    w: jax.Array
    gradient: jax.Array
    """Of the smooth part."""
    steps: jax.Array


class Minimum(NamedTuple):
    coef: jax.Array
    steps: Any
    converged: Any


class _Stage(NamedTuple):
    size: int | None
    """That of its working sets, or None for the whole problem."""
    most_free: float
    """It ends when more coefficients than this are free."""


def minimize_each(
    system: Gram | Wide, terms: Terms, start: jax.Array, tol: ArrayLike, max_steps: ArrayLike
) -> Minimum:
    """For each target, which has a row of `system.linear` and a column of the others."""
    stages, steps = _stages(system), np.zeros(start.shape[1], np.int32)
    if is_traced((system, terms, start)):
        coef, steps, converged = _through(stages, system, terms, start, steps, tol, max_steps)
        return Minimum(coef, steps.max(), converged.all())
    # One program for all stages would take seconds and 400 MB to compile, and few fits need all.
    coef, converged = start, np.zeros(len(steps), bool)
    for stage in stages:
        n_free = (~resting(*jax.device_get((coef, terms)))).sum(axis=0)
        if (~converged & (steps < max_steps) & (n_free <= stage.most_free)).any():
            coef, *ending = _through((stage,), system, terms, coef, steps, tol, max_steps)
            steps, converged = map(np.asarray, ending)
    return Minimum(coef, steps.max(), converged.all())


@compiled_for(0)
def _through(
    stages: tuple[_Stage, ...],
    system: Gram | Wide,
    terms: Terms,
    start: jax.Array,
    steps: Any,
    tol: ArrayLike,
    max_steps: ArrayLike,
) -> tuple[Any, Any, Any]:
    """The coefficients, and for each target its steps so far and whether it has converged."""

    def one_target(own: tuple[jax.Array, Terms, jax.Array, jax.Array]) -> tuple:
        return _minimize(stages, system._replace(linear=own[0]), *own[1:], tol, max_steps)

    by_target = jax.tree.map(jnp.transpose, (terms, start))
    coef, steps, converged = lax.map(one_target, (system.linear, *by_target, steps))
    return coef.T, steps, converged


def _minimize(
    stages: tuple[_Stage, ...],
    system: Gram | Wide,
    terms: Terms,
    start: jax.Array,
    steps_so_far: Any,
    tol: ArrayLike,
    max_steps: ArrayLike,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """As `minimize_system`, at a cost that follows the number of free coefficients."""
    if _is_small(system):
        return minimize_system(system, terms, start, tol, max_steps)
    size = root(system.diagonal() + terms.l2)
    # The whole problem's gradient is rounded otherwise than that of a working set.
    tol = jnp.maximum(tol, 8 * epsilon(size))

    def at(w: jax.Array, steps: jax.Array) -> _State:
        return _State(w, system.times(w) + terms.l2 * w - system.linear, steps)

    def excess_at(state: _State) -> jax.Array:
        return excess(state.w, state.gradient, terms, system.linear, size, tol)

    def step(count: int, state: _State) -> _State:
        still, over = resting(state.w, terms), excess_at(state)
        urgency = jnp.where(over > 0, over, -jnp.abs(jnp.abs(state.gradient) - terms.l1))
        chosen = lax.top_k(jnp.where(still, urgency, jnp.inf).astype(jnp.float32), count)[1]
        own = Terms(*(part[chosen] for part in terms))
        gram, w = system.among(chosen), state.w[chosen]
        part = Gram(gram, dot(gram, w) + own.l2 * w - state.gradient[chosen])
        waiting, allowed = (still & (over > 0)).sum(), max_steps - state.steps
        if count > _FIRST_SIZE:
            w = _roughly(part, own, w, jnp.where(waiting > _FEW, jnp.minimum(8 * waiting, 160), 0))
            allowed = jnp.where(waiting > _FEW, jnp.minimum(allowed, state.steps // 16), allowed)
        w, steps, _ = minimize_system(part, own, w, 0.0, allowed)
        return at(state.w.at[chosen].set(w), state.steps + jnp.maximum(steps, 1))

    def last_step(state: _State) -> _State:
        w, steps, _ = minimize_system(system, terms, state.w, tol / 2, max_steps - state.steps)
        return at(w, state.steps + jnp.maximum(steps, 1))

    def unfinished(most_free: float, state: _State) -> jax.Array:
        fits = (~resting(state.w, terms)).sum() <= most_free
        return fits & (excess_at(state) > 0).any() & (state.steps < max_steps)

    state = at(jnp.clip(start, terms.lower, terms.upper), steps_so_far)
    for count, most_free in stages:
        turn = last_step if count is None else partial(step, count)
        state = lax.while_loop(partial(unfinished, most_free), turn, state)
    return state.w, state.steps, (excess_at(state) <= 0).all()


def _is_small(system: Gram | Wide) -> bool:
    return isinstance(system, Gram) and len(system.matrix) <= 3 * _FIRST_SIZE


def _stages(system: Gram | Wide) -> tuple[_Stage, ...]:
    """Few, as each is compiled."""
    p = system.linear.shape[-1]
    if _is_small(system):
        return (_Stage(None, p),)
    # A lasso has at most n free coefficients, and some more must be able to compete.
    largest = p if isinstance(system, Gram) else min(p, len(system.X) * 5 // 4 + 32)
    smaller = (
        [_FIRST_SIZE, int((_FIRST_SIZE * largest) ** 0.5)] if largest > 2 * _FIRST_SIZE else []
    )
    stages = [_Stage(count, 0.75 * count) for count in smaller]
    # With a ridge part, more coefficients can be free than any working set holds.
    return *stages, _Stage(largest, largest - _FEW), _Stage(None, p)


def _roughly(system: Gram, terms: Terms, start: jax.Array, count: jax.Array) -> jax.Array:
    """Accelerated proximal steps, which find most of the zeros sooner than factorisations do."""

    def smooth(w: jax.Array) -> jax.Array:
        return system.times(w) + terms.l2 * w

    def turn(_: int, v: jax.Array) -> jax.Array:
        return smooth(ratio(v, jnp.linalg.norm(v)))

    def step(_: int, state: tuple) -> tuple:
        w, ahead, age = state
        new = terms.prox(ahead - rate * (smooth(ahead) - system.linear), rate)
        age = jnp.where(dot(ahead - new, new - w) > 0, 0, age + 1)
        return new, new + age / (age + 3) * (new - w), age

    def value(w: jax.Array) -> jax.Array:
        return dot(w, system.times(w) / 2 - system.linear) + terms.value(w)

    steepest = jnp.linalg.norm(lax.fori_loop(0, jnp.minimum(count, 12), turn, system.linear))
    rate = ratio(0.9, steepest)
    w = lax.fori_loop(0, count, step, (start, start, jnp.zeros((), start.dtype)))[0]
    return jnp.where(value(w) < value(start), w, start)
