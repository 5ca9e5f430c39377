"""How a model does on each row."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .._analysis.subsets import weights_of
from .._core.loss import Loss
from .._data.options import Roles
from .._model.model import Model, output_names
from .._model.row_figures import RowFigures, row_figures
from .._runtime.modes import in_usual_modes
from ._canvas import GUIDE, add_legend, as_written, axes_for, short

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_MOST_POINTS = 20_000
_BINS = 10


def predictions(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    offset: Any = None,
    exposure: Any = None,
    trials: Any = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Predicted against actual, for the complete rows. The arguments are those of `score`.

    For a classifier, each point is a tenth of the rows: their mean probability of a class against
    their share of it.
    """
    rows, weights = _rows_of(model, X, Roles(y, None, offset, exposure, trials))
    what = _target(model)
    labels = ("predicted probability", "observed share") if model.loss.classifies else None
    ax = axes_for(
        ax, "Predicted against actual", *labels or (f"predicted {what}", f"actual {what}")
    )
    _draw(ax, model, rows, rows.actual, weights)
    middle = float(np.median(rows.predicted))
    ax.axline((middle, middle), slope=1, **GUIDE)
    return ax


def residuals(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    offset: Any = None,
    exposure: Any = None,
    trials: Any = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Actual less predicted, against predicted. The arguments are those of `score`.

    Counts and amounts get deviance residuals, whose spread should not grow with the prediction,
    and classifiers the mean residual in each tenth of the rows.
    """
    rows, weights = _rows_of(model, X, Roles(y, None, offset, exposure, trials))
    kind, heights = (
        ("deviance residual", rows.deviance)
        if _has_deviance(model.loss)
        else ("residual", rows.response)
    )
    if model.transform is not None:
        kind, heights = f"residual of the {model.transform}", rows.working
    labels = ("predicted probability", "mean residual") if model.loss.classifies else None
    ax = axes_for(ax, "Residuals", *labels or (f"predicted {_target(model)}", kind))
    _draw(ax, model, rows, heights, weights)
    ax.axhline(0, **GUIDE)
    return ax


def influence(table: "pd.DataFrame", *, most: int = 3, ax: "Axes | None" = None) -> "Axes":
    """Standardized residual against leverage, with each point's area by its Cook's distance.

    `table` is the result of `jaxreg.influence`. The `most` influential rows are labelled.
    """
    if table.columns.nlevels > 1:
        raise ValueError("This table has several targets; pass one, as in table[name].")
    title = "Influence: area shows Cook's distance"
    ax = axes_for(ax, title, "leverage", "standardized residual")
    leverage, residual, distance = (
        table[["leverage", "standardized", "cooks_distance"]].to_numpy().T
    )
    # A row of leverage 1 is fitted exactly, whatever its y. None is more influential.
    residual, rank = np.nan_to_num(residual), np.nan_to_num(distance, nan=np.inf)
    largest = distance[np.isfinite(distance)].max(initial=0) or 1
    shown = _thinned(rank)
    areas = 6 + 300 * np.minimum(rank[shown] / largest, 1)
    ax.scatter(leverage[shown], residual[shown], areas, **_point_style(len(shown)))
    ax.axhline(0, **GUIDE)
    style: dict[str, Any] = {"xytext": (7, 5), "textcoords": "offset points", "fontsize": "small"}
    as_written(
        ax.annotate(short(table.index[row]), (leverage[row], residual[row]), **style)
        for row in np.argsort(-rank, kind="stable")[:most]
    )
    return ax


@in_usual_modes
def qq(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    offset: Any = None,
    exposure: Any = None,
    trials: Any = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Sorted deviance residuals against normal quantiles, with the line through their quartiles.

    For least squares those are the plain residuals, on the scale that was fitted.
    """
    from scipy.special import ndtri

    rows, _ = _rows_of(model, X, Roles(y, weights, offset, exposure, trials))
    ax = axes_for(
        ax,
        "Normal Q-Q",
        "normal quantile",
        "deviance residual" if _has_deviance(model.loss) or model.loss.classifies else "residual",
    )
    normal = ndtri((np.arange(len(rows.deviance)) + 0.5) / len(rows.deviance))
    shown, marks = _thinned(np.abs(normal)), []
    for own in np.sort(rows.deviance[:, :1] if model.loss.coupled else rows.deviance, axis=0).T:
        marks.append(ax.scatter(normal[shown], own[shown], 14, **_point_style(len(shown))))
        low, high = np.quantile(own, [0.25, 0.75])
        ax.axline((0, (low + high) / 2), slope=(high - low) / (2 * ndtri(0.75)), **GUIDE)
    if len(marks) > 1:
        add_legend(ax, marks, output_names(model))
    return ax


def _rows_of(model: Model, X: Any, roles: Roles) -> tuple[RowFigures, np.ndarray]:
    """With their weights, which include any trials."""
    new, figures = row_figures(model, X, roles)
    rows = RowFigures(*map(np.asarray, figures))
    if not len(rows.actual):
        raise ValueError("X has no complete rows to draw.")
    return rows, weights_of(new.data.outline)


def _target(model: Model) -> str:
    names = output_names(model)
    return short(names[0]) if len(names) == 1 else "value"


def _has_deviance(loss: Loss) -> bool:
    return loss.is_likelihood and not loss.classifies and not loss.quadratic


def _draw(
    ax: "Axes", model: Model, rows: RowFigures, heights: np.ndarray, weights: np.ndarray
) -> None:
    marks: list[Any] = []
    for x, y, residual in zip(rows.predicted.T, heights.T, rows.deviance.T, strict=True):
        if model.loss.classifies:
            order = np.argsort(x)
            order = order[weights[order] > 0]
            bins = np.array_split(order, min(_BINS, len(order)))
            means = [np.average([x[own], y[own]], axis=1, weights=weights[own]) for own in bins]
            marks += ax.plot(*np.transpose(means), "o-")
        else:
            shown = _thinned(np.abs(residual))
            marks.append(ax.scatter(x[shown], y[shown], 14, **_point_style(len(shown))))
    if len(marks) > 1:
        add_legend(ax, marks, output_names(model))


def _thinned(interest: np.ndarray) -> np.ndarray:
    """Of too many rows, some spread evenly and the most interesting, so that no outlier hides."""
    if len(interest) <= _MOST_POINTS:
        return np.arange(len(interest))
    # A fixed stride could fall in step with a cycle in the rows; the golden ratio cannot.
    even = (np.arange(_MOST_POINTS) * (5**0.5 - 1) / 2 % 1 * len(interest)).astype(np.intp)
    return np.union1d(even, np.argpartition(-interest, 50)[:50])


def _point_style(count: int) -> dict[str, Any]:
    return {"alpha": float(np.clip(20 / count**0.5, 0.2, 0.7)), "lw": 0, "rasterized": count > 2000}
