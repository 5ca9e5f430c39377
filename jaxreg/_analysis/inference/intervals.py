"""`predict_interval`: the uncertainty of predictions, from a model alone."""

from functools import partial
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
from ..._model.model import Model, output_index
from ..._model.new_rows import NewRows, Predictor, data_for, undone
from ..._model.null_space import null_space
from ..._model.prediction import as_rows, expected_successes
from ..._runtime.messages import InputError, Message, RankWarning, warn
from ..._runtime.modes import in_usual_modes
from ..._solvers.training import Covariance
from .basis import bordered
from .sample import are_counts, check_level, check_model, refuse_absorbed, too_few_rows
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
    exposure: Any = None,
    trials: Any = None,
) -> pd.DataFrame:
    """Predictions with classical intervals. The training rows are not needed.

    The columns are `prediction`, its `stderr`, the confidence limits of the mean (`mean_lower`,
    `mean_upper`), and for least squares the prediction limits of one new observation (`lower`,
    `upper`). Several targets make an outer level of the columns.

    Args:
        model: Least squares or a GLM, with no penalty, at its optimum.
        X: The new rows, as for `predict`.
        level: The coverage of both intervals.
        weights: After a fit with precisions, those of the new rows: one number, one for each row
            or a column name. The default is the column that the fit used.
        weights_are: What the weights of the fit were: "precision" or "count".
        offset: As for `predict`, as are `exposure` and `trials`.
    """
    roles = Roles(None, weights, offset, exposure, trials)
    check_model(model, X, *roles)
    check_level(level)
    refuse_absorbed(model, "predict_interval")
    covariance, counts = covariance_in(model), are_counts(weights_are)
    unit, freedom = unit_of(model, counts)
    new, precision = _rows_and_precisions(model, as_rows(model, X)[0], roles, counts)
    reach, noise = quantile(level, freedom) * unit, unit.astype(new.placement.dtype)
    with new.placement.scope():
        spread = _spread_of(model, covariance, new.placement)
        figures = np.asarray(new.map(_figures, spread, noise, reach.astype(noise.dtype)), float)
    if not np.isfinite(figures).all():
        new.raise_fault()
    linear, distance, beyond, *of_mean = figures.transpose(1, 2, 0)
    if beyond.any():
        _report_beyond(new, beyond[0], covariance)
    columns = dict(zip(("prediction", "stderr", "mean_lower", "mean_upper"), of_mean, strict=True))
    if model.loss.quadratic:
        with np.errstate(divide="ignore", invalid="ignore"):
            single = reach[:, None] * np.sqrt(distance + float(model.info.weight) / precision)
        columns["lower"] = undone(model.transform, linear - single, np)
        columns["upper"] = undone(model.transform, linear + single, np)
    values = np.stack(list(columns.values()), axis=1)
    values[:, 1:, np.flatnonzero(beyond[0])] = np.nan
    names: Any = list(columns)
    if len(values) > 1:
        names = pd.MultiIndex.from_product([output_index(model), names])
    table = new.data.outline
    values = expected_successes(values.reshape(len(names), -1).T, table, "mean")
    return pd.DataFrame(values, row_index(table), names, copy=False)


def unit_of(model: Model, counts: bool) -> tuple[np.ndarray, float | None]:
    """What each target's root is multiplied by to give errors, and for t the degrees of freedom."""
    weight, deviation = (
        float(model.info.weight),
        np.asarray(covariance_in(model).residual_sd, float),
    )
    if not model.loss.has_dispersion:
        return np.full(deviation.shape, weight**-0.5), None
    n_obs, rank = weight if counts else int(model.info.n_rows), int(model.info.rank)
    if n_obs <= rank:
        raise too_few_rows(n_obs, rank)
    return deviation / np.sqrt(n_obs - rank), n_obs - rank if model.loss.quadratic else None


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


def covariance_in(model: Model) -> Covariance:
    if not model.loss.is_likelihood or model.loss.coupled:
        raise InputError(
            "Intervals for new rows need least squares or a GLM of one mean, not {loss}.",
            loss=spelt(model.loss),
        )
    full_rank = len(model.center) + model.provenance.intercept
    if (
        model.covariance is None
        or np.isnan(np.asarray(model.covariance.residual_sd)).any()
        or (model.info.rank < full_rank and not model.info.aliased.any())
    ):
        raise InputError(
            "This model does not hold the covariance of an optimum, which intervals need. Refit "
            "with `solver=None`, no penalty, and more rows than features."
        )
    return model.covariance


