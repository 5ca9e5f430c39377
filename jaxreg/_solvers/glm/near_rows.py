"""Portnoy and Koenker's shortcut for quantile regression on many rows.

A row that stays on one side of the fitted plane adds only a constant to the gradient. So the rows
near a rough fit, with that constant for all the others, have the same optimum as all the rows,
provided that none of the others turns out to have crossed.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..._core.block import Block
from ..._core.rows import Rows
from ..._core.tiles import ArrayRows
from .objectives import Objective, corner_of

_MOST_CELLS = 2**23


def n_near(n_rows: int, n_features: int) -> int:
    """How many rows to keep, or 0 if that would save too little. Few sizes, as each is compiled."""
    count = (
        1 << int(max((n_rows * n_features) ** (2 / 3) / 2, 32 * n_features, 2048)).bit_length() - 1
    )
    return count if 4 * count <= n_rows and count * n_features <= _MOST_CELLS else 0


def residuals(rows: Rows, objective: Objective, theta: jax.Array) -> np.ndarray:
    return np.asarray(rows.map(_residuals, objective, theta))


def _residuals(block: Block, objective: Objective, theta: jax.Array) -> jax.Array:
    """A row of weight 0 is infinitely far, and so is never near and never crosses."""
    batch, prediction = objective.predict(block, theta)
    residual = prediction - batch.y
    return jnp.where(block.weights[:, None] > 0, residual, jnp.inf)


class Near(NamedTuple):
    rows: ArrayRows
    objective: Objective
    reach: float
    """No other row's residual is smaller than this."""
    sides: np.ndarray
    """The sign of each residual that was taken as settled, and 0 for the near rows."""

    def holds(self, residual: np.ndarray) -> bool:
        """Whether all other rows are still on their side."""
        return not (self.sides * np.sign(residual) < 0).any()


def nearest(
    rows: Rows, objective: Objective, theta: jax.Array, residual: np.ndarray, count: int
) -> Near | None:
    """The problem on the `count` rows nearest to θ, or None if ties leave the choice open."""
    distance = np.abs(residual).min(axis=1)
    order = np.argpartition(distance, count)
    reach, chosen = float(distance[order[count]]), np.sort(order[:count])
    if not 0 < reach < np.inf:
        return None
    near, sides = ArrayRows(jax.device_put(rows.take(chosen))), np.sign(residual)
    sides[chosen] = 0
    whole, own = (np.asarray(part.fold(_pull, objective, theta, reach)) for part in (rows, near))
    return Near(near, replace(objective, tilt=whole - own), reach, sides)


def _pull(block: Block, objective: Objective, theta: jax.Array, reach: jax.Array) -> jax.Array:
    """The gradient, with a ramp for the corner, so that rounding cannot give a row two sides."""
    batch, prediction = objective.predict(block, theta)
    residual = prediction - batch.y
    corner = corner_of(objective.loss)
    G = jnp.clip(residual / reach, -1, 1) * corner.size + corner.tilt
    return objective.pack(batch.X.transposed_times(batch.weigh(G)))
