"""`compare`: models side by side."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..._model.display import printable
from .hypotheses import require_summary
from .summary import Summary

_FIGURES = {
    "n_obs": "observations",
    "r2": "R²",
    "r2_adjusted": "adjusted R²",
    "r2_within": "within R²",
    "pseudo_r2": "pseudo-R²",
    "log_likelihood": "log-likelihood",
    "aic": "AIC",
    "bic": "BIC",
}


class Comparison(pd.DataFrame):
    """A DataFrame whose LaTeX is escaped by default, as its HTML is."""

    @property
    def _constructor(self) -> type:
        return Comparison

    def to_latex(self, *args: Any, escape: Any = True, **options: Any) -> Any:
        return super().to_latex(*args, escape=escape, **options)


def compare(
    summaries: Mapping[Any, Summary], *, digits: int = 4, stars: bool = True
) -> pd.DataFrame:
    """A column for each summary: each coefficient with its error in brackets, and then its figures.

    The cells are text, with `digits` significant digits. One, two and three stars mark p-values
    below 0.05, 0.01 and 0.001.
    """
    if not isinstance(summaries, Mapping):
        summaries = {f"({i + 1})": summary for i, summary in enumerate(summaries)}
    terms, figures = {}, {}
    for name, summary in summaries.items():
        require_summary(summary)
        terms[name], figures[name] = _terms(summary, digits, stars), _figures(summary, digits)
    order = [*_FIGURES.values(), "absorbed", "loss", "errors", "shown as"]
    lower = pd.DataFrame(figures).reindex(order).dropna(how="all")
    table = pd.concat([pd.DataFrame(terms), lower]).fillna("")
    return Comparison(table.rename(columns=lambda n: printable(n) if isinstance(n, str) else n))


def _terms(summary: Summary, digits: int, stars: bool) -> dict[str, str]:
    cells = {}
    for label, coef, stderr, _, pvalue, *_ in summary.table.itertuples():
        name = printable(":".join(map(str, label)) if isinstance(label, tuple) else label)
        marks = "*" * sum(stars and pvalue < level for level in (0.05, 0.01, 0.001))
        error = "no error" if np.isnan(stderr) else _number(stderr, digits)
        cells[name] = f"{_number(coef, digits)}{marks} ({error})"
    return cells


def _figures(summary: Summary, digits: int) -> dict[str, str | None]:
    cells: dict[str, str | None] = {
        "loss": summary.loss,
        "errors": summary.cov,
        "shown as": summary.ratio,
    }
    cells["absorbed"] = printable(", ".join(map(str, summary.n_levels or ()))) or None
    for name, label in _FIGURES.items():
        if (values := getattr(summary, name)) is not None and (
            name != "pseudo_r2" or summary.r2 is None
        ):
            form = ".12g" if name == "n_obs" else f".{digits}f" if "r2" in name else ".2f"
            cells[label] = ", ".join(format(value, form) for value in np.ravel(values))
    return cells


def _number(value: float, digits: int) -> str:
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e12 else f"{value + 0:.{digits}g}"
