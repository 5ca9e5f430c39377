"""Wald's test that some estimates are all 0."""

from typing import NamedTuple

import numpy as np
from scipy import special


class Test(NamedTuple):
    """An F test if it has `df_resid`, and else a χ² test."""

    statistic: float
    df: int
    pvalue: float
    df_resid: float | None = None

    @classmethod
    def of(cls, chi_squared: float, df: int, df_resid: float | None) -> "Test":
        if df_resid is None:
            return cls(chi_squared, df, float(special.chdtrc(df, chi_squared)))
        f = chi_squared / df
        return cls(f, df, float(special.fdtrc(df, df_resid, f)), df_resid)

    def __repr__(self) -> str:
        name = f"χ²({self.df})" if self.df_resid is None else f"F({self.df}, {self.df_resid:.12g})"
        return f"{name} = {self.statistic:.6g}, p = {self.pvalue:.3g}"


def wald_statistic(
    estimates: np.ndarray, covariance: np.ndarray, floor: float = 0, eps: float = 2.0**-52
) -> float:
    """NaN if some direction has no variance but rounding's, as with too few clusters."""
    try:
        lower = np.linalg.cholesky(np.asarray_chkfinite(covariance))
    except ValueError:
        return np.nan
    if not (np.diag(lower) ** 2 > eps**0.7 * np.diag(covariance) + floor).all():
        return np.nan
    return float((np.linalg.solve(lower, estimates) ** 2).sum())
