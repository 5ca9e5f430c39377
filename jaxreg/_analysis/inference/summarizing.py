"""`summarize`: tests and limits for each coefficient, and figures for the whole fit."""

from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy import special

from ..._data.options import Roles
from ..._model.display import spelt
from ..._model.model import Model, output_names, term_names
from ..._runtime.messages import InputError
from ..._runtime.modes import in_usual_modes
from .clusters import cluster_tags
from .covariance import Sandwich, covariance_of, kind_of
from .likelihood import log_likelihood, null_deviance
from .optimum import Optimum, optimum_of
from .sample import are_counts, check_level, options_for, sample_of
from .summary import COLUMNS, Summary
from .wald import wald_statistic


@in_usual_modes
def summarize(
    model: Model,
    X: Any,
    y: Any = None,
    cov: str | None = None,
    cluster: Any = None,
    weights: Any = None,
    weights_are: str = "precision",
    *,
    offset: Any = None,
    exposure: Any = None,
    trials: Any = None,
    lags: int | None = None,
    level: float = 0.95,
    exponentiate: bool = False,
    use_t: bool | None = None,
    missing: str | None = None,
) -> Summary:
    """Standard errors, tests and confidence limits for a fit with no penalty.

    Args:
        model: The result of `fit` or `load`. It must be at the optimum for this data.
        X: The rows that it was fitted on.
        y: Their target. Like `weights` and `offset`, it defaults to the column that the fit used.
        cov: "classical", "HC0" to "HC3" for unequal variances, "cluster", or "HAC" for rows in the
            order of time. By default the first for least squares and GLMs, and else "HC1".
        cluster: A label for each row, a column name, or a list of either for two-way clusters.
        weights: Those of the fit.
        weights_are: "precision" if a row's variance is inverse to its weight, or "count" if the
            weight is a number of equal rows.
        offset: That of the fit, as are `exposure` and `trials`.
        lags: For "HAC", how many rows apart errors may be related. By default 4·(n/100)^(2/9).
        exponentiate: Whether the table has odds ratios or rate ratios, and their limits.
        level: The coverage of the confidence limits.
        use_t: Whether to use Student's t, and not the normal distribution. By default only
            classical least squares does, as in statsmodels, and least squares with absorbed
            effects under any `cov`.
        missing: "raise" or "drop". By default, the rows that the fit dropped are dropped again.

    >>> from jaxreg import fit
    >>> X, y = [[1.0], [2.0], [3.0], [4.0]], [1.0, 3.0, 2.0, 4.0]
    >>> summarize(fit(X, y), X, y).table["pvalue"].round(3).tolist()
    [0.709, 0.2]
    """
    check_level(level)
    roles, tags = Roles(y, weights, offset, exposure, trials), cluster_tags(X, cluster)
    options = options_for(model, X, roles, missing, **tags)
    kind, least_squares = kind_of(cov, model.loss, bool(tags), lags), model.loss.quadratic
    ratio = _ratio_of(model) if exponentiate else None
    if kind == "HAC" and getattr(getattr(X, "source", None), "per_process", False):
        raise InputError("`cov='HAC'` needs the rows in one order, which several processes lack.")
    one_pass = least_squares and kind == "classical"
    if model.fixed is None:
        sample = sample_of(model, X, options, weights_are, one_pass)
    else:
        from .absorbed import absorbed_sample

        sample = absorbed_sample(model, X, options, kind, are_counts(weights_are))
    with sample.new.placement.scope():
        optimum = optimum_of(sample)
        if kind == "HAC" and lags is None:
            lags = int(4 * (optimum.n_obs / 100) ** (2 / 9))
        covariance = covariance_of(optimum, kind, list(tags), lags)
        figures = _figures(optimum) if model.loss.is_likelihood else {}
    counts = covariance.n_clusters
    freedom = min(counts) - 1 if counts else optimum.df_resid
    if (
        use_t := least_squares and (kind == "classical" or bool(model.fixed))
        if use_t is None
        else use_t
    ):
        optimum.require_freedom()
    outputs = output_names(model)
    targets = outputs[1:] if optimum.point.coupled else outputs
    several = optimum.point.coupled or len(outputs) > 1
    names: pd.Index = pd.Index(term_names(sample.model))
    index = pd.MultiIndex.from_product([_as_index(targets), names]) if several else names

    determined = optimum.basis.identified[1 - optimum.basis.intercept :]
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        coef, stderr, matrices = _estimates(optimum, covariance)
        figures |= _explained(optimum, covariance, freedom) if least_squares else {}
        table = table_of_tests(coef, stderr, freedom if use_t else None, level)
        if ratio:
            table[:, [0, 4, 5]] = np.exp(table[:, [0, 4, 5]])
            table[:, 1] *= table[:, 0]
    return Summary(
        table=pd.DataFrame(table, index, COLUMNS.copy()),
        ratio=ratio,
        lags=lags,
        _coef=coef,
        _freedom=freedom if use_t else None,
        _model=model,
        _means=_means(optimum),
        n_levels=sample.levels and sample.levels.counts,
        loss=spelt(model.loss),
        formula=model.formula,
        cov=kind,
        level=level,
        use_t=bool(use_t),
        n_obs=_whole(optimum.n_obs),
        n_clusters=counts if len(counts) > 1 else next(iter(counts), None),
        rank=optimum.basis.rank,
        df_model=(optimum.basis.rank - optimum.basis.intercept) * optimum.n_equations,
        df_resid=_whole(optimum.df_resid),
        condition_number=optimum.basis.condition,
        vif=pd.Series(optimum.basis.inflation, names[optimum.basis.intercept :], name="vif"),
        baseline=outputs[0] if optimum.point.coupled else None,
        r2_centered=model.provenance.intercept if least_squares else None,
        identified=pd.Series(np.resize(determined, len(index)), index, name="identified"),
        _matrices=matrices,
        **{
            name: float(values[0]) if len(values) == 1 else pd.Series(values, _as_index(targets))
            for name, values in figures.items()
        },
    )


