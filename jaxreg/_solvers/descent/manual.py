"""Descent at the user's rate or with their optimizer, in the user's scaled units."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import lax

from ..._core.rows import Rows
from ..._runtime.programs import compiled
from ..._runtime.pytrees import pytree
from ..mean_loss import Quadratic, Slope, slope_at
from ..problem import Problem
from .gradients import Batches, FromMoments, Source
from .inner_loop import Group, run_steps
from .lazy_steps import run_lazily, suits_lazy
from .method import Method
from .optimizers import Leaves, Update
from .stopping import Spectrum, has_arrived


@pytree
class Position:
    theta: jax.Array
    optimizer: Leaves


@pytree
class Manual(Method):
    problem: Problem
    update: Update
    tolerance: Any
    """None if the run takes all its steps."""
    spectrum: Spectrum | None

    anchors: ClassVar[bool] = False

    @property
    def reviews(self) -> bool:
        return self.tolerance is not None

    def start(self, theta: jax.Array) -> Position:
        return Position(theta, self.update.start(theta))

    def current(self, state: Position) -> jax.Array:
        return self.update.answer(state.theta, state.optimizer)

    def advance(
        self, state: Position, source: Source | None, group: Group
    ) -> tuple[Position, jax.Array, Any]:
        source = source or FromMoments(Quadratic.of(self.problem))
        penalty, smooth = self.problem.theta_terms, self.problem.penalty.smooth
        if isinstance(source, Batches) and suits_lazy(
            self.update, source, self.problem.penalty, group
        ):
            theta, notes = run_lazily(
                self.update, source, state.theta, penalty and penalty.l2[0], group
            )
            return Position(theta, ()), source.losses(notes), None

        def step(state: Position, number: jax.Array, item: Any) -> tuple[Position, Any]:
            theta, leaves, note = self.update.apply(
                state.theta, state.optimizer, number, source, item, penalty, smooth
            )
            return Position(theta, leaves), (note, self.current(state) if group.track else None)

        state, (notes, thetas) = run_steps(step, state, source.items, group)
        return state, source.losses(notes), thetas

    def review(self, state: Position, rows: Rows) -> tuple[Position, jax.Array]:
        """It stops near the optimum, or after an overflow."""
        problem, theta = _standardized(self, state)
        return state, _arrived(self, problem, theta, slope_at(rows, problem, theta))


def converted(theta: jax.Array, source: Problem, target: Problem) -> jax.Array:
    """The same model in the units of `target`."""
    return target.theta(source.coefficients(theta))


@compiled
def _standardized(method: Manual, state: Position) -> tuple[Problem, jax.Array]:
    problem = method.problem.standardized()
    return lax.stop_gradient((problem, converted(method.current(state), method.problem, problem)))


@compiled
def _arrived(method: Manual, problem: Problem, theta: jax.Array, slope: Slope) -> jax.Array:
    assert method.spectrum is not None
    near = has_arrived(problem, theta, slope, method.spectrum, method.tolerance)
    return near | ~jnp.isfinite(theta).all()
