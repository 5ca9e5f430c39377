"""The moments of the training rows, with no second product of all their columns.

A least-squares model holds its features' covariance. Rows with the same weight and means, whose
residuals are orthogonal to every feature down to rounding, are the rows that it came from.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._core.block import Block
from ..._core.design import centred
from ..._core.linalg import dot
from ..._core.statistics import Moments
from ..._model.prediction import Predictor
from .sample import Sample

_FEWEST_FEATURES = 16
"""With fewer, pairing the columns costs little more than reading them."""


def recalled_moments(sample: Sample) -> Moments | None:
    """None if the rows may be others, or if the model's copy has too few digits."""
    model, new = sample.model, sample.new
    if model.root is None or not model.provenance.intercept or np.any(model.info.aliased):
        return None
    p, dtype = len(model.center), model.coef.dtype
    if p < _FEWEST_FEATURES or dtype != new.placement.dtype or sample.origin.any():
        return None
    count, *sums = new.rows.fold(_residual_sums, new.predictor)
    by_feature, by_residual = (np.asarray(part, float) for part in sums)
    root, coef = np.asarray(model.root, float), np.asarray(model.coef, float).reshape(p, -1)
    weight, eps = by_residual[0, 0], np.finfo(dtype).eps
    with np.errstate(all="ignore"):  # Whatever is not finite fails the comparisons.
        first = np.concatenate([by_feature[:, 0], by_residual[0, 1:]]) / weight
        inverse = np.linalg.inv(root)
        features, cross = inverse.T @ inverse, by_feature[:, 1:] / weight
        second = np.block([[features, cross], [cross.T, by_residual[1:, 1:] / weight]])
        # From the columns [X, residuals] to [X, y].
        mix = np.eye(len(first))
        mix[:p, p:] = coef
        covariance, remainder = mix.T @ second @ mix, first @ mix
        spread = np.sqrt(np.diag(covariance))
        shift = np.concatenate([np.asarray(model.center), np.ravel(np.asarray(model.level))])
        slack = eps**0.75 + 4 * eps * np.abs(shift) / spread
        same = (
            int(count) == int(model.info.n_rows)
            and abs(weight / float(model.info.weight) - 1) <= eps**0.75
            and (np.abs(first) <= slack * spread).all()
            and (np.abs(cross) <= slack[p:] * np.outer(spread[:p], spread[p:])).all()
            and ((root * spread[:p, None]) ** 2).sum(axis=1).max() < eps**-0.2
        )
    if not same:
        return None
    parts: Any = shift, remainder, spread, covariance / np.outer(spread, spread)
    return Moments(dtype.type(weight), count, *(part.astype(dtype) for part in parts))


def _residual_sums(block: Block, predictor: Predictor) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The count, and the products of the centred features and of [1, residuals] with the latter."""
    center = predictor.numbers[:-1, 0]
    columns = jnp.pad(block.y - predictor.linear(block), ((0, 0), (1, 0)), constant_values=1)
    weighted, X = block.weigh(columns), centred(block.X, center)
    count = jnp.count_nonzero(block.weights).astype(int)
    return count, X.transposed_times(weighted), dot(columns.T, weighted)
