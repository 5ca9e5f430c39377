"""`fit_path`: the fits at many strengths of a penalty."""

import operator
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from ..._core.custom_loss import LossLike, as_loss
from ..._core.losses import SQUARED
from ..._core.penalties import Lasso, Penalty
from ..._core.rows import Rows
from ..._core.status import FAILED, Status
from ..._data.dataset import Dataset
from ..._data.inputs import training_data
from ..._data.options import DataOptions, Roles
from ..._model.display import Grid, Page, spelt
from ..._model.model import Model
from ..._model.reporting import report
from ..._model.task import Request, Task
from ..._runtime.messages import InputError
from ..._runtime.modes import in_usual_modes
from ..._runtime.programs import compiled_for
from ..._solvers.problem import Problem
from ..._solvers.solver import Run, Solution, Solver
from ..._solvers.training import Fitted, fitted_of
from ..statuses import report_all
from ..subsets import indexed, require_eager
from .sweeps import alpha_grid, sweep, with_loss

LASSO = Lasso()


@dataclass(frozen=True, eq=False, repr=False)
class Path:
    """The fits at many alphas. `path[i]` is the `Model` at `path.alphas[i]`."""

    alphas: np.ndarray
    _models: Model
    """Its learned numbers are stacked."""

    @property
    def coef(self) -> Any:
        """`(alphas, p)`, or `(alphas, p, k)` for k targets or classes, in original units."""
        return self._models.coef

    @property
    def intercept(self) -> Any:
        return self._models.intercept

    @property
    def status(self) -> Any:
        """Each fit's flags of `Status`."""
        return self._models.info.status

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self._models.feature_names

    def __repr__(self) -> str:
        return self._page().text()

    def _repr_html_(self) -> str:
        return self._page().html()

    def _page(self) -> Page:
        model, status = self._models, np.asarray(self.status)
        kept = np.atleast_3d(np.nan_to_num(np.asarray(self.coef))).any(axis=2).sum(axis=1)
        rows: list[list[Any]] = [["", "alpha", "features not 0", "status"]]
        for i in np.unique(np.linspace(0, len(self) - 1, 7).round().astype(int)).tolist():
            rows.append([f"[{i}]", f"{self.alphas[i]:.4g}", kept[i], Status(int(status[i])).name])
        title = f"Path: {spelt(model.loss)} + {type(model.penalty).__name__}"
        title += f" at {len(self):,} alphas, {len(self.feature_names):,} features"
        return Page(title, [Grid(rows)], formula=model.formula)

    def __len__(self) -> int:
        return len(self.alphas)

    def __getitem__(self, index: int) -> Model:
        model = indexed(self._models, range(len(self))[operator.index(index)])
        alpha = float(self.alphas[index])
        return replace(model, penalty=model.penalty and replace(model.penalty, alpha=alpha))


@in_usual_modes
def fit_path(
    X: Any,
    y: Any = None,
    *,
    penalty: Penalty = LASSO,
    alphas: Any = 100,
    loss: LossLike = SQUARED,
    solver: Solver | None = None,
    scaling: str | None = "standard",
    intercept: bool = True,
    weights: Any = None,
    offset: Any = None,
    exposure: Any = None,
    trials: Any = None,
    features: Any = None,
    categorical: Any = None,
    missing: str = "raise",
) -> Path:
    """Fit at many strengths of `penalty`, whose own alpha is not used.

    `alphas` is the strengths, or how many to choose: on a log scale, falling from where the
    penalty leaves the features no effect. The other arguments are those of `fit`.

    >>> fit_path([[-1.0], [1.0]], [-2.0, 2.0], alphas=[3.0, 0.5]).coef.round(9).tolist()
    [[0.0], [1.5]]
    """
    require_eager("fit_path", X, y, weights, offset, exposure, trials, penalty, alphas, loss)
    if penalty is None:
        raise TypeError("penalty must be one such as jaxreg.Lasso(), not None.")
    request = path_request(Request(as_loss(loss), penalty, solver, scaling, intercept))
    options = DataOptions(
        Roles(y, weights, offset, exposure, trials), features, categorical, missing
    )
    task = Task.of(training_data(X, options, request.purpose), request, Run())
    with task.placement.scope():
        rows = task.data.rows(task.placement)
        path = path_of(task, task.problem(task.statistics(rows)), rows, alphas)
    report_path(path, path.status, task.data)
    return path


def report_path(path: Path, statuses: Any, data: Dataset) -> None:
    """Raise as `fit` would if every alpha failed, and else warn once."""
    if np.all(np.asarray(path.status) & FAILED):
        report(path[0], data)
    report_all(statuses, [float(f"{alpha:.3g}") for alpha in path.alphas], "alphas")


def path_request(request: Request) -> Request:
    if request.solver is not None and request.solver.stepwise:
        raise InputError(
            "Paths and folds need a solver that goes to the optimum; use `solver=None`."
        )
    return replace(request, penalty=request.penalty and replace(request.penalty, alpha=1.0))


def path_of(task: Task, problem: Problem, rows: Rows, alphas: Any) -> Path:
    """`alphas` is as the user gave it."""
    if isinstance(alphas, int | np.integer) and not isinstance(alphas, bool) and alphas > 0:
        alphas = alpha_grid(problem, rows, task.job.solver, int(alphas))
    values = np.array(alphas, float)
    if values.ndim != 1 or not len(values) or not (np.isfinite(values) & (values >= 0)).all():
        raise InputError(
            "`alphas` must be a count, or a list of finite strengths of at least 0, not {given}.",
            given=alphas,
        )
    solutions = with_loss(problem, rows, sweep(problem, lambda: rows, task.job.solver, values))
    fitted = _each_fitted(problem, solutions, task.job.flat)
    return Path(
        values, task.model(jax.tree.map(lambda each: np.asarray(each)[: len(values)], fitted))
    )


@compiled_for(2)
def _each_fitted(problem: Problem, solutions: Solution, flat: bool) -> Fitted:
    return jax.vmap(lambda solution: fitted_of(problem, solution, flat))(solutions)
