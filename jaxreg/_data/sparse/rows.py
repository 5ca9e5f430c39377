"""`Rows` over a sparse X, which kernels see in one share for each core."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from ..._core.block import Block
from ..._core.compressed import WIDTH, Chunks, Lines, Stored, chunks_of, tile_chunks
from ..._core.rows import SUM, Reduction, Rows
from ..._core.sparse import Sparse
from ..._runtime.modes import on_cpu
from ..._runtime.programs import compiled_for
from ..._runtime.pytrees import is_traced, pytree, static
from ..._runtime.threads import in_parallel, n_cores
from ..host.buffers import aligned_empty
from ..host.rows import combine
from ..table import Table
from .matrices import is_of_jax

_SHARE_VALUES = 2**18
"""Fewer stored values are not worth a thread."""


@pytree
class SparseRows(Rows):
    every: Block
    """All rows, to take batches from."""
    shares: tuple[Block, ...]
    counts: tuple[int, ...] = static()
    """Of each share's rows, without its padding."""

    @property
    def n_rows(self) -> int:
        return sum(self.counts)

    @property
    def n_features(self) -> int:
        return self.every.X.n_features

    @property
    def row_cells(self) -> int:
        return 2

    @property
    def traced(self) -> bool:
        return is_traced(self.every)

    def resident(self) -> Self | None:
        return self if self.traced else None

    def fold[T](self, kernel: Callable[..., T], *args: Any, by: Reduction = SUM) -> T:
        return reduce(partial(combine, by), self._each(kernel, args))

    def map(self, kernel: Callable[..., jax.Array], *args: Any) -> Any:
        xp: Any = jnp if is_traced(parts := self._each(kernel, args)) else np
        return xp.concatenate([xp.asarray(a)[:n] for a, n in zip(parts, self.counts, strict=True)])

    def remembering(self, name: str, kernel: Callable[..., jax.Array], *args: Any) -> Self:
        each = zip(self.shares, self._each(kernel, args), strict=True)
        return replace(self, shares=tuple(replace(own, sides={name: a}) for own, a in each))

    def take(self, indices: Any) -> Block:
        return self.every.rows(lambda values: values[indices])

    def _each[T](self, kernel: Callable[..., T], args: tuple) -> list[T]:
        if len(self.shares) == 1:
            return [_visit(kernel, self.shares[0], args)]
        args = jax.device_put(args)
        return in_parallel(
            lambda own: jax.block_until_ready(_visit(kernel, own, args)), self.shares
        )


@compiled_for(0)
def _visit[T](kernel: Callable[..., T], block: Block, args: tuple) -> T:
    return kernel(block, *args)


def sparse_rows(table: Table, dtype: np.dtype, traced: bool) -> SparseRows:
    (X,), n, xp = table.numbers, table.n_rows, jnp if traced else np
    y = xp.zeros((n, 0)) if table.y is None else table.y
    weights = xp.ones(n) if table.weights is None else table.weights
    y, offset = (a if a is None or a.ndim == 2 else a[:, None] for a in (y, table.offset))
    roles = jax.tree.map(lambda values: xp.asarray(values, dtype), (y, weights, offset))
    if traced:
        block = Block(_traced_design(X, dtype), *roles)
        return SparseRows(block.rows(lambda values: values), (block,), (n,))
    return _on_host(X, Block(None, *roles), dtype)


def _traced_design(X: Any, dtype: np.dtype) -> Sparse:
    from jax.experimental.sparse import BCOO

    with jax.core.eval_context():
        X = X if is_of_jax(X) else BCOO.from_scipy_sparse(X)
    X = X.astype(dtype).sum_duplicates(nse=max(X.nse, 1))
    (n, p), (rows, columns) = X.shape, X.indices.T.astype(jnp.uint32)

    def stored(lines: jax.Array, places: jax.Array, count: int) -> tuple[Stored, Lines]:
        lines = jnp.where(is_real := (rows < n) & (columns < p), lines, count)
        order, lengths = (
            jnp.argsort(lines),
            jnp.zeros(count, jnp.uint32).at[lines].add(1, mode="drop"),
        )
        starts, most = jnp.cumsum(lengths, dtype=jnp.uint32) - lengths, X.nse // WIDTH + count
        chunks = chunks_of(starts, lengths, most + -most % min(tile_chunks(), most))
        values, places = (jnp.pad((a * is_real)[order], (0, WIDTH)) for a in (X.data, places))
        return Stored(values, places, Chunks(*chunks)), Lines(starts, lengths, _usual(X.nse, n))

    (by_row, lines), (by_column, _) = stored(rows, columns, n), stored(columns, rows, p)
    return Sparse(by_row, by_column, lines, jnp.ones(p, dtype), jnp.zeros(p, dtype))


