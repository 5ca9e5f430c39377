"""A fixed-size stretch of a host table, as compiled code sees it.

A window is a flat buffer for each field, with the place where its rows start. Its row count is a
traced value, so tables of any length share one compiled program.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..._core.block import Block
from ..._core.coded import Coded, Layout
from ..._core.design import Dense
from ..._core.rows import SUM, Reduction, Rows
from ..._core.tiles import fold_tiles, map_tiles
from ..._core.tuning import STRIP_COLUMNS, WINDOW_BYTES, tile_rows
from ..._runtime.modes import on_cpu
from ..._runtime.pytrees import pytree, static
from ..padding import SMALL_CELLS, Columns
from .factor import with_factors
from .fields import Field

SIDE = "+"
"""What the name of a side column's field begins with."""


class Shape(NamedTuple):
    """All that a compiled program knows of a window."""

    capacity: int
    tile: int
    fields: tuple[tuple[str, int, bool], ...]
    """The name, width and order of each buffer."""
    is_long: bool = False

    @classmethod
    def of(cls, fields: Sequence[Field], n_rows: int, columns: Columns) -> "Shape":
        """X is the first field."""
        described = tuple((f.name, f.width, f.by_column) for f in fields)
        X, row_bytes = fields[0], sum(f.width * f.dtype.itemsize for f in fields)
        if X.width > max(n_rows, 1024) and max(n_rows, 128) * row_bytes > WINDOW_BYTES:
            # Columns this many are never paired, and 512 rows of them fit no cache. Rows that
            # lie by column are slow to cut, so there a tile is the whole window.
            tile = 8 * max(1, X.by_column * WINDOW_BYTES // (8 * row_bytes))
        else:
            targets = sum(f.width for f in fields if f.name == "y")
            tile = tile_rows(X.width, columns.width, columns.is_long, targets)
        most = min(4 * max(n_rows, 256) - 1, max(2**16 - 1, 4 * WINDOW_BYTES // row_bytes))
        while tile > max(most, 2048):  # Only an accelerator's tiles, and those for many levels.
            tile //= 4
        if columns.is_small and n_rows * X.width <= SMALL_CELLS:
            room = (
                SMALL_CELLS // max(X.width, 64, *(8 * f.width for f in fields[1:]))
                if on_cpu()
                else n_rows
            )
            return cls(max(-(-room // tile), 1) * tile, tile, described)
        tiles = WINDOW_BYTES * (1 + columns.is_long) // (tile * row_bytes)
        return cls(max(tiles, 1) * tile, tile, described, columns.is_long)


def block_of(arrays: dict[str, Any], layout: Layout | None, implied_weights: bool = True) -> Block:
    """The block with these fields, which may be NumPy arrays on their way to a kernel."""
    X, weights = arrays["X"], None
    if "weights" in arrays:
        weights = arrays["weights"][:, 0]
    elif implied_weights:
        weights = (np if isinstance(X, np.ndarray) else jnp).ones(len(X), X.dtype)
    design = (
        Dense(X)
        if layout is None
        else Coded(Dense(X), arrays["codes"], layout, arrays.get("values"))
    )
    sides = {name[1:]: values[:, 0] for name, values in arrays.items() if name.startswith(SIDE)}
    y = arrays["y"] if "y" in arrays else X[:, :0]
    return Block(design, y, weights, arrays.get("offset"), sides)  # type: ignore[arg-type]


@pytree
class Window(Rows):
    """`Rows` for use inside compiled code."""

    buffers: tuple[jax.Array, ...]
    places: jax.Array
    """Where the rows start in each buffer, and last their number."""
    layout: Layout | None
    shape: Shape = static()

    @property
    def n_rows(self) -> jax.Array:
        return self.places[-1]

    @property
    def n_features(self) -> int:
        return self.shape.fields[0][1] if self.layout is None else len(self.layout.owners)

    @property
    def traced(self) -> bool:
        return True

    def resident(self) -> Self:
        return self

    def fold[T](self, kernel: Callable[..., T], *args: Any, by: Reduction = SUM) -> T:
        if self.shape.capacity == self.shape.tile:
            return kernel(self._tile(0), *args)
        return fold_tiles(
            lambda block: kernel(block, *args), self._tile, self._n_tiles, by, self.shape.is_long
        )

    def fold_for_host[T](self, kernel: Callable[..., T], *args: Any, by: Reduction) -> T:
        """`fold`, whose result is not whole until it is `multiplied`."""
        capacity, tile, _, is_long = self.shape
        if not (is_long and by is SUM and self.layout is None and self.n_features > STRIP_COLUMNS):
            return self.fold(kernel, *args, by=by)
        return with_factors(
            lambda block: kernel(block, *args), self._tile, self._n_tiles, capacity // tile
        )

    def accumulate[T](self, kernel: Callable[..., T], zeros: T, *args: Any) -> T:
        return lax.fori_loop(
            0, self._n_tiles, lambda i, sums: kernel(sums, self._tile(i), *args), zeros
        )

    def map(self, kernel: Callable[..., jax.Array], *args: Any) -> jax.Array:
        """Rows past `n_rows` are padding."""
        if self.shape.capacity == self.shape.tile:
            return kernel(self._tile(0), *args)
        capacity = self.shape.capacity
        return map_tiles(lambda block: kernel(block, *args), self._tile, self._n_tiles, capacity)

    def take(self, indices: jax.Array) -> Block:
        arrays = jax.vmap(lambda index: self._arrays(index, 1))(indices)
        return block_of({name: rows[:, 0] for name, rows in arrays.items()}, self.layout)

    @property
    def _n_tiles(self) -> jax.Array:
        return (self.n_rows + self.shape.tile - 1) // self.shape.tile

    def _tile(self, index: Any) -> Block:
        size = self.shape.tile
        start = jnp.int32(index * size)
        block = block_of(self._arrays(start, size), self.layout)
        real = jnp.arange(size, dtype=jnp.int32) < self.n_rows - start
        return replace(block, weights=jnp.where(real, block.weights, 0))

    def _arrays(self, start: Any, size: int) -> dict[str, jax.Array]:
        def cut(values: jax.Array, first: Any, length: int, axis: int) -> jax.Array:
            return lax.dynamic_slice_in_dim(
                values, first, length, axis, allow_negative_indices=False
            )

        arrays = {}
        for i, (name, width, by_column) in enumerate(self.shape.fields):
            flat = self.buffers[i]
            if by_column:
                arrays[name] = cut(flat.reshape(width, -1), start, size, 1).T
            else:
                first = self.places[i] + start * width
                arrays[name] = cut(flat, first, size * width, 0).reshape(size, width)
        return arrays
