"""Dealing rows into folds, and the statistics of each fold and of all the others."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..._core.batching import batches_from
from ..._core.entry import unmasked
from ..._core.keys import key_words
from ..._core.losses import Logistic, Loss
from ..._core.rows import Rows
from ..._core.scaling import extremes_of
from ..._core.statistics import Moments, merge_moments, moments_of
from ..._model.inputs import Data
from ..._solvers.problem import CheckedTargets, Problem, problem_of
from ..._solvers.training import Job
from ..subsets import weights_of


def deal(data: Data, loss: Loss, X: Any, folds: Any, key: Any) -> np.ndarray:
    """Each row's fold, counting from 0, or -1 for a row of weight 0."""
    counted = np.flatnonzero(weights_of(data.table) > 0)
    if not len(counted):
        raise data.fault(loss)
    classes = _classes(data, loss)
    numbers = np.full(data.table.n_rows, -1)
    if np.ndim(folds):
        numbers[counted] = np.unique(_given(data, X, folds)[counted], return_inverse=True)[1]
        if numbers.max() < 1:
            raise ValueError("folds puts every row in one fold; use two or more.")
    else:
        n = len(counted)
        if not isinstance(folds, int | np.integer) or not 2 <= folds <= n:
            raise ValueError(
                f"folds must be a count from 2 to the {n:,} rows, or each row's fold, not {folds}."
            )
        if key is None:
            raise ValueError("Folds are drawn at random, so pass a key, such as key=0.")
        slots = max(1 << (n - 1).bit_length(), 4096)  # Few sizes, as each is compiled.
        order = counted[np.asarray(batches_from(key_words(key), 0, n, 1, slots, "shuffle"))[0, :n]]
        if classes is not None:  # Dealing class by class spreads each one evenly too.
            order = order[np.argsort(classes[order], kind="stable")]
        numbers[order] = np.arange(n) % folds
    if classes is not None and data.classes is not None:
        _check_classes(data.classes, classes[counted], numbers[counted])
    return numbers


def _given(data: Data, X: Any, folds: Any) -> np.ndarray:
    if hasattr(folds, "iloc") and hasattr(X, "iloc"):
        from ..._data.frames.sources import align

        folds = align(folds, X.index, "folds")
    folds, kept = unmasked(folds), data.table.kept
    if kept is None or len(folds) == len(kept):  # Such as those of an earlier result.
        n, kept = data.table.n_rows, None
    else:
        from ..._data.frames.sources import Source

        n = len(X) if hasattr(X, "shape") or isinstance(X, list | tuple) else Source(X).n_rows
    if folds.shape != (n,) or folds.dtype.kind not in "biuf" or not np.isfinite(folds).all():
        raise ValueError(
            f"folds has shape {folds.shape} and dtype {folds.dtype}; pass a fold number for each "
            f"of the {n:,} rows, with none missing."
        )
    return folds if kept is None else folds[kept]


def _classes(data: Data, loss: Loss) -> np.ndarray | None:
    """Each row's class number, if y is one column of those and not of proportions."""
    y = np.asarray(data.table.y).reshape(data.table.n_rows, -1) if loss.classifies else None
    if y is None or data.classes is None or y.shape[1] > 1:
        return None
    whole = np.isin(y, np.arange(2 if isinstance(loss, Logistic) else len(data.classes))).all()
    return y[:, 0].astype(np.intp) if whole else None


def _check_classes(labels: Sequence[Any], classes: np.ndarray, folds: np.ndarray) -> None:
    some_fold = np.full(len(labels), -1)
    some_fold[classes] = folds
    elsewhere = np.bincount(classes, folds != some_fold[classes], len(labels))
    for number in np.flatnonzero((some_fold >= 0) & (elsewhere == 0)).tolist():
        raise ValueError(
            f"The class {labels[number]!r} has {(classes == number).sum():,} row(s), all in one "
            f"fold, so the fit that holds them out could not predict it. Drop the class, merge it "
            f"with another, or spread it over two folds."
        )


class Statistics(NamedTuple):
    """All that posing a problem needs of some rows."""

    moments: Moments
    extremes: tuple[jax.Array, jax.Array] | None
    """For min-max scaling."""

    @classmethod
    def of(cls, rows: Rows, job: Job) -> "Statistics":
        moments = moments_of(rows, CheckedTargets(job.goal.loss), pairwise=job.pairwise)
        extremes = extremes_of(rows) if job.goal.scaling == "minmax" else None
        return jax.block_until_ready(cls(moments, extremes))

    def problem(self, job: Job, n_features: int) -> Problem:
        return problem_of(job.goal, self.moments, self.extremes, n_features)


@jax.jit
def merged(a: Statistics, b: Statistics) -> Statistics:
    extremes = jax.tree.map(jnp.maximum, a.extremes, b.extremes)
    return Statistics(merge_moments(a.moments, b.moments), extremes)


def all_but_each(parts: Sequence[Statistics], rest: Statistics | None = None) -> Iterator[Any]:
    """For each part, all the others merged. Taking it from the total would leave its trace."""
    if len(parts) == 1:
        yield rest
        return
    halves = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    for own, other in (halves, halves[::-1]):
        yield from all_but_each(own, reduce(merged, other if rest is None else [*other, rest]))