def _on_host(X: Any, roles: Block, dtype: np.dtype) -> SparseRows:
    """Each array is longer than it need be, so that few programs serve all sizes."""
    from scipy import sparse

    X = X if sparse.issparse(X) else sparse.csr_array(X)
    n, p = X.shape
    count = max(min(n_cores() * on_cpu(), X.nnz // max(_SHARE_VALUES, 8 * p), n), 1)
    origin, room = _origin(X), _room(X.nnz + WIDTH)
    values = X.data - origin[X.indices] if origin.any() else X.data
    flat = _filled(values, room, dtype), _filled(X.indices, room, np.uint32)
    units = jax.device_put((np.ones(p, dtype), -origin.astype(dtype)))
    lines = Lines(
        X.indptr[:-1].astype(np.uint32), np.diff(X.indptr).astype(np.uint32), _usual(X.nnz, n)
    )
    ends = np.arange(count + 1) * n // count
    size, room = _length(np.diff(ends).max()), _room(np.diff(X.indptr[ends]).max() + WIDTH)

    def share(i: int) -> Block:
        own, within = slice(*ends[i : i + 2]), slice(*X.indptr[ends[i : i + 2]])
        pointers, shape = (
            X.indptr[own.start : own.stop + 1] - within.start,
            (own.stop - own.start, p),
        )
        turned = sparse.csr_array((values[within], X.indices[within], pointers), shape).tocsc()
        by_column = Stored(
            _filled(turned.data, room, dtype),
            _filled(turned.indices, room, np.uint32),
            _chunks(turned.indptr[:-1], np.diff(turned.indptr), room, p),
        )
        starts, lengths = (_padded(a[own], size) for a in (lines.starts, lines.lengths))
        by_row = Stored(*flat, _chunks(lines.starts[own], lines.lengths[own], room, size))
        design = Sparse(by_row, by_column, Lines(starts, lengths, 1), *units)
        y, offset = jax.tree.map(
            lambda a: np.resize(a[own], (size, a.shape[1])), (roles.y, roles.offset)
        )
        return Block(design, *jax.device_put((y, _padded(roles.weights[own], size), offset)))

    every = replace(roles, X=Sparse(Stored(*flat, None), None, lines, *units))
    return SparseRows(every, tuple(in_parallel(share, range(count))), tuple(np.diff(ends).tolist()))


def _origin(X: Any) -> np.ndarray:
    """A value of each column that has one in every row. It may lie far from 0, so it is taken out
    before it can cost digits."""
    origin = np.zeros(X.shape[1])
    if X.shape[0] and (lengths := np.diff(X.indptr)).min():
        shortest = X[[int(lengths.argmin())]]
        few = X[np.linspace(0, X.shape[0] - 1, 64).astype(int)].indices
        if (np.bincount(few, minlength=X.shape[1])[shortest.indices] == 64).any():
            is_full = np.bincount(X.indices, minlength=X.shape[1])[shortest.indices] == X.shape[0]
            origin[shortest.indices] = np.nan_to_num(shortest.data * is_full, posinf=0, neginf=0)
    return origin


def _chunks(starts: Any, lengths: Any, room: int, n_lines: int) -> Chunks:
    most, tile = room // WIDTH + n_lines, tile_chunks()
    tile = min(tile, most)
    lines, *rest = chunks_of(starts.astype(np.uint32), lengths.astype(np.uint32), most)
    most += -most % tile
    parts = (
        _filled(lines, most, np.uint32, n_lines - 1),
        *(_filled(a, most, np.uint32) for a in rest),
    )
    return Chunks(*parts)._replace(n_tiles=jax.device_put(np.int32(-(-len(lines) // tile))))


def _filled(values: Any, size: int, dtype: Any, fill: int = 0) -> jax.Array:
    """Memory beyond what a last tile reads is not touched, and so on a CPU costs nothing."""
    array = aligned_empty(size, dtype)
    array[: len(values)], array[len(values) :][: tile_chunks() * WIDTH] = values, fill
    return jax.device_put(array)


def _padded(values: Any, size: int) -> jax.Array:
    return jax.device_put(np.pad(values, (0, size - len(values))))


def _room(count: int) -> int:
    bits = max(int(count - 1).bit_length(), 16)
    return 1 << bits + (bits < 22) * (bits % 2)


def _length(n_rows: int) -> int:
    step = 1 << max(int(n_rows).bit_length() - 3, 8)
    return int(max(n_rows, 1) + -max(n_rows, 1) % step)


def _usual(n_values: int, n_rows: int) -> int:
    """A power of two that is seldom far above a row's chunks."""
    return 1 << int(n_values / max(n_rows, 1) / WIDTH + 0.5).bit_length()
