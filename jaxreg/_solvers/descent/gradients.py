"""Where a step gets its gradient: from a batch, from all rows, or from their moments."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol, Self

import jax
import jax.numpy as jnp
from jax import lax

from ..._core import step
from ..._core.block import Block
from ..._core.design import Design, Matrix, Pick
from ..._core.linalg import ratio, small_product
from ..._core.loss import Loss
from ..._core.rows import Rows
from ..._core.scaling import Scaling
from ..._core.tuning import descent_tuning
from ..._runtime.messages import InputError
from ..._runtime.pytrees import pytree, static
from ..mean_loss import Quadratic, Slope, slope_at
from ..problem import Problem


class Source(Protocol):
    """The loss that a group of steps descends."""

    @property
    def items(self) -> Any:
        """What differs from step to step, with a leading axis of steps."""

    def gradient(self, item: Any, theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The gradient at θ, and a note from which `losses` finds the loss after the loop."""

    def value(self, item: Any, theta: jax.Array) -> jax.Array:
        """The loss at θ as one number, which a line search may differentiate."""

    def noted_value(self, item: Any, note: jax.Array) -> jax.Array:
        """`value` at the θ that gave this note."""

    def losses(self, notes: jax.Array) -> jax.Array:
        """Each step's mean loss for each target."""


@pytree
class SmallDense(Matrix):
    """A batch's matrix with the intercept's column in it, which saves operations in each step."""

    values: jax.Array

    def rows(self, pick: Pick) -> Self:
        return replace(self, values=pick(self.values))

    def times(self, theta: jax.Array) -> jax.Array:
        return small_product(self.values, theta)

    def transposed_times(self, G: jax.Array) -> jax.Array:
        return self.values.T * G if len(G) == 1 else small_product(G.T, self.values).T


@pytree
class Batches(Source):
    """The mini-batches of a group of steps. A step's note is its linear prediction."""

    rows: Block[Design]
    """The user's rows in the order of their use. Those that fill a short batch have weight 0."""
    scaling: Scaling
    """Its `weight` is that of an average batch."""
    loss: Loss
    batch_size: int = static()
    early: bool = static()
    """Whether all are scaled before the loop. That saves work in each step, but takes the rows
    through memory once more."""

    @classmethod
    def of(
        cls, rows: Block[Design], real: jax.Array, scaling: Scaling, n_rows: Any, loss: Loss
    ) -> Self:
        """`real` is `(steps, batch_size)`, and `scaling` is that of all `n_rows`."""
        size, dtype = real.shape[1], rows.weights.dtype
        rows = replace(rows, weights=jnp.where(real.ravel(), rows.weights, 0))
        scaling = replace(scaling, weight=size * (scaling.weight / jnp.asarray(n_rows, dtype)))
        early = not rows.X.is_dense or size * rows.X.n_features <= descent_tuning().early_cells
        return cls(rows, scaling, loss, size, early)

    @property
    def items(self) -> list[jax.Array]:
        steps = len(self.rows.weights) // self.batch_size
        return [a.reshape(steps, self.batch_size, *a.shape[1:]) for a in self._prepared.arrays()]

    def batch(self, item: list[jax.Array]) -> Block[Matrix]:
        block = self._prepared.with_arrays(item)
        return block if self.early else self._scaled(block)

    def gradient(self, item: Any, theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        batch = self.batch(item)
        prediction = step.linear_prediction(batch, theta)
        return step.gradient(batch, self.loss, prediction), prediction

    def value(self, item: Any, theta: jax.Array) -> jax.Array:
        return self.noted_value(item, step.linear_prediction(self.batch(item), theta))

    def noted_value(self, item: Any, note: jax.Array) -> jax.Array:
        return step.mean_loss(self.batch(item), self.loss, note).sum()

    def losses(self, notes: jax.Array) -> jax.Array:
        def mean(item: Any, prediction: jax.Array) -> jax.Array:
            batch = self.batch(item)
            ones = jnp.ones((1, len(prediction)), prediction.dtype)  # A product beats a short sum.
            total = small_product(ones, batch.weigh(self.loss(prediction, batch.y)))
            return ratio(total, small_product(ones, batch.weights[:, None]))[0]

        return jax.vmap(mean)(self.items, notes)

    @cached_property
    def _prepared(self) -> Any:
        """`items` asks for it first, which keeps it out of the loop."""
        if not self.early:
            return self.rows
        batches = self._scaled(self.rows)
        # Fused with the cutting into batches, the scaling would not be vectorised.
        return replace(batches, X=batches.X.rows(lax.optimization_barrier))

    def _scaled(self, rows: Block[Design]) -> Block[Matrix]:
        batch = step.scale(rows, self.scaling)
        return replace(batch, X=SmallDense(batch.X.dense())) if rows.X.is_dense else batch  # type: ignore[arg-type]


class _FullBatch(Source):
    """The same at each step. A step's note is its loss."""

    @property
    def items(self) -> None:
        return None

    def value(self, item: None, theta: jax.Array) -> jax.Array:
        return self.gradient(item, theta)[1].sum()

    def noted_value(self, item: None, note: jax.Array) -> jax.Array:
        return note.sum()

    def losses(self, notes: jax.Array) -> jax.Array:
        return notes


@pytree
class FromMoments(_FullBatch):
    quadratic: Quadratic

    def gradient(self, item: None, theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        gradient = self.quadratic.gradient(theta)
        return gradient, self.quadratic.loss(theta, gradient)


@pytree
class AllRows(_FullBatch):
    """Any loss on all rows, which compiled code can reach."""

    problem: Problem
    rows: Rows
    reversible: bool = static()

    def gradient(self, item: None, theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        slope = slope_at(self.rows, self.problem, theta)
        return slope.gradient, slope.loss

    def value(self, item: None, theta: jax.Array) -> jax.Array:
        if self.reversible:
            return super().value(item, theta)
        # A loop over a traced number of tiles has no reverse derivative, so supply the first.
        fixed = lax.stop_gradient(theta)
        gradient, loss = self.gradient(item, fixed)
        return loss.sum() + (gradient * (theta - fixed)).sum()


@pytree
class Known(_FullBatch):
    """One step's loss and gradient, from a pass that Python drove."""

    slope: Slope

    def gradient(self, item: None, theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        return self.slope.gradient, self.slope.loss

    def value(self, item: None, theta: jax.Array) -> jax.Array:
        raise InputError(
            "An optimizer with a line search cannot revisit this many rows in host memory; use "
            "`LBFGS()`, a `batch_size`, or fit under jax.jit."
        )
