"""`fit`: the one way from data to a model."""

from dataclasses import replace
from typing import Any

from .._core.custom_loss import LossLike, as_loss
from .._core.keys import key_words
from .._core.losses import SQUARED
from .._core.penalties import Penalty
from .._data.coding import Purpose
from .._data.dataset import Dataset
from .._data.faults import find_fault
from .._data.formulas.parsing import has_dot
from .._data.formulas.syntax import split_absorbed
from .._data.inputs import is_streamed, matching_data, training_data
from .._data.options import DataOptions, Roles, as_list, looks_like_formula, role_of
from .._data.schema import Schema, is_frame
from .._data.table import n_columns
from .._runtime.messages import InputError
from .._runtime.modes import in_usual_modes
from .._runtime.pytrees import is_traced
from .._solvers.descent import GradientDescent
from .._solvers.descent.records import continued
from .._solvers.solver import Run, Solver
from .model import Model
from .new_rows import default_roles, known_terms
from .reporting import report
from .task import Request, Task


class _Default:
    """Stands for an option that was left out, where None has a meaning of its own."""

    def __repr__(self) -> str:
        return "..."


_DEFAULT: Any = _Default()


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
    exposure: Any = None,
    trials: Any = None,
    features: Any = None,
    categorical: Any = None,
    absorb: Any = None,
    missing: str = _DEFAULT,
    validation: tuple[Any, ...] | None = None,
    resume: Model | None = None,
) -> Model:
    """Fit a linear model by minimising the weighted mean of `loss`, plus `penalty`.

    On arrays this also works under `jax.jit`, `jax.vmap` and `jax.grad`, where trouble shows in
    `model.info.status` instead of a warning or an error.

    Args:
        X: The features, as an `(n, p)` array, a frame or a `stream`. Or, with no y, `moments`.
        y: The target, `(n,)` or `(n, k)`, the name of its column in X, or a formula such as
            "log(price) ~ log(area) * kind".
        loss: `Squared()` by default, another, or a function `f(linear_prediction, y)` of each row.
        penalty: `Ridge`, `Lasso` or `ElasticNet`, on the coefficients of the scaled features.
        solver: By default, the best one for the loss, penalty and shape.
        key: A JAX key or an integer seed. Anything that draws at random needs one.
        scaling: "standard" by default, "minmax" or None. Results are in original units.
        intercept: Whether to fit one, as by default. Without it, scaling never shifts.
        weights: One for each row, or a column name. Weight 0 is the same as deleting the row.
        offset: A known term of the linear prediction, or a column name.
        exposure: What the mean of a log link is in proportion to, such as years at risk.
        trials: For `Logistic` or `Probit`, how many trials y counts the successes of.
        features: The columns of a frame to use, or those that a formula's `.` stands for. By
            default, all that have no other role.
        categorical: Columns to treat as categories although they hold numbers.
        absorb: Columns, or pairs such as "firm:year", whose every level gets an effect that is kept
            apart from the coefficients, in `model.effects`. In a formula they follow a `|`.
        missing: "raise" by default, "drop" the row, or "impute" the mean or a level of its own.
        validation: `(X, y)`, or `(X, y, offset)`, to watch during gradient descent.
        resume: An earlier gradient descent on the same data, to go on from. It supplies
            each option that is left out, and the names of the columns.

    >>> model = fit([[1.0], [2.0], [4.0]], [3.0, 5.0, 9.0])
    >>> model.coef.tolist(), float(model.intercept)
    ([2.0], 1.0)
    """
    run = _run_of(key, resume)
    given: dict[str, Any] = {
        "loss": loss,
        "penalty": penalty,
        "scaling": scaling,
        "intercept": intercept,
        "missing": missing,
    }
    settings = _usual(resume) | {
        name: value for name, value in given.items() if value is not _DEFAULT
    }
    options = DataOptions(
        Roles(y, weights, offset, exposure, trials), features, categorical, settings.pop("missing")
    )
    settings |= {
        "loss": as_loss(settings["loss"]),
        "solver": _solver_of(solver, validation, resume),
    }
    request = Request(**settings)
    if as_list(absorb) or (
        looks_like_formula(y)
        and split_absorbed(y)[1]
        and not (is_frame(X) and y in getattr(X, "columns", ()))
    ):
        from .absorbing import fit_absorbing

        return fit_absorbing(X, options, request, absorb)
    purpose = request.purpose
    if resume is not None:
        options, purpose = _inherited(resume, X, options, purpose)
    data = training_data(X, options, purpose)
    held_out = None if validation is None else _validation_data(data, request, options, *validation)
    task = Task.of(data, request, run, held_out.outline if held_out else None)
    with task.placement.scope():
        model = task.fit(held_out)
        if resume is not None:
            info = continued(resume.info, model.info, model.solver.record_every)  # type: ignore[attr-defined]
            model = replace(model, info=task.placement.results(info))
            model = replace(model, estimate=resume.estimate) if loss is _DEFAULT else model
    if not is_traced(model.info.status):
        report(model, data)
    return model


