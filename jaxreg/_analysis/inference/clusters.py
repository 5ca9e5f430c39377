"""The gradients of clusters of rows, in memory or across the chunks of a stream."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd

from ..._core.block import Block
from ..._core.design import Design
from ..._core.rows import Rows
from ..._data.table import Table
from ..._model.new_rows import NewRows
from ..._runtime.messages import InputError
from ..._runtime.programs import compiled
from .sums import Evaluation


def cluster_scatter(new: NewRows, point: Evaluation) -> tuple[np.ndarray, int]:
    """For each target, the sum of the clusters' gradients times themselves; and their count."""
    if new.data.is_whole:  # A sum for every cluster could be as large as X, so none is kept.
        codes, labels = _numbered(table := new.data.outline)
        parts, count = _cluster_sums(new.rows, point, table.counted, codes), len(labels)
    else:
        sums: Any = new.data.total(lambda table: _labelled_sums(new, point, table), _added)
        parts, count = iter([sums.to_numpy()]), len(sums)
    if count < 2:
        raise InputError("`cluster` has only one label; clustered errors need many clusters.")
    groups = 1 if point.coupled else point.theta.shape[1]
    by_target = (
        part.reshape(len(part), groups, point.theta.size // groups).transpose(1, 2, 0)
        for part in parts
    )
    return sum(part @ part.mT for part in by_target), count  # type: ignore[return-value]


def _numbered(table: Table) -> tuple[np.ndarray, Any]:
    """A cluster number for each row that counts, and their labels."""
    counted = table.counted
    codes, labels = pd.factorize(table.tags["cluster"][counted])
    if (codes < 0).any():
        raise InputError(
            "`cluster` has a missing label in {at}; give every row a cluster.",
            at=table.row(counted[codes.argmin()]),
        )
    return codes, labels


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


def _labelled_sums(new: NewRows, point: Evaluation, table: Table) -> pd.DataFrame:
    codes, labels = _numbered(table)
    sums = np.vstack(list(_cluster_sums(new.placement.rows(table), point, table.counted, codes)))
    # One file may hold the cluster 7 as a number, and another as text.
    return _added(pd.DataFrame(sums, [str(label).removesuffix(".0") for label in labels]))


def _added(*sums: pd.DataFrame) -> pd.DataFrame:
    return pd.concat(sums).groupby(level=0).sum()
