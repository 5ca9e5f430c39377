"""The paths of descents over the contours of their loss."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._data.options import Roles
from .._model.model import Model
from .._runtime.messages import InputError, listing
from .._runtime.modes import in_usual_modes
from ._canvas import add_legend, axes_for, short
from ._surface import Surface, by_name, first_of, recorded_path

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GRID, _CONTOURS = 32, 12
_MOST_FITS, _MOST_POINTS = 12, 2000
_FARTHEST = 4
"""A diverging path is followed this many times as far as from its start to its best point."""


@in_usual_modes
def descent_path(
    model: Model | Mapping[Any, Model],
    X: Any,
    y: Any = None,
    features: Sequence[Any] | None = None,
    *,
    weights: Any = None,
    offset: Any = None,
    exposure: Any = None,
    trials: Any = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Two coefficients at each step of a descent, over the contours of the loss on these rows.

    The contours hold all other coefficients, and the prediction at the features' means, where the
    best of the paths ends. A dot marks each end.

    Args:
        model: A fit with `track=True`, or a dict of them by their names in the legend. Of a model
            that holds many fits, the first twelve are drawn.
        X: The rows of the fit, with `y`, `weights` and `offset` as for `summarize`.
        features: Two names or positions, of which one may be "intercept": the linear prediction at
            the means. By default, the two coefficients that travel farthest in scaled units.
    """
    named = by_name(model)
    first = first_of(next(iter(named.values())))
    trails = {name: _trails(own, first) for name, own in named.items()}
    if not can_draw_path(first):
        raise ValueError("A path is drawn for one target, with two or more parameters.")
    surface, center = Surface(first, X, Roles(y, weights, offset, exposure, trials)), _center(first)

    def loss_at(thetas: np.ndarray) -> np.ndarray:
        return surface.at(thetas[..., :-1, None], thetas[..., -1] - thetas[..., :-1] @ center)

    every = [trail for own in trails.values() for trail in own]
    marks = np.vstack([trail[[0, -1]] for trail in every])
    best = marks[np.nan_to_num(loss_at(marks), nan=np.inf).argmin()]
    pair = _chosen(first, features, np.abs(best - marks[::2]).max(axis=0))
    # Equal reaches in standardized units show a bowl as round as it is.
    spread = np.asarray(surface.problem.moments.spread, float)[: len(center)]
    units = np.append(np.where(spread > 0, spread, 1), 1)[pair]
    reaches = ((np.abs(best - marks[::2])[:, pair] * units).max() or 1.0) / units
    spans = [
        _span(np.vstack(every)[:, j], best[j], reach)
        for j, reach in zip(pair, reaches, strict=True)
    ]
    grid = np.tile(best, (_GRID, _GRID, 1))
    grid[..., pair[0]], grid[..., pair[1]] = np.meshgrid(
        *(np.linspace(*span, _GRID) for span in spans)
    )
    labels = [f"coefficient of {short(name)}" for name in first.feature_names] + [
        "linear prediction at the means"
    ]
    ax = axes_for(ax, "Path of descent", labels[pair[0]], labels[pair[1]])
    _contours(ax, grid[..., pair[0]], grid[..., pair[1]], loss_at(grid))
    lines = [
        _draw(ax, own, pair, f"C{i}", 3 + len(trails) - i) for i, own in enumerate(trails.values())
    ]
    ax.set(xlim=spans[0], ylim=spans[1])
    if named is model:
        add_legend(ax, lines, named)
    return ax


def can_draw_path(model: Model) -> bool:
    return model.at_center.size == 1 and len(model.center) + model.provenance.intercept > 1


def _center(model: Model) -> np.ndarray:
    drift = 0 if model.covariance is None else np.asarray(model.covariance.drift)
    return (np.asarray(model.center, float) + drift) * model.provenance.intercept


def _trails(model: Model, first: Model) -> list[np.ndarray]:
    """For each fit, `(records, p + 1)`: the coefficients and the prediction at the centre."""
    if model.feature_names != first.feature_names:
        raise ValueError("These models have different features, so their paths share no plane.")
    coef, intercept = (part[:_MOST_FITS, ..., 0] for part in recorded_path(model))
    with np.errstate(all="ignore"):
        thetas = np.dstack([coef, intercept + coef @ _center(first)])
    return [trail[(np.abs(trail) < 1e100).all(axis=1)] for trail in thetas]


def _chosen(model: Model, features: Sequence[Any] | None, travel: np.ndarray) -> list[int]:
    names = [*model.feature_names, "intercept"]
    if features is None:
        farthest = np.argsort(-travel[:-1] * np.asarray(model.scaler.scale), kind="stable")
        return sorted([*farthest.tolist(), len(names) - 1][:2])
    known = names if model.provenance.intercept else names[:-1]
    places = {name: known.index(name) for name in known} | dict(enumerate(range(len(names) - 1)))
    pair = [] if isinstance(features, str) else [places.get(name, -1) for name in features]
    if len(set(pair)) != 2 or len(pair) != 2 or -1 in pair:
        raise InputError(
            "`features` must be two of {known}, or their positions, not {given!r}.",
            known=listing(known),
            given=features,
        )
    return pair


def _span(values: np.ndarray, best: float, reach: float) -> tuple[float, float]:
    low, high = np.clip(
        [values.min(), values.max()], best - _FARTHEST * reach, best + _FARTHEST * reach
    )
    low, high = min(low, best - 0.4 * reach), max(high, best + 0.4 * reach)
    return low - 0.08 * (high - low), high + 0.08 * (high - low)


def _contours(ax: "Axes", x: np.ndarray, y: np.ndarray, losses: np.ndarray) -> None:
    """At heights that would space them evenly on a bowl."""
    finite = losses[np.isfinite(losses)]
    if finite.size and (rise := np.quantile(finite, 0.95) - finite.min()) > 0:
        heights = finite.min() + rise * np.linspace(0, 1, _CONTOURS + 1)[1:] ** 2
        ax.contour(
            x, y, np.ma.masked_invalid(losses), heights, colors="0.75", linewidths=0.7, zorder=1
        )


def _draw(ax: "Axes", trails: list[np.ndarray], pair: list[int], color: str, height: int) -> Any:
    for trail in trails:
        # The first steps are the long ones, so all of those are kept.
        later = np.linspace(0, len(trail) - 1, _MOST_POINTS).astype(int)
        x, y = trail[np.union1d(np.arange(min(len(trail), _MOST_POINTS)), later)][:, pair].T
        (line,) = ax.plot(
            x, y, color=color, linewidth=1.2, alpha=0.9 if len(trails) == 1 else 0.4, zorder=height
        )
        ax.scatter(x[-1], y[-1], 18, color=color, edgecolor="white", linewidth=0.5, zorder=height)
    return line
