"""`fit`: the one way from data to a model."""

from typing import Any

from .._core.entry import in_usual_modes
from .._core.keys import key_words
from .._core.losses import SQUARED, LossLike, as_loss
from .._core.penalties import Penalty
from .._core.pytrees import is_traced
from .._data.faults import find_fault
from .._data.schema import is_frame
from .._data.streams.sources import Stream
from .._solvers.descent import GradientDescent
from .._solvers.problem import Goal
from .._solvers.solver import Run, Solver
from .inputs import (
    Data,
    check_outputs,
    matching_data,
    n_columns,
)
from .jobs import data_to_fit, goal_of, job_of
from .model import Model
from .prediction import default_roles, offset_for
from .reporting import report
from .running import fit_data
from .streams.data import Matcher, watched_data
from .streams.surveys import Roles


class _Default:
    """Stands for an option that was left out, where None has a meaning of its own."""

    def __repr__(self) -> str:
        return "..."


_DEFAULT: Any = _Default()
_USUAL: dict[str, Any] = {
    "loss": SQUARED,
    "penalty": None,
    "scaling": "standard",
    "intercept": True,
    "missing": "raise",
}


@in_usual_modes
def fit(
    X: Any,
    y: Any = None,
    *,
    loss: LossLike = _DEFAULT,
    penalty: Penalty | None = _DEFAULT,
    solver: Solver | None = None,
    key: Any = None,
    scaling: str | None = _DEFAULT,
    intercept: bool = _DEFAULT,
    weights: Any = None,
    offset: Any = None,
    features: Any = None,
    categorical: Any = None,
    missing: str = _DEFAULT,
    validation: tuple[Any, ...] | None = None,
    resume: Model | None = None,
) -> Model:
    """Fit a linear model by minimising the weighted mean of `loss`, plus `penalty`.

    On arrays this also works under `jax.jit`, `jax.vmap` and `jax.grad`, where trouble shows in
    `model.info.status` instead of a warning or an error.

    Args:
        X: The features, as an `(n, p)` array, a frame or a `stream`. Or, with no y, `moments`.
        y: The target, `(n,)` or `(n, k)`, or the name of its column in X.
        loss: `Squared()` by default, another, or a function `f(linear_prediction, y)` of each row.
        penalty: `Ridge`, `Lasso` or `ElasticNet`, on the coefficients of the scaled features.
        solver: By default, the best one for the loss, penalty and shape.
        key: A JAX key or an integer seed. Anything that draws at random needs one.
        scaling: "standard" by default, "minmax" or None. Results are in original units.
        intercept: Whether to fit one, as by default. Without it, scaling never shifts.
        weights: One for each row, or a column name. Weight 0 is the same as deleting the row.
        offset: A known term of the linear prediction, or a column name.
        features: The columns of a frame to use. By default, all that have no other role.
        categorical: Columns to treat as categories although they hold numbers.
        missing: "raise" by default, "drop" the row, or "impute" the mean or a level of its own.
        validation: `(X, y)`, or `(X, y, offset)`, to watch during gradient descent.
        resume: An earlier gradient descent on the same data, to go on from. It supplies
            each option that is left out, and the names of the columns.

    >>> model = fit([[1.0], [2.0], [4.0]], [3.0, 5.0, 9.0])
    >>> model.coef.tolist(), float(model.intercept)
    ([2.0], 1.0)
    """
    stepwise = validation is not None or resume is not None
    run = _run_of(key, resume)
    usual = _USUAL if resume is None else _settings_of(resume)
    given: Any = loss, penalty, scaling, intercept, missing
    loss, penalty, scaling, intercept, missing = (
        usual[name] if value is _DEFAULT else value
        for name, value in zip(_USUAL, given, strict=True)
    )
    loss, coding = as_loss(loss), {}
    if resume is not None:
        offset = offset_for(resume, X, offset)
        if (
            resume.schema is not None
            and all(c.baseline for c in resume.schema.columns if c.levels)
            and penalty is None
        ):
            coding = {"baselines": "all"}
        if resume.schema is not None and (
            is_frame(X) or (isinstance(X, Stream) and resume.schema.target is not None)
        ):
            named, columns = default_roles(resume), resume.schema.columns
            y, weights = named.y if y is None else y, named.weights if weights is None else weights
            features = [c.name for c in columns] if features is None else features
            categorical = (
                [c.name for c in columns if c.levels] if categorical is None else categorical
            )
    if solver is None and stepwise:
        solver = GradientDescent() if resume is None else resume.solver
    data = data_to_fit(
        X,
        y,
        loss,
        solver,
        penalty,
        scaling,
        intercept,
        weights=weights,
        offset=offset,
        features=features,
        categorical=categorical,
        missing=missing,
        **coding,
    )
    goal = goal_of(data, loss, penalty, scaling, intercept)
    job = job_of(data, goal, solver, run, stepwise=stepwise)
    job.solver.check(goal, data.table.n_rows, run, validation is not None)
    held_out = None if validation is None else _validation_data(data, goal, missing, *validation)
    model = fit_data(data, job, held_out)
    if not is_traced(model.info.status):
        report(model, data)
    return model


def _settings_of(model: Model) -> dict[str, Any]:
    """The options that it was fitted with. If it kept all rows, "drop" keeps them again."""
    made, schema = model.provenance, model.schema
    missing = "raise" if schema is None else "impute" if schema.impute else "drop"
    return dict(
        zip(_USUAL, (model.loss, model.penalty, made.scaling, made.intercept, missing), strict=True)
    )


def _run_of(key: Any, resume: Model | None) -> Run:
    if resume is None:
        return Run(None if key is None else key_words(key))
    if not isinstance(resume, Model):
        raise TypeError(f"resume must be a fitted Model, not {type(resume).__name__}.")
    if resume.state is None:
        raise ValueError(
            f"The model to resume was fitted by {type(resume.solver).__name__}, which leaves no "
            f"state to go on from; drop `resume`, or pass a fit by GradientDescent."
        )
    return Run(resume.key if key is None else key_words(key), resume.state)


def _validation_data(
    data: Data, goal: Goal, missing: str, X: Any, y: Any = None, offset: Any = None
) -> Data:
    if offset is None and data.table.offset is not None:
        offset = data.schema and data.schema.offset
        if offset is None:
            raise ValueError("A fit with an offset needs validation=(X, y, offset).")
    missing = "raise" if missing == "raise" else "drop"
    n_outputs = goal.loss.n_outputs(n_columns(data.table.y))
    if isinstance(X, Stream):
        roles = Roles(y, None, offset)
        matcher = Matcher(
            data.schema, data.classes, data.n_features, roles, missing, targets=data.table.targets
        )
        return watched_data(matcher, X, goal.loss, n_outputs)
    if y is None:
        raise TypeError("validation must be (X, y), or (X, y, offset).")
    rows = matching_data(
        data.schema,
        data.classes,
        data.n_features,
        X,
        y,
        offset=offset,
        missing=missing,
        targets=data.table.targets,
    )
    check_outputs(rows.table, goal.loss, n_outputs)
    if rows.table.n_rows == 0:
        raise ValueError("validation has no rows.")
    if not is_traced(vars(rows.table)) and (
        fault := find_fault(rows.table, rows.schema, goal.loss)
    ):
        raise ValueError(f"In validation, {fault}")
    return rows
