"""The covariance of the coefficients: classical, robust to unequal variances, or clustered."""

from typing import Any, NamedTuple

import numpy as np

from ..._core.loss import Loss
from ..._data.options import check_choice
from ..._runtime.messages import InputError
from . import sums
from .clusters import cluster_numbers, cluster_scatters, lagged_scatter
from .optimum import Optimum, repeated

KINDS = ("classical", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC")


class Sandwich(NamedTuple):
    """For each target, `factors @ middle @ factors.T` along the directions of the basis."""

    factors: np.ndarray
    middle: np.ndarray
    floor: np.ndarray
    """For each target, the variance in `middle` that rounding alone could have made."""

    n_clusters: tuple[int, ...] = ()

    def of_terms(self, optimum: Optimum) -> np.ndarray:
        """That of the intercept and coefficients, over the basis's `units` and y's scale.

        It is NaN for a term whose variance is only rounding error.
        """
        terms = repeated(optimum.basis.in_terms, optimum.n_equations) @ self.factors
        matrices = terms @ self.middle @ terms.mT
        blank = matrices.diagonal(axis1=1, axis2=2) < self.floor[:, None] * (terms**2).sum(axis=2)
        return np.where(blank[:, :, None] | blank[:, None, :], np.nan, matrices)


def kind_of(cov: str | None, loss: Loss, clustered: bool, lags: Any) -> str:
    usual = "HAC" if lags is not None else "classical" if loss.is_likelihood else "HC1"
    check_choice("cov", cov := cov or ("cluster" if clustered else usual), KINDS)
    if cov == "cluster" and not clustered:
        raise InputError("`cov='cluster'` needs `cluster`: a label for each row, or a column name.")
    if clustered and cov != "cluster":
        raise InputError(
            "`cov={cov!r}` knows no clusters; use `cov='cluster'` with `cluster`.", cov=cov
        )
    if lags is not None and (cov != "HAC" or not isinstance(lags, int | np.integer) or lags < 0):
        raise InputError("`lags` must be a whole number from 0 up, and goes with `cov='HAC'`.")
    return cov


def covariance_of(optimum: Optimum, kind: str, ways: list[str], lags: int | None) -> Sandwich:
    """`ways` are the tags of the clusters."""
    if kind == "classical":
        return _classical(optimum)
    optimum.require_freedom()
    rows, point, counts = optimum.rows, optimum.point, []
    scatter: Any
    if kind == "cluster":
        new, levels = optimum.sample.new, optimum.sample.levels
        signs, parts, sizes = zip(*cluster_scatters(new, point, ways), strict=True)
        counts, freedom = list(sizes[: len(ways)]), optimum.df_resid
        if levels is not None:  # As fixest has it.
            clusterings = [cluster_numbers(new.data.outline, (way,))[0] for way in ways]
            freedom += levels.n_params() - levels.n_params(clusterings)
            sizes = (min(counts),) * len(sizes)
        scatter = sum(
            sign * n / (n - 1) * part for sign, part, n in zip(signs, parts, sizes, strict=True)
        )
        scatter *= (optimum.n_obs - 1) / freedom
    elif lags is not None:
        if optimum.sample.counts or lags >= optimum.n_obs:
            raise InputError("`cov='HAC'` needs one row for each time, and more rows than `lags`.")
        scatter = lagged_scatter(optimum.sample.new, point, lags)
    elif kind in ("HC0", "HC1"):
        scatter = sums.matrices(sums.total(rows, sums.scatter, point, None, None))
        scatter *= optimum.n_obs / optimum.df_resid if kind == "HC1" else 1
    else:
        factors, power = optimum.leverage_factors(kind), 1.0 if kind == "HC2" else 2.0
        scatter = sums.matrices(sums.total(rows, sums.scatter, point, factors, power))
        if np.isnan(scatter).any():
            raise InputError(
                "{kind} divides by 1 - leverage, and some row has leverage 1, as the only row of "
                "a level has. Find it with jaxreg.influence and drop it, or use `cov='HC1'`.",
                kind=kind,
            )
    outer = optimum.in_sums(optimum.observed_factors)
    # Gradients that sum to 0 at the optimum, as within a cluster that has its own coefficient, are
    # left with the rounding of the residuals and the distance from there.
    eps, noise = optimum.basis.eps, optimum.pearson / optimum.n_obs
    floor = 4 * optimum.excess + eps**0.8 * noise
    return Sandwich(optimum.observed_factors, outer.mT @ scatter @ outer, floor, tuple(counts))


def _classical(optimum: Optimum) -> Sandwich:
    """For a loss of the residual, that of errors which are alike in all rows, as Huber has it."""
    noise, identity, sample = optimum.noise, np.eye(optimum.n_params), optimum.sample
    if optimum.curvature is None:
        return Sandwich(optimum.factors, noise[:, None, None] * identity, 0 * noise)
    loss, (mean, variance) = sample.model.loss, optimum.curvature
    if loss.homogeneity is None or (sample.weighted and not sample.counts):
        raise InputError(
            "Nothing tells the variance of a row under this loss and weights, so it has no "
            "classical errors; use `cov='HC1'`."
        )
    if loss.corner is not None and loss.is_piecewise_linear:
        q = float(loss.corner.share)  # type: ignore[arg-type]
        noise = q * (1 - q) / mean / optimum.n_obs
    else:
        noise = noise * (1 + optimum.n_params / optimum.n_obs * variance / mean**2) ** 2
    return Sandwich(identity[None], (noise / mean)[:, None, None] * identity, 0 * noise)
