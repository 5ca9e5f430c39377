"""Rows in host memory, fed to compiled kernels one window at a time, on every core."""

import copy
import math
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any, Self

import jax
import numpy as np

from ..._core.block import Block
from ..._core.coded import Layout
from ..._core.rows import SUM, Reduction, Rows
from ..._core.tiles import ArrayRows, evenly_spaced
from ..._runtime.modes import on_cpu
from ..._runtime.programs import compiled_for
from ..._runtime.threads import in_shares, n_cores
from ..padding import Columns
from ..table import Table
from .buffers import aligned_empty
from .factor import multiplied
from .fields import SLACK, Field, PaddedField
from .projection import Projection
from .windows import SIDE, Shape, Window, block_of

_MAPPED_ROWS = 2048
"""A map gives a result for every row of its window, so that of a small table is short."""
_PROJECTED_ROWS = 2**17
"""In a window of one column, whose results should stay in the cache."""
_DEVICE_CELLS = 2**24
"""Up to this size, a table is moved to an accelerator for the length of a descent."""


class HostRows(Rows):
    """`Rows` over a `Table`, which is never copied whole unless it fits one window."""

    def __init__(self, table: Table, dtype: Any, columns: Columns | None = None) -> None:
        stored = sum(piece.shape[1] for piece in table.numbers)
        self.columns = columns = columns or Columns(stored, stored)
        self.dtype, self.layout, self._count = np.dtype(dtype), columns.layout, table.n_rows
        self.positions: np.ndarray | None = None
        if self.layout is not None and columns.is_small and not _has_unseen(table, self.layout):
            self.layout = None
        self.fields = self._fields_of(table)
        self.shape = Shape.of(self.fields, self.n_rows, columns)
        self._resident: Window | None = None

    @property
    def n_rows(self) -> int:
        return self._count

    @property
    def n_features(self) -> int:
        return self.columns.width

    @property
    def row_cells(self) -> int:
        return sum(field.width for field in self.fields if field.name in ("X", "codes", "values"))

    def resident(self) -> Window | None:
        if self._resident is None and self.n_rows <= self.shape.capacity:
            window = self._window(range(self.n_rows), self.shape)
            self._resident = window if on_cpu() else jax.device_put(window)
        return self._resident

    def subset(self, positions: np.ndarray) -> Self:
        """The rows at these positions, which each pass gathers anew."""
        part = self._with(Shape.of(self.fields, len(positions), self.columns))
        part.positions, part._count = self._located(positions), len(positions)
        return part

    def for_steps(self) -> Rows:
        if self.n_rows > self.shape.capacity:
            moves = not on_cpu() and self.n_rows * self.row_cells <= _DEVICE_CELLS
            return ArrayRows(jax.device_put(self.whole())) if moves else self
        by_row = tuple((name, width, False) for name, width, _ in self.shape.fields)
        return (
            self if by_row == self.shape.fields else self._with(self.shape._replace(fields=by_row))
        )

    def fold[T](self, kernel: Callable[..., T], *args: Any, by: Reduction = SUM) -> T:
        def of(window: Window, n_rows: int) -> T:
            return multiplied(_fold(kernel, by, window, args), -(-n_rows // self.shape.tile))

        if (window := self.resident()) is not None:
            return of(window, self.n_rows)
        args = jax.device_put(args)

        def work(spans: Iterator[range]) -> T:
            parts = (of(self._window(span, self.shape), len(span)) for span in spans)
            return reduce(partial(combine, by), (jax.tree.map(np.asarray, p) for p in parts))

        return reduce(partial(combine, by), in_shares(work, self._spans(self.shape)))

    def accumulate[T](self, kernel: Callable[..., T], zeros: T, *args: Any) -> T:
        args = jax.device_put(args)

        def work(spans: Iterator[range]) -> T:
            sums = jax.device_put(zeros, may_alias=False)
            for span in spans:
                window = self.resident() or self._window(span, self.shape)
                sums = jax.block_until_ready(_accumulate(kernel, sums, window, args))
            return jax.tree.map(np.asarray, sums)

        spans = [range(self.n_rows)] if self.resident() else self._spans(self.shape)
        return reduce(partial(combine, SUM), in_shares(work, spans))

    def map(self, kernel: Callable[..., jax.Array], *args: Any) -> np.ndarray:
        shape = self.shape
        if self.columns.is_small:
            shape = shape._replace(capacity=max(_MAPPED_ROWS, shape.tile))

        def part(span: range) -> np.ndarray:
            return np.asarray(_map(kernel, self._window(span, shape), args))[: len(span)]

        is_one = self.n_rows <= shape.capacity
        first = part(range(self.n_rows if is_one else SLACK))  # It shows the results' type.
        results = aligned_empty(self.n_rows * math.prod(first.shape[1:]), first.dtype)
        results = results.reshape(self.n_rows, *first.shape[1:])

        def fill(own: Iterator[range]) -> None:
            for span in own:
                results[span.start : span.stop] = part(span)

        if is_one:
            results[:] = first
        else:
            args = jax.device_put(args)
            in_shares(fill, self._spans(shape))
        return results

    def take(self, indices: Any) -> Block:
        return self._taken(np.asarray(indices), len(indices))

    def whole(self) -> Block:
        return self._taken(slice(0, self.n_rows), self.n_rows)

    @property
    def is_wide_by_column(self) -> bool:
        return self._can_transpose and self.fields[0].by_column and self.n_features > self.n_rows

    @property
    def _can_transpose(self) -> bool:
        is_large = self.n_rows > self.shape.capacity
        return self._is_as_given and len(self.fields[0].pieces) == 1 and is_large

    @property
    def _is_as_given(self) -> bool:
        """Whether X is all the rows of the user's numbers, and no more."""
        is_padded = isinstance(self.fields[0], PaddedField)
        return self.layout is None and self.positions is None and not is_padded

    def transposed(self, beside: np.ndarray) -> tuple[Rows, Block] | None:
        if not self._can_transpose:
            return None
        X, *others = self.fields
        columns = HostRows(Table(X.width, (X.pieces[0].T,), (), beside), self.dtype)
        rest = {f.name: f.take(slice(None), self.n_rows) for f in others}
        return columns, block_of({"X": rest["y"][:, :0], **rest}, None)

    def projected(self, center: np.ndarray, coef: np.ndarray) -> "HostRows | None":
        if not (self.columns.is_long and self._is_as_given and coef.shape[1] == 1):
            return None
        X, *others = self.fields
        if not (projection := Projection(X, center, coef[:, 0])).pays:
            return None
        fields, columns = [projection, *others], Columns(1, 1)
        rows = self._with(Shape.of(fields, self.n_rows, columns)._replace(capacity=_PROJECTED_ROWS))
        rows.fields, rows.columns = fields, columns
        return rows

    def sample(self) -> Block:
        return self.take(evenly_spaced(self.n_rows, self.n_features))

    def _fields_of(self, table: Table) -> list[Field]:
        columns, dtype, stored = (
            self.columns,
            self.dtype,
            sum(piece.shape[1] for piece in table.numbers),
        )
        is_padded = self.layout is None and (
            columns.is_small or columns.width > stored or table.is_sparse
        )
        fields = [
            PaddedField(table, dtype, columns) if is_padded else Field("X", table.numbers, dtype)
        ]
        roles = {"y": table.y, "weights": table.weights, "offset": table.offset}
        if columns.is_small and table.weights is None:
            roles["weights"] = np.ones(table.n_rows, dtype)
        fields += [Field(name, [a], dtype) for name, a in roles.items() if a is not None]
        fields += [Field(SIDE + name, [a], np.int32) for name, a in table.sides.items()]
        if self.layout is not None:
            fields.append(Field("codes", table.codes, np.int32))
        if self.layout is not None and table.values:
            fields.append(Field("values", table.every_value, dtype))
        return fields

    def _read(self, rows: Any) -> tuple[list[Field], Any]:
        """The fields that hold these rows, and where in them."""
        return self.fields, self._located(rows)

    def _taken(self, rows: Any, count: int) -> Block:
        fields, source = self._read(rows)
        return block_of({f.name: f.take(source, count) for f in fields}, self.layout)

    def _with(self, shape: Shape) -> Self:
        other = copy.copy(self)
        other.shape, other._resident = shape, None
        return other

    def _located(self, rows: Any) -> Any:
        return rows if self.positions is None else self.positions[rows]

    @property
    def _is_read_in_place(self) -> bool:
        return self.positions is None and self.fields[0].is_plain

    def _spans(self, shape: Shape) -> list[range]:
        """The rows of each window: of one length, and as many for each core, so that all finish
        together. A few rows at each end go by themselves, so that the others need no copy."""
        (capacity, tile, *_), n, body = shape, self.n_rows, range(self.n_rows)
        if self._is_read_in_place and n > capacity > 8 * tile:
            body = range(SLACK, n - SLACK - (n - 2 * SLACK) % tile)
        count = -(-len(body) // (capacity * n_cores())) * n_cores()
        stride = -(-len(body) // (count * tile)) * tile
        spans = [body[start : start + stride] for start in range(0, len(body), stride)]
        return [span for span in (*spans, range(body.start), range(body.stop, n)) if span]

    def _window(self, span: range, shape: Shape) -> Window:
        (capacity, tile, described, _), count = shape, len(span)
        fields, source = self._read(slice(span.start, span.start + count))
        each = zip(fields, described, strict=True)
        buffers, skips = zip(
            *(f.window(source, count, capacity, tile, own[2]) for f, own in each), strict=True
        )
        return Window(buffers, np.array([*skips, count], np.int32), self.layout, shape)  # type: ignore[arg-type]


def _has_unseen(table: Table, layout: Layout) -> bool:
    """An unseen level has no indicator to spell out."""
    return any(count in codes for codes, count in zip(table.codes, layout.levels[2], strict=True))


def combine[T](by: Reduction, a: T, b: T) -> T:
    """Adding on the host is quicker than a call into XLA, and one program less to compile."""
    with np.errstate(all="ignore"):
        return jax.tree.map(np.add, a, b) if by is SUM else _combine(by, a, b)


@compiled_for(0)
def _combine[T](by: Reduction, a: T, b: T) -> T:
    return by.combine(a, b)


@compiled_for(0, 1, one_core=True)
def _fold[T](kernel: Callable[..., T], by: Reduction, window: Window, args: tuple) -> T:
    return window.fold_for_host(kernel, *args, by=by)


@compiled_for(0, one_core=True, donates=True)
def _accumulate[T](kernel: Callable[..., T], sums: T, window: Window, args: tuple) -> T:
    return window.accumulate(kernel, sums, *args)


@compiled_for(0, one_core=True)
def _map(kernel: Callable[..., jax.Array], window: Window, args: tuple) -> jax.Array:
    return window.map(kernel, *args)
