"""Parts of a table, each treated as `fit` would treat it alone."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from .._core.entry import unmasked
from .._core.pytrees import is_traced
from .._data.placement import Placement
from .._data.schema import Schema, is_frame
from .._data.table import Table, take
from .._data.threads import n_cores
from .._model.inputs import Data, matching_data

T = TypeVar("T")


def require_eager(name: str, *inputs: Any) -> None:
    if is_traced(inputs):
        raise TypeError(f"{name} works only outside jit, vmap and grad; use `fit` inside them.")


def weights_of(table: Table) -> np.ndarray:
    return np.ones(table.n_rows) if table.weights is None else np.asarray(table.weights)


def order_by(parts: np.ndarray, n_parts: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows' positions, part by part, and where each part begins and the last one ends."""
    order = np.argsort(parts.astype(np.min_scalar_type(n_parts)), kind="stable")  # A radix sort.
    return order, np.append(0, np.bincount(parts, minlength=n_parts).cumsum())


def with_fills(schema: Schema, fills: Iterable[float]) -> Schema:
    """The schema with these stand-ins for the gaps in its numeric columns."""
    values = iter(fills)
    columns = (
        column if column.kind == "category" else replace(column, fill=float(next(values)))
        for column in schema.columns
    )
    return replace(schema, columns=tuple(columns))


def leaving_gaps(schema: Schema) -> Schema:
    return with_fills(schema, [np.nan] * len(schema.columns))


def gapped_numbers(data: Data, X: Any) -> tuple[np.ndarray, ...] | None:
    """The numeric columns as they were before imputation, or None if it changed nothing."""
    if data.schema is None or not data.schema.impute:
        return None
    X = X if is_frame(X) else unmasked(X).reshape(len(X), -1)
    schema = leaving_gaps(data.schema)
    table = matching_data(schema, None, data.n_features, X, unseen="average").table
    numbers = (table if data.table.kept is None else take(table, data.table.kept)).numbers
    return numbers if any(np.isnan(piece).any() for piece in numbers) else None


def part_means(
    numbers: tuple[np.ndarray, ...], weights: np.ndarray, parts: np.ndarray, n_parts: int
) -> np.ndarray:
    """For each part, each column's weighted mean where it has values, or else 0."""

    def mean(column: np.ndarray) -> np.ndarray:
        present = np.isfinite(column) & (weights > 0)
        values, weight, part = column[present], weights[present], parts[present]
        pivot = np.zeros(n_parts)  # So that the mean of a constant is exact.
        pivot[part] = values
        total = np.bincount(part, weight, n_parts)
        sums = np.bincount(part, weight * (values - pivot[part]), n_parts)
        return pivot + sums / np.where(total > 0, total, 1)

    return np.array([mean(column) for column in _columns(numbers)]).reshape(-1, n_parts).T


def filled(numbers: tuple[np.ndarray, ...], fills: np.ndarray, parts: Any) -> tuple:
    """The columns, with each gap filled from the row of `fills` that `parts` names."""
    return tuple(
        np.where(np.isnan(column), own[parts], column).astype(_float_type(column))[:, None]
        for column, own in zip(_columns(numbers), fills.T, strict=True)
    )


def in_parallel(placement: Placement, work: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """`work` on each item, on every core. It must wait for its result, or the calls only queue."""

    def run(item: Any) -> T:
        with placement.scope():  # The precision belongs to a thread.
            return work(item)

    with ThreadPoolExecutor(n_cores()) as pool:
        return list(pool.map(run, items))


def _columns(numbers: tuple[np.ndarray, ...]) -> Iterator[np.ndarray]:
    return (column for piece in numbers for column in piece.T)


def _float_type(column: np.ndarray) -> np.dtype:
    return np.promote_types(column.dtype, np.float32)