def table_of_tests(estimate: Any, stderr: Any, freedom: float | None, level: float) -> np.ndarray:
    """With a column for each of `COLUMNS`."""
    statistic, reach = estimate / stderr, stderr * quantile(level, freedom)
    beyond = -abs(statistic)
    tail = special.ndtr(beyond) if freedom is None else special.stdtr(freedom, beyond)
    limits = estimate - reach, estimate + reach
    return np.column_stack([estimate, stderr, statistic, 2 * tail, *limits])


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


def _ratio_of(model: Model) -> str:
    if model.loss.ratio or model.transform == "log" or not model.loss.is_built_in:
        return model.loss.ratio or "ratio"
    raise InputError(
        "`exponentiate` gives ratios after a logit or log link, or a log(y), and {loss} has none.",
        loss=spelt(model.loss),
    )


def _figures(optimum: Optimum) -> dict[str, Any]:
    """Those of a likelihood. An estimated θ counts as a parameter."""
    model, total = optimum.sample.model, optimum.weight * optimum.y_scale**2
    likelihood = log_likelihood(optimum)
    # With absorbed effects, the null model would be another than its name says.
    null = null_deviance(optimum) if optimum.sample.levels is None else None
    n_params = optimum.n_params + optimum.sample.n_absorbed + (model.estimate is not None)
    figures = {
        "deviance": optimum.deviance * total,
        "dispersion": optimum.dispersion * optimum.y_scale**2,
        "log_likelihood": likelihood,
        "aic": 2 * n_params - 2 * likelihood,
        "bic": np.log(optimum.n_obs) * n_params - 2 * likelihood,
    }
    with np.errstate(divide="ignore", invalid="ignore"):
        if null is not None:
            gain = (null - optimum.deviance) * total / 2
            of_null = null * total / 2 if optimum.has_dispersion else gain - likelihood
            figures |= {"null_deviance": null * total, "pseudo_r2": gain / of_null}
        if not optimum.has_dispersion and (model.loss.has_log_link or model.provenance.has_trials):
            figures["pearson_dispersion"] = optimum.pearson * total / optimum.df_resid
    return figures


def _means(optimum: Optimum) -> dict[Any, float]:
    """What tells one set of rows from another: figures of y, and each named feature's mean."""
    moments: Any = jax.device_get(optimum.point.problem.moments)
    model, width = optimum.sample.model, optimum.basis.width
    if (levels := optimum.sample.levels) is not None:
        return dict(enumerate((optimum.n_obs, optimum.weight, levels.mean, levels.variance**0.5)))
    of_y = optimum.n_obs, optimum.weight, *moments.mean[width:], *moments.spread[width:]
    means = zip(model.feature_names if model.schema else (), moments.mean, strict=False)
    return dict(enumerate(of_y)) | dict(means)


def _explained(optimum: Optimum, covariance: Sandwich, freedom: float) -> dict[str, Any]:
    """The figures of least squares. F is the Wald test that every slope is 0."""
    basis, first = optimum.basis, int(optimum.basis.intercept)
    count = basis.rank - first
    unexplained = np.where(optimum.squares == 0, np.nan, optimum.deviance / optimum.squares)
    along = optimum.cross.T @ basis.in_standard[1:] @ covariance.factors[0]
    each = zip(
        along[:, first:], covariance.middle[:, first:, first:], covariance.floor, strict=True
    )
    f = np.array([wald_statistic(*own, basis.eps) for own in each]) / count
    within = {}
    if (levels := optimum.sample.levels) is not None:
        within, first = {"r2_within": 1 - unexplained}, 1
        unexplained = optimum.deviance * optimum.y_scale**2 / levels.variance
    return within | {
        "residual_sd": np.sqrt(optimum.noise * optimum.weight) * optimum.y_scale,
        "r2": 1 - unexplained,
        "r2_adjusted": 1 - unexplained * (optimum.n_obs - first) / optimum.df_resid,
        "f_statistic": f,
        "f_pvalue": special.fdtrc(count, freedom, f),
    }


def _as_index(labels: list[Any]) -> pd.Index:
    return pd.Index(labels, tupleize_cols=False)


def _whole(number: float) -> float:
    return int(number) if number == int(number) else number
