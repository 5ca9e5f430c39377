"""`predict_interval`: the uncertainty of predictions, from a least-squares model alone."""

from numbers import Real
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from ..._core.block import Block
from ..._data.inputs import require_in_memory
from ..._data.options import DataOptions, Roles
from ..._data.placement import Placement
from ..._data.schema import is_frame
from ..._data.table import row_index
from ..._model.display import spelt
from ..._model.model import Model
from ..._model.new_rows import NewRows, Predictor, data_for, undone
from ..._model.null_space import null_space
from ..._model.prediction import as_one_row, is_one_row
from ..._runtime.messages import InputError, Message, RankWarning, warn
from ..._runtime.modes import in_usual_modes
from ..._solvers.training import Covariance
from .sample import are_counts, check_level, check_model, too_few_rows
from .summarizing import quantile
from .sums import squared_lengths


@in_usual_modes
def predict_interval(
    model: Model,
    X: Any,
    *,
    level: float = 0.95,
    weights: Any = None,
    weights_are: str = "precision",
    offset: Any = None,
) -> pd.DataFrame:
    """Predictions with classical intervals. The training rows are not needed.

    The columns are `prediction`, its `stderr`, the confidence limits of the mean (`mean_lower`,
    `mean_upper`), and the prediction limits of one new observation (`lower`, `upper`).

    Args:
        model: Least squares with one target, fitted by `Exact`, which is the default.
        X: The new rows, as for `predict`.
        level: The coverage of both intervals.
        weights: After a fit with precisions, those of the new rows: one number, one for each row
            or a column name. The default is the column that the fit used.
        weights_are: What the weights of the fit were: "precision" or "count".
        offset: As for `predict`.
    """
    check_model(model, X, weights, offset)
    check_level(level)
    covariance = _covariance_of(model)
    counts, weight = are_counts(weights_are), float(model.info.weight)
    n_obs, rank = weight if counts else int(model.info.n_rows), int(model.info.rank)
    if n_obs <= rank:
        raise too_few_rows(n_obs, rank)
    if is_one_row(model, X):
        X = as_one_row(X)
    new, precision = _rows_and_precisions(model, X, weights, counts, offset)
    with new.placement.scope():
        figures = np.asarray(new.map(_figures, _spread_of(model, covariance, new.placement)), float)
    if not np.isfinite(figures).all():
        new.raise_fault()
    prediction, distance, beyond = figures.T
    if beyond.any():
        _report_beyond(new, beyond, covariance)
    unit = np.asarray(covariance.residual_sd, float).item() / np.sqrt(n_obs - rank)
    distance = np.where(beyond, np.nan, distance)
    reach = quantile(level, n_obs - rank) * unit
    with np.errstate(divide="ignore", invalid="ignore"):
        mean, single = reach * np.sqrt(distance), reach * np.sqrt(distance + weight / precision)
    columns: dict[str, Any] = {
        "prediction": prediction,
        "stderr": unit * np.sqrt(distance),
        "mean_lower": prediction - mean,
        "mean_upper": prediction + mean,
        "lower": prediction - single,
        "upper": prediction + single,
    }
    if model.transform is not None:
        columns = {name: undone(model.transform, values, np) for name, values in columns.items()}
        step = 1e-4 * unit * np.sqrt(distance)  # The error, to first order.
        columns["stderr"] = (
            undone(model.transform, prediction + step, np)
            - undone(model.transform, prediction - step, np)
        ) / 2e-4
    return pd.DataFrame(columns, row_index(new.data.outline))


def _report_beyond(new: NewRows, beyond: np.ndarray, covariance: Covariance) -> None:
    first = new.data.outline.row(int(beyond.argmax()))
    rows = Message(
        "{count:,} row(s), such as {first},", count=np.count_nonzero(beyond), first=first
    )
    if not covariance.withheld.any():
        cause = "break a dependence that the training features had, so they cannot be estimated"
    else:
        cause = (
            "have a level or indicator that too few training rows had. A saved model leaves such "
            "rows out of its covariance, so only the model that `fit` returns has these intervals"
        )
        if beyond.all():
            raise InputError("{rows} {cause}.", rows=rows, cause=cause)
    warn(RankWarning("{rows} {cause}. Their limits are NaN.", rows=rows, cause=cause))


