"""What was asked of a fit, checked, becomes its data, goal and job."""

from typing import Any

import numpy as np

from .._core.losses import Loss, Multinomial
from .._core.penalties import Penalty
from .._core.pytrees import is_traced
from .._core.scaling import METHODS
from .._data.placement import layout_of
from .._data.schema import Schema, baselines_of
from .._solvers.choice import best_solver
from .._solvers.problem import Goal
from .._solvers.solver import Run, Solver
from .._solvers.training import Job
from .inputs import (
    Data,
    check_outputs,
    is_flat,
    is_streamed,
    n_columns,
    training_data,
)
from .streams.data import stream_data


def data_to_fit(
    X: Any,
    y: Any,
    loss: Loss,
    solver: Any,
    penalty: Any,
    scaling: Any,
    intercept: Any,
    **options: Any,
) -> Data:
    """`training_data`, or the first pass over a stream, which first refuses what it can."""
    options.setdefault("baselines", baselines_of(penalty, intercept))
    if not is_streamed(X):
        return training_data(X, y, loss, **options)
    if is_traced((loss, solver, penalty)):
        raise TypeError("Streams and moments work only outside jit, vmap and grad.")
    _check(penalty, scaling)
    return stream_data(X, y, loss, solver, scaling, **options)


def _check(penalty: Any, scaling: Any) -> None:
    if scaling is not None and scaling not in METHODS:
        raise ValueError(f"scaling must be 'standard', 'minmax' or None, not {scaling!r}.")
    if not isinstance(penalty, Penalty | None):
        raise TypeError(f"penalty must be one such as jaxreg.Ridge(0.1), not {penalty!r}.")


def goal_of(data: Data, loss: Any, penalty: Any, scaling: Any, intercept: Any) -> Goal:
    _check(penalty, scaling)
    if penalty is not None:
        penalty = penalty.with_arrays(data.in_order)
        penalty.in_range()
    if not isinstance(intercept, bool | np.bool_):
        raise TypeError(f"intercept must be True or False, not {intercept!r}.")
    if isinstance(loss, Multinomial) and data.classes is not None:
        loss = Multinomial(len(data.classes))
    loss.in_range()
    check_outputs(data.table, loss, loss.n_outputs(n_columns(data.table.y)))
    return Goal(loss, penalty, scaling, bool(intercept), _level_columns(data.schema))


def job_of(data: Data, goal: Goal, solver: Any, run: Run, *, stepwise: bool = False) -> Job:
    n, p = data.table.n_rows, data.n_features
    if solver is None:
        solver = best_solver(goal, n, p)
    if not isinstance(solver, Solver):
        raise TypeError(f"solver must be one such as jaxreg.GradientDescent(), not {solver!r}.")
    solver = solver.by_name(data.in_order).refreshed()
    if stepwise and not solver.stepwise:
        raise ValueError(
            f"{type(solver).__name__} goes straight to the optimum, so it takes no `validation` or "
            f"`resume`; pass solver=GradientDescent(...), or use `score` on the held-out rows."
        )
    flat = is_flat(data.table) and not isinstance(goal.loss, Multinomial)
    return Job(goal, solver, run, solver.pairwise(goal, n, p), flat)


def _level_columns(schema: Schema | None) -> tuple[int, ...]:
    layout = layout_of(schema)
    return () if layout is None else tuple(np.flatnonzero(layout.is_level).tolist())
