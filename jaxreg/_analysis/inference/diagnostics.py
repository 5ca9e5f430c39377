"""`influence`: which rows the fit leans on."""

from typing import Any

import numpy as np
import pandas as pd

from ..._data.inputs import require_in_memory
from ..._data.options import Roles
from ..._data.table import row_index
from ..._model.model import Model, output_index
from ..._model.new_rows import require_one_model
from ..._runtime.modes import in_usual_modes
from . import sums
from .optimum import optimum_of
from .sample import options_for, refuse_absorbed, require_likelihood, sample_of


@in_usual_modes
def influence(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    weights_are: str = "precision",
    offset: Any = None,
    exposure: Any = None,
    trials: Any = None,
    missing: str | None = None,
) -> pd.DataFrame:
    """Diagnostics for each row that took part in a fit. The arguments are those of `summarize`.

    The columns are `fitted`, `residual` (y less that), `leverage`, `standardized` (the Pearson
    residual over its own standard error) and `cooks_distance`. The last two are NaN at leverage 1.
    If weights are counts, the last three describe one of the equal rows. Several targets make an
    outer level of the columns.
    """
    require_in_memory(X)
    require_one_model(model)
    refuse_absorbed(model, "influence")
    sample = sample_of(
        model,
        X,
        options_for(model, X, Roles(y, weights, offset, exposure, trials), missing),
        weights_are,
    )
    require_likelihood(model, "influence")
    with sample.new.placement.scope():
        optimum = optimum_of(sample)
        factors = optimum.leverage_factors("influence")
        figures = optimum.rows.map(sums.influence_figures, optimum.point, factors)
    table = sample.new.data.outline
    counted: Any = slice(None) if table.weights is None else table.counted
    fitted, residual, pearson, leverage = np.asarray(figures, float)[counted].transpose(1, 2, 0)
    residual = residual * optimum.y_scale[:, None]
    if model.loss.homogeneity:  # Kernels see y scaled, and less the offset.
        fitted = np.asarray(table.y).reshape(table.n_rows, -1)[counted].T - residual
    rest = np.where(1 - leverage > optimum.basis.eps**0.6, 1 - leverage, np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        standardized = pearson / np.sqrt(optimum.noise[:, None] * rest)
        distance = standardized**2 * leverage / (rest * optimum.n_params)
    values = np.stack([fitted, residual, leverage, standardized, distance], axis=1)
    columns: Any = ["fitted", "residual", "leverage", "standardized", "cooks_distance"]
    if len(values) > 1:
        targets = output_index(model)
        columns = pd.MultiIndex.from_product([targets, columns])
    index = row_index(table)
    index = index if values.shape[2] == len(index) else index[counted]
    return pd.DataFrame(values.reshape(len(columns), -1).T, index, columns, copy=False)
