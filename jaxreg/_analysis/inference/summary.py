"""The result of `summarize`, and how it looks at a terminal and in a notebook."""

import textwrap
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ..._data.terms import Label
from ..._model.display import Grid, Page, aligned, printable

COLUMNS = pd.Index(["coef", "stderr", "statistic", "pvalue", "lower", "upper"])

Figure: TypeAlias = "float | pd.Series"
"""One number, or one for each of several targets."""

_FEW_CLUSTERS = 30
_LABELS = {
    "r2": "R² ({})",
    "r2_adjusted": "adjusted R² ({})",
    "residual_sd": "residual deviation",
    "f_statistic": "F",
    "f_pvalue": "p-value of F",
    "deviance": "deviance",
    "dispersion": "dispersion",
    "log_likelihood": "log-likelihood",
    "aic": "AIC",
    "bic": "BIC",
}


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Summary:
    """Inference for a fit. Figures that only least squares has are None for a GLM."""

    table: pd.DataFrame
    """`coef stderr statistic pvalue lower upper` for each term, with the intercept first. Several
    targets or classes make an outer level of the index. A term that the data does not determine
    has NaN for all but `coef`."""
    identified: pd.Series
    """Which rows of `table` the data determines."""
    loss: str
    formula: str | None = None
    cov: str
    level: float
    use_t: bool
    """Whether `statistic` is compared with Student's t, and not the normal distribution."""
    n_obs: float
    """The rows whose weight is not 0, or the sum of weights that are counts."""
    n_clusters: int | None
    rank: int
    df_model: int
    df_resid: float
    condition_number: float
    """Of the weighted design with its column of ones. It depends on the features' units."""
    vif: pd.Series
    """Each feature's variance inflation factor, which does not."""
    baseline: Label
    """For `Multinomial`, the class that the coefficients of the others are measured against."""
    deviance: Figure
    dispersion: Figure
    log_likelihood: Figure
    aic: Figure
    bic: Figure
    residual_sd: "Figure | None" = None
    r2: "Figure | None" = None
    r2_adjusted: "Figure | None" = None
    r2_centered: bool | None = None
    """Whether R² is against the mean of y, as it is with an intercept, or against 0."""
    f_statistic: "Figure | None" = None
    f_pvalue: "Figure | None" = None
    _matrices: np.ndarray

    @property
    def covariance(self) -> pd.DataFrame:
        """Of the coefficients in `table`. That between different targets is NaN."""
        count, size, _ = self._matrices.shape
        whole = np.full((count, size, count, size), np.nan)
        whole[range(count), :, range(count)] = self._matrices
        return pd.DataFrame(whole.reshape(count * size, -1), self.table.index, self.table.index)

    def __repr__(self) -> str:
        terms = aligned(self._term_rows(), left=self.table.index.nlevels)
        notes = [line for note in self._notes() for line in textwrap.wrap(printable(note), 80)]
        formula = [printable(" ".join(self.formula.split()))] if self.formula else []
        parts = [[self._title(), *formula], terms, aligned(self._figure_rows()), notes]
        return "\n\n".join("\n".join(lines) for lines in parts if lines)

    def _repr_html_(self) -> str:
        terms = Grid(self._term_rows(), labels=self.table.index.nlevels)
        figures = Grid(self._figure_rows(), isinstance(self.aic, pd.Series))
        return Page(self._title(), [terms, figures], self._notes(), self.formula).html()

    def _title(self) -> str:
        errors = self.cov + " errors"
        errors = errors if self.n_clusters is None else f"errors from {self.n_clusters:,} clusters"
        fit = "Least squares" if self.r2 is not None else self.loss
        return (
            f"{fit}: {self.n_obs:,.12g} observations, {self.df_resid:,.12g} residual df, {errors}"
        )

    def _term_rows(self) -> list[list[Any]]:
        tail, depth = 50 * (1 - self.level), self.table.index.nlevels
        head = ["coef", "stderr", "t" if self.use_t else "z", "p", f"{tail:g}%", f"{100 - tail:g}%"]
        rows: list[list[Any]] = [[""] * depth + head + ["VIF"]]
        inflation = [""] * (len(self.table) // self._n_outputs - len(self.vif))
        inflation += [f"{value:.3g}" for value in self.vif]
        lines = zip(
            self.table.index,
            self.table.to_numpy(),
            inflation * self._n_outputs,
            self.identified,
            strict=True,
        )
        for label, (coef, stderr, statistic, pvalue, lower, upper), vif, identified in lines:
            cells = [
                f"{stderr:.4g}",
                f"{statistic:.2f}" if abs(statistic) < 1e6 else f"{statistic:.2g}",
            ]
            cells += [_chance(pvalue), f"{lower:.6g}", f"{upper:.6g}", vif]
            cells = ["†" if identified else "*", *[""] * 5] if np.isnan(stderr) else cells
            rows.append([*(label if depth > 1 else [label]), f"{coef:.6g}", *cells])
        return rows

    @property
    def _n_outputs(self) -> int:
        index = self.table.index
        return 1 if index.nlevels == 1 else index.get_level_values(0).nunique()

    def _figure_rows(self) -> list[list[Any]]:
        several = isinstance(self.aic, pd.Series)
        rows: list[list[Any]] = [["", *self.aic.index]] if isinstance(self.aic, pd.Series) else []
        hidden = ("deviance", "dispersion") if self.r2 is not None else ()
        for name, label in _LABELS.items():
            if (values := getattr(self, name)) is not None and name not in hidden:
                show = _chance if name == "f_pvalue" else "{:.7g}".format
                label = label.format("centred" if self.r2_centered else "uncentred")
                rows.append([label, *map(show, np.atleast_1d(values))])
        count = self._n_outputs if several else 1
        return [*rows, ["condition number", *[f"{self.condition_number:.4g}"] * count]]

    def _notes(self) -> list[str]:
        notes = []
        if not self.identified.all():
            notes.append(
                "* Not identified: the column is constant or depends on others, so its coefficient "
                "is a convention and has no standard error."
            )
        if (self.identified & self.table["stderr"].isna()).any():
            notes.append(
                "† No test: these errors would be 0 but for rounding, as when a term rests on one "
                "row, or on whole clusters with too few others beside them."
            )
        if self.baseline is not None:
            notes.append(f"Coefficients are log odds against the class {self.baseline!r}.")
        if self.n_clusters is not None and self.n_clusters < _FEW_CLUSTERS:
            remedy = "" if self.use_t else " use_t=True widens the limits."
            notes.append(f"With so few clusters, the errors tend to be too small.{remedy}")
        if self.r2 is not None and np.any(self.r2 == 1):
            notes.append("The fit is perfect, so the errors and tests reflect only rounding.")
        return notes


def _chance(value: float) -> str:
    return "<1e-300" if value < 1e-300 else f"{value:.2g}" if value < 0.001 else f"{value:.3f}"