def _covariance_of(model: Model) -> Covariance:
    if not model.loss.quadratic:
        raise ValueError(f"Intervals for new rows need least squares, not {spelt(model.loss)}.")
    if model.coef.size != len(model.center):
        raise InputError("A model keeps one error for all its targets; fit each target by itself.")
    if model.covariance is None:
        raise InputError(
            "This model does not hold its features' covariance, which intervals need. Refit with "
            "`solver=jaxreg.Exact()`, no penalty, and more rows than features."
        )
    return model.covariance


def _rows_and_precisions(
    model: Model, X: Any, weights: Any, counts: bool, offset: Any
) -> tuple[NewRows, Any]:

    def rows_with(weights: Any) -> NewRows:
        return NewRows.of(
            model, data_for(model, X, DataOptions(Roles(None, weights, offset)), has_y=False)
        )

    require_in_memory(X)
    if counts and weights is not None:
        raise InputError("With counts, a new row is one observation; leave `weights` out.")
    if weights is None and not counts:
        weights = model.schema.weights if model.schema and is_frame(X) else None
        if weights is None and model.provenance.weighted:
            raise InputError(
                "The fit had weights, so a new row's noise depends on its own. Pass `weights` for "
                "the new rows, such as `weights=1`, or `weights_are='count'` if they counted rows."
            )
    elif isinstance(weights, Real):
        if not float(weights) > 0:
            raise InputError("`weights` must be above 0, not {weights}.", weights=weights)
        return rows_with(None), float(weights)
    new = rows_with(weights)
    if weights is None:
        return new, 1.0
    precision = np.asarray(new.data.outline.weights, float)
    if not (np.isfinite(precision) & (precision >= 0)).all():
        new.raise_fault()
    return new, precision


class _Spread(NamedTuple):
    """Factors for `squared_lengths` of the centred features."""

    root: Any
    """Gives the variance of the mean, over that at the centre."""
    lost: Any
    """If rank is lost, gives the distance from the span of the training rows."""
    slack: Any
    """Gives how much of that distance may be rounding."""


def _spread_of(model: Model, covariance: Covariance, placement: Placement) -> _Spread:
    parts = covariance.root, covariance.drift, model.center, model.scaler.scale[:, None]
    root, drift, center, scale = (np.asarray(part, float) for part in parts)
    intercept, involved = (
        model.provenance.intercept,
        np.asarray(model.info.aliased | covariance.withheld),
    )

    def factor(columns: np.ndarray, constant: float) -> np.ndarray:
        # Lengths are from the means, or without an intercept from 0.
        whole = np.zeros((placement.columns.width + 1,) * 2, placement.dtype)
        whole[-1, -1], whole[: len(columns), : columns.shape[1]] = constant, columns
        whole[-1, : columns.shape[1]] = (-drift if intercept else center) @ columns
        return whole

    spread = factor(root, intercept / float(covariance.share) ** 0.5)
    if not involved.any():
        return _Spread(spread, None, None)
    eps, null = np.finfo(model.coef.dtype).eps, null_space(root * scale, involved)
    sizes = [np.linalg.norm((part / scale[:, 0])[involved]) for part in (center, drift)]
    floor = 100 * eps * sizes[0] + eps**0.5 * (sizes[1] + covariance.withheld.any())
    slack = eps**0.5 * np.eye(len(root))[:, involved] / scale
    return _Spread(spread, factor(null / scale, 0), factor(slack, floor))


def _figures(block: Block, predictor: Predictor, spread: _Spread) -> jax.Array:
    """For each row: the prediction, its relative variance, and whether it cannot be estimated."""
    X = predictor.batch(block).X
    distance = squared_lengths(X, spread.root)
    beyond = jnp.zeros(len(distance), bool)
    if spread.lost is not None:
        beyond = squared_lengths(X, spread.lost) > squared_lengths(X, spread.slack)
    return jnp.stack([predictor.linear(block)[:, 0], distance, beyond], axis=1)
