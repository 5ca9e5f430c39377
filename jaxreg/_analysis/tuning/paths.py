"""`fit_path`: the fits at many strengths of a penalty."""

import operator
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from ..._core.entry import in_usual_modes
from ..._core.losses import SQUARED, LossLike, as_loss
from ..._core.penalties import Lasso, Penalty
from ..._core.rows import Rows
from ..._core.status import FAILED
from ..._model.inputs import Data
from ..._model.jobs import data_to_fit, goal_of, job_of
from ..._model.model import Model
from ..._model.reporting import report
from ..._model.running import rows_of
from ..._solvers.problem import Problem
from ..._solvers.solver import Run, Solution, Solver
from ..._solvers.training import Fitted, fitted_of
from ..statuses import report_all
from ..subsets import require_eager
from ..tasks import Task, indexed
from .sweeps import alpha_grid, sweep, with_exact_loss

LASSO = Lasso()


@dataclass(frozen=True, eq=False)
class Path:
    """The fits at many alphas. `path[i]` is the `Model` at `path.alphas[i]`."""

    alphas: np.ndarray
    _models: Model = field(repr=False)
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

    def __len__(self) -> int:
        return len(self.alphas)

    def __getitem__(self, index: int) -> Model:
        model = indexed(self._models, range(len(self))[operator.index(index)])
        assert model.penalty is not None
        return replace(model, penalty=replace(model.penalty, alpha=float(self.alphas[index])))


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
    require_eager("fit_path", X, y, weights, offset, penalty, alphas, loss)
    loss = as_loss(loss)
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
    )
    task = path_task(data, loss, penalty, solver, scaling, intercept)
    with task.placement.scope():
        rows = rows_of(data, task.placement, task.origin)
        problem = data.problem(task.job.goal, rows, task.job.pairwise)
        path = path_of(task, problem, rows, alphas)
    report_path(path, path.status, data)
    return path


def report_path(path: Path, statuses: Any, data: Data) -> None:
    """Raise as `fit` would if every alpha failed, and else warn once."""
    if np.all(np.asarray(path.status) & FAILED):
        report(path[0], data)
    report_all(statuses, [float(f"{alpha:.3g}") for alpha in path.alphas], "alphas")


def path_task(
    data: Data, loss: Any, penalty: Any, solver: Any, scaling: Any, intercept: Any
) -> Task:
    if not isinstance(penalty, Penalty):
        raise TypeError(f"penalty must be one such as jaxreg.Lasso(), not {penalty!r}.")
    goal = goal_of(data, loss, replace(penalty, alpha=1.0), scaling, intercept)
    job = job_of(data, goal, solver, Run())
    if job.solver.stepwise:
        raise ValueError("A path needs a solver that goes to the optimum; use solver=None.")
    job.solver.check(goal, data.table.n_rows, job.run, False)
    return Task.of(data, job)


def path_of(task: Task, problem: Problem, rows: Rows, alphas: Any) -> Path:
    """`alphas` is as the user gave it."""
    if not _is_valid(problem):
        raise task.data.fault(task.job.goal.loss)
    if isinstance(alphas, int | np.integer) and not isinstance(alphas, bool) and alphas > 0:
        alphas = alpha_grid(problem, rows, task.job.solver, int(alphas))
    values = np.array(alphas, float)
    if values.ndim != 1 or not len(values) or not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError(
            f"alphas must be a count, or a list of finite strengths of at least 0, not {alphas}."
        )
    solutions = with_exact_loss(problem, rows, sweep(problem, rows, task.job.solver, values))
    return Path(values, task.models(_each_fitted(problem, solutions, task.job.flat)))


@jax.jit
def _is_valid(problem: Problem) -> jax.Array:
    return problem.valid


@jax.jit(static_argnums=2)
def _each_fitted(problem: Problem, solutions: Solution, flat: bool) -> Fitted:
    return jax.vmap(lambda solution: fitted_of(problem, solution, flat=flat))(solutions)
