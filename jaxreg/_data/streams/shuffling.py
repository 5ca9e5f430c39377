"""Mini-batches from a stream, through a keyed shuffle buffer.

The buffer is filled, permuted, and half of it is used. So the batches depend on the key, the rows
in their order and the buffer's size, and not on how the source is cut into chunks.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._core.batching import batches_from, steps_per_epoch
from ..._core.block import Block
from ..._core.rows import BatchQueue, Rows
from ..table import Table, stacked, take


@dataclass
class ShuffleBuffer(BatchQueue):
    """For steps that come in order. Each epoch is one pass."""

    one_pass: Callable[[], Iterator[Table]]
    rows_of: Callable[[Table], Rows]
    n_rows: int
    buffer_rows: int
    key: Any
    batch_size: int
    capacity: int
    _queue: "_Queue | None" = None

    def __call__(self, step: int, count: int) -> tuple[Block, np.ndarray]:
        """`capacity` batches, and which of their rows are real: at most those of `count` steps."""
        size, done, epoch_steps = self.batch_size, 0, steps_per_epoch(self.n_rows, self.batch_size)
        tables: list[Table] = []
        real = np.zeros(self.capacity * size, bool)
        while done < count:
            epoch, turn = divmod(step + done, epoch_steps)
            if self._queue is None:
                self._queue = _Queue(self._shuffled(epoch))
                self._queue.skip(turn * size)  # A resumed run starts within an epoch.
            steps = min(count - done, epoch_steps - turn)
            wanted = min(steps * size, self.n_rows - turn * size)
            tables += self._queue.take(wanted)
            real[done * size : done * size + wanted] = True
            done += steps
            if turn + steps == epoch_steps:
                self._queue.skip(self.n_rows)  # The end of a pass checks the source.
                self._queue = None
        block = self.rows_of(stacked(tables)).take(np.cumsum(real) - 1)
        return block, real.reshape(self.capacity, size)

    def close(self) -> None:
        self._queue = None

    def _shuffled(self, epoch: int) -> Iterator[Table]:
        size = self.buffer_rows
        source, half = _Queue(self.one_pass()), size // 2
        held: list[Table] = []
        first = epoch * (self.n_rows // half + 1)
        for turn in range(first, first + self.n_rows):
            buffer = stacked([*held, *source.take(half if held else size)])
            n = buffer.n_rows
            order = np.asarray(batches_from(self.key, turn % 2**31, n, 1, size, "shuffle"))[0, :n]
            if n < size:
                yield take(buffer, order)
                return
            held, used = [take(buffer, order[half:])], take(buffer, order[:half])
            del buffer
            yield used


class _Queue:
    """Tables, from which to take any number of rows."""

    def __init__(self, tables: Iterator[Table]) -> None:
        self._tables = tables
        self._rest: Table | None = None

    def take(self, count: int) -> Iterator[Table]:
        """The next `count` rows, or all that are left."""
        while count and (table := self._rest or next(self._tables, None)):
            self._rest = take(table, slice(count, None)) if table.n_rows > count else None
            table = take(table, slice(count))
            count -= table.n_rows
            yield table

    def skip(self, count: int) -> None:
        for _ in self.take(count):
            pass
