"""Fetching the rows of the next group of steps."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..._core.batching import batches_from
from ..._core.block import Block
from ..._core.design import Design
from ..._core.rows import BatchQueue, Rows
from ..._runtime.modes import on_cpu
from ..._runtime.pytrees import pytree, static
from ..._runtime.threads import submit


class Gathered(NamedTuple):
    """The user's rows in the order of their use."""

    block: Block[Design]
    real: Any
    """False where they only fill a short batch. Its shape is `(steps, batch_size)`."""


Loader = Callable[[Any, Any], tuple[Block[Design], Any]]
"""From a first step and the number that will be taken, the two parts of `Gathered`."""


@pytree
class Sampler:
    key: jax.Array
    n_rows: Any
    batch_size: int = static()
    sampling: str = static()

    def indices(self, first: Any, count: int) -> jax.Array:
        return batches_from(self.key, first, self.n_rows, count, self.batch_size, self.sampling)

    def gather(self, rows: Rows, indices: Any) -> Gathered:
        xp: Any = np if isinstance(indices, np.ndarray) else jnp
        if self.sampling != "shuffle":
            return Gathered(rows.take(indices.ravel()), np.ones(indices.shape, bool))
        block = rows.take(xp.minimum(indices, self.n_rows - 1).ravel())
        return Gathered(block, indices < self.n_rows)


class Prefetcher(BatchQueue):
    """For rows that Python must fetch. Threads gather the next groups while this one runs."""

    _AHEAD = 3
    _GROUPS_DRAWN = 4
    """Drawing the indices of many groups at once halves their cost."""

    def __init__(
        self, sampler: Sampler, rows: Rows, capacity: int, following: Callable[[int], int | None]
    ) -> None:
        self.sampler, self.rows, self.capacity, self.following = sampler, rows, capacity, following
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
        wait(self.pending.values())

    def _submit(self, step: int) -> Future[Gathered]:
        if step + self.capacity > self.first_drawn + len(self.drawn):
            self.drawn = self.sampler.indices(np.int32(step), self._GROUPS_DRAWN * self.capacity)
            self.first_drawn = step
        return submit(self._fetch, self.drawn, step - self.first_drawn)

    def _fetch(self, drawn: jax.Array, start: int) -> Gathered:
        gathered = self.sampler.gather(self.rows, np.asarray(drawn)[start : start + self.capacity])
        return gathered if on_cpu() else jax.device_put(gathered)
