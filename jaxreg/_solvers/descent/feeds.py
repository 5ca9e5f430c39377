"""Where the rows of the next leg come from."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..._core.batching import batches_from
from ..._core.block import Block
from ..._core.design import Numbers
from ..._core.entry import on_cpu, usual_modes, x64_is_on
from ..._core.pytrees import pytree, static
from ..._core.rows import SUM, ArrayRows, Reduction, Rows, fold_tiles, rows_of, tile_of
from ..problem import Problem
from .sources import Batches, Units
from .tuning import tuning

T = TypeVar("T")


@pytree
class Gathered:
    """The user's rows in the order of their use."""

    block: Block
    real: Any
    """False where they are padding. Its shape is `(steps, batch_size)`."""

    def batches(self, problem: Problem, n_rows: Any) -> Batches:
        block, units = problem.scale(self.block), None
        if isinstance(block.X, Numbers):
            block = replace(block, X=self.block.X)
            units = Units(problem.scaler.shift, problem.scaler.remainder, problem.factor)
        mean_weight = problem.moments.weight / jnp.asarray(n_rows, block.y.dtype)
        loss, intercept = problem.loss, problem.goal.intercept
        return Batches.of(block, self.real, mean_weight, loss, intercept, units)


class Feed(Protocol):
    def __call__(self, step: Any, count: Any) -> Gathered:
        """The rows for the steps from `step` on, of which only `count` will be taken."""


@pytree
class Sampler:
    key: jax.Array
    n_rows: Any
    batch_size: int = static()
    sampling: str = static()

    def indices(self, first: Any, count: int) -> jax.Array:
        return batches_from(self.key, first, self.n_rows, count, self.batch_size, self.sampling)

    def gather(self, rows: Any, indices: Any) -> Gathered:
        """From anything with a `take`."""
        xp: Any = np if isinstance(indices, np.ndarray) else jnp
        if self.sampling != "shuffle":
            return Gathered(rows.take(indices.ravel()), np.ones(indices.shape, bool))
        block = rows.take(xp.minimum(indices, self.n_rows - 1).ravel())
        return Gathered(block, indices < self.n_rows)


class Prefetcher:
    """A feed from rows that Python must fetch. Threads gather the next legs while this one runs."""

    _AHEAD = 4
    _LEGS_DRAWN = 8
    """Drawing the indices of many legs at once halves their cost."""

    def __init__(
        self, sampler: Sampler, rows: Rows, capacity: int, following: Callable[[int], int | None]
    ) -> None:
        self.sampler, self.rows, self.capacity, self.following = sampler, rows, capacity, following
        self.wide = x64_is_on()
        self.pool = ThreadPoolExecutor(2, thread_name_prefix="jaxreg")
        self.pending: dict[int, Future[Gathered]] = {}
        self.drawn: Any = ()
        self.first_drawn = 0

    def __call__(self, step: int, count: int) -> Gathered:
        ahead: int | None = step
        for _ in range(self._AHEAD):
            if ahead is None:
                break
            if ahead not in self.pending:
                self.pending[ahead] = self._submit(ahead)
            ahead = self.following(ahead)
        return self.pending.pop(step).result()

    def close(self) -> None:
        self.pool.shutdown(cancel_futures=True)

    def _submit(self, step: int) -> Future[Gathered]:
        if step + self.capacity > self.first_drawn + len(self.drawn):
            self.drawn = self.sampler.indices(np.int32(step), self._LEGS_DRAWN * self.capacity)
            self.first_drawn = step
        return self.pool.submit(self._fetch, self.drawn, step - self.first_drawn)

    def _fetch(self, drawn: jax.Array, start: int) -> Gathered:
        with usual_modes(self.wide):  # The modes belong to a thread.
            indices = np.asarray(drawn)[start : start + self.capacity]
            gathered = self.sampler.gather(self.rows, indices)
            return gathered if on_cpu() else jax.device_put(gathered)


class BufferedFeed:
    """A feed from rows that come only in their order, and so shuffle themselves."""

    def __init__(self, sampler: Sampler, rows: Any, capacity: int) -> None:
        self.buffer = rows.shuffled(sampler.key, sampler.batch_size, capacity)

    def __call__(self, step: int, count: int) -> Gathered:
        return Gathered(*self.buffer(step, count))

    def close(self) -> None:
        self.buffer.close()


@pytree
class Resident:
    """A copy of a few host rows, padded so that many row counts share one compiled program."""

    block: Block
    n_rows: jax.Array

    def fold(self, kernel: Callable[..., T], *args: Any, by: Reduction = SUM) -> T:
        size = min(len(self.block.y), tile_of(self.block.X))
        if size == len(self.block.y):
            return kernel(self.block, *args)

        def tile(index: Any) -> Block:
            return rows_of(self.block, lambda a: lax.dynamic_slice_in_dim(a, index * size, size))

        return fold_tiles(lambda block: kernel(block, *args), tile, -(-self.n_rows // size), by)

    def take(self, indices: jax.Array) -> Block:
        return ArrayRows(self.block).take(indices)

    def whole(self) -> Block:
        return self.block


def within_reach(rows: Rows) -> Any:
    """The rows in a form that can enter compiled code, or None if they are too many to copy."""
    if rows.traced or isinstance(rows, ArrayRows):
        return rows
    n = rows.n_rows
    if not hasattr(rows, "take") or n * (rows.n_features + 2) > tuning().resident_cells:
        return None
    capacity = 8 if rows.n_features > 1024 else 512
    while capacity < n:
        capacity *= 4
    positions = np.arange(capacity)
    block = rows.take(np.minimum(positions, n - 1))
    block = replace(block, weights=block.weights * (positions < n))
    return jax.device_put(Resident(block, np.int32(n)))  # type: ignore[arg-type]
