"""Getting rows out of the user's arrays, in a form that JAX can share.

JAX shares a NumPy buffer, rather than copy it, only if it is flat, of the right dtype and starts
on a 64-byte boundary.
"""

import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..._runtime.threads import in_shares
from ..padding import Columns
from ..sparse.matrices import filled_in, is_sparse
from ..table import Table
from .buffers import ALIGNMENT, borrowed

SLACK = 16
"""Spare items in a window, enough to reach back to a boundary. By column, each has as many, or
they would lie a power of two apart and evict each other from the cache."""
_LARGEST_COPY = 2**28
"""The bytes that a row-major copy of a table may take."""


class Field:
    """X, y, the weights, the offset or the codes: 2-D pieces that stand side by side."""

    def __init__(self, name: str, pieces: Sequence[np.ndarray], dtype: Any) -> None:
        self.name, self.dtype = name, np.dtype(dtype)
        self.pieces = [piece[:, None] if piece.ndim == 1 else piece for piece in pieces]
        self.width = sum(piece.shape[1] for piece in self.pieces)
        # A copy is fastest in the order that the source has.
        self.by_column = self.width > 1 and (
            len(self.pieces) > 1
            or is_sparse(pieces[0])
            or abs(self.pieces[0].strides[0]) < abs(self.pieces[0].strides[1])
        )
        self._copy: np.ndarray | None = None
        self._picked, self._copying = 0, threading.Lock()

    def window(
        self, source: Any, count: int, capacity: int, tile: int, by_column: bool
    ) -> tuple[np.ndarray, int]:
        """A buffer that holds these `count` rows, and the item at which they begin."""
        items = capacity * self.width
        size = items + SLACK * (self.width if by_column else 1)
        in_place = isinstance(source, slice) and count % tile == 0 and not by_column
        if in_place and (shared := self._shared(source.start, count, size)):
            return shared
        flat = borrowed(size, self.dtype)
        rows = (
            flat.reshape(self.width, -1).T
            if by_column
            else flat[:items].reshape(capacity, self.width)
        )
        self._fill(rows[:count], source)
        rows[count : -(-count // tile) * tile] = rows[0].copy()
        return flat, 0

    def take(self, indices: Any, count: int) -> np.ndarray:
        """A new `(count, width)` array of these rows."""
        scattered = not isinstance(indices, slice)
        rows = borrowed(count * self.width, self.dtype).reshape(count, self.width)
        self._picked += count * scattered
        if scattered and (source := self._row_major()) is not None:
            return np.take(source, indices, axis=0, out=rows, mode="clip")
        self._fill(rows, indices)
        return rows

    def _row_major(self) -> np.ndarray | None:
        """The rows, each in one place: a copy, once so many have been picked that it pays."""
        if self.is_plain:
            return self.pieces[0]
        if self.by_column and self._picked > max((n := len(self.pieces[0])) // 16, 4096):
            with self._copying:
                if self._copy is None and n * self.width * self.dtype.itemsize <= _LARGEST_COPY:
                    self._copy = self._transposed(n)
        return self._copy

    def _transposed(self, n: int) -> np.ndarray:
        # In tiles that stay in the cache. Columns a power of two apart would evict each other.
        rows, step = np.empty((n, self.width), self.dtype), max(2**18 // self.width, 64) + 8

        def fill(starts: Iterator[int]) -> None:
            tile = np.empty((self.width, step), self.dtype).T
            for start in starts:
                self._fill(tile[: n - start], slice(start, start + step))
                rows[start : start + step] = tile[: n - start]

        in_shares(fill, range(0, n, step))
        return rows

    @property
    def is_plain(self) -> bool:
        first = self.pieces[0] if len(self.pieces) == 1 else None
        return first is not None and first.dtype == self.dtype and first.flags.c_contiguous

    def _shared(self, start: int, count: int, size: int) -> tuple[np.ndarray, int] | None:
        if not self.is_plain:
            return None
        flat, first = self.pieces[0].reshape(-1), start * self.width
        begin = min(first, len(flat) - size)
        begin -= (flat.ctypes.data + begin * flat.itemsize) % ALIGNMENT // flat.itemsize
        if begin < 0 or first + count * self.width > begin + size:
            return None
        return flat[begin : begin + size], first - begin

    def _fill(self, rows: np.ndarray, source: np.ndarray | slice) -> None:
        if not isinstance(source, slice) and self.is_plain:
            np.take(self.pieces[0], source, axis=0, out=rows, mode="clip")
            return
        if not isinstance(source, slice) and self.by_column and len(source) > 1024:
            self._gather_columns(rows, source.astype(np.intp, copy=False))
            return
        column = 0
        for piece in self.pieces:
            rows[:, column : column + piece.shape[1]] = piece[source]
            column += piece.shape[1]

    def _gather_columns(self, rows: np.ndarray, indices: np.ndarray) -> None:
        """Each is stored unbroken first, as scattered reads and scattered writes mix badly."""
        by_row, n = rows.flags.c_contiguous, len(rows)
        columns = (
            borrowed(self.width * (n + SLACK), self.dtype).reshape(self.width, -1)[:, :n]
            if by_row
            else rows.T
        )
        for own, given in zip(columns, (c for p in self.pieces for c in p.T), strict=True):
            own[:] = given.take(indices)
        for start in range(0, n * by_row, step := max(2**15 // self.width, 64)):
            rows[start : start + step] = columns[:, start : start + step].T


class PaddedField(Field):
    """X with columns of zeros after its own, and with the indicators of any `codes` spelled out."""

    def __init__(self, table: Table, dtype: Any, columns: Columns) -> None:
        super().__init__("X", table.numbers, dtype)
        layout, values = columns.layout, table.values or [None] * len(table.codes)
        self.places = np.arange(self.width) if layout is None else layout.numbers
        self.categories = (
            []
            if layout is None
            else list(zip(table.codes, values, *layout.levels[:2], strict=True))
        )
        self.width, self.by_column = columns.width, False

    @property
    def is_plain(self) -> bool:
        return False

    def _fill(self, rows: np.ndarray, source: np.ndarray | slice) -> None:
        rows[:], done = 0, 0
        for piece in self.pieces:
            places, done = self.places[done : done + piece.shape[1]], done + piece.shape[1]
            is_run = len(places) and places[-1] - places[0] < len(places)
            rows[:, slice(places[0], places[-1] + 1) if is_run else places] = filled_in(
                piece[source]
            )
        for codes, values, start, first in self.categories:
            (marked,) = np.nonzero((own := codes[source]) >= first)
            rows[marked, start + own[marked]] = 1 if values is None else values[source][marked]
