"""`cross_validate`: the error on held-out rows, and the penalty that makes it least."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..._core.custom_loss import LossLike, as_loss
from ..._core.linalg import epsilon
from ..._core.losses import SQUARED
from ..._core.penalties import Penalty
from ..._core.rows import Rows
from ..._core.status import FAILED, Status
from ..._data.arrays import shared_index
from ..._data.inputs import training_data
from ..._data.options import DataOptions, Roles
from ..._data.streams.tallies import Tally
from ..._model.display import Grid, Page, spelt
from ..._model.model import Model
from ..._model.new_rows import Predictor
from ..._model.reporting import report
from ..._model.scoring import Misses, Score
from ..._model.task import Request, Task
from ..._runtime.messages import DivergenceError, InputError
from ..._runtime.modes import in_usual_modes
from ..._runtime.programs import compiled
from ..._runtime.threads import one_thread_each
from ..._solvers.overdispersion import with_theta
from ..._solvers.problem import Coefficients, Problem, center_of, problem_of
from ..._solvers.solver import Run, Solver
from ..statuses import report_all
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
    """The fits on all rows at every alpha. With no penalty, that is the one at alpha 0."""
    fold_loss: np.ndarray
    """`(folds, alphas)`"""
    folds: np.ndarray
    """The fold of each row that was not dropped, or -1 if its weight is 0. None for a stream,
    and for splits."""
    score: Score
    """That of all held-out predictions together, at the best alpha."""

    def __repr__(self) -> str:
        return self._page().text()

    def _repr_html_(self) -> str:
        return self._page().html()

    def _page(self) -> Page:
        title = f"CrossValidation: {spelt(self.model.loss)}"
        held_out = Grid([[f"held-out {name}", value] for name, value in self.score.rows()], False)
        if self.model.penalty is None:
            return Page(
                f"{title}, {len(self.fold_loss)} folds", [held_out], formula=self.model.formula
            )
        rows: list[list[Any]] = [["", "alpha", "held-out loss", "stderr", "features not 0"]]
        for name, alpha in ("best", self.best_alpha), ("within one error", self.alpha_1se):
            i = self.alphas.tolist().index(alpha)
            kept = (
                np.asarray(self.path.coef)[i].reshape(len(self.model.center), -1).any(axis=1).sum()
            )
            rows.append(
                [name, f"{alpha:.4g}", f"{self.mean_loss[i]:.6g}", f"{self.stderr[i]:.3g}", kept]
            )
        title += f" + {type(self.model.penalty).__name__}"
        title += f", {len(self.fold_loss)} folds, {len(self.alphas):,} alphas"
        return Page(title, [Grid(rows), held_out], formula=self.model.formula)


class _Fits(NamedTuple):
    """Those of one split, at every alpha."""

    center: jax.Array
    coefs: Coefficients
    losses: np.ndarray
    """`(alphas, targets)`, on the held-out rows."""


@in_usual_modes
def cross_validate(
    X: Any,
    y: Any = None,
    *,
    penalty: Penalty | None = LASSO,
    alphas: Any = 100,
    folds: Any = 10,
    groups: Any = None,
    key: Any = None,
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
) -> CrossValidation:
    """Hold out each fold in turn, to choose the strength of `penalty` or, with None, to score.

    Scaling, imputation and levels are learned afresh without the held-out fold. A level that only
    that fold has counts as the average level. The other arguments are those of `fit_path`.

    Args:
        folds: How many folds to draw, with equal sizes and equal shares of each class. Or the
            fold number of each row, a list of (train, test) positions, or a scikit-learn splitter.
        groups: A label for each row, or a column name, whose rows stay in one fold.
        key: A JAX key or an integer seed, to draw the folds.
    """
    require_eager(
        "cross_validate", X, y, weights, offset, exposure, trials, penalty, alphas, loss, folds, key
    )
    request = path_request(Request(as_loss(loss), penalty, solver, scaling, intercept))
    roles, tags = (
        Roles(y, weights, offset, exposure, trials),
        {} if groups is None else {"groups": groups},
    )
    options = DataOptions(roles, features, categorical, missing, tags=tags)
    if penalty is None and not (np.isscalar(alphas) and alphas == 100):
        raise InputError("`alphas` are strengths of a penalty, and there is none.")
    if isinstance(X, Tally):
        raise TypeError("Moments cannot be split into folds; pass the data or a stream.")
    if not hasattr(X, "iloc"):
        shared_index(*options.roles, folds=folds)
    folds = Folds.of(X, folds, key, bool(tags))
    data = training_data(X, options, request.purpose._replace(dealer=partial(deal, folds)))
    task = Task.of(data, request, Run())
    with task.placement.scope():
        splits = (splits_in_memory if data.is_whole else streamed_splits)(task, folds, X)
        with (
            one_thread_each()
            if 64 < task.placement.columns.width <= _MOST_SIDE_BY_SIDE
            else nullcontext()
        ):
            return _validate_widely(task, splits, [0.0] if penalty is None else alphas)


def _validate_widely(task: Task, splits: Splits, alphas: Any) -> CrossValidation:
    """A default grid is widened for as long as its best alpha is its last."""
    problem, rows = task.problem(splits.total), task.data.rows(task.placement)
    _check_outcomes(task, splits.each)
    result, statuses, fits = _validate(task, problem, rows, splits, alphas)
    for _ in range(_MOST_EXTENSIONS if np.ndim(alphas) == 0 else 0):
        if not _still_falls(result):
            break
        wider = np.geomspace(result.alphas[0], result.alphas[-1] / _EXTENSION, len(result.alphas))
        further, their_statuses, their_fits = _validate(task, problem, rows, splits, wider)
        if np.any(
            their_statuses & ~np.bitwise_or.reduce(statuses, None)
        ):  # Too weak to hold the fit.
            break
        result, statuses, fits = further, their_statuses, their_fits
    if task.request.penalty is None:
        report(model := task.fit(), task.data)
        report_all(statuses[:, 0] & ~Status.RANK_DEFICIENT, range(len(statuses)), "folds")
    else:
        report_path(result.path, np.bitwise_or.reduce(statuses), task.data)
        model = result.model
    best = result.alphas.tolist().index(result.best_alpha)
    return replace(result, model=model, score=_pooled_score(task, model, splits, fits, best))


def _pooled_score(
    task: Task, model: Model, splits: Splits, fits: Sequence[_Fits], at: int
) -> Score:
    def misses(number: int) -> Misses:
        center, coefs, _ = jax.device_get(fits[number])
        theta: Any = np.vstack([coefs.coef[at], coefs.at_center[at]])
        work = partial(Misses.of, predictor=Predictor(center, theta, model.loss, model.transform))
        return splits.each[number].held_out_rows().total(work, Misses.merged)

    # A stream would be read again for each fold, where its least squares take one pass in all.
    is_known = model.loss.quadratic and model.transform is None and not task.data.is_whole
    if is_known:
        weights = [split.held_out.moments.weight for split in splits.each]
        squares = 2 * np.average([own.losses[at] for own in fits], axis=0, weights=weights)
        total = Misses.of_squares(splits.total.moments, squares)
    else:
        total = reduce(Misses.merged, _each_split(task, misses, len(fits), task.data.is_whole))
    if (origin := task.placement.origin.y) is not None:  # The rows have y less that.
        shift = jnp.asarray(total.errors.shift).at[: origin.size].add(origin)
        total = total._replace(errors=replace(total.errors, shift=shift))
    score = total.score(model.loss, model.at_center.size)
    if is_known and task.data.outline.offset is not None:  # Only y less the offset was tallied.
        unknown = jnp.full_like(score.r2, jnp.nan)
        score = score._replace(r2=unknown, r2_uncentered=unknown)
    return task.placement.results(score)


def _each_split[T](task: Task, work: Callable[[int], T], count: int, side_by_side: bool) -> list[T]:
    if side_by_side:
        return on_every_core(task.placement, work, range(count))
    return list(map(work, range(count)))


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
) -> tuple[CrossValidation, np.ndarray, Sequence[_Fits]]:
    """The result at these alphas but for its score, and each split's flags and fits."""
    job, layout, path = task.job, task.placement.columns.layout, path_of(task, whole, rows, alphas)
    alphas, averaged = path.alphas, np.zeros(rows.n_features, bool)
    for term in task.data.coding.terms:  # The levels of an interaction have no average.
        averaged[term.place] = term.is_category and not any(
            isinstance(key, tuple) and len(key) > 1 for _, key in term.keys[:1]
        )

    theta = path[int(alphas.argmin())].estimate  # Deviances can be compared only at one θ.

    def held_out_loss(number: int) -> tuple[np.ndarray, Any, _Fits]:
        split = splits.each[number]
        problem = problem_of(job.spec, *split.training)
        found = sweep(problem, split.training_rows, job.solver, alphas)
        coefs = (
            found.coefs
            if layout is None
            else _averaging_unseen(problem, found.coefs, layout.owners, averaged)
        )
        problem = with_theta(problem, theta)
        each = losses_on(split.held_out_rows(), split.held_out.moments, problem, coefs)
        status = np.asarray(found.status)
        losses = np.where(status & FAILED, np.nan, each.mean(axis=1))
        return losses[: len(alphas)], status[: len(alphas)], _Fits(center_of(problem), coefs, each)

    # A pass over many rows uses every core, as does a large factorisation. The passes over a
    # stream must come in one order.
    is_light = (job.full_gram and is_direct(job.spec, job.solver)) or rows.resident() is not None
    is_light = is_light and task.data.is_whole and rows.n_features <= _MOST_SIDE_BY_SIDE
    losses, flags, fits = zip(
        *_each_split(task, held_out_loss, len(splits.each), is_light), strict=True
    )
    fold_loss, of_folds = np.array(losses), np.array(flags) | np.asarray(path.status)
    statuses = np.bitwise_or.reduce(of_folds)
    weights = np.array([split.held_out.moments.weight for split in splits.each])
    with np.errstate(invalid="ignore", over="ignore"):  # A held-out loss can overflow.
        mean = np.average(fold_loss, axis=0, weights=weights)
        variance = np.average((fold_loss - mean) ** 2, axis=0, weights=weights)
    stderr = np.sqrt(variance / (len(splits.each) - 1 or np.nan))
    usable = np.where(np.isfinite(mean) & (statuses & FAILED == 0), mean, np.inf)
    if np.isinf(usable).all():
        raise DivergenceError(
            "At every alpha, some fold had no finite optimum or no finite held-out loss. Use "
            "larger alphas, and penalise every feature that can give y away."
            if job.spec.penalty
            else "Without some fold, the features give y away, as a rare level may. Add a penalty."
        )
    best = int(np.lexsort((-alphas, usable))[0])
    within = alphas[usable <= usable[best] + stderr[best]].max(initial=alphas[best])
    chosen = float(alphas[best]), float(within), path[best]
    parts: Any = path, fold_loss, splits.numbers, None
    return CrossValidation(alphas, mean, stderr, *chosen, *parts), of_folds, fits


@compiled
def _averaging_unseen(
    problem: Problem, coefs: Coefficients, owners: Any, averaged: Any
) -> Coefficients:
    """Give each level that the training rows lack the average coefficient of its column."""
    shares, coef = problem.center[:, None], coefs.coef
    unseen = (averaged & ~problem.moments.varies[: len(shares)])[:, None] & (shares < 0.5)

    def by_column(values: jax.Array) -> jax.Array:
        return jax.ops.segment_sum(values, owners, len(shares))[owners]

    # With the average at 0, a first level that they lack has it too.
    averages = jax.vmap(by_column)(shares * coef)
    is_whole = averaged[:, None] & (by_column(shares) > 1 - 64 * epsilon(shares))
    return coefs._replace(coef=jnp.where(unseen, averages, coef) - is_whole * averages)
