"""The result of `summarize`, and how it looks at a terminal and in a notebook."""

import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..._data.terms import Label
from ..._model.display import Grid, Page, aligned, printable
from ..._model.model import Model, left_out_notes
from .wald import Test, wald_statistic

COLUMNS = pd.Index(["coef", "stderr", "statistic", "pvalue", "lower", "upper"])

type Figure = float | pd.Series
"""One number, or one for each of several targets."""

_FEW_CLUSTERS = 30
_LABELS = {
    "r2": "R² ({})",
    "r2_adjusted": "adjusted R² ({})",
    "r2_within": "within R²",
    "residual_sd": "residual deviation",
    "f_statistic": "F",
    "f_pvalue": "p-value of F",
    "deviance": "deviance",
    "null_deviance": "null deviance",
    "pseudo_r2": "pseudo-R²",
    "dispersion": "dispersion",
    "pearson_dispersion": "Pearson's dispersion",
    "log_likelihood": "log-likelihood",
    "aic": "AIC",
    "bic": "BIC",
}


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Summary:
    """Inference for a fit. Figures that its loss does not have are None."""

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
    n_clusters: int | tuple[int, ...] | None
    lags: int | None = None
    ratio: str | None = None
    """What `coef` and its limits are, if they are exponentiated."""
    rank: int
    df_model: int
    df_resid: float
    condition_number: float
    """Of the weighted design with its column of ones. It depends on the features' units."""
    vif: pd.Series
    """Each feature's variance inflation factor, which does not."""
    baseline: Label
    """For `Multinomial`, the class that the coefficients of the others are measured against."""
    deviance: "Figure | None" = None
    null_deviance: "Figure | None" = None
    pseudo_r2: "Figure | None" = None
    """McFadden's for classes and counts, and else the share of the null deviance explained."""
    dispersion: "Figure | None" = None
    pearson_dispersion: "Figure | None" = None
    """For counts: their variance over that which the model assumes."""
    log_likelihood: "Figure | None" = None
    aic: "Figure | None" = None
    bic: "Figure | None" = None
    residual_sd: "Figure | None" = None
    r2: "Figure | None" = None
    r2_adjusted: "Figure | None" = None
    r2_within: "Figure | None" = None
    """With absorbed effects, the share of what they leave that the features explain."""
    n_levels: dict[Any, int] | None = None
    """Those of each absorbed factor, in the rows that took part."""
    r2_centered: bool | None = None
    """Whether R² is against the mean of y, as it is with an intercept, or against 0."""
    f_statistic: "Figure | None" = None
    f_pvalue: "Figure | None" = None
    _coef: np.ndarray
    _matrices: np.ndarray
    _freedom: float | None
    _model: Model
    _means: dict[Any, float]

    @property
    def terms(self) -> pd.DataFrame:
        """`statistic df pvalue` of the test that all of a term's coefficients are 0."""
        count, width, places = len(self._matrices), len(self.table) // self._n_outputs, {}  # type: ignore[var-annotated]
        for term in self._model.coding.named.terms:
            places.setdefault(term.name, []).extend(
                range(width)[width - len(self.vif) :][term.place]
            )
        # A constant column has coefficient 0 by convention, and is no part of the test.
        counts = (self.identified.to_numpy() | (self._coef != 0)).reshape(count, -1)
        tests = []
        for coef, matrix, used in zip(
            self._coef.reshape(count, -1), self._matrices, counts, strict=True
        ):
            for own in places.values():
                at = np.add.outer(range(0, len(coef), width), own).ravel().astype(int)
                at = at[used[at]]
                statistic = wald_statistic(coef[at], matrix[np.ix_(at, at)]) if len(at) else np.nan
                tests.append(Test.of(statistic, len(at) or 1, self._freedom)[:3])
        index: Any = list(places)
        if count > 1:
            index = pd.MultiIndex.from_product([self.table.index.unique(0), index])
        return pd.DataFrame(tests, index, ["statistic", "df", "pvalue"])

    @property
    def covariance(self) -> pd.DataFrame:
        """Of the coefficients, never exponentiated. That between different targets is NaN."""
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
        if self.n_clusters is not None:
            errors = (
                f"errors from {' and '.join(f'{n:,}' for n in np.ravel(self.n_clusters))} clusters"
            )
        errors += "" if self.lags is None else f" with {self.lags} lags"
        fit = "Least squares" if self.r2 is not None else self.loss
        return (
            f"{fit}: {self.n_obs:,.12g} observations, {self.df_resid:,.12g} residual df, {errors}"
        )

    def _term_rows(self) -> list[list[Any]]:
        tail, depth = 50 * (1 - self.level), self.table.index.nlevels
        head = [
            self.ratio or "coef",
            "stderr",
            "t" if self.use_t else "z",
            "p",
            f"{tail:g}%",
            f"{100 - tail:g}%",
        ]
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
        hidden = (
            ("deviance", "null_deviance", "pseudo_r2", "dispersion") if self.r2 is not None else ()
        )
        for name, label in _LABELS.items():
            if (values := getattr(self, name)) is not None and name not in hidden:
                show = _chance if name == "f_pvalue" else "{:.7g}".format
                label = label.format("centred" if self.r2_centered else "uncentred")
                rows.append([label, *map(show, np.atleast_1d(values))])
        count = self._n_outputs if several else 1
        return [*rows, ["condition number", *[f"{self.condition_number:.4g}"] * count]]

    @property
    def _is_overdispersed(self) -> bool:
        if self.pearson_dispersion is None or self.df_resid <= 0:
            return False
        return bool(np.max(self.pearson_dispersion) > max(1.5, 1 + 4 / self.df_resid**0.5))

    def _notes(self) -> list[str]:
        notes = []
        if self.n_levels and self._model.fixed:
            levels = ", ".join(
                f"{name} ({count:,} levels)" for name, count in self.n_levels.items()
            )
            notes += [f"Absorbed: {levels}.", *left_out_notes(self._model.fixed)]
        if not self.identified.all():
            notes.append(
                "* Not identified: the column is constant or depends on others, so its coefficient "
                "is a convention and has no standard error."
            )
        if (self.identified & self.table["stderr"].isna()).any():
            notes.append(
                "† No test: these errors would be 0 but for rounding, as when a term rests on one "
                "row, or on whole clusters with too few others beside them. Two-way clusters can "
                "also make a variance negative."
            )
        if self.baseline is not None:
            notes.append(f"The odds are against the class {self.baseline!r}.")
        if self.cov == "classical" and self._is_overdispersed:
            other = ", or fit NegativeBinomial()" * (
                self.loss.startswith("Poisson") and not self.n_levels
            )
            notes.append(
                "The counts vary far more than the model assumes, so these errors are too small. "
                f"Use cov='HC1'{other}."
            )
        if self.n_clusters is not None and np.min(self.n_clusters) < _FEW_CLUSTERS:
            remedy = "" if self.use_t else " use_t=True widens the limits."
            notes.append(f"With so few clusters, the errors tend to be too small.{remedy}")
        if self.r2 is not None and np.any(self.r2 == 1):
            notes.append("The fit is perfect, so the errors and tests reflect only rounding.")
        return notes


def _chance(value: float) -> str:
    return "<1e-300" if value < 1e-300 else f"{value:.2g}" if value < 0.001 else f"{value:.3f}"
