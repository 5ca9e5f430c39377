"""Fitting many small groups side by side, each padded to a size near its own."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from ..._core.block import Block
from ..._core.rows import ArrayRows, rows_of
from ..._data.table import take
from ..._model.jobs import job_of
from ..._model.model import Model
from ..._model.running import fit_data
from ..._solvers.exact import Exact, from_moments, solution_of
from ..._solvers.geometry import by_cholesky
from ..._solvers.problem import pose
from ..._solvers.solver import is_wide
from ..._solvers.training import Fitted, Job, fitted_of, train
from ..subsets import in_parallel, order_by, weights_of
from ..tasks import Task, indexed

_CLASSES = np.array([32, 128, 512, 2048])
"""The sizes up to which groups may share a program. Larger groups are fitted one by one."""
_BATCH_CELLS = 2**18
_SPARE_CELLS = 2**22
"""Padding by this many cells costs less than compiling another program."""


class Batch(NamedTuple):
    groups: np.ndarray
    models: Model
    """Stacked, with a lane for each group."""


def fit_each(task: Task, solver: Any, numbers: np.ndarray, n_groups: int) -> list[Batch]:
    """Fit the groups that have weight. If a group comes twice, the later fit holds.

    `numbers` has each row's group, and `solver` is as the user gave it.
    """
    table, p = task.data.table, task.data.n_features
    order, ends = order_by(numbers, n_groups)
    sizes = np.diff(ends)
    if table.weights is not None:
        sizes *= np.bincount(numbers, weights_of(table) != 0, n_groups) > 0
    # Padding would change the batches that gradient descent draws.
    alone = (sizes > _CLASSES[-1]) | task.job.solver.stepwise | is_wide(0, p)
    batches = []
    for groups, size in _buckets(np.where(alone, 0, sizes), p):
        gather = partial(_gather, task.rows(table), order, ends, size)
        lanes = 1 << max(_BATCH_CELLS // ((size + p) * p), 1).bit_length() - 1
        if isinstance(task.job.solver, Exact):
            fitted, doubtful = _in_lanes(task, _from_moments, gather, groups, lanes)
            batches.append(Batch(groups, task.models(fitted)))
            groups = groups[doubtful]
        if len(groups):
            fitted = _in_lanes(task, _trained, gather, groups, max(lanes // 8, 1))
            batches.append(Batch(groups, task.models(fitted)))
    for group in np.flatnonzero(alone & (sizes > 0)):
        model = _fit_alone(task, solver, order[ends[group] : ends[group + 1]])
        batches.append(Batch(np.array([group]), indexed(model, None)))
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
    block = rows_of(block, lambda values: values.reshape(*places.shape, *values.shape[1:]))
    return replace(block, weights=block.weights * (places <= last))


def _in_lanes(task: Task, kernel: Any, gather: Any, groups: np.ndarray, lanes: int) -> Any:
    def run(start: int) -> Any:
        block = gather(np.resize(groups[start : start + lanes], lanes))
        return jax.tree.map(np.asarray, kernel(block, task.job))

    results = in_parallel(task.placement, run, range(0, len(groups), lanes))
    return jax.tree.map(lambda *each: np.concatenate(each)[: len(groups)], *results)


@jax.jit
@partial(jax.vmap, in_axes=(0, None))
def _trained(block: Block, job: Job) -> Fitted:
    return train(ArrayRows(block), job)


@jax.jit
@partial(jax.vmap, in_axes=(0, None))
def _from_moments(block: Block, job: Job) -> tuple[Fitted, jax.Array]:
    """The first part of `Exact`, and whether it needs the rest, which every lane would pay for."""
    problem = pose(ArrayRows(block), job.goal, pairwise=True)
    geometry, doubtful = by_cholesky(problem)
    problem_in_units, estimate, plainly, exactly = from_moments(problem, geometry)
    solution = solution_of(problem_in_units, geometry, estimate)
    return fitted_of(problem, solution, flat=job.flat), doubtful | plainly | exactly


def _fit_alone(task: Task, solver: Any, positions: np.ndarray) -> Model:
    table, goal, run = task.data.table, task.job.goal, task.job.run
    labels: Any = positions if table.labels is None else table.labels.take(positions)  # type: ignore[attr-defined]
    data = replace(task.data, table=replace(take(table, positions), labels=labels))
    job = job_of(data, goal, solver, run)
    job.solver.check(goal, len(positions), run, False)
    return fit_data(data, job)
