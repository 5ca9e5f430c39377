"""Running a job on its data, in the way that suits where the rows are."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from .._core.pytrees import is_traced
from .._core.rows import ArrayRows
from .._core.status import Status
from .._data.host import HostRows
from .._data.placement import Placement, place
from .._data.table import heaviest_of
from .._solvers.problem import pose
from .._solvers.training import Fitted, InvalidRows, Job, train
from .inputs import Data
from .model import Model, current_provenance
from .origins import Origin
from .streams.data import FLOAT64, StreamData
from .streams.training import train_on_stream
from .ties import with_ties_settled


def placement_of(data: Data, job: Job, *others: Any) -> Placement:
    if isinstance(data, StreamData):
        return FLOAT64
    y: Any = data.table.y
    goal, run = job.goal, job.run
    also: tuple = () if goal.loss.classifies else (y.dtype,)
    # A rare level's share is below the rounding of float32. A resumed run keeps its precision.
    if data.table.codes:
        also += (np.dtype(float) if run.state is None else run.state.history.dtype,)
    return place(data.table, job.goal, job.solver, run, others, also=also)


def fit_data(data: Data, job: Job, validation: Data | None = None) -> Model:
    """The model, whatever its status, unless concrete data is invalid."""
    watched = validation and (validation.table.numbers, validation.table.y)
    placement = placement_of(data, job, watched)
    origin = Origin.of(data, job, placement.dtype)
    with placement.scope():
        rows, held_out = (part and rows_of(part, placement, origin) for part in (data, validation))
        try:
            fitted = _train(data, placement, rows, job, held_out)
        except InvalidRows:
            raise data.fault(job.goal.loss) from None
        if placement.kind != "traced" and int(fitted.info.status) & Status.INVALID_INPUT:
            raise data.fault(job.goal.loss)
        if origin.moves:
            fitted = placement.results(origin.restore(fitted, job.goal.scaling is not None))
    return model_of(fitted, job, data)


def rows_of(data: Data, placement: Placement, origin: Origin) -> Any:
    if not isinstance(data, StreamData):
        return placement.rows(origin.subtract(data), data.schema)
    if placement != FLOAT64:
        raise TypeError("A stream is read in float64, so X must be float64 NumPy or a frame too.")
    return data.rows


def model_of(fitted: Fitted, job: Job, data: Data) -> Model:
    goal, penalty = job.goal, job.goal.penalty
    may_tie = goal.levels and goal.intercept and job.solver.converges
    if may_tie and penalty and not penalty.smooth and data.schema and not is_traced(fitted.coef):
        fitted = with_ties_settled(fitted, penalty, data.schema)
    if fitted.covariance is not None:
        heaviest = 1.0 if data.table.weights is None else heaviest_of(data.table.weights)
        fitted = replace(fitted, covariance=fitted.covariance.with_heaviest(heaviest))
    loss, penalty, solver, key = jax.tree.map(
        _unshared, (goal.loss, penalty, job.solver, job.run.key)
    )
    several = isinstance(targets := data.table.targets, tuple) and np.ndim(
        fitted.y_scaler.scale
    ) == np.ndim(fitted.center)
    fitted = replace(
        fitted,
        scaler=replace(fitted.scaler, names=data.schema.feature_names if data.schema else None),
        y_scaler=replace(fitted.y_scaler, names=tuple(map(str, targets)) if several else None),  # type: ignore[arg-type]
    )
    roles = (values is not None for values in (data.table.weights, data.table.offset))
    return Model(
        **vars(fitted),
        loss=loss,
        penalty=penalty,
        solver=solver,
        key=key,
        provenance=current_provenance(goal.scaling, goal.intercept, fitted.coef.dtype, *roles),
        schema=data.schema,
        classes=data.classes,
        targets=data.table.targets,
    )


def _unshared(setting: Any) -> Any:
    return setting.copy() if isinstance(setting, np.ndarray) else setting


_train_compiled = jax.jit(train)
_POSE = {pairwise: partial(pose, pairwise=pairwise) for pairwise in (False, True)}
"""Made once, since a compiled program is found again by its function."""


def _train(data: Data, placement: Placement, rows: Any, job: Job, validation: Any) -> Fitted:
    # On a device, each step that Python drives would wait for the one before.
    if placement.kind == "traced" or (isinstance(rows, ArrayRows) and not job.solver.stepwise):
        return placement.results(_train_compiled(rows, job, validation))
    if isinstance(data, StreamData):
        return placement.results(train_on_stream(data, job, validation))
    if not (isinstance(rows, HostRows) and rows.fits_one_window):
        return placement.results(train(rows, job, validation))
    solver = job.solver.in_one_piece(job.goal, rows.n_rows, rows.n_features, job.run)
    if solver is None or validation is not None:
        # Posed as in one piece, so that a run which is resumed goes on from the same digits.
        problem = jax.device_put(rows.compiled(_POSE[job.pairwise], job.goal))
        return placement.results(train(rows, job, validation, problem))
    whole = job if solver is job.solver else replace(job, solver=solver)
    fitted = solver.finish(rows.compiled(train, whole))
    return fitted if placement.kind == "numpy" else placement.results(fitted)
