"""The coefficients of one fit, and along a penalty."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .._model.model import Model, output_names
from .._model.new_rows import require_one_model
from ._canvas import GUIDE, add_legend, as_written, axes_for, short
from ._losses import scale_alphas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from .._analysis.inference.summary import Summary
    from .._analysis.tuning.paths import Path


def coefficients(
    fitted: "Model | Summary", *, scaled: bool = True, most: int = 25, ax: "Axes | None" = None
) -> "Axes":
    """The largest coefficients as bars, without the intercept.

    Args:
        fitted: A model, or its `Summary`, which is drawn in original units with its limits.
        scaled: Whether a model's coefficients are those of the scaled features, which can be
            compared with each other, and not those in original units.
        most: How many features to show.
    """
    if isinstance(fitted, Model):
        require_one_model(fitted)
        names, outputs, reach = fitted.feature_names, output_names(fitted), None
        values = _in_units(fitted, fitted.coef, scaled)
        label = _label(fitted, scaled)
    else:
        table, names = fitted.table, tuple(fitted.vif.index)
        outputs = list(table.index.unique(0)) if table.index.nlevels > 1 else [""]
        values, upper = (
            table[column]
            .to_numpy()
            .reshape(len(outputs), -1)
            .T[len(table) // len(outputs) - len(names) :]
            for column in ("coef", "upper")
        )
        if fitted.ratio:
            values, upper = np.log(values), np.log(upper)
        reach, label = upper - values, f"coefficient, with {100 * fitted.level:g}% limits"
    shown = _largest(values, most)
    part = f": the largest {len(shown)} of {len(names):,}" if len(shown) < len(names) else ""
    ax = axes_for(ax, f"Coefficients{part}", label, "")
    places, height = np.arange(len(shown)), 0.8 / len(outputs)
    bars = [
        ax.barh(
            places - 0.4 + (k + 0.5) * height,
            values[shown, k],
            height,
            xerr=None if reach is None else reach[shown, k],
        )
        for k in range(len(outputs))
    ]
    ax.axvline(0, **GUIDE)
    ax.set_yticks(places, [short(names[j]) for j in shown], fontsize="small")
    ax.set_ylim(len(shown) - 0.4, -0.6)
    as_written(ticks := ax.get_yticklabels())
    ax.set_yticks(places, [tick.get_text() for tick in ticks])  # Or drawing would undo changes.
    if len(outputs) > 1:
        add_legend(ax, bars, outputs)
    return ax


def path(fits: "Path", *, scaled: bool = True, most: int = 10, ax: "Axes | None" = None) -> "Axes":
    """Each coefficient against alpha. The `most` largest are named, and the others are grey.

    `fits` is the result of `fit_path`, or the `.path` of a cross-validation.
    """
    model, order = fits[0], np.argsort(fits.alphas)
    alphas, outputs = fits.alphas[order], output_names(model)
    values = _in_units(model, fits.coef, scaled)[order].reshape(len(alphas), -1)
    names = [
        f"{name}: {output}" if len(outputs) > 1 else name
        for name in model.feature_names
        for output in outputs
    ]
    ax = axes_for(ax, "Penalty path", "alpha", _label(model, scaled))
    active = int(np.nan_to_num(values).any(axis=0).sum())
    named, others = np.split(_largest(values.T, max(active, 1)), [most])
    ax.plot(alphas, values[:, others], color="0.8", linewidth=0.7)
    ax.axhline(0, **GUIDE)
    scale_alphas(ax, alphas)
    lines = ax.plot(alphas, values[:, named])
    add_legend(ax, lines, [names[j] for j in named], loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _in_units(model: Model, coef: Any, scaled: bool) -> np.ndarray:
    """With an axis for the targets or classes."""
    values = np.asarray(coef, float)
    values = values[..., None] if model.coef.ndim == 1 else values
    return values * np.asarray(model.scaler.scale)[:, None] if scaled else values


def _label(model: Model, scaled: bool) -> str:
    scaled = scaled and model.provenance.scaling is not None
    return "coefficient of the scaled feature" if scaled else "coefficient"


def _largest(values: np.ndarray, most: int) -> np.ndarray:
    if most < 1:
        raise ValueError(f"most must be at least 1, not {most}.")
    return np.argsort(-np.abs(np.nan_to_num(values)).max(axis=1), kind="stable")[:most]
