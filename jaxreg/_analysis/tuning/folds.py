"""Dealing rows into folds, and the statistics of each fold and of all the others."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial, reduce
from typing import Any, NamedTuple, Self

import numpy as np

from ..._core.batching import batches_from
from ..._core.checks import unmasked
from ..._core.keys import key_words, needs_key
from ..._core.loss import Loss
from ..._core.rows import Rows
from ..._core.scaling import Statistics
from ..._data.dataset import Dataset
from ..._data.host.rows import HostRows
from ..._data.imputation import filled, imputed_means
from ..._data.inputs import is_streamed
from ..._data.schema import is_frame
from ..._data.table import Table, take
from ..._model.task import Task
from ..._runtime.messages import InputError
from ..subsets import gapped_numbers, on_every_core, order_by, weights_of
from .sweeps import LazyRows


class Split(NamedTuple):
    """A held-out fold and the other rows."""

    training: Statistics
    held_out: Statistics
    training_rows: LazyRows
    held_out_rows: LazyRows


class Splits(NamedTuple):
    total: Statistics
    each: list[Split]
    numbers: Any = None
    """Each row's fold, if the rows are in memory."""


@dataclass(frozen=True)
class Folds:
    """How many folds to draw and with what key, or else each row's fold, or the splits."""

    count: int = 0
    key: Any = None
    numbers: Any = None
    splits: Any = None
    """A list of (train, test) positions, or a scikit-learn splitter."""

    @classmethod
    def of(cls, X: Any, folds: Any, key: Any, grouped: bool) -> Self:
        folds = list(folds) if isinstance(folds, Iterator) else folds
        first: Any = folds[0] if isinstance(folds, list | tuple) and folds else None
        is_splitter = hasattr(folds, "get_n_splits")
        is_listed = isinstance(first, tuple | list) and len(first) == 2 and np.iterable(first[0])
        if is_streamed(X) and (is_splitter or is_listed or grouped):
            raise InputError(
                "For a stream, `folds` must be a count or each row's fold, with no groups."
            )
        if grouped and not is_splitter and (is_listed or np.ndim(folds)):
            raise InputError(
                "`groups` goes with a count of `folds`, or a splitter such as GroupKFold."
            )
        if is_splitter or is_listed:
            return cls(splits=folds)
        if not np.ndim(folds):
            if not isinstance(folds, int | np.integer) or folds < 2:
                raise InputError(
                    "`folds` must be a count from 2 up, or each row's fold, not {given}.",
                    given=folds,
                )
            if key is None:
                raise needs_key("Folds are")
            return cls(int(folds), key_words(key))
        if hasattr(folds, "iloc") and hasattr(X, "iloc"):
            from ..._data.frames.frame import align

            folds = align(folds, X.index, "folds")
        numbers = unmasked(folds)
        if numbers.ndim > 1 or numbers.dtype.kind not in "biuf" or not np.isfinite(numbers).all():
            raise _miscounted(numbers, "")
        return cls(numbers=numbers)

    def order(self, first: int, n_rows: int, runs: int = 1) -> np.ndarray:
        """`runs` keyed permutations of `n_rows`, end to end. Each size drawn is compiled."""
        size = n_rows if runs > 1 else max(1 << (n_rows - 1).bit_length(), 4096)
        drawn = batches_from(
            self.key, first % 2**31, n_rows, 1 << (runs - 1).bit_length(), size, "shuffle"
        )
        return np.asarray(drawn)[:runs, :n_rows].ravel()

    def require_length(self, n_rows: int) -> None:
        if self.numbers is not None and len(self.numbers) != n_rows:
            raise _miscounted(self.numbers, f" {n_rows:,}")


def _miscounted(numbers: np.ndarray, count: str) -> InputError:
    return InputError(
        "`folds` has shape {shape} and dtype {dtype}; pass a fold number for each of the{count} "
        "rows, with none missing.",
        shape=numbers.shape,
        dtype=numbers.dtype,
        count=count,
    )


def all_but_each(parts: Sequence[Statistics], rest: Statistics | None = None) -> Iterator[Any]:
    """For each part, all the others merged. Taking it from the total would leave its trace."""
    if len(parts) == 1:
        yield rest
        return
    halves = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    for own, other in (halves, halves[::-1]):
        yield from all_but_each(
            own, reduce(Statistics.merged, other if rest is None else [*other, rest])
        )


