"""`summarize`: tests and limits for each coefficient, and figures for the whole fit."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ..._data.options import Roles
from ..._model.display import spelt
from ..._model.model import Model, output_names, term_names
from ..._runtime.modes import in_usual_modes
from .clusters import cluster_scatter
from .covariance import Sandwich, covariance_of, kind_of
from .likelihood import log_likelihood
from .optimum import Optimum, optimum_of
from .sample import check_level, options_for, sample_of
from .summary import COLUMNS, Summary


@in_usual_modes
def summarize(
    model: Model,
    X: Any,
    y: Any = None,
    cov: str = "classical",
    cluster: Any = None,
    weights: Any = None,
    weights_are: str = "precision",
    *,
    offset: Any = None,
    level: float = 0.95,
    use_t: bool | None = None,
    missing: str | None = None,
) -> Summary:
    """Standard errors, tests and confidence limits for least squares or a GLM with no penalty.

    Args:
        model: The result of `fit` or `load`. It must be at the optimum for this data.
        X: The rows that it was fitted on.
        y: Their target. Like `weights` and `offset`, it defaults to the column that the fit used.
        cov: "classical", "HC0" to "HC3" for unequal variances, or "cluster".
        cluster: A label for each row, or a column name. It implies `cov="cluster"`.
        weights: Those of the fit.
        weights_are: "precision" if a row's variance is inverse to its weight, or "count" if the
            weight is a number of equal rows.
        offset: That of the fit.
        level: The coverage of the confidence limits.
        use_t: Whether to use Student's t, and not the normal distribution. By default only
            classical least squares does, as in statsmodels.
        missing: "raise" or "drop". By default, the rows that the fit dropped are dropped again.

    >>> from jaxreg import fit
    >>> X, y = [[1.0], [2.0], [3.0], [4.0]], [1.0, 3.0, 2.0, 4.0]
    >>> summarize(fit(X, y), X, y).table["pvalue"].round(3).tolist()
    [0.709, 0.2]
    """
    kind = kind_of(cov, cluster is not None)
    check_level(level)
    options = options_for(model, X, Roles(y, weights, offset), missing, cluster=cluster)
    least_squares = model.loss.quadratic
    sample = sample_of(
        model, X, options, weights_are, one_pass=least_squares and kind == "classical"
    )
    with sample.new.placement.scope():
        optimum = optimum_of(sample)
        clusters = None if cluster is None else cluster_scatter(sample.new, optimum.point)
        covariance = covariance_of(optimum, kind, clusters)
        likelihood = log_likelihood(optimum)

    n_clusters = None if clusters is None else clusters[1]
    freedom = optimum.df_resid if n_clusters is None else n_clusters - 1
    if use_t := least_squares and kind == "classical" if use_t is None else use_t:
        optimum.require_freedom()
    outputs = output_names(model)
    targets = outputs[1:] if optimum.point.coupled else outputs
    several = optimum.point.coupled or len(outputs) > 1
    names: pd.Index = pd.Index(term_names(model))
    index = pd.MultiIndex.from_product([_as_index(targets), names]) if several else names

    determined = optimum.basis.identified[1 - optimum.basis.intercept :]
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        coef, stderr, matrices = _estimates(optimum, covariance)
        statistic = coef / stderr
        figures = _figures(optimum, likelihood)
        figures |= _explained(optimum, covariance, freedom) if least_squares else {}
    tail = special.stdtr(freedom, -abs(statistic)) if use_t else special.ndtr(-abs(statistic))
    reach = stderr * quantile(level, freedom if use_t else None)
    columns = [coef, stderr, statistic, 2 * tail, coef - reach, coef + reach]
    return Summary(
        table=pd.DataFrame(np.column_stack(columns), index, COLUMNS.copy()),
        loss=spelt(model.loss),
        formula=model.formula,
        cov=kind,
        level=level,
        use_t=bool(use_t),
        n_obs=_whole(optimum.n_obs),
        n_clusters=n_clusters,
        rank=optimum.basis.rank,
        df_model=(optimum.basis.rank - optimum.basis.intercept) * optimum.n_equations,
        df_resid=_whole(optimum.df_resid),
        condition_number=optimum.basis.condition,
        vif=pd.Series(optimum.basis.inflation, names[optimum.basis.intercept :], name="vif"),
        baseline=outputs[0] if optimum.point.coupled else None,
        r2_centered=optimum.basis.intercept if least_squares else None,
        identified=pd.Series(np.resize(determined, len(index)), index, name="identified"),
        _matrices=matrices,
        **{
            name: float(values[0]) if len(values) == 1 else pd.Series(values, _as_index(targets))
            for name, values in figures.items()
        },
    )


def quantile(level: float, freedom: float | None) -> float:
    """How many standard errors either side cover `level`: by Student's t, or else the normal."""
    tail = (1 - level) / 2
    return -float(special.ndtri(tail) if freedom is None else special.stdtrit(freedom, tail))


