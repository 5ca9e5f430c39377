"""Keeping single rows out of a saved model.

If a level or an indicator has one row, its covariances with the other columns are that row.
The means of all rows beside those of the other levels would give it away as well. So a file holds
the covariance and the scalers of the remaining rows, which serve for all other intervals.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ..._core.scaling import Scaler
from ..._solvers.training import Covariance
from ..model import Model
from ..null_space import null_space

_SLACK = 1e-3
"""Far above the rounding of a count, and far below one row more."""


def without_lone_rows(model: Model) -> Model:
    if model.covariance is None:
        return model
    model = jax.device_get(model)
    stacked = np.shape(model.center)[:-1]
    if not stacked:
        return _withholding(model)
    fits = [jax.tree.map(lambda a, i=i: a[i], model) for i in np.ndindex(stacked)]
    return jax.tree.map(
        lambda like, *each: np.reshape(each, np.shape(like)), model, *map(_withholding, fits)
    )


class _Rest:
    """The moments of the rows that are left. Weights are shares of that of all rows."""

    def __init__(self, model: Model, covariance: Covariance) -> None:
        self.center = np.asarray(model.center, float)
        self.drift, self.share = np.array(covariance.drift, float), float(covariance.share)
        scale = np.asarray(model.scaler.scale, float)[:, None]
        root = np.asarray(covariance.root, float) * scale
        basis, triangle = np.linalg.qr(root[:, root.any(axis=0)])
        self._factor = np.linalg.solve(triangle, basis.T).T * scale
        # The scatter is `_factor @ _factor.T` less `_removed.T @ _removed`.
        self._removed = np.zeros((len(scale) + 1, len(scale)))
        self._removed[0] = 0 if model.provenance.intercept else self.mean * self.share**0.5
        self._count = 1
        self.variances = ((self._factor**2).sum(axis=1) - self._removed[0] ** 2) / self.share

    @property
    def mean(self) -> np.ndarray:
        return self.center + self.drift

    def covariance_with(self, coef: np.ndarray) -> np.ndarray:
        """Of each feature with `X @ coef`."""
        used, removed = (
            np.flatnonzero(coef.reshape(len(coef), -1).any(axis=1)),
            self._removed[: self._count],
        )
        scatter = self._factor @ (self._factor[used].T @ coef[used])
        return (scatter - removed.T @ (removed[:, used] @ coef[used])) / self.share

    def remove(self, direction: np.ndarray, mean: float) -> None:
        """Take out the rows in which `X @ direction` is off by one, and by `mean` on average."""
        odds, row = abs(mean) / (1 - abs(mean)), self.covariance_with(direction) / mean
        self._removed[self._count] = (self.share * odds) ** 0.5 * row
        self._count += 1
        self.variances = (self.variances - odds * row**2) / (1 - abs(mean))
        self.drift -= odds * row
        self.share *= 1 - abs(mean)


def _lone_directions(model: Model, rest: _Rest, heaviest: float) -> Iterator[np.ndarray]:
    """Each direction that picks out a single row, which is then removed, and may leave another."""
    p, schema = len(rest.center), model.schema
    categories = schema.categories if schema else []
    is_level = np.zeros(p, bool)
    for term in categories:
        is_level[term.place] = True
    baselines = [term.place for term in categories if term.has_baseline]
    for _ in range(p):
        off = rest.center - np.round(rest.mean) + rest.drift
        is_indicator = is_level | (
            abs(rest.variances - abs(off) * (1 - abs(off))) <= _SLACK * abs(off)
        )
        means = np.append(off * is_indicator, [rest.mean[own].sum() - 1 for own in baselines])
        weights = abs(means) * rest.share
        lone = (
            (weights > 1e3 * np.finfo(float).eps)
            & (weights <= heaviest)
            & (abs(means) < 1 - _SLACK)
        )
        if not lone.any():
            return
        found, direction = int(lone.argmax()), np.zeros(p)
        direction[found if found < p else baselines[found - p]] = 1
        rest.remove(direction, means[found])
        yield direction


def _withholding(model: Model) -> Model:
    covariance, weight = model.covariance, float(model.info.weight)
    assert covariance is not None
    if not (
        covariance.heaviest > 0
        and 0 < weight < np.inf
        and np.isfinite(np.asarray(covariance.root)).all()
    ):
        return model
    rest, heaviest = _Rest(model, covariance), float(covariance.heaviest) / weight * (1 + _SLACK)
    directions = list(_lone_directions(model, rest, heaviest))
    if not directions:
        return model
    scale = np.asarray(model.scaler.scale, float)[:, None]
    lost = null_space(np.asarray(covariance.root) * scale, model.info.aliased) / scale
    hidden = np.column_stack([lost, *(_at_zero(model, rest, d) for d in directions)])
    if rest.share <= heaviest:  # What is left may be one row too.
        hidden, rest.drift, rest.variances = np.eye(len(scale)), 0 * rest.drift, 0 * rest.variances
    if model.provenance.scaling == "standard":
        model = _with_scalers_of(model, rest, covariance.residual_sd)
    root = _blind_to(hidden, covariance.root, np.asarray(model.scaler.scale, float)[:, None])
    dtype = covariance.root.dtype
    parts: Any = (
        np.asarray(part, dtype)[()]
        for part in (root, rest.drift, covariance.residual_sd, 0, rest.share)
    )
    information = None
    if covariance.information is not None:
        information = _blind_information(model, rest, hidden, scale).astype(dtype)
    return replace(model, covariance=Covariance(*parts, hidden.any(axis=1), information))  # type: ignore[call-arg]


def _blind_information(
    model: Model, rest: _Rest, hidden: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    """That of a GLM, about the means of the remaining rows. Along `hidden` they are all 0."""
    covariance: Any = model.covariance
    roots = np.array(covariance.information, float)
    if model.provenance.intercept:
        roots[:, 0] += (rest.drift - covariance.drift) @ roots[:, 1:]
    hidden, scale = np.pad(hidden, ((1, 0), (0, 0))), np.vstack([[1.0], scale])
    return np.array([_blind_to(hidden, root, scale) for root in roots])


def _at_zero(model: Model, rest: _Rest, direction: np.ndarray) -> np.ndarray:
    """Without an intercept, the direction less the columns that stand in for its usual value."""
    if model.provenance.intercept or not (usual := round(float(rest.mean @ direction))):
        return direction
    root: Any = model.covariance.root  # type: ignore[union-attr]
    constant = root @ (root.T @ (model.center + model.covariance.drift))  # type: ignore[union-attr]
    return direction - usual * np.where(abs(constant * model.scaler.scale) > 1e-9, constant, 0)


def _blind_to(hidden: np.ndarray, root: Any, scale: np.ndarray) -> np.ndarray:
    """A root that gives the same lengths to rows at right angles to `hidden`, and holds no more."""
    involved = hidden.any(axis=1)
    others = np.linalg.qr((hidden * scale)[involved], "complete")[0][:, hidden.shape[1] :]
    root = np.vstack([(root * scale)[~involved], others.T @ (root * scale)[involved]])
    triangle, n_apart = np.transpose(np.linalg.qr(root.T, "r")), int((~involved).sum())
    blind = np.zeros((len(scale), len(scale)))
    blind[~involved, : len(triangle)] = triangle[:n_apart]
    blind[involved, : len(triangle)] = others @ triangle[n_apart:]
    return blind / scale


def _with_scalers_of(model: Model, rest: _Rest, residual_sd: Any) -> Model:
    coef = np.asarray(model.coef, float).reshape(len(rest.center), -1)
    explained = (coef * rest.covariance_with(coef)).sum(axis=0) * rest.variances.any()
    y_variances = np.maximum(explained, 0) + np.square(residual_sd, dtype=float) / rest.share

    def scaler(like: Scaler, mean: np.ndarray, variances: np.ndarray) -> Scaler:
        varies = variances > 1e-9 * np.ravel(like.scale) ** 2
        parts = mean * model.provenance.intercept, 0 * mean, np.sqrt(np.where(varies, variances, 1))
        shift, remainder, scale = (
            np.asarray(a, like.scale.dtype).reshape(like.scale.shape)[()] for a in parts
        )
        return replace(like, shift=shift, remainder=remainder, scale=scale)  # type: ignore[arg-type]

    model = replace(model, scaler=scaler(model.scaler, rest.mean, rest.variances))
    if not model.loss.quadratic:
        return model
    y_scaler = scaler(model.y_scaler, np.ravel(model.at_center) + rest.drift @ coef, y_variances)
    loss = model.info.loss
    if np.isfinite(residual_sd).all():
        loss = np.mean((residual_sd / y_scaler.scale) ** 2, dtype=loss.dtype)
    return replace(
        model,
        y_scaler=y_scaler,
        info=replace(model.info, loss=loss),
    )
