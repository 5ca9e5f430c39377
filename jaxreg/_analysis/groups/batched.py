"""Fitting many small groups side by side, each padded to a size near its own."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from ..._core.block import Block
from ..._core.rows import Rows
from ..._core.tiles import ArrayRows
from ..._data.dataset import InMemory
from ..._data.table import take
from ..._model.model import Model
from ..._model.task import Request, Task
from ..._runtime.programs import compiled_for
from ..._solvers.exact import MANY_ROWS, Exact, from_moments, solution_of
from ..._solvers.gram import by_cholesky
from ..._solvers.problem import pose
from ..._solvers.solver import is_wide
from ..._solvers.training import Fitted, Job, fitted_of, train
from ..subsets import indexed, on_every_core, order_by, weights_of

_CLASSES = np.array([32, 128, 512, 2048])
"""The sizes up to which groups may share a program. Larger groups are fitted one by one."""
_BATCH_CELLS = 2**18
_SPARE_CELLS = 2**22
"""Padding by this many cells costs less than compiling another program."""


class Fits(NamedTuple):
    groups: np.ndarray
    models: Model
    """With the numbers learned for each group, stacked."""


def fit_each(task: Task, request: Request, numbers: np.ndarray, n_groups: int) -> list[Fits]:
    """Fit the groups that have weight. If a group comes twice, the later fit holds.

    `numbers` has each row's group, and `request` is as the user gave it.
    """
    table, p = task.data.outline, task.placement.columns.width
    order, ends = order_by(numbers, n_groups)
    sizes = np.diff(ends)
    if table.weights is not None:
        sizes *= np.bincount(numbers, weights_of(table) != 0, n_groups) > 0
    # Padding would change the batches that gradient descent draws.
    alone = (sizes > _CLASSES[-1]) | task.job.solver.stepwise | is_wide(0, p)
    batches = []
    for groups, size in _buckets(np.where(alone, 0, sizes), p):
        gather = partial(_gather, task.data.rows(task.placement), order, ends, size)
        at_once = 1 << max(_BATCH_CELLS // ((size + p) * p), 1).bit_length() - 1
        if isinstance(task.job.solver, Exact):
            fitted, doubtful = _side_by_side(task, _from_moments, gather, groups, at_once)
            batches.append(Fits(groups, task.model(fitted)))
            groups = groups[doubtful]
        if len(groups):
            fitted = _side_by_side(task, train, gather, groups, max(at_once // 8, 1))
            batches.append(Fits(groups, task.model(fitted)))
    for group in np.flatnonzero(alone & (sizes > 0)):
        model = _fit_alone(task, request, order[ends[group] : ends[group + 1]])
        batches.append(Fits(np.array([group]), indexed(model, None)))
    return batches


def _buckets(sizes: np.ndarray, n_features: int) -> Iterator[tuple[np.ndarray, int]]:
    """Sets of groups, and the size to pad each set to. Groups of size 0 are left out."""
    classes = np.where(sizes > 0, np.searchsorted(_CLASSES, sizes), -1)
    present = np.unique(classes[classes >= 0])
    for own, larger in zip(present, [*present[1:], None], strict=False):
        groups = np.flatnonzero(classes == own)
        if larger is not None and len(groups) * _CLASSES[larger] * n_features <= _SPARE_CELLS:
            classes[groups] = larger
        else:
            step = _CLASSES[own] // (1 if len(groups) < 1024 else 8)
            yield groups, int(-(-sizes[groups].max() // step) * step)


def _gather(rows: Any, order: np.ndarray, ends: np.ndarray, size: int, groups: Any) -> Block:
    """A block with a leading axis for the groups. Each repeats its last row, with weight 0."""
    places, last = ends[groups, None] + np.arange(size), ends[groups + 1, None] - 1
    block = rows.take(order[np.minimum(places, last)].ravel())
    block = block.rows(lambda values: values.reshape(*places.shape, *values.shape[1:]))
    return replace(block, weights=block.weights * (places <= last))


def _side_by_side(task: Task, kernel: Any, gather: Any, groups: np.ndarray, count: int) -> Any:
    def run(start: int) -> Any:
        return jax.tree.map(
            np.asarray,
            _each(kernel, gather(np.resize(groups[start : start + count], count)), task.job),
        )

    results = on_every_core(task.placement, run, range(0, len(groups), count))
    return jax.tree.map(lambda *each: np.concatenate(each)[: len(groups)], *results)


@compiled_for(0)
def _each(kernel: Any, block: Block, job: Job) -> Any:
    return jax.vmap(lambda arrays: kernel(ArrayRows(block.with_arrays(arrays)), job))(
        block.arrays()
    )


def _from_moments(rows: Rows, job: Job) -> tuple[Fitted, jax.Array]:
    """The first part of `Exact`, and whether it needs the rest, which all groups would pay for."""
    problem = pose(rows, job.spec, full_gram=True)
    gram, doubtful = by_cholesky(problem)
    standard, estimate, plainly, exactly = from_moments(problem, gram, MANY_ROWS)
    return fitted_of(
        problem, solution_of(standard, gram, estimate), job.flat
    ), doubtful | plainly | exactly


def _fit_alone(task: Task, request: Request, positions: np.ndarray) -> Model:
    table = task.data.outline
    labels: Any = positions if table.labels is None else table.labels.take(positions)  # type: ignore[attr-defined]
    own = Task.of(
        InMemory(replace(take(table, positions), labels=labels), task.data.coding),
        request,
        task.job.run,
    )
    return own.fit()