def _estimates(optimum: Optimum, covariance: Sandwich) -> tuple[np.ndarray, ...]:
    """The coefficients and errors of all targets end to end, and each target's covariance."""
    model, basis = optimum.sample.model, optimum.basis
    slopes = np.asarray(model.coef, float).reshape(len(basis.root), model.at_center.size)
    coef = np.vstack([np.ravel(np.asarray(model.intercept, float)), slopes]).T
    coef = coef[1:] - coef[0] if optimum.point.coupled else coef
    shown = np.tile(np.arange(coef.shape[1]) >= 1 - basis.intercept, optimum.n_equations)
    units = np.tile(np.where(basis.identified, basis.units, np.nan), optimum.n_equations)
    units = units[shown] * optimum.y_scale[:, None]
    scaled = covariance.of_terms(optimum)[:, shown][:, :, shown]
    stderr = units * np.sqrt(np.maximum(np.diagonal(scaled, axis1=1, axis2=2), 0))
    matrices = units[:, :, None] * scaled * units[:, None, :]
    return coef[:, 1 - basis.intercept :].ravel(), stderr.ravel(), matrices


def _figures(optimum: Optimum, likelihood: np.ndarray) -> dict[str, Any]:
    total = optimum.weight * optimum.y_scale**2
    return {
        "deviance": optimum.deviance * total,
        "dispersion": optimum.dispersion * optimum.y_scale**2,
        "log_likelihood": likelihood,
        "aic": 2 * optimum.n_params - 2 * likelihood,
        "bic": np.log(optimum.n_obs) * optimum.n_params - 2 * likelihood,
    }


def _explained(optimum: Optimum, covariance: Sandwich, freedom: float) -> dict[str, Any]:
    """The figures of least squares. F is the Wald test that every slope is 0."""
    basis, first = optimum.basis, int(optimum.basis.intercept)
    count = basis.rank - first
    unexplained = np.where(optimum.squares == 0, np.nan, optimum.deviance / optimum.squares)
    along = optimum.cross.T @ basis.in_standard[1:] @ covariance.factors[0]
    each = zip(
        along[:, first:], covariance.middle[:, first:, first:], covariance.floor, strict=True
    )
    f = np.array([_wald(*own, basis.eps) for own in each]) / count
    return {
        "residual_sd": np.sqrt(optimum.noise * optimum.weight) * optimum.y_scale,
        "r2": 1 - unexplained,
        "r2_adjusted": 1 - unexplained * (optimum.n_obs - first) / optimum.df_resid,
        "f_statistic": f,
        "f_pvalue": special.fdtrc(count, freedom, f),
    }


def _wald(slopes: np.ndarray, covariance: np.ndarray, floor: float, eps: float) -> float:
    """NaN if some direction has no variance but rounding's, as with fewer clusters than slopes."""
    try:
        lower = np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        return np.nan
    if not (np.diag(lower) ** 2 > eps**0.7 * np.diag(covariance) + floor).all():
        return np.nan
    return float((np.linalg.solve(lower, slopes) ** 2).sum())


def _as_index(labels: list[Any]) -> pd.Index:
    return pd.Index(labels, tupleize_cols=False)


def _whole(number: float) -> float:
    return int(number) if number == int(number) else number
