"""Newton's method with no Hessian: each step comes from conjugate gradients, by products with X.

Only a working set moves: the coefficients that are off 0 and their bounds, and those that want
to leave them. One that would cross 0 or a bound stops there.
"""

from dataclasses import KW_ONLY
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ..._core.block import Block
from ..._core.design import Design
from ..._core.linalg import epsilon, ratio
from ..._core.penalties import Terms
from ..._core.rows import Rows, repeat, when
from ..._runtime.programs import compiled
from ..._runtime.pytrees import pytree
from ..gram import GramFactor
from ..lasso.active_set import resting, steepest_slope, within_orthant
from ..problem import Spec
from .base import LineSearchSolver
from .objectives import Objective, Point

_MOST_PRODUCTS = 1000
"""For one step."""


@pytree
class NewtonCG(LineSearchSolver):
    """Newton's method by products with X alone: for sparse X, with any loss and penalty.

    Its memory grows with the rows and the columns, and never with their product or square.

    Args:
        tol: Stop when a step would change no standardized coefficient by more than this share of
            the largest. By default, 1e-8 in float64 and 1e-5 in float32.
        max_steps: Warn and stop after this many steps.
    """

    _: KW_ONLY
    max_steps: ArrayLike = 1000

    def full_gram(self, spec: Spec, n_rows: int, n_features: int) -> bool:
        return spec.penalty is None and n_features <= 1024  # It tells the rank.

    def method(self, objective: Objective, gram: GramFactor | None) -> "_Truncated":
        return _Truncated(self.tolerance(objective.problem.dtype))


class _Memory(NamedTuple):
    gradient: jax.Array
    step: jax.Array
    damping: jax.Array
    """The share of the Hessian's diagonal to add to it."""
    first_slope: jax.Array
    is_solved: jax.Array
    diagonal: jax.Array
    drift: Any
    """How far the mean curvature has moved since the diagonal was found, as a share."""


class _Gradients(NamedTuple):
    """The state of conjugate gradients, for all groups."""

    step: jax.Array
    residual: jax.Array
    direction: jax.Array
    size: jax.Array
    """The residual's squared length, by the preconditioner. 0 once the group is solved."""
    products: jax.Array
    go_on: jax.Array


class _System(NamedTuple):
    inverse: jax.Array
    """The preconditioner, which is 0 outside the working set."""
    added: jax.Array
    """What the penalty and the damping add to the Hessian's diagonal."""
    first_size: jax.Array
    forcing: jax.Array
    """The share of the slope that a step may leave."""
    small: jax.Array
    """A step that is too short to matter."""


@pytree
class _Truncated:
    tol: jax.Array

    patience: ClassVar[int] = 6
    rounds_penalty: ClassVar[bool] = True

    def remember(self, at: Point) -> _Memory:
        return _Memory(
            at.gradient,
            0 * at.theta,
            0 * at.loss + 0.01,
            0 * at.loss,
            jnp.array(False),
            0 * at.theta,
            0 * at.loss,
        )

    def learn(
        self, memory: _Memory, terms: Terms, old: Point, new: Point, length: jax.Array
    ) -> _Memory:
        change = jnp.where(length == 0, 1, jnp.where(length < 1, 2 / length, 0.1))
        damping = jnp.clip(memory.damping * change, epsilon(length) ** 0.75, 1e6)
        drift = jnp.abs(ratio(new.curvature - old.curvature, old.curvature)).max() + (length < 1)
        return memory._replace(gradient=new.gradient, damping=damping, drift=memory.drift + drift)

    def is_stale(self, memory: _Memory) -> jax.Array:
        return jnp.array(True)

    def refresh(
        self, rows: Rows, objective: Objective, theta: jax.Array, memory: _Memory
    ) -> _Memory:
        rows = rows.remembering("bend", _bend, objective, theta)

        def renew(memory: _Memory) -> _Memory:
            return memory._replace(
                diagonal=rows.fold(_diagonal, objective, theta),
                drift=np.zeros(memory.drift.shape, theta.dtype),
            )

        is_old = (memory.drift if rows.traced else np.asarray(memory.drift)).max() > 0.05
        memory = when(
            rows, is_old | (objective.problem.spec.loss.corner is not None), renew, memory
        )
        system, state = _posed(self, objective, theta, memory)

        def turn(state: _Gradients) -> _Gradients:
            return _turn(system, state, rows.fold(_product, objective, theta, state.direction))

        return _concluded(memory, system, repeat(rows, lambda state: state.go_on, turn, state))

    def aim(self, memory: _Memory, terms: Terms, at: Point) -> tuple[_Memory, jax.Array, jax.Array]:
        return memory, at.theta + memory.step, memory.is_solved & (memory.damping < 1e-3)

    def confine(self, terms: Terms, at: Point, theta: jax.Array) -> jax.Array:
        slope = steepest_slope(at.theta, at.gradient + terms.l2 * at.theta, terms)
        return within_orthant(at.theta, theta, slope, terms)


