"""Fitting data that was moved near 0 before it was narrowed, and moving the result back."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from .._core.extended import two_sum
from .._core.linalg import dot
from .._core.scaling import Scaler
from .._data.narrowing import (
    centred_features,
    feature_origin,
    origin_of,
    weight_unit,
    with_weights_over,
    would_narrow,
)
from .._data.table import Table
from .._solvers.training import Fitted, Job
from .inputs import Data


@dataclass(frozen=True)
class Origin:
    """What is taken from X and y. Both are None where nothing need be, or nothing may be."""

    X: Any = None
    y: Any = None
    weight_unit: Any = None
    """What the weights are divided by, likewise."""

    @classmethod
    def of(cls, data: Data, job: Job, dtype: np.dtype) -> Self:
        table, goal = data.table, job.goal
        unit = weight_unit(table.weights, dtype)
        if dtype.itemsize == 8 or not any(
            would_narrow(a, dtype) for a in (*table.numbers, table.y)
        ):
            return cls(weight_unit=unit)
        # A shift must not change the answer, as it would that of unscaled steps.
        if not goal.intercept or (goal.scaling is None and not job.solver.converges):
            return cls(weight_unit=unit)
        y = None if goal.loss.degree is None else origin_of(table, table.y, dtype)
        return cls(feature_origin(table, data.schema, dtype), y, unit)

    @property
    def moves(self) -> bool:
        return self.X is not None or self.weight_unit is not None

    def subtract(self, data: Data) -> Table:
        table = with_weights_over(data.table, self.weight_unit)
        if self.X is None:
            return table
        table = centred_features(table, data.schema, self.X)
        if self.y is None or not self.y.any():
            return table
        return replace(table, y=table.y - self.y.astype(np.float64))

    def restore(self, fitted: Fitted, scaled: bool) -> Fitted:
        if self.weight_unit is not None:
            fitted = replace(
                fitted, info=replace(fitted.info, weight=fitted.info.weight * self.weight_unit)
            )
        if self.X is None:
            return fitted
        y = np.zeros_like(self.X, shape=()) if self.y is None else self.y
        X, y = jax.lax.optimization_barrier((jnp.asarray(self.X), jnp.asarray(y)))
        center, covariance = two_sum(X, fitted.center), fitted.covariance
        return replace(
            fitted,
            intercept=fitted.intercept + y - dot(X, fitted.coef),
            center=center.high,
            covariance=covariance and replace(covariance, drift=covariance.drift + center.low),
            level=fitted.level - dot(center.low, fitted.coef) + y,
            scaler=_moved(fitted.scaler, X) if scaled else fitted.scaler,
            y_scaler=_moved(fitted.y_scaler, y) if scaled else fitted.y_scaler,
        )


def _moved(scaler: Scaler, by: Any) -> Scaler:
    shift = two_sum(by, scaler.shift)
    return Scaler(shift.high, scaler.remainder + shift.low, scaler.scale)
