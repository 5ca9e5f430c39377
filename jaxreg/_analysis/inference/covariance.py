"""The covariance of the coefficients: classical, robust to unequal variances, or clustered."""

from typing import NamedTuple

import numpy as np

from ..._data.options import check_choice
from ..._runtime.messages import InputError
from . import sums
from .optimum import Optimum, repeated

KINDS = ("classical", "HC0", "HC1", "HC2", "HC3", "cluster")


class Sandwich(NamedTuple):
    """For each target, `factors @ middle @ factors.T` along the directions of the basis."""

    factors: np.ndarray
    middle: np.ndarray
    floor: np.ndarray
    """For each target, the variance in `middle` that rounding alone could have made."""

    def of_terms(self, optimum: Optimum) -> np.ndarray:
        """That of the intercept and coefficients, over the basis's `units` and y's scale.

        It is NaN for a term whose variance is only rounding error.
        """
        terms = repeated(optimum.basis.in_terms, optimum.n_equations) @ self.factors
        matrices = terms @ self.middle @ terms.mT
        blank = matrices.diagonal(axis1=1, axis2=2) < self.floor[:, None] * (terms**2).sum(axis=2)
        return np.where(blank[:, :, None] | blank[:, None, :], np.nan, matrices)


def kind_of(cov: str, clustered: bool) -> str:
    check_choice("cov", cov, KINDS)
    if cov == "cluster" and not clustered:
        raise InputError("`cov='cluster'` needs `cluster`: a label for each row, or a column name.")
    if clustered and cov.startswith("HC"):
        raise InputError(
            "`cov={cov!r}` treats rows as independent; use `cov='cluster'` with `cluster`.", cov=cov
        )
    return "cluster" if clustered else cov


def covariance_of(optimum: Optimum, kind: str, clusters: tuple[np.ndarray, int] | None) -> Sandwich:
    """`clusters` is the scatter of their gradients, and their number."""
    if kind == "classical":
        noise = optimum.noise
        return Sandwich(optimum.factors, noise[:, None, None] * np.eye(optimum.n_params), 0 * noise)
    optimum.require_freedom()
    rows, point = optimum.rows, optimum.point
    if clusters is not None:
        scatter, count = clusters
        scatter *= count / (count - 1) * (optimum.n_obs - 1) / optimum.df_resid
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
    return Sandwich(optimum.observed_factors, outer.mT @ scatter @ outer, floor)
