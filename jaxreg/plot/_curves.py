"""The loss at each step of a descent."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.status import FAILED
from .._data.options import Roles
from .._model.model import Model
from .._runtime.modes import in_usual_modes
from ._canvas import add_legend, axes_for
from ._surface import Surface, by_name, first_of, recorded_path

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_HEADROOM = 100
"""How far above its start a curve is followed: a diverging one must not flatten the rest."""
_FEWEST_ROWS, _MOST_ROWS = 128, 8192
"""How many rows' losses one point of an estimated curve is the mean of."""
_MOST_POINTS, _MOST_FITS = 256, 64
"""At how many records, and for how many fits, the true loss is found."""


@in_usual_modes
def loss_curves(
    models: Model | Mapping[Any, Model],
    *,
    X: Any = None,
    y: Any = None,
    weights: Any = None,
    offset: Any = None,
    exposure: Any = None,
    trials: Any = None,
    band: float = 0.8,
    ax: "Axes | None" = None,
) -> "Axes":
    """The loss on all rows at each step of gradient descent, with the validation loss dashed.

    A mini-batch run records only the loss of each batch, so its curve is an estimate: their mean
    over the fits and over nearby steps, and no less than is possible. The least possible loss is a
    dotted line, where it is known.

    Args:
        models: A model, or a dict of them by their names in the legend. A model may hold many
            fits, as from `jax.vmap` over keys.
        X: The rows of the fit, with `y`, `weights` and `offset` as for `summarize`. With them, a
            run that had `track=True` gets its true loss, and any model its least loss.
        band: The share of many fits that lie within the band at each step.
    """
    if not 0 <= band <= 1:
        raise ValueError(f"band must be from 0 to 1, not {band}.")
    named = by_name(models)
    if not all(np.size(model.info.history) for model in named.values()):
        raise ValueError("This descent took no steps, so it has no curve.")
    ax = axes_for(ax, "Loss curve", "step", "loss, in scaled units")
    lines, names, starts = [], [], []
    optima: list[float] = []
    for name, model in named.items():
        surface = (
            None if X is None else Surface(model, X, Roles(y, weights, offset, exposure, trials))
        )
        every, watched = model.solver.record_every, model.info.validation_history  # type: ignore[attr-defined]
        least = _least_loss(model, surface)
        records, losses, middle = _losses_of(model, surface, -np.inf if least is None else least)
        lines.append(line := _curve(ax, records * every, losses, band, middle))
        names.append(name)
        starts.append(_by_fit(model.info.history)[:, 0])
        if np.size(watched):
            style = {"color": line.get_color() if len(named) > 1 else None, "linestyle": "--"}
            lines.append(
                _curve(
                    ax, np.arange(watched.shape[-1]) * every, _by_fit(watched), band, None, **style
                )
            )
            names.append(f"{name}, validation" if named is models else "validation")
        if least is not None and not np.isclose(least, optima, rtol=1e-3).any():
            optima.append(least)
    lowest = ax.dataLim.y0
    optima = [least for least in optima if least > 1e-6 * lowest]  # A log scale has no 0.
    guides = [ax.axhline(least, color="0.2", linestyle=":", linewidth=1.2) for least in optima]
    if (bottom := min([lowest, *optima])) > 0:
        top = min(ax.dataLim.y1, _HEADROOM * np.nanmax(np.concatenate(starts)))
        if top > 10 * bottom:
            ax.set_ylim(bottom / 1.2, top * 1.2)
            ax.set_yscale("log")
    lines, names = lines + guides[:1], names + ["optimum"] * bool(guides)
    if len(lines) > 1 or named is models:
        add_legend(ax, lines, names, loc="upper right")
    return ax


def _by_fit(history: Any) -> np.ndarray:
    # Scales and quantiles overflow on a diverging fit.
    return np.clip(np.asarray(history, float).reshape(-1, np.shape(history)[-1]), -1e100, 1e100)


