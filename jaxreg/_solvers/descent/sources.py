"""Where a step gets its gradient: from a batch, from all rows, or from their moments."""

import math
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
from jax import lax

from ..._core.block import Block, Params
from ..._core.design import Numbers
from ..._core.linalg import dot, ratio
from ..._core.losses import Loss, Squared
from ..._core.pytrees import pytree, static
from ..._core.rows import Rows, rows_of
from ..problem import Problem
from .tuning import tuning


def stack(params: Params) -> jax.Array:
    return jnp.concatenate([params.coef, params.intercept[None]])


def split(theta: jax.Array) -> Params:
    return Params(theta[:-1], theta[-1])


def _times(matrix: jax.Array, values: jax.Array) -> jax.Array:
    cells = matrix.size * values.shape[1]
    if cells <= tuning().spelled_cells and len(values) <= 8:
        return reduce(jnp.add, (a[:, None] * b for a, b in zip(matrix.T, values, strict=True)))
    if cells <= tuning().summed_cells:
        return (matrix[:, :, None] * values).sum(axis=1)
    # CPUs have far quicker code for a vector than for a matrix of one row or column.
    if values.shape[1] == 1:
        return dot(matrix, values[:, 0])[:, None]
    return dot(matrix[0], values)[None] if len(matrix) == 1 else dot(matrix, values)


