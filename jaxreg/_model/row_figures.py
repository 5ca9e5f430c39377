"""`residuals`: how far each row lies from any fit."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._core.block import Block
from .._core.design import Design
from .._data.inputs import require_in_memory
from .._data.options import DataOptions, Roles, check_choice
from .._data.schema import is_frame
from .._data.table import row_index
from .._runtime.modes import in_usual_modes
from .._runtime.pytrees import cast
from .model import Model, output_index
from .new_rows import NewRows, Predictor, data_for, require_one_model, usual_missing


class RowFigures(NamedTuple):
    """Each has a column for each target or class."""

    predicted: Any
    actual: Any
    """Both in the target's own units."""
    response: Any
    working: Any
    pearson: Any
    deviance: Any


@in_usual_modes
def residuals(
    model: Model,
    X: Any,
    y: Any = None,
    kind: str = "response",
    *,
    weights: Any = None,
    offset: Any = None,
    exposure: Any = None,
    trials: Any = None,
    missing: str | None = None,
) -> Any:
    """Each row's residual, for any fit. A frame gives a Series, or a DataFrame for several targets.

    Args:
        model: The result of `fit` or `load`.
        X: Any rows, with `y`, `weights` and `offset` as for `summarize`.
        kind: "response" is y less `predict`. The others are on the scale that was fitted: "pearson"
            is over the deviation that the model expects, "deviance" is the signed root of twice the
            row's loss, and "working" is in units of the linear prediction. The first two of those
            are multiplied by the root of the weight.
        missing: By default, incomplete rows of a frame are left out. "raise" refuses them.

    >>> from jaxreg import fit
    >>> residuals(fit([0, 1, 2], [0, 2, 1]), [0, 1, 2], [0, 2, 1]).round(9).tolist()
    [-0.5, 1.0, -0.5]
    """
    check_choice("kind", kind, RowFigures._fields[2:])
    new, figures = row_figures(model, X, Roles(y, weights, offset, exposure, trials), missing)
    values = getattr(figures, kind)
    if is_flat := model.coef.ndim == 1 or (kind == "deviance" and model.loss.coupled):
        values = values[:, 0]
    if not is_frame(X):
        return values
    import pandas as pd

    index, names = row_index(new.data.outline), output_index(model)
    return (
        pd.Series(values, index, name="residual") if is_flat else pd.DataFrame(values, index, names)
    )


def row_figures(
    model: Model, X: Any, roles: Roles, missing: str | None = None
) -> tuple[NewRows, RowFigures]:
    require_in_memory(X)
    require_one_model(model)
    options = DataOptions(roles, missing=missing or usual_missing(model))
    new = NewRows.of(model, data_for(model, X, options, has_weights=True))
    with new.placement.scope():
        figures = new.map(_figures, new.placement.origin.weight_unit or 1.0)
        if new.placement.kind != "traced" and not np.isfinite(figures).all():
            new.raise_fault()
        return new, RowFigures(
            *new.placement.results([figures[:, i] for i in range(figures.shape[1])])
        )


def _figures(block: Block[Design], predictor: Predictor, weight_unit: Any) -> jax.Array:
    linear, loss = predictor.linear(block), cast(predictor.loss, block.y.dtype)
    y, (mean, slope) = (
        loss.observed(linear, block.y),
        jax.jvp(loss.mean, (linear,), (jnp.ones_like(linear),)),
    )
    curvature = loss.curvature(linear, mean)
    slope = curvature if loss.coupled else slope
    # The expected curvature of a likelihood is slope² over the variance.
    deviation = jnp.abs(slope) / jnp.sqrt(curvature) if loss.is_likelihood else 1
    size = jnp.sqrt(block.weights * weight_unit)[:, None]
    losses = jnp.where(loss.accepts(block.y), loss(linear, block.y), jnp.nan)
    deviance = jnp.where((y < mean) & (not loss.coupled), -1, 1) * jnp.sqrt(
        2 * jnp.maximum(losses, 0)
    )
    predicted, actual = predictor.in_own_units(mean), predictor.in_own_units(y)
    pearson = size * jnp.where(y == mean, 0, (y - mean) / deviation)
    figures = predicted, actual, actual - predicted, (y - mean) / slope, pearson, size * deviance
    return jnp.stack(jnp.broadcast_arrays(*figures), axis=1)