def _rows_and_precisions(model: Model, X: Any, roles: Roles, counts: bool) -> tuple[NewRows, Any]:
    def rows_with(weights: Any) -> NewRows:
        options = DataOptions(roles._replace(weights=weights))
        return NewRows.of(model, data_for(model, X, options, has_y=False), as_dense=True)

    weights = roles.weights
    require_in_memory(X)
    if not model.loss.quadratic:
        if weights is not None:
            raise InputError("The limits of a mean do not depend on `weights`; leave them out.")
        return rows_with(None), 1.0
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
    """For each target, or for all alike: gives the variance of the linear prediction, in units."""
    lost: Any
    """If rank is lost, gives the distance from the span of the training rows."""
    slack: Any
    """Gives how much of that distance may be rounding."""


def roots_of(model: Model, width: int) -> np.ndarray:
    """Those of the covariance of θ, over `unit_of`, for features that are padded to `width`."""
    covariance = covariance_in(model)
    roots: Any = covariance.information
    if roots is None:
        roots = bordered(np.asarray(covariance.root, float))[None]
        roots[0, 0, 0] = model.provenance.intercept / float(covariance.share) ** 0.5
    return np.array([_about_center(model, root, width) for root in np.asarray(roots, float)])


def _about_center(model: Model, root: np.ndarray, width: int) -> np.ndarray:
    """From rows for 1 and the features less their means, to those of θ."""
    drift, center = (np.asarray(a, float) for a in (covariance_in(model).drift, model.center))
    whole, count = np.zeros((width + 1, width + 1)), root.shape[1]
    whole[: len(center), :count] = root[1:]
    whole[-1, :count] = root[0] + (-drift if model.provenance.intercept else center) @ root[1:]
    return whole


def _spread_of(model: Model, covariance: Covariance, placement: Placement) -> _Spread:
    parts = covariance.root, covariance.drift, model.center, model.scaler.scale[:, None]
    root, drift, center, scale = (np.asarray(part, float) for part in parts)
    involved, width = np.asarray(model.info.aliased | covariance.withheld), placement.columns.width

    def factor(columns: np.ndarray, constant: float) -> np.ndarray:
        whole = np.pad(columns, ((1, 0), (1, 0)))
        whole[0, 0] = constant
        return _about_center(model, whole, width).astype(placement.dtype)

    spread = roots_of(model, width).astype(placement.dtype)
    if not involved.any():
        return _Spread(spread, None, None)
    eps, null = np.finfo(model.coef.dtype).eps, null_space(root * scale, involved)
    sizes = [np.linalg.norm((part / scale[:, 0])[involved]) for part in (center, drift)]
    floor = 100 * eps * sizes[0] + eps**0.5 * (sizes[1] + covariance.withheld.any())
    slack = eps**0.5 * np.eye(len(root))[:, involved] / scale
    return _Spread(spread, factor(null / scale, 0), factor(slack, floor))


def _figures(
    block: Block, predictor: Predictor, spread: _Spread, unit: Any, reach: Any
) -> jax.Array:
    """For each row and target: the linear prediction, its variance in units, whether it cannot be
    estimated, and the mean with its error and limits."""
    X, linear, mean = predictor.batch(block).X, predictor.linear(block), predictor.mean
    distance = jax.lax.map(partial(squared_lengths, X), spread.root).T
    beyond = jnp.zeros(len(distance), bool)
    if spread.lost is not None:
        beyond = squared_lengths(X, spread.lost) > squared_lengths(X, spread.slack)
    value, error = jax.jvp(mean, (linear,), (unit * jnp.sqrt(distance) + jnp.zeros_like(linear),))
    ends = [mean(linear + sign * reach * jnp.sqrt(distance)) for sign in (-1, 1)]
    figures = (
        linear,
        distance,
        beyond[:, None],
        value,
        abs(error),
        jnp.minimum(*ends),
        jnp.maximum(*ends),
    )
    return jnp.stack(jnp.broadcast_arrays(*figures), axis=1)
