"""`Rows` over a stream, each of whose chunks is `HostRows` for as long as it is worked on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn, Self, TypeVar

import numpy as np

from ..._core.block import Block
from ..._core.design import Layout
from ..._core.rows import SUM, Reduction
from ..host import HostRows, combine_compiled
from ..table import Table
from .reading import Chunk, Reading

T = TypeVar("T")

_BUFFER_BYTES = 2**25


@dataclass(frozen=True)
class StreamRows:
    """It has no `take` or `map`, as no row can be found again. Each `fold` is one pass."""

    reading: Reading | None
    """None if only the moments of the rows are left."""
    table_of: Callable[[Chunk], Table]
    layout: Layout | None
    n_rows: int
    n_features: int
    traced = False

    @property
    def most_rows(self) -> int:
        return self.n_rows

    @property
    def rereadable(self) -> bool:
        return self.reading is not None and self.reading.source.rereadable

    @property
    def per_process(self) -> bool:
        return self.reading is not None and self.reading.source.per_process

    @property
    def buffer_rows(self) -> int:
        """How many rows may be held at once."""
        levels = self.layout.levels if self.layout else range(self.n_features)
        return self._passes.source.buffer_rows or max(_BUFFER_BYTES // (8 * len(levels) + 16), 2)

    def fold(self, kernel: Callable[..., T], *args: Any, by: Reduction = SUM) -> T:
        def of_table(table: Table) -> T:
            return self.in_memory(table).fold(kernel, *args, by=by)

        return self.total(of_table, partial(combine_compiled, by))  # type: ignore[return-value]

    def total(self, work: Callable[[Table], T], combine: Callable[[T, T], T]) -> T | None:
        """One pass: `work` on each chunk of each process, combined, or None if none has rows."""

        def of_chunk(chunk: Chunk) -> T | None:
            table = self.table_of(chunk)
            return work(table) if table.n_rows else None

        return self._passes.total(of_chunk, combine)

    def tables(self) -> Iterator[Table]:
        """One pass over this process's rows."""
        return (table for table in self._passes.each(self.table_of) if table.n_rows)

    def gathered(self) -> HostRows:
        """The rows of all processes, in memory."""
        tables = self.total(lambda table: [replace(table, labels=None)], list.__iadd__)
        return self.in_memory(stacked(tables or []))

    def shuffled(self, key: Any, batch_size: int, capacity: int) -> Any:
        """A source of mini-batches."""
        from .shuffling import ShuffleBuffer

        return ShuffleBuffer(self, key, batch_size, capacity)

    def whole(self) -> Block:
        return self.gathered().whole()

    def sample(self) -> None:
        return None

    def changed(self, change: Callable[[Chunk, Table], Table]) -> Self:
        """These rows, with `change` applied to the table of each chunk."""
        return replace(self, table_of=lambda chunk: change(chunk, self.table_of(chunk)))

    def in_memory(self, table: Table) -> HostRows:
        return HostRows(table, np.float64, self.layout)

    @property
    def _passes(self) -> Reading:
        if self.reading is None or (self.reading.passes and not self.rereadable):
            refuse_second_pass(self.reading is None)
        return self.reading


def refuse_second_pass(from_moments: bool = False) -> NoReturn:
    if from_moments:
        raise ValueError(
            "This fit needs the rows themselves, and moments hold only what least squares, ridge "
            "and the lasso need; pass the data or a stream, or use solver=None."
        )
    raise ValueError(
        "This needs several passes over the rows, and an iterator can be read only once; pass "
        "stream() a function that returns a fresh iterator."
    )


def stacked(tables: list[Table]) -> Table:
    """One table with the rows of all, and with X in one piece."""

    def joined(name: str) -> Any:
        arrays = [getattr(table, name) for table in tables]
        if all(array is None for array in arrays):
            return None
        if name == "weights":  # Only some chunks may have brought their own.
            arrays = [np.ones(t.n_rows) if t.weights is None else t.weights for t in tables]
        return np.concatenate([array[:, None] if array.ndim == 1 else array for array in arrays])

    n_rows, start = sum(table.n_rows for table in tables), 0
    numbers = np.empty((n_rows, sum(piece.shape[1] for piece in tables[0].numbers)))
    for table in tables:
        if table.numbers:
            np.concatenate(table.numbers, axis=1, out=numbers[start : start + table.n_rows])
        start += table.n_rows
    codes = tuple(map(np.concatenate, zip(*(table.codes for table in tables), strict=True)))
    return Table(n_rows, (numbers,), codes, *map(joined, ("y", "weights", "offset")))
