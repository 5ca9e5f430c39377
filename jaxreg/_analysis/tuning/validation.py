"""`cross_validate`: choosing the strength of a penalty by the loss on held-out rows."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._core.custom_loss import LossLike, as_loss
from ..._core.losses import SQUARED
from ..._core.penalties import Penalty
from ..._core.rows import Rows
from ..._core.status import FAILED
from ..._data.arrays import shared_index
from ..._data.inputs import training_data
from ..._data.options import DataOptions, Roles
from ..._data.streams.tallies import Tally
from ..._model.display import Grid, Page, spelt
from ..._model.model import Model
from ..._model.task import Request, Task
from ..._runtime.messages import DivergenceError
from ..._runtime.modes import in_usual_modes
from ..._runtime.programs import compiled
from ..._runtime.threads import one_thread_each
from ..._solvers.problem import Coefficients, Problem, problem_of
from ..._solvers.solver import Run, Solver
from ..subsets import on_every_core, require_eager
from .folds import Folds, Split, Splits, splits_in_memory
from .paths import LASSO, Path, path_of, path_request, report_path
from .stream_folds import deal, streamed_splits
from .sweeps import is_direct, losses_on, sweep

_MOST_SIDE_BY_SIDE = 512
"""Up to this many features, each core factorises for a fold of its own."""
_EXTENSION, _MOST_EXTENSIONS = 1000, 4
"""A default grid whose best alpha is its last is stretched by this factor, at most so often."""


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """The held-out loss at each alpha, and the fit on all rows at the best one."""

    alphas: np.ndarray
    mean_loss: np.ndarray
    """The weighted mean of all rows' held-out loss, in y's units and without the penalty. For
    `Squared` that is half the mean squared error. Several targets are averaged."""
    stderr: np.ndarray
    """The standard error of `mean_loss`, from the spread among the folds."""
    best_alpha: float
    alpha_1se: float
    """The largest alpha whose loss is within one standard error of the best."""
    model: Model
    path: Path
    """The fits on all rows at every alpha."""
    fold_loss: np.ndarray
    """`(folds, alphas)`"""
    folds: np.ndarray
    """The fold of each row that was not dropped, or -1 if its weight is 0. None for a stream."""

    def __repr__(self) -> str:
        return self._page().text()

    def _repr_html_(self) -> str:
        return self._page().html()

    def _page(self) -> Page:
        rows: list[list[Any]] = [["", "alpha", "held-out loss", "stderr", "features not 0"]]
        for name, alpha in ("best", self.best_alpha), ("within one error", self.alpha_1se):
            i = self.alphas.tolist().index(alpha)
            kept = (
                np.asarray(self.path.coef)[i].reshape(len(self.model.center), -1).any(axis=1).sum()
            )
            rows.append(
                [name, f"{alpha:.4g}", f"{self.mean_loss[i]:.6g}", f"{self.stderr[i]:.3g}", kept]
            )
        model = f"{spelt(self.model.loss)} + {type(self.model.penalty).__name__}"
        title = (
            f"CrossValidation: {model}, {len(self.fold_loss)} folds, {len(self.alphas):,} alphas"
        )
        return Page(title, [Grid(rows)], formula=self.model.formula)


@in_usual_modes
def cross_validate(
    X: Any,
    y: Any = None,
    *,
    penalty: Penalty = LASSO,
    alphas: Any = 100,
    folds: Any = 10,
    key: Any = None,
    loss: LossLike = SQUARED,
    solver: Solver | None = None,
    scaling: str | None = "standard",
    intercept: bool = True,
    weights: Any = None,
    offset: Any = None,
    features: Any = None,
    categorical: Any = None,
    missing: str = "raise",
) -> CrossValidation:
    """Choose the strength of `penalty` by holding out each fold of the rows in turn.

    Scaling, imputation and levels are learned afresh without the held-out fold. A level that only
    that fold has counts as the average level. The other arguments are those of `fit_path`.

    Args:
        folds: How many folds to draw, with equal sizes and equal shares of each class, or the
            fold number of each row.
        key: A JAX key or an integer seed, to draw the folds.
    """
    require_eager("cross_validate", X, y, weights, offset, penalty, alphas, loss, folds, key)
    request = path_request(Request(as_loss(loss), penalty, solver, scaling, intercept))
    options = DataOptions(Roles(y, weights, offset), features, categorical, missing)
    if isinstance(X, Tally):
        raise TypeError("Moments cannot be split into folds; pass the data or a stream.")
    if not hasattr(X, "iloc"):
        shared_index(y, weights, offset, folds=folds)
    folds = Folds.of(X, folds, key)
    data = training_data(X, options, request.purpose._replace(dealer=partial(deal, folds)))
    task = Task.of(data, request, Run())
    with task.placement.scope():
        splits = (splits_in_memory if data.is_whole else streamed_splits)(task, folds, X)
        with (
            one_thread_each()
            if 64 < task.placement.columns.width <= _MOST_SIDE_BY_SIDE
            else nullcontext()
        ):
            return _validate_widely(task, splits, alphas)


def _validate_widely(task: Task, splits: Splits, alphas: Any) -> CrossValidation:
    """A default grid is widened for as long as its best alpha is its last."""
    problem, rows = task.problem(splits.total), task.data.rows(task.placement)
    _check_outcomes(task, splits.each)
    result, statuses = _validate(task, problem, rows, splits, alphas)
    for _ in range(_MOST_EXTENSIONS if np.ndim(alphas) == 0 else 0):
        if not _still_falls(result):
            break
        wider = np.geomspace(result.alphas[0], result.alphas[-1] / _EXTENSION, len(result.alphas))
        further, their_statuses = _validate(task, problem, rows, splits, wider)
        if np.any(their_statuses & ~np.bitwise_or.reduce(statuses)):  # Too weak to hold the fit.
            break
        result, statuses = further, their_statuses
    report_path(result.path, statuses, task.data)
    return result


def _still_falls(result: CrossValidation) -> bool:
    """Whether the best alpha is the last, and a weaker one promises a loss that is really lower."""
    if len(result.alphas) < 2 or result.best_alpha != result.alphas[-1]:
        return False
    (before, last), decades = result.mean_loss[-2:], np.log10(result.alphas[-2] / result.alphas[-1])
    return bool((before - last) / decades > 1e-3 * abs(last))


def _check_outcomes(task: Task, splits: Sequence[Split]) -> None:
    """Refuse a fold without which y is all 0, or all one class. No penalty helps there."""
    loss, p = task.job.spec.loss, task.placement.columns.width
    if not (loss.separates and loss.is_likelihood and task.job.spec.intercept):
        return
    for number, split in enumerate(splits):
        rest = jax.device_get(split.training.moments)
        means = rest.mean[p:][rest.spread[p:] == 0]
        if (means == 0).any() or (loss.classifies and (means == 1).any()):
            raise ValueError(
                f"Outside fold {number}, y is always {means[0]:g}, so the fit that holds out that "
                f"fold has no optimum. Spread the other values of y over two or more folds."
            )


def _validate(
    task: Task, whole: Problem, rows: Rows, splits: Splits, alphas: Any
) -> tuple[CrossValidation, np.ndarray]:
    """The result at these alphas, and for each the flags of all its fits."""
    job, layout, path = task.job, task.placement.columns.layout, path_of(task, whole, rows, alphas)
    alphas, averaged = path.alphas, np.zeros(rows.n_features, bool)
    for term in task.data.coding.terms:  # The levels of an interaction have no average.
        averaged[term.place] = term.is_category and not any(
            isinstance(key, tuple) and len(key) > 1 for _, key in term.keys[:1]
        )

    def held_out_loss(split: Split) -> tuple[np.ndarray, Any]:
        problem = problem_of(job.spec, *split.training)
        found = sweep(problem, split.training_rows, job.solver, alphas)
        coefs = (
            found.coefs
            if layout is None
            else _averaging_unseen(problem, found.coefs, layout.owners, averaged)
        )
        losses = losses_on(split.held_out_rows(), split.held_out.moments, problem, coefs).mean(
            axis=1
        )
        status = np.asarray(found.status)
        return np.where(status & FAILED, np.nan, losses)[: len(alphas)], status[: len(alphas)]

    # A pass over many rows uses every core, as does a large factorisation. The passes over a
    # stream must come in one order.
    is_light = (job.full_gram and is_direct(job.spec, job.solver)) or rows.resident() is not None
    if is_light and task.data.is_whole and rows.n_features <= _MOST_SIDE_BY_SIDE:
        results = on_every_core(task.placement, held_out_loss, splits.each)
    else:
        results = [held_out_loss(split) for split in splits.each]
    fold_loss, statuses = map(np.array, zip(*results, strict=True))
    statuses = np.bitwise_or.reduce(statuses) | np.asarray(path.status)
    weights = np.array([split.held_out.moments.weight for split in splits.each])
    with np.errstate(invalid="ignore", over="ignore"):  # A held-out loss can overflow.
        mean = np.average(fold_loss, axis=0, weights=weights)
        variance = np.average((fold_loss - mean) ** 2, axis=0, weights=weights)
    stderr = np.sqrt(variance / (len(splits.each) - 1))
    usable = np.where(np.isfinite(mean) & (statuses & FAILED == 0), mean, np.inf)
    if np.isinf(usable).all():
        raise DivergenceError(
            "At every alpha, some fold had no finite optimum or no finite held-out loss. Use "
            "larger alphas, and penalise every feature that can give y away."
        )
    best = int(np.lexsort((-alphas, usable))[0])
    within = alphas[usable <= usable[best] + stderr[best]].max(initial=alphas[best])
    chosen = float(alphas[best]), float(within), path[best]
    return CrossValidation(alphas, mean, stderr, *chosen, path, fold_loss, splits.numbers), statuses


@compiled
def _averaging_unseen(
    problem: Problem, coefs: Coefficients, owners: Any, averaged: Any
) -> Coefficients:
    """Give each level that the training rows lack the average coefficient of its column."""
    shares, coef = problem.center[:, None], coefs.coef
    unseen = (averaged & ~problem.moments.varies[: len(shares)])[:, None] & (shares < 0.5)
    averages = jax.vmap(lambda own: jax.ops.segment_sum(shares * own, owners, len(shares)))(coef)
    return coefs._replace(coef=jnp.where(unseen, averages[:, owners], coef))
