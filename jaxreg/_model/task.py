"""What was asked of a fit, checked and made ready to run, and its results made a `Model`."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import numpy as np

from .._core.loss import Loss
from .._core.penalties import Penalty
from .._core.rows import Rows
from .._core.scaling import METHODS, Statistics
from .._core.statistics import is_finite
from .._core.status import Status
from .._data.absorbed import TAG
from .._data.coding import Purpose
from .._data.dataset import Dataset
from .._data.options import Roles, check_choice
from .._data.padding import Columns
from .._data.placement import Placement, place
from .._data.schema import baselines_of
from .._data.sparse.matrices import MOST_PAIRED
from .._data.table import Table, heaviest_of, n_columns
from .._runtime.programs import compiled
from .._runtime.pytrees import is_traced
from .._solvers.choice import best_solver, for_sparse
from .._solvers.exact import Exact
from .._solvers.problem import Problem, Spec, problem_of
from .._solvers.solver import Run, Solver
from .._solvers.training import Fitted, Job, train
from .model import Model, current_provenance
from .tie_break import with_ties_settled
from .unplacing import unplaced


@dataclass(frozen=True)
class Request:
    """The model that the user asks for, whatever the data. `fit` describes each option."""

    loss: Loss
    penalty: Penalty | None = None
    solver: Solver | None = None
    scaling: str | None = "standard"
    intercept: bool = True

    def __post_init__(self) -> None:
        check_choice("scaling", self.scaling, (*METHODS, None))
        if not isinstance(self.penalty, Penalty | None):
            raise TypeError(f"penalty must be one such as jaxreg.Ridge(0.1), not {self.penalty!r}.")
        if not isinstance(self.solver, Solver | None):
            raise TypeError(
                f"solver must be one such as jaxreg.GradientDescent(), not {self.solver!r}."
            )
        if not isinstance(self.intercept, bool | np.bool_):
            raise TypeError(f"intercept must be True or False, not {self.intercept!r}.")

    @property
    def purpose(self) -> Purpose:
        solver = self.solver or Exact()
        baselines = baselines_of(self.penalty, self.intercept)
        return Purpose(
            self.loss,
            baselines,
            solver.needs_rows(self.loss),
            solver.draws_batches,
            self.scaling == "minmax",
        )

    def on(self, data: Dataset) -> Self:
        """With what the data settles: the classes, the order of labelled numbers, the solver."""

        def in_order(*labelled: Any) -> list[Any]:
            return data.coding.named.in_order(*labelled)

        classes, table = data.coding.classes, data.outline
        loss, penalty = self.loss.with_classes(classes and len(classes)), self.penalty  # type: ignore[arg-type]
        if penalty is not None:
            penalty = penalty.with_arrays(in_order)
            penalty.in_range()
        loss.in_range()
        table.check_outputs(loss, loss.n_outputs(n_columns(table.y)))
        formula = data.coding.formula
        request = replace(
            self,
            loss=loss,
            penalty=penalty,
            intercept=self.intercept and (formula is None or formula.intercept),
        )
        solver = self.solver or best_solver(
            request.spec(Columns(0, 0)), table.n_rows, data.coding.n_features
        )
        return replace(request, solver=solver.by_name(in_order).refreshed())

    def spec(self, columns: Columns) -> Spec:
        penalty = self.penalty and self.penalty.resized(columns.n_features, columns.width)
        return Spec(
            self.loss,
            penalty,
            self.scaling,
            bool(self.intercept),
            columns.is_level,
            columns.is_real,
        )


@dataclass(frozen=True)
class Task:
    """A request on some data. Use it inside `placement.scope()`."""

    data: Dataset
    request: Request
    placement: Placement
    job: Job
    """For the design as it is padded."""

    @classmethod
    def of(
        cls,
        data: Dataset,
        request: Request,
        run: Run,
        held_out: Table | None = None,
        many: bool = False,
    ) -> Self:
        """With `many`, its fits run side by side, and each pays for the padding."""
        given, table, p = request.solver, data.outline, data.coding.n_features
        request, as_dense = request.on(data), table.is_light
        others = (
            request.loss,
            request.penalty,
            given,
            run,
            held_out and (held_out.numbers, held_out.y),
        )
        if not as_dense:
            most = (
                0
                if is_traced((table.numbers, table.y, table.weights, table.offset, others))
                else MOST_PAIRED
            )
            own, as_dense = for_sparse(
                given and request.solver, request.spec(Columns(0, 0)), table.n_rows, p, most
            )
            request = replace(request, solver=own)
        loss, solver = request.loss, request.solver
        assert solver is not None
        also: tuple = () if loss.classifies else (table.y.dtype,)  # type: ignore[union-attr]
        if table.codes or any(
            tag.startswith(TAG) for tag in table.tags
        ):  # A rare level's share is below the rounding of float32.
            also += (np.dtype(float) if run.state is None else run.state.ceiling.dtype,)
        padding = (
            "fine" if solver.padding == "coarse" and (many or loss.coupled) else solver.padding
        )
        # A shift must not change the answer, as it would that of unscaled steps.
        may_move = request.intercept and (request.scaling is not None or solver.converges)
        placement = place(table, data.coding, others, also=also, padding=padding, as_dense=as_dense)
        placement = placement.centred(table, may_move, loss.homogeneity is not None)
        spec = request.spec(placement.columns)
        solver.check(spec, table.n_rows, run, held_out is not None)
        full_gram, flat = (
            as_dense and solver.full_gram(spec, table.n_rows, p),
            table.is_flat and not loss.coupled,
        )
        return cls(
            data,
            request,
            placement,
            Job(spec, *solver.resized(run, p, placement.columns.width), full_gram, flat),
        )

    def statistics(self, rows: Rows, data: Dataset | None = None) -> Statistics:
        """Of the task's own rows, or of some that came from other `data`."""
        spec = self.job.spec
        return (data or self.data).statistics(
            rows, spec.loss, self.job.full_gram, spec.scaling == "minmax"
        )

    def problem(self, statistics: Statistics) -> Problem:
        if not is_finite(statistics.moments):
            raise self.data.fault(self.job.spec.loss)
        return problem_of(self.job.spec, *statistics)

    def fit(self, validation: Dataset | None = None) -> Model:
        """The model, whatever its status, unless concrete data is invalid."""
        placement, job = self.placement, self.job
        rows, held_out = (
            self.data.rows(placement),
            validation.rows(placement) if validation else None,
        )
        # On a device, each step that Python drives would wait for the one before.
        if placement.kind == "traced" or not (placement.on_host or job.solver.stepwise):
            fitted = _train_at_once(rows, job, held_out)
        else:
            fitted = train(rows, job, held_out, self.problem(self.statistics(rows)))
        if placement.kind != "traced" and int(fitted.info.status) & Status.INVALID_INPUT:
            raise self.data.fault(job.spec.loss)
        return self.model(fitted)

    def model(self, fitted: Fitted) -> Model:
        """From the numbers of one fit, or from those of many, stacked."""
        request, coding, table = self.request, self.data.coding, self.data.outline
        fitted = unplaced(fitted, self.placement, request.scaling is not None)
        if (
            request.penalty
            and request.intercept
            and self.job.solver.converges
            and not is_traced(fitted.coef)
        ):
            fitted = with_ties_settled(fitted, request.penalty, coding.terms)
        if fitted.covariance is not None:
            heaviest = 1.0 if table.weights is None else heaviest_of(table.weights)
            fitted = replace(fitted, covariance=fitted.covariance.with_heaviest(heaviest))
        fitted = self.placement.results(fitted)
        targets = coding.targets if isinstance(coding.targets, tuple) and not self.job.flat else ()
        fitted = replace(
            fitted,
            scaler=replace(
                fitted.scaler, names=coding.schema.feature_names if coding.schema else None
            ),
            y_scaler=replace(fitted.y_scaler, names=tuple(map(str, targets)) or None),
        )
        loss, penalty, solver, key = jax.tree.map(
            _unshared, (request.loss, request.penalty, request.solver, self.job.run.key)
        )
        roles = map(table.has, Roles._fields[1:])
        return Model(
            **vars(fitted),
            loss=loss.with_estimate(fitted.estimate),
            penalty=penalty,
            solver=solver,
            key=key,
            provenance=current_provenance(
                request.scaling, bool(request.intercept), fitted.coef.dtype, *roles
            ),
            schema=coding.schema,
            classes=coding.classes,
            targets=coding.targets,
        )


_train_at_once = compiled(train)


def _unshared(setting: Any) -> Any:
    return setting.copy() if isinstance(setting, np.ndarray) else setting
