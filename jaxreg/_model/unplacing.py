"""Undoing, in the results of a fit, what its placement did to the data: centring and padding."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.block import Params
from .._core.extended import two_sum
from .._core.linalg import dot
from .._core.scaling import Scaler
from .._data.centring import Origin
from .._data.padding import Columns, square_root
from .._data.placement import Placement
from .._runtime.programs import compiled_for
from .._solvers.training import Fitted


def unplaced(fitted: Fitted, placement: Placement, scaled: bool) -> Fitted:
    """For one fit, or a stack of them."""
    origin, columns = placement.origin, placement.columns
    if origin.X is not None or origin.weight_unit is not None:
        moved = _moved_back(replace(fitted, state=None), origin, scaled)
        fitted = replace(moved, state=fitted.state)
    return fitted if columns.width == columns.n_features else _trimmed(fitted, columns)


@compiled_for(2)
def _moved_back(fitted: Fitted, origin: Origin, scaled: bool) -> Fitted:
    if fitted.center.ndim > 1:
        return jax.vmap(lambda one: _moved_back(one, origin, scaled))(fitted)
    info = fitted.info
    if origin.weight_unit is not None:
        info = replace(info, weight=info.weight * origin.weight_unit)
    if origin.X is None:
        return replace(fitted, info=info)
    y = jnp.zeros_like(origin.X, shape=()) if origin.y is None else origin.y
    X, y = jax.lax.optimization_barrier((origin.X, y))
    center, covariance = two_sum(X, fitted.center), fitted.covariance
    if (path := info.path) is not None:
        info = replace(
            info, path=Params(path.coef, path.intercept + y - jax.vmap(partial(dot, X))(path.coef))
        )
    return replace(
        fitted,
        intercept=fitted.intercept + y - dot(X, fitted.coef),
        center=center.high,
        covariance=covariance and replace(covariance, drift=covariance.drift + center.low),
        at_center=fitted.at_center - dot(center.low, fitted.coef) + y,
        scaler=_moved(fitted.scaler, X) if scaled else fitted.scaler,
        y_scaler=_moved(fitted.y_scaler, y) if scaled else fitted.y_scaler,
        info=info,
    )


def _moved(scaler: Scaler, by: Any) -> Scaler:
    shift = two_sum(by, scaler.shift)
    return Scaler(shift.high, scaler.remainder + shift.low, scaler.scale)


def _trimmed(fitted: Fitted, columns: Columns) -> Fitted:
    axis, p = fitted.center.ndim - 1, columns.n_features

    def trim(values: Any, axis: int = axis) -> Any:
        return np.asarray(values)[(slice(None),) * axis + (slice(p),)]

    info, covariance = fitted.info, fitted.covariance
    path = info.path and info.path._replace(coef=trim(info.path.coef, axis + 1))
    if covariance is not None:
        root: Any = square_root(covariance.root, p)
        information = jax.tree.map(lambda own: square_root(own, p + 1), covariance.information)
        covariance = replace(
            covariance,
            information=information,
            root=root,
            drift=trim(covariance.drift),
            withheld=trim(covariance.withheld),
        )
    return replace(
        fitted,
        coef=trim(fitted.coef),
        center=trim(fitted.center),
        scaler=jax.tree.map(trim, fitted.scaler),
        info=replace(info, aliased=trim(info.aliased), path=path),
        covariance=covariance,
        state=fitted.state and fitted.state.resized(p),
    )
