"""Proof that a likelihood has no finite optimum: a direction along which no row's loss rises."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ..._core.block import Block
from ..._core.linalg import epsilon
from ..._core.loss import Loss
from ..._core.rows import MAX, Rows, fused
from ..._runtime.programs import compiled
from .objectives import Objective


class WrongWay(Loss):
    """Half the square of a row's move the wrong way: 0 for all along a separating direction."""

    loss: Loss

    convex = True
    separates = False

    def __call__(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        values = jnp.minimum(self.loss.margin(linear, y), 0) ** 2 / 2
        return values.sum(axis=1, keepdims=True) if self.loss.coupled else values

    def curvature(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.ones_like(linear)


class Overlap(NamedTuple):
    """The farthest that any row moves the wrong way, over the farthest that any moves the right
    way. It is 0 along a direction that separates, and infinite if no row moves."""

    of_all: jax.Array
    of_bulk: jax.Array
    """Without the right moves of far outliers, beside which any overlap would look like none."""
    blurred: jax.Array
    """Whether an outlier dwarfs its column so that a Hessian has no digits left for the rest."""

    @classmethod
    def unknown(cls, like: jax.Array) -> "Overlap":
        far = jnp.full_like(like, jnp.inf)
        return cls(far, far, jnp.zeros_like(like, bool))

    def least(self, other: "Overlap") -> "Overlap":
        of_all, of_bulk = map(jnp.minimum, self[:2], other[:2])
        return Overlap(of_all, of_bulk, self.blurred | other.blurred)

    @property
    def proves_separation(self) -> jax.Array:
        """Whether it is no more than the rounding error of a direction."""
        return self.of_bulk <= epsilon(self.of_bulk) ** 0.7

    @property
    def is_slight(self) -> jax.Array:
        return self.of_bulk <= _slight(self.of_bulk)


def _slight(like: jax.Array) -> float:
    return min(epsilon(like) ** 0.35, 1e-3)


@fused
def overlap_along(rows: Rows, objective: Objective, candidates: tuple[jax.Array, ...]) -> Overlap:
    """For each group, the least overlap of some `(groups, size)` directions."""
    directions = _unpenalised(objective, candidates)
    dwarfed, blurred = _dwarfed(objective, *rows.fold(_ranges, objective, by=MAX))
    extremes = rows.fold(_extremes, objective, directions, dwarfed, by=MAX)
    return _overlap(directions, blurred, *extremes)


@compiled
def _unpenalised(objective: Objective, candidates: tuple[jax.Array, ...]) -> jax.Array:
    """The part of each direction that can be followed for ever at no cost."""
    (l1, l2, lower, upper), directions = objective.terms, jnp.stack(candidates)
    open_ended = jnp.isinf(jnp.where(directions > 0, upper, lower))
    return jnp.where((l1 + l2 == 0) & open_ended, directions, 0)


def _ranges(block: Block, objective: Objective) -> tuple[jax.Array, ...]:
    """Each numeric column's largest standardized size, and the largest of its values and of their
    negatives within a deviation of the mean. Those are as given: centring would round them."""
    counts, given = block.weights[:, None] > 0, block.X.numbers
    size = jnp.abs(objective.problem.scale(block).X.features.numbers)
    ends = (jnp.where(counts & (size <= 1), side, -jnp.inf) for side in (given, -given))
    return tuple(
        block.X.by_feature(part.max(axis=0), 0) for part in (jnp.where(counts, size, 0), *ends)
    )


@compiled
def _dwarfed(
    objective: Objective, farthest: jax.Array, top: jax.Array, negated_bottom: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Which numeric columns vary on a far smaller scale than their outliers, and if any is lost."""
    problem, eps, span = objective.problem, epsilon(top), top + negated_bottom
    width = span * problem.factor
    dwarfed = (span > 4 * eps * jnp.abs(top)) & (width < 10 * _slight(top) * farthest)
    return dwarfed, (dwarfed & (width < 8 * eps**0.5)).any()


def _extremes(
    block: Block, objective: Objective, directions: jax.Array, dwarfed: jax.Array
) -> tuple[jax.Array, ...]:
    X = objective.problem.scale(block).X.features
    outlying = (X.of_numbers(dwarfed) & (jnp.abs(X.numbers) > 1)).any(axis=1, keepdims=True)

    def along(direction: jax.Array) -> tuple[jax.Array, ...]:
        batch, change = replace(objective, of_directions=True).predict(block, direction)
        gain = objective.problem.loss.margin(change, batch.y)
        gain = jnp.where(block.weights[:, None] > 0, gain, 0)
        sides = -gain, gain, jnp.where(outlying, 0, gain)
        return tuple(objective.grouped(side.max(axis=0)).max(axis=1) for side in sides)

    return jax.vmap(along)(directions)


@compiled
def _overlap(
    directions: jax.Array, blurred: jax.Array, wrong: jax.Array, *rights: jax.Array
) -> Overlap:
    # Along a dependence among the columns, rows move by rounding error alone.
    noise = epsilon(wrong) ** 0.5 * jnp.abs(directions).max(axis=-1)
    of_all, of_bulk = (jnp.where(right > noise, wrong / right, jnp.inf).min(0) for right in rights)
    return Overlap(of_all, of_bulk, jnp.broadcast_to(blurred, of_all.shape))
