"""`cross_validate`: choosing the strength of a penalty by the loss on held-out rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..._core.design import Layout
from ..._core.entry import in_usual_modes
from ..._core.linalg import dot
from ..._core.losses import SQUARED, LossLike, as_loss
from ..._core.penalties import Penalty
from ..._core.rows import Rows
from ..._core.status import FAILED
from ..._data.arrays import shared_index
from ..._data.host import HostRows
from ..._data.placement import layout_of
from ..._data.table import Table, take
from ..._model.inputs import is_streamed
from ..._model.jobs import data_to_fit
from ..._model.model import Model
from ..._model.reporting import DivergenceError
from ..._model.streams.data import StreamData
from ..._solvers.problem import Line, Problem
from ..._solvers.solver import Solver
from ..subsets import (
    filled,
    gapped_numbers,
    in_parallel,
    order_by,
    part_means,
    require_eager,
    weights_of,
)
from ..tasks import Task
from .folds import Statistics, all_but_each, deal, merged
from .paths import LASSO, Path, path_of, path_task, report_path
from .stream_folds import Deal, stream_splits
from .sweeps import is_quadratic, mean_losses, sweep

_EXTENSION, _MOST_EXTENSIONS = 1000, 4
"""A default grid whose best alpha is its last is stretched by this factor, at most so often."""


@dataclass(frozen=True, eq=False)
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
    model: Model = field(repr=False)
    path: Path = field(repr=False)
    """The fits on all rows at every alpha."""
    fold_loss: np.ndarray = field(repr=False)
    """`(folds, alphas)`"""
    folds: np.ndarray = field(repr=False)
    """The fold of each row that was not dropped, or -1 if its weight is 0. None for a stream."""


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
    loss = as_loss(loss)
    if hasattr(folds, "split") or (
        isinstance(folds, list | tuple)
        and any(map(np.ndim, (f[0] if isinstance(f, tuple | list) else f for f in folds[:1])))
    ):
        raise TypeError("folds must be a count, or each row's fold number.")
    dealing = {"dealer": Deal.of(X, folds, key)} if is_streamed(X) else {}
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
        **dealing,
    )
    task = path_task(data, loss, penalty, solver, scaling, intercept)
    if isinstance(data, StreamData):
        dealing["dealer"].check(X, len(data.folds))
        with task.placement.scope():
            total, parts = stream_splits(data, task.job, dealing["dealer"])
            splits = [Split(*part) for part in parts]
            return validate(task, data.rows, total, splits, alphas, None)  # type: ignore[arg-type]
    if not hasattr(X, "iloc"):
        shared_index(y, weights, offset, folds=folds)
    numbers = deal(data, task.job.goal.loss, X, folds, key)
    with task.placement.scope():
        total, splits = _splits(task, numbers, gapped_numbers(data, X))
        return validate(task, task.rows(data.table), total, splits, alphas, numbers)


class Split(NamedTuple):
    """A held-out fold and the other rows. Rows are asked for only where statistics will not do."""

    training: Statistics
    held_out: Statistics
    training_rows: Callable[[], Rows]
    held_out_rows: Callable[[], Rows]


def validate(
    task: Task, rows: Rows, total: Statistics, splits: Sequence[Split], alphas: Any, folds: Any
) -> CrossValidation:
    """Cross-validate from the statistics of all `rows` and of each split, however they came."""
    _check_outcomes(task, splits)
    result, statuses = _validate(task, rows, total, splits, alphas, folds)
    for _ in range(_MOST_EXTENSIONS if np.ndim(alphas) == 0 else 0):
        if not _still_falls(result):
            break
        wider = np.geomspace(result.alphas[0], result.alphas[-1] / _EXTENSION, len(result.alphas))
        further, their_statuses = _validate(task, rows, total, splits, wider, folds)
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
    loss, p = task.job.goal.loss, task.data.n_features
    if not (loss.separates and loss.is_likelihood and task.job.goal.intercept):
        return
    for number, split in enumerate(splits):
        rest = jax.device_get(split.training.moments)
        means = (rest.shift + rest.remainder)[p:][rest.spread[p:] == 0]
        if (means == 0).any() or (loss.classifies and (means == 1).any()):
            raise ValueError(
                f"Outside fold {number}, y is always {means[0]:g}, so the fit that holds out that "
                f"fold has no optimum. Spread the other values of y over two or more folds."
            )


def _validate(
    task: Task, rows: Rows, total: Statistics, splits: Sequence[Split], alphas: Any, folds: Any
) -> tuple[CrossValidation, np.ndarray]:
    """The result at these alphas, and for each the flags of all its fits."""
    job, p, layout = task.job, task.data.n_features, layout_of(task.data.schema)
    path = path_of(task, total.problem(job, p), rows, alphas)
    alphas = path.alphas
    needs_rows = not (job.pairwise and is_quadratic(job.goal, job.solver, alphas))

    def held_out_loss(split: Split) -> tuple[np.ndarray, Any]:
        problem = split.training.problem(job, p)
        found = sweep(problem, split.training_rows() if needs_rows else None, job.solver, alphas)
        lines = found.line if layout is None else _averaging_unseen(problem, found.line, layout)
        losses = mean_losses(problem, lines, split.held_out.moments, split.held_out_rows)
        status = np.asarray(found.status)
        return np.where(status & FAILED, np.nan, losses.mean(axis=1)), status

    # A pass over many rows uses every core, as does a large factorisation. The passes over a
    # stream must come in one order.
    busy = p >= 128 or (needs_rows and not getattr(rows, "fits_one_window", False))
    if busy or isinstance(task.data, StreamData):
        results = [held_out_loss(split) for split in splits]
    else:
        results = in_parallel(task.placement, held_out_loss, splits)
    fold_loss, statuses = map(np.array, zip(*results, strict=True))
    statuses = np.bitwise_or.reduce(statuses) | np.asarray(path.status)
    weights = np.array([split.held_out.moments.weight for split in splits])
    with np.errstate(invalid="ignore", over="ignore"):  # A held-out loss can overflow.
        mean = np.average(fold_loss, axis=0, weights=weights)
        variance = np.average((fold_loss - mean) ** 2, axis=0, weights=weights)
    stderr = np.sqrt(variance / (len(splits) - 1))
    usable = np.where(np.isfinite(mean) & (statuses & FAILED == 0), mean, np.inf)
    if np.isinf(usable).all():
        raise DivergenceError(
            "At every alpha, some fold had no finite optimum or no finite held-out loss. Use "
            "larger alphas, and penalise every feature that can give y away."
        )
    best = int(np.lexsort((-alphas, usable))[0])
    within = alphas[usable <= usable[best] + stderr[best]].max(initial=alphas[best])
    chosen = float(alphas[best]), float(within), path[best]
    return CrossValidation(alphas, mean, stderr, *chosen, path, fold_loss, folds), statuses


def _splits(task: Task, folds: np.ndarray, gapped: Any) -> tuple[Statistics, list[Split]]:
    """The statistics of all rows in memory, and each split of them."""
    table, count, weights = task.data.table, folds.max() + 1, weights_of(task.data.table)

    def statistics(rows: Rows) -> Statistics:
        return Statistics.of(rows, task.job)

    def table_for(fold: int) -> Table:
        if gapped is None:
            return table
        fills = part_means(gapped, weights, (folds == fold).astype(np.intp), 2)
        return replace(table, numbers=filled(gapped, fills, 0))

    def split(fold: int, known: Sequence[Statistics] = ()) -> Split:
        def training() -> Rows:
            return task.rows(replace(table_for(fold), weights=weights * (folds != fold)))

        def held_out() -> Rows:
            return task.rows(take(table_for(fold), np.flatnonzero(folds == fold)))

        others, own = known or (statistics(training()), statistics(held_out()))
        return Split(others, own, training, held_out)

    if gapped is not None:  # Each split fills the gaps in its own way.
        return statistics(task.rows(table)), [split(fold) for fold in range(count)]

    # A bad value in a row of weight 0 is refused, as by `fit`, so those rows are read too.
    order, ends = order_by(np.maximum(folds, 0), count)
    rows = task.rows(table)

    def of_fold(fold: int) -> Statistics:
        own = order[ends[fold] : ends[fold + 1]]
        return statistics(
            rows.subset(own) if isinstance(rows, HostRows) else task.rows(take(table, own))
        )

    parts = in_parallel(task.placement, of_fold, range(count))
    pairs = zip(all_but_each(parts), parts, strict=True)
    return reduce(merged, parts), [split(fold, pair) for fold, pair in enumerate(pairs)]


@jax.jit(static_argnums=2)
def _averaging_unseen(problem: Problem, lines: Line, layout: Layout) -> Line:
    """Give each level that the training rows lack the average coefficient of its column."""
    coef, start = lines.coef, 0
    for count in layout.levels:
        own = slice(start, start := start + max(count, 1))
        if count:
            shares = problem.center[own]
            unseen = ~problem.moments.varies[own] & (shares < 0.5)
            average = dot(shares, coef[:, own])[:, None]
            coef = coef.at[:, own].set(jnp.where(unseen[:, None], average, coef[:, own]))
    return lines._replace(coef=coef)