def _usual(resume: Model | None) -> dict[str, Any]:
    """The defaults, or else the options of the model to resume."""
    if resume is None:
        return {"loss": SQUARED, "missing": "raise"}
    made, schema = resume.provenance, resume.schema
    # If it kept all rows, "drop" keeps them again.
    missing = "raise" if schema is None else "impute" if schema.impute else "drop"
    return {
        "loss": resume.loss,
        "penalty": resume.penalty,
        "scaling": made.scaling,
        "intercept": made.intercept,
        "missing": missing,
    }


def _inherited(
    resume: Model, X: Any, options: DataOptions, purpose: Purpose
) -> tuple[DataOptions, Purpose]:
    """With the columns of the model to resume, and its way of coding them."""
    schema, roles = resume.schema, known_terms(resume, X, options.roles)
    if schema is None:
        return options.with_roles(roles), purpose
    if (
        purpose.baselines == "later"
        and not schema.formula
        and all(term.has_baseline for term in schema.categories)
    ):
        purpose = purpose._replace(baselines="all")
    if not is_frame(X) and not (is_streamed(X) and default_roles(resume).y is not None):
        return options.with_roles(roles), purpose
    numeric, defaults = {c.name for c in schema.columns if not c.levels}, default_roles(resume)
    features: Any = schema.names
    categorical = [name for name in features if name not in numeric]
    if (formula := schema.formula) is not None:
        features, defaults = (
            features if has_dot(formula.text) else None,
            defaults._replace(y=formula.text),
        )
        if formula.offset is not None:  # The formula brings it.
            roles = roles._replace(offset=options.roles.offset)
    return DataOptions(
        roles.otherwise(Roles(defaults.y, defaults.weights)),
        features if options.features is None else options.features,
        categorical if options.categorical is None else options.categorical,
        options.missing,
    ), purpose


def _solver_of(solver: Any, validation: Any, resume: Model | None) -> Any:
    if validation is None and resume is None:
        return solver
    if isinstance(solver, Solver) and not solver.stepwise:
        raise InputError(
            "{name} goes straight to the optimum, so it takes no `validation` or `resume`; pass "
            "`GradientDescent(...)` as the solver, or use `score` on the held-out rows.",
            name=type(solver).__name__,
        )
    return solver or (GradientDescent() if resume is None else resume.solver)


def _run_of(key: Any, resume: Model | None) -> Run:
    if resume is None:
        return Run(None if key is None else key_words(key))
    if not isinstance(resume, Model):
        raise TypeError(f"resume must be a fitted Model, not {type(resume).__name__}.")
    if resume.state is None:
        raise InputError(
            "The model to resume was fitted by {kind}, which leaves no state to go on from; drop "
            "`resume`, or pass a fit by GradientDescent.",
            kind=type(resume.solver).__name__,
        )
    if resume.center.ndim > 1:
        raise InputError(
            "`resume` holds many fits; use jax.vmap over it, or pick one, as in models[0]."
        )
    return Run(resume.key if key is None else key_words(key), resume.state)


def _validation_data(
    data: Dataset, request: Request, options: DataOptions, X: Any, y: Any = None, offset: Any = None
) -> Dataset:
    coding = data.coding
    schema = coding.schema or Schema(())
    if schema.formula is not None and schema.formula.offset is not None:
        schema = replace(schema, offset=role_of(schema.formula.offset))
    roles = Roles(y, None, offset, None, schema.trials)
    if offset is None:
        roles = roles._replace(offset=schema.offset, exposure=schema.exposure)
        if any(data.outline.has(r) and getattr(roles, r) is None for r in ("offset", "exposure")):
            raise InputError("A fit with an offset or exposure needs `validation=(X, y, offset)`.")
    if data.outline.has("trials") and roles.trials is None:
        raise InputError("To have `validation`, give `trials` as the name of a column.")
    if y is None and not is_streamed(X):
        raise TypeError("validation must be (X, y), or (X, y, offset).")
    own = DataOptions(roles, missing="raise" if options.missing == "raise" else "drop")
    loss = request.loss.with_classes(coding.classes and len(coding.classes))  # type: ignore[arg-type]
    held_out = matching_data(X, own, coding)
    held_out.require_passes()
    held_out = held_out.measured(loss, loss.n_outputs(n_columns(data.outline.y)), False)
    table = held_out.outline
    if table.n_rows == 0:
        raise InputError("`validation` has no rows.")
    if not is_traced(vars(table)) and (fault := find_fault(table, coding.schema, loss)):
        raise InputError("In validation, {fault}", fault=fault.message, option="validation")
    return held_out
