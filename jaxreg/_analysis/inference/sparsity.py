"""The bandwidth for the density of a quantile's residuals, which its errors depend on."""

from typing import Any

import numpy as np
from scipy import special

from ..._core.status import Status
from ..._runtime.messages import InputError
from . import sums
from .sample import Sample


def bandwidth_of(sample: Sample, point: sums.Evaluation, n_obs: float) -> np.ndarray:
    """Hall and Sheather's, for each target, in the units of the standardized problem."""
    model: Any = sample.model
    if not model.solver.converges or int(model.info.status) & Status.NOT_CONVERGED:
        raise InputError("A quantile's errors need its optimum; refit with `solver=None`.")
    if not sample.new.data.is_whole:
        raise InputError("A quantile's errors need all its residuals; pass a frame, not a stream.")
    q, z = float(model.loss.corner.share), special.ndtri(0.975)
    score = special.ndtri(q)
    width = (1.5 * z**2 * np.exp(-(score**2)) / (2 * np.pi) / (2 * score**2 + 1) / n_obs) ** (1 / 3)
    width = min(width, 0.99 * q, 0.99 * (1 - q))
    residuals, weights = np.asarray(sample.new.rows.map(sums.residuals, point), float).swapaxes(
        0, 1
    )
    how: Any = {"weights": weights, "method": "inverted_cdf"} if sample.weighted else {}
    low, high = np.quantile(residuals, [0.25, 0.75], axis=0, **how)
    if not (high - low > 1e-6).all():
        raise InputError(
            "Half of the rows lie on the fitted quantile, so the residuals have no density there, "
            "and the coefficients no standard errors."
        )
    spread = np.minimum((high - low) / 1.34, 1)
    return spread * (special.ndtri(q + width) - special.ndtri(q - width))