def splits_in_memory(task: Task, folds: Folds, X: Any) -> Splits:
    placement, table = task.placement, task.data.outline
    weights, gapped, rows = weights_of(table), gapped_numbers(task.data, X), placement.rows(table)
    if folds.splits is None:
        numbers = _dealt(task, folds, X)
        # A bad value in a row of weight 0 is refused, as by `fit`, so those rows are read too.
        order, ends = order_by(np.maximum(numbers, 0), numbers.max() + 1)
        trains, tests = None, np.split(order, ends[1:-1])
    else:
        numbers, (trains, tests) = None, _positions(table, folds.splits, X)

    def training_weights(fold: int) -> np.ndarray:
        if trains is None:
            return weights * (numbers != fold)
        return weights * np.bincount(trains[fold], minlength=table.n_rows)

    @cache
    def fills(fold: int) -> np.ndarray:
        return imputed_means(gapped or (), training_weights(fold))

    def table_for(fold: int) -> Table:
        return table if gapped is None else replace(table, numbers=filled(gapped, fills(fold)))

    def training(fold: int) -> Rows:
        return placement.rows(replace(table_for(fold), weights=training_weights(fold)))

    def held_out(fold: int) -> Rows:
        if gapped is None and isinstance(rows, HostRows):
            return rows.subset(tests[fold])
        return placement.rows(take(table_for(fold), tests[fold]))

    every = range(len(tests))
    parts = on_every_core(placement, lambda fold: task.statistics(held_out(fold)), every)
    if gapped is None and trains is None:
        total, others = reduce(Statistics.merged, parts), list(all_but_each(parts))
    else:  # Each split has rows of its own, or fills the gaps in its own way.
        total, others = task.statistics(rows), [task.statistics(training(fold)) for fold in every]
    each = [Split(others[i], parts[i], partial(training, i), partial(held_out, i)) for i in every]
    return Splits(total, each, numbers)


def _positions(table: Table, splits: Any, X: Any) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Of each split's training and test rows in the table. A list counts the dropped rows too."""
    kept, weights = np.arange(table.n_rows), weights_of(table)
    places = kept
    if hasattr(splits, "get_n_splits"):
        groups = {"groups": _group_numbers(table)} if "groups" in table.tags else {}
        splits = splits.split(kept[:, None], np.asarray(table.y), **groups)
    elif table.kept is not None:
        places = np.full(_input_length(X), -1)
        places[table.kept] = kept
    trains, tests = [], []
    for number, split in enumerate(splits):
        try:
            train, test = (own[own >= 0] for own in (places[np.asarray(side)] for side in split))
        except (IndexError, ValueError):
            raise InputError(
                "Split {number} of `folds` must be (train, test) positions among the {count:,} "
                "rows.",
                number=number,
                count=len(places),
            ) from None
        if np.isin(test, train).any() or not (weights[train].any() and weights[test].any()):
            raise InputError(
                "Split {number} of `folds` must have rows to train on, and other rows to test on.",
                number=number,
            )
        trains.append(train)
        tests.append(test)
    return trains, tests


def _group_numbers(table: Table) -> np.ndarray:
    import pandas as pd

    numbers = pd.factorize(table.tags["groups"], sort=True)[0]
    if (numbers < 0).any():
        raise InputError("`groups` has a missing label in {at}.", at=table.row(numbers.argmin()))
    return numbers


def _input_length(X: Any) -> int:
    from ..._data.frames.frame import Frame

    return Frame(X).n_rows if is_frame(X) else len(X)


def _dealt(task: Task, folds: Folds, X: Any) -> np.ndarray:
    """Each row's fold, counting from 0, or -1 for a row of weight 0."""
    data, table, loss = task.data, task.data.outline, task.job.spec.loss
    counted = np.flatnonzero(weights_of(table) > 0)
    if not (n := len(counted)):
        raise data.fault(loss)
    classes, numbers = _classes(data, loss), np.full(table.n_rows, -1)
    if folds.numbers is not None:
        numbers[counted] = np.unique(_given(table, folds, X)[counted], return_inverse=True)[1]
        if numbers.max() < 1:
            raise InputError("`folds` puts every row in one fold; use two or more.")
    elif "groups" in table.tags:
        labels, groups = np.unique(_group_numbers(table)[counted], return_inverse=True)
        if folds.count > len(labels):
            raise InputError("`folds` must not exceed the {count:,} groups.", count=len(labels))
        numbers[counted] = (folds.order(0, len(labels)) % folds.count)[groups]
    elif folds.count > n:
        raise InputError(
            "`folds` must be a count from 2 to the {n:,} rows, not {given}.", n=n, given=folds.count
        )
    else:
        order = counted[folds.order(0, n)]
        if classes is not None:  # Dealing class by class spreads each one evenly too.
            order = order[np.argsort(classes[order], kind="stable")]
        numbers[order] = np.arange(n) % folds.count
    if classes is not None and data.coding.classes is not None:
        _check_classes(data.coding.classes, classes[counted], numbers[counted])
    return numbers


def _given(table: Table, folds: Folds, X: Any) -> np.ndarray:
    if table.kept is None or len(folds.numbers) == len(table.kept):  # Such as an earlier result's.
        folds.require_length(table.n_rows)
        return folds.numbers
    folds.require_length(_input_length(X))
    return folds.numbers[table.kept]


def _classes(data: Dataset, loss: Loss) -> np.ndarray | None:
    """Each row's class number, if y is one column of those and not of proportions."""
    y = np.asarray(data.outline.y).reshape(data.outline.n_rows, -1) if loss.classifies else None
    if y is None or data.coding.classes is None or y.shape[1] > 1:
        return None
    whole = np.isin(y, np.arange(len(data.coding.classes))).all()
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
