"""`Rows` over a stream, each of whose chunks is in memory for as long as it is worked on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

import jax

from ..._core.block import Block
from ..._core.design import Design
from ..._core.rows import SUM, Access, BatchQueue, Reduction, Rows
from ..._runtime.messages import InputError
from ..coding import Matcher
from ..host.rows import combine
from ..placement import Placement
from ..table import Table, on_host, stacked
from .reading import Chunk, Reading
from .shuffling import ShuffleBuffer

_BUFFER_BYTES = 2**25
_SPARSE_CELLS = 64
"""What a row of a sparse X is taken to hold."""


@dataclass(frozen=True)
class Tables:
    """The chunks of a stream, each as a table."""

    reading: Reading | None
    """None if only the moments of the rows are left."""
    matcher: Matcher
    change: Callable[[Chunk, Table], Table] | None = None

    @property
    def rereadable(self) -> bool:
        return self.reading is not None and self.reading.source.rereadable

    @property
    def passes(self) -> Reading:
        if self.reading is None or (self.reading.passes and not self.rereadable):
            refuse_second_pass(self.reading is None)
        return self.reading

    def of(self, chunk: Chunk) -> Table:
        given = self.matcher.options.roles
        table = self.matcher.table(chunk.X, chunk.roles(given) if self.matcher.has_y else given)
        table = replace(on_host(table), start=chunk.start)
        return table if self.change is None else self.change(chunk, table)

    def each[T](self, work: Callable[[Table], T]) -> Iterator[T]:
        return self.passes.each(lambda chunk: work(self.of(chunk)))

    def total[T](self, work: Callable[[Table], T], combine: Callable[[T, T], T]) -> T | None:
        def of_chunk(chunk: Chunk) -> T | None:
            table = self.of(chunk)
            return work(table) if table.n_rows else None

        return self.passes.total(of_chunk, combine)


@dataclass(frozen=True)
class StreamRows(Rows):
    """Each `fold` is one pass."""

    tables: Tables
    placement: Placement
    count: int

    @property
    def n_rows(self) -> int:
        return self.count

    @property
    def n_features(self) -> int:
        return self.placement.columns.width

    @property
    def row_cells(self) -> int:
        columns = self.placement.columns
        if columns.is_sparse:
            return _SPARSE_CELLS
        return columns.width if columns.is_small else len(columns.terms) or columns.width

    @property
    def access(self) -> Access:
        return Access.PASSES if self.tables.rereadable else Access.NONE

    def fold[T](self, kernel: Callable[..., T], *args: Any, by: Reduction = SUM) -> T:
        def of_part(rows: Rows) -> T:
            return jax.block_until_ready(rows.fold(kernel, *args, by=by))

        return self.total(of_part, partial(combine, by))

    def map(self, kernel: Callable[..., jax.Array], *args: Any) -> Any:
        return self._gathered().map(kernel, *args)

    def total[T](self, work: Callable[[Rows], T], combine: Callable[[T, T], T]) -> T:
        return self.tables.total(lambda table: work(self.placement.rows(table)), combine)  # type: ignore[return-value]

    def whole(self) -> Block[Design]:
        return self._gathered().whole()

    def for_steps(self) -> Rows:
        is_short = self.n_rows <= self._buffer_rows and not self.tables.passes.source.per_process
        return self._gathered().for_steps() if is_short else self

    def batches(self, key: Any, batch_size: int, capacity: int) -> BatchQueue:
        def one_pass() -> Iterator[Table]:
            return (table for table in self.tables.each(lambda table: table) if table.n_rows)

        return ShuffleBuffer(
            one_pass, self.placement.rows, self.n_rows, self._buffer_rows, key, batch_size, capacity
        )

    @property
    def _buffer_rows(self) -> int:
        """How many rows may be held at once."""
        stored = len(self.placement.columns.terms) or self.placement.columns.n_features
        stored = _SPARSE_CELLS if self.placement.columns.is_sparse else stored
        return self.tables.passes.source.buffer_rows or max(_BUFFER_BYTES // (8 * stored + 16), 2)

    def _gathered(self) -> Rows:
        """The rows of all processes, in memory."""
        tables = self.tables.total(lambda table: [replace(table, labels=None)], list.__iadd__)
        return self.placement.rows(stacked(tables or []))


def refuse_second_pass(from_moments: bool = False) -> NoReturn:
    if from_moments:
        raise InputError(
            "This fit needs the rows themselves, and moments hold only what least squares, ridge "
            "and the lasso need; pass the data or a stream, or use `solver=None`."
        )
    raise InputError(
        "This needs several passes over the rows, and an iterator can be read only once; pass "
        "stream() a function that returns a fresh iterator."
    )
