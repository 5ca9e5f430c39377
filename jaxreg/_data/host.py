"""Rows in host memory, fed to compiled kernels one window at a time, on every core."""

import copy
import math
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any, TypeVar

import jax
import numpy as np

from .._core.block import Block
from .._core.design import Layout
from .._core.linalg import for_this_device
from .._core.rows import SUM, Reduction, evenly_spaced
from .fields import Field, aligned_empty
from .packing import Packed
from .sizing import shape_for, shape_to_map
from .table import Table
from .threads import awaited, in_shares
from .windows import Shape, Window, block_of

T = TypeVar("T")


class HostRows:
    """`Rows` over a `Table`, which is never copied whole."""

    traced = False

    def __init__(self, table: Table, dtype: Any, layout: Layout | None = None) -> None:
        self.n_rows, self.dtype, self.layout = table.n_rows, np.dtype(dtype), layout
        self.positions: np.ndarray | None = None
        self.fields = [Field("X", table.numbers, dtype)]
        for name in ("y", "weights", "offset"):
            if (values := getattr(table, name)) is not None:
                self.fields.append(Field(name, [values], dtype))
        if layout is not None:
            self.fields.append(Field("codes", table.codes, np.int32))
        self.shape = shape_for(self.fields, self.n_rows, layout)
        self.most_rows, self.n_features = self.n_rows, self.shape.n_features

    @property
    def fits_one_window(self) -> bool:
        return self.n_rows <= self.shape.capacity

    def subset(self, positions: np.ndarray) -> "HostRows":
        """The rows at these positions, which each pass gathers anew."""
        part = copy.copy(self)
        part.positions, part.n_rows = self._located(positions), len(positions)
        part.most_rows, part.shape = part.n_rows, shape_for(self.fields, part.n_rows, self.layout)
        return part

    def compiled(self, function: Callable[..., T], *args: Any) -> T:
        """`function(rows, *args)` as one program, for rows that fit one window. Gives NumPy."""
        return _run_packed(function, self._window(0), args).unpack()

    def fold(self, kernel: Callable[..., T], *args: Any, by: Reduction = SUM) -> T:
        if self.fits_one_window:
            return jax.block_until_ready(_fold(kernel, by, self._window(0), args))
        args = jax.device_put(args)

        def work(starts: Iterator[int]) -> T:
            parts = (_fold(kernel, by, self._window(start), args) for start in starts)
            return reduce(partial(_combine, by), (jax.tree.map(np.asarray, p) for p in parts))

        return jax.device_put(reduce(partial(_combine, by), in_shares(work, self._starts)))

    def map(self, kernel: Callable[..., jax.Array], *args: Any) -> np.ndarray:
        if self.fits_one_window:
            window = self._window(0, shape_to_map(self.shape, self.n_rows, args))
            return awaited(_map(kernel, window, args))[: self.n_rows].copy()
        args = jax.device_put(args)
        like = _map.eval_shape(kernel, self._window(self._starts[-1]), args)
        shape = self.n_rows, *like.shape[1:]
        results = aligned_empty(math.prod(shape), like.dtype).reshape(shape)

        def work(starts: Iterator[int]) -> None:
            for start in starts:
                part = np.asarray(_map(kernel, self._window(start), args))
                results[start : start + len(part)] = part[: self.n_rows - start]

        in_shares(work, self._starts)
        return results

    def take(self, indices: Any) -> Block:
        indices = self._located(np.asarray(indices))
        return block_of({f.name: f.take(indices, len(indices)) for f in self.fields}, self.layout)

    def whole(self) -> Block:
        every = self._located(slice(None))
        return block_of({f.name: f.take(every, self.n_rows) for f in self.fields}, self.layout)

    def transposed(self, beside: np.ndarray) -> tuple["HostRows", Block] | None:
        """X's columns as rows, with `beside` for their y, and all but X as one block.

        None unless X is one array that is too large to copy lightly.
        """
        X, *others = self.fields
        plain = self.layout is None and self.positions is None and len(X.pieces) == 1
        if not plain or self.fits_one_window:
            return None
        columns = HostRows(Table(X.width, (X.pieces[0].T,), (), beside, None, None), self.dtype)
        rest = {f.name: f.take(slice(None), self.n_rows) for f in others}
        return columns, block_of({"X": rest["y"][:, :0], **rest}, None)

    def sample(self) -> Block:
        return self.take(evenly_spaced(self.n_rows, self.n_features))

    def _located(self, rows: Any) -> Any:
        return rows if self.positions is None else self.positions[rows]

    @property
    def _starts(self) -> range:
        return range(0, self.n_rows, self.shape.capacity)

    def _window(self, start: int, shape: Shape | None = None) -> Window:
        capacity, tile, *_ = shape = shape or self.shape
        count, source = (
            min(capacity, self.n_rows - start),
            self._located(slice(start, start + capacity)),
        )
        buffers, skips = zip(
            *(f.window(source, count, capacity, tile) for f in self.fields), strict=True
        )
        return Window(buffers, np.array([*skips, count], np.int32), shape)  # type: ignore[arg-type]


@partial(jax.jit, static_argnums=(0, 1))
def _fold(kernel: Callable[..., T], by: Reduction, window: Window, args: tuple) -> T:
    with for_this_device():
        return window.fold(kernel, *args, by=by)


def _combine(by: Reduction, a: T, b: T) -> T:
    # Adding on the host takes less time than a call into XLA, and is one program less to compile.
    with np.errstate(all="ignore"):
        return jax.tree.map(np.add, a, b) if by is SUM else combine_compiled(by, a, b)


@partial(jax.jit, static_argnums=0)
def combine_compiled(by: Reduction, a: T, b: T) -> T:
    return by.combine(a, b)


@partial(jax.jit, static_argnums=0)
def _map(kernel: Callable[..., jax.Array], window: Window, args: tuple) -> jax.Array:
    with for_this_device():
        return window.map(kernel, *args)


@partial(jax.jit, static_argnums=0)
def _run_packed(function: Callable[..., Any], window: Window, args: tuple) -> Packed:
    with for_this_device():
        return Packed.of(function(window, *args))
