"""The true loss on some rows at any parameters, in the units of `info.history`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .._analysis.tuning.sweeps import losses_on, padded
from .._core.status import Status
from .._data.centring import Origin
from .._data.options import DataOptions, Roles
from .._model.model import Model
from .._model.new_rows import data_for, usual_missing
from .._model.task import Request, Task
from .._runtime.messages import InputError
from .._runtime.modes import eagerly
from .._solvers.problem import Coefficients, center_of
from .._solvers.solver import Run

_AT_ONCE = 128


def by_name(models: Model | Mapping[Any, Model]) -> Mapping[Any, Model]:
    named = models if isinstance(models, Mapping) else {"training": models}
    if not named or not all(isinstance(m, Model) and m.solver.stepwise for m in named.values()):
        raise ValueError("Only a fit by solver=GradientDescent(...) records its steps.")
    return named


def first_of(model: Model) -> Model:
    """The first fit, if it holds many."""
    stacked = np.ndim(model.center) - 1
    return model[(0,) * stacked] if stacked else model


def recorded_path(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients as `(fits, records, p, k)`, and the intercepts likewise."""
    if (path := model.info.path) is None:
        raise ValueError("This model has no path; fit it with GradientDescent(..., track=True).")
    *stacked, p = model.center.shape
    coef = np.asarray(path.coef, float).reshape(
        int(np.prod(stacked)), path.coef.shape[len(stacked)], p, -1
    )
    return coef, np.asarray(path.intercept, float).reshape(*coef.shape[:2], -1)


class Surface:
    """The loss of one model on some rows, as a function of its parameters."""

    def __init__(self, model: Model, X: Any, roles: Roles) -> None:
        self.model = model = first_of(model)
        options = DataOptions(roles, missing=usual_missing(model))
        with eagerly(np.float64):
            data = data_for(model, X, options, has_weights=True).measured(
                model.loss, model.at_center.size, False
            )
        if model.provenance.weighted and data.outline.weights is None:
            raise InputError(
                "The fit had weights, and its loss depends on them; pass the same `weights`."
            )
        self.task = Task.of(
            data, Request(model.loss.refreshed(), intercept=model.provenance.intercept), Run()
        )
        self.task = replace(self.task, placement=replace(self.task.placement, origin=Origin()))
        with self.task.placement.scope():
            self.rows = data.rows(self.task.placement)
            self.problem = self.task.problem(self.task.statistics(self.rows))

    def at(self, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        """For parameters in original units, with the same leading axes."""
        placement, moments = self.task.placement, self.problem.moments
        shape, coef = (
            coef.shape[:-2],
            placement.columns.padded(coef.reshape(-1, *coef.shape[-2:]), 1),
        )
        intercept = intercept.reshape(len(coef), -1)
        parts = []
        with placement.scope(), np.errstate(all="ignore"):
            at_center = intercept + np.asarray(center_of(self.problem), float) @ coef
            for start in range(0, len(coef), _AT_ONCE):
                own: Any = (
                    padded(part[start : start + _AT_ONCE]).astype(placement.dtype)
                    for part in (coef, intercept, at_center)
                )
                losses = losses_on(self.rows, moments, self.problem, Coefficients(*own))
                parts.append(losses[: len(coef) - start])
            return self._as_recorded(np.concatenate(parts)).reshape(shape)

    def least(self) -> float | None:
        """With no penalty. None if there is no such optimum."""
        with self.task.placement.scope():
            best = self.task.fit()
        if int(best.info.status) & ~int(Status.RANK_DEFICIENT):
            return None
        return float(
            self.at(np.asarray(best.coef).reshape(len(best.center), -1), np.ravel(best.intercept))
        )

    def _as_recorded(self, losses: np.ndarray) -> np.ndarray:
        loss, scale = self.model.loss, np.ravel(np.asarray(self.model.y_scaler.scale, float))
        return (1 + loss.quadratic) * (losses / scale ** (loss.homogeneity or 0)).mean(axis=-1)