class Source(Protocol):
    """The loss that the steps of one leg descend."""

    @property
    def items(self) -> Any:
        """What differs from step to step, with a leading axis of steps."""

    def slope(self, item: Any, theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The gradient, and a note from which `losses` can find the loss after the loop."""

    def value(self, item: Any, theta: jax.Array) -> jax.Array:
        """The number whose gradient `slope` gives, for line searches."""

    def level(self, item: Any, note: jax.Array) -> jax.Array:
        """That number at the parameters that gave this note."""

    def losses(self, notes: jax.Array) -> jax.Array:
        """Each step's mean loss for each target."""


class Units(NamedTuple):
    """The scaling of numeric columns."""

    shift: jax.Array
    remainder: jax.Array
    factor: jax.Array

    def scale(self, rows: jax.Array) -> jax.Array:
        return (rows - self.shift - self.remainder) * self.factor


@pytree
class Batches:
    """Rows whose arrays have the leading axes `(steps, batch_size)`.

    The weights are each row's share of its batch's gradient. All is scaled but a design of numbers
    alone, which is scaled where it is used.
    """

    block: Block
    loss: Loss
    units: Units | None
    """None if such a design is scaled already."""
    intercept: bool = static()

    @classmethod
    def of(
        cls,
        block: Block,
        real: jax.Array,
        mean_weight: Any,
        loss: Loss,
        intercept: bool,
        units: Units | None = None,
    ) -> Self:
        """From rows in the order of their use. `real` is False where they are padding."""
        block = rows_of(block, lambda rows: rows.reshape(*real.shape, *rows.shape[1:]))
        shares = jnp.where(real, block.weights / (real.shape[1] * mean_weight), 0)
        return cls(replace(block, weights=shares), loss, units, intercept)

    @property
    def items(self) -> Block:
        X = self.block.X
        if not isinstance(X, Numbers):
            return self._with(self.block, None, None)
        if not self._early:
            return self.block
        *leading, p = X.values.shape
        # Fused with the reshaping, the scaling would not be vectorised.
        rows = lax.optimization_barrier(self._design(X.values.reshape(math.prod(leading), p)))
        return replace(self.block, X=Numbers(rows.reshape(*leading, p + 1)))

    def times(self, batch: Block, theta: jax.Array) -> jax.Array:
        if isinstance(batch.X, Numbers):
            return _times(self._matrix(batch), theta)
        return self._whole(batch).X.times(theta[:-1]) + theta[-1] * self.intercept

    def linear(self, batch: Block, theta: jax.Array) -> jax.Array:
        linear = self.times(batch, theta)
        return linear if batch.offset is None else linear + batch.offset

    def pull_back(self, batch: Block, G: jax.Array) -> jax.Array:
        if not isinstance(batch.X, Numbers):
            coef, intercept = self._whole(batch).pull_back(G)
            return stack(Params(coef, intercept * self.intercept))
        # Only a link can overflow in a row of weight 0 while the fit itself is sound.
        G = batch.weigh(G) if self.loss.degree is None else G * batch.weights[:, None]
        matrix = self._matrix(batch)
        return matrix.T * G if len(G) == 1 else _times(G.T, matrix).T

    def slope(self, batch: Block, theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        linear = self.linear(batch, theta)
        return self.pull_back(batch, self.loss.gradient(linear, batch.y)), linear

    def value(self, batch: Block, theta: jax.Array) -> jax.Array:
        return self.level(batch, self.linear(batch, theta))

    def level(self, batch: Block, note: jax.Array) -> jax.Array:
        return batch.total(self.loss(note, batch.y)).sum()

    def losses(self, notes: jax.Array) -> jax.Array:
        def mean(batch: Block, linear: jax.Array) -> jax.Array:
            ones = jnp.ones((1, len(linear)), linear.dtype)  # A product beats a short sum.
            total = _times(ones, batch.weigh(self.loss(linear, batch.y)))
            return ratio(total, _times(ones, batch.weights[:, None]))[0]

        return jax.vmap(mean)(self.items, notes)

    @property
    def _early(self) -> bool:
        """Scaling a whole leg takes it through memory once more, but saves work in each step."""
        return math.prod(self.block.X.values.shape[1:]) <= tuning().early_cells

    def _matrix(self, batch: Block) -> jax.Array:
        return batch.X.values if self._early else self._design(batch.X.values)

    def _design(self, rows: jax.Array) -> jax.Array:
        """With the intercept's column, which saves operations in each step."""
        rows = rows if self.units is None else self.units.scale(rows)
        return jnp.pad(rows, ((0, 0), (0, 1)), constant_values=self.intercept)

    def _whole(self, batch: Block) -> Block:
        X: Any = self.block.X
        return self._with(batch, X.height, X.floor)

    @staticmethod
    def _with(batch: Block, height: Any, floor: Any) -> Block:
        """The scaling of the categories is the same at each step, so it stays out of the items."""
        return replace(batch, X=replace(batch.X, height=height, floor=floor))


class Point(NamedTuple):
    """Weighted means over all rows at some parameters, with no penalty."""

    loss: jax.Array
    """For each target."""
    gradient: jax.Array
    curvature: jax.Array
    """The second derivative of a row's loss."""
    pull: jax.Array
    """The size of the first."""


def has_quadratic(problem: Problem) -> bool:
    return isinstance(problem.goal.loss, Squared) and problem.moments.correlation is not None


def point_at(problem: Problem, rows: Rows, theta: jax.Array, guide: Loss | None = None) -> Point:
    """The derivatives are those of `guide`, if that stands in for the problem's loss."""
    if has_quadratic(problem):
        return _quadratic_point(problem, theta)
    return rows.fold(_point_share, problem, theta, guide)


def _point_share(block: Block, problem: Problem, theta: jax.Array, guide: Loss | None) -> Point:
    block, guide = problem.scale(block), guide or problem.loss
    linear = block.linear(split(theta.at[-1].multiply(problem.goal.intercept)))
    G = guide.gradient(linear, block.y)
    totals = Point(
        block.total(problem.loss(linear, block.y)),
        stack(block.pull_back(G)).at[-1].multiply(problem.goal.intercept),
        block.total(guide.curvature(linear, block.y)).mean(),
        block.total(jnp.abs(G)).mean(),
    )
    return jax.tree.map(lambda total: total / problem.moments.weight, totals)


@jax.jit
def _quadratic_point(problem: Problem, theta: jax.Array) -> Point:
    quadratic = Quadratic.of(problem)
    gradient, note = quadratic.slope(None, theta)
    loss = quadratic.losses(note)
    return Point(loss, gradient, jnp.ones((), theta.dtype), jnp.sqrt(2 * loss.mean()))


class _FullBatch:
    """A source that is the same at each step."""

    items = None

    def level(self, item: None, note: jax.Array) -> jax.Array:
        return self.losses(note).sum()

    def losses(self, notes: jax.Array) -> jax.Array:
        return notes


@pytree
class Quadratic(_FullBatch):
    """Squared loss on all rows from their moments, so that a step's cost does not grow with n."""

    gram: jax.Array
    cross: jax.Array
    squares: jax.Array

    @classmethod
    def of(cls, problem: Problem) -> Self:
        p, means = problem.n_features, problem.means() * problem.goal.intercept
        last = jnp.append(means[:p], jnp.full(1, problem.goal.intercept, means.dtype))
        gram = jnp.vstack([jnp.hstack([problem.gram(), means[:p, None]]), last])
        return cls(gram, jnp.vstack([problem.cross(), means[p:]]), problem.squares())

    def slope(self, item: None, theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        gradient = _times(self.gram, theta) - self.cross
        return gradient, (theta * (gradient - self.cross)).sum(axis=0)

    def value(self, item: None, theta: jax.Array) -> jax.Array:
        return self.level(item, self.slope(item, theta)[1])

    def losses(self, notes: jax.Array) -> jax.Array:
        return jnp.maximum(notes + self.squares, 0) / 2


@pytree
class AllRows(_FullBatch):
    """Any loss on all rows, which compiled code can reach."""

    problem: Problem
    rows: Any

    def slope(self, item: None, theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        point = point_at(self.problem, self.rows, theta)
        return point.gradient, point.loss

    def value(self, item: None, theta: jax.Array) -> jax.Array:
        # One block, since a loop over a traced number of tiles has no reverse derivative.
        return _point_share(self.rows.whole(), self.problem, theta, None).loss.sum()


@pytree
class Known(_FullBatch):
    """One step's loss and gradient, from a pass that Python drove."""

    point: Point

    def slope(self, item: None, theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        return self.point.gradient, self.point.loss

    def value(self, item: None, theta: jax.Array) -> jax.Array:
        raise ValueError(
            "An optimizer with a line search cannot revisit this many rows in host memory; use "
            "solver=LBFGS(), a batch_size, or fit under jax.jit."
        )