def _bend(block: Block[Design], objective: Objective, theta: jax.Array) -> jax.Array:
    """The size of each row's curvature, or for a softmax its probabilities."""
    if "bend" in block.sides:
        return block.sides["bend"]
    (batch, linear), loss = objective.predict(block, theta), objective.loss
    return jax.nn.softmax(linear) if loss.coupled else jnp.abs(loss.curvature(linear, batch.y))


def _diagonal(block: Block[Design], objective: Objective, theta: jax.Array) -> jax.Array:
    batch, bend = objective.problem.scale(block), _bend(block, objective, theta)
    bend = batch.weigh(bend * (1 - bend) if objective.loss.coupled else bend)
    squares = jax.lax.map(lambda own: batch.X.features.column_totals(own, jnp.square), bend.T)
    return objective.pack(jnp.vstack([squares.T, bend.sum(axis=0)]))


def _product(
    block: Block[Design], objective: Objective, theta: jax.Array, direction: jax.Array
) -> jax.Array:
    batch, bend = objective.problem.scale(block), _bend(block, objective, theta)
    change = batch.X.times(objective.unpack(direction))
    if objective.loss.coupled:
        change -= (bend * change).sum(axis=1, keepdims=True)
    return objective.pack(batch.X.transposed_times(batch.weigh(bend * change)))


@compiled
def _posed(
    method: _Truncated, objective: Objective, theta: jax.Array, memory: _Memory
) -> tuple[_System, _Gradients]:
    terms, problem = objective.terms, objective.problem
    slope = steepest_slope(theta, memory.gradient + terms.l2 * theta, terms)
    moves, diagonal, steepness = (
        ~resting(theta, terms) | (slope != 0),
        memory.diagonal,
        jnp.abs(slope),
    )
    added = terms.l2 + (0 if objective.barrier is None else objective.rounded_penalty(theta)[2])
    typical = diagonal.max(axis=1, keepdims=True) + 1e-3 * steepness.max(axis=1, keepdims=True)
    diagonal = jnp.maximum(diagonal, 1e-3 * typical)
    if problem.spec.penalty is None:  # Steps in the user's units end at the least norm in those.
        units = jnp.append(problem.stretch, 1)[:, None] ** 2 + problem.zeros()
        diagonal = objective.pack(units) * typical
    added += memory.damping[:, None] * diagonal
    inverse = moves * ratio(1, diagonal + added)
    size = (inverse * slope**2).sum(axis=1)
    first = jnp.maximum(memory.first_slope, size)
    forcing = jnp.clip(ratio(size, first) ** 0.125, 1e-3, 0.3)
    small = method.tol * (1 + jnp.abs(theta).max(axis=1))
    state = _Gradients(0 * slope, -slope, -inverse * slope, size, jnp.int32(0), (size > 0).any())
    return _System(inverse, added, size, forcing, small), state


@compiled
def _turn(system: _System, state: _Gradients, product: jax.Array) -> _Gradients:
    product += system.added * state.direction
    length = ratio(state.size, (state.direction * product).sum(axis=1))[:, None]
    step, residual = state.step + length * state.direction, state.residual - length * product
    size = (system.inverse * residual**2).sum(axis=1)
    direction = system.inverse * residual + ratio(size, state.size)[:, None] * state.direction
    # What is left of a short step need not be known to many digits.
    allowed = jnp.clip(0.03 * ratio(system.small, jnp.abs(step).max(axis=1)), system.forcing, 0.3)
    size = jnp.where((state.size > 0) & (size > allowed**2 * system.first_size), size, 0)
    go_on = (size > 0).any() & (state.products < _MOST_PRODUCTS)
    return _Gradients(step, residual, direction, size, state.products + 1, go_on)


@compiled
def _concluded(memory: _Memory, system: _System, state: _Gradients) -> Any:
    first = jnp.maximum(memory.first_slope, system.first_size)
    return memory._replace(step=state.step, first_slope=first, is_solved=state.size == 0)
