"""Reaching the optimum of a loss with a corner, by rounding the corner less and less.

The rounded loss is the logarithmic barrier of the linear program, with each row's variables solved
for. So its optima are the central path of an interior-point method, though nothing is stored for
any row. Near its end that path is a straight line, which is followed to width 0.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..._core.linalg import epsilon
from ..._core.loss import Loss
from ..._core.rows import Access, Rows, fused, repeat
from ..._runtime.programs import compiled, compiled_for
from .line_search import Direction, Limits, Search, again, search
from .near_rows import n_near, nearest, residuals
from .objectives import Objective, corner_of, rounded_abs

FIRST_WIDTH = 0.25
_SHRINK = 0.4
_TRIES = 2
_MOST_IN_A_STAGE = 40
"""More of Newton's steps than this show that the path was lost, and is to be found further back."""


class Rounded(Loss):
    """A loss with a corner, made curved everywhere, and most within `width` of a residual of 0.

    One whose corner has a radius is itself at width 0.
    """

    loss: Loss
    width: jax.Array

    convex = True
    separates = False

    def __call__(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return self._derivative(0, linear, y)

    def gradient(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return self._derivative(1, linear, y)

    def curvature(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return self._derivative(2, linear, y)

    def _derivative(self, order: int, linear: jax.Array, y: jax.Array) -> jax.Array:
        loss, corner, residual = self.loss, corner_of(self.loss), linear - y

        def rounded() -> jax.Array:
            tilt = corner.tilt * (residual, 1, 0)[order]
            return corner.size * rounded_abs(residual, self.width)[order] + tilt

        def exact() -> jax.Array:
            return (loss, loss.gradient, loss.curvature)[order](linear, y)

        if corner.radius is None:
            return rounded()
        return lax.cond(
            self.width.any(), lambda: jnp.where(self.width > 0, rounded(), exact()), exact
        )


class _Path(NamedTuple):
    state: Search
    width: jax.Array
    previous: jax.Array
    """The optimum at the width before."""
    previous_width: jax.Array
    go_on: jax.Array


def is_sharp(loss: Loss) -> jax.Array:
    """Which targets need rounding. A radius far below y's spread is as good as none."""
    if loss.corner is None or loss.corner.radius is None:
        return jnp.array(loss.corner is not None)
    return jnp.asarray(loss.corner.radius) < FIRST_WIDTH / 16


def follow_path(
    rows: Rows, method: Direction, objective: Objective, limits: Limits, state: Search
) -> Search:
    path = _first_stage(objective, state)
    if (
        objective.problem.spec.loss.is_piecewise_linear
        and not rows.traced
        and rows.access == Access.RANDOM
    ):
        path = _by_near_rows(rows, method, objective, limits, path)
    return _to_the_end(rows, method, objective, limits, path).state


def _stage(
    rows: Rows, method: Direction, objective: Objective, limits: Limits, path: _Path
) -> _Path:
    rounded, its_limits = _at_width(objective, limits, path, method.rounds_penalty)
    return _narrow(objective, limits, path, search(rows, method, rounded, its_limits, path.state))


@fused
def _to_the_end(
    rows: Rows, method: Direction, objective: Objective, limits: Limits, path: _Path
) -> _Path:
    return repeat(
        rows, lambda path: path.go_on, partial(_stage, rows, method, objective, limits), path
    )


def _by_near_rows(
    rows: Rows, method: Direction, objective: Objective, limits: Limits, path: _Path
) -> _Path:
    """Narrow until few rows still change sides, then try to end on the rows near the fit."""
    count, tries, before = n_near(rows.n_rows, rows.n_features), _TRIES, None
    while count and tries and path.go_on:
        path = _stage(rows, method, objective, limits, path)
        now = residuals(rows, objective, path.state.trial)
        settled = before is not None and ((now > 0) != (before > 0)).sum() < count / 8
        before = now
        if not (settled and path.go_on):
            continue
        tries -= 1
        if near := nearest(rows, objective, path.state.trial, now, count):
            start = _restarted(path, near.reach / 4)
            end = _to_the_end(near.rows, method, near.objective, _capped(limits, path), start)
            if np.all(np.asarray(end.state.converged)) and near.holds(
                residuals(rows, objective, end.state.trial)
            ):
                return end
        count = 2 * count if 4 * count <= rows.n_rows else count
    return path


@compiled
def _restarted(path: _Path, widest: float) -> _Path:
    """Other rows have another central path, so the last optimum foretells nothing."""
    width = jnp.minimum(path.width, widest)
    return path._replace(width=width, previous_width=width)


@compiled
def _capped(limits: Limits, path: _Path) -> Limits:
    """Too few rows may have no optimum at all, and must not use up the time."""
    return limits._replace(max_steps=jnp.minimum(limits.max_steps, path.state.steps.max() + 150))


@compiled
def _first_stage(objective: Objective, state: Search) -> _Path:
    width = jnp.full_like(state.length, FIRST_WIDTH) * is_sharp(objective.loss)
    return _Path(state, width, state.trial, width, jnp.array(True))


def _barrier(loss: Loss, width: jax.Array) -> jax.Array:
    """Its strength over all the rows, which bounds what rounding adds to the least loss."""
    return jnp.where(width > 0, width * corner_of(loss).size, 0)


@compiled_for(3)
def _at_width(
    objective: Objective, limits: Limits, path: _Path, by_newton: bool
) -> tuple[Objective, Limits]:
    loss, problem, width = objective.loss, objective.problem, path.width
    most = jnp.minimum(limits.max_steps, path.state.steps.max() + _MOST_IN_A_STAGE)
    barrier = _barrier(loss, width) / problem.moments.count.astype(width.dtype)
    # Once a step would gain less than the barrier's strength, Newton's method converges fast.
    limits = limits._replace(
        tol=jnp.where(width.any(), 0, limits.tol),
        unit=jnp.where(width > 0, width, limits.unit),
        enough=barrier / 10,
        max_steps=jnp.where(by_newton & width.any(), most, limits.max_steps),
    )
    objective = replace(objective, loss=Rounded(loss, width))
    if by_newton and problem.penalty.has_l1:
        objective = replace(objective, barrier=barrier)
    return objective, limits


@compiled
def _narrow(objective: Objective, limits: Limits, path: _Path, state: Search) -> _Path:
    """The next stage, or the end, with its optimum foreseen from the last two."""
    loss, width, theta, eps = objective.loss, path.width, state.trial, epsilon(path.width)
    easy = (state.steps - path.state.steps <= 1) & (width < path.previous_width)
    narrower = width * jnp.where(easy, _SHRINK**2, _SHRINK)
    span, (l1, _, lower, upper) = path.previous_width - width, objective.terms

    def foreseen(at: jax.Array) -> jax.Array:
        onward = jnp.where(state.converged & (span > 0), (width - at) / span, 0)
        return theta + onward[:, None] * (theta - path.previous)

    # A coefficient that shrinks along with the width is on its way to 0. Until the path heads
    # straight there, putting it there alone would move the predictions.
    end = foreseen(0 * width)
    vanishes = (l1 > 0) & (end * jnp.sign(theta) <= jnp.abs(theta) / 2)
    floor = jnp.maximum(10 * eps * jnp.abs(theta).max(axis=1), eps**2)
    largest = jnp.abs(objective.unpack(theta)[:-1]).max(axis=0, initial=0)
    unit = jnp.minimum(
        jnp.minimum(largest, 1), 100 * jnp.abs(state.at.loss)
    )  # A close fit needs more.
    near = jnp.maximum(floor, limits.tol * unit / 2)
    arrives = jnp.abs(end) <= 4 * near[:, None]
    if (radius := corner_of(loss).radius) is not None:
        floor, go_on = jnp.maximum(floor, radius), width > 0
    else:
        floor = jnp.where((vanishes & ~arrives).any(axis=1), floor, near)
        go_on, vanishes = width > 2 * floor, vanishes & arrives
    narrower = jnp.where(width > 2 * floor, jnp.maximum(narrower, floor), 0)
    go_on &= state.converged

    rests = (vanishes & (narrower[:, None] == 0)) | ((l1 > 0) & (theta == 0))
    ahead = jnp.where(rests, 0, foreseen(narrower))
    ahead = jnp.where((theta == lower) | (theta == upper), theta, jnp.clip(ahead, lower, upper))
    fall = state.fall + jnp.where(path.state.done, 0, 2 * _barrier(loss, width))
    long = state.steps >= path.state.steps.max() + _MOST_IN_A_STAGE
    lost = long & ~state.converged & (state.steps < limits.max_steps) & width.any()
    width = jnp.where(lost, jnp.minimum(width / _SHRINK**4, FIRST_WIDTH), width)
    state = state._replace(
        trial=jnp.where((path.state.done | lost)[:, None], theta, ahead), fall=fall
    )
    return _Path(
        again(state, go_on | lost),
        jnp.where(go_on, narrower, width),
        theta,
        width,
        (go_on | lost).any(),
    )