def _losses_of(
    model: Model, surface: Surface | None, least: float
) -> tuple[np.ndarray, np.ndarray, Any]:
    """Some records' numbers, each fit's loss there, and a better middle than the median, if any."""
    history, solver = _by_fit(model.info.history), model.solver
    size = solver.batch_on(int(np.max(model.info.n_rows)))  # type: ignore[attr-defined]
    if size is not None and surface is not None and model.info.path is not None:
        coef, intercept = (part[:_MOST_FITS] for part in recorded_path(model))
        count = np.isfinite(intercept).any(axis=(0, 2)).nonzero()[0].max(initial=0) + 1
        spaced = [space(1, count, _MOST_POINTS // 2) for space in (np.linspace, np.geomspace)]
        records = np.unique(np.concatenate(spaced).round().astype(int)) - 1
        return records, _by_fit(surface.at(coef[:, records], intercept[:, records])), None
    records = np.arange(history.shape[1])
    if size is None:
        return records, history, None
    # Most batches have a loss below the mean, so their median would beat the optimum.
    sound = np.ravel(model.info.status) & FAILED == 0
    each, (mean,) = (
        _smoothed(history[:, None], size),
        _smoothed(history[None, sound | ~sound.any()], size),
    )
    return records, np.maximum(each, least), np.maximum(mean, least)


def _smoothed(losses: np.ndarray, batch_size: int) -> np.ndarray:
    """For `(curves, fits, records)`, the mean over the fits and over a window about each record.

    The window widens as the run goes on, when the loss changes more slowly.
    """
    known, records = ~np.isnan(losses), np.arange(losses.shape[2])
    rows = 2 * batch_size * losses.shape[1]
    reach = np.clip(records // 4, _FEWEST_ROWS // rows, _MOST_ROWS // rows)
    first, last = np.maximum(records - reach, 0), np.minimum(records + reach + 1, len(records))

    def within(values: np.ndarray) -> np.ndarray:
        sums = np.pad(values.sum(axis=1).cumsum(axis=1), ((0, 0), (1, 0)))
        return np.where(reach > 0, sums[:, last] - sums[:, first], values.sum(axis=1))

    return np.where(
        known.any(axis=1), within(np.nan_to_num(losses)) / np.maximum(within(known), 1), np.nan
    )


def _curve(
    ax: "Axes", steps: np.ndarray, losses: np.ndarray, band: float, middle: Any, **style: Any
) -> Any:
    recorded = np.flatnonzero(~np.isnan(losses).all(axis=0))
    # NaN, which follows a fit's last step, sorts last. `nanquantile` would loop over the steps.
    ranked = np.sort(losses[:, recorded], axis=0)
    places = np.outer([0.5 - band / 2, 0.5, 0.5 + band / 2], (~np.isnan(ranked)).sum(axis=0) - 1)
    below, above = (
        np.take_along_axis(ranked, f(places).astype(int), 0) for f in (np.floor, np.ceil)
    )
    low, median, high = below + places % 1 * (above - below)
    (line,) = ax.plot(
        steps[recorded], median if middle is None else middle[recorded], linewidth=1.3, **style
    )
    if len(losses) > 1:
        ax.fill_between(steps[recorded], low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    return line


def _least_loss(model: Model, surface: Surface | None) -> float | None:
    """A penalised run does not aim at it. Otherwise the gap may tell it, or else the rows."""
    if model.penalty is not None:
        return None
    if surface is not None:
        return surface.least()
    one, count = first_of(model), np.size(model.info.loss)
    null = 0.0  # Any other loss has a gap of 0, or none.
    if one.loss.quadratic and one.state is not None:
        mean, spread = np.asarray(one.state.fingerprint.targets, float).reshape(-1, 2).T
        null = np.mean(
            (spread**2 + mean**2 * (not one.provenance.intercept))
            / np.asarray(one.y_scaler.scale, float) ** 2
        )
    loss, gap = (
        np.asarray(part, float).reshape(count) for part in (model.info.loss, model.info.gap)
    )
    near = np.isfinite(loss) & (gap < 10)
    least = loss[near] - gap[near] * null
    is_shared = near.any() and least.min() > 1e-6 * null and np.allclose(least, least[0], rtol=1e-3)
    return float(np.median(least)) if is_shared else None
