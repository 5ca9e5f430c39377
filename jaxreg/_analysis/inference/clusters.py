"""Gradients that are related: within clusters, or between rows that are near in time."""

import re
from collections.abc import Iterator
from itertools import combinations
from typing import Any

import jax
import numpy as np
import pandas as pd

from ..._core.block import Block
from ..._core.design import Design
from ..._core.rows import Rows
from ..._data.schema import is_frame
from ..._data.table import Table
from ..._model.new_rows import NewRows
from ..._runtime.messages import InputError
from ..._runtime.programs import compiled
from .sums import Evaluation

_MOST_WAYS = 4


def cluster_tags(X: Any, cluster: Any) -> dict[str, Any]:
    """Each way of clustering, from a name, labels, a list of either, or a table of labels."""
    if cluster is None:
        return {}
    ways = [cluster]
    if hasattr(cluster, "columns"):
        ways = [cluster[name] for name in cluster.columns]
    elif getattr(cluster, "ndim", None) == 2:
        ways = list(cluster.T)
    elif isinstance(cluster, list | tuple) and len(cluster) <= _MOST_WAYS:
        has_names = is_frame(X) or not hasattr(X, "__len__")
        ways = list(cluster) if has_names or any(map(np.ndim, cluster)) else ways
    if not 1 <= len(ways) <= _MOST_WAYS:
        raise InputError("`cluster` takes from one to {most} columns.", most=_MOST_WAYS)
    return {f"cluster[{i}]" if i else "cluster": way for i, way in enumerate(ways)}


def cluster_scatters(
    new: NewRows, point: Evaluation, ways: list[str]
) -> list[tuple[int, np.ndarray, int]]:
    """For each way and each crossing of ways: the sign that counts every pair of rows once, each
    target's sum of the clusters' gradients times themselves, and the number of clusters."""
    crossings = (own for size in range(len(ways)) for own in combinations(ways, size + 1))
    return [(-((-1) ** len(own)), *_cluster_scatter(new, point, own)) for own in crossings]


def lagged_scatter(new: NewRows, point: Evaluation, lags: int) -> np.ndarray:
    """Newey and West's. With Bartlett's weights, it is the scatter of all sums of `lags + 1`
    consecutive gradients, over that length."""
    recent, total = (
        np.zeros((lags + 1, point.theta.size)),
        _scatter(np.zeros((0, point.theta.size)), point),
    )

    def add(gradients: np.ndarray) -> None:
        nonlocal recent, total
        both = np.vstack([recent, gradients])
        running, recent = both.cumsum(axis=0), both[-lags - 1 :]
        total += _scatter(running[lags + 1 :] - running[: -lags - 1], point)

    def add_table(table: Table) -> None:
        counted = table.counted
        for part in _cluster_sums(
            new.placement.rows(table), point, counted, np.arange(len(counted))
        ):
            add(part)

    list(new.data.each(add_table))
    add(np.zeros_like(recent))
    return total / (lags + 1)


def cluster_numbers(table: Table, ways: tuple[str, ...]) -> tuple[np.ndarray, int]:
    """A number for each row that counts, by its labels in all these ways; and their count."""
    numbers: Any = None
    for way in ways:
        codes, labels = pd.factorize(table.tags[way][table.counted])
        if (codes < 0).any():
            raise InputError(
                "`cluster` has a missing label in {at}; give every row a cluster.",
                at=table.row(table.counted[codes.argmin()]),
            )
        if numbers is not None:
            codes, labels = pd.factorize(numbers * len(labels) + codes)
        numbers = codes
    return numbers, len(labels)


def _cluster_scatter(
    new: NewRows, point: Evaluation, ways: tuple[str, ...]
) -> tuple[np.ndarray, int]:
    if new.data.is_whole:  # A sum for every cluster could be as large as X, so none is kept.
        codes, count = cluster_numbers(table := new.data.outline, ways)
        parts = _cluster_sums(new.rows, point, table.counted, codes)
    else:
        sums: Any = new.data.total(lambda table: _labelled_sums(new, point, table, ways), _added)
        parts, count = iter([sums.to_numpy()]), len(sums)
    if count < 2:
        raise InputError("`cluster` has only one label; clustered errors need many clusters.")
    return sum(_scatter(part, point) for part in parts), count  # type: ignore[return-value]


def _scatter(gradients: np.ndarray, point: Evaluation) -> np.ndarray:
    groups = 1 if point.coupled else point.theta.shape[1]
    each = gradients.reshape(len(gradients), groups, point.theta.size // groups).transpose(1, 2, 0)
    return each @ each.mT


def _cluster_sums(
    rows: Rows, point: Evaluation, positions: np.ndarray, codes: np.ndarray
) -> Iterator[np.ndarray]:
    """The clusters' gradients in the order of their numbers, some at a time."""
    order, size = np.argsort(codes, kind="stable"), 2048 if point.theta.size <= 2048 else 256
    positions, starts = positions[order], np.diff(codes[order], prepend=0) > 0
    unfinished = np.zeros((1, point.theta.size))
    for start in range(0, len(order), size):
        own = np.cumsum(starts[start : start + size], dtype=np.int32)  # 0 goes on with the last.
        numbers = np.pad(own, (0, size - len(own)), constant_values=size + 1)
        block = rows.take(np.resize(positions[start : start + size], size))
        sums = np.asarray(_summed_scores(block, point, numbers))[: own[-1] + 1].astype(float)
        sums[:1] += unfinished
        yield sums[:-1]
        unfinished = sums[-1:]
    yield unfinished[: len(order)]


@compiled
def _summed_scores(block: Block[Design], point: Evaluation, numbers: Any) -> jax.Array:
    return jax.ops.segment_sum(
        point.scores(block).reshape(len(numbers), -1), numbers, len(numbers) + 1
    )


def _labelled_sums(
    new: NewRows, point: Evaluation, table: Table, ways: tuple[str, ...]
) -> pd.DataFrame:
    codes, counted = cluster_numbers(table, ways)[0], table.counted
    sums = np.vstack(list(_cluster_sums(new.placement.rows(table), point, counted, codes)))
    firsts = counted[np.unique(codes, return_index=True)[1]]
    # One file may hold the cluster 7 as a number, and another as text.
    labels = (
        [re.sub(r"^(-?\d+)\.0$", r"\1", str(label)) for label in table.tags[way][firsts]]
        for way in ways
    )
    return _added(pd.DataFrame(sums, list(map(repr, zip(*labels, strict=True)))))


def _added(*sums: pd.DataFrame) -> pd.DataFrame:
    return pd.concat(sums).groupby(level=0).sum()
