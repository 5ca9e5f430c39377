"""The held-out loss along a penalty."""

from typing import TYPE_CHECKING

import numpy as np

from ._canvas import GUIDE, add_legend, axes_for

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from .._analysis.tuning.validation import CrossValidation


def cross_validation(result: "CrossValidation", *, ax: "Axes | None" = None) -> "Axes":
    """The held-out loss at each alpha within one standard error, and the two alphas to choose."""
    ax = axes_for(ax, "Cross-validation", "alpha", "mean held-out loss")
    order = np.argsort(result.alphas)
    alphas, mean, stderr = (a[order] for a in (result.alphas, result.mean_loss, result.stderr))
    (line,) = ax.plot(alphas, mean, marker=".", markersize=4)
    ax.fill_between(alphas, mean - stderr, mean + stderr, color=line.get_color(), alpha=0.2, lw=0)
    best = ax.axvline(result.best_alpha, **GUIDE)
    simplest = ax.axvline(result.alpha_1se, **GUIDE)
    simplest.set_linestyle(":")
    scale_alphas(ax, alphas)
    names = f"best: {result.best_alpha:.3g}", f"within one error: {result.alpha_1se:.3g}"
    add_legend(ax, [best, simplest], names, loc="upper left")
    return ax


def scale_alphas(ax: "Axes", alphas: np.ndarray) -> None:
    """A log scale, which keeps a place for an alpha of 0."""
    if alphas.min() > 0:
        ax.set_xscale("log")
    elif alphas.max() > 0:
        ax.set_xscale("symlog", linthresh=alphas[alphas > 0].min())
